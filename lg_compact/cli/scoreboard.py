"""Show a comparison in the terminal, or as a page. The page has no script, and loads nothing."""

from collections import defaultdict
from collections.abc import Iterator
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined

from lg_compact.cli.report import write_private
from lg_compact.cli.terminal import brief, counted, err, say, show_table, show_warnings
from lg_compact.evals import Comparison, Fact, Result, Scenario, Setup
from lg_compact.evals.results import MOMENTS, Answer

_MAX_LOST = 20
_NO_FIGURE = "-"
_MOMENT_HEADINGS = {"end": "at the end", "compacted": "just after\ncompacting"}


class _Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    legend: list[str]


def show(comparison: Comparison) -> None:
    """Print the tables, the notes and warnings, the lost questions and the recommendation."""
    say(_title(comparison), "bold")
    for table in _tables(comparison):
        say()
        show_table(table.headings, table.rows)
        say("\n".join(table.legend), "dim")
    say("\n" + "\n".join(comparison.notes), "dim")
    show_warnings(list(_warnings(comparison)))
    _show_lost(comparison)
    recommendation = comparison.recommendation
    say(f"\nRecommended: {recommendation.name}. {recommendation.reason}\n")
    say(f"    {recommendation.code}", "bold")


def write_page(path: Path, comparison: Comparison) -> None:
    """Write the comparison as an HTML page, with every setup's reply to every question.

    Only its owner can read the file. Its path is printed.
    """
    played = [result for result in comparison.results if not result.failure]
    questions: dict[tuple[Scenario, Fact], dict[str, list[Answer]]] = defaultdict(lambda: defaultdict(list))
    for result in played:
        for answer in result.answers:
            questions[answer.scenario, answer.fact][result.name].append(answer)
    template = files("lg_compact.cli").joinpath("page", "comparison.html.jinja").read_text("utf-8")
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    page = environment.from_string(template).render(
        title=_title(comparison),
        tables=_tables(comparison),
        notes=comparison.notes,
        moments=_MOMENT_HEADINGS,
        warnings=list(_warnings(comparison)),
        recommendation=comparison.recommendation,
        names=[result.name for result in played],
        questions=questions,
    )
    write_private(path, page)
    say(f"Wrote {path}", "dim", console=err)


def _title(comparison: Comparison) -> str:
    """Return a line that names the window, the model and the number of questions."""
    asked = f", {counted(comparison.questions, 'question')}" if comparison.questions else ""
    return f"A window of {comparison.window:,}, {comparison.model or 'no model'}{asked}"


def _tables(comparison: Comparison) -> list[_Table]:
    """Return the table of answers, if any question was asked, and the table of costs."""
    costs = _table_of([_cost_cells(comparison, result) for result in comparison.results], _cost_legend(comparison))
    if not comparison.questions:
        return [costs]
    answers = [_answer_cells(comparison, result) for result in comparison.results]
    return [_table_of(answers, _answer_legend(comparison)), costs]


def _table_of(rows: list[dict[str, str]], legend: list[str]) -> _Table:
    """Make a table from each row's cells by heading, without the columns that are empty in every row."""
    headings = [heading for heading in rows[0] if any(row.get(heading) for row in rows)]
    return _Table(headings, [[row.get(heading) or _NO_FIGURE for heading in headings] for row in rows], legend)


def _answer_cells(comparison: Comparison, result: Result) -> dict[str, str]:
    """Return a setup's row in the table of answers, by heading."""
    cells = {"Setup": result.name}
    if not result.answers:
        return cells
    counts = {"From view" if comparison.model else "In view": result.from_view}
    if comparison.model and result.can_search:
        counts["With recall"] = result.with_search
    for source, count in counts.items():
        for moment in MOMENTS:
            cells[f"{source}\n{_MOMENT_HEADINGS[moment]}"] = f"{count(moment)} of {comparison.questions}"
    cells[f"Against\n{comparison.results[0].name}"] = comparison.verdict(result) or ""
    return cells


def _cost_cells(comparison: Comparison, result: Result) -> dict[str, str]:
    """Return a setup's row in the table of costs, by heading."""
    if result.failure:
        return {"Setup": result.name}
    cost, (kept, rules) = comparison.cost(result), result.rules
    windows = {_window_of(comparison, each) for each in comparison.results}
    searched = comparison.model and result.can_search and result.answers
    return {
        "Setup": result.name,
        "Window": f"{_window_of(comparison, result):,}" if len(windows) > 1 else "",
        "Rules\nkept": f"{kept} of {rules}" if rules else "",
        "Recall\ncalls": str(result.calls) if searched else "",
        "Cost": f"${cost:,.{2 if cost >= 1 else 4}f}" if comparison.in_dollars else f"{cost:,.0f}",
        "Waiting": f"{result.waiting:,.1f} s" if comparison.model else "",
        "Compactions": f"{result.compactions:,}",
        "Largest prompt": "" if comparison.questions else f"{result.largest_prompt:,}",
    }


def _window_of(comparison: Comparison, result: Result) -> int:
    """Return the window that a setup ran in: its own if it sets one, or else the comparison's."""
    own = result.setup.settings.window if isinstance(result.setup, Setup) else None
    return own if isinstance(own, int) else comparison.window


def _answer_legend(comparison: Comparison) -> list[str]:
    """Return the lines that explain the table of answers."""
    lines = ["In view: the answer stands word for word in what a model would be sent."]
    if comparison.model:
        lines = [
            "From view: right answers from what the model is sent, with no tool.",
            "With recall: those, and the answers that it then found by searching.",
        ]
    return [
        *lines,
        "Each question counts at the end, and again after one more, forced compaction.",
        "Within noise: a sign test at 5% finds no difference, over all these columns.",
    ]


def _cost_legend(comparison: Comparison) -> list[str]:
    """Return the lines that explain the table of costs."""
    lines = ["Cost: an estimate for the agent's calls and summaries, with a prompt cache."]
    if not comparison.in_dollars:
        lines.append("With no prices, it is in input tokens. A cached one counts 0.1, an output one 5.")
    if comparison.model:
        lines.append("Waiting: the time spent on summaries.")
    return lines


def _warnings(comparison: Comparison) -> Iterator[str]:
    """Yield each setup's failure or overflows, and then each warning once, with the setups that gave it."""
    names_by_warning: dict[str, list[str]] = defaultdict(list)
    for result in comparison.results:
        if result.failure:
            yield f"{result.name} has no figures, as {brief(result.failure, 300)}"
        if result.overflows:
            yield f"{result.name} made {counted(result.overflows, 'request')} too large for the window."
        for warning in result.warnings:
            names_by_warning[warning].append(result.name)
    for warning, names in names_by_warning.items():
        yield f"{', '.join(names)}: {warning}"


def _show_lost(comparison: Comparison) -> None:
    """Print the first 20 lost rules and questions, each with the setups that lost it, in the setups' order."""
    losers: dict[str, list[str]] = defaultdict(list)
    for result in comparison.results:
        for playback in result.playbacks:
            for words in playback.lost_constraints:
                losers[f"{brief(playback.scenario.name, 40)}, the rule: {brief(words)}"].append(result.name)
        for answer in sorted(result.lost, key=lambda answer: answer.with_search):
            place = f"{brief(answer.scenario.name, 40)} {answer.scenario.ref_of(answer.fact)}"
            line = f"{place}: {brief(answer.fact.question, 200)} {brief(answer.fact.answer)}"
            losers[line].append(f"{result.name} (found by search)" if answer.with_search else result.name)
    if losers:
        say("\nMissing from the view, at either moment", "bold")
    for line, names in islice(losers.items(), _MAX_LOST):
        say(f"  {line}")
        say(f"    by {', '.join(names)}", "dim")
    if len(losers) > _MAX_LOST:
        say(f"  And {len(losers) - _MAX_LOST:,} more, which --html and --json list.", "dim")
