"""A marathon whose process is killed again and again, and what must hold after each kill."""

import os
import random
import re
import signal
import time
from collections import Counter
from hashlib import sha256

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool

from lg_compact.summaries.stores import open_store
from tests.production.workers import PROCESSES, reader_until, storage, thread
from tests.support.agents import TASK, WAYS, fact, history, page, rounds
from tests.support.model import repeat_facts, scripted, text

KILLS = int(os.environ.get("LG_COMPACT_TEST_KILLS", 16))

_KILLS_A_MARATHON = 4
_BACKLOG, _SHELVES = 25, 75
"""The thread starts with a backlog, so that its first compaction has many chunks."""
_MOMENTS = ("tool", "model", "summary", "lg_compact.progress", "lg_compact.finished")
_LONGEST_DELAY_SECONDS = 0.02


def kill_and_resume(place_for, kills=KILLS, seed=0):
    """Run marathons until so many kills have landed, and count the kills by the last thing that the process did."""
    chance, landed, number = random.Random(seed), Counter(), 0
    while (left := kills - landed.total()) > 0:
        name = f"marathon{number}"
        way, durability = WAYS[number % len(WAYS)], ("async", "sync")[(number + number // len(WAYS)) % 2]
        landed += _marathon(place_for(name), name, way, durability, chance, min(left, _KILLS_A_MARATHON))
        number += 1
    return landed


def _marathon(place, name, way, durability, chance, kills):
    landed, stored, cached, tool_runs = Counter(), [], set(), 0
    whole = [*map(_essence, [*history(_SHELVES), AIMessage("Done.")])]
    for life in range(kills + 1):
        moment = (chance.choice(_MOMENTS), chance.randint(1, 3), chance.random()) if life < kills else None
        deeds, killed = _live(place, name, way, durability, moment)
        ran = {detail for kind, detail in deeds if kind == "tool"}
        assert not ran & {call_id for _, _, call_id in stored}, "a tool ran again after its result was stored"
        assert not {detail for kind, detail in deeds if kind == "summary"} & cached, "a cached chunk was paid for again"
        assert not [deed for deed in deeds if deed[0] == "lg_compact.warning"]
        with storage(place) as (saver, cache):
            state = way(scripted(), checkpointer=saver).get_state(thread(name))
            texts = [entry.text for entry in open_store(cache).entries(scope=name)]
        earlier, stored = stored, [*map(_essence, state.values.get("messages", []))]
        assert stored == whole[: len(stored)], "the transcript has a gap, a repeat or a change"
        assert len(stored) >= len(earlier), "stored messages are gone"
        cached, tool_runs = set(re.findall(r"Receipt (\w+)", "\n".join(texts))), tool_runs + len(ran)
        if not killed:
            break
        landed[deeds[-1][0]] += 1
    assert stored == whole
    assert cached
    if durability == "sync":
        assert tool_runs <= _SHELVES - _BACKLOG + landed.total(), "more than the tool in flight ran again"
    return landed


def _essence(message):
    return message.type, text([message]), getattr(message, "tool_call_id", None)


def _live(*arguments):
    """Run until the chosen moment and a little longer. Returns what the process did, and whether it was killed."""
    *arguments, moment = arguments
    ours, theirs = PROCESSES.Pipe(duplex=False)
    (process := PROCESSES.Process(target=_work, args=(theirs, *arguments))).start()
    theirs.close()
    deeds = []
    try:
        while True:
            deeds.append(deed := ours.recv())
            if moment and deed[0] == moment[0] and sum(kind == moment[0] for kind, _ in deeds) == moment[1]:
                time.sleep(moment[2] ** 2 * _LONGEST_DELAY_SECONDS)
                process.kill()
    except EOFError:
        process.join()
    assert process.exitcode in (0, -signal.SIGKILL), "the worker failed: see its traceback in the captured output"
    return deeds, process.exitcode != 0


def _work(pipe, place, name, way, durability):
    @tool
    def read(number: int, tokens: int) -> str:
        """Read the record of one shelf."""
        pipe.send(("tool", f"call{number}"))
        return page(number, tokens)

    def answer(request):
        pipe.send(("model", None))
        assert TASK in text(request)
        reply = reader_until(_SHELVES)(request)
        assert reply != "Done." or all(fact(number) in text(request) for number in range(_SHELVES - 10, _SHELVES))
        return reply

    def summarize(request):
        receipt = sha256(text(request).encode()).hexdigest()[:12]
        pipe.send(("summary", receipt))
        time.sleep(_LONGEST_DELAY_SECONDS / 2)
        return f"{repeat_facts(request)}\nReceipt {receipt}"

    def report(event):
        if event["type"] != "lg_compact.usage":
            pipe.send((event["type"], event.get("message")))

    model = scripted([answer] * _SHELVES, window=6000, summarize=summarize)
    with storage(place) as (saver, cache):
        agent = way(model, [read], saver, cache=cache, cache_scope=name, hooks=[report])
        given = None if saver.get(thread(name)) else {"messages": [HumanMessage(TASK), *rounds(_BACKLOG)]}
        agent.invoke(given, thread(name), durability=durability)
    assert not model.log.refused
