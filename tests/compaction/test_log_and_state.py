"""One state and a growing log, and what becomes of them when the transcript is edited."""

import itertools
import re

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver

from lg_compact import CompactionMiddleware
from lg_compact.core import pause
from tests.support.agents import (
    TASK,
    THREAD,
    compactor_for,
    fact,
    history,
    of_type,
    read,
    reading,
    readings,
    rounds,
    say,
    warnings_in,
    with_middleware,
)
from tests.support.model import count, repeat_facts, scripted, text


def numbered(padding=0):
    """A summarizer that keeps to the form, and numbers its answers."""
    numbers = itertools.count(1)

    def summarize(messages):
        number = next(numbers)
        entry = f"## Log\n- entry {number}\n" + "- And more of that kind.\n" * padding
        return entry + f"## State\nGoal: stocktaking\nRules: none\nNext: step {number}" * (
            "## State" in text(messages[-1:])
        )

    return summarize


@pytest.mark.parametrize("settings", [{}, {"warm_prefix": False}])
def test_each_compaction_adds_an_entry_and_replaces_the_one_state(settings):
    model = scripted(readings(60), window=8192, summarize=numbered())
    say(with_middleware(model, checkpointer=InMemorySaver(), **settings), TASK)
    entries = [int(number) for number in re.findall(r"- entry (\d+)", model.seen)]
    assert entries == list(range(1, len(model.summary_requests) + 1))
    assert len(entries) >= 3
    assert re.findall(r"<work_state>\n(.*?)\n</", model.seen, re.DOTALL) == [
        f"Goal: stocktaking\nNext: step {entries[-1]}"
    ]
    assert "## Log" not in model.seen
    assert "Next: step" in text(model.summary_requests[-1])


def test_a_merge_takes_the_oldest_entries_and_leaves_the_state():
    model = scripted(readings(200), window=8192, summarize=numbered(padding=35))
    say(with_middleware(model, checkpointer=InMemorySaver()), TASK)
    merges = [request[0].content for request in model.summary_requests if len(request) == 1]
    assert "- entry 1\n" in merges[0]
    assert not any("Next: step" in merge for merge in merges)
    assert all(text(request).count("<work_state>") == ("<memory>" in text(request)) for request in model.requests)


def test_the_length_asked_for_follows_what_a_chunk_holds():
    def words_for(messages):
        model = scripted(window=32_000)
        compactor_for(model, keep_tokens=0, keep_messages=0)[0].maybe_compact(
            [*messages, HumanMessage("So?")], force=True
        )
        return int(re.search(r"at most (\d+) words", model.summary_requests[0][0].content)[1])

    talk = [
        kind(f"In {1950 + n} I moved house again, and found new work. " * 12)
        for n in range(20)
        for kind in (HumanMessage, AIMessage)
    ]
    assert (
        4 * words_for([*history(1), AIMessage("Read.")])
        < words_for([*history(20), AIMessage("Read.")])
        < words_for(talk)
    )


@pytest.mark.parametrize("settings", [{}, {"warm_prefix": False}, {"background": True}])
def test_nothing_made_from_an_edited_message_is_sent_again(settings):
    def summarize(messages):
        told = " ".join(sorted(set(re.findall(r"\d{4}-door", text(messages)))))
        return f"## Log\n- The code is {told.replace('-', ' ')} {told}.\n## State\nGoal: open {told}"

    model = scripted(readings(70), window=8192, summarize=summarize)
    agent = with_middleware(model, checkpointer=InMemorySaver(), **settings)
    say(agent, [HumanMessage("Check the vault with 4471-door.", id="first")])
    assert model.seen.count("4471") > 4
    agent.update_state(THREAD, {"messages": [HumanMessage("Check the vault.", id="first")]})
    sent = len(model.requests), len(model.summary_requests)
    say(agent, "Go on.")
    assert "<record" in model.seen
    assert "4471" not in "".join(map(text, [*model.requests[sent[0] :], *model.summary_requests[sent[1] :]]))


def test_a_summary_that_saw_a_later_message_goes_when_that_is_removed():
    model = scripted(readings(120, 60), window=8192)
    agent, events = with_middleware(model, checkpointer=InMemorySaver(), hooks=[lambda event: events.append(event)]), []
    messages = say(agent, TASK)
    after = next(request for request in model.requests if "<memory>" in text(request))
    call, result = after[2:4]
    assert result.content.splitlines()[1] in after[1].content
    agent.update_state(THREAD, {"messages": [RemoveMessage(id=m.id) for m in messages if m.id in (call.id, result.id)]})
    say(agent, "Go on.")
    assert f"{result.content.splitlines()[1]}\n" not in model.seen
    assert fact(0) in model.seen


def test_what_earlier_middleware_clears_from_a_request_voids_no_summary():
    model, events = scripted(readings(60), window=8192), []
    clearing = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=7000, keep=25)])
    ours = CompactionMiddleware(counter=count, hooks=[events.append])
    say(create_agent(model, [read], middleware=[clearing, ours]), TASK)
    assert {event["reason"] for event in of_type(events, "finished")} == {"trigger"}
    assert fact(0) in model.seen


class FilteredError(Exception):
    status_code = 400


REFUSALS = {
    "an error": FilteredError("The prompt was stopped: content_filter"),
    "a flag": AIMessage("The shelves wer", response_metadata={"finish_reason": "content_filter"}),
    "words": "I'm sorry, but I cannot help with this.",
}


@pytest.mark.parametrize("refusal", REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_is_no_summary_and_its_chunk_is_not_sent_again(refusal):
    def summarize(messages):
        return refusal if f"{fact(1)}\n" in text(messages) else "Some shelves were read.\n" + "All in place. " * 40

    summarizer = scripted(model_name="other", summarize=summarize)
    model, events = scripted(readings(90)), []
    say(with_middleware(model, summarizer=summarizer, hooks=[events.append]), TASK)
    assert sum(f"{fact(1)}\n" in text(request) for request in summarizer.summary_requests) == 1
    assert warnings_in(events) == ["summarizer_failed"]
    assert not any(words in text(request) for request in model.requests for words in ("sorry", "shelves wer\n"))


def test_the_warm_prefix_is_paused_for_one_thread_with_an_event_and_then_tried_again(monkeypatch):
    now, events, stubborn = [0.0], [], [True]
    monkeypatch.setattr(pause, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    model = scripted(summarize=lambda m: reading(0) if len(m) > 1 and stubborn[0] else repeat_facts(m))
    agent = with_middleware(model, checkpointer=InMemorySaver(), hooks=[events.append])

    def warm_requests(thread, first):
        model.summary_requests.clear()
        model.log.script += readings(35, first=first)
        say(agent, f"Check from {first}.", {"configurable": {"thread_id": thread}})
        return sum(len(request) > 1 for request in model.summary_requests)

    assert warm_requests("one", 0) == 2
    assert warnings_in(events) == ["warm_prefix_paused"]
    stubborn[0] = False
    assert warm_requests("two", 100) > 2
    assert warm_requests("one", 200) == 0
    now[0] += 601
    assert warm_requests("one", 300) > 2


def test_a_chunk_that_was_the_newest_is_not_paid_for_again_when_it_no_longer_is():
    model = scripted(summarize=numbered())
    compactor, _ = compactor_for(model)
    compactor.maybe_compact(history(30))
    compactor.maybe_compact([*history(30), *rounds(20, first=30)])
    assert ["".join(map(text, model.summary_requests)).count(f"{fact(n)}\n") for n in range(20)] == [1] * 20


STATE = "Rules:\n1. no push\nNext:\n1. run tests"


@pytest.mark.parametrize(
    "answer",
    [
        f"## Log\n- found it\n## State\nGoal: none\n{STATE}",
        f"## Log\n- found it\n## State\n{STATE}".replace("\n", "\r\n"),
        f"Here are my notes.\n**Log**\n- found it\n\n### Current State:\n{STATE}",
        f"## State\n{STATE}\n## Log\n- found it",
        f"```markdown\n- found it\n## State\n{STATE}\nKeep: none\n```",
    ],
)
def test_an_answer_is_read_however_it_is_dressed(answer):
    seen = text(compactor_for(scripted(summarize=lambda m: answer))[0].maybe_compact(history(4), force=True).view)
    assert f'summary">\n- found it\n</record>\n<work_state>\n{STATE}\n</work_state>' in seen
