"""A thread stays whole when lg_compact is added to its agent, and when it is taken out again.

`make oldest` and `make old-deepagents` run this file too, since each release of LangGraph reads other channels.
"""

import sqlite3
from contextlib import closing
from functools import partial
from typing import NotRequired

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Overwrite

from lg_compact import CompactionError, CompactionState, correct_memory, erase, for_deepagents, read_memory
from lg_compact.graph.langgraph_internals import READS_DELTAS, WRITES_DELTAS
from tests.support import agents
from tests.support.agents import CALLING_WAYS, TASK, THREAD, call, fact, history, read, readings
from tests.support.model import count, scripted

WINDOW, TOKENS = 12_000, 900
ONLY_DEEPAGENTS_HAS_DELTAS = READS_DELTAS and not WRITES_DELTAS

# Those releases deadlock, with or without us, when deltas are saved in the background and the saver falls behind.
say = partial(agents.say, durability="sync" if ONLY_DEEPAGENTS_HAS_DELTAS else "async")


class Tagged(CompactionState):
    tag: NotRequired[str]


@pytest.fixture(params=["memory", "sqlite"])
def saver(request):
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        yield SqliteSaver(connection) if request.param == "sqlite" else InMemorySaver()


@pytest.fixture
def deepagents():
    return pytest.importorskip("deepagents")


def texts(messages):
    return [(message.type, message.text) for message in messages]


def assert_whole_there_and_back(without_us, with_us, model):
    stored = texts(say(without_us, history(2)))
    for visit in (1, 2):
        model.log.script += readings(14, TOKENS, first=100 * visit)
        grown = texts(say(with_us, "Go on."))
        assert (grown[: len(stored)], len(grown)) == (stored, len(stored) + 30)
        assert "<memory>" in model.seen
        correct_memory(with_us, THREAD, "state", f"Visit {visit} is over.")
        assert read_memory(with_us, THREAD).state == f"Visit {visit} is over."
        stored = texts(say(without_us, "And now?"))
        assert stored[:-2] == grown


@pytest.mark.parametrize("way", CALLING_WAYS)
def test_a_plain_thread_goes_there_and_back(way, saver):
    model = scripted(window=WINDOW)
    without_us = create_agent(scripted(window=10**6), [read], checkpointer=saver)
    assert_whole_there_and_back(without_us, way(model, checkpointer=saver), model)


@pytest.mark.parametrize("state", ["default", "extends ours", "extends theirs"])
def test_a_deepagents_thread_goes_there_and_back(state, saver, deepagents):
    class Theirs(deepagents.DeepAgentState):
        tag: NotRequired[str]

    given = {"default": {}, "extends ours": {"state_schema": Tagged}, "extends theirs": {"state_schema": Theirs}}[state]
    model = scripted(window=WINDOW)
    without_us = deepagents.create_deep_agent(scripted(window=10**6), [read], checkpointer=saver)
    with_us = deepagents.create_deep_agent(model, [read], checkpointer=saver, **for_deepagents(counter=count, **given))
    assert_whole_there_and_back(without_us, with_us, model)
    assert ("tag" in with_us.channels) == bool(given)


def test_a_text_is_erased_from_a_deepagents_thread_and_its_files(saver, deepagents):
    writing = AIMessage("", tool_calls=[call("write_file", "w", file_path="/notes.txt", content="Code 44z1.")])
    agent = deepagents.create_deep_agent(scripted([writing], window=WINDOW), checkpointer=saver, **for_deepagents())
    stored = texts(say(agent, "The code is 44z1."))

    assert erase(agent, THREAD, "44z1").other_keys == ()

    assert "44z1" not in repr(list(saver.list(THREAD)))
    assert "Code [erased]." in repr(agent.get_state(THREAD).values["files"])
    assert texts(say(agent, "Go on."))[:-2] == [(kind, text.replace("44z1", "[erased]")) for kind, text in stored]


def test_for_deepagents_does_not_multiply_what_is_stored(deepagents):
    def stored_bytes(**keywords):
        saver, model = InMemorySaver(), scripted(readings(20, TOKENS), window=10**6)
        say(deepagents.create_deep_agent(model, [read], checkpointer=saver, **keywords), TASK)
        assert fact(19) in model.seen
        writes = [value for task_writes in saver.writes.values() for _, _, value, _ in task_writes.values()]
        return sum(len(data) for _, data in [*saver.blobs.values(), *writes])

    assert stored_bytes(**for_deepagents(counter=count)) < 1.5 * stored_bytes()


@pytest.mark.skipif(not ONLY_DEEPAGENTS_HAS_DELTAS, reason="needs a LangGraph on which only deepagents has deltas")
@pytest.mark.parametrize("ends_in_a_snapshot", [False, True])
def test_a_plain_compaction_state_refuses_a_thread_of_deltas_and_writes_nothing(ends_in_a_snapshot, saver, deepagents):
    without_us = deepagents.create_deep_agent(scripted(), checkpointer=saver)
    stored = say(without_us, history(2))
    if ends_in_a_snapshot:
        stored = say(without_us, Overwrite(stored))
    checkpoints = list(saver.list(THREAD))
    plain = deepagents.create_deep_agent(scripted(), checkpointer=saver, state_schema=CompactionState)

    for act in (lambda: say(plain, "Go on."), lambda: plain.update_state(THREAD, {"messages": ["Go on."]})):
        with pytest.raises(CompactionError, match="stored as deltas"):
            act()

    assert list(saver.list(THREAD)) == checkpoints
    assert say(without_us, "Go on.")[:-2] == stored
