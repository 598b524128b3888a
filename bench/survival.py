"""Who finishes the hard runs, and what they still know at the end."""

from functools import partial

from bench.contenders import OURS, OURS_UNSET, PEERS, Contender
from bench.part import Job, Options, Part, Row, Table
from bench.run import run
from bench.workloads import HARD_RUNS, Workload

CONTENDERS = (OURS, OURS_UNSET, *PEERS)

_SUMMED = ("in_view", "reachable", "refusals", "requests_without_task", "unseen_results", "texts_not_stored")


def _jobs(options: Options) -> list[Job]:
    def job(contender: Contender, name: str, window: int) -> list[Row]:
        return [{"run": name, **run(contender, HARD_RUNS[name](Workload(window, options.tokenizer, options.seed)))}]

    names = [name for name in HARD_RUNS if not options.quick or name.startswith(("old", "giant"))]
    windows = dict.fromkeys((options.window, 8192))
    return [partial(job, contender, name, window) for window in windows for name in names for contender in CONTENDERS]


def totals(rows: list[Row]) -> list[Row]:
    """By contender. A run that failed has no facts in view."""

    def total(name: str) -> Row:
        own = [row for row in rows if row["contender"] == name]
        sums = {key: sum(row.get(key, 0) for row in own) for key in ("facts", *_SUMMED)}
        return {"contender": name, "runs": len(own), "finished": sum(not row["failure"] for row in own), **sums}

    return list(map(total, dict.fromkeys(row["contender"] for row in rows)))


def _by_run(rows: list[Row]) -> list[Row]:
    runs: dict[tuple[str, int], Row] = {}
    for row in rows:
        cells = runs.setdefault((row["run"], row["window"]), {key: row[key] for key in ("run", "window", "facts")})
        cells[row["contender"]] = row["failure"] or f"{row['in_view']} / {row['reachable']}"
    return list(runs.values())


SURVIVAL = Part(
    "survival",
    "Hard runs",
    _jobs,
    [
        Table(
            "All runs together. A run that failed has no facts, and adds nothing to the last four columns.",
            {
                "contender": "",
                "runs": "Runs",
                "finished": "Finished",
                "facts": "Facts",
                "in_view": "In view",
                "reachable": "Reachable",
                "refusals": "Requests refused",
                "requests_without_task": "Requests without the task",
                "unseen_results": "Results never shown",
                "texts_not_stored": "Messages not kept whole",
            },
            totals,
        ),
        Table(
            "Each run: facts in view / facts reachable, or why it failed.",
            {"run": "", "window": "Window", "facts": "Facts"} | {each.name: each.name for each in CONTENDERS},
            _by_run,
        ),
    ],
)
