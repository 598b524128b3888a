"""Moving the oldest rounds out of view: which chunks to take, and the cheapest way to summarize them."""

from collections.abc import Sequence
from itertools import accumulate
from math import ceil

from lg_compact.core.chunks import CHUNKS_TO_TRIGGER
from lg_compact.core.consolidation import consolidate, oldest_groups, size_of
from lg_compact.core.flow import Flow, gather
from lg_compact.core.index import read_ahead
from lg_compact.core.ledger import Ledger, Placed
from lg_compact.core.provenance import gaps, place
from lg_compact.core.scribe import Scribe
from lg_compact.core.step import Step

# Reading a cached prompt costs about this share of reading it afresh.
_CACHED_PRICE = 0.1
_CHUNKS_ON_ONE_PROMPT = 2


def hide(scribe: Scribe, ledger: Ledger, placed: list[Placed], stop: int, *, drop: bool = False) -> Flow[list[Placed]]:
    """Cover everything before `stop`, writing only what `placed` does not cover yet."""
    step = scribe.step
    missing = gaps(placed, range(step.transcript.start, stop))
    if drop:
        placed = _in_order([*placed, *map(scribe.drop, missing)])
        if len(placed) > 1 and placed[-1][1].author == placed[-2][1].author == "none":
            placed[-2:] = [(yield from scribe.merge(placed[-2:], 0))]
    elif len(missing) == 1 and (warm := (yield from _on_prompt(scribe, ledger, placed, missing[0]))):
        placed = [*placed, warm]
    else:
        placed = yield from _with_ready_merges(scribe, placed)
        placed = _in_order([*placed, *(yield from _summarize(scribe, missing))])
    if scribe.summarizer and scribe.summarizer.proven and any(summary.provisional for _, summary in placed):
        whole = range(step.transcript.start, placed[-1][0].stop)
        placed = place(step.transcript, step.archive, [s for _, s in placed], lambda summary: not summary.provisional)
        placed = _in_order([*placed, *(yield from _summarize(scribe, gaps(placed, whole)))])
    return (yield from consolidate(scribe, placed, step.budget.summaries))


def worth_hiding(scribe: Scribe, ledger: Ledger, span: range, *, forced: bool) -> tuple[int, bool]:
    """How far to go now, and whether that leaves work for the next step."""
    step, settings, budget = scribe.step, scribe.step.settings, scribe.step.budget
    if not span or (len(span) < settings.min_messages and step.tokens(ledger) <= budget.limit):
        return span.start, False
    chunks = scribe.chunker.split(span)
    transcript = step.transcript
    live = step.guess(ledger, range(span.start, len(transcript)))
    notes = budget.index + budget.user_words + step.guess(ledger, transcript.request(span.stop))
    summaries = step.scale.text("\n".join(summary.text for summary in ledger.summaries))
    left = [
        budget.fixed + live - gone + notes + min(budget.summaries, summaries + n * budget.summary)
        for n, gone in enumerate(accumulate(step.guess(ledger, chunk) for chunk in chunks), 1)
    ]

    def needed_for(goal: int) -> int:
        return next((n for n, remaining in enumerate(left, 1) if remaining <= goal), len(chunks))

    wanted, allowed = ceil(settings.history_share * len(chunks)), settings.max_chunks or len(chunks)
    if not forced and scribe.summarizer and not _is_warm(step, ledger, span):
        # The last chunk is still growing. The background has not started on it, and a caller that loses its ledger
        # would pay for it again. Anyone else gains more from a deep compaction.
        if settings.background or not step.keeps_ledger:
            wanted = min(wanted, len(chunks) - 1)
        if settings.background:
            ready = [scribe.summarizer.has_ready(scribe.chunker.assignment(chunk)) for chunk in chunks]
            allowed = min(allowed, [*ready, False].index(False) or allowed)
    wanted, allowed = max(wanted, needed_for(budget.target)), max(allowed, needed_for(budget.limit))
    return chunks[min(wanted, allowed) - 1].stop, allowed < wanted


def write_ahead(scribe: Scribe, ledger: Ledger) -> bool:
    """Start the summaries that the next compaction will ask for. Returns whether it would have to wait for them."""
    step, transcript = scribe.step, scribe.step.transcript
    if step.budget.index:
        read_ahead(transcript, range(transcript.round_start(len(transcript) - 1), len(transcript)))
    if not scribe.summarizer:
        return False
    chunks = scribe.chunker.split(range(ledger.hidden(transcript).stop, len(transcript)))[:-1]
    writing = [scribe.summarizer.write_ahead(scribe.chunker.assignment(chunk)) for chunk in chunks]
    must_wait, placed = any(writing[:1]), ledger.placed(transcript)
    if len(placed) > 1 and size_of(step, placed) * (1 + CHUNKS_TO_TRIGGER / len(placed)) > step.budget.summaries:
        group = oldest_groups(scribe, placed)[0]
        merge = scribe.chunker.consolidation([summary for _, summary in group], group[-1][0].stop)
        must_wait |= scribe.summarizer.write_ahead(merge)
    return must_wait


def _with_ready_merges(scribe: Scribe, placed: list[Placed]) -> Flow[list[Placed]]:
    if scribe.summarizer and scribe.step.settings.background and len(placed) > 1:
        group = oldest_groups(scribe, placed)[0]
        whole = range(group[0][0].start, group[-1][0].stop)
        assignment = scribe.chunker.consolidation([summary for _, summary in group], whole.stop)
        if not gaps(group, whole) and scribe.summarizer.has_ready(assignment):
            return [(yield from scribe.merge(group, scribe.step.budget.summaries)), *placed[len(group) :]]
    return placed


def _summarize(scribe: Scribe, spans: Sequence[range]) -> Flow[list[Placed]]:
    chunks = [chunk for span in spans for chunk in scribe.chunker.split(span)]
    scribe.tally.total += len(chunks)
    placed: list[Placed] = []
    # One at a time until the summarizer has answered, so that a dead one is waited for only once.
    while chunks and not (scribe.summarizer and scribe.summarizer.proven):
        placed.append((yield from scribe.summarize(chunks.pop(0))))
    return placed + (yield from gather([scribe.summarize(chunk) for chunk in chunks], scribe.step.settings.concurrency))


def _on_prompt(scribe: Scribe, ledger: Ledger, placed: list[Placed], span: range) -> Flow[Placed | None]:
    step = scribe.step
    if not _is_warm(step, ledger, span):
        return None
    size = step.guess(ledger, span)
    chunks = ceil(size / step.settings.chunk_tokens)
    if chunks > _CHUNKS_ON_ONE_PROMPT or size < _CACHED_PRICE * step.budget.trigger:
        return None
    return (yield from scribe.summarize_on_prompt(span, chunks, [summary for _, summary in placed]))


def _is_warm(step: Step, ledger: Ledger, span: range) -> bool:
    """Whether the model has just read all of this range, unshortened, at the start of its view."""
    transcript = step.transcript
    return (
        bool(step.last_prompt)
        and span.start == ledger.hidden(transcript).stop
        and span.stop <= (transcript.last("assistant") or 0)
        and not any(ledger.edit_of(ref).hides_content for ref in transcript.refs[span.start : span.stop])
    )


def _in_order(placed: list[Placed]) -> list[Placed]:
    return sorted(placed, key=lambda entry: entry[0].start)
