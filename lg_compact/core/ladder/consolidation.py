"""Keeping the log inside its budget for ever, by merging its oldest entries."""

from collections.abc import Sequence

from lg_compact.core.context import Context
from lg_compact.core.flow import Flow, gather
from lg_compact.core.history.ledger import Placed
from lg_compact.core.ladder.writer import SummaryWriter
from lg_compact.core.memory.notes import verdict_of
from lg_compact.core.tokens.estimate import estimate_text
from lg_compact.core.view import record

_MARKUP_TOKENS = 24
# A merge leaves the newest entries alone, up to this share of the budget: they are what the agent needs in detail.
_LEFT_ALONE = 0.25
# What it aims to leave. Every merge loses something and is paid for as output, so it frees room for several entries.
_AFTER_A_MERGE = 0.7


def log_budget(context: Context, placed: Sequence[Placed]) -> int:
    """A large task stays in view whole, so the log gives up its share of that room, but never more than half."""
    budget, transcript = context.budget, context.transcript
    if "summary_budget_tokens" in context.settings.model_fields_set:
        return budget.summaries
    task = context.tasks(verdict_of(placed).finished).at(len(transcript))
    task_tokens = sum(context.scale.guess(transcript.messages[position]) for position in task)
    share = budget.summaries / max(1, budget.target - budget.fixed, budget.summaries)
    return max(budget.summaries // 2, int(budget.summaries - share * task_tokens))


def consolidate(writer: SummaryWriter, placed: list[Placed], tokens: int) -> Flow[list[Placed]]:
    context = writer.context
    while placed and _size_of(context, placed) > tokens:
        count = _how_many_to_merge(context, placed, tokens)
        groups, newer = _groups(writer, placed[:count]), placed[count:]
        beside = _size_of(context, newer) + _MARKUP_TOKENS
        aim, most = max(0, int(_AFTER_A_MERGE * tokens) - beside), max(0, tokens - beside)
        merges = [writer.merge(group, aim, most) for group in groups]
        placed = [*(yield from gather(merges, context.settings.concurrency)), *newer]
        if len(placed) == 1:
            break
    return placed


def _size_of(context: Context, placed: Sequence[Placed]) -> int:
    records = (record(summary, context.transcript.span_ref(span)) for span, summary in placed)
    return context.scale.text("\n".join(records))


def _how_many_to_merge(context: Context, placed: Sequence[Placed], tokens: int) -> int:
    """At least two where there are two, so that every pass makes the log shorter."""
    count = len(placed)
    while count > 2 and _size_of(context, placed[count - 1 :]) <= _LEFT_ALONE * tokens:
        count -= 1
    return count


def _groups(writer: SummaryWriter, placed: Sequence[Placed]) -> list[list[Placed]]:
    """The entries in groups that the summarizer can read at once."""
    groups: list[list[Placed]] = [[]]
    filled = 0
    for entry in placed:
        size = estimate_text(entry[1].text) + _MARKUP_TOKENS
        if len(groups[-1]) >= 2 and filled + size > writer.chunker.size:
            groups.append([])
            filled = 0
        groups[-1].append(entry)
        filled += size
    if len(groups) > 1 and len(groups[-1]) == 1:
        last = groups.pop()
        groups[-1] += last
    return groups
