"""Show a comparison in the terminal, or as a page. The page has no script, and loads nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from importlib.resources import files
from itertools import islice
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from lg_compact.cli.report import write_private
from lg_compact.cli.terminal import brief, counted, err, say, show_table, show_warnings
from lg_compact.evals import Comparison, Fact, Result, Scenario
from lg_compact.evals.results import MOMENTS, Answer, Moment

_MAX_LOST = 20
_NO_FIGURE = "-"


def show(comparison: Comparison) -> None:
    """Print the table, the lost questions and the recommendation."""
    say(_title(comparison), "bold")
    show_table(*_table(comparison))
    for line in (*_legend(comparison), *comparison.notes):
        say(line, "dim")
    show_warnings(list(_warnings(comparison)))
    _show_lost(comparison)
    recommendation = comparison.recommendation
    say(f"\nRecommended: {recommendation.name}. {recommendation.reason}\n")
    say(f"    {recommendation.code}", "bold")


def write_page(path: Path, comparison: Comparison) -> None:
    """Write the same as a page, with every setup's reply to every question."""
    played = [result for result in comparison.results if not result.failure]
    questions: dict[tuple[Scenario, Fact], dict[str, list[Answer]]] = defaultdict(lambda: defaultdict(list))
    for result in played:
        for answer in result.answers:
            questions[answer.scenario, answer.fact][result.name].append(answer)
    headings, rows = _table(comparison)
    template = files("lg_compact.cli").joinpath("page", "comparison.html.jinja").read_text("utf-8")
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    page = environment.from_string(template).render(
        title=_title(comparison),
        headings=headings,
        rows=rows,
        notes=[*_legend(comparison), *comparison.notes],
        warnings=list(_warnings(comparison)),
        recommendation=comparison.recommendation,
        names=[result.name for result in played],
        questions=questions,
    )
    write_private(path, page)
    say(f"Wrote {path}", "dim", console=err)


def _title(comparison: Comparison) -> str:
    asked = f", {counted(comparison.questions, 'question')}" if comparison.questions else ""
    return f"A window of {comparison.window:,}, {comparison.model or 'no model'}{asked}"


def _table(comparison: Comparison) -> tuple[list[str], list[list[str]]]:
    """Return the headings and the rows, without the columns that no setup has a figure for."""
    rows = [_cells(comparison, result) for result in comparison.results]
    headings = [heading for heading in rows[0] if any(row.get(heading) for row in rows)]
    return headings, [[row.get(heading) or _NO_FIGURE for heading in headings] for row in rows]


def _cells(comparison: Comparison, result: Result) -> dict[str, str]:
    if result.failure:
        return {"Setup": result.name}

    def at_both_moments(count: Callable[[Moment], int]) -> str:
        return " / ".join(str(count(moment)) for moment in MOMENTS) if result.answers else ""

    cost, (kept, rules) = comparison.cost(result), result.rules
    searched = comparison.model and result.can_search and result.answers
    return {
        "Setup": result.name,
        "From view" if comparison.model else "In view": at_both_moments(result.from_view),
        "With recall": at_both_moments(result.with_search) if searched else "",
        "Calls": str(result.calls) if searched else "",
        "Rules": f"{kept} of {rules}" if rules else "",
        "Cost": f"${cost:,.{2 if cost >= 1 else 4}f}" if comparison.in_dollars else f"{cost:,.0f}",
        "Waiting": f"{result.waiting:,.1f} s" if comparison.model else "",
        "Compactions": f"{result.compactions:,}",
        "Largest prompt": "" if comparison.questions else f"{result.largest_prompt:,}",
        f"Against {comparison.results[0].name}": comparison.verdict(result) or "",
    }


def _legend(comparison: Comparison) -> Iterator[str]:
    if comparison.questions:
        counts = "Right answers" if comparison.model else "Answers that stand in the view word for word"
        yield f"{counts}: at the end / just after a compaction. Noise is judged by a sign test at 5%."
    unit = "" if comparison.in_dollars else " Prices are unknown, so it is in input tokens: 0.1 if cached, 5 if output."
    yield f"Cost is an estimate for the conversations and their summaries, with a prompt cache.{unit}"


def _warnings(comparison: Comparison) -> Iterator[str]:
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
    """List each lost rule and question once, with the setups that lost it. The first setup's losses come first."""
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
        say("\nLost from the view", "bold")
    for line, names in islice(losers.items(), _MAX_LOST):
        say(f"  {line}")
        say(f"    by {', '.join(names)}", "dim")
    if len(losers) > _MAX_LOST:
        say(f"  And {len(losers) - _MAX_LOST:,} more, which --html and --json list.", "dim")
