"""Many threads on one instance, many processes on one cache, and runs that are cancelled."""

import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from lg_compact.summaries.stores import SqliteStore
from tests.production.workers import PROCESSES, summarize_backlogs, thread, workers
from tests.support.agents import (
    THREAD,
    call,
    fact,
    history,
    of_type,
    prebuilt,
    rounds,
    say,
    warnings_in,
    with_middleware,
)
from tests.support.model import ScriptedModel, scripted, text

THREADS = 100


def owners(request):
    """Thread n reads the shelves from n * 100."""
    return {int(number) // 100 for number in re.findall(r"(?:shelf ?|from )(\d+)", text(request))}


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_hundred_threads_at_once_on_one_middleware(mode):
    def answer(request):
        if request[-1].name == "recall":
            return "Done."
        return AIMessage("", tool_calls=[call("recall", "look", query="FACT")])

    events, model = [], scripted([answer] * 2 * THREADS, window=2000)
    agent = with_middleware(model, checkpointer=InMemorySaver(), hooks=[events.append])
    inputs = [{"messages": [HumanMessage(f"Read from {n * 100}."), *rounds(8, 200, n * 100)]} for n in range(THREADS)]
    configs, together = [thread(n) for n in range(THREADS)], threading.Barrier(THREADS)

    async def in_tasks():
        return await asyncio.gather(*map(agent.ainvoke, inputs, configs))

    def in_a_thread(*arguments):
        together.wait()
        return agent.invoke(*arguments)

    with ThreadPoolExecutor(THREADS) as pool:
        results = asyncio.run(in_tasks()) if mode == "async" else list(pool.map(in_a_thread, inputs, configs))

    assert all(len(owners(request)) == 1 for request in [*model.requests, *model.summary_requests])
    for n, result in enumerate(results):
        assert owners(result["messages"]) == owners(result["messages"][-2:]) == {n}
    assert len(model.requests) == 2 * THREADS
    assert all(fact(100 * min(owners(request))) in text(request) for request in model.requests)
    assert len(of_type(events, "finished")) >= THREADS
    assert not warnings_in(events)


def test_four_processes_create_and_share_one_sqlite_cache(tmp_path):
    path, shared = tmp_path / "new folder" / "cache.db", [0, 100]
    with PROCESSES.Manager() as manager, workers(4) as pool:
        together = manager.Barrier(4)
        backlogs = [[*shared, 1000 * (n + 1), 1000 * (n + 1) + 100] for n in range(4)]
        results = list(pool.map(summarize_backlogs, [path] * 4, backlogs, [together] * 4))
        everything = sorted({first for firsts in backlogs for first in firsts})
        views, paid, warnings = pool.submit(summarize_backlogs, path, everything).result()
    assert (paid, warnings) == (0, [])
    assert all(owners([HumanMessage(views[first])]) == {first // 100} for first in everything)
    for its_views, its_paid, its_warnings in results:
        assert its_views.items() <= views.items()
        assert (its_paid > 0, its_warnings) == (True, [])


@pytest.mark.parametrize("way", [with_middleware, prebuilt])
async def test_a_cancelled_compaction_stops_its_calls_and_keeps_its_finished_chunks(way, tmp_path):
    stalled, stopped, two_stalled = [], [], asyncio.Event()

    class Stalling(ScriptedModel):
        async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
            if len(self.summary_requests) < 2 or stopped:
                return self._generate(messages, stop, run_manager, **kwargs)
            stalled.append(messages)
            if len(stalled) == 2:
                two_stalled.set()
            try:
                await asyncio.Event().wait()
            finally:
                stopped.append(messages)

    path, saver, undisturbed = tmp_path / "cache.db", InMemorySaver(), scripted()
    model, resumed = Stalling(**dict(scripted())), Stalling(**dict(scripted()))
    agent = way(model, checkpointer=saver, cache=path, concurrency=2)
    run = asyncio.ensure_future(agent.ainvoke({"messages": history(40)}, THREAD))
    await two_stalled.wait()
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    await asyncio.sleep(0.05)
    assert len(stopped) == len(stalled) == 2
    assert len(SqliteStore(path).entries()) == 2

    await way(resumed, checkpointer=saver, cache=path).ainvoke(None, THREAD)
    say(way(undisturbed), history(40))
    assert resumed.seen == undisturbed.seen
    assert len(resumed.summary_requests) == len(undisturbed.summary_requests) - 2
