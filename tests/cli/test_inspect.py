import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from typing_extensions import TypedDict

from tests.support.agents import TASK, fact, history, prebuilt, readings, say, with_add_compaction
from tests.support.model import scripted

DATABASE = Path("agent.sqlite")


def compacted_thread(way=prebuilt, **settings):
    model = scripted(readings(12), window=2048)
    with SqliteSaver.from_conn_string(str(DATABASE)) as saver:
        say(way(model, checkpointer=saver, **settings), TASK)
    return model


def plain_thread(messages, thread_id="one", schema=MessagesState):
    with SqliteSaver.from_conn_string(str(DATABASE)) as saver:
        graph = StateGraph(schema).add_node("idle", lambda state: None).add_edge(START, "idle").compile(saver)
        graph.invoke({"messages": messages}, {"configurable": {"thread_id": thread_id}})


@pytest.mark.parametrize("way", [prebuilt, with_add_compaction])
def test_a_compacted_thread_shows_its_summaries_and_replays_in_its_window(run, way):
    model = compacted_thread(way)
    assert run("inspect", DATABASE, "--thread", "one", "--json").json["replay"] is None
    report = run("inspect", DATABASE, "--thread", "one", "--replay", "--json").json
    stored = report["stored"]
    assert (stored["messages"], report["replay"]["messages"], report["replay"]["window"]) == (26, 26, 2048)
    assert stored["hidden_messages"] == sum(summary["messages"] for summary in stored["summaries"]) > 0
    assert fact(0) in stored["summaries"][0]["text"]
    assert all(summary["text"] in model.seen for summary in stored["summaries"])
    assert stored["summaries"][0]["ref"] in run("inspect", DATABASE, "--thread", "one").out


def test_a_thread_that_never_compacted_needs_a_window(run):
    plain_thread(history(12))
    assert "Give --window" in run("inspect", DATABASE, "-t", "one").out
    assert "needs a window" in run("inspect", DATABASE, "-t", "one", "--html", "page.html").error
    assert run("inspect", DATABASE, "-t", "one", "--window", 2048, "--json").json["replay"]["compactions"]


def test_threads_are_listed_newest_first_with_their_names_as_text(run):
    names = ["x" * 100, "[bold]'; --\x1b[2J"]
    for name in names:
        plain_thread([HumanMessage("Hi")], name)
    assert run("inspect", DATABASE, "--json").json["threads"] == names[::-1]
    listing = run("inspect", DATABASE).out
    assert names[0] in listing
    assert r"[bold]'; --\x1b[2J" in listing
    assert run("inspect", DATABASE, "-t", names[1], "--json").json["stored"]["messages"] == 1


def test_the_file_is_not_written_even_where_it_is_the_cache_too(run, use_model, monkeypatch):
    compacted_thread()
    before = DATABASE.read_bytes()
    use_model(model := scripted(window=2048))
    monkeypatch.setenv("LG_COMPACT_CACHE", str(DATABASE))
    assert run("inspect", DATABASE, "-t", "one", "--model", "any").code == 0
    assert model.summary_requests
    assert DATABASE.read_bytes() == before


def test_a_backup_from_an_older_saver_is_read_as_it_is(run):
    compacted_thread()
    with closing(sqlite3.connect(DATABASE)) as database:
        database.executescript("pragma journal_mode = delete; alter table writes drop column task_path")
    before = DATABASE.read_bytes()
    assert run("inspect", DATABASE, "-t", "one", "--json").json["stored"]["messages"] == 26
    assert DATABASE.read_bytes() == before


def test_a_misspelt_thread_names_the_nearest(run):
    plain_thread(history(1), "support-42")
    assert "Did you mean 'support-42'?" in run("inspect", DATABASE, "-t", "suport-42").error


def test_a_thread_without_readable_messages_is_an_error(run):
    plain_thread([1, 2], "numbers", TypedDict("Numbers", {"messages": list}))
    plain_thread([], "empty")
    assert "must hold LangChain messages" in run("inspect", DATABASE, "-t", "numbers").error
    assert "has nothing under `messages`" in run("inspect", DATABASE, "-t", "empty").error
    with closing(sqlite3.connect(DATABASE)) as database, database:
        database.execute("update checkpoints set type = 'msgpack+aes'")
    assert "default serializer" in run("inspect", DATABASE, "-t", "empty").error


def test_what_is_no_checkpointer_is_an_error(run):
    assert "is not a file" in run("inspect", DATABASE).error
    assert not DATABASE.exists()
    DATABASE.write_text("Plain text, and no database. " * 9)
    assert "cannot be read as a checkpointer" in run("inspect", DATABASE).error


@pytest.mark.parametrize("url", ["mysql://me:secret@127.0.0.1/db", "postgresql://me:secret@[127.0.0.1/db"])
def test_a_bad_url_is_refused_without_its_password(run, url):
    assert "secret" not in run("inspect", url).error


def test_postgres_without_its_extra_says_what_to_install(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "pip install langgraph-checkpoint-postgres" in run("inspect", "postgresql://127.0.0.1/db").error
