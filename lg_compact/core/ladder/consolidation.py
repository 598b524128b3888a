"""Keep the log inside its budget for ever, by merging its older entries.

A merge loses something and is paid for as output, so it must not rewrite the whole log each time. It halves one run of
entries: the one that says the most about the least history, with the older counting for more. So an entry is rewritten
only a few times in a long thread, and detail fades evenly with age.
"""

import math
from collections.abc import Sequence

from lg_compact.core.context import Context
from lg_compact.core.flow import Flow, gather
from lg_compact.core.history.ledger import Placed
from lg_compact.core.ladder.writer import SummaryWriter
from lg_compact.core.tokens.estimate import estimate_text
from lg_compact.core.view import record

_MARKUP_TOKENS = 24
# A merge takes at least this share of the budget, so that it frees room for a few more entries.
_MIN_MERGED_SHARE = 0.45
# What it aims to leave free beyond the budget, for a summarizer that overshoots.
_SLACK = 0.1


def log_budget(context: Context) -> int:
    """Return the tokens that the log may take. A chat without tool calls has no index, so the log gets that room.

    It does not if the user set `summary_budget_tokens`.
    """
    is_set = "summary_budget_tokens" in context.settings.model_fields_set
    has_index = "tool" in context.transcript.roles
    return context.budget.summaries + (0 if is_set or has_index else context.budget.index)


def consolidate(writer: SummaryWriter, placed: list[Placed], tokens: int) -> Flow[list[Placed]]:
    """Merge entries of the log until it takes at most `tokens`, and return the new log.

    It may call the summarizer. It stops once one entry is left, even if that is still too large.
    """
    context = writer.context
    while placed:
        sizes = [_entry_tokens(context, entry) for entry in placed]
        excess = sum(sizes) - tokens
        if excess <= 0:
            break
        run = _run_to_merge(placed, sizes, max(_MIN_MERGED_SHARE * tokens, 2 * (excess + _SLACK * tokens)))
        size = sum(sizes[run.start : run.stop]) - _MARKUP_TOKENS
        # `most` just meets the budget. The summarizer is asked to halve the run, but not to go far below `most`.
        most = max(0, size - excess)
        aim = max(most // 2, min(size // 2, int(most - _SLACK * tokens)))
        merges = [writer.merge(group, aim, most) for group in _split_into_groups(writer, placed[run.start : run.stop])]
        merged = yield from gather(merges, context.settings.concurrency)
        placed = [*placed[: run.start], *merged, *placed[run.stop :]]
        if len(placed) == 1:
            break
    return placed


def _entry_tokens(context: Context, entry: Placed) -> int:
    """Count the tokens of a log entry as the view shows it, with its `<record>` tags."""
    span, summary = entry
    return context.sizer.count_text(record(summary, context.transcript.span_ref(span)) + "\n")


def _run_to_merge(placed: Sequence[Placed], sizes: Sequence[int], least: float) -> range:
    """Return the indexes of two or more adjacent log entries to merge, whose `sizes` sum to at least `least`.

    The newest entry is spared. If no such run is left without it, the range covers the whole log.
    """
    originals = [summary.tokens for _, summary in placed]

    def detail_for_its_age(run: range) -> float:
        """Score a run for merging: its size per token of history, weighted by how much history has followed."""
        detail = sum(sizes[run.start : run.stop]) / max(1, sum(originals[run.start : run.stop]))
        return detail * math.sqrt(sum(originals[run.start :]))

    runs = []
    for start in range(len(placed)):
        stop = next((stop for stop in range(start + 2, len(placed)) if sum(sizes[start:stop]) >= least), None)
        if stop:
            runs.append(range(start, stop))
    return max(runs, key=detail_for_its_age, default=range(len(placed)))


def _split_into_groups(writer: SummaryWriter, placed: Sequence[Placed]) -> list[list[Placed]]:
    """Divide the entries into groups that the summarizer can read at once."""
    groups: list[list[Placed]] = [[]]
    filled = 0
    for span, summary in placed:
        size = estimate_text(summary.text) + _MARKUP_TOKENS
        if len(groups[-1]) >= 2 and filled + size > writer.chunker.size:
            groups.append([])
            filled = 0
        groups[-1].append((span, summary))
        filled += size
    if len(groups) > 1 and len(groups[-1]) == 1:
        last = groups.pop()
        groups[-1] += last
    return groups
