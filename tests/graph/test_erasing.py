"""After `erase`, no checkpoint gives the text, and the thread goes on."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass
from itertools import count as counter
from typing import Any

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command
from pydantic import BaseModel

from lg_compact import CompactionError, CompactionMiddleware, aerase, correct_memory, erase, read_memory
from lg_compact.summaries.stores import open_store
from tests.production.erasures import (
    SECRET,
    SHAPES,
    TRACES,
    OtherSaver,
    all_stored,
    as_subgraph_with_state,
    assert_goes_on_without_the_secret,
    outline,
    paraphrase,
    tell_the_secret,
)
from tests.support.agents import THREAD, call, history, read, readings, say, with_middleware
from tests.support.model import count, scripted


@pytest.mark.parametrize("shape", SHAPES)
def test_history_is_rewritten_and_the_files_keep_no_copy(shape, tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
        model, agent = tell_the_secret(shape, saver, THREAD, cache=tmp_path / "cache.db")
        messages, checkpoints = outline(agent, THREAD), [saved.config for saved in saver.list(THREAD)]

        erased = erase(agent, THREAD, SECRET)

        assert (erased.messages, erased.dropped_checkpoints, erased.other_keys) == (4, 0, ())
        assert (outline(agent, THREAD), [saved.config for saved in saver.list(THREAD)]) == (messages, checkpoints)
        assert not [path.name for path in tmp_path.iterdir() if TRACES.search(path.read_text("latin-1"))]
        assert_goes_on_without_the_secret(model, agent, THREAD)


async def test_an_async_checkpointer_is_rewritten_too(tmp_path):
    async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
        _, agent = await asyncio.to_thread(tell_the_secret, with_middleware, saver, THREAD)
        assert (await aerase(agent, THREAD, SECRET)).messages == 4
        assert not [path.name for path in tmp_path.iterdir() if TRACES.search(path.read_text("latin-1"))]


def test_a_retry_from_an_old_checkpoint_sends_no_trace_and_other_threads_keep_theirs():
    saver, other = InMemorySaver(), {"configurable": {"thread_id": "two"}}
    tell_the_secret(with_middleware, saver, other)
    model, agent = tell_the_secret(with_middleware, saver, THREAD)
    others = all_stored(saver, other)
    erase(agent, THREAD, SECRET)
    model.requests.clear()

    agent.invoke(None, [state for state in agent.get_state_history(THREAD) if state.next == ("model",)][1].config)

    assert "[erased]" in model.seen
    assert not TRACES.search(repr(model.requests) + all_stored(saver, THREAD))
    assert all_stored(saver, other) == others


def test_what_was_approved_at_an_interrupt_and_since_removed_is_erased():
    model = scripted([AIMessage("", tool_calls=[call("read", "r", number=1, why=SECRET)], id="asked")])
    middleware = [CompactionMiddleware(counter=count), HumanInTheLoopMiddleware({"read": True})]
    agent = create_agent(model, [read], middleware=middleware, checkpointer=InMemorySaver())
    agent.invoke({"messages": [("user", "Read.")]}, THREAD)
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    agent.update_state(THREAD, {"messages": [AIMessage("", tool_calls=[call("read", "r")], id="asked")]}, "model")
    agent.update_state(THREAD, None, "__end__")

    assert erase(agent, THREAD, SECRET).messages == 0
    assert not TRACES.search(all_stored(agent.checkpointer))


class Customer(BaseModel):
    name: str


@dataclass(frozen=True)
class Order:
    notes: tuple[str, ...]


class Shop(MessagesState):
    data: Any
    note: str


def shop(**values):
    graph = StateGraph(Shop).add_node("idle", lambda state: None).add_edge(START, "idle").compile(InMemorySaver())
    graph.invoke(values, {"configurable": {"thread_id": "one", "who": values.get("note", "")}})
    return graph


def test_the_apps_own_keys_keep_their_types():
    data = {"/home/4471.txt": [Customer(name="no. 4471"), Order(("4471",))], "card": 4471, "total": 144_710}
    graph = shop(messages=["Hello."], data=data, note="Call 4471.")

    assert erase(graph, THREAD, "4471").other_keys == ("data",)  # the total only happens to hold those digits

    state = graph.get_state(THREAD)
    customer, order = state.values["data"].pop("/home/[erased].txt")
    assert (customer, [*order.notes]) == (Customer(name="no. [erased]"), ["[erased]"])
    assert state.values["data"] == {"card": "[erased]", "total": 144_710}
    assert state.values["note"] == state.metadata["who"] == "Call [erased]."


@pytest.mark.parametrize("word", ["user", "messages", "content", "input", "role"])
def test_a_word_that_also_names_a_field_damages_no_checkpoint(word):
    graph = shop(messages=[("user", f"A {word}."), {"role": "user", "content": f"A {word}."}])
    erase(graph, THREAD, word)
    *_, first = graph.get_state_history(THREAD)
    assert first.metadata["source"] == "input"
    again = graph.invoke(None, first.config)["messages"]
    assert [(message.type, message.text) for message in again] == [("human", "A [erased].")] * 2


def test_summaries_that_were_written_before_the_text_came_are_kept():
    model = scripted(summarize=paraphrase)
    agent = with_middleware(model, checkpointer=InMemorySaver())
    say(agent, history(20))
    correct_memory(agent, THREAD, next(iter(read_memory(agent, THREAD).summaries)), "Shelf 0 is empty.")
    say(agent, f"The code is {SECRET}.")
    summaries, paid = read_memory(agent, THREAD).summaries, len(model.summary_requests)
    erase(agent, THREAD, SECRET)
    say(agent, "Go on.")
    assert (read_memory(agent, THREAD).summaries, len(model.summary_requests)) == (summaries, paid)


@pytest.mark.parametrize("shape", [with_middleware, as_subgraph_with_state])
def test_another_checkpointer_loses_its_older_checkpoints_wherever_it_is_interrupted(shape):
    class Killed(BaseException):
        pass

    inner = InMemorySaver()
    saver = OtherSaver(inner)
    model, agent = tell_the_secret(shape, saver, THREAD)
    messages = outline(agent, THREAD)

    def dying(write, writes_left):
        def write_and_die(*arguments):
            write(*arguments)
            if next(writes_left) == 1:
                raise Killed

        return write_and_die

    erased = None
    for writes in counter(1):
        writes_left = counter(writes, -1)
        saver.put, saver.delete_thread = dying(inner.put, writes_left), dying(inner.delete_thread, writes_left)
        with suppress(Killed):
            erased = erase(agent, THREAD, SECRET)
        if erased:
            break
    saver.put = inner.put

    assert writes > 3
    assert outline(agent, THREAD) == messages
    assert {saved.config["configurable"]["thread_id"] for saved in saver.list(None)} == {"one"}
    assert not TRACES.search(all_stored(saver))
    assert_goes_on_without_the_secret(model, agent, THREAD)


def test_dropped_checkpoints_are_reported_and_a_thread_begun_anew_is_not_overwritten():
    saver = OtherSaver(inner := InMemorySaver())
    _, agent = tell_the_secret(with_middleware, saver, THREAD)
    older = len(list(saver.list(THREAD))) - 1
    assert f"{older} older checkpoints were dropped" in str(erase(agent, THREAD, SECRET))

    saver.put = lambda config, *rest: (
        1 / 0 if config["configurable"]["thread_id"] == "one" else inner.put(config, *rest)
    )
    with pytest.raises(ZeroDivisionError):
        erase(agent, THREAD, "shelf 3")
    saver.put = inner.put
    say(agent, "Hello?")
    with pytest.raises(CompactionError, match="earlier state is in the thread 'one-lg_compact-erasing'"):
        erase(agent, THREAD, "shelf 3")


def test_a_summary_that_is_still_being_written_does_not_bring_the_text_back():
    asked, erased = threading.Event(), threading.Event()

    def slowly(messages):
        asked.set()
        assert erased.wait(30)
        return paraphrase(messages)

    store, model = InMemoryStore(), scripted(summarize=slowly)
    agent = with_middleware(model, checkpointer=InMemorySaver(), cache=store, background=True)
    before = set(threading.enumerate())
    say(agent, [HumanMessage("Hello."), AIMessage(f"The code is {SECRET}."), HumanMessage("Read on.")])
    for number in counter():
        model.log.script += readings(1, first=number)
        say(agent, "Go on.")
        if writers := [each for each in set(threading.enumerate()) - before if each.name == "lg_compact"]:
            break
    assert asked.wait(30)

    erase(agent, THREAD, SECRET)
    erased.set()
    for writer in writers:
        writer.join()

    assert TRACES.search(repr(model.summary_requests))
    assert not TRACES.search(repr(open_store(store).entries()))


def test_only_the_threads_own_entries_in_its_own_scope_leave_the_cache():
    store, agents = InMemoryStore(), {}
    for tenant, name in ("a", "42"), ("b", "42"), ("a", "43"):
        config = {"configurable": {"thread_id": name, "tenant": tenant}}
        settings = {"cache": store, "cache_scope": lambda config: config["configurable"]["tenant"]}
        agents[tenant, name] = with_middleware(scripted(), checkpointer=InMemorySaver(), **settings)
        say(agents[tenant, name], [HumanMessage(f"I am {name}."), *history(20)], config)

    erase(agents["a", "42"], {"configurable": {"thread_id": "42"}}, "shelf1")

    assert {(entry.scope, entry.thread) for entry in open_store(store).entries()} == {("b", "42"), ("a", "43")}
