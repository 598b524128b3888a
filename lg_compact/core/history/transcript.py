"""Indexes a conversation: a fingerprint and a ref for each message, and the places where a cut may fall.

- A fingerprint follows from a message's content alone. Ids play no part, since some histories have none.
- A ref is short, unique in its transcript, and does not change when messages are appended.
- A round is an assistant message with its tool results, or a run of user messages.
- Slash commands and their answers are not part of the conversation, and have no position here.
"""

import hashlib
import json
import operator
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from langchain_core.messages import BaseMessage

from lg_compact.core.errors import CompactionError
from lg_compact.core.history.messages import blocks_of, calls_of, is_provider_compaction, role_of, tool_behind

COMMAND_REPLY = "lg_compact_command"
"""The `response_metadata` key that marks the answer to a slash command."""
PIN = "lg_compact_pin"
"""The `response_metadata` key that marks a pinned message."""

COMMAND_NAME = re.compile(r"/(?:compact|compress|usage|context-stats)", re.IGNORECASE)

_HASH_CHARS = 16

P = ParamSpec("P")
T = TypeVar("T")


def content_hash(*parts: str) -> str:
    """Return the SHA-256 of these texts, in hexadecimal."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(f"{len(part)}:".encode())
        hasher.update(part.encode(errors="replace"))
    return hasher.hexdigest()


def fingerprint(message: BaseMessage) -> str:
    """Return a short hash of a message's role, content and tool calls, which is the same in every process.

    Raises `CompactionError` if the content is nested too deep to serialize.
    """

    def canonical(value: object) -> str:
        """Return a string as it is, and any other value as JSON with sorted keys."""
        try:
            return value if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)
        except RecursionError:
            raise CompactionError(
                f"The {role_of(message)} message with id {message.id!r} holds objects nested too deep for Python "
                "to store or send. Remove it, or pass that content as a string."
            ) from None

    calls = [canonical([call["id"], call["name"], call["args"]]) for call in calls_of(message)]
    answers = getattr(message, "tool_call_id", "")
    return content_hash(role_of(message), canonical(message.content), answers, *calls)[:_HASH_CHARS]


def _empty_int_array() -> "array[int]":
    """Return an empty array. Each call copies these, and an array is copied far faster than a list."""
    return array("l")


@dataclass(frozen=True)
class Transcript:
    """An immutable, indexed message list. Build it with `of`, or get it from a `TranscriptCache`."""

    messages: list[BaseMessage] = field(default_factory=list)
    fingerprints: list[str] = field(default_factory=list)
    identities: list[str] = field(default_factory=list)
    """What the ledger knows each message by: its fingerprint, from before the app cleared it for room."""
    refs: list[str] = field(default_factory=list)
    roles: list[str] = field(default_factory=list)
    sources: "array[int]" = field(default_factory=_empty_int_array)
    """Each message's index in the list that was read."""
    positions: dict[str, int] = field(default_factory=dict)
    """Each message's position, by its ref."""
    round_starts: "array[int]" = field(default_factory=_empty_int_array)
    pinned: list[int] = field(default_factory=list)
    provider_summaries: list[int] = field(default_factory=list)
    """The messages that hold a provider's own compaction block."""
    asides: Mapping[int, Sequence[BaseMessage]] = field(default_factory=dict)
    """The messages that the app added for this one call, by the position that it stands before."""
    sent_as: Mapping[int, BaseMessage] = field(default_factory=dict)
    """The messages to which the app has added text for this one call, as it gave them."""
    is_redacted: bool = False
    """Whether the app has changed or left out any stored message."""
    placements: dict[int, tuple[object, list[range]]] = field(default_factory=dict)
    """A cache of `Ledger.spans`, by the `id` of the summaries. They are held too, so that the id is not reused."""
    _running_hashes: bytearray = field(default_factory=bytearray)
    """For each message, a hash of the conversation up to it. In one piece, they are copied at no cost."""
    _derived: list[dict[Hashable, Any]] = field(default_factory=list)
    _span_hashes: dict[range, str] = field(default_factory=dict)
    _inherited_hashes: dict[range, str] = field(default_factory=dict)
    """The span hashes that the previous transcript computed. One that is not used again is dropped."""

    @classmethod
    def of(cls, messages: Sequence[BaseMessage]) -> Self:
        """Index a list of messages from scratch."""
        return cls().continued(messages, unchanged=0)

    def continued(self, messages: Sequence[BaseMessage], unchanged: int) -> Self:
        """Return the transcript of `messages`, reusing this one's work for the first `unchanged` of them."""
        kept = bisect_left(self.sources, unchanged)
        # A user message turns out to be a command only when its answer follows.
        if kept and self.sources[kept - 1] == unchanged - 1 and _is_command_or_reply(messages, unchanged - 1):
            kept -= 1
        sources, fingerprints = self.sources[:kept], self.fingerprints[:kept]
        has_no_commands = not sources or sources[-1] == kept - 1
        kept_messages = list(islice(messages, kept) if has_no_commands else map(messages.__getitem__, sources))
        new = type(self)(
            messages=kept_messages,
            fingerprints=fingerprints,
            identities=fingerprints,
            refs=self.refs[:kept],
            roles=self.roles[:kept],
            sources=sources,
            positions=self.positions.copy(),
            round_starts=self.round_starts[: bisect_left(self.round_starts, kept)],
            pinned=self.pinned[: bisect_left(self.pinned, kept)],
            provider_summaries=self.provider_summaries[: bisect_left(self.provider_summaries, kept)],
            _running_hashes=self._running_hashes[: _HASH_CHARS * kept],
            _derived=self._derived[:kept],
            _inherited_hashes={span: known for span, known in self._span_hashes.copy().items() if span.stop <= kept},
        )
        for ref in self.refs[kept:]:
            del new.positions[ref]
        for source in range(sources[-1] + 1 if sources else 0, len(messages)):
            if not _is_command_or_reply(messages, source):
                new._append(messages[source], source, fingerprint(messages[source]))
        return new

    def _append(self, message: BaseMessage, source: int, own: str) -> None:
        """Index one more message. `source` is its index in the list that was read, and `own` its fingerprint."""
        role, seed = role_of(message), own
        # A repeated message, or one whose short hash is taken, gets its ref from the message before it too.
        while f"m{seed[:6]}" in self.positions:
            seed = content_hash(seed, self.refs[-1])
        ref = f"m{seed[:6]}"
        opens_turn = role == "user" and self.roles[-1:] != ["user"]
        if role == "assistant" or opens_turn or (role == "tool" and not self.round_starts):
            self.round_starts.append(len(self))
        if PIN in message.response_metadata:
            self.pinned.append(len(self))
        if any(map(is_provider_compaction, blocks_of(message))):
            self.provider_summaries.append(len(self))
        self.positions[ref] = len(self)
        running = content_hash(self.given_hash(len(self)), own)[:_HASH_CHARS]
        self._running_hashes.extend(running.encode())
        self.messages.append(message)
        self.fingerprints.append(own)
        self.refs.append(ref)
        self.roles.append(role)
        self.sources.append(source)
        self._derived.append({})

    def known_as(self, refs: list[str], identities: list[str]) -> Self:
        """Return a copy in which the same messages have other refs, and other fingerprints in the ledger."""
        positions = {ref: position for position, ref in enumerate(refs)}
        unknown: dict[str, Any] = {"placements": {}, "_span_hashes": {}, "_inherited_hashes": {}}
        return replace(self, refs=refs, identities=identities, positions=positions, **unknown)

    def as_given(self, renamed: Mapping[str, str]) -> Self:
        """Return the stored messages with the fingerprints and refs that they had after the app's redaction.

        Those that the app left out are dropped. `renamed` is `Ledger.renamed`.
        """
        given = type(self)()
        for message, source, own in zip(self.messages, self.sources, self.fingerprints, strict=True):
            if renamed.get(own, own):
                given._append(message, source, renamed.get(own, own))
        return replace(given, identities=given.fingerprints)

    def without_results_of(self, tool: str) -> Self:
        """Return the transcript with the results of `tool` blanked.

        It is used on `recall`, whose pages would otherwise outlast an edit of the messages that they quote.
        """
        messages, derived = list(self.messages), list(self._derived)
        for position in self.results_of(tool, self.start):
            messages[position] = messages[position].model_copy(update={"content": "[earlier messages, read again]"})
            derived[position] = {}
        return replace(self, messages=messages, _derived=derived)

    def results_of(self, tool: str, start: int) -> list[int]:
        """Return the positions of a tool's results, from `start` on."""
        return [position for position in range(start, len(self)) if tool and self.tool_at(position) == tool]

    def derived(
        self, position: int, derive: Callable[Concatenate[BaseMessage, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Return `derive(message, ...)` for one position, memoized while the thread is cached. It must be pure."""
        known, key = self._derived[position], (derive, args, *kwargs.items())
        if key not in known:
            known[key] = derive(self.messages[position], *args, **kwargs)
        value: T = known[key]
        return value

    def __len__(self) -> int:
        return len(self.refs)

    @property
    def start(self) -> int:
        """Where the conversation begins, after any leading system messages."""
        return self.round_starts[0] if self.round_starts else len(self)

    def round_start(self, position: int) -> int:
        """Return the first position of the round that holds `position`, or the length if that is past the end."""
        if position >= len(self) or not self.round_starts:
            return len(self)
        return self.round_starts[max(0, bisect_right(self.round_starts, position) - 1)]

    def rounds(self, start: int, stop: int) -> list[range]:
        """Return the positions of each round that begins between `start` and `stop`."""
        starts = self.round_starts[bisect_left(self.round_starts, start) : bisect_left(self.round_starts, stop)]
        return list(map(range, starts, [*starts[1:], stop]))

    def last(self, role: str, before: int | None = None) -> int | None:
        """Return the position of the newest message in this role, or the newest before `before`, or None."""
        stop = len(self) if before is None else min(before, len(self))
        backwards = islice(reversed(self.roles), len(self) - stop, None)
        try:
            return stop - 1 - operator.indexOf(backwards, role)
        except ValueError:
            return None

    def request(self, before: int | None = None) -> range:
        """Return the positions of the newest run of user messages, before `before` if given. It may be empty."""
        last = self.last("user", before)
        return range(0) if last is None else range(self.round_start(last), last + 1)

    def provider_start(self, before: int | None = None) -> int:
        """Return where the provider begins to read: at the round of its newest compaction block, or else at 0."""
        count = bisect_left(self.provider_summaries, len(self) if before is None else before)
        return self.round_start(self.provider_summaries[count - 1]) if count else 0

    def tool_at(self, position: int) -> str:
        """Return the name of the tool that gave the result at this position, or "" if it is no result."""
        if self.roles[position] != "tool":
            return ""
        return tool_behind(self.messages[position], calls_of(self.messages[self.round_start(position)]))

    def span_hash(self, span: range) -> str:
        """Return a hash of these messages' identities."""
        known = self._span_hashes.get(span) or self._inherited_hashes.get(span)
        if known is None:
            known = content_hash("".join(self.identities[span.start : span.stop]))[:_HASH_CHARS]
        self._span_hashes[span] = known
        return known

    def given_hash(self, stop: int) -> str:
        """Return a hash of the conversation before `stop`, exactly as it was given, or "" if that is empty."""
        return self._running_hashes[_HASH_CHARS * (stop - 1) : _HASH_CHARS * stop].decode() if stop > self.start else ""

    def span_ref(self, span: range) -> str:
        """Return a ref for several messages: that of the first, and how many they are."""
        return f"{self.refs[span.start]}+{len(span)}"


def _is_command_or_reply(messages: Sequence[BaseMessage], index: int) -> bool:
    """Tell whether a message is an answered slash command, or such an answer."""
    is_user = role_of(messages[index]) == "user"
    pair = messages[index : index + (2 if is_user else 1)]
    if COMMAND_REPLY not in pair[-1].response_metadata:
        return False
    # If a command was removed and its answer left, what the user said before it now stands in its place.
    return not is_user or bool(COMMAND_NAME.search(messages[index].text))
