"""Ten times the usual size. Each agent runs in a new process, so that its memory is its own."""

import gc
import json
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from typing import Any

import psutil
from langchain.agents.middleware import AgentMiddleware, ModelRequest

from bench.contenders import OURS, THREAD, Middleware
from bench.model import Provider
from bench.part import Job, Options, Part, Row, Table
from bench.timing import gaps_between_requests
from bench.tokens import by_bytes
from bench.workloads import Workload


class _Outside(AgentMiddleware[Any, Any, Any]):
    """Notes the CPU time of each model call, from here inward."""

    def __init__(self) -> None:
        self.seconds: list[float] = []

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        began = time.process_time()
        response = handler(request)
        self.seconds.append(time.process_time() - began)
        return response


class _Inside(_Outside):
    """An agent takes one middleware of each class."""


def _measured(work: Workload) -> Row:
    provider, outside, inside = Provider(work), _Outside(), _Inside()

    def timed(*arguments: Any) -> list[Middleware]:
        return [outside, *OURS.middleware(*arguments), inside]

    agent = replace(OURS, middleware=timed).agent(provider.model(), work.tools(), work.window)
    ledger_bytes, before, last_state = [0], _resident_bytes(), {}

    def play() -> None:
        for state in agent.stream(work.opening, THREAD, stream_mode="values", output_keys=["messages", "compaction"]):
            ledger_bytes.append(len(json.dumps(state.get("compaction"))))
            last_state.update(state)

    steps = gaps_between_requests(provider, time.process_time, play)
    own = [whole - model for whole, model in zip(outside.seconds, inside.seconds, strict=True)]
    newest = -max(1, min(30, len(steps)))
    return {
        "messages": len(last_state["messages"]),
        "transcript_mb": round(sum(len(text.encode()) for text in work.texts) / 1e6, 1),
        "own_s": round(sum(own), 2),
        "first_call_s": round(own[0], 2),
        "own_ms": round(1000 * statistics.median(own[newest:]), 1),
        "step_ms": round(1000 * statistics.median(steps[newest:]), 1),
        "memory_mb": round((_resident_bytes() - before) / 1e6),
        "ledger_kb": round(max(ledger_bytes) / 1e3, 1),
        "view_tokens": provider.largest_prompt,
        "refusals": provider.refusals,
        "facts": len(work.facts),
        "in_view": sum(map(provider.shows, work.facts.values())),
    }


def _resident_bytes() -> int:
    gc.collect()
    return int(psutil.Process().memory_info().rss)


def _marathon(options: Options, rounds: int) -> Row:
    work = Workload(options.window, by_bytes, options.seed).loop(rounds, facts=40)
    return {"run": f"{rounds:,} rounds", **_measured(work)}


def _old_thread(options: Options, messages: int) -> Row:
    work = Workload(options.window, by_bytes, options.seed).past(messages, 300, facts=40)
    return {"run": f"old thread of {messages:,}", **_measured(work.loop(options.size(30, quick=3), share=0.006))}


def _jobs(options: Options) -> list[Job]:
    def apart(measure: Callable[[Options, int], Row], size: int) -> list[Row]:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return [pool.submit(measure, options, size).result()]

    if options.quick:
        return [lambda: [_marathon(options, 20), _old_thread(options, 200)]]
    sizes = ((_marathon, 300), (_marathon, 3000), (_old_thread, 5000), (_old_thread, 50_000))
    return [partial(apart, measure, size) for measure, size in sizes]


SCALE = Part(
    "scale",
    "Ten times the size",
    _jobs,
    [
        Table(
            "lg_compact with no settings. Times are CPU time, and those for a step are medians of the last 30.",
            {"run": "", "transcript_mb": "Transcript, MB", "own_s": "Own time in all, s"}
            | {"first_call_s": "In the first call, s", "own_ms": "Own time a step, ms", "step_ms": "Whole step, ms"}
            | {"memory_mb": "Memory added, MB", "ledger_kb": "Largest ledger, kB", "view_tokens": "Largest view"}
            | {"refusals": "Requests refused", "facts": "Facts", "in_view": "In view"},
        )
    ],
    model="scripted, counting three bytes a token",
    timed=True,
)
