"""The conversation, with a fingerprint and a ref for each message and the places where a cut may fall.

- A fingerprint follows from a message's content alone. Ids play no part, since some histories have none.
- A ref is short, unique in its transcript, and does not change when messages are appended.
- A round is an assistant message with its tool results, or a run of user messages.
- Slash commands and their answers are not part of the conversation, and have no position here.
"""

import hashlib
import json
import operator
import weakref
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile
from typing import Any, Self

from langchain_core.messages import BaseMessage

from lg_compact.core.errors import CompactionError
from lg_compact.core.history.messages import calls_of, role_of, tool_behind

COMMAND_REPLY = "lg_compact_command"
"""The `response_metadata` key that marks the answer to a slash command."""


def content_hash(*parts: str) -> str:
    """A content address for these texts."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(f"{len(part)}:".encode())
        hasher.update(part.encode(errors="replace"))
    return hasher.hexdigest()


def fingerprint(message: BaseMessage) -> str:
    def canonical(value: object) -> str:
        try:
            return value if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)
        except RecursionError:
            raise CompactionError(
                f"The {role_of(message)} message with id {message.id!r} holds objects nested too deep for Python "
                "to store or send. Remove it, or pass that content as a string."
            ) from None

    calls = [canonical([call["id"], call["name"], call["args"]]) for call in calls_of(message)]
    return content_hash(role_of(message), canonical(message.content), getattr(message, "tool_call_id", ""), *calls)[:16]


@dataclass(frozen=True)
class Transcript:
    """An immutable reading of a message list. Build it with `of`."""

    messages: list[BaseMessage] = field(default_factory=list)
    fingerprints: list[str] = field(default_factory=list)
    refs: list[str] = field(default_factory=list)
    roles: list[str] = field(default_factory=list)
    sources: list[int] = field(default_factory=list)
    """Each message's index in the list that was read."""
    positions: dict[str, int] = field(default_factory=dict)
    """By ref."""
    round_starts: list[int] = field(default_factory=list)
    memo: dict[Any, Any] = field(default_factory=dict)
    """For values derived from these messages. Later readings of the same list share it."""
    placements: dict[int, tuple[object, list[range]]] = field(default_factory=dict, init=False)
    """Where the summaries of a ledger lie in this reading, which a step asks many times."""
    _span_hashes: dict[range, str] = field(default_factory=dict)

    @classmethod
    def of(cls, messages: Sequence[BaseMessage]) -> "Transcript":
        """Read the messages, hashing only those that the last reading of the same list did not have."""
        if not messages:
            return cls()
        first, contents = messages[0], list(map(operator.attrgetter("content"), messages))
        # The first message is always read anew, into a copy: holding the original would keep its reading for ever.
        held = list(messages)
        held[0] = first.model_copy()
        known, unchanged = cls(), 0
        if last := _readings.get(id(first)):
            known, unchanged = last.transcript, last.unchanged_in(held, contents)
        else:
            weakref.finalize(first, _readings.pop, id(first), None)
        transcript = known._extended(held, unchanged)
        _readings[id(first)] = _Reading(held, contents, transcript)
        return transcript

    def _extended(self, messages: list[BaseMessage], unchanged: int) -> Self:
        # One back, because a user message turns out to be a command only when its answer follows.
        resume = max(0, unchanged - 1)
        kept = bisect_left(self.sources, resume)
        new = replace(
            self,
            messages=self.messages[:kept],
            fingerprints=self.fingerprints[:kept],
            refs=self.refs[:kept],
            roles=self.roles[:kept],
            sources=self.sources[:kept],
            positions=self.positions.copy(),
            round_starts=self.round_starts[: bisect_left(self.round_starts, kept)],
            _span_hashes={span: known for span, known in self._span_hashes.copy().items() if span.stop <= kept},
        )
        for ref in self.refs[kept:]:
            del new.positions[ref]
        for source in range(resume, len(messages)):
            if not _is_command(messages, source):
                reusable = source < unchanged and self.sources[kept : kept + 1] == [source]
                new._append(messages[source], source, self.fingerprints[kept] if reusable else None)
        return new

    def _append(self, message: BaseMessage, source: int, known_fingerprint: str | None) -> None:
        role, own = role_of(message), known_fingerprint or fingerprint(message)
        seed = own
        while (ref := f"m{seed[:6]}") in self.positions:
            seed = content_hash(seed, self.refs[-1])
        opens_turn = role == "user" and self.roles[-1:] != ["user"]
        if role == "assistant" or opens_turn or (role == "tool" and not self.round_starts):
            self.round_starts.append(len(self))
        self.positions[ref] = len(self)
        self.messages.append(message)
        self.fingerprints.append(own)
        self.refs.append(ref)
        self.roles.append(role)
        self.sources.append(source)

    def named_as(self, stored: "Transcript") -> Self:
        """With the refs that the same messages have in `stored`, where `recall` will look for them."""
        by_id = {message.id: ref for message, ref in zip(stored.messages, stored.refs, strict=True) if message.id}
        refs = [by_id.pop(message.id or "", ref) for message, ref in zip(self.messages, self.refs, strict=True)]
        positions = {ref: position for position, ref in enumerate(refs)}
        return replace(self, refs=refs, positions=positions) if len(positions) == len(refs) else self

    def __len__(self) -> int:
        return len(self.messages)

    @property
    def start(self) -> int:
        """Where the conversation begins, after any leading system messages."""
        return self.round_starts[0] if self.round_starts else len(self)

    def round_start(self, position: int) -> int:
        """The nearest place at or before `position` where a cut may fall."""
        if position >= len(self.messages) or not self.round_starts:
            return len(self.messages)
        return self.round_starts[max(0, bisect_right(self.round_starts, position) - 1)]

    def rounds(self, start: int, stop: int) -> list[range]:
        starts = self.round_starts[bisect_left(self.round_starts, start) : bisect_left(self.round_starts, stop)]
        return list(map(range, starts, [*starts[1:], stop]))

    def last(self, role: str, before: int | None = None) -> int | None:
        """The position of the newest message in this role."""
        stop = len(self) if before is None else min(before, len(self))
        try:
            return stop - 1 - operator.indexOf(islice(reversed(self.roles), len(self) - stop, None), role)
        except ValueError:
            return None

    def request(self, before: int | None = None) -> range:
        """The user's request in force at a position: the newest run of user messages before it."""
        last = self.last("user", before)
        return range(0) if last is None else range(self.round_start(last), last + 1)

    def tool_at(self, position: int) -> str:
        """The tool that gave the result at this position, if it is a result."""
        if self.roles[position] != "tool":
            return ""
        return tool_behind(self.messages[position], calls_of(self.messages[self.round_start(position)]))

    def span_hash(self, span: range) -> str:
        if span not in self._span_hashes:
            self._span_hashes[span] = content_hash("".join(self.fingerprints[span.start : span.stop]))[:16]
        return self._span_hashes[span]

    def span_ref(self, span: range) -> str:
        """A ref for several messages: that of the first, and how many they are."""
        return f"{self.refs[span.start]}+{len(span)}"


@dataclass(frozen=True)
class _Reading:
    messages: list[BaseMessage]
    contents: list[object]
    transcript: Transcript

    def unchanged_in(self, messages: list[BaseMessage], contents: list[object]) -> int:
        """How many of the first messages are the very same objects, with the same content."""
        length = min(len(messages), len(self.messages))
        # The usual case, at a third of the cost. This is the one part of a step that reads the whole transcript.
        if all(map(operator.is_, messages[1:], self.messages[1:])) and contents[:length] == self.contents[:length]:
            return length
        same = (
            (at == 0 or messages[at] is self.messages[at]) and contents[at] is self.contents[at] for at in range(length)
        )
        return sum(takewhile(bool, same))


# By the identity of a list's first message, and only for as long as that message lives.
_readings: dict[int, _Reading] = {}


def _is_command(messages: list[BaseMessage], index: int) -> bool:
    pair = messages[index : index + (2 if role_of(messages[index]) == "user" else 1)]
    return COMMAND_REPLY in pair[-1].response_metadata
