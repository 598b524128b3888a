"""Cache markers, judged by what a provider with real cache rules receives and bills."""

import json
import time

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt
from langgraph.checkpoint.memory import InMemorySaver

from lg_compact import CompactionMiddleware
from tests.support.agents import of_type, page, read, say
from tests.support.providers import Bedrock, BedrockInvoke, LlamaCpp, OpenAI, Responses
from tests.support.providers.caching import CachingAnthropic

SYSTEM = page(0, 2000)
HOUR = 3600
BREAKPOINTS = {"max_input_tokens": 200_000, "cache": {"explicit": {"max_breakpoints": 4}}}


@pytest.fixture
def pause(monkeypatch):
    """Move the clock on by an hour."""
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return lambda: now.append(now.pop() + HOUR)


class Chat:
    def __init__(self, model, provider, *others, system=SYSTEM, **settings):
        self.provider, self.events, self.turns = provider, [], 0
        self.compaction = CompactionMiddleware(hooks=[self.events.append], **settings)
        middleware = [*others, self.compaction]
        self.agent = create_agent(
            model, [read], system_prompt=system, middleware=middleware, checkpointer=InMemorySaver()
        )

    def turn(self, calls=0, tokens=300, thread="one"):
        """Take one turn, and return its requests."""
        self.turns += 1
        before = len(self.provider.answered)
        self.provider.shelves = [100 * self.turns + call for call in range(calls)]
        self.provider.calls = [{"number": shelf, "tokens": tokens} for shelf in self.provider.shelves]
        say(self.agent, page(self.turns), {"configurable": {"thread_id": thread}})
        return self.provider.answered[before:]


@pytest.fixture
def claude(start):
    def chat(*others, **settings):
        provider = start(CachingAnthropic, 200_000)
        return Chat(provider.model(), provider, *others, **settings)

    return chat


def test_a_new_thread_reads_the_system_prompt_from_the_cache(claude):
    chat = claude()
    (first,), (second,) = chat.turn(thread="a"), chat.turn(thread="b")
    assert first.read == 0
    assert second.read > 2000 > 4 * second.written


def test_a_summary_writes_nothing_and_the_system_prompt_stays_cached_through_it(claude):
    requests = claude(trigger=8000).turn(calls=8, tokens=1000)
    at = next(at for at, request in enumerate(requests) if request.is_summary)
    before, summary, after = requests[at - 1 : at + 2]
    assert (summary.read, summary.written) == (before.read + before.written, 0)
    assert after.read > 2000


def test_a_slow_chat_stops_writing_and_starts_again_when_it_quickens(claude, pause):
    chat, slow = claude(), []
    for _ in range(6):
        pause()
        slow += chat.turn()
    quick = chat.turn() + chat.turn()
    assert all(request.written for request in slow[:2])
    assert not any(request.written for request in slow[3:])
    assert quick[1].read == quick[0].read + quick[0].written > 3500


def test_the_system_prompt_keeps_its_marker_while_other_threads_keep_it_cached(claude, pause):
    chat = claude()
    for number in range(6):
        pause()
        chat.turn(thread=f"other{number}")
        (request,) = chat.turn()
        assert request.read > 2000
    assert request.written == 0


def test_the_last_call_before_each_pause_reads_but_does_not_write(claude, pause):
    chat = claude()
    for _ in range(4):
        pause()
        opening, closing = chat.turn(calls=1)
    assert (closing.read, closing.written) == (opening.written, 0)
    assert opening.written > 3500


def test_a_prompt_that_changes_at_every_call_is_written_only_now_and_then(claude):
    calls = iter(range(100))
    chat = claude(dynamic_prompt(lambda request: f"It is minute {next(calls)}.\n{SYSTEM}"))
    written = [bool(request.written) for request in chat.turn(calls=13, tokens=20)]
    assert written == [True] * 3 + [False] * 8 + [True] * 3


@pytest.mark.parametrize("pauses", [True, False])
def test_a_summary_reads_the_cache_only_until_it_expires_and_never_pays_a_premium(claude, pause, pauses):
    chat = claude(keep_tokens=0, keep_messages=0)
    chat.turn(calls=4, tokens=5000)
    if pauses:
        pause()
    say(chat.agent, "/compact")
    (summary,) = chat.provider.summary_requests
    assert "tools" in summary.body
    assert (summary.written, summary.read > 20_000) == (0, not pauses)


@pytest.mark.parametrize(("trigger", "pauses", "expected"), [("cost", True, 1), ("cost", False, 0), (0.75, True, 0)])
def test_the_cost_trigger_compacts_before_a_pause_while_the_prompt_is_cached(claude, pause, trigger, pauses, expected):
    chat = claude(trigger=trigger)
    chat.turn()
    if pauses:
        pause()
    turn = chat.turn(calls=6, tokens=5000)
    assert [event["reason"] for event in of_type(chat.events, "finished")] == ["pause"] * expected
    if expected:
        assert turn[-1].is_summary
        assert turn[-1].read > 10 * turn[-1].plain
        pause()
        (after,) = chat.turn()
        assert after.written < turn[-1].read / 2


@pytest.mark.parametrize("prompt_caching", [True, False])
def test_the_bill_is_the_list_price_of_what_was_written_read_and_neither(claude, prompt_caching):
    chat = claude(trigger=8000, prompt_caching=prompt_caching)
    requests = chat.turn(calls=8, tokens=1000)
    dollars = sum(3 * each.plain + 3.75 * each.written + 0.3 * each.read + 15 * each.output for each in requests) / 1e6
    bill = chat.compaction.stats.bill
    assert bill.summarizer.prompt_tokens
    assert bill.cost == pytest.approx(dollars)
    assert bill.total.written_tokens == sum(each.written for each in requests)


def marked_roles(messages, marker):
    return [message.get("role") for message in messages if marker in json.dumps(message)]


def test_claude_behind_a_gateway_gets_markers_that_chat_openai_passes_on(start):
    provider = start(OpenAI, 200_000, name="anthropic/claude-sonnet-4.6")
    opening, closing = Chat(provider.model(extra_body={"route": "fast"}), provider).turn(calls=1)
    assert marked_roles(opening.body["messages"], "cache_control") == ["system", "user"]
    assert "cache_control" not in opening.body
    assert marked_roles(closing.body["messages"], "cache_control") == ["system"]
    assert (closing.body["cache_control"], closing.body["route"]) == ({"type": "ephemeral"}, "fast")


@pytest.mark.parametrize(("kind", "name"), [(LlamaCpp, "claude-distilled-7b"), (OpenAI, "gpt-4.1")])
def test_a_model_whose_cache_is_automatic_gets_no_marker(start, kind, name):
    provider = start(kind, 200_000, name=name)
    (request,) = Chat(provider.model(), provider).turn()
    assert "cache" not in json.dumps(request.body)


@pytest.mark.parametrize(("kind", "history"), [(OpenAI, "messages"), (Responses, "input")])
def test_openai_gets_a_breakpoint_on_the_system_prompt_and_none_at_the_end_of_a_slow_chat(start, pause, kind, history):
    provider = start(kind, 200_000, name="gpt-5.6")
    chat, bodies = Chat(provider.model(profile=BREAKPOINTS), provider), []
    for _ in range(3):
        bodies.append(chat.turn()[0].body)
        pause()
    assert marked_roles(bodies[0][history], "prompt_cache_breakpoint") in (["system"], ["developer"])
    assert [body.get("prompt_cache_options") for body in bodies] == [None, None, {"mode": "explicit"}]


@pytest.mark.parametrize("kind", [Bedrock, BedrockInvoke])
def test_bedrock_gets_no_marker_on_a_slow_chat_but_that_of_the_system_prompt(start, pause, kind):
    provider = start(kind, 200_000, name="us.anthropic.claude-sonnet-4-6")
    chat, bodies = Chat(provider.model(), provider), []
    for _ in range(3):
        bodies.append(chat.turn()[0].body)
        pause()
    assert all(kind.cache_marker in json.dumps(body["system"]) for body in bodies)
    assert [kind.cache_marker in json.dumps(body["messages"]) for body in bodies] == [True, True, False]
