"""Defines the ledger: a thread's record of its compactions, and the only thing that decides its view.

- It is stored as plain JSON with a format version, and its size is bounded by the window.
- It names messages by their content, never by position, so an edit or a fork voids only what no longer matches.
- An update holds just the top-level keys that changed, and merging is a dict union.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from lg_compact.core.errors import CompactionError
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.tokens.bill import Bill
from lg_compact.core.tokens.cache_policy import CacheHistory
from lg_compact.core.usage import Usage

VERSION = 3
# Later versions only add fields, and their defaults say what the earlier ones meant.
_READABLE_VERSIONS = (1, 2, 3)
# A merged entry that has seen more single messages than this is taken to have seen everything before it.
_MAX_REFS_SEEN = 32

StoredLedger = dict[str, Any]


class UnreadableLedgerError(CompactionError):
    """The stored ledger is damaged or from a later release. It must not be overwritten."""


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with these fields changed."""
        return self.model_copy(update=changes)


Author = Literal["model", "digest", "none", "operator"]


class Dependencies(_Record):
    """The other messages that a text's writer saw, beside those that it summarizes. Changing any of them voids it."""

    refs: tuple[str, ...] = ()
    """The refs of single earlier messages."""
    hash: str = ""
    """A hash of the whole conversation, up to `ahead` messages past the last that the text summarizes."""
    ahead: int = 0

    @classmethod
    def of_all(cls, transcript: Transcript, end: int, until: int) -> Self:
        """Return the dependency of a text whose messages stop at `end`, and whose writer saw all before `until`."""
        return cls(hash=transcript.span_hash(range(transcript.start, until)), ahead=until - end)

    @classmethod
    def of_group(cls, transcript: Transcript, group: Sequence["Placed"]) -> Self:
        """Return the combined dependencies of entries that are merged into one."""
        whole = span_of(group)
        start, end = whole.start, whole.stop
        refs: list[str] = []
        until = 0
        for span, summary in group:
            if summary.saw is None:  # version 1 did not say, so it may have seen everything
                until = max(until, end)
            elif summary.saw.hash:
                until = max(until, end, span.stop + summary.saw.ahead)
            else:
                refs += [ref for ref in summary.saw.refs if transcript.positions.get(ref, 0) < start]
        if until or len(set(refs)) > _MAX_REFS_SEEN:
            return cls.of_all(transcript, end, max(until, end))
        return cls(refs=tuple(dict.fromkeys(refs)))

    def holds(self, transcript: Transcript, end: int) -> bool:
        """Tell whether all that the writer saw is unchanged. `end` is where the text's own messages stop."""
        if self.hash and self.hash != transcript.span_hash(range(transcript.start, end + self.ahead)):
            return False
        return all(ref in transcript.positions for ref in self.refs)


class Summary(_Record):
    """One entry of the log: the text that replaces, in the view, a run of whole rounds."""

    first: str
    """The fingerprint of the first message."""
    count: int
    hash: str
    tokens: int
    """The estimated size of the originals."""
    text: str
    author: Author
    chunks: int = 1
    provisional: bool = False
    """Made by code while the summarizer was down, and to be written again."""
    refused: bool = False
    """Made by code from messages that the summarizer would not read, and so not to be shown to it."""
    saw: Dependencies | None = None
    """What else its writer saw. None in version 1, which did not record that."""

    in_state: bool = False
    """Whether the summarizer has been asked for a state that covers this entry."""
    state: str = ""
    """How things stood at the end of these rounds. Only the newest entry that has one keeps it."""
    binding: tuple[str, ...] | None = None
    """The refs of the user's messages that the summarizer then held to bind, if it said."""
    finished: tuple[str, ...] = ()
    """The refs of the requests that it held to be done."""

    def span_at(self, transcript: Transcript, start: int) -> range | None:
        """Return the summary's positions if they begin at `start`, or None.

        They must still be the same whole rounds, and all else that its writer saw must be unchanged.
        """
        span = range(start, start + self.count)
        aligned = transcript.round_start(start) == start and transcript.round_start(span.stop) == span.stop
        if not aligned or transcript.span_hash(span) != self.hash:
            return None
        return span if self.saw is None or self.saw.holds(transcript, span.stop) else None

    def find(self, transcript: Transcript, start: int) -> range | None:
        """Return the summary's positions, wherever they now lie from `start` on, or None."""
        with suppress(ValueError):
            while True:
                start = transcript.identities.index(self.first, start)
                span = self.span_at(transcript, start)
                if span:
                    return span
                start += 1
        return None


Placed = tuple[range, Summary]
"""A summary with the positions that it stands for."""


def span_of(entries: Sequence[Placed]) -> range:
    """Return the range from the first position of these entries to the last."""
    first, _ = entries[0]
    last, _ = entries[-1]
    return range(first.start, last.stop)


def end_of_log(transcript: Transcript, placed: Sequence[Placed]) -> int:
    """Return the first position after these log entries, or the conversation's start if there are none."""
    return span_of(placed).stop if placed else transcript.start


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
    page: str = ""
    """The answer of one of our tools, where the tool could not work it out. It is shown for the stored result."""
    pictures: tuple[str, ...] = ()
    """The refs of the messages whose pictures are shown again with this result of `recall`."""

    @property
    def hides_content(self) -> bool:
        """Whether the edit cuts or masks the message, or replaces it with a pointer to a later repeat."""
        return self.chars is not None or self.rule in ("mask", "repeat")


class Notes(_Record):
    """What code carries over from the hidden messages: the index, attachments, the plan, pins and the user's words."""

    covers: str = ""
    """The hash of the messages that it was made from."""
    text: str = ""
    kept: tuple[str, ...] = ()
    """The refs of messages that a strategy asked to keep."""
    pinned: tuple[str, ...] = ()
    """The refs of the hidden messages that were pinned when it was made."""
    saw: Dependencies = Dependencies()


class LastCall(_Record):
    """What the thread's last request was, for the next call to learn from and for the model's own tools."""

    after: str
    """The ref of the newest message in that request."""
    usage: Usage
    page_tokens: int
    """How much `recall` can return without being cut."""
    given: str = ""
    """A hash of the messages that the call was given. Empty before version 3."""
    reproducible: bool = True
    """Whether the ledger still yields the view of that call."""
    tokens_left_out: int = 0
    """An estimate of how much larger the request would have been with the whole transcript in it."""
    follows_compaction: bool = False
    is_entered: bool = False
    """Whether its reply is in the bill."""

    def count_in(self, transcript: Transcript) -> int:
        """Return how many of these messages the call was given, or 0 if any of those has changed since."""
        count = transcript.positions.get(self.after, -1) + 1
        return count if self.given in ("", transcript.given_hash(count)) else 0


class Ledger(_Record):
    """A thread's summaries, notes and edits, which turn its transcript into its view, and its usage so far."""

    summaries: tuple[Summary, ...] = ()
    corrections: tuple[Summary, ...] = ()
    """What an operator has put in place of entries of the log."""
    notes: Notes = Notes()
    edits: Mapping[str, Edit] = Field(default_factory=dict)
    """How each shortened message is shown, by its ref."""
    renamed: Mapping[str, str] = Field(default_factory=dict)
    """The fingerprints of stored messages that the app changed, each with that of what the model was given, or with ""
    if it was left out. Only readers of a stored thread need it, since they cannot run the app's redactor."""
    pins: tuple[str, ...] = ()
    recall_tool: str = ""
    """The name that refs tell the model to call, if it has the tool."""
    scope: str | None = None
    """The `cache_scope` of the last call, which tells `erase` whose cache entries are this thread's."""
    floor: int = 0
    """What the last compaction left, if that was above the target."""
    task_tokens: int = 0
    """The size of the user's task at the last compaction."""
    warned: tuple[str, ...] = ()
    last_call: LastCall | None = None
    cache_history: CacheHistory = CacheHistory()
    bill: Bill = Bill()
    uncompacted_tokens: int = 0
    """The prompt of the last call in the bill, had it held the whole transcript."""

    @classmethod
    def load(cls, stored: Mapping[str, Any] | None) -> Self:
        """Parse a stored ledger. Raises `UnreadableLedgerError` if it is damaged or of an unknown version.

        None or {} gives an empty ledger.
        """
        if not stored:
            return cls()
        if stored.get("version") not in _READABLE_VERSIONS:
            raise UnreadableLedgerError(
                f"This thread's ledger has format version {stored.get('version')!r}, and this release of lg_compact "
                f"reads up to version {VERSION}. Upgrade lg_compact."
            )
        try:
            return cls.model_validate(stored)
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            raise UnreadableLedgerError(f"This thread's ledger is damaged at `{where}`.") from error

    @classmethod
    def load_or_empty(cls, stored: Mapping[str, Any] | None) -> Self:
        """Parse a stored ledger, or return an empty one if it is unreadable. `open_call` gives the warning."""
        try:
            return cls.load(stored)
        except UnreadableLedgerError:
            return cls()

    def dump(self) -> StoredLedger:
        """Return the ledger as plain JSON, with its format version."""
        return {"version": VERSION, **self.model_dump(mode="json")}

    def changes_from(self, old: "Ledger") -> StoredLedger:
        """Return the stored form of only those fields that differ from `old`."""
        changed = {name for name, value in self if value != getattr(old, name)}
        return {"version": VERSION, **self.model_dump(mode="json", include=changed)}

    def shows_the_same(self, other: "Ledger") -> bool:
        """Tell whether both ledgers give the same view."""
        return _VIEW_FIELDS(self) == _VIEW_FIELDS(other)

    def edit_of(self, ref: str) -> Edit:
        """Return a message's edit, or the empty one."""
        return self.edits.get(ref, _UNEDITED)

    def with_edits(self, edits: Mapping[str, Edit]) -> Self:
        """Return a ledger with these edits added, or this very one if they change nothing."""
        changed = {ref: edit for ref, edit in edits.items() if edit != self.edit_of(ref)}
        return self.replace(edits={**self.edits, **changed}) if changed else self

    def with_last_view_lost(self) -> Self:
        """Return the ledger, marked as no longer yielding the view that the last call was sent."""
        if self.last_call is None:
            return self
        return self.replace(last_call=self.last_call.replace(reproducible=False))

    def matches(self, transcript: Transcript) -> bool:
        """Tell whether every summary still stands for the messages that it was made from."""
        return len(self.spans(transcript)) == len(self.summaries)

    def spans(self, transcript: Transcript) -> list[range]:
        """Return each summary's positions, up to the first summary that no longer matches."""
        if id(self.summaries) not in transcript.placements:
            spans, start = [], transcript.start
            for summary in self.summaries:
                span = summary.span_at(transcript, start)
                if not span:
                    break
                spans.append(span)
                start = span.stop
            transcript.placements[id(self.summaries)] = (self.summaries, spans)
        return list(transcript.placements[id(self.summaries)][1])

    def as_known(self, stored: Transcript) -> Transcript:
        """Return a thread's stored messages with the refs and fingerprints that they had after the app's redaction."""
        return stored.as_given(self.renamed) if self.renamed else stored

    def placed(self, transcript: Transcript) -> list[Placed]:
        """Return the summaries that still match, each with its positions."""
        return list(zip(self.spans(transcript), self.summaries, strict=False))

    def placed_corrections(self, transcript: Transcript) -> list[Placed]:
        """Return the corrections whose messages are unchanged."""
        found = ((correction.find(transcript, transcript.start), correction) for correction in self.corrections)
        return [(span, correction) for span, correction in found if span]

    def with_summaries(self, placed: Iterable[Placed]) -> Self:
        """Return a copy of the ledger whose summaries are these."""
        return self.replace(summaries=tuple(summary for _, summary in placed))

    def hidden(self, transcript: Transcript) -> range:
        """Return the positions that are out of view."""
        spans = self.spans(transcript)
        return range(transcript.start, spans[-1].stop if spans else transcript.start)


_UNEDITED = Edit()
_VIEW_FIELDS = attrgetter("summaries", "corrections", "notes", "edits", "pins", "recall_tool")


def merge_ledger(stored: StoredLedger | None, update: StoredLedger | None) -> StoredLedger:
    """Merge an update's top-level keys into a stored ledger. This is the state's reducer."""
    return {**(stored or {}), **(update or {})}


def merge_ledger_updates(stored: StoredLedger | None, updates: Iterable[StoredLedger | None]) -> StoredLedger:
    """Merge a batch of updates in order. This is the delta channel's reducer."""
    for update in updates:
        stored = merge_ledger(stored, update)
    return stored or {}
