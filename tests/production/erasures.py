"""Threads that hold a secret in many places, and erasing it from them in a process that is killed."""

import base64
import json
import os
import random
import re
import signal
import threading
from collections import Counter
from itertools import count as counter
from itertools import takewhile

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, MessagesState, StateGraph

from lg_compact import erase
from lg_compact.summaries.stores import open_store
from tests.production.workers import PROCESSES, storage, thread
from tests.support import documents
from tests.support.agents import TASK, WAYS, call, fact, readings, rounds, say, with_middleware
from tests.support.model import repeat_facts, scripted, text

SECRET = 'sé"same-44z1'
TRACES = re.compile("44z1|four-four")
"""The secret, and the summarizer's words for it."""


def paraphrase(messages):
    """It spells the secret out in its own way, so that no search for the text would find it."""
    return repeat_facts(messages)[-200:] + "\nThe code ends in four-four." * bool(TRACES.search(text(messages)))


def with_the_secret():
    notes = {"type": "file", "base64": base64.b64encode(documents.docx([SECRET])).decode(), "filename": "notes.docx"}
    thinking = {"type": "thinking", "thinking": f"It is {SECRET}.", "signature": "c2ln"}
    return [
        HumanMessage([{"type": "text", "text": f"{TASK} The code is {SECRET}."}, notes]),
        AIMessage([thinking], tool_calls=[call("unlock", "u", id=SECRET)]),
        ToolMessage(
            json.dumps({"code": SECRET, "body": json.dumps([SECRET])}),
            tool_call_id="u",
            artifact={"id": SECRET, "raw": SECRET.encode()},
            additional_kwargs={"customer": {"id": SECRET}, SECRET: 1},
        ),
        *rounds(20),
    ]


def as_subgraph(model, checkpointer, keeps_state=None, **settings):
    agent = with_middleware(model, checkpointer=keeps_state, **settings)
    return StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent").compile(checkpointer)


def as_subgraph_with_state(model, checkpointer, **settings):
    return as_subgraph(model, checkpointer, keeps_state=True, **settings)


SHAPES = (*WAYS, as_subgraph, as_subgraph_with_state)


class OtherSaver(BaseCheckpointSaver):
    """A checkpointer of which nothing is known but its public interface."""

    def __init__(self, inner):
        super().__init__(serde=inner.serde)
        for name in ("get_tuple", "list", "put", "put_writes", "delete_thread"):
            setattr(self, name, getattr(inner, name))
            setattr(self, f"a{name}", getattr(inner, f"a{name}"))
        self.get_next_version = inner.get_next_version


def tell_the_secret(shape, saver, config, **settings):
    """Run two turns. Returns the model and the agent."""
    model = scripted(readings(2, first=20), summarize=paraphrase)
    agent = shape(model, checkpointer=saver, **settings)
    say(agent, with_the_secret(), config)
    say(agent, [{"role": "user", "content": f"Again: {SECRET}"}], config)
    assert "four-four" in model.seen
    return model, agent


def all_stored(saver, config=None):
    """Every checkpoint and write, printed."""
    return repr(list(saver.list(config)))


def outline(agent, config):
    """The thread's messages, apart from their secret."""
    return [(each.type, re.findall("FACT.*", each.text)) for each in agent.get_state(config).values["messages"]]


def assert_goes_on_without_the_secret(model, agent, config):
    model.requests.clear()
    model.summary_requests.clear()
    model.log.script += [AIMessage("", tool_calls=[call("recall", "s", query="same")])]
    say(agent, "Go on.", config)
    assert not TRACES.search(repr([model.requests, model.summary_requests]))
    assert TASK in model.seen
    assert fact(21) in model.seen


def kill_and_erase_again(place_for, kills, raw_bytes, seed=0):
    """Kill `erase` so many times, each on a new thread. Counts the kills by how far it had got."""
    chance, landed, steps = random.Random(seed), Counter(), {}
    for number in takewhile(lambda _: landed.total() < kills, counter()):
        name = f"erasure{number}"
        place, config, shape = place_for(name), thread(name), SHAPES[number // 2 % len(SHAPES)]
        is_known = number // 2 % 5 != 1
        with storage(place) as (saver, cache):
            model, agent = tell_the_secret(shape, saver if is_known else OtherSaver(saver), config, cache=cache)
            messages, checkpoints = outline(agent, config), [saved.config for saved in saver.list(config)]
            before = all_stored(saver, config)

            # The first thread of each kind shows how many steps its erasure has.
            kill_at = (
                (chance.randrange(most), chance.random() / 500) if (most := steps.get((shape, is_known))) else None
            )
            done = PROCESSES.Value("i", 0, lock=False)
            process = PROCESSES.Process(target=_erase, args=(place, name, shape, is_known, kill_at, done))
            process.start()
            process.join()
            assert process.exitcode in (0, -signal.SIGKILL), "the worker failed: see the captured output"
            steps.setdefault((shape, is_known), done.value)
            if process.exitcode:
                left = all_stored(saver, config)
                landed[
                    "before any write" if left == before else "partway" if TRACES.search(left) else "at the end"
                ] += 1
            if is_known:
                assert outline(agent, config) == messages, "the thread is damaged until the second run"

            erase(agent, config, SECRET)

            assert outline(agent, config) == messages
            assert not is_known or [saved.config for saved in saver.list(config)] == checkpoints
            assert not TRACES.search(all_stored(saver, config) + repr(open_store(cache).entries(thread=name)))
            assert not TRACES.search(raw_bytes(place, name, is_known).decode("latin-1"))
            assert_goes_on_without_the_secret(model, agent, config)
    return landed


def _erase(place, name, shape, is_known, kill_at, done):
    """A step is a value that the checkpointer reads or writes."""

    def counted(function):
        def step(value):
            if kill_at and done.value == kill_at[0]:
                threading.Timer(kill_at[1], os.kill, (os.getpid(), signal.SIGKILL)).start()
            done.value += 1
            return function(value)

        return step

    with storage(place) as (saver, cache):
        saver.serde.loads_typed, saver.serde.dumps_typed = map(
            counted, (saver.serde.loads_typed, saver.serde.dumps_typed)
        )
        agent = shape(scripted(), checkpointer=saver if is_known else OtherSaver(saver), cache=cache)
        erase(agent, thread(name), SECRET)
    os._exit(0)  # before a timer that is still waiting
