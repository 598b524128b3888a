"""The four main comparisons in one picture, with a column for each window."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.contenders import DEEPAGENTS, FLOOR, LANGCHAIN, LANGMEM, OURS, OURS_BACKGROUND, OURS_COST
from bench.headline import rows_at, windows_in
from bench.part import Row
from bench.survival import totals

_COLOURS = {
    OURS.name: "#0072b2",
    OURS_COST.name: "#56b4e9",
    OURS_BACKGROUND.name: "#332288",
    LANGCHAIN.name: "#e69f00",
    DEEPAGENTS.name: "#009e73",
    LANGMEM.name: "#cc79a7",
    FLOOR.name: "#888888",
}


def _survival(axes: Axes, rows: list[Row]) -> None:
    rows = [row for row in totals(rows) if row["contender"] in _COLOURS]
    names = [f"{row['contender']}\n{row['finished']} of {row['runs']} runs finished" for row in rows]
    colours = [_COLOURS[row["contender"]] for row in rows]
    for key, alpha in (("reachable", 0.35), ("in_view", 1)):
        axes.barh(names, [100 * row[key] / max(1, row["facts"]) for row in rows], color=colours, alpha=alpha)
    axes.set(
        title="Facts kept in finished hard runs", xlabel="% in view (dark), or one search away (light)", xlim=(0, 100)
    )
    axes.invert_yaxis()


def _cost(axes: Axes, rows: list[Row]) -> None:
    for name, own in _by_contender([row for row in rows if not row["failure"]]).items():
        label = f"{name}, which skips results" if any(row["unseen_results"] for row in own) else name
        points = sorted((row["trigger"], row["cost"]) for row in own if isinstance(row["trigger"], float))
        if points:
            axes.plot(*zip(*points, strict=True), "o-", color=_COLOURS[name], label=label)
        for row in own:
            if isinstance(row["trigger"], str):  # it chooses its own
                axes.axhline(row["cost"], linestyle=":", color=_COLOURS[name], label=None if points else label)
    axes.set(title="Cost with prefix caching", xlabel="Trigger, as a share of the window (dotted: its own choice)")
    axes.set(ylabel="Tokens billed for each in the transcript", ylim=(0, None))
    axes.legend(frameon=False)


def _stall(axes: Axes, rows: list[Row]) -> None:
    names = [row["contender"].replace(", ", "\n") for row in rows]
    colours = [_COLOURS[row["contender"]] for row in rows]
    axes.bar_label(axes.barh(names, [row["stall_s"] for row in rows], color=colours), padding=3)
    axes.set(title="Waiting for the summarizer", xlabel=f"Seconds in {rows[0]['rounds']} rounds")
    axes.margins(x=0.1)
    axes.invert_yaxis()


def _steps(axes: Axes, rows: list[Row]) -> None:
    for name, own in _by_contender(rows).items():
        label = f"{name}, which deletes messages" if name == LANGCHAIN.name else name
        axes.plot(
            [row["messages"] for row in own], [row["step_ms"] for row in own], "o-", color=_COLOURS[name], label=label
        )
    axes.set(title="Time for a step", xlabel="Messages in the thread", ylabel="CPU ms", ylim=(0, None))
    axes.legend(frameon=False)


def _by_contender(rows: list[Row]) -> dict[str, list[Row]]:
    groups = {name: [row for row in rows if row["contender"] == name] for name in _COLOURS}
    return {name: own for name, own in groups.items() if own}


_PANELS = {"survival": _survival, "cost": _cost, "stall": _stall, "steps": _steps}


def draw(results: Mapping[str, Any], path: Path) -> None:
    windows = windows_in(results)
    figure = Figure(figsize=(7 * len(windows), 15), layout="constrained")
    figure.suptitle("lg_compact and its peers, with a scripted model")
    grid = figure.subplots(len(_PANELS), len(windows), squeeze=False)
    for line, (name, panel) in zip(grid, _PANELS.items(), strict=True):
        for axes, window in zip(line, windows, strict=True):
            axes.spines[["top", "right"]].set_visible(False)
            panel(axes, rows_at(results, name, window))
            axes.set_title(f"{axes.get_title()}, at {window:,}")
    figure.savefig(path, dpi=110)
