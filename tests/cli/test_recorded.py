"""`inspect` shows the requests that were really sent."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import _messages_delta_reducer

from lg_compact import CompactionMiddleware, CompactionState
from lg_compact.core.history.ledger import merge_ledger_updates
from tests.cli.pages import sent, views_in
from tests.cli.samples import data_in
from tests.support.agents import (
    CALLING_WAYS,
    SYSTEM,
    TASK,
    THREAD,
    WAYS,
    by_hand,
    fact,
    history,
    read,
    reading,
    readings,
    say,
    with_middleware,
)
from tests.support.model import count, scripted

DATABASE = "agent.sqlite"
SUMMARY = "A model wrote this, and left out every lot."


class SnapshotSoon(CompactionState):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer, snapshot_frequency=5)]
    compaction: Annotated[dict, PrivateStateAttr, DeltaChannel(merge_ledger_updates, snapshot_frequency=3)]


def plain(model, checkpointer, outer=(), state_schema=None):
    middleware = [*outer, CompactionMiddleware(counter=count)]
    return create_agent(
        model, [read], system_prompt=SYSTEM, middleware=middleware, state_schema=state_schema, checkpointer=checkpointer
    )


def with_snapshots(model, checkpointer):
    return plain(model, checkpointer, state_schema=SnapshotSoon)


def reader(*script):
    return scripted(script, window=2048, summarize=SUMMARY)


@pytest.fixture
def saver():
    with SqliteSaver.from_conn_string(DATABASE) as saver:
        yield saver


@pytest.fixture
def inspect(run):
    """What `--json` says was sent, with the page's views."""

    def inspected(thread="one", *options):
        report = run("inspect", DATABASE, "-t", thread, *options, "--json", "--html", "page.html").json
        return report["sent"], views_in("page.html")

    return inspected


@pytest.mark.parametrize("way", [*WAYS, plain, with_snapshots])
def test_every_step_is_the_request_that_the_model_got(way, saver, inspect):
    model = reader(*readings(7), reading(7, 3000), "Done.", *readings(7, first=8))
    agent = way(model, checkpointer=saver)
    say(agent, TASK)
    say(agent, ["Go on.", "Start at shelf 8."])
    report, views = inspect()
    assert SUMMARY in model.seen
    assert views == sent(model.requests)
    assert report["warnings"] == []
    rewritten = [later[: len(earlier)] != earlier for earlier, later in zip([[], *views], views, strict=False)]
    assert [step["compacted"] for step in report["steps"]] == rewritten


@pytest.mark.parametrize("way", CALLING_WAYS)
def test_commands_and_refused_requests_are_no_steps(way, saver, inspect):
    model = reader(*readings(3), ContextOverflowError("prompt is too long"), *readings(2, first=3))
    agent = way(model, checkpointer=saver)
    for text in (TASK, "/usage", "/compact", "Anything else?", "/compact"):
        say(agent, text)
    del model.requests[3]
    assert inspect()[1] == sent(model.requests)


@pytest.mark.parametrize("way", [plain, with_middleware])
def test_a_step_keeps_the_messages_that_were_later_edited_or_removed(way, saver, inspect):
    model = reader(*readings(8))
    agent = way(model, checkpointer=saver)
    messages = say(agent, "The password is tulip.")
    agent.update_state(THREAD, {"messages": [HumanMessage(TASK, id=messages[0].id), RemoveMessage(messages[-1].id)]})
    say(agent, "Again.")
    views = inspect()[1]
    assert views == sent(model.requests)
    assert "tulip" in views[0][0]


@pytest.mark.parametrize("way", [plain, with_middleware])
def test_a_branch_that_was_left_is_not_shown(way, saver, inspect):
    model = reader(*readings(6), "Done.", "Left behind.", *readings(3, first=6))
    agent = way(model, checkpointer=saver)
    say(agent, TASK)
    fork = agent.get_state(THREAD).config
    say(agent, "One way.")
    say(agent, "The other way.", fork)
    del model.requests[7]
    assert inspect()[1] == sent(model.requests)


def test_a_call_that_failed_is_no_step(saver, inspect):
    model = reader(reading(0), RuntimeError("down"))
    agent = by_hand(model, checkpointer=saver)
    with pytest.raises(RuntimeError, match="down"):
        say(agent, TASK)
    say(agent, "Try again.")
    del model.requests[1]
    assert inspect()[1] == sent(model.requests)


@pytest.mark.parametrize("way", [plain, with_middleware])
def test_calls_that_left_no_checkpoint_are_counted_and_not_made_up(way, saver, inspect):
    model = reader(*readings(8))
    way(model, checkpointer=saver).invoke({"messages": [TASK]}, THREAD, durability="exit")
    report, views = inspect()
    assert views == sent(model.requests[-1:])
    assert "No step is shown for 8 of 9 assistant messages" in report["warnings"][0]


def test_a_step_whose_messages_other_middleware_changed_is_marked(saver, inspect):
    @wrap_model_call
    def trim(request, handler):
        return handler(request.override(messages=[request.messages[0], *request.messages[1:][-4:]]))

    say(plain(reader(*readings(4, tokens=20)), saver, outer=[trim]), TASK)
    report, _ = inspect()
    assert [step["doubtful"] for step in report["steps"]] == [False, False, False, True, True]
    assert "from step 4" in report["warnings"][0]


@pytest.mark.parametrize(("thread", "lengths"), [("plain", [33]), ("deltas", [29, 31, 33]), ("snapshot", [29, 31, 33])])
def test_a_version_1_thread_shows_its_own_summaries(thread, lengths, inspect):
    with closing(sqlite3.connect(DATABASE)) as database:
        database.executescript((Path(__file__).parents[1] / "fixtures/storage_v1/threads.sql").read_text())
    report, views = inspect(thread)
    assert [(step["messages"], step["doubtful"]) for step in report["steps"]] == [(n, False) for n in lengths]
    assert all("Stored by an earlier run." in view[0] and fact(0) in view[0] for view in views)
    assert fact(15) in views[-1][-1]


def test_the_end_shows_a_compaction_that_no_call_has_seen(saver, inspect):
    agent = plain(reader(), saver)
    say(agent, history(3))
    say(agent, "/compact")
    assert SUMMARY not in str(inspect()[1])
    data = data_in("page.html")
    memory = data["runs"][data["end"]["view"][0]][0]
    assert SUMMARY in "".join(data["texts"][part[0]] for part in memory["parts"])


@pytest.mark.parametrize("option", [["--replay"], ["--window", 4096]])
def test_a_replay_is_made_only_when_asked_for_and_says_what_it_is(option, saver, run):
    say(plain(reader(*readings(12)), saver), TASK)
    command = ("inspect", DATABASE, "-t", "one", "--html", "page.html")
    shown = run(*command).out
    assert "do not hold the system prompt, the tools, other middleware's changes" in shown
    assert "Replay" not in shown
    assert "<span>As sent</span>" in Path("page.html").read_text("utf-8")
    assert "not what a model was sent" in run(*command, *option).out
    assert "<span>Replay</span>" in Path("page.html").read_text("utf-8")
    assert SUMMARY not in str(views_in("page.html"))


@pytest.mark.parametrize("checkpointer", [None, True])
@pytest.mark.parametrize("way", [plain, with_snapshots])
def test_a_subgraph_is_read_over_all_its_visits(saver, inspect, run, way, checkpointer):
    model = reader(*readings(8), "Half done.", *readings(3, first=8))
    builder = StateGraph(MessagesState).add_node("clerk", way(model, checkpointer)).add_edge(START, "clerk")
    graph = builder.compile(saver)
    say(graph, TASK)
    say(graph, "Go on.")
    assert SUMMARY in model.seen
    assert inspect("one", "--subgraph", "clerk")[1] == sent(model.requests)
    assert "--subgraph with one of: clerk." in run("inspect", DATABASE, "-t", "one").err
    assert "no subgraph 'cleric'" in run("inspect", DATABASE, "-t", "one", "--subgraph", "cleric").err
