"""Dividing history into chunks, and wording each as an assignment.

Both follow from the content alone, with no counter and no refs, so the same history always makes the same
requests and finds them in the cache.
"""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from lg_compact.core.context import Context, SummaryRequest
from lg_compact.core.cutting.cuts import Pointer, cut_text
from lg_compact.core.cutting.shortening import distilled, shorten
from lg_compact.core.history.ledger import Summary
from lg_compact.core.history.messages import plain, speaker, without_inline_thinking
from lg_compact.core.tokens.estimate import estimate_text

CHUNKS_TO_TRIGGER = 4
"""With `background`, chunks are small enough that several are summarized by the time the view reaches the trigger."""

_MESSAGE_FRAMING = 12


class Chunker:
    def __init__(self, context: Context, capacity: int | None) -> None:
        settings, self._transcript = context.settings, context.transcript
        self._largest = min(settings.chunk_tokens, capacity or settings.chunk_tokens)
        self._overlap = min(settings.chunk_overlap_tokens, self._largest // 4)
        # Rounded, so that a recalibrated count of the system prompt does not change every cache key.
        self._summary_tokens = _rounded_down(context.budget.summary, settings.max_summary_tokens)
        self._merged_tokens = _rounded_down(context.budget.summaries, settings.summary_budget_tokens) * 3 // 5
        self.size = self._largest - self._overlap
        if settings.background:
            self.size = min(self.size, context.budget.trigger // CHUNKS_TO_TRIGGER)

    def split(self, span: range) -> list[range]:
        """Whole rounds, packed from the start. A round larger than a chunk is a chunk of its own."""
        chunks: list[range] = []
        filled = self.size
        for positions in self._transcript.rounds(span.start, span.stop):
            size = self.measure(positions)
            if filled + size > self.size:
                chunks.append(positions)
                filled = size
            else:
                chunks[-1] = range(chunks[-1].start, positions.stop)
                filled += size
        return chunks

    def measure(self, span: range) -> int:
        return sum(self._source(position)[1] for position in span)

    def assignment(self, chunk: range) -> SummaryRequest:
        messages = self._transcript.messages
        sources = tuple((speaker(messages[position]), self._source(position)[0]) for position in chunk)
        tokens = min(self._summary_tokens, max(64, self.measure(chunk) // 2))
        return SummaryRequest(sources, self._request(chunk.start), tokens, self._before(chunk.start))

    def consolidation(self, summaries: Sequence[Summary], stop: int) -> SummaryRequest:
        sources = tuple((summary.author, summary.text) for summary in summaries if summary.text)
        return SummaryRequest(sources, self._request(stop), self._merged_tokens, consolidation=True)

    def _source(self, position: int) -> tuple[str, int]:
        """The original, up to a chunk's worth, and its size."""
        return self._transcript.derived(position, _source, self._largest)

    def _request(self, before: int) -> str:
        """The request in force at the time, not today's: a later one must not void summaries already paid for."""
        request = self._transcript.request(before)
        return _within("\n\n".join(self._source(position)[0] for position in request), min(500, self._largest // 8))

    def _before(self, start: int) -> str:
        lines: list[str] = []
        room = self._overlap
        for position in reversed(range(self._transcript.start, start)):
            if room <= 0:
                break
            text, size = self._source(position)
            text = text if size <= room else cut_text(text, len(text) * room // size, Pointer())
            lines.insert(0, f"{speaker(self._transcript.messages[position])}: {text}")
            room -= size
        return "\n".join(lines)


def _source(message: BaseMessage, most_tokens: int) -> tuple[str, int]:
    text = _within(distilled(plain(without_inline_thinking(message)), Pointer()), most_tokens)
    return text, estimate_text(text) + _MESSAGE_FRAMING


def _within(text: str, tokens: int) -> str:
    size = estimate_text(text)
    return text if size <= tokens else shorten(text, len(text) * tokens // size, Pointer())


def _rounded_down(tokens: int, ceiling: int) -> int:
    if tokens == ceiling:
        return tokens
    unit = 1 << max(0, tokens.bit_length() - 3)
    return tokens - tokens % unit
