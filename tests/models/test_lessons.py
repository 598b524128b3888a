"""What is learned of a model comes only from that model, stays in its thread unless it was stated, and expires."""

import asyncio
import threading
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, wrap_model_call
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from lg_compact import CompactionMiddleware, add_compaction
from lg_compact.core import pause
from lg_compact.counting.estimator import Estimator
from lg_compact.providers.backend import Backends
from lg_compact.providers.errors import Overflow
from tests.support.agents import (
    TASK,
    THREAD,
    compactor_for,
    history,
    of_type,
    page,
    read,
    readings,
    say,
    streamed,
    warnings_in,
    with_middleware,
)
from tests.support.fuzzing import seeded
from tests.support.model import ScriptedModel, count, repeat_facts, scripted, text
from tests.support.providers import Answer, Anthropic, OpenAI

TOO_LONG = ContextOverflowError("too long")


class HttpError(Exception):
    def __init__(self, status_code, message="No."):
        super().__init__(message)
        self.status_code = status_code


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(skipped=0, monotonic=lambda: time.monotonic() + clock.skipped)
    monkeypatch.setattr(pause, "time", clock)
    return clock


def thread(name):
    return {"configurable": {"thread_id": name}}


def meter(agent, messages="Hello.", config=THREAD):
    """The meter of the turn's last request."""
    return of_type(streamed(agent, messages, "custom", config), "usage")[-1]


def refused_once(window=9000, **settings):
    """An agent whose thread has had one refusal without figures, and its model."""
    model = scripted([TOO_LONG], window=window)
    agent = with_middleware(model, checkpointer=InMemorySaver(), summarizer="digest", **settings)
    say(agent, history(10))
    return agent, model


def test_a_guess_stays_in_its_thread_and_expires_with_time(clock):
    agent, _ = refused_once()
    assert meter(agent)["limit"] < 3000
    assert meter(agent, config=thread("other"))["limit"] == 9000
    clock.skipped += 3600
    assert meter(agent)["limit"] == 9000


def test_a_guess_expires_with_calls():
    agent, model = refused_once()
    model.log.script += readings(35, tokens=20, first=100)
    limits = [event["limit"] for event in of_type(streamed(agent, "Go on.", "custom"), "usage")]
    assert (limits[0] < 3000, limits[-1]) == (True, 9000)


def test_a_guess_yields_to_a_window_that_was_set():
    model = scripted([TOO_LONG], window=9000)
    agent = with_middleware(model, checkpointer=InMemorySaver(), summarizer="digest", window=9000, reply_tokens=0)
    assert meter(agent, history(10))["limit"] < 3000
    assert meter(agent)["limit"] == 9000


def test_a_guess_does_not_cut_the_users_request_and_yields_when_that_is_answered():
    agent, model = refused_once()
    say(agent, page(1, 5000))
    assert page(1, 5000) in model.seen
    assert meter(agent)["limit"] == 9000


def test_a_refusal_far_below_the_window_is_believed_only_the_second_time():
    agent, model = refused_once(window=200_000)
    assert meter(agent)["limit"] == 200_000
    model.log.script.append(TOO_LONG)
    say(agent, history(10)[1:])
    assert meter(agent)["limit"] < 10_000


def test_a_ceiling_that_an_earlier_release_stored_is_ignored():
    compactor, _ = compactor_for(scripted(window=9000))
    stored = {"version": 1, "ceiling": {"tokens": 1000, "model": "scripted", "window": 9000}}
    assert compactor.maybe_compact(history(3), stored).usage.limit == 9000


def test_a_stated_window_is_shared_and_expires(clock):
    model = scripted(window=3000, profile={"max_input_tokens": 9000})
    agent = with_middleware(model, summarizer="digest")
    say(agent, history(12))
    assert meter(agent, config=thread("other"))["window"] == 3000
    clock.skipped += 2 * 3600
    assert meter(agent, config=thread("other"))["window"] == 9000


def test_a_stated_window_yields_to_a_larger_request_that_is_answered():
    model = scripted([ContextOverflowError("This model's maximum context length is 3000 tokens.")], window=9000)
    agent = with_middleware(model, summarizer="digest", counter="estimate")
    assert meter(agent, history(12))["window"] == 3000
    say(agent, page(1, 3200), thread("large"))
    assert page(1, 3200) in model.seen
    assert meter(agent, config=thread("other"))["window"] == 9000


@pytest.mark.parametrize("kind", ["bytes", "media"])
def test_a_refusal_for_bytes_or_media_states_no_window(kind):
    backend = Backends().of(scripted(window=9000))
    backend.learn(Overflow(window=3000, kind=kind))
    assert backend.window().tokens == 9000


def test_an_embedders_overflow_teaches_nothing():
    model = scripted(window=100_000)

    def node(state):
        if len(state["messages"][-1].text) > 20_000:
            raise ValueError("This model's maximum context length is 4096 tokens, however you requested 6000 tokens.")
        return {"messages": [model.invoke(state["messages"])]}

    builder = StateGraph(MessagesState).add_node(node).add_edge(START, "node")
    add_compaction(builder, model, before="node", stream_events=True, counter=count, summarizer="digest")
    agent = builder.compile(InMemorySaver())
    with pytest.raises(ValueError, match="4096"):
        say(agent, page(1, 6000))
    say(agent, "Hello.", thread("other"))
    assert meter(agent, config=thread("other"))["limit"] == 100_000


def test_a_graders_overflow_after_the_agents_reply_teaches_nothing():
    model, grader = scripted([page(1, 2000)], window=100_000), scripted(window=1000)

    def node(state):
        reply = model.invoke(state["messages"])
        grader.invoke(reply.text)
        return {"messages": [reply]}

    builder = StateGraph(MessagesState).add_node(node).add_edge(START, "node")
    add_compaction(builder, model, before="node", stream_events=True, counter=count)
    with pytest.raises(ContextOverflowError):
        say(builder.compile(), TASK)
    assert meter(builder.compile())["limit"] == 100_000


def test_a_fallback_of_the_same_name_at_another_address_teaches_nothing(start):
    down, small = start(OpenAI, window=100_000), start(OpenAI, window=2000)
    down.faults = [Answer(400, {"error": {"message": "Not now."}})] * 9
    middleware = [CompactionMiddleware(stream_events=True, summarizer="digest"), ModelFallbackMiddleware(small.model())]
    agent = create_agent(down.model(), [read], middleware=middleware, checkpointer=InMemorySaver())
    say(agent, history(12))
    assert small.refused
    down.faults = []
    assert meter(agent)["limit"] > 100_000


def test_a_model_that_is_swapped_in_teaches_nothing_of_ours():
    ours, small = scripted(window=16_000), scripted(window=2000, model_name="small")
    chosen = [small]
    swap = wrap_model_call(lambda request, handler: handler(request.override(model=chosen[-1])))
    middleware = [CompactionMiddleware(stream_events=True, counter=count, summarizer="digest"), swap]
    agent = create_agent(ours, [read], middleware=middleware, checkpointer=InMemorySaver())
    say(agent, history(12))
    assert meter(agent)["limit"] == 2000
    assert not small.log.refused
    chosen.append(ours)
    say(agent, "Back again.")
    assert meter(agent)["limit"] == 16_000


@pytest.mark.parametrize("factor", [0.3, 4])
def test_one_odd_report_moves_nothing_and_two_alike_do(factor):
    messages, estimator = history(12), Estimator()
    for length in (5, 7, 9):
        estimator.observe(messages[:length], (), count(messages[:length]))
    before = estimator.count(messages)
    for _ in range(2):  # as when a call is opened twice
        estimator.observe(messages[:11], (), int(factor * count(messages[:11])))
    assert estimator.count(messages) == before
    estimator.observe(messages[:13], (), reported := int(factor * count(messages[:13])))
    assert estimator.count(messages[:13]) == reported


def test_a_refused_cache_marker_is_sent_again_later_and_to_other_threads(start, clock):
    provider = start(Anthropic)
    provider.faults = [provider.refusal("cache_control: Extra inputs are not permitted")]
    agent = with_middleware(provider.model(), checkpointer=InMemorySaver())
    assert warnings_in(streamed(agent, TASK, "custom")) == ["model_notice"]
    say(agent, "Again.")
    say(agent, TASK, thread("other"))
    clock.skipped += 3600
    say(agent, "Once more.")
    assert ["cache_control" in request.body for request in provider.requests] == [False, False, True, True]


def test_refused_tools_are_offered_again_later(clock):
    model = scripted([RuntimeError("scripted does not support tools")])
    agent = with_middleware(model, tools=[], checkpointer=InMemorySaver())
    assert warnings_in(streamed(agent, TASK, "custom")) == ["no_tool_support"]
    say(agent, "Again.")
    clock.skipped += 3600
    say(agent, "Once more.")
    assert [bool(tools) for tools in model.log.tools] == [True, False, False, True]


def test_threads_with_one_id_in_two_scopes_learn_apart():
    model = scripted([TOO_LONG], window=9000)
    agent = with_middleware(model, summarizer="digest", cache_scope=lambda config: config["configurable"]["tenant"])
    acme, other = ({"configurable": {"thread_id": "1", "tenant": tenant}} for tenant in ("acme", "other"))
    say(agent, history(10), acme)
    assert "<memory>" in model.seen
    say(agent, history(10), other)
    assert "<memory>" not in model.seen


def test_no_error_text_crosses_threads():
    def counter(messages, tools):
        if "SECRET" in text(messages):
            raise ValueError("cannot count SECRET")
        return count(messages, tools)

    def summarize(messages):
        return HttpError(503, "cannot read SECRET") if "SECRET" in text(messages) else repeat_facts(messages)

    model = scripted(summarize=summarize)
    agent = with_middleware(model, counter=counter, warm_prefix=False)
    assert "read SECRET" in str(streamed(agent, [HumanMessage("SECRET"), *history(20)[1:]], "custom", thread("acme")))
    assert warnings_in(streamed(agent, history(20), "custom", thread("other"))) == []
    assert "model summary" in model.seen


@pytest.mark.parametrize(("status", "others_are_asked"), [(400, True), (422, True), (401, False), (503, False)])
def test_a_refusal_of_one_request_is_no_outage(status, others_are_asked):
    failing = []

    def summarize(messages):
        failing[:] = failing or [text(messages)]
        return HttpError(status) if text(messages) in failing else repeat_facts(messages)

    compactor, _ = compactor_for(scripted(summarize=summarize), concurrency=1)
    memory = text(compactor.maybe_compact(history(24)).view)
    assert ("model summary" in memory) == others_are_asked


@pytest.mark.parametrize(("mode", "background"), [("sync", False), ("async", False), ("sync", True)])
def test_a_summarizer_that_hangs_is_given_up(mode, background):
    released = threading.Event()

    class Hanging(ScriptedModel):
        def _generate(self, *arguments, **keywords):
            released.wait()
            return ChatResult(generations=[ChatGeneration(message=AIMessage("Too late."))])

        async def _agenerate(self, *arguments, **keywords):
            await asyncio.Event().wait()

    model, hanging = scripted(readings(16)), Hanging(window=4096, profile={"max_input_tokens": 4096})
    settings = {"summarizer": hanging, "background": background, "summary_timeout_seconds": 0.02}
    try:
        events = streamed(with_middleware(model, **settings), TASK, "custom", mode=mode)
    finally:
        released.set()
    assert len(model.requests) == 17
    assert "digest made by code" in model.seen
    assert "summary_timeout_seconds" in of_type(events, "warning")[0]["message"]


class Troubled(ScriptedModel):
    """Meets each request of the thread that is named `unlucky` with the next trouble."""

    troubles: list = []  # noqa: RUF012

    def _generate(self, messages, stop=None, run_manager=None, **keywords):
        trouble = self.troubles.pop(0) if self.troubles and "unlucky" in text(messages) else None
        if isinstance(trouble, Exception):
            raise trouble
        result = super()._generate(messages, stop, run_manager, **keywords)
        usage = result.generations[0].message.usage_metadata
        usage["input_tokens"] = int((trouble or 1) * usage["input_tokens"])
        return result


TROUBLES = st.sampled_from(
    [
        *(None, 0.3, 0.7, 1.4, 3),
        *(TOO_LONG, HttpError(413), HttpError(503), HttpError(401), ConnectionResetError()),
        RuntimeError("scripted does not support tools"),
    ]
)


@pytest.mark.parametrize("counter", [count, "estimate"])
@seeded(6)
@given(troubles=st.lists(TROUBLES, min_size=6, max_size=30), order=st.permutations(["a", "b", "unlucky"] * 6))
def test_trouble_in_one_thread_changes_nothing_that_another_is_sent(counter, troubles, order):
    def sent(names):
        """What the model and the summarizer are sent for each thread, when these take their turns in this order."""
        model = Troubled(window=2000, profile={"max_input_tokens": 2000}, troubles=troubles)
        agent = with_middleware(model, tools=[], checkpointer=InMemorySaver(), counter=counter, concurrency=1)
        requests = {name: [] for name in names}
        for name in names:
            turn = len(requests[name])
            try:
                say(agent, f"I am {name}.\n{page(ord(name[0]) * 100 + turn, 450)}", thread(name))
            except Exception:
                assert name == "unlucky"
            requests[name].append((list(map(text, model.summary_requests + model.requests)), model.log.tools.copy()))
            for log in (model.summary_requests, model.requests, model.log.tools):
                log.clear()
        return requests

    together = sent(order)
    for name in "ab":
        assert together[name] == sent([name] * 6)[name]
        assert "<memory>" in str(together[name])
