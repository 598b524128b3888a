"""Results on disk: one stamped JSON file a part, and a page of tables that is made from those files alone."""

import json
import os
import platform
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from bench import headline
from bench.part import Options, Part, Row, Table

FORMAT = 1
PLOT = "comparison.png"

_PACKAGES = ("lg-compact", "langchain", "langchain-core", "langgraph", "deepagents", "langmem")


def save(folder: Path, part: Part, options: Options, rows: list[Row], seconds: float) -> None:
    result = {
        "format": FORMAT,
        "date": datetime.now(UTC).date().isoformat(),
        "model": "a quick run, whose figures mean nothing" if options.quick else part.model,
        "seed": options.seed,
        "versions": {"Python": platform.python_version()} | {name: version(name) for name in _PACKAGES},
        "hardware": _hardware(),
        "load": round(psutil.getloadavg()[0], 1),
        "seconds": round(seconds),
        "rows": rows,
    }
    (folder / f"{part.name}.json").write_text(json.dumps(result, indent=1) + "\n")


def load(folder: Path, parts: Sequence[Part]) -> dict[str, Any]:
    """The result of each part that has one, by name."""
    paths = {part.name: folder / f"{part.name}.json" for part in parts}
    return {name: json.loads(path.read_bytes()) for name, path in paths.items() if path.exists()}


def page(parts: Sequence[Part], results: dict[str, Any]) -> str:
    blocks = [
        "# Benchmark results",
        "`python -m bench` writes this page. [The methods](../../docs/benchmarks.md) say what each figure means.",
    ]
    windows = headline.windows_in(results)
    for window in windows:
        blocks.append(_markdown(*headline.table(results, window)))
    if windows:
        blocks.append(
            "Every contender's cost depends on its trigger: see [Cost](#cost). "
            "LangChain's steps are quick because it has deleted the messages."
        )
        blocks.append(f"![Hard runs, cost, stall and step time for each contender]({PLOT})")
    for part in parts:
        if part.name in results:
            blocks += [f"## {part.title}", section(part, results[part.name])]
    return "\n\n".join(blocks) + "\n"


def section(part: Part, result: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {number}" for name, number in result["versions"].items())
    load = f", at a load average of {result['load']}" if part.timed else ""
    stamp = (
        f"<sub>`python -m bench {part.name}`, {result['date']}, seed {result['seed']}. Model: {result['model']}. "
        f"{versions}. {result['hardware']}{load}.</sub>"
    )
    tables = (_markdown(table, result["rows"]) for table in part.tables)
    return "\n\n".join([*tables, stamp])


def _markdown(table: Table, rows: list[Row]) -> str:
    return "\n".join([table.caption, "", *_lines(table, rows)])


def _lines(table: Table, rows: list[Row]) -> Iterator[str]:
    rows = table.rows(rows)
    columns = {key: title for key, title in table.columns.items() if any(row.get(key) is not None for row in rows)}
    yield f"| {' | '.join(columns.values())} |"
    yield "|---|" + "--:|" * (len(columns) - 1)
    for row in rows:
        yield f"| {' | '.join(_cell(row.get(key)) for key in columns)} |"


def _cell(value: object) -> str:
    return f"{value:,}" if isinstance(value, int | float) else str(value or "")


def _hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    processor = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    return f"{processor}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GB, {platform.system()}"
