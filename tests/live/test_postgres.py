"""Workers that share nothing but a real Postgres."""

import asyncio
import re
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.store.postgres import AsyncPostgresStore, PostgresStore
from psycopg.conninfo import make_conninfo
from psycopg_pool import AsyncConnectionPool

from tests.live.postgres import postgres_server
from tests.production.kills import KILLS, kill_and_resume
from tests.production.workers import storage, take_turn, thread, workers
from tests.support.agents import (
    WAYS,
    compactor_for,
    fact,
    history,
    read,
    rounds,
    say,
    warnings_in,
    with_middleware,
)
from tests.support.model import repeat_facts, scripted, text

TURNS = [range(first, first + 7) for first in range(0, 28, 7)]


@pytest.fixture(scope="module")
def server():
    with postgres_server() as url:
        yield url


@pytest.fixture
def url(server):
    """An empty database with LangGraph's tables."""
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute("drop database if exists agents with (force)")
        connection.execute("create database agents")
    with storage(url := make_conninfo(server, dbname="agents")) as (saver, store):
        saver.setup()
        store.setup()
    return url


@pytest.fixture(scope="module")
def machines():
    with ExitStack() as stack:
        yield [stack.enter_context(workers(1)) for _ in range(3)]


@pytest.mark.parametrize("way", WAYS)
def test_workers_that_take_turns_send_what_one_worker_would(way, url, machines, tmp_path):
    alone = [take_turn(tmp_path, "alone", shelves, way=way) for shelves in TURNS]
    assert sum(paid for _, paid, _ in alone) > 1
    assert all(fact(number) in alone[-1][0][-1] for number in range(TURNS[-1].stop))

    def turn_of(name, turn, first_machine):
        machine, mode = machines[(first_machine + turn) % 3], ("sync", "async")[(first_machine + turn) % 2]
        return machine.submit(take_turn, url, name, TURNS[turn], mode, way)

    for turn, (requests, paid, _) in enumerate(alone):
        assert turn_of("first", turn, 0).result() == (requests, paid, [])
        # The same conversation on two more threads, at once: other workers find its summaries in the store.
        for twin in [turn_of("second", turn, 1), turn_of("third", turn, 2)]:
            assert twin.result() == (requests, 0, [])


def test_the_deployment_page_as_written(url, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/deployment.md").read_text()
    deploy, delete = re.findall(r'```python title="needs a server"\n(.*?)```', page, re.DOTALL)
    monkeypatch.setenv("DATABASE_URL", url)
    exec(deploy, names := {"model": scripted(), "tools": [read], "messages": history(20)})
    with names["pool"]:
        assert "<memory>" in names["model"].seen
        assert names["store"].search(("lg_compact", "cache", "scope-acme"))
        exec(delete, names)
        assert not names["store"].search(("lg_compact",))


async def test_more_runs_at_once_than_there_are_connections_or_worker_threads(url):
    async with AsyncConnectionPool(url, kwargs={"autocommit": True}, open=False) as pool:
        model, events = scripted(), []
        saver, store = AsyncPostgresSaver(pool), AsyncPostgresStore(pool)
        agent = with_middleware(model, checkpointer=saver, cache=store, hooks=[events.append])
        inputs = [{"messages": [HumanMessage("Read."), *rounds(12, first=100 * n)]} for n in range(40)]
        await asyncio.gather(*(agent.ainvoke(given, thread(str(n))) for n, given in enumerate(inputs)))
        assert len(await store.asearch(("lg_compact",), limit=999)) == len(model.summary_requests) >= 40
    assert not warnings_in(events)


def test_kills_on_postgres(url):
    landed = kill_and_resume(lambda name: url, KILLS // 2, seed=1)
    print(f"{KILLS // 2} kills, by what the process did last: {dict(landed)}")


def test_a_deleted_thread_leaves_nothing_and_takes_nothing_of_others(url):
    with storage(url) as (saver, store):
        for tenant, name, tokens in [("acme", "1", 300), ("acme", "12", 280), ("acme2", "2", 300), ("ac%", "3", 300)]:
            agent = with_middleware(scripted(), checkpointer=saver, cache=store, cache_scope=tenant)
            say(agent, history(20, tokens), thread(name))

        def owners():
            return {item.value["thread"] for item in store.search(("lg_compact",), limit=99)}

        compactor, _ = compactor_for(scripted(), cache=store)
        saver.delete_thread("1")
        assert compactor.clear_cache(thread_id="1", scope="acme") > 0
        assert owners() == {"12", "2", "3"}
        compactor.clear_cache(scope="ac%")
        assert owners() == {"12", "2"}
        compactor.clear_cache(scope="acme")
        assert owners() == {"2"}


def test_postgres_itself_sweeps_expired_entries(url):
    with PostgresStore.from_conn_string(url) as store:
        compactor_for(model := scripted(), cache=store, cache_ttl_seconds=3600)[0].maybe_compact(history(20))
        assert store.sweep_ttl() == 0
        store.conn.execute("update store set expires_at = expires_at - interval '61 minutes'")
        assert store.sweep_ttl() == len(model.summary_requests) > 0


async def test_an_async_store_is_cleared_from_a_thread(url):
    async with AsyncPostgresStore.from_conn_string(url) as store:
        compactor, _ = compactor_for(model := scripted(), cache=store)
        await compactor.amaybe_compact(history(20))
        assert await asyncio.to_thread(compactor.clear_cache) == len(model.summary_requests) > 0


def test_text_that_postgres_refuses_in_json_is_still_stored_and_shared(url):
    messages = [HumanMessage("a\0b \ud83d 倉庫"), *rounds(20)]
    models = [scripted(summarize=lambda request: f"\0 \ud83d {repeat_facts(request)}") for _ in range(2)]
    with storage(url) as (saver, store):
        for name, model in enumerate(models):
            events = []
            agent = with_middleware(model, checkpointer=saver, cache=store, hooks=[events.append])
            say(agent, messages, thread(str(name)))
            assert not warnings_in(events)
            assert text(agent.get_state(thread(str(name))).values["messages"]).startswith("a\0b")
    assert len(models[0].summary_requests) > len(models[1].summary_requests) == 0


def test_a_store_that_lost_its_connection_costs_a_warning(url):
    with PostgresStore.from_conn_string(url) as store, psycopg.connect(url) as other:
        other.execute("select pg_terminate_backend(%s, 5000)", [store.conn.info.backend_pid])
        compactor, events = compactor_for(scripted(), cache=store)
        assert fact(0) in text(compactor.maybe_compact(history(20)).view)
    assert warnings_in(events) == ["cache_failed"]
