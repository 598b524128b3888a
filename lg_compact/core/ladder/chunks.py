"""Divides history into chunks, and builds the summary request for each.

Both follow from the content alone, with no counter, so the same history always makes the same requests and finds
them in the cache.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

from langchain_core.messages import BaseMessage

from lg_compact.core.context import Context
from lg_compact.core.cutting.cuts import Pointer, cut_text, share_out
from lg_compact.core.cutting.shortening import distilled, shorten
from lg_compact.core.history.ledger import Placed, Summary
from lg_compact.core.history.messages import plain, speaker, text_of, without_inline_thinking
from lg_compact.core.history.transcript import content_hash
from lg_compact.core.memory.user_words import UserWords, verdict_of
from lg_compact.core.summarizing import StateRequest, SummaryRequest
from lg_compact.core.tokens.estimate import estimate_text

_MESSAGE_FRAMING = 12
# An entry's length follows what its chunk holds. Most of what people say is worth a note; of a command and its
# output, only the outcome is.
_KEPT_OF_SPEECH, _KEPT_OF_TOOL_USE = 0.2, 0.05
_SHORTEST_ENTRY = 64
# What stands beside a chunk in its request, as shares of the largest chunk. `Summarizer.capacity` leaves room for it.
_FOR_THE_TASK, _FOR_USER_MESSAGES, _FOR_ENTRIES = 0.1, 0.06, 0.25
# The upper bound is for scripts that put no space between words.
_MIN_TOKENS_PER_WORD, _MAX_TOKENS_PER_WORD = 1.5, 3
_LONGEST_TASK = 2000
# A request, and the "yes" and the remarks that may follow it.
_LATEST_MESSAGES = 4
_MIN_TOKENS_TO_JUDGE, _MAX_TOKENS_TO_JUDGE = 400, 4000


class Chunker:
    """Splits one compaction's history into chunks that the summarizer can read, and builds their requests."""

    def __init__(self, context: Context, capacity: int | None, focus: str = "") -> None:
        settings, budget = context.settings, context.budget
        self._context, self._transcript, self._focus = context, context.memory_source, focus
        # Rounded, so that a recalibrated count of the system prompt does not change every cache key.
        chunk = _rounded_down(budget.chunk, settings.chunk_tokens)
        self._summary_tokens = _rounded_down(budget.summary, settings.max_summary_tokens)
        self._state_tokens = _rounded_down(budget.state)
        self._largest = min(chunk, capacity or chunk)
        self._overlap = min(settings.chunk_overlap_tokens, self._largest // 4)
        self.size = self._largest - self._overlap

    def split(self, span: range) -> list[range]:
        """Pack whole rounds into chunks, from the start. A round larger than a chunk is a chunk of its own."""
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
        """Estimate the tokens that these messages take in a summary request."""
        return sum(self._source(position)[1] for position in span)

    def request(self, chunk: range) -> SummaryRequest:
        """Build the request to summarize one chunk."""
        messages = self._transcript.messages
        return SummaryRequest(
            sources=tuple((speaker(messages[position]), self._source(position)[0]) for position in chunk),
            task=self._task(chunk.start),
            tokens=self.entry_tokens(chunk, self._summary_tokens),
            overlap=self._before(chunk.start),
            focus=self._focus,
            lineage=content_hash("".join(self._transcript.fingerprints[self._transcript.start : chunk.stop])),
        )

    def with_state(
        self, request: SummaryRequest, chunk: range, earlier: Sequence[Placed], corrections: Sequence[str]
    ) -> SummaryRequest:
        """Add to the request that it ask for the state after the chunk. `earlier` is the log before it."""
        previous = ""
        entries: list[str] = []
        for _, summary in earlier:
            if summary.in_state:
                previous, entries = summary.state or previous, []
            elif summary.author == "model":
                entries.append(summary.text)
        entries = _newest_within(
            [*entries, *(f"Correction: {text}" for text in corrections)], int(_FOR_ENTRIES * self._largest)
        )
        user_messages = self._to_choose_among(chunk, earlier)
        return replace(request, state=StateRequest(self._state_tokens, previous, entries, user_messages))

    def merge_request(self, summaries: Sequence[Summary], tokens: int) -> SummaryRequest:
        """Build the request to merge these entries into one of about `tokens`."""
        sources = tuple((summary.author, summary.text) for summary in summaries if summary.text)
        text = " ".join(text for _, text in sources)
        density = round(estimate_text(text) / max(1, len(text.split())), 1)
        density = min(max(density, _MIN_TOKENS_PER_WORD), _MAX_TOKENS_PER_WORD)
        return SummaryRequest(sources, "", _rounded_down(tokens), density, focus=self._focus, is_merge=True)

    def entry_tokens(self, span: range, most: int) -> int:
        """Return how long a span's summary should be, given what it holds, up to `most`."""
        worth = 0.0
        for position in span:
            size = self._source(position)[1]
            speech = 0 if self._transcript.roles[position] == "tool" else self._transcript.derived(position, _speech)
            speech = min(size, speech)
            worth += _KEPT_OF_SPEECH * speech + _KEPT_OF_TOOL_USE * (size - speech)
        return min(most, max(_SHORTEST_ENTRY, int(worth)))

    def seen_beside(self, chunk: range) -> list[int]:
        """Return the earlier messages that the request for this chunk quotes."""
        return [*self._task_positions(chunk.start), *(position for position, _ in self._overlapping(chunk.start))]

    def _source(self, position: int) -> tuple[str, int]:
        """Return the original, up to a chunk's worth, and its size."""
        return self._transcript.derived(position, _source, self._largest)

    @cached_property
    def _user_words(self) -> UserWords:
        return UserWords(self._transcript)

    def _task_positions(self, before: int) -> list[int]:
        """Return the user's latest messages at the time. Using today's would void summaries that are paid for."""
        words = self._user_words
        spoken = (at for at in words.newest_first(before) if not words.is_routine(at))
        return sorted(islice(spoken, _LATEST_MESSAGES))

    def _task(self, before: int) -> str:
        """Return the user's latest messages before a position, shortened to fit beside a chunk."""
        sources = list(map(self._source, self._task_positions(before)))
        each = share_out(min(_LONGEST_TASK, int(_FOR_THE_TASK * self._largest)), [size for _, size in sources])
        return "\n\n".join(_within(text, each) for text, _ in sources)

    def _before(self, start: int) -> str:
        """Return the overlap that precedes a chunk, as text with its speakers."""
        messages = self._transcript.messages
        return "\n".join(f"{speaker(messages[position])}: {text}" for position, text in self._overlapping(start))

    def _overlapping(self, start: int) -> list[tuple[int, str]]:
        """Return the position and text of the messages before `start` that fit in the overlap."""
        found: list[tuple[int, str]] = []
        room = self._overlap
        for position in reversed(range(self._transcript.start, start)):
            if room <= 0:
                break
            text, size = self._source(position)
            if size > room:
                text = cut_text(text, len(text) * room // size, Pointer())
            found.insert(0, (position, text))
            room -= size
        return found

    def _to_choose_among(self, chunk: range, earlier: Sequence[Placed]) -> list[tuple[str, str]]:
        """Return the ref and excerpt of each user message that the summarizer is asked to judge."""
        tokens = min(_MAX_TOKENS_TO_JUDGE, max(_MIN_TOKENS_TO_JUDGE, int(_FOR_USER_MESSAGES * self._largest)))
        return self._user_words.to_judge(chunk.stop, verdict_of(earlier), self._context.budget, tokens)


def _source(message: BaseMessage, most_tokens: int) -> tuple[str, int]:
    """Return a message's text as the summarizer is shown it, and its size."""
    text = _within(distilled(plain(without_inline_thinking(message)), Pointer()), most_tokens)
    return text, estimate_text(text) + _MESSAGE_FRAMING


def _speech(message: BaseMessage) -> int:
    """Estimate the tokens of a message's own words, without tool calls or reasoning."""
    return estimate_text(text_of(without_inline_thinking(message)))


def _within(text: str, tokens: int) -> str:
    """Shorten a text to about `tokens`."""
    size = estimate_text(text)
    return text if size <= tokens else shorten(text, len(text) * tokens // size, Pointer())


def _newest_within(texts: Sequence[str], tokens: int) -> list[str]:
    """Return the last texts that fit in `tokens` together."""
    kept: list[str] = []
    for text in reversed(texts):
        tokens -= estimate_text(text)
        if tokens < 0:
            break
        kept.insert(0, text)
    return kept


def _rounded_down(tokens: int, setting: int | None = None) -> int:
    """Round down to three significant binary digits, unless the size equals its setting."""
    if tokens == setting:
        return tokens
    unit = 1 << max(0, tokens.bit_length() - 3)
    return tokens - tokens % unit
