"""Moving the oldest rounds out of view: which chunks to take, and the cheapest way to summarize them."""

from collections.abc import Sequence
from itertools import accumulate
from math import ceil

from lg_compact.core.context import Context
from lg_compact.core.flow import Flow, gather
from lg_compact.core.history.ledger import Ledger, Placed
from lg_compact.core.ladder.chunks import CHUNKS_TO_TRIGGER
from lg_compact.core.ladder.consolidation import consolidate, oldest_groups, size_of
from lg_compact.core.ladder.provenance import gaps, place
from lg_compact.core.ladder.writer import SummaryWriter
from lg_compact.core.memory.index import read_ahead

# Reading a cached prompt costs about this share of reading it afresh.
_CACHED_PRICE = 0.1
_CHUNKS_ON_ONE_PROMPT = 2


def hide(
    writer: SummaryWriter, ledger: Ledger, placed: list[Placed], stop: int, *, drop: bool = False
) -> Flow[list[Placed]]:
    """Cover everything before `stop`, writing only what `placed` does not cover yet."""
    context = writer.context
    missing = gaps(placed, range(context.transcript.start, stop))
    if drop:
        placed = _in_order([*placed, *map(writer.drop, missing)])
        if len(placed) > 1 and placed[-1][1].author == placed[-2][1].author == "none":
            placed[-2:] = [(yield from writer.merge(placed[-2:], 0))]
    elif len(missing) == 1 and (warm := (yield from _on_prompt(writer, ledger, placed, missing[0]))):
        placed = [*placed, warm]
    else:
        placed = yield from _with_ready_merges(writer, placed)
        placed = _in_order([*placed, *(yield from _summarize(writer, missing))])
    if writer.summarizer and writer.summarizer.proven and any(summary.provisional for _, summary in placed):
        whole = range(context.transcript.start, placed[-1][0].stop)
        placed = place(
            context.transcript, context.archive, [s for _, s in placed], lambda summary: not summary.provisional
        )
        placed = _in_order([*placed, *(yield from _summarize(writer, gaps(placed, whole)))])
    return (yield from consolidate(writer, placed, context.budget.summaries))


def worth_hiding(writer: SummaryWriter, ledger: Ledger, span: range, *, forced: bool) -> tuple[int, bool]:
    """How far to go now, and whether that leaves work for the next step."""
    context, settings, budget = writer.context, writer.context.settings, writer.context.budget
    if not span or (len(span) < settings.min_messages and context.tokens(ledger) <= budget.limit):
        return span.start, False
    chunks = writer.chunker.split(span)
    transcript = context.transcript
    live = context.guess(ledger, range(span.start, len(transcript)))
    notes = budget.index + budget.user_words + context.guess(ledger, transcript.request(span.stop))
    summaries = context.scale.text("\n".join(summary.text for summary in ledger.summaries))
    left = [
        budget.fixed + live - gone + notes + min(budget.summaries, summaries + n * budget.summary)
        for n, gone in enumerate(accumulate(context.guess(ledger, chunk) for chunk in chunks), 1)
    ]

    def needed_for(goal: int) -> int:
        return next((n for n, remaining in enumerate(left, 1) if remaining <= goal), len(chunks))

    wanted, allowed = ceil(settings.history_share * len(chunks)), settings.max_chunks or len(chunks)
    if not forced and writer.summarizer and not _is_warm(context, ledger, span):
        # The last chunk is still growing. The background has not started on it, and a caller that loses its ledger
        # would pay for it again. Anyone else gains more from a deep compaction.
        if settings.background or not context.keeps_ledger:
            wanted = min(wanted, len(chunks) - 1)
        if settings.background:
            ready = [writer.summarizer.has_ready(writer.chunker.assignment(chunk)) for chunk in chunks]
            allowed = min(allowed, [*ready, False].index(False) or allowed)
    wanted, allowed = max(wanted, needed_for(budget.target)), max(allowed, needed_for(budget.limit))
    return chunks[min(wanted, allowed) - 1].stop, allowed < wanted


def write_ahead(writer: SummaryWriter, ledger: Ledger) -> bool:
    """Start the summaries that the next compaction will ask for. Returns whether it would have to wait for them."""
    context, transcript = writer.context, writer.context.transcript
    if context.budget.index:
        read_ahead(transcript, range(transcript.round_start(len(transcript) - 1), len(transcript)))
    if not writer.summarizer:
        return False
    chunks = writer.chunker.split(range(ledger.hidden(transcript).stop, len(transcript)))[:-1]
    writing = [writer.summarizer.write_ahead(writer.chunker.assignment(chunk)) for chunk in chunks]
    must_wait, placed = any(writing[:1]), ledger.placed(transcript)
    if len(placed) > 1 and size_of(context, placed) * (1 + CHUNKS_TO_TRIGGER / len(placed)) > context.budget.summaries:
        group = oldest_groups(writer, placed)[0]
        merge = writer.chunker.consolidation([summary for _, summary in group], group[-1][0].stop)
        must_wait |= writer.summarizer.write_ahead(merge)
    return must_wait


def _with_ready_merges(writer: SummaryWriter, placed: list[Placed]) -> Flow[list[Placed]]:
    if writer.summarizer and writer.context.settings.background and len(placed) > 1:
        group = oldest_groups(writer, placed)[0]
        whole = range(group[0][0].start, group[-1][0].stop)
        assignment = writer.chunker.consolidation([summary for _, summary in group], whole.stop)
        if not gaps(group, whole) and writer.summarizer.has_ready(assignment):
            return [(yield from writer.merge(group, writer.context.budget.summaries)), *placed[len(group) :]]
    return placed


def _summarize(writer: SummaryWriter, spans: Sequence[range]) -> Flow[list[Placed]]:
    chunks = [chunk for span in spans for chunk in writer.chunker.split(span)]
    writer.progress.total += len(chunks)
    placed: list[Placed] = []
    # One at a time until the summarizer has answered, so that a dead one is waited for only once.
    while chunks and not (writer.summarizer and writer.summarizer.proven):
        placed.append((yield from writer.summarize(chunks.pop(0))))
    return placed + (
        yield from gather([writer.summarize(chunk) for chunk in chunks], writer.context.settings.concurrency)
    )


def _on_prompt(writer: SummaryWriter, ledger: Ledger, placed: list[Placed], span: range) -> Flow[Placed | None]:
    context = writer.context
    if not _is_warm(context, ledger, span):
        return None
    size = context.guess(ledger, span)
    chunks = ceil(size / context.settings.chunk_tokens)
    if chunks > _CHUNKS_ON_ONE_PROMPT or size < _CACHED_PRICE * context.budget.trigger:
        return None
    return (yield from writer.summarize_on_prompt(span, chunks, [summary for _, summary in placed]))


def _is_warm(context: Context, ledger: Ledger, span: range) -> bool:
    """Whether the model has just read all of this range, unshortened, at the start of its view."""
    transcript = context.transcript
    return (
        bool(context.last_prompt)
        and span.start == ledger.hidden(transcript).stop
        and span.stop <= (transcript.last("assistant") or 0)
        and not any(ledger.edit_of(ref).hides_content for ref in transcript.refs[span.start : span.stop])
    )


def _in_order(placed: list[Placed]) -> list[Placed]:
    return sorted(placed, key=lambda entry: entry[0].start)
