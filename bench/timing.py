"""How long an agent waits: for its summarizer, for each step, and for each chunk."""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

from bench.contenders import COMPARED, FLOOR, THREAD, Contender
from bench.model import Provider
from bench.part import Job, Options, Part, Row, Table
from bench.tokens import by_bytes
from bench.workloads import Workload
from lg_compact import Compactor, Event

_NOTICEABLE_SECONDS = 0.1
_SMALL_RESULT = 200  # tokens, so that few of the timed steps compact


def gaps_between_requests(provider: Provider, clock: Callable[[], float], play: Callable[[], object]) -> list[float]:
    moments: list[float] = []
    provider.on_request = lambda: moments.append(clock())
    play()
    return [after - before for before, after in pairwise(moments)]


def _stall_jobs(options: Options) -> list[Job]:
    summary_seconds, tool_seconds = (0.2, 0) if options.quick else (0.6, 0.15)

    def job(contender: Contender, window: int) -> list[Row]:
        # A real tokenizer's time would count as waiting, and most for those whose summary requests are new text.
        work = Workload(window, by_bytes, options.seed).loop(options.size(40, quick=18), facts=10)
        provider = Provider(work, summary_seconds=summary_seconds)
        tools = work.tools(before_reading=partial(time.sleep, tool_seconds))
        agent = contender.agent(provider.model(), tools, work.window, provider.count)
        gaps = gaps_between_requests(provider, time.perf_counter, partial(agent.invoke, work.opening, THREAD))
        delays = [gap - statistics.median(gaps) for gap in gaps]
        row = {
            "contender": contender.name,
            "window": window,
            "rounds": len(work.replies),
            "summary_s": summary_seconds,
            "tool_s": tool_seconds,
            "stall_s": round(sum(delay for delay in delays if delay > _NOTICEABLE_SECONDS), 2),
            "longest_s": round(max(delays), 2),
            "facts": len(work.facts),
            "in_view": sum(map(provider.shows, work.facts.values())),
        }
        return [row]

    return [partial(job, contender, window) for window in options.windows for contender in COMPARED]


def _step_jobs(options: Options) -> list[Job]:
    def milliseconds(contender: Contender, window: int, messages: int) -> float:
        work = Workload(window, by_bytes, options.seed).past(messages, 300)
        provider = Provider(work.loop(options.size(40, quick=4), share=_SMALL_RESULT / window), reads=False)
        agent = contender.agent(provider.model(), work.tools(), work.window)
        gaps = gaps_between_requests(provider, time.process_time, partial(agent.invoke, work.opening, THREAD))
        return 1000 * statistics.median(gaps)

    def job(window: int, messages: int) -> list[Row]:
        plain = replace(FLOOR, name="floor, plain state", state=None)
        times = {each.name: milliseconds(each, window, messages) for each in (FLOOR, plain, *COMPARED)}
        return [
            {
                "contender": name,
                "window": window,
                "messages": messages,
                "step_ms": round(step, 1),
                "times_floor": round(step / times[FLOOR.name], 2),
                "times_plain_floor": round(step / times[plain.name], 2),
            }
            for name, step in times.items()
        ]

    lengths = (100,) if options.quick else (100, 1000, 5000)
    return [partial(job, window, messages) for window in options.windows for messages in lengths]


def _chunk_jobs(options: Options) -> list[Job]:
    slow = 0.02 if options.quick else 0.5

    def job(name: str, summary_seconds: float, cached: bool = False, **settings: Any) -> list[Row]:
        work = Workload(options.window, by_bytes, options.seed).past(options.size(800, quick=60), 1000)
        events: list[Event] = []
        model = Provider(work, summary_seconds=summary_seconds, reads=False).model()
        compactor = Compactor(model, hooks=[events.append], **settings)
        for _ in range(1 + cached):
            events.clear()
            compactor.maybe_compact([message.model_copy() for message in work.opening["messages"]])
        seconds = [event["seconds"] for event in events if event["type"] == "lg_compact.progress"]
        finished = next(event for event in events if event["type"] == "lg_compact.finished")
        row = {
            "setup": name,
            "summary_ms": round(1000 * summary_seconds),
            "tokens": finished["tokens_before"],
            "chunks": finished["chunks"],
            "summaries": finished["summarizer_calls"],
            "median_ms": round(1000 * statistics.median(seconds)),
            "slowest_ms": round(1000 * max(seconds)),
            "compaction_s": round(finished["seconds"], 2),
        }
        return [row]

    return [
        partial(job, "our own work", 0, concurrency=1),
        partial(job, "digests", 0, summarizer="digest"),
        partial(job, "one at a time", slow, concurrency=1),
        partial(job, "default concurrency", slow),
        partial(job, "again, from the cache", slow, cached=True),
    ]


STALL = Part(
    "stall",
    "Waiting for the summarizer",
    _stall_jobs,
    [
        Table(
            "Seconds by which steps ran over the usual step.",
            {"contender": "", "window": "Window", "rounds": "Rounds"}
            | {"summary_s": "A summary takes", "tool_s": "A tool takes"}
            | {"stall_s": "Stall", "longest_s": "Longest", "facts": "Facts", "in_view": "In view"},
        )
    ],
    model="scripted, counting three bytes a token",
    timed=True,
)
STEPS = Part(
    "steps",
    "Time for a step",
    _step_jobs,
    [
        Table(
            "The median CPU time of a whole agent step on a long thread. LangChain has deleted that thread's messages.",
            {"contender": "", "window": "Window", "messages": "Messages", "step_ms": "ms"}
            | {"times_floor": "Times the floor", "times_plain_floor": "Times the plain floor"},
        )
    ],
    model="scripted, counting nothing",
    timed=True,
)
CHUNKS = Part(
    "chunks",
    "Time for a chunk",
    _chunk_jobs,
    [
        Table(
            "One compaction of an old thread.",
            {"setup": "", "summary_ms": "A summary takes, ms", "tokens": "Tokens", "chunks": "Chunks"}
            | {"summaries": "Summaries", "median_ms": "Median chunk, ms", "slowest_ms": "Slowest, ms"}
            | {"compaction_s": "Whole compaction, s"},
        )
    ],
    model="scripted, counting nothing",
    timed=True,
)
