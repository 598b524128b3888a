"""The index: exact names from the messages that left the view, ranked by how likely they are to be needed again.

An agent reuses what it has used, what it saw last, what keeps coming up, and what resembles the thing that
it is working on. A name that is still in view is left out. Each line starts with a label written here,
which says where its entries came from.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.mentions import CHARACTERS_READ, Mentions, mentions_in
from lg_compact.core.memory.names import names_in, words_in
from lg_compact.core.quoting import quoted
from lg_compact.core.tokens.estimate import estimate_text

_LOOK_BACK = 400
_CHARACTERS_LOOKED_BACK = 1_000_000
_MOST_ENTRIES = 3000
_REMEMBERED_NAMES = 20_000
_SURELY_WHOLE = 4000
"""A longer message may be cut in the view, so its names still count as hidden."""

_CHANGED, _READ = "files changed", "files read"
_NAMED = {"user": "user named", "system": "system named", "assistant": "assistant named", "tool": "tools named"}
_LISTS = (_CHANGED, _READ, *_NAMED.values())
_FRAME = len(quoted("index", " ")) - 1
_SEGMENT = re.compile(r"[^./]+")

_Read = list[tuple[int, Mentions]]


@dataclass(frozen=True)
class _Entry:
    label: str
    text: str
    value: float
    """How likely it is to be needed, for each token that it takes."""
    position: int = 0


@dataclass(frozen=True)
class _Shape:
    words: tuple[str, ...]
    tokens: int
    chars: int
    """In the index, with its separator."""


def index(transcript: Transcript, hidden: range) -> Callable[[int], str]:
    """The `<index>` element for the hidden positions, as a function of its budget in characters."""
    past = list(_newest_first(transcript, hidden))
    present = list(_newest_first(transcript, range(hidden.stop, len(transcript)))) if past else []
    endings = dict(_endings(transcript, past))
    entries = [*_names(transcript, hidden, past, present, endings), *_events(hidden, past, endings)]
    ranked = sorted(entries, key=lambda entry: -entry.value)[:_MOST_ENTRIES]
    sized = [(entry, _shape(entry.text).chars) for entry in ranked]
    return lambda budget: _written(_chosen(sized, budget - _FRAME + 1))


def read_ahead(transcript: Transcript, positions: range) -> None:
    """Do the work that these messages would cost the next index."""
    for _, mentions in _newest_first(transcript, positions):
        for name in mentions.names:
            _shape(name)
            _parts(name)


@lru_cache(_REMEMBERED_NAMES)
def _shape(text: str) -> _Shape:
    return _Shape(tuple(words_in(text)), estimate_text(text), len(quoted("index", text)) - _FRAME + 1)


def _newest_first(transcript: Transcript, positions: range) -> Iterator[tuple[int, Mentions]]:
    room = _CHARACTERS_LOOKED_BACK
    for position in reversed(positions[-_LOOK_BACK:]):
        mentions = transcript.derived(position, mentions_in)
        yield position, mentions
        room -= min(mentions.size, CHARACTERS_READ)
        if room < 0:
            return


def _endings(transcript: Transcript, past: _Read) -> Iterator[tuple[tuple[int, str | None], str]]:
    """How each call ended, by its message and its id, since some models use an id twice."""
    for position, mentions in past:
        if mentions.ending:
            call_id = getattr(transcript.messages[position], "tool_call_id", None)
            yield (transcript.round_start(position), call_id), mentions.ending


def _recency(hidden: range, position: int) -> float:
    return float((1 + max(0, hidden.stop - position) / 4) ** -0.7)


def _names(
    transcript: Transcript, hidden: range, past: _Read, present: _Read, endings: dict[tuple[int, str | None], str]
) -> Iterator[_Entry]:
    need: dict[str, float] = defaultdict(float)
    labels: dict[str, str] = {}
    in_view: set[str] = set()
    topic: set[str] = set()
    request = transcript.request()
    for position, mentions in (*present, *past):
        if (position not in hidden or position in request) and mentions.size <= _SURELY_WHOLE:
            in_view.update(mentions.names)
        if position >= hidden.stop - 2:
            topic.update(mentions.words)
        recency = _recency(hidden, position)
        for name, strength in mentions.names.items():
            need[name] += recency * strength
            # The oldest mention comes last and wins: repeating a tool's words does not make them one's own.
            labels[name] = _NAMED[transcript.roles[position]]
    changed = set()
    for position, mentions in past:
        for call in mentions.calls:
            for path, changes in call.files.items():
                if changes and endings.get((position, call.id)) == "failed":
                    continue
                changed.update([path] * changes)
                need[path] += 3 * _recency(hidden, position) + changes
                labels[path] = _CHANGED if path in changed else _READ
    for name, likelihood in need.items():
        if name not in in_view or name in changed:
            shape = _shape(name)
            kinship = sum(map(topic.__contains__, shape.words)) / len(shape.words) if shape.words else 0.5
            yield _Entry(labels[name], name, likelihood * (1 + 2 * kinship) / (1 + shape.tokens))


def _events(hidden: range, past: _Read, endings: dict[tuple[int, str | None], str]) -> Iterator[_Entry]:
    """Commands, errors and workspace state. Only the newest run of a command counts."""
    seen = set()
    for position, mentions in past:
        events = [("tool state", line, "", 2.0) for line in mentions.state]
        events.append(("tool error", mentions.error, "", 0.2))
        for call in mentions.calls:
            ending = endings.get((position, call.id), "")
            events.append(("ran", call.command, ending, 0.15 if ending in ("", "exit 0") else 0.3))
        for label, text, ending, value in events:
            if text and (label, text) not in seen:
                seen.add((label, text))
                line = f"{text} -> {ending}" if ending else text
                yield _Entry(label, line, value * _recency(hidden, position), position)


def _chosen(sized: list[tuple[_Entry, int]], room: int) -> list[_Entry]:
    """The best entries that fit. A bare name gives way to an entry that spells it out, such as a longer path."""
    chosen: list[_Entry] = []
    bare: dict[str, tuple[_Entry, int]] = {}
    spelled: set[str] = set()
    opened: set[str] = set()
    for entry, size in sized:
        is_bare = entry.label in _NAMED.values()
        cost = size if entry.label in opened else size + len(entry.label) + 2
        if cost > room or (is_bare and entry.text in spelled):
            continue
        parts = _parts(entry.text)
        spelled |= parts
        room += sum(bare.pop(part)[1] for part in parts if part in bare) - cost
        opened |= {entry.label}.intersection(_LISTS)
        if is_bare:
            bare[entry.text] = (entry, size)
        else:
            chosen.append(entry)
    return [*chosen, *(entry for entry, _ in bare.values())]


@lru_cache(_REMEMBERED_NAMES)
def _parts(text: str) -> frozenset[str]:
    """The names in the text, and each run of their segments: `a/b.py` spells `b.py`."""
    parts = set()
    for name in names_in(text):
        spans = [segment.span() for segment in _SEGMENT.finditer(name)][-10:]
        parts |= {name, *(name[start:stop] for start, _ in spans for _, stop in spans if start < stop)}
    return frozenset(parts)


def _written(entries: list[_Entry]) -> str:
    lists = {label: sorted(entry.text for entry in entries if entry.label == label) for label in _LISTS}
    events = sorted((entry for entry in entries if entry.label not in _LISTS), key=lambda entry: entry.position)
    lines = [f"{label}: {' '.join(texts)}" for label, texts in lists.items() if texts]
    lines += [f"{event.label}: {event.text}" for event in events]
    return quoted("index", "\n".join(lines)) if lines else ""
