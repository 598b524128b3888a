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

_MARKUP_TOKENS = 12
# An entry's length follows what its chunk holds. Most of what people say is worth a note; of a command and its
# output, only the outcome is.
_KEPT_OF_SPEECH, _KEPT_OF_TOOL_USE = 0.2, 0.05
_MIN_ENTRY_TOKENS = 64
# What stands beside a chunk in its request, as shares of the largest chunk. `Summarizer.capacity` leaves room for it.
_TASK_SHARE, _USER_MESSAGES_SHARE, _ENTRIES_SHARE = 0.1, 0.06, 0.25
# The upper bound is for scripts that put no space between words.
_MIN_TOKENS_PER_WORD, _MAX_TOKENS_PER_WORD = 1.5, 3
_MAX_TASK_TOKENS = 2000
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
            size = sum(self._text_and_tokens(position)[1] for position in positions)
            if filled + size > self.size:
                chunks.append(positions)
                filled = size
            else:
                chunks[-1] = range(chunks[-1].start, positions.stop)
                filled += size
        return chunks

    def request(self, chunk: range) -> SummaryRequest:
        """Build the request to summarize one chunk."""
        messages = self._transcript.messages
        return SummaryRequest(
            sources=tuple((speaker(messages[position]), self._text_and_tokens(position)[0]) for position in chunk),
            task=self._task_text(chunk.start),
            tokens=self._tokens_to_ask_for(chunk),
            overlap=self._overlap_text(chunk.start),
            focus=self._focus,
            lineage=content_hash("".join(self._transcript.fingerprints[self._transcript.start : chunk.stop])),
        )

    def with_state(
        self, request: SummaryRequest, chunk: range, earlier: Sequence[Placed], corrections: Sequence[str]
    ) -> SummaryRequest:
        """Extend a request so that it also asks for the state after the chunk. `earlier` is the log before it."""
        previous = ""
        entries: list[str] = []
        for _, summary in earlier:
            if summary.in_state:
                previous, entries = summary.state or previous, []
            elif summary.author == "model":
                entries.append(summary.text)
        entries = _newest_within(
            [*entries, *(f"Correction: {text}" for text in corrections)], int(_ENTRIES_SHARE * self._largest)
        )
        user_messages = self._messages_to_judge(chunk, earlier)
        return replace(request, state=StateRequest(self._state_tokens, previous, entries, user_messages))

    def merge_request(self, summaries: Sequence[Summary], tokens: int) -> SummaryRequest:
        """Build the request to merge these entries into one of about `tokens`."""
        sources = tuple((summary.author, summary.text) for summary in summaries if summary.text)
        text = " ".join(text for _, text in sources)
        density = round(estimate_text(text) / max(1, len(text.split())), 1)
        density = min(max(density, _MIN_TOKENS_PER_WORD), _MAX_TOKENS_PER_WORD)
        return SummaryRequest(sources, "", _rounded_down(tokens), density, focus=self._focus, is_merge=True)

    def _tokens_to_ask_for(self, span: range) -> int:
        """Return how many tokens to ask for in a span's summary. Speech earns more than tool calls and results."""
        worth = 0.0
        for position in span:
            size = self._text_and_tokens(position)[1]
            speech = (
                0 if self._transcript.roles[position] == "tool" else self._transcript.derived(position, _speech_tokens)
            )
            speech = min(size, speech)
            worth += _KEPT_OF_SPEECH * speech + _KEPT_OF_TOOL_USE * (size - speech)
        return min(self._summary_tokens, max(_MIN_ENTRY_TOKENS, int(worth)))

    def quoted_context(self, chunk: range) -> list[int]:
        """Return the positions of the earlier messages that this chunk's request quotes: the task and the overlap."""
        return [*self._task_positions(chunk.start), *(position for position, _ in self._overlap_messages(chunk.start))]

    def _text_and_tokens(self, position: int) -> tuple[str, int]:
        """Return a message's text for the summarizer, cut to one chunk at most, and its estimated tokens."""
        return self._transcript.derived(position, _text_for_summarizer, self._largest)

    @cached_property
    def _user_words(self) -> UserWords:
        return UserWords(self._transcript)

    def _task_positions(self, before: int) -> list[int]:
        """Return the positions of the user's latest messages before a position, except repeats and routine ones.

        Later messages would change the request, and so miss the cache of summaries that are already paid for.
        """
        words = self._user_words
        spoken = (at for at in words.newest_first(before) if not words.is_routine(at))
        return sorted(islice(spoken, _LATEST_MESSAGES))

    def _task_text(self, before: int) -> str:
        """Return the user's latest messages before a position, shortened to fit beside a chunk."""
        sources = list(map(self._text_and_tokens, self._task_positions(before)))
        each = share_out(min(_MAX_TASK_TOKENS, int(_TASK_SHARE * self._largest)), [size for _, size in sources])
        return "\n\n".join(_shorten_to_tokens(text, each) for text, _ in sources)

    def _overlap_text(self, start: int) -> str:
        """Return the overlap that precedes a chunk, as text with its speakers."""
        messages = self._transcript.messages
        return "\n".join(f"{speaker(messages[position])}: {text}" for position, text in self._overlap_messages(start))

    def _overlap_messages(self, start: int) -> list[tuple[int, str]]:
        """Return the position and text of the messages before `start` that fit in the overlap.

        The earliest of them may be cut to fit.
        """
        found: list[tuple[int, str]] = []
        room = self._overlap
        for position in reversed(range(self._transcript.start, start)):
            if room <= 0:
                break
            text, size = self._text_and_tokens(position)
            if size > room:
                text = cut_text(text, len(text) * room // size, Pointer())
            found.insert(0, (position, text))
            room -= size
        return found

    def _messages_to_judge(self, chunk: range, earlier: Sequence[Placed]) -> list[tuple[str, str]]:
        """Return the ref and excerpt of each user message that the summarizer is asked to judge."""
        tokens = min(_MAX_TOKENS_TO_JUDGE, max(_MIN_TOKENS_TO_JUDGE, int(_USER_MESSAGES_SHARE * self._largest)))
        return self._user_words.to_judge(chunk.stop, verdict_of(earlier), self._context.budget, tokens)


def _text_for_summarizer(message: BaseMessage, most_tokens: int) -> tuple[str, int]:
    """Return a message's text without reasoning or bulky fields, cut to `most_tokens`, and its estimated tokens."""
    text = _shorten_to_tokens(distilled(plain(without_inline_thinking(message)), Pointer()), most_tokens)
    return text, estimate_text(text) + _MARKUP_TOKENS


def _speech_tokens(message: BaseMessage) -> int:
    """Estimate the tokens of a message's own words, without tool calls or reasoning."""
    return estimate_text(text_of(without_inline_thinking(message)))


def _shorten_to_tokens(text: str, tokens: int) -> str:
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
    """Round a size down to three significant binary digits, unless it equals the `setting` that it comes from."""
    if tokens == setting:
        return tokens
    unit = 1 << max(0, tokens.bit_length() - 3)
    return tokens - tokens % unit
