"""Moves the oldest rounds out of view: decides how many to take, and has them summarized."""

from collections.abc import Sequence
from itertools import accumulate
from math import ceil

from lg_compact.core.flow import Flow, gather
from lg_compact.core.history.ledger import Ledger, Placed
from lg_compact.core.ladder.consolidation import consolidate, log_budget
from lg_compact.core.ladder.provenance import gaps, place
from lg_compact.core.ladder.warm import WarmRequest, is_warm, summarize_warm
from lg_compact.core.ladder.writer import SummaryWriter


def hide(writer: SummaryWriter, placed: list[Placed], stop: int, warm: WarmRequest | None = None) -> Flow[list[Placed]]:
    """Extend the log to `stop`, summarizing only what `placed` does not cover yet, and keep it within its budget.

    `warm` is tried first. Digests from an outage are written again if the summarizer is back.
    """
    context = writer.context
    whole = range(context.transcript.start, stop)
    if warm:
        newest = yield from summarize_warm(writer, warm, placed)
        if newest:
            placed = [*placed, newest]
    placed = yield from _summarize_gaps(writer, placed, whole)

    # The summarizer is back, so the digests that were written during its outage are replaced.
    if writer.summarizer and writer.summarizer.proven and any(summary.provisional for _, summary in placed):
        summaries = [summary for _, summary in placed]
        lasting = place(context.transcript, context.archive, summaries, lambda summary: not summary.provisional)
        placed = yield from _summarize_gaps(writer, lasting, whole)
    return (yield from consolidate(writer, _with_newest_state_only(placed), log_budget(context)))


def drop(writer: SummaryWriter, placed: list[Placed], stop: int) -> Flow[list[Placed]]:
    """Extend the log to `stop` with entries that hold a ref and no summary.

    If the last two entries are both of that kind, they are merged.
    """
    missing = gaps(placed, range(writer.context.transcript.start, stop))
    placed = _sorted_by_position([*placed, *map(writer.drop, missing)])
    if len(placed) > 1 and placed[-1][1].author == placed[-2][1].author == "none":
        merged = yield from writer.merge(placed[-2:], aim=0, most=0)
        placed[-2:] = [merged]
    return placed


def worth_hiding(writer: SummaryWriter, ledger: Ledger, span: range, *, forced: bool) -> tuple[int, bool]:
    """Return the position in `span` up to which to summarize now, and whether `max_chunks` leaves work for later.

    As a rule it is the whole span, since a deep compaction puts the next one far off. It can be less, down to
    `span.start`, by the settings or to spare a chunk that is still growing, but never less than makes the request fit.
    """
    context, settings, budget = writer.context, writer.context.settings, writer.context.budget
    if not span or (len(span) < settings.min_messages and context.tokens(ledger) <= budget.limit):
        return span.start, False
    chunks = writer.chunker.split(span)
    left = _sizes_after_hiding(writer, ledger, chunks)

    def chunks_needed_for(goal: int) -> int:
        """Return how many chunks must be hidden to bring the request down to `goal` tokens."""
        return next((taken for taken, remaining in enumerate(left, 1) if remaining <= goal), len(chunks))

    wanted = ceil(settings.history_share * len(chunks))
    # The last chunk is still growing, and a caller that loses its ledger would pay for it again.
    if writer.summarizer and not (forced or context.keeps_ledger or is_warm(context, ledger, span)):
        wanted = min(wanted, len(chunks) - 1)
    wanted = max(wanted, chunks_needed_for(budget.target))
    allowed = max(settings.max_chunks or len(chunks), chunks_needed_for(budget.limit))
    return chunks[min(wanted, allowed) - 1].stop, allowed < wanted


def _sizes_after_hiding(writer: SummaryWriter, ledger: Ledger, chunks: Sequence[range]) -> list[int]:
    """Estimate the size of the request after hiding one of these chunks, two, and so on."""
    context, transcript, budget = writer.context, writer.context.transcript, writer.context.budget
    live = context.guess(ledger, range(chunks[0].start, len(transcript)))
    notes = budget.state + budget.index + budget.user_words + context.guess(ledger, transcript.request(chunks[-1].stop))
    log = context.sizer.count_text("\n".join(summary.text for summary in ledger.summaries))
    left = []
    for taken, gone in enumerate(accumulate(context.guess(ledger, chunk) for chunk in chunks), 1):
        left.append(budget.fixed + live - gone + notes + min(budget.summaries, log + taken * budget.summary))
    return left


def _summarize_gaps(writer: SummaryWriter, placed: list[Placed], whole: range) -> Flow[list[Placed]]:
    """Return the log with what it lacks of `whole` summarized, concurrently once the summarizer has answered.

    A chunk that ends `whole` goes last, and writes the state too.
    """
    chunks = [chunk for gap in gaps(placed, whole) for chunk in writer.chunker.split(gap)]
    writer.progress.total += len(chunks)
    newest = chunks.pop() if chunks and chunks[-1].stop == whole.stop else None
    placed = list(placed)
    # One at a time until the summarizer has answered, so that a dead one is waited for only once.
    while chunks and not (writer.summarizer and writer.summarizer.proven):
        placed.append((yield from writer.summarize(chunks.pop(0))))
    placed += yield from gather([writer.summarize(chunk) for chunk in chunks], writer.context.settings.concurrency)
    placed = _sorted_by_position(placed)
    if newest:
        placed.append((yield from writer.summarize(newest, placed)))
    return placed


def _with_newest_state_only(placed: Sequence[Placed]) -> list[Placed]:
    """Return the log with every state and verdict removed but the newest."""
    kept: list[Placed] = []
    has_state = has_verdict = False
    for span, summary in reversed(placed):
        if has_state:
            summary = summary.replace(state="")
        if has_verdict or summary.binding is None:
            summary = summary.replace(binding=None, finished=())
        has_state = has_state or bool(summary.state)
        has_verdict = has_verdict or summary.binding is not None
        kept.insert(0, (span, summary))
    return kept


def _sorted_by_position(placed: list[Placed]) -> list[Placed]:
    return sorted(placed, key=lambda entry: entry[0].start)
