"""`erase` on real databases, and under SIGKILL. LG_COMPACT_TEST_KILLS says how many kills."""

import asyncio
import os

import psycopg
import pytest
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg_pool import AsyncConnectionPool

from lg_compact import aerase, erase
from tests.live.postgres import postgres_server
from tests.production.erasures import SECRET, TRACES, as_subgraph_with_state, kill_and_erase_again, tell_the_secret
from tests.production.workers import storage, thread
from tests.support.model import scripted

KILLS = int(os.environ.get("LG_COMPACT_TEST_KILLS", 3))


@pytest.fixture(scope="module")
def url():
    with postgres_server() as url:
        with storage(url) as (saver, store):
            saver.setup()
            store.setup()
        yield url


def rows_in_postgres(url, name, *_):
    """Of this thread, and of any spare one."""
    query = """
        select blob from checkpoint_blobs where thread_id ~ %(name)s and blob is not null
        union all select blob from checkpoint_writes where thread_id ~ %(name)s
        union all select convert_to(c::text, 'utf8') from checkpoints c where thread_id ~ %(name)s
    """
    with psycopg.connect(url) as connection:
        return b"".join(blob for (blob,) in connection.execute(query, {"name": f"^{name}($|-)"}))


def files_of_sqlite(folder, name, is_known):
    """Only a checkpointer that is known to be SQLite has its free pages and its log cleared."""
    return b"".join(path.read_bytes() for path in folder.glob("*" if is_known else "cache.db*"))


def test_kills_on_sqlite(tmp_path_factory):
    print(dict(kill_and_erase_again(tmp_path_factory.mktemp, KILLS, files_of_sqlite)))


def test_kills_on_postgres(url):
    print(dict(kill_and_erase_again(lambda name: url, KILLS, rows_in_postgres)))


async def test_an_async_pool_is_served_from_its_loop_and_from_a_thread(url):
    with storage(url) as (saver, _):
        for name in ("awaited", "threaded", "other"):
            tell_the_secret(as_subgraph_with_state, saver, thread(name))
    other = rows_in_postgres(url, "other")

    async with AsyncConnectionPool(url, kwargs={"autocommit": True}, open=False) as pool:
        agent = as_subgraph_with_state(scripted(), AsyncPostgresSaver(pool))
        await aerase(agent, thread("awaited"), SECRET)
        await asyncio.to_thread(erase, agent, thread("threaded"), SECRET)

    for name in ("awaited", "threaded"):
        assert b"[erased]" in rows_in_postgres(url, name)
        assert not TRACES.search(rows_in_postgres(url, name).decode("latin-1"))
    assert rows_in_postgres(url, "other") == other
