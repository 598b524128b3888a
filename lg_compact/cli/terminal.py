"""Print to the terminal. Text from a message, a file or a server is never read as markup or as an escape code."""

import json
import re
from collections.abc import Sequence
from types import TracebackType
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.segment import Segments
from rich.table import Table
from rich.text import Text

from lg_compact.core.events import Event, FinishedEvent, UsageEvent

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BAR_WIDTH = 24

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def printable(text: object) -> str:
    """Return the text with its control characters escaped."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text).replace("\r\n", "\n"))


def brief(text: object, width: int = 100) -> str:
    """Return the text on one line, cut to `width` characters, and then with its control characters escaped."""
    line = " ".join(str(text)[: 4 * width].split())
    return printable(line if len(line) <= width else line[: width - 1] + "…")


def print_json(value: object) -> None:
    print(json.dumps(value))


def say(text: object = "", style: str = "", *, end: str = "\n", console: Console = out) -> None:
    """Print text with its control characters escaped, and without wrapping it."""
    console.print(Text(printable(text), style), end=end, soft_wrap=True)


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, as in "1 file" or "2 files"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def show_facts(facts: Sequence[tuple[str, str]]) -> None:
    """Print names and values in two columns."""
    width = 2 + max(len(name) for name, _ in facts)
    for name, value in facts:
        out.print(Text.assemble((name.ljust(width), "bold"), printable(value)), soft_wrap=True)


def show_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a table of at least one row. Columns of integers are aligned right."""
    table = Table(box=None, pad_edge=False)
    for heading, sample in zip(headings, rows[0], strict=True):
        table.add_column(heading, justify="right" if isinstance(sample, int) else "left")
    for row in rows:
        table.add_row(*(Text(f"{cell:,}" if isinstance(cell, int) else printable(cell)) for cell in row))
    # Never wrap or crop, since a thread's name must stay whole to be copied.
    out.print(Segments(out.render(table, out.options.update_width(10_000))), crop=False)


def show_warnings(warnings: Sequence[str]) -> None:
    for warning in warnings:
        say(f"Warning: {warning}", "yellow")


def how_counted(exact: bool, counter: str) -> str:
    """Describe how tokens were counted, as in "estimated" or "exact, by tiktoken"."""
    if counter == "estimate":
        return "estimated"
    kind = "exact" if exact else "estimated"
    return f"{kind}, by {counter}"


def meter(usage: UsageEvent) -> RenderableType:
    """Return a bar that shows how full the window is."""
    tokens, window = usage["tokens"], usage["window"]
    label = f"{tokens / window:.0%}  {'' if usage['exact'] else '~'}{tokens:,} of {window:,} tokens"
    if tokens > usage["trigger"]:
        label += ", past the trigger"
    return _progress_row("Context", tokens, window, label, "yellow" if tokens > 0.9 * usage["trigger"] else "green")


class Status:
    """The context meter and progress bars. Inside a `with` block they are redrawn below whatever is printed."""

    def __init__(self, console: Console = out, *, meter: bool = True, notices: bool = True) -> None:
        self.usage: UsageEvent | None = None
        self._console, self._meter, self._notices = console, meter, notices
        self._bars: dict[str, RenderableType] = {}
        self._live: Live | None = None

    def __enter__(self) -> Self:
        self.resume()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.pause()

    def resume(self) -> None:
        """Start drawing the bars, if the console is a terminal."""
        if not self._live and self._console.is_terminal:
            self._live = Live(
                console=self._console, transient=True, get_renderable=lambda: Group(*list(self._bars.values()))
            )
            self._live.start()

    def pause(self) -> None:
        """Remove the bars until `resume`, so that text can be printed without ending its line."""
        if self._live:
            self._live.stop()
            self._live = None

    def progress(self, name: str, done: int, total: int | None, label: str) -> None:
        """Add or update the bar with this name. A `total` of None makes it pulse."""
        self._bars[name] = _progress_row(name, done, total, label, "cyan")

    def show(self, event: Event) -> None:
        """Update the bars, or print a notice, for one compaction event."""
        if event["type"] == "lg_compact.usage":
            self.usage = event
            if self._meter:
                self._bars["Context"] = meter(event)
        elif event["type"] == "lg_compact.warning":
            say(f"Warning: {event['message']}", "yellow", console=self._console)
        elif not self._notices:
            return
        elif event["type"] == "lg_compact.started":
            self.progress("Compacting", 0, None, f"{event['tokens']:,} tokens")
        elif event["type"] == "lg_compact.progress":
            label = f"chunk {event['done']} of {event['total']}, {event['cache_hits']} from the cache"
            self.progress("Compacting", event["done"], event["total"], label)
        else:
            self._bars.pop("Compacting", None)
            if event["reason"] != "forced":  # the command's own answer has the figures
                say(_compaction_notice(event), "dim", console=self._console)


def _compaction_notice(event: FinishedEvent) -> str:
    """Describe a finished compaction in one line."""
    return (
        f"Compacted {event['tokens_before']:,} to {event['tokens_after']:,} tokens in {event['seconds']:.1f} s "
        f"({counted(event['chunks'], 'chunk')}, {event['cache_hits']} from the cache)"
    )


def _progress_row(name: str, done: int, total: int | None, label: str, colour: str) -> RenderableType:
    """Return a row with a name, a progress bar and a label."""
    row = Table.grid(padding=(0, 1))
    row.add_column(width=10, style="dim")
    row.add_column(width=_BAR_WIDTH)
    row.add_column(no_wrap=True, style="dim")
    bar = ProgressBar(total, done, _BAR_WIDTH, complete_style=colour, finished_style=colour, pulse_style=colour)
    row.add_row(name, bar, Text(brief(label)))
    return row
