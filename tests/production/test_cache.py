"""The summary cache: tenants, expiry, deletion, and stores that fail."""

import sqlite3
import time
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore

from lg_compact import CompactionError, CompactionMiddleware
from lg_compact.core import pause
from lg_compact.summaries import cache as cache_module
from lg_compact.summaries import stores
from tests.support.agents import (
    TASK,
    compactor_for,
    fact,
    history,
    of_type,
    read,
    readings,
    say,
    streamed,
    warnings_in,
    with_middleware,
)
from tests.support.model import count, scripted

ROUNDS = 20


@pytest.fixture(params=["memory", "file", "store", "store on disk"])
def cache(request, tmp_path):
    with SqliteStore.from_conn_string(str(tmp_path / "store.db")) as on_disk:
        kinds = {"memory": None, "file": tmp_path / "cache.db", "store": InMemoryStore(), "store on disk": on_disk}
        yield kinds[request.param]


@pytest.fixture
def path(tmp_path):
    """A cache file that holds the summaries of another conversation."""
    compactor_for(scripted(), cache=tmp_path / "cache.db")[0].maybe_compact(history(ROUNDS, tokens=200))
    return tmp_path / "cache.db"


class Service:
    """An agent with no checkpointer, so that only the cache can save it a summary."""

    def __init__(self, cache, store=None, **settings):
        self.model = scripted()
        self.middleware = CompactionMiddleware(
            stream_events=True,
            counter=count,
            cache=cache,
            cache_scope=lambda config: config["configurable"]["tenant"],
            **settings,
        )
        self.agent = create_agent(self.model, [read], middleware=[self.middleware], store=store)

    def pays(self, tenant="acme", thread="one", tokens=300, mode="sync"):
        before = len(self.model.summary_requests)
        config = {"configurable": {"thread_id": thread, "tenant": tenant}}
        self.events = streamed(self.agent, history(ROUNDS, tokens), "custom", config, mode)
        assert fact(0) in self.model.seen
        return len(self.model.summary_requests) - before


def test_tenants_share_nothing_and_are_cleared_apart(cache):
    service, tenants = Service(cache), ["acme", "acme2", "acme.eu", "a%", "", "株式会社"]
    (price,) = {service.pays(tenant) for tenant in tenants}
    assert service.pays("acme", "another thread") == 0 < price
    assert service.middleware.clear_cache(scope="acme") == service.middleware.clear_cache(scope="a%") == price
    assert [service.pays(tenant) for tenant in tenants] == [price, 0, 0, price, 0, 0]
    assert not warnings_in(service.events)


def test_a_deleted_threads_summaries_go_and_no_others(cache):
    service, threads = Service(cache), [("acme", "1", 300), ("acme", "12", 280), ("zeta", "1", 300)]
    prices = [service.pays(*thread) for thread in threads]
    assert service.middleware.clear_cache(scope="acme", thread_id=1) == prices[0]
    assert [service.pays(*thread) for thread in threads] == [prices[0], 0, 0]
    assert service.middleware.clear_cache(thread_id="1", scope="acme") == prices[0]
    assert service.middleware.clear_cache(thread_id="1") == prices[2]
    assert service.middleware.clear_cache() == prices[1]


def test_cleared_text_is_gone_from_the_file(path):
    assert fact(0).encode() in path.read_bytes()
    compactor_for(scripted(), cache=path)[0].clear_cache()
    assert b"FACT" not in path.read_bytes()


def test_clearing_reads_past_the_first_page(monkeypatch):
    monkeypatch.setattr(stores.GraphStore, "_PAGE", 1)
    service = Service(store := InMemoryStore())
    assert service.pays() == service.middleware.clear_cache() > 1
    assert not store.search(())


def test_entries_expire(cache, monkeypatch):
    service = Service(cache, cache_ttl_seconds=3600)
    price = service.pays()
    assert service.pays("zeta") == price
    assert service.pays() == service.middleware.clear_cache(expired_only=True) == 0
    later = SimpleNamespace(time=lambda: time.time() + 3601, monotonic=time.monotonic)
    monkeypatch.setattr(cache_module, "time", later)
    assert service.pays() == price
    assert service.middleware.clear_cache(expired_only=True) == price
    assert service.pays() == 0


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_the_running_graphs_own_store_as_the_cache(mode):
    store = InMemoryStore()
    assert Service(get_store, store).pays(mode=mode) > 0 == Service(get_store, store).pays(mode=mode)
    assert Service(store).middleware.clear_cache() > 0


def test_background_summaries_reach_the_running_graphs_store():
    store, middleware = (
        InMemoryStore(),
        CompactionMiddleware(stream_events=True, counter=count, cache=get_store, background=True),
    )
    agent = create_agent(scripted(readings(ROUNDS)), [read], middleware=[middleware], store=store)
    assert warnings_in(streamed(agent, TASK, "custom")) == []
    assert any("Work went on." in item.value["text"] for item in store.search(("lg_compact",), limit=99))


def test_asking_for_a_store_that_the_graph_lacks_is_explained():
    service = Service(get_store)
    assert service.pays() > 0
    assert "a running graph that has a store" in of_type(service.events, "warning")[0]["message"]
    with pytest.raises(CompactionError, match="only inside a running graph"):
        service.middleware.clear_cache()


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def connect_with(monkeypatch, pragma):
    """Have SQLite itself refuse, since permissions do not bind root and a test cannot fill the disk."""

    def connect(*arguments, **options):
        (connection := sqlite3.connect(*arguments, **options)).execute(f"pragma {pragma}")
        return connection

    monkeypatch.setattr(stores, "sqlite3", SimpleNamespace(connect=connect))


def lock(kind, path, monkeypatch):
    monkeypatch.setattr(stores, "_LOCK_WAIT_SECONDS", 0.01)
    (holder := sqlite3.connect(path)).execute(f"begin {kind}")
    return holder


FAULTS = {
    "locked": (partial(lock, "exclusive"), "database is locked"),
    "being written": (partial(lock, "immediate"), "database is locked"),
    "not a database": (lambda path, _: path.write_bytes(b"my notes\n" * 500), "not a database"),
    "cut short": (lambda path, _: path.write_bytes(path.read_bytes()[:5000]), "malformed"),
    "read-only": (lambda _, patch: connect_with(patch, "query_only = on"), "readonly database"),
    "full": (lambda _, patch: connect_with(patch, "max_page_count = 1"), "disk is full"),
    "newer": (lambda path, _: execute(path, "update lg_compact_format set version = 2"), "until you upgrade"),
}


@pytest.mark.parametrize(("fault", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_failing_file_costs_one_warning_and_is_left_as_it_is(fault, cause, path, monkeypatch):
    _keep_open, before = fault(path, monkeypatch), path.read_bytes()
    service, tenant = Service(path), "a name so long that the file must grow " * 100
    assert service.pays(tenant) > 0
    (warning,) = of_type(service.events, "warning")
    assert (warning["code"], cause in warning["message"]) == ("cache_failed", True)
    assert service.pays(tenant, mode="async") == 0
    assert path.read_bytes() == before


def test_a_read_only_cache_still_serves_what_it_holds(path, monkeypatch):
    connect_with(monkeypatch, "query_only = on")
    service = Service(path)
    service.pays("default", tokens=200)
    assert of_type(service.events, "finished")[0]["cache_hits"] > 0


@pytest.mark.parametrize("column", ["text", "created"])
def test_a_damaged_entry_is_written_again(column, tmp_path):
    price = Service(tmp_path / "cache.db").pays()
    execute(tmp_path / "cache.db", f"update lg_compact_summaries set {column} = x'00'")
    assert [Service(tmp_path / "cache.db", cache_ttl_seconds=60).pays() for _ in range(2)] == [price, 0]


@pytest.mark.parametrize("place", ["", "cache.db/inside a file.db"])
def test_a_path_that_cannot_be_a_file_costs_a_warning(place, path):
    service = Service(path.parent / place)
    assert service.pays() > 0
    assert warnings_in(service.events) == ["cache_failed"]


def test_a_newer_releases_entries_in_a_store_are_left_intact_and_explained():
    Service(store := InMemoryStore()).pays()
    for item in store.search(()):
        store.put(item.namespace, item.key, {"version": 2, "body": "a newer shape"})
    service = Service(store)
    assert service.pays() > 0
    assert "format version 2" in of_type(service.events, "warning")[0]["message"]
    service.middleware.clear_cache()
    assert {item.value["body"] for item in store.search(())} == {"a newer shape"}


def test_a_store_that_is_slow_to_fail_is_rested_and_then_used_again(monkeypatch):
    clock = SimpleNamespace(time=time.time, monotonic=lambda: clock.now, now=0)
    monkeypatch.setattr(cache_module, "time", clock)
    monkeypatch.setattr(pause, "time", clock)

    class Unreachable(InMemoryStore):
        def batch(self, ops):
            if clock.now < 1000:
                clock.now += 30
                raise TimeoutError("no connection in 30 s")
            return super().batch(ops)

    service = Service(store := Unreachable())
    assert all(service.pays(tenant) for tenant in "abc")
    assert clock.now == 30
    clock.now = 1000
    assert service.pays("d") == len(store.search(()))


def test_the_memory_cache_forgets_its_oldest_entries(monkeypatch):
    store = InMemoryStore()
    Service(store).pays()
    one_tenant = sum(len(item.key) + len(item.value["text"]) for item in store.search((), limit=99))
    monkeypatch.setattr(stores, "_MEMORY_CHARS", 2 * one_tenant)
    service = Service(None)
    assert all(service.pays(tenant) for tenant in "abcde")
    assert service.pays("e") == 0 < service.pays("a")


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_digests_from_an_outage_are_replaced_after_a_restart(mode, tmp_path):
    saver, down = InMemorySaver(), scripted(readings(ROUNDS), summarize=ConnectionError("down"))
    say(with_middleware(down, checkpointer=saver, cache=tmp_path / "cache.db"), TASK, mode=mode)
    assert "digest made by code" in down.seen
    back = scripted(readings(12, first=ROUNDS))
    say(with_middleware(back, checkpointer=saver, cache=tmp_path / "cache.db"), "Go on.", mode=mode)
    assert "digest made by code" not in back.seen
    assert all(fact(number) in back.seen for number in range(ROUNDS + 12))
