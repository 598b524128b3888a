"""Who finishes the hard runs, and what they still know at the end."""

from functools import partial
from itertools import product

from bench.contenders import COMPARED, OURS_UNSET, Contender
from bench.part import SMALL_WINDOW, Job, Options, Part, Row, Table
from bench.run import run
from bench.workloads import HARD_RUNS, Workload

CONTENDERS = (*COMPARED, OURS_UNSET)

_SUMMED = ("in_view", "reachable", "refusals", "requests_without_task", "unseen_results", "texts_not_stored")


def _hard_run(options: Options, contender: Contender, name: str, window: int) -> list[Row]:
    work = HARD_RUNS[name](Workload(window, options.tokenizer, options.seed))
    return [{"run": name, **run(contender, work)}]


def _jobs(options: Options) -> list[Job]:
    names = [name for name in HARD_RUNS if not options.quick or name.startswith(("old", "giant"))]
    windows = dict.fromkeys((*options.windows, SMALL_WINDOW))
    return [
        partial(_hard_run, options, each, name, window) for window, name, each in product(windows, names, CONTENDERS)
    ]


def totals(rows: list[Row]) -> list[Row]:
    """By window and contender. A run that failed counts against `finished`, and its facts are in no sum."""
    groups: dict[tuple[int, str], list[Row]] = {}
    for row in rows:
        groups.setdefault((row["window"], row["contender"]), []).append(row)
    summed = []
    for (window, name), runs in groups.items():
        finished = [row for row in runs if not row["failure"]]
        sums = {key: sum(row[key] for row in finished) for key in ("facts", *_SUMMED)}
        summed.append({"contender": name, "window": window, "runs": len(runs), "finished": len(finished), **sums})
    return summed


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
            "By window. From Facts on, the columns count only the runs that the contender finished.",
            {
                "contender": "",
                "window": "Window",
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
