"""Keeping the summaries inside their budget for ever, by merging the oldest."""

from collections.abc import Sequence

from lg_compact.core.context import Context
from lg_compact.core.flow import Flow, gather
from lg_compact.core.history.ledger import Placed
from lg_compact.core.ladder.writer import SummaryWriter
from lg_compact.core.tokens.estimate import estimate_text
from lg_compact.core.view import record

_MARKUP_TOKENS = 24


def size_of(context: Context, placed: Sequence[Placed]) -> int:
    return context.scale.text("\n".join(record(summary, context.transcript.span_ref(span)) for span, summary in placed))


def consolidate(writer: SummaryWriter, placed: list[Placed], tokens: int) -> Flow[list[Placed]]:
    context, merged_tokens = writer.context, max(0, tokens - _MARKUP_TOKENS)
    while placed and size_of(context, placed) > tokens:
        groups = oldest_groups(writer, placed)
        merged = yield from gather(
            [writer.merge(group, merged_tokens) for group in groups], context.settings.concurrency
        )
        placed = [*merged, *placed[sum(map(len, groups)) :]]
        if len(placed) == 1:
            break
    return placed


def oldest_groups(writer: SummaryWriter, placed: Sequence[Placed]) -> list[list[Placed]]:
    """What to merge next: all but the newest summary, in groups that the summarizer can read at once."""
    groups: list[list[Placed]] = [[]]
    filled = 0
    for entry in placed[:-1] if len(placed) > 2 else placed:
        size = estimate_text(entry[1].text) + _MARKUP_TOKENS
        if len(groups[-1]) >= 2 and filled + size > writer.chunker.size:
            groups.append([])
            filled = 0
        groups[-1].append(entry)
        filled += size
    return groups[:-1] if len(groups) > 1 and len(groups[-1]) == 1 else groups
