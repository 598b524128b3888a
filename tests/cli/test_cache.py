import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from lg_compact.summaries.stores import Entry, SqliteStore
from tests.support.agents import TASK, prebuilt, readings, say
from tests.support.model import scripted

FILE = Path("cache.sqlite")


@pytest.fixture
def store():
    store = SqliteStore(FILE)
    store.put(Entry("acme", "old", "four", "one", time.time() - 5000))
    store.put(Entry("acme", "new", "seven..", "two", time.time()))
    store.put(Entry("zenith", "other", "four", "two", time.time()))
    return store


def test_an_agents_cache_is_found_by_its_setting_shown_and_cleared(run, monkeypatch):
    model = scripted(readings(12), window=2048)
    say(prebuilt(model, cache=FILE), TASK)
    monkeypatch.setenv("LG_COMPACT_CACHE", str(FILE))
    scope, thread, entries = run("cache", "show").out.splitlines()[1].split()[:3]
    assert (scope, thread) == ("default", "one")
    assert int(entries) >= len(model.summary_requests) > 1
    assert run("cache", "clear").out == f"Removed {entries} entries.\n"
    assert run("cache", "show").out == "The cache is empty.\n"


def test_entries_are_shown_by_scope_and_thread(run, store):
    rows = [line.split()[:5] for line in run("cache", "show", FILE, "--ttl", 60).out.splitlines()[1:]]
    assert rows == [["acme", "one", "1", "1", "4"], ["acme", "two", "1", "0", "7"], ["zenith", "two", "1", "0", "4"]]


@pytest.mark.parametrize(
    ("options", "left"),
    [
        (["--thread", "two"], {"old"}),
        (["--scope", "acme"], {"other"}),
        (["--scope", "acme", "--thread", "two"], {"old", "other"}),
        (["--ttl", 60], {"new", "other"}),
    ],
)
def test_clearing_takes_only_what_is_named(run, store, options, left):
    run("cache", "clear", FILE, *options)
    assert {entry.key for entry in store.entries()} == left


def test_a_cache_that_cannot_be_cleared_is_left_alone(run, store):
    assert "Give --ttl" in run("cache", "clear", FILE, "--expired").error
    with closing(sqlite3.connect(FILE)) as database, database:
        database.execute("update lg_compact_format set version = 99")
    before = FILE.read_bytes()
    assert "format version 99" in run("cache", "clear", FILE).error
    assert FILE.read_bytes() == before


def test_what_is_no_cache_is_an_error(run):
    assert "There is no cache" in run("cache", "show").error
    FILE.write_text("Plain text, and no database. " * 9)
    assert "not a database" in run("cache", "show", FILE).error
