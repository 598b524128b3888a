"""LangGraph's own features, each across a compaction."""

import asyncio
import inspect
from importlib.metadata import version

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, interrupt

from lg_compact import CompactionMiddleware, CompactionState
from tests.support.agents import (
    CALLING_WAYS,
    TASK,
    THREAD,
    WAYS,
    call,
    fact,
    history,
    page,
    read,
    readings,
    say,
    streamed,
    warnings_in,
    with_middleware,
)
from tests.support.model import count, scripted, text

pytestmark = pytest.mark.parametrize("mode", ["sync", "async"])
ways = pytest.mark.parametrize("way", WAYS)


def on(agent, method, mode, *arguments):
    result = getattr(agent, method if mode == "sync" else f"a{method}")(*arguments)
    return asyncio.run(result) if inspect.iscoroutine(result) else result


@ways
def test_an_interrupt_resumes_with_the_same_view(way, mode):
    @tool
    def ask() -> str:
        """Ask the user."""
        return interrupt("May I?")

    model, saver = scripted([*readings(15), AIMessage("", tool_calls=[call("ask", "q")])]), InMemorySaver()
    say(way(model, tools=[read, ask], checkpointer=saver), TASK, mode=mode)
    paid = len(model.summary_requests)
    on(way(model, tools=[read, ask], checkpointer=saver), "invoke", mode, Command(resume="Yes."), THREAD)
    assert model.seen.startswith(text(model.requests[-2]))
    assert model.seen.endswith("Yes.")
    assert len(model.summary_requests) == paid > 0


def test_human_approval_that_edits_a_call(mode):
    model = scripted(readings(1, first=30))
    middleware = [CompactionMiddleware(stream_events=True, counter=count), HumanInTheLoopMiddleware({"read": True})]
    agent = create_agent(model, [read], middleware=middleware, checkpointer=InMemorySaver())
    say(agent, history(30), mode=mode)
    edit = {"type": "edit", "edited_action": {"name": "read", "args": {"number": 77}}}
    on(agent, "invoke", mode, Command(resume={"decisions": [edit]}), THREAD)
    assert model.seen.startswith(text(model.requests[0]))
    assert page(77) in model.seen


@ways
def test_a_fork_sees_its_own_past_and_nothing_of_the_other_branch(way, mode):
    model = scripted()
    agent = way(model, checkpointer=InMemorySaver())
    say(agent, history(20), mode=mode)
    fork, shared = agent.get_state(THREAD).config, model.seen
    model.log.script += readings(20, first=100)
    say(agent, "Now the annex.", mode=mode)
    say(agent, "Now the cellar.", fork, mode)
    assert model.seen.startswith(shared)
    assert "annex" not in model.seen
    assert fact(100) not in model.seen


@ways
@pytest.mark.parametrize("change", ["edit", "remove"])
def test_changing_a_hidden_message_redoes_only_its_chunk(way, change, mode):
    model, saver = scripted(), InMemorySaver()
    result = say(way(model, checkpointer=saver), history(30), mode=mode)[22]
    assert fact(10) in result.content
    agent = way(model, checkpointer=saver)
    changed = (
        result.model_copy(update={"content": "FACT shelf10 = moved"}) if change == "edit" else RemoveMessage(result.id)
    )
    on(agent, "update_state", mode, THREAD, {"messages": [changed]})
    paid = len(model.summary_requests)
    say(agent, "And now?", mode=mode)
    assert len(model.summary_requests) == paid + 1
    assert fact(10).split()[-1] not in model.seen
    assert ("FACT shelf10 = moved" in model.seen) == (change == "edit")
    assert all(fact(number) in model.seen for number in range(30) if number != 10)


@ways
def test_a_cleared_thread_remembers_nothing(way, mode):
    model = scripted()
    agent = way(model, checkpointer=InMemorySaver())
    say(agent, history(30), mode=mode)
    say(agent, [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("A fresh start.")], mode=mode)
    assert [message.content for message in model.requests[-1][1:]] == ["A fresh start."]


@pytest.mark.parametrize("way", CALLING_WAYS)
def test_as_a_subgraph(way, mode):
    model = scripted(readings(20))
    parent = StateGraph(MessagesState).add_node("worker", way(model)).add_edge(START, "worker").compile(InMemorySaver())
    assert text(say(parent, TASK, mode=mode)) == text([*history(20), AIMessage("Done.")])
    say(parent, "More.", mode=mode)
    assert all(fact(number) in model.seen for number in range(20))
    assert not model.log.refused


@pytest.mark.parametrize("stream_mode", ["values", "updates", "messages", "custom", "tasks", "checkpoints", "debug"])
def test_no_stream_mode_shows_the_view(stream_mode, mode):
    model = scripted(readings(1, first=15))
    stream = streamed(with_middleware(model, checkpointer=InMemorySaver()), history(15), stream_mode, mode=mode)
    assert "<memory>" in model.seen
    assert stream
    assert "<memory>" not in repr(stream)


@ways
@pytest.mark.skipif(version("langgraph-checkpoint") == "4.0.0", reason="the strict mode came in 4.0.1")
def test_strict_msgpack_round_trips_the_ledger(way, mode, caplog):
    model, saver = (
        scripted(readings(15, tokens=1500)),
        InMemorySaver(serde=JsonPlusSerializer(allowed_msgpack_modules=None)),
    )
    say(way(model, checkpointer=saver, trigger=1), TASK, mode=mode)
    paid = len(model.summary_requests)
    say(way(model, checkpointer=saver, trigger=1), "More.", mode=mode)
    assert model.seen.startswith(text(model.requests[-2]))
    assert len(model.summary_requests) == paid
    assert not caplog.messages


@pytest.mark.parametrize("state_schema", [None, CompactionState])
def test_a_thread_stored_before_the_library_was_added(state_schema, mode):
    saver, model = InMemorySaver(), scripted()
    stored = say(create_agent(scripted(readings(30), window=99_000), [read], checkpointer=saver), TASK)
    middleware = [CompactionMiddleware(stream_events=True, counter=count)]
    agent = create_agent(model, [read], middleware=middleware, state_schema=state_schema, checkpointer=saver)
    assert say(agent, "More.", mode=mode)[:-2] == stored
    assert all(fact(number) in model.seen for number in range(30))


@ways
@pytest.mark.parametrize("ledger", [{"version": 2, "summaries": "a newer shape"}, {"version": 1, "summaries": 7}])
def test_a_ledger_that_cannot_be_read_is_left_intact_and_explained(way, ledger, mode):
    model = scripted()
    agent = way(model, checkpointer=InMemorySaver())
    say(agent, history(30), mode=mode)
    agent.update_state(THREAD, {"compaction": ledger})
    events = streamed(agent, "More.", "custom", mode=mode)
    assert set(warnings_in(events)) == {"ledger_unreadable"}
    assert fact(0) in model.seen
    channels = agent.checkpointer.get(THREAD)["channel_values"] | agent.get_state(THREAD).values
    assert ledger.items() <= channels["compaction"].items()
