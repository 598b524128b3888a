"""Beside redactors, other middleware, the app's own stream and its checkpointer."""

import gc
from contextlib import suppress

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    LLMToolSelectorMiddleware,
    dynamic_prompt,
    wrap_model_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from pydantic import BaseModel

from lg_compact import CompactionMiddleware, CompactionState, context_tools
from lg_compact.graph import storage
from lg_compact.graph.langgraph_internals import WRITES_DELTAS
from lg_compact.providers.schemas import schema_of
from tests.support.agents import (
    TASK,
    WAYS,
    fact,
    history,
    of_type,
    read,
    readings,
    rounds,
    say,
    streamed,
    warnings_in,
    with_add_compaction,
)
from tests.support.model import ScriptedModel, count, scripted, text
from tests.support.providers import Anthropic

modes = pytest.mark.parametrize("mode", ["sync", "async"])
orders = pytest.mark.parametrize("order", [list, reversed], ids=["ours outside", "ours inside"])
SECRET = fact(1).split()[-1]


class Changing(AgentMiddleware):
    """Middleware that passes on `change(request)`, in sync and async runs."""

    def __init__(self, change):
        self.change = change

    def wrap_model_call(self, request, handler):
        return handler(self.change(request))

    async def awrap_model_call(self, request, handler):
        return await handler(self.change(request))


def beside(model, *others, order=list, tools=(read,), **settings):
    """An agent, and the list that our events go to."""
    events = []
    ours = CompactionMiddleware(counter=count, hooks=[events.append], **settings)
    return create_agent(model, tools, middleware=list(order([ours, *others]))), events


def copied(message):
    return message.model_copy(update={"content": message.text.replace(SECRET, "[lot]")})


def rebuilt(message):
    if isinstance(message, ToolMessage):
        return ToolMessage(message.text.replace(SECRET, "[lot]"), tool_call_id=message.tool_call_id)
    return message


def redacting(redact):
    return Changing(lambda request: request.override(messages=[*map(redact, request.messages)]))


def everything_sent(*models):
    return text([m for model in models for request in (*model.requests, *model.summary_requests) for m in request])


@modes
@orders
@pytest.mark.parametrize("redact", [copied, rebuilt])
@pytest.mark.parametrize("apart", [False, True], ids=["own model", "summarizer"])
def test_what_is_redacted_never_reaches_the_summarizer(apart, redact, order, mode):
    model = scripted(readings(16))
    summarizer = scripted(model_name="writer") if apart else model
    agent, events = beside(model, redacting(redact), order=order, summarizer=summarizer if apart else None)
    transcript = say(agent, TASK, mode=mode)
    assert "[lot]" in text(summarizer.summary_requests[0])
    assert SECRET not in everything_sent(model, summarizer)
    assert SECRET in text(transcript)
    assert len(model.requests) == 17
    assert warnings_in(events) == []


@orders
def test_the_words_of_a_compact_command_are_redacted_too(order):
    model = scripted()
    redactor = Changing(lambda request: request.override(messages=[*map(copied, request.messages)]))
    agent, _ = beside(model, redactor, order=order)
    say(agent, [*history(7), AIMessage("Done."), HumanMessage(f"/compact keep where {SECRET} lies")])
    asked = "\n".join(map(text, model.summary_requests))
    assert "keep where [lot] lies" in asked
    assert SECRET not in asked


def test_a_message_that_is_filtered_out_is_not_summarized():
    def without_it(request):
        return request.override(messages=[m for m in request.messages if m.name != "private"])

    model = scripted()
    messages = [*history(3), AIMessage("The door code is 4711.", name="private"), *rounds(27, first=3)]
    say(beside(model, Changing(without_it))[0], messages)
    assert fact(0) in model.seen
    assert "4711" not in everything_sent(model)


@pytest.mark.parametrize("raises", [True, False], ids=["raises", "answers"])
@pytest.mark.parametrize("blocked", [SECRET, ""], ids=["a secret", "everything"])
def test_what_a_later_guard_blocks_never_reaches_the_summarizer(blocked, raises):
    @wrap_model_call
    def guard(request, handler):
        if blocked not in text(request.messages):
            return handler(request)
        if raises:
            raise PermissionError
        return AIMessage("That may not be sent.")

    model = scripted()
    agent, events = beside(model, guard)
    with suppress(PermissionError):
        say(agent, history(30))
    assert not model.summary_requests
    assert SECRET not in everything_sent(model)
    assert warnings_in(events) == []


@modes
def test_other_middleware_writes_to_the_stream_once_for_each_call(mode):
    class Failures(BaseCallbackHandler):
        def on_chain_error(self, error, **kwargs):
            failures.append(error)

        on_llm_error = on_chain_error

    def announcing(request):
        get_stream_writer()({"type": "theirs"})
        request.runtime.stream_writer({"type": "theirs"})
        return request.override(model=request.model)

    model, failures = scripted(readings(16)), []
    agent, _ = beside(model, Changing(announcing))
    events = streamed(agent, TASK, "custom", {"callbacks": [Failures()]}, mode)
    assert model.summary_requests
    assert events.count({"type": "theirs"}) == 2 * 17
    assert not failures


def test_compaction_leaves_the_models_client_open():
    class Closing(ScriptedModel):
        def __del__(self):
            closed.append(True)

    closed = []
    model = Closing(window=4096, profile={"max_input_tokens": 4096})
    say(beside(model, Changing(lambda request: request))[0], history(30))
    gc.collect()
    assert model.summary_requests
    assert not closed


class Report(BaseModel):
    verdict: str


@modes
@pytest.mark.parametrize("response_format", [None, ToolStrategy(Report)], ids=["plain", "structured"])
def test_a_warm_summary_request_is_dressed_as_the_agents_own(response_format, mode):
    def adjusted(request):
        return request.override(model=request.model.model_copy(update={"stop_sequences": ["HALT"]}))

    later = [
        dynamic_prompt(lambda request: "Be thorough."),
        Changing(adjusted),
        AnthropicPromptCachingMiddleware(ttl="1h"),
    ]
    with Anthropic(12_000, shelves=60) as claude:
        middleware = [CompactionMiddleware(stream_events=True, window=12_000), *later]
        agent = create_agent(claude.model(), [read], middleware=middleware, response_format=response_format)
        claude.before_each = lambda: claude.shelves.clear() if claude.summary_requests else None
        say(agent, TASK, {"recursion_limit": 100}, mode)
    summary = claude.summary_requests[0]
    before = claude.answered[claude.answered.index(summary) - 1]
    assert summary.prompt.startswith(before.prompt.removesuffix("assistant:\n"))
    assert {**summary.body, "messages": None} == {**before.body, "messages": None}


@tool
def weather(city: str) -> str:
    """Tell the weather."""
    return "Fine."


class Selecting(ScriptedModel):
    def with_structured_output(self, schema, **kwargs):
        return self | RunnableLambda(lambda reply: {"tools": ["read"]})


@modes
@orders
@pytest.mark.parametrize("kind", ["filter", "selector"])
def test_a_tool_filter_or_selector_works_in_either_order(kind, order, mode):
    def only_read(request):
        return request.override(tools=[tool for tool in request.tools if tool.name == "read"])

    selector = Selecting(window=100_000, model_name="selector")
    other = Changing(only_read) if kind == "filter" else LLMToolSelectorMiddleware(model=selector)
    model = scripted(readings(20))
    agent, events = beside(model, other, order=order, tools=[read, weather])
    assert say(agent, TASK, mode=mode)[-1].text == "Done."
    assert not model.log.refused
    assert all("read" in names and "weather" not in names for names in model.log.tools)
    assert fact(0) in model.seen
    assert len(selector.requests) <= 22
    assert set(warnings_in(events)) <= {"target_missed"}


@pytest.mark.parametrize("picks", ["always", "never", "now and then"])
def test_the_view_names_recall_only_while_the_model_has_it(picks):
    def selecting(request):
        keeps = {"always": True, "never": False, "now and then": len(model.requests) % 2}[picks]
        return request.override(tools=[tool for tool in request.tools if keeps or tool.name != "recall"])

    model = scripted(readings(20))
    say(beside(model, Changing(selecting))[0], TASK)
    with_memory = [text(request) for request in model.requests if "<memory>" in text(request)]
    assert len(with_memory) > 2
    for request, tools in zip(model.requests, model.log.tools, strict=True):
        assert "recall" in tools or "recall" not in text(request)
    assert all("recall" in request for request in with_memory) == (picks == "always")


@pytest.mark.parametrize("way", WAYS)
def test_stream_events_can_be_switched_off(way):
    events = []
    assert streamed(way(scripted(), stream_events=False, hooks=[events.append]), history(30), "custom") == []
    assert of_type(events, "finished")


def storage_warnings(state_schema, checkpointer):
    events = []
    middleware = [CompactionMiddleware(counter=count, hooks=[events.append])]
    model = scripted(readings(20), window=100_000)
    say(create_agent(model, [read], middleware=middleware, state_schema=state_schema, checkpointer=checkpointer), TASK)
    return warnings_in(events)


def test_a_plain_thread_that_grows_costly_is_told_once(monkeypatch):
    assert storage_warnings(None, InMemorySaver()) == []
    monkeypatch.setattr(storage, "_COSTLY_BYTES", 100_000)
    assert storage_warnings(None, InMemorySaver()) == ["costly_checkpoints"]
    assert storage_warnings(None, None) == []
    assert storage_warnings(CompactionState, InMemorySaver()) == ([] if WRITES_DELTAS else ["costly_checkpoints"])
    agent = with_add_compaction(scripted(window=100_000), checkpointer=InMemorySaver())
    assert warnings_in(streamed(agent, history(20), "custom")) == ["costly_checkpoints"]


def test_the_compact_tool_is_there_when_named():
    assert [tool.name for tool in context_tools()] == ["recall", "get_context_usage"]
    compact = context_tools(compact_tool="tidy_up")[-1]
    assert schema_of(compact)["function"]["parameters"]["properties"] == {"keep": {"type": "string"}}
    assert "compacted" in compact.invoke({})


def test_a_schema_follows_its_tool():
    changing = weather.model_copy()
    assert "defer_loading" not in schema_of(changing)
    changing.extras, changing.description = {"defer_loading": True}, "Tell the tide."
    assert schema_of(changing)["defer_loading"] is True
    assert schema_of(changing)["function"]["description"] == "Tell the tide."
    assert "defer_loading" not in schema_of(weather)
