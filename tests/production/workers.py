"""Agents in processes of their own, forked from one parent that has already paid for the imports."""

import asyncio
import multiprocessing
import re
import resource
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.postgres import AsyncPostgresStore, PostgresStore

from tests.support.agents import (
    TASK,
    THREAD,
    call,
    compactor_for,
    read,
    reading,
    readings,
    rounds,
    say,
    streamed,
    warnings_in,
    with_middleware,
)
from tests.support.model import scripted, text

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__, "pytest"])


def workers(how_many):
    return ProcessPoolExecutor(how_many, mp_context=PROCESSES)


def thread(name):
    return {"configurable": {"thread_id": name}}


@contextmanager
def storage(place):
    """A checkpointer and a cache: in Postgres if `place` is its URL, else in two SQLite files in that folder."""
    with ExitStack() as stack:
        if isinstance(place, str):
            saver = stack.enter_context(PostgresSaver.from_conn_string(place))
            yield saver, stack.enter_context(PostgresStore.from_conn_string(place))
        else:
            yield stack.enter_context(SqliteSaver.from_conn_string(str(place / "threads.db"))), place / "cache.db"


def reader_until(last):
    """A script's step that needs no memory of its own: it reads the shelf after the newest result."""

    def step(request):
        newest = re.match(r"row 0 of shelf (\d+)", request[-1].text)
        number = int(newest[1]) + 1 if newest else 0
        return reading(number) if number < last else "Done."

    return step


def take_turn(place, name, shelves, mode="sync", way=with_middleware):
    """Read these shelves on one thread. Returns the requests' texts, how many summaries it paid for, and warnings."""
    model, said = scripted(readings(len(shelves), first=shelves.start)), f"Read from shelf {shelves.start}."

    async def on_async_postgres():
        async with (
            AsyncPostgresSaver.from_conn_string(place) as saver,
            AsyncPostgresStore.from_conn_string(place) as store,
        ):
            agent, given = way(model, checkpointer=saver, cache=store), {"messages": [HumanMessage(said)]}
            return [event async for event in agent.astream(given, thread(name), stream_mode="custom")]

    if mode == "async":
        events = asyncio.run(on_async_postgres())
    else:
        with storage(place) as (saver, cache):
            events = streamed(way(model, checkpointer=saver, cache=cache), said, "custom", thread(name))
    assert not model.log.refused
    return [*map(text, model.requests)], len(model.summary_requests), warnings_in(events)


def summarize_backlogs(cache, first_shelves, together=None):
    """Returns each backlog's view, how many summaries they cost, and warnings."""
    compactor, events = compactor_for(model := scripted(), cache=cache)
    backlogs = {first: [HumanMessage(TASK), *rounds(30, first=first)] for first in first_shelves}
    if together:
        together.wait()
    views = {first: text(compactor.maybe_compact(messages).view) for first, messages in backlogs.items()}
    return views, len(model.summary_requests), warnings_in(events)


def export_under_a_memory_cap(recipe, most_bytes):
    """Returns the result as the model first saw it, the last view, and whether the stored result is whole."""
    resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, most_bytes))
    head, opening, times, middle, closing = recipe
    result = head + opening * times + middle + closing * times

    @tool
    def export() -> str:
        """Export the whole database."""
        return result

    model = scripted([AIMessage("", tool_calls=[call("export", "all")]), *readings(12)])
    agent = with_middleware(model, [read, export], InMemorySaver())
    say(agent, TASK)
    assert not model.log.refused
    return model.requests[1][-1].content, model.seen, agent.get_state(THREAD).values["messages"][2].content == result
