"""Run the benchmark, or the named parts of it, and write the results, their tables and a plot."""

import argparse
import operator
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from bench import headline, plot, results
from bench.bills import BILLS
from bench.cost import CHECKPOINTS, COST, STRATEGIES
from bench.part import Job, Options, Part, Row, silence
from bench.real import REAL
from bench.scale import SCALE
from bench.search import SEARCH
from bench.survival import SURVIVAL
from bench.timing import CHUNKS, STALL, STEPS
from tests.live import servers

PARTS = (SURVIVAL, BILLS, COST, STRATEGIES, CHECKPOINTS, STALL, STEPS, CHUNKS, SEARCH, SCALE, REAL)
SCRIPTED = PARTS[:-1]
CHOICES: dict[str, Sequence[Part]] = {
    **{part.name: [part] for part in PARTS},
    "scripted": SCRIPTED,
    "timed": [part for part in SCRIPTED if part.timed],
    "tables": [],
}

_MAX_PROCESSES = 4  # each can take a gigabyte


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="part", help=f"any of {', '.join(CHOICES)}; all unless given")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="only check that it works, into a temporary folder")
    parser.add_argument("--output", type=Path, help="the folder for the results, in place of bench/results")
    arguments, console = parser.parse_args(argv), Console()
    for unknown in set(arguments.parts) - CHOICES.keys():
        parser.error(f"there is no part named {unknown!r}. Choose from {', '.join(CHOICES)}.")
    named = {part.name for name in arguments.parts or CHOICES for part in CHOICES[name]}
    if REAL.name in named and not (servers.ROOT / "llama").exists():
        if arguments.parts:
            parser.error("the part `real` needs llama.cpp. Run .ci/servers first.")
        console.print("Leaving out `real`, which needs llama.cpp. Run .ci/servers to install it.")
        named.remove(REAL.name)
    folder = arguments.output or (Path(tempfile.mkdtemp()) if arguments.quick else Path(__file__).with_name("results"))
    folder.mkdir(parents=True, exist_ok=True)
    _run([part for part in PARTS if part.name in named], Options(arguments.seed, arguments.quick), folder, console)
    saved = results.load(folder, PARTS)
    if headline.windows_in(saved):
        plot.draw(saved, folder / results.PLOT)
    (folder / "README.md").write_text(results.page(PARTS, saved))
    console.print(f"The tables are in {folder / 'README.md'}", markup=False, soft_wrap=True)


def _run(parts: Sequence[Part], options: Options, folder: Path, console: Console) -> None:
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    # Redrawn only between jobs: a thread that drew it would add to the CPU time that is being measured.
    with Progress(*columns, console=console, auto_refresh=False) as progress:
        plan = [(part, part.jobs(options)) for part in parts]
        tasks = [progress.add_task(part.name, start=False, total=len(jobs)) for part, jobs in plan]
        for (part, jobs), task in zip(plan, tasks, strict=True):
            began, rows = time.perf_counter(), []
            progress.start_task(task)
            # The processes would take longer to start than a quick run's jobs take.
            for done in _results(jobs, in_parallel=not (part.timed or options.quick)):
                rows += done
                progress.update(task, advance=1, refresh=True)
            results.save(folder, part, options, rows, time.perf_counter() - began)


def _results(jobs: Sequence[Job], *, in_parallel: bool) -> Iterator[list[Row]]:
    if not in_parallel:
        yield from map(operator.call, jobs)
        return
    processes = min(os.cpu_count() or 1, _MAX_PROCESSES)
    with ProcessPoolExecutor(processes, get_context("spawn"), initializer=silence) as pool:
        yield from pool.map(operator.call, jobs)


if __name__ == "__main__":
    silence()
    main()
