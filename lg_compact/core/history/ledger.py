"""What a thread remembers of its compactions, and the only thing that decides its view.

- It is stored as plain JSON with a format version, and its size is bounded by the window.
- It names messages by their content, never by position, so an edit or a fork voids only what no longer matches.
- An update holds just the top-level keys that changed, and merging is a dict union.
"""

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from lg_compact.core.errors import CompactionError
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.usage import Usage

VERSION = 1

StoredLedger = dict[str, Any]


class UnreadableLedgerError(CompactionError):
    """The stored ledger must be left as it is."""


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Summary(_Record):
    """What stands in the view for a run of whole rounds."""

    first: str
    """The fingerprint of the first message."""
    count: int
    hash: str
    tokens: int
    """The estimated size of the originals."""
    text: str
    author: Literal["model", "digest", "none"]
    chunks: int = 1
    provisional: bool = False
    """Made by code while the summarizer was down, and to be written again."""

    def span_at(self, transcript: Transcript, start: int) -> range | None:
        """Its messages, if they begin at `start` and are still the same whole rounds."""
        span = range(start, start + self.count)
        aligned = transcript.round_start(start) == start and transcript.round_start(span.stop) == span.stop
        return span if aligned and transcript.span_hash(span) == self.hash else None


Placed = tuple[range, Summary]
"""A summary with the positions that it stands for."""


class Edit(_Record):
    """How one message that is still in view is shown."""

    chars: int | None = None
    """Cut to this many characters."""
    rule: Literal["distil", "clean", "mask", "repeat"] | None = None
    same_as: str = ""
    """With `repeat`: the ref of a later, identical result."""
    no_reasoning: bool = False
    no_media: bool = False
    recalled: str = ""
    """Passages attached to a user message."""

    @property
    def hides_content(self) -> bool:
        return self.chars is not None or self.rule in ("mask", "repeat")


class Notes(_Record):
    """What code carries over from the hidden messages: pins, the user's words, attachments and the index."""

    covers: str = ""
    """The hash of the messages that it was made from."""
    text: str = ""
    kept: tuple[str, ...] = ()
    """The refs of messages that a strategy asked to keep."""


class LastCall(_Record):
    after: str
    """The ref of the newest message in that request."""
    usage: Usage
    page_tokens: int
    """How much `recall` can return without being cut."""
    overhead: int = 0
    """Tokens that were added to the request after it left us."""
    reproducible: bool = True
    """Whether the ledger still yields the view of that call."""


class Ledger(_Record):
    summaries: tuple[Summary, ...] = ()
    notes: Notes = Notes()
    edits: Mapping[str, Edit] = {}
    """By ref."""
    pins: tuple[str, ...] = ()
    recall_tool: str = ""
    """The name that refs tell the model to call, if it has the tool."""
    floor: int = 0
    """What the last compaction left, if that was above the target."""
    warned: tuple[str, ...] = ()
    last_call: LastCall | None = None

    @classmethod
    def load(cls, stored: Mapping[str, Any] | None) -> Self:
        if not stored:
            return cls()
        if stored.get("version") != VERSION:
            raise UnreadableLedgerError(
                f"This thread's ledger has format version {stored.get('version')!r}, and this release of lg_compact "
                f"reads version {VERSION}. Upgrade lg_compact."
            )
        try:
            return cls.model_validate(stored)
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            raise UnreadableLedgerError(f"This thread's ledger is damaged at `{where}`.") from error

    def dump(self) -> StoredLedger:
        return {"version": VERSION, **self.model_dump(mode="json")}

    def changes_from(self, old: "Ledger") -> StoredLedger:
        changed = {name for name, value in self if value != getattr(old, name)}
        return {"version": VERSION, **self.model_dump(mode="json", include=changed)}

    def shows_the_same(self, other: "Ledger") -> bool:
        return _SHOWN(self) == _SHOWN(other)

    def edit_of(self, ref: str) -> Edit:
        return self.edits.get(ref, _UNEDITED)

    def with_edits(self, edits: Mapping[str, Edit]) -> Self:
        changed = {ref: edit for ref, edit in edits.items() if edit != self.edit_of(ref)}
        return self.but(edits={**self.edits, **changed}) if changed else self

    def spans(self, transcript: Transcript) -> list[range]:
        """Where the summaries lie, up to the first that no longer matches."""
        spans, start = [], transcript.start
        for summary in self.summaries:
            if not (span := summary.span_at(transcript, start)):
                break
            spans.append(span)
            start = span.stop
        return spans

    def placed(self, transcript: Transcript) -> list[Placed]:
        """The summaries that are in the view."""
        return list(zip(self.spans(transcript), self.summaries, strict=False))

    def with_summaries(self, placed: Iterable[Placed]) -> Self:
        return self.but(summaries=tuple(summary for _, summary in placed))

    def hidden(self, transcript: Transcript) -> range:
        """The positions that are out of view."""
        spans = self.spans(transcript)
        return range(transcript.start, spans[-1].stop if spans else transcript.start)


_UNEDITED = Edit()
_SHOWN = attrgetter("summaries", "notes", "edits", "pins", "recall_tool")


def merge_ledger(stored: StoredLedger | None, update: StoredLedger | None) -> StoredLedger:
    return {**(stored or {}), **(update or {})}


def merge_ledger_updates(stored: StoredLedger | None, updates: Iterable[StoredLedger | None]) -> StoredLedger:
    for update in updates:
        stored = merge_ledger(stored, update)
    return stored or {}
