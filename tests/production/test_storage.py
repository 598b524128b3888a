"""What is on users' disks stays readable, can be taken back to plain messages, and grows linearly."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Overwrite

from lg_compact import CompactionMiddleware, for_deepagents
from lg_compact.core.history.ledger import Ledger
from lg_compact.summaries.stores import open_store
from tests.fixtures.write_storage import CORRECTION, SIGNATURE, STATE, WINDOW
from tests.production.workers import thread
from tests.support.agents import (
    TASK,
    THREAD,
    WAYS,
    compactor_for,
    fact,
    history,
    page,
    prebuilt,
    read,
    readings,
    rounds,
    say,
    warnings_in,
    with_middleware,
)
from tests.support.model import count, scripted, text

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "storage_v1"
TRANSCRIPT = text([*history(14, 110), *rounds(1, 900, first=14), *rounds(1, 20, first=15), AIMessage("Done.")])
stored_threads = pytest.mark.parametrize("name", ["plain", "deltas", "snapshot"])


@pytest.fixture
def saver():
    with SqliteSaver.from_conn_string(":memory:") as saver:
        saver.conn.executescript((VERSION_1 / "threads.sql").read_text())
        yield saver


def without_deltas(model, checkpointer, **settings):
    middleware = [CompactionMiddleware(counter=count, **settings)]
    return create_agent(model, [read], middleware=middleware, checkpointer=checkpointer)


@stored_threads
@pytest.mark.parametrize("way", [*WAYS, without_deltas])
def test_a_version_1_thread_carries_on_through_every_way_in_with_no_work_again(way, name, saver):
    model, events = scripted(window=2 * WINDOW), []
    agent = way(model, checkpointer=saver, hooks=[events.append])
    assert text(say(agent, "More.", thread(name))[:-2]) == TRANSCRIPT
    assert SIGNATURE in model.seen
    assert all(fact(number) in model.seen for number in range(16))
    assert page(14, 900) not in model.seen  # its stored cut
    assert (model.summary_requests, warnings_in(events)) == ([], [])


@stored_threads
@pytest.mark.parametrize("version", [2, 3])
def test_a_later_thread_carries_on_with_its_state_correction_and_bill(version, name):
    with SqliteSaver.from_conn_string(":memory:") as saver:
        saver.conn.executescript((VERSION_1.with_name(f"storage_v{version}") / "threads.sql").read_text())
        agent = with_middleware(model := scripted(window=2 * WINDOW), checkpointer=saver)
        ledger = agent.get_state(thread(name)).values["compaction"]
        assert ledger["version"] == version
        assert is_within(ledger, Ledger.load(ledger).dump())
        assert Ledger.load(ledger).bill.summarizer.fresh_tokens > 0
        assert text(say(agent, "More.", thread(name))[:-2]) == TRANSCRIPT
    assert all(words in model.seen for words in (SIGNATURE, STATE, CORRECTION, fact(0), fact(15)))
    assert not model.summary_requests


def is_within(old, new):
    """Whether every stored value is still there, beside any fields that have been added."""
    if isinstance(old, dict):
        # `overhead` was a guess at what other middleware would add to the next request, which is now measured.
        return all(is_within(value, new[key]) for key, value in old.items() if key not in ("version", "overhead"))
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


@stored_threads
def test_a_version_1_ledger_keeps_every_field_and_its_refs(name, saver):
    values = with_middleware(scripted(), checkpointer=saver).get_state(thread(name)).values
    ledger = values["compaction"]
    assert is_within(ledger, Ledger.load(ledger).dump())
    (ref,) = ledger["edits"]
    assert fact(14) in compactor_for(scripted())[0].recall(values["messages"], ledger, ref=ref)


@pytest.mark.parametrize("name", ["deltas", "snapshot"])
def test_the_way_back_leaves_one_plain_checkpoint_that_needs_no_ancestor_and_no_lg_compact(name, saver):
    config = thread(name)
    values = with_middleware(scripted(), checkpointer=saver).get_state(config).values
    plain = without_deltas(model := scripted(window=2 * WINDOW), saver)
    newest = plain.update_state(config, {key: Overwrite(values[key]) for key in ("messages", "compaction")})
    for table in ("checkpoints", "writes"):
        saver.conn.execute(f"delete from {table} where checkpoint_id != ?", [newest["configurable"]["checkpoint_id"]])

    assert text(saver.get(config)["channel_values"]["messages"]) == TRANSCRIPT
    say(plain, "More.", config)
    assert (SIGNATURE in model.seen, model.summary_requests) == (True, [])
    say(create_agent(bare := scripted(window=99_000), [read], checkpointer=saver), "And more.", config)
    assert bare.seen.startswith(TRANSCRIPT)


@pytest.fixture(params=["cache.sql", "store.json"])
def cache(request, tmp_path):
    stored = (VERSION_1 / request.param).read_text()
    if request.param == "cache.sql":
        with closing(sqlite3.connect(tmp_path / "cache.db")) as connection:
            connection.executescript(stored)
        return tmp_path / "cache.db"
    store = InMemoryStore()
    for item in json.loads(stored):
        store.put(tuple(item["namespace"]), item["key"], item["value"])
    return store


def test_a_version_1_cache_is_read_added_to_and_cleared(cache):
    store = open_store(cache)
    old = store.entries(scope="acme.eu")
    assert any(entry.text.startswith(SIGNATURE) and fact(0) in entry.text for entry in old)
    assert [store.get("acme.eu", entry.key) for entry in old] == old
    compactor, events = compactor_for(model := scripted(), cache=cache, cache_scope="acme.eu")
    compactor.maybe_compact(history(20))
    assert not warnings_in(events)
    assert compactor.clear_cache(thread_id=old[0].thread) == len(old)
    assert len(store.entries()) == len(model.summary_requests) > 0


def deep(model, checkpointer, **settings):
    return create_deep_agent(model, [read], checkpointer=checkpointer, **for_deepagents(counter=count, **settings))


@pytest.mark.parametrize(
    ("way", "is_linear"), [(with_middleware, True), (prebuilt, True), (deep, True), (without_deltas, False)]
)
def test_with_compaction_state_checkpoints_grow_linearly(way, is_linear):
    with SqliteSaver.from_conn_string(":memory:") as saver:
        model, pages = scripted(window=9000), [0]
        agent = way(model, checkpointer=saver, summarizer="digest")
        for first in (0, 25):
            model.log.script += readings(25, 500, first)
            say(agent, TASK, THREAD)
            pages.append(saver.conn.execute("pragma page_count").fetchone()[0])
    assert "<memory>" in model.seen
    assert (pages[2] - pages[1] < 1.3 * pages[1]) == is_linear
