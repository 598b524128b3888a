"""What a long tool loop costs: in tokens billed for each contender and each strategy, and in checkpoints."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver

from bench.contenders import COMPARED, OURS, OURS_BACKGROUND, OURS_COST, OURS_UNSET, PEERS, THREAD, Contender
from bench.model import Provider
from bench.part import HOSTED_WINDOW, Job, Options, Part, Row, Table
from bench.run import run
from bench.workloads import Workload
from lg_compact.core.strategies import BY_NAME

# Tried beside each contender's usual trigger, so that a peer is not beaten by a setting that it has too.
_TRIGGERS = (0.25, 0.5)
# In a hosted window `trigger="cost"` can go lower still, so the peers may as well.
_LOWEST_TRIGGER = 0.125
_LARGEST_RESULT = 0.09  # of the usual window, and no larger in a hosted one: a tool does not know the window


def _marathon(options: Options, window: int, rounds: int) -> Workload:
    work = Workload(window, options.tokenizer, options.seed)
    share = _LARGEST_RESULT * options.window / window
    return work.loop(options.size(rounds, quick=20), facts=options.size(40, quick=5), share=share)


def _billed(options: Options, window: int, rounds: int, contender: Contender) -> list[Row]:
    work = _marathon(options, window, rounds)
    trigger = contender.settings.get("trigger", "default")
    return [
        {"rounds": len(work.replies), "trigger": trigger, "is_usual": contender in COMPARED, **run(contender, work)}
    ]


def _cost_jobs(options: Options) -> list[Job]:
    triggers = _TRIGGERS[1:] if options.quick else _TRIGGERS
    contenders = [OURS, OURS_COST, OURS_BACKGROUND, OURS_UNSET]
    contenders.append(OURS.having("lg_compact, warm_prefix=False", warm_prefix=False))
    contenders += PEERS
    contenders += [contender.having(trigger=trigger) for contender in (OURS, *PEERS) for trigger in triggers]
    jobs: list[Job] = []
    for window in options.windows:
        is_hosted = window == HOSTED_WINDOW
        rounds = 500 if is_hosted else 300  # 500 fill a hosted window four times
        lowest = [peer.having(trigger=_LOWEST_TRIGGER) for peer in PEERS] if is_hosted else []
        jobs += [partial(_billed, options, window, rounds, contender) for contender in (*contenders, *lowest)]
    return jobs


def _strategy_jobs(options: Options) -> list[Job]:
    contenders = [OURS.having(name, strategy=name) for name in BY_NAME]
    contenders.insert(1, OURS.having('ladder, summarizer="digest"', summarizer="digest"))
    return [partial(_billed, options, options.window, 150, contender) for contender in contenders]


def _megabytes(contender: Contender, work: Workload) -> float:
    provider = Provider(work)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "threads.db")
        with SqliteSaver.from_conn_string(str(path)) as saver:
            saver.conn.execute("PRAGMA synchronous = OFF")
            agent = contender.agent(provider.model(), work.tools(), work.window, provider.count, saver)
            agent.invoke(work.opening, THREAD)
        return round(path.stat().st_size / 1e6, 1)


def _stored(options: Options, contender: Contender) -> list[Row]:
    work = _marathon(options, options.window, 200)
    row = {
        "contender": contender.name,
        "rounds": len(work.replies),
        "transcript_mb": round(sum(len(text.encode()) for text in work.texts) / 1e6, 1),
        "delta_mb": _megabytes(contender, work),
        "usual_mb": _megabytes(replace(contender, state=contender.usual_state), work),
    }
    return [row]


def _checkpoint_jobs(options: Options) -> list[Job]:
    return [partial(_stored, options, contender) for contender in (OURS, *PEERS)]


_FACTS = {"facts": "Facts", "in_view": "In view"}
_BILL = {"cost": "Cost", "cost_uncached": "Cost with no cache", "summaries": "Summaries"}

COST = Part(
    "cost",
    "Cost",
    _cost_jobs,
    [
        Table(
            "The bill in input tokens for each token of the transcript. A cached token costs a tenth, and a token of a "
            "summary five.",
            {"contender": "", "window": "Window", "rounds": "Rounds", "trigger": "Trigger", **_BILL}
            | {"summary_tokens": "Their tokens"}
            | {**_FACTS, "unseen_results": "Results never shown", "failure": "Failure"},
        )
    ],
)
STRATEGIES = Part(
    "strategies",
    "Strategies",
    _strategy_jobs,
    [
        Table(
            "Each strategy at its defaults.",
            {"contender": "", "rounds": "Rounds", **_FACTS, "reachable": "Reachable", **_BILL},
        )
    ],
)
CHECKPOINTS = Part(
    "checkpoints",
    "Checkpoint size",
    _checkpoint_jobs,
    [
        Table(
            "The SqliteSaver file, in MB. For lg_compact, storing deltas means `CompactionState`.",
            {
                "contender": "",
                "rounds": "Rounds",
                "transcript_mb": "Transcript",
                "delta_mb": "Storing deltas",
                "usual_mb": "With its usual state",
            },
        )
    ],
)
