"""Every view of a replay, in little room.

Between compactions each view extends the one before, so a run of them is kept once and a step is a length into it.
A message shown whole is just its position, and any other text is kept once however often it appears.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from lg_compact.core.history.ledger import Ledger, StoredLedger
from lg_compact.core.history.messages import plain, reasoning_of, speaker
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.view import record

Entry = int | dict[str, Any]
"""A position, or `by`, `parts` and the position that it stands for, `of`."""


def readable(message: BaseMessage) -> str:
    reasoning = reasoning_of(message)
    return "\n".join(filter(None, (reasoning and f"[reasoning]\n{reasoning}\n[end of reasoning]", plain(message))))


class Views:
    """For a transcript whose message ids are their positions."""

    def __init__(self, transcript: Transcript) -> None:
        self.runs: list[list[Entry]] = []
        self.texts: dict[str, int] = {}
        self._transcript = transcript
        self._last: Sequence[BaseMessage] = []

    def add(self, view: Sequence[BaseMessage], ledger: StoredLedger) -> tuple[int, int]:
        """The run that holds this view, and its length."""
        if not self.runs or view[: len(self._last)] != self._last:
            self.runs.append([])
        run, self._last = self.runs[-1], view
        run += [self._entry(message, ledger) for message in view[len(run) :]]
        return len(self.runs) - 1, len(view)

    def _entry(self, message: BaseMessage, ledger: StoredLedger) -> Entry:
        position, text = int(message.id) if message.id and message.id.isdecimal() else None, readable(message)
        if position is not None and text == readable(self._transcript.messages[position]):
            return position
        parts = self._parts(text, Ledger.load(ledger)) if message.type == "human" else [[self._number(text)]]
        return {"by": speaker(message), "of": position, "parts": list(parts)}

    def _parts(self, text: str, ledger: Ledger) -> Iterator[list[int]]:
        """The text in pieces, each with the span of its originals if it is a summary."""
        start = self._transcript.start
        for summary in ledger.summaries:
            span = range(start, start := start + summary.count)
            if span.stop > len(self._transcript):
                break
            before, found, after = text.partition(record(summary, self._transcript.span_ref(span)))
            if found:
                yield [self._number(before)]
                yield [self._number(found), span.start, span.stop]
                text = after
        yield [self._number(text)]

    def _number(self, text: str) -> int:
        return self.texts.setdefault(text, len(self.texts))
