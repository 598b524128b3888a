"""The four main comparisons in one picture."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.contenders import DEEPAGENTS, FLOOR, LANGCHAIN, LANGMEM, OURS, OURS_BACKGROUND
from bench.part import Row
from bench.survival import totals

_COLOURS = {
    OURS.name: "#0072b2",
    OURS_BACKGROUND.name: "#0072b2",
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
        axes.barh(names, [100 * row[key] / row["facts"] for row in rows], color=colours, alpha=alpha)
    axes.set(title="Hard runs: facts kept", xlabel="% in view (dark), or one search away (light)", xlim=(0, 100))
    axes.invert_yaxis()


def _cost(axes: Axes, rows: list[Row]) -> None:
    finished = [row for row in rows if not row["failure"] and row["contender"] != OURS_BACKGROUND.name]
    for name, own in _by_contender(finished).items():
        label = f"{name}, which skips results" if any(row["unseen_results"] for row in own) else name
        axes.plot(
            [row["trigger"] for row in own], [row["cost"] for row in own], "o-", color=_COLOURS[name], label=label
        )
    axes.set(title="Cost with prefix caching", xlabel="Trigger, as a share of the window")
    axes.set(ylabel="Tokens billed for each in the transcript", ylim=(0, None))
    axes.legend(frameon=False)


def _stall(axes: Axes, rows: list[Row]) -> None:
    names, colours = (
        [row["contender"].replace(", ", "\n") for row in rows],
        [_COLOURS[row["contender"]] for row in rows],
    )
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
    return {name: own for name in _COLOURS if (own := [row for row in rows if row["contender"] == name])}


PANELS = {"survival": _survival, "cost": _cost, "stall": _stall, "steps": _steps}


def draw(results: Mapping[str, Any], path: Path) -> None:
    figure = Figure(figsize=(11, 7), layout="constrained")
    figure.suptitle("lg_compact and its peers, with a scripted model")
    for axes, (name, panel) in zip(figure.subplots(2, 2).flat, PANELS.items(), strict=True):
        axes.spines[["top", "right"]].set_visible(False)
        panel(axes, results[name]["rows"])
    figure.savefig(path, dpi=110)
