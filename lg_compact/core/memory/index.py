"""The index: exact names from the messages that left the view, ranked by how likely they are to be needed again.

An agent reuses what it has used, what it saw last, what keeps coming up, and what resembles the thing that
it is working on. A name that is still in view is left out. Each line starts with a label written here, which
says what happened: a file was read or changed, a command or a call had an outcome, a tool gave an id.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache
from heapq import nlargest

from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.mentions import CHARACTERS_READ, Mentions, ToolUse, mentions_in
from lg_compact.core.memory.names import names_in, words_in
from lg_compact.core.memory.outcomes import is_failure
from lg_compact.core.quoting import quoted
from lg_compact.core.tokens.estimate import estimate_text

_LOOK_BACK = 400
_CHARACTERS_LOOKED_BACK = 1_000_000
_MOST_ENTRIES = 3000
_MOST_NAMES_WEIGHED = 6000
_SURELY_WHOLE = 4000
"""A longer message may be cut in the view, so its names still count as hidden."""

_CHANGED, _READ = "changed", "read"
_FRAME = len(quoted("index", " ")) - 1
_UNSAFE_IN_LABEL = re.compile(r"[^\w.-]", re.ASCII)
_SEGMENT = re.compile(r"[^./]+")

# How likely each kind of event is to be needed, on the scale of a name's likelihood for each of its tokens.
_WORKSPACE_STATE, _CHANGE, _FAILURE, _SUCCESS = 2.0, 0.4, 0.3, 0.1

_Read = list[tuple[int, Mentions]]
_Results = dict[tuple[int, str | None], Mentions]
"""By the position of a call's message and its id, since some models use an id twice."""


@dataclass(frozen=True)
class _Entry:
    label: str
    text: str
    value: float
    """How likely it is to be needed, for each token that it takes."""
    position: int | None = None
    """When it happened, for an entry with a line of its own. The others share a line with those of their label."""

    @property
    def is_bare(self) -> bool:
        """Whether it says no more than that a name came up."""
        return self.position is None and self.label != _READ


def index(transcript: Transcript, hidden: range, quoted_at: Collection[int] = ()) -> Callable[[int], str]:
    """The `<index>` element for the hidden positions, as a function of its budget in characters.

    The messages at `quoted_at` are hidden, but stand in the memory word for word.
    """
    past = list(_newest_first(transcript, hidden))
    present = list(_newest_first(transcript, range(hidden.stop, len(transcript)))) if past else []
    results = _results(transcript, past)
    entries = [*_names(transcript, hidden, past, present, quoted_at), *_events(transcript, hidden, past, results)]
    ranked = sorted(entries, key=lambda entry: -entry.value)[:_MOST_ENTRIES]
    sized = [(entry, _chars(entry.text)) for entry in ranked]
    parts = cache(_parts)  # for the many budgets that are tried
    return lambda budget: _written(_chosen(sized, budget - _FRAME + 1, parts))


def _chars(text: str) -> int:
    """In the index, with its separator."""
    return len(quoted("index", text)) - _FRAME + 1


def _newest_first(transcript: Transcript, positions: range) -> Iterator[tuple[int, Mentions]]:
    room = _CHARACTERS_LOOKED_BACK
    for position in reversed(positions[-_LOOK_BACK:]):
        mentions = transcript.derived(position, mentions_in)
        yield position, mentions
        room -= min(mentions.size, CHARACTERS_READ)
        if room < 0:
            return


def _results(transcript: Transcript, past: _Read) -> _Results:
    return {
        (transcript.round_start(position), getattr(transcript.messages[position], "tool_call_id", None)): mentions
        for position, mentions in past
        if transcript.roles[position] == "tool"
    }


def _recency(hidden: range, position: int) -> float:
    return float((1 + max(0, hidden.stop - position) / 4) ** -0.7)


def _names(
    transcript: Transcript, hidden: range, past: _Read, present: _Read, quoted_at: Collection[int]
) -> Iterator[_Entry]:
    need: dict[str, float] = defaultdict(float)
    labels: dict[str, str] = {}
    in_view = {name for at in quoted_at for name in transcript.derived(at, mentions_in).names}
    topic: set[str] = set()
    request = transcript.request()
    for position, mentions in (*present, *past):
        if (position not in hidden or position in request) and mentions.size <= _SURELY_WHOLE:
            in_view.update(mentions.names)
        if position >= hidden.stop - 2:
            topic.update(mentions.words)
        recency, label = _recency(hidden, position), _source_of(transcript, position)
        for name, strength in mentions.names.items():
            need[name] += recency * strength
            # The oldest mention comes last and wins: repeating a tool's words does not make them one's own.
            labels[name] = label
    for position, mentions in past:
        for path in (path for call in mentions.calls for path, changes in call.files.items() if not changes):
            need[path] += 3 * _recency(hidden, position)
            labels[path] = _READ
    for name in nlargest(_MOST_NAMES_WEIGHED, (name for name in need if name not in in_view), key=need.__getitem__):
        words = words_in(name)
        kinship = sum(map(topic.__contains__, words)) / len(words) if words else 0.5
        yield _Entry(labels[name], name, need[name] * (1 + 2 * kinship) / (1 + estimate_text(name)))


def _source_of(transcript: Transcript, position: int) -> str:
    if transcript.roles[position] != "tool":
        return f"{transcript.roles[position]} named"
    tool = _UNSAFE_IN_LABEL.sub("_", transcript.tool_at(position)[:40])
    return f"from {tool or 'a tool'}"


def _events(transcript: Transcript, hidden: range, past: _Read, results: _Results) -> Iterator[_Entry]:
    """Changes, commands, calls and workspace state. Only the newest of each counts."""
    seen = set()
    for position, mentions in past:
        events = [("tool state", line, "", _WORKSPACE_STATE) for line in mentions.state]
        for call in mentions.calls:
            events += _what_happened(call, results.get((position, call.id)), transcript.refs[position])
        for label, subject, outcome, value in events:
            if (label, subject) not in seen:
                seen.add((label, subject))
                # What was changed is wanted long after, when it comes to review or report the work.
                weight = _recency(hidden, position) ** (0.3 if label == _CHANGED else 1)
                yield _Entry(label, subject + outcome, value * weight, position)


def _what_happened(call: ToolUse, result: Mentions | None, ref: str) -> Iterator[tuple[str, str, str, float]]:
    """A label, a subject, its outcome and their worth, for each thing that the call did."""
    ending, error = (result.ending, result.error) if result else ("", "")
    if ending != "failed":
        # A file that is gone was mostly a scratch file.
        worth = _SUCCESS / 2 if call.action == "rm" else _CHANGE
        for path, changes in call.files.items():
            if changes:
                yield _CHANGED, path, f" by {call.action}, {ref}", worth

    failed = is_failure(ending)
    details = [ending, error] if failed else [ending or error]
    told = ": ".join(filter(None, details))
    outcome = f" -> {told}" if told else ""
    value = _FAILURE if failed or error else _SUCCESS
    if call.command:
        yield "ran", call.command, outcome, value
    elif call.line:
        yield "called", call.line, outcome, value
    elif failed and error:
        yield "failed", f"{call.action}, {ref}", f": {error}", _SUCCESS


def _chosen(sized: list[tuple[_Entry, int]], room: int, parts_of: Callable[[str], frozenset[str]]) -> list[_Entry]:
    """The best entries that fit. A bare name gives way to an entry that spells it out, such as a longer path."""
    chosen: list[_Entry] = []
    bare: dict[str, tuple[_Entry, int]] = {}
    spelled: set[str] = set()
    opened: set[str] = set()
    for entry, size in sized:
        cost = size if entry.label in opened else size + _chars(entry.label) + 1
        if cost > room or (entry.position is None and entry.text in spelled):
            continue
        parts = parts_of(entry.text)
        spelled |= parts
        room += sum(bare.pop(part)[1] for part in parts if part in bare) - cost
        if entry.position is None:
            opened.add(entry.label)
        if entry.is_bare:
            bare[entry.text] = (entry, size)
        else:
            chosen.append(entry)
    return [*chosen, *(entry for entry, _ in bare.values())]


def _parts(text: str) -> frozenset[str]:
    """The names in the text, and each run of their segments: `a/b.py` spells `b.py`."""
    parts = set()
    for name in names_in(text):
        spans = [segment.span() for segment in _SEGMENT.finditer(name)][-10:]
        parts |= {name, *(name[start:stop] for start, _ in spans for _, stop in spans if start < stop)}
    return frozenset(parts)


def _written(entries: list[_Entry]) -> str:
    lists = defaultdict(list)
    for entry in entries:
        if entry.position is None:
            lists[entry.label].append(entry.text)
    events = sorted((entry for entry in entries if entry.position is not None), key=lambda entry: entry.position or 0)
    lines = [f"{label}: {' '.join(sorted(lists[label]))}" for label in sorted(lists)]
    lines += [f"{event.label}: {event.text}" for event in events]
    return quoted("index", "\n".join(lines)) if lines else ""
