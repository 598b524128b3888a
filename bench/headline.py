"""The main comparisons side by side: a table for each window, and a column for each setup.

A column holds only what was measured with that very setup, since a setting that saves waiting may cost money.
"""

from collections.abc import Mapping
from typing import Any

from bench.contenders import COMPARED
from bench.part import Row, Table
from bench.survival import totals

PARTS = frozenset({"survival", "cost", "stall", "steps"})


def windows_in(results: Mapping[str, Any]) -> list[int]:
    """Those at which all four parts were run, the largest first."""
    if not results.keys() >= PARTS:
        return []
    measured = [{row["window"] for row in results[name]["rows"] if "window" in row} for name in PARTS]
    return sorted(set.intersection(*measured), reverse=True)


def rows_at(results: Mapping[str, Any], part: str, window: int) -> list[Row]:
    return [row for row in results[part]["rows"] if row["window"] == window]


def table(results: Mapping[str, Any], window: int) -> tuple[Table, list[Row]]:
    rows: dict[str, Row] = {}
    for contender in COMPARED:
        for figure, value in _figures(results, window, contender.name).items():
            rows.setdefault(figure, {"figure": figure})[contender.name] = value
    columns = {"figure": ""} | {contender.name: contender.name for contender in COMPARED}
    return Table(f"At a window of {window:,} tokens:", columns), list(rows.values())


def _figures(results: Mapping[str, Any], window: int, name: str) -> Row:
    def own(part: str) -> list[Row]:
        return [row for row in rows_at(results, part, window) if row["contender"] == name]

    (hard,) = totals(own("survival"))
    (usual,) = (row for row in own("cost") if row["is_usual"])
    (stall,) = own("stall")
    step = max(own("steps"), key=lambda row: row["messages"])
    return {
        f"Hard runs finished, of {hard['runs']}": hard["finished"],
        "Facts of those runs, in view or one search away": f"{hard['reachable']} of {hard['facts']}",
        "Cost, with a prefix cache": _cost(usual, "cost"),
        "Cost, with no prefix cache": _cost(usual, "cost_uncached"),
        f"Seconds waited for summaries in {stall['rounds']} rounds": stall["stall_s"],
        f"CPU ms a step, at {step['messages']:,} messages": step["step_ms"],
    }


def _cost(row: Row, key: str) -> str:
    if row["failure"]:
        return str(row["failure"])
    return f"{row[key]}, skipping results" if row["unseen_results"] else str(row[key])
