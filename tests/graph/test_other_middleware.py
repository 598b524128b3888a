"""The request fits whatever the order of other middleware, and when the provider disagrees with the count."""

import httpx
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, ModelRetryMiddleware, dynamic_prompt, wrap_model_call
from langchain.agents.middleware.types import AgentMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel, Field

from lg_compact import CompactionMiddleware, Compactor, ContextFitError
from tests.support.agents import (
    CALLING_WAYS,
    TASK,
    THREAD,
    call,
    history,
    of_type,
    prebuilt,
    read,
    readings,
    say,
    streamed,
    warnings_in,
    with_middleware,
)
from tests.support.model import count, scripted

modes = pytest.mark.parametrize("mode", ["sync", "async"])
orders = pytest.mark.parametrize("order", [list, reversed], ids=["ours outside", "ours inside"])
DROPPED = httpx.RemoteProtocolError("Server disconnected without sending a response.")


def beside(other, model, order, **settings):
    middleware = list(order([CompactionMiddleware(stream_events=True, counter=count, **settings), other]))
    return create_agent(model, [read], middleware=middleware, checkpointer=InMemorySaver())


class Switch(AgentMiddleware):
    """Hands the call to another model once the thread is so long."""

    def __init__(self, model, after):
        self.model, self.after = model, after

    def wrap_model_call(self, request, handler):
        return handler(request.override(model=self.model) if len(request.state["messages"]) > self.after else request)


@modes
@orders
def test_a_system_prompt_added_by_other_middleware_counts(order, mode):
    model = scripted(readings(12, first=8))
    events = streamed(
        beside(dynamic_prompt(lambda request: "Be thorough. " * 500), model, order), history(8), "custom", mode=mode
    )
    assert not model.log.refused
    assert len(model.requests) == 13
    assert all(
        meter["tokens"] > count(request)
        for meter, request in zip(of_type(events, "usage")[::-1], model.requests[::-1], strict=False)
    )


@modes
@orders
def test_retry_middleware_neither_repeats_nor_swallows_an_overflow(order, mode):
    model = scripted([ConnectionError("blip")], window=2500, profile={"max_input_tokens": 8000})
    transcript = say(
        beside(ModelRetryMiddleware(initial_delay=0), model, order, summarizer="digest"), history(12), mode=mode
    )
    assert transcript[-1].content == "Done."
    assert len(model.log.refused) == 1


@modes
@orders
def test_a_fallback_with_a_smaller_window(order, mode):
    down, small = scripted([ConnectionError("down")] * 9, window=8000), scripted(window=2000, model_name="small")
    agent = beside(ModelFallbackMiddleware(small), down, order, summarizer="digest")
    assert say(agent, history(12), mode=mode)[-1].content == "Done."
    assert TASK in small.seen
    down.log.script.clear()
    assert of_type(streamed(agent, "Again.", "custom"), "usage")[0]["limit"] == 8000


@orders
def test_a_model_that_changes_mid_thread_to_a_smaller_window(order):
    large, small = (
        scripted(readings(20), window=16_000),
        scripted(readings(10, first=20), window=2000, model_name="small"),
    )
    assert len(say(beside(Switch(small, after=40), large, order), TASK)) == 62
    assert len(small.log.refused) <= (0 if order is reversed else 3)


@modes
@pytest.mark.parametrize("strategy", [lambda schema: schema, ToolStrategy])
def test_structured_output_on_a_nearly_full_thread(strategy, mode):
    class Report(BaseModel):
        verdict: str = Field(description="One word. " * 600)

    model = scripted([AIMessage("", tool_calls=[call("Report", "r", verdict="tidy")])])
    middleware = [CompactionMiddleware(stream_events=True, counter=count)]
    agent = create_agent(
        model, [read], middleware=middleware, response_format=strategy(Report), checkpointer=InMemorySaver()
    )
    assert streamed(agent, history(8), "values", mode=mode)[-1]["structured_response"] == Report(verdict="tidy")
    assert not model.log.refused
    assert len(model.requests) == 1


@modes
@pytest.mark.parametrize("way", CALLING_WAYS)
def test_a_refused_request_is_shrunk_and_the_real_window_learned(way, mode):
    model = scripted(readings(25), window=3000, profile={"max_input_tokens": 9000})
    events = streamed(way(model), TASK, "custom", mode=mode)
    assert (len(model.requests), len(model.log.refused)) == (26, 1)
    assert warnings_in(events).count("overflow") == 1
    assert of_type(events, "usage")[-1]["window"] == 3000


def test_a_refusal_without_numbers_is_remembered_by_the_thread():
    def answer(step):
        return lambda request: ContextOverflowError("too long") if count(request) > 3000 else step

    steps = iter(readings(30))
    model = scripted([lambda r: answer(None)(r) or next(steps, "Done.")] * 40, window=9000)
    events = streamed(with_middleware(model), TASK, "custom")
    assert warnings_in(events).count("overflow") == 1
    assert next(steps, None) is None


def test_an_estimate_that_is_far_too_low_recovers():
    model = scripted(readings(25, tokens=150), counter=lambda messages, tools: 3 * count(messages, tools))
    say(with_middleware(model, counter=None), history(5))
    assert len(model.requests) == 26
    assert len(model.log.refused) <= 1


def test_retries_are_bounded_and_the_thread_survives():
    model = scripted([ContextOverflowError("too long")] * 99, window=50_000)
    agent = with_middleware(model, checkpointer=InMemorySaver())
    with pytest.raises(ContextFitError, match=r"did not fit in [2-5] attempts") as raised:
        say(agent, history(30))
    assert isinstance(raised.value.__cause__, ContextOverflowError)
    model.log.script.clear()
    assert agent.invoke(None, THREAD)["messages"][-1].content == "Done."


@pytest.mark.parametrize("way", [with_middleware, prebuilt])
def test_a_dropped_connection_is_retried_once(way):
    assert warnings_in(streamed(way(scripted([DROPPED])), TASK, "custom")) == ["connection_retried"]
    with pytest.raises(httpx.RemoteProtocolError):
        say(way(scripted([DROPPED, DROPPED])), TASK)


@pytest.mark.parametrize("way", CALLING_WAYS)
def test_other_errors_pass_through_untouched(way):
    model = scripted([error := RuntimeError("Rate limit: request too large, tokens per min")])
    with pytest.raises(RuntimeError) as raised:
        say(way(model), TASK)
    assert (raised.value, len(model.requests)) == (error, 1)


def test_summaries_that_cover_a_message_of_earlier_middleware_stay_in_use():
    """Version 1 took such a message for part of the thread."""
    added = HumanMessage("This is warehouse 4.")

    @wrap_model_call
    def introduce(request, handler):
        return handler(request.override(messages=[added, *request.messages]))

    compactor = Compactor(scripted(summarize="As the first release put it."), counter=count)
    ledger = compactor.maybe_compact([added, *history(30)]).ledger
    model = scripted(window=100_000)
    agent = beside(introduce, model, reversed)
    agent.update_state(THREAD, {"messages": [*history(30), AIMessage("Done.")], "compaction": ledger}, "model")
    say(agent, "Go on.")
    assert "As the first release put it." in model.seen
    assert not model.summary_requests
