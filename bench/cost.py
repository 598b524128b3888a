"""What a long tool loop costs: in tokens billed for each contender and each strategy, and in checkpoints."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver

from bench.contenders import OURS, OURS_BACKGROUND, OURS_UNSET, PEERS, THREAD, Contender
from bench.model import Provider
from bench.part import Job, Options, Part, Row, Table
from bench.run import run
from bench.workloads import Workload
from lg_compact import Settings
from lg_compact.core.strategies import BY_NAME

TRIGGERS = (0.3, 0.5, 0.75)


def _marathon(options: Options, rounds: int) -> Workload:
    rounds = options.size(rounds, quick=20)
    return Workload(options.window, options.tokenizer, options.seed).loop(rounds, facts=options.size(40, quick=5))


def _billed(options: Options, rounds: int, contender: Contender) -> list[Row]:
    work = _marathon(options, rounds)
    trigger = contender.settings.get("trigger", Settings().trigger)
    return [{"rounds": len(work.replies), "trigger": trigger, **run(contender, work)}]


def _cost_jobs(options: Options) -> list[Job]:
    triggers = TRIGGERS[1:2] if options.quick else TRIGGERS
    swept = [contender.having(trigger=trigger) for contender in (OURS, *PEERS) for trigger in triggers]
    variants = [OURS_UNSET, OURS_BACKGROUND, OURS.having("lg_compact, warm_prefix=False", warm_prefix=False)]
    return [partial(_billed, options, 300, contender) for contender in (*variants, *swept)]


def _strategy_jobs(options: Options) -> list[Job]:
    contenders = [OURS.having(name, strategy=name) for name in BY_NAME]
    contenders.insert(1, OURS.having('ladder, summarizer="digest"', summarizer="digest"))
    return [partial(_billed, options, 150, contender) for contender in contenders]


def _checkpoint_jobs(options: Options) -> list[Job]:
    def megabytes(contender: Contender, work: Workload) -> float:
        provider = Provider(work)
        with tempfile.TemporaryDirectory() as folder:
            with SqliteSaver.from_conn_string(str(path := Path(folder, "threads.db"))) as saver:
                saver.conn.execute("PRAGMA synchronous = OFF")
                agent = contender.agent(provider.model(), work.tools(), work.window, provider.count, saver)
                agent.invoke(work.opening, THREAD)
            return round(path.stat().st_size / 1e6, 1)

    def job(contender: Contender) -> list[Row]:
        work = _marathon(options, 200)
        row = {
            "contender": contender.name,
            "rounds": len(work.replies),
            "transcript_mb": round(sum(len(text.encode()) for text in work.texts) / 1e6, 1),
            "delta_mb": megabytes(contender, work),
            "usual_mb": megabytes(replace(contender, state=contender.usual_state), work),
        }
        return [row]

    return [partial(job, contender) for contender in (OURS, *PEERS)]


_FACTS = {"facts": "Facts", "in_view": "In view"}
_BILL = {"cost": "Cost", "cost_uncached": "Cost with no cache", "summaries": "Summaries"}

COST = Part(
    "cost",
    "Cost",
    _cost_jobs,
    [
        Table(
            "Input tokens billed for each token of the transcript, with a cached prefix at a tenth of the price.",
            {"contender": "", "rounds": "Rounds", "trigger": "Trigger", **_BILL, "summary_tokens": "Their tokens"}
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
