"""Caches transcripts between calls. It only saves time, so it may forget anything at any moment.

An entry holds a thread's last reading, and a private copy of the messages' fields. The next call compares its messages
with that copy, and reads only from the first difference on. Comparing is far cheaper than hashing, and it goes by
value: it notices an edit in place, and it recognises a thread that a checkpointer has loaded anew. It also makes a
wrong key harmless.
"""

import operator
import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import compress, count, islice
from typing import Any

from cachetools import TTLCache
from langchain_core.messages import BaseMessage

from lg_compact.core.history.memo import content_key
from lg_compact.core.history.messages import role_of
from lg_compact.core.history.transcript import Transcript

# Some twenty threads of a million tokens. Past it the least recently used go first.
_MAX_CHARS = 100_000_000
# Each entry and each message counts for at least this much, which bounds their numbers too.
_CHARS_PER_ENTRY, _CHARS_PER_MESSAGE = 200_000, 500
# Nothing says when a thread has finished. One that has been quiet for this long is read afresh if it comes back.
_QUIET_SECONDS = 900
_MAX_DEPTH = 50
# As `vars`, but quicker: this runs for every message at every call.
_FIELDS = operator.attrgetter("__dict__")


class _Anything:
    """A placeholder that equals every value, for a field that the comparison must ignore."""

    def __eq__(self, other: object) -> bool:
        return True


_ANYTHING = _Anything()
# Most fields are empty, and one object for all of them stays in the processor's cache.
_EMPTY_LIST: list[object] = []
_EMPTY_DICT: dict[str, object] = {}


@dataclass(frozen=True)
class _Entry:
    reading: Transcript
    """The last transcript, without its messages, which belong to the caller."""
    copies: list[dict[str, Any]]
    """A copy of each message's fields."""
    chars: int


class TranscriptCache:
    """Builds transcripts, and hashes only the messages that have changed since the last call."""

    def __init__(self) -> None:
        self._entries: TTLCache[Hashable, _Entry] = TTLCache(_MAX_CHARS, _QUIET_SECONDS, getsizeof=_entry_weight)
        self._lock = threading.Lock()

    def read(self, messages: Sequence[BaseMessage], variant: str = "") -> Transcript:
        """Return the transcript of these messages, and cache it. `variant` keeps two of one conversation apart."""
        key = (opening_of(messages), variant)
        with self._lock:
            known = self._entries.get(key) or _Entry(Transcript(), [], 0)
        unchanged = _count_unchanged(known.copies, messages)
        transcript = known.reading.continued(messages, unchanged)

        added = [_copy_fields(vars(message)) for message in messages[unchanged:]]
        chars = known.chars - sum(map(_message_weight, known.copies[unchanged:])) + sum(map(_message_weight, added))
        copies = known.copies[:unchanged] + added
        with self._lock:
            self._entries[key] = _Entry(replace(transcript, messages=[], placements={}), copies, chars)
        return transcript

    @property
    def size(self) -> int:
        """About how many bytes it holds."""
        with self._lock:
            return int(self._entries.currsize)


def opening_of(messages: Sequence[BaseMessage]) -> int:
    """Return a hash of the first three messages after the system prompt, to identify a conversation in this process."""
    start = next((at for at, message in enumerate(messages) if role_of(message) != "system"), len(messages))
    return hash(tuple(map(content_key, messages[start : start + 3])))


def _count_unchanged(copies: list[dict[str, Any]], messages: Sequence[BaseMessage]) -> int:
    """Return how many of the first messages equal their copies, but for ids, which a caller may make anew.

    It writes the new ids into `copies`. Returns 0 if the messages cannot be compared.
    """
    fields = list(map(_FIELDS, islice(messages, len(copies))))
    try:
        if copies == fields:  # the usual case, in one comparison
            return len(copies)
        for index in compress(count(), map(operator.ne, copies, fields)):
            copies[index]["id"] = messages[index].id
            if copies[index] != fields[index]:
                return index
    except (ValueError, RecursionError):  # an array in a message has no plain `==`
        return 0
    return len(fields)


def _copy_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Copy a message's fields, except its artifact, which is never sent and may be huge."""
    kept = fields if fields.get("artifact") is None else {**fields, "artifact": _ANYTHING}
    return {name: _copy_containers(value) for name, value in kept.items()}


def _copy_containers(value: Any, depth: int = _MAX_DEPTH) -> Any:
    """Copy nested lists and dicts down to `depth` levels. Strings and anything deeper are shared."""
    if depth and isinstance(value, list):
        return [_copy_containers(item, depth - 1) for item in value] or _EMPTY_LIST
    if depth and isinstance(value, dict):
        return {key: _copy_containers(item, depth - 1) for key, item in value.items()} or _EMPTY_DICT
    return value


def _message_weight(fields: dict[str, Any]) -> int:
    """Return the characters that one message counts for against the cache's bound."""
    return _CHARS_PER_MESSAGE + _text_length(fields)


def _text_length(value: object, depth: int = _MAX_DEPTH) -> int:
    """Return the total length of the strings and bytes in a nested value."""
    if isinstance(value, str | bytes):
        return len(value)
    if depth and isinstance(value, dict):
        return _text_length(list(value.values()), depth)
    if depth and isinstance(value, list):
        return sum(_text_length(item, depth - 1) for item in value)
    return 0


def _entry_weight(entry: _Entry) -> int:
    """Return an entry's weight, capped so that a thread larger than the whole cache still gets it to itself."""
    return min(_MAX_CHARS, max(_CHARS_PER_ENTRY, entry.chars))
