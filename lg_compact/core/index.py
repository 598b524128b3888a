"""The index: exact names from the messages that left the view, ranked by how likely they are to be needed again.

An agent reuses what it has used, what it saw last, and what keeps coming up. A name that is still in view
is left out. Each line of the index starts with a label written here, which says where its entries came from.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage

from lg_compact.core.estimate import estimate_text
from lg_compact.core.lines import ends_of, one_line
from lg_compact.core.messages import calls_of, role_of, text_of
from lg_compact.core.names import names_in, reports_error
from lg_compact.core.outcomes import ending_of, json_in, leaves, workspace_state
from lg_compact.core.quoting import quoted
from lg_compact.core.transcript import Transcript

_LOOK_BACK = 400
_CHARACTERS_IN_ALL = 1_500_000
_CHARACTERS_A_MESSAGE = 60_000
_MOST_ENTRIES = 3000
_SURELY_WHOLE = 2500
"""A message in view that is longer may be cut, so its names still count as hidden."""

_CHANGED, _READ, _RAN, _ERROR, _WORKSPACE = "files changed", "files read", "ran", "tool error", "tool state"
_NAMED = {"user": "user named", "system": "system named", "assistant": "assistant named", "tool": "tools named"}
_LISTS = (_CHANGED, _READ, *_NAMED.values())
_EVENTS = {_WORKSPACE: 1.5, _RAN: 1.0, _ERROR: 1.0}
_WEIGHTS = {"call": 3.0, "user": 2.0, "system": 1.0, "assistant": 1.5, "tool": 1.0}
_P = {"decay": 1.0, "age": 4, "cost": 1.0, "crowd": 0.3, "kin": 1.0}

_PATH_KEY = re.compile(r"(?:.*_)?(?:path|file|file_?name|file_?path)s?", re.IGNORECASE)
_COMMAND_KEYS = frozenset({"command", "cmd", "commands"})
_CHANGES = re.compile(r"write|edit|create|replace|insert|patch|delete|remove|move|append|save|update", re.IGNORECASE)
_SHELL_WRITE = re.compile(r"(?:(?<![\d>=-])>>?|\btee(?: -a)?) ?([\w./~-]{1,200}\.\w{1,8})\b")
_SHELL_EDIT = re.compile(r"\s*(?:sed -i|rm|mv|touch|patch)\b")
_SHELL_READ = re.compile(r"\s*(?:cat|head|tail|less|nl|sed -n|grep)\b")
_FILE = re.compile(r"(?<!\S)[\w./~-]{1,200}\.[A-Za-z]\w{0,7}(?!\S)")


@dataclass(frozen=True)
class _Mentions:
    """What one message adds to the index."""

    names: dict[str, float]
    files: dict[str, str]
    """By path, whether it was read or changed."""
    commands: dict[str, str]
    """By call id."""
    events: list[tuple[str, str]]
    ending: str
    size: int


def index(transcript: Transcript, hidden: range) -> Callable[[int], str]:
    """The `<index>` element for the hidden positions, as a function of its budget in characters."""
    entries = _ranked(transcript, hidden) if hidden else []

    def render(budget: int) -> str:
        room = budget - len(quoted("index", " "))
        chosen: dict[str, list[tuple[int, str]]] = defaultdict(list)
        listed = ""
        for label, text, position, size in entries:
            cost = size + 1 + (0 if label in _LISTS and label in chosen else len(label) + 2)
            if cost <= room and (label in (_CHANGED, _READ) or text not in listed):
                room -= cost
                listed += f" {text}"
                chosen[label].append((position, text))
        lines = [f"{label}: {' '.join(sorted(text for _, text in chosen[label]))}" for label in _LISTS if chosen[label]]
        events = sorted((position, f"{label}: {text}") for label in _EVENTS for position, text in chosen[label])
        lines += [line for _, line in events]
        return quoted("index", "\n".join(lines)) if lines else ""

    return render


def _ranked(transcript: Transcript, hidden: range) -> list[tuple[str, str, int, int]]:
    """Each entry's label, text, position and size once quoted, the most useful for its tokens first."""
    need: dict[str, float] = defaultdict(float)
    labels: dict[str, str] = {}
    in_view: set[str] = set()
    events: dict[tuple[str, str], tuple[float, int, str]] = {}
    endings: dict[str, str] = {}
    request = transcript.request()
    for position, mentions in _newest_first(transcript, hidden):
        weight = (1 + max(0, hidden.stop - position) / _P["age"]) ** -_P["decay"]
        if (
            position not in hidden
            and mentions.size <= _SURELY_WHOLE
            or position in request
            and mentions.size <= 2 * _SURELY_WHOLE
        ):
            in_view.update(mentions.names)
        for name, strength in mentions.names.items():
            need[name] += weight * strength
            # A name belongs to whoever brought it up: repeating a tool's words does not make them one's own.
            if labels.get(name) not in (_CHANGED, _READ):
                labels[name] = _NAMED[transcript.roles[position]]
        if position not in hidden:
            continue
        for path, label in mentions.files.items():
            need[path] += _WEIGHTS["call"] * (weight + 0.3 * (label == _CHANGED))
            labels[path] = _CHANGED if labels.get(path) == _CHANGED else label
        endings[getattr(transcript.messages[position], "tool_call_id", "")] = mentions.ending
        commands = [(_RAN, command, endings.get(call_id, "")) for call_id, command in mentions.commands.items()]
        for label, text, ending in [*commands, *((*event, "") for event in mentions.events)]:
            events.setdefault((label, text), (weight, position, ending))
    scored = [
        (value / (1 + estimate_text(name)) ** _P["cost"], labels[name], name, 0)
        for name, value in need.items()
        if name not in in_view or labels[name] == _CHANGED
    ]
    for (label, text), (weight, position, ending) in events.items():
        value = weight * _EVENTS[label] * (2 if ending not in ("", "exit 0") else 1)
        scored.append((value / 6 ** _P["cost"], label, f"{text} -> {ending}" if ending else text, position))
    scored.sort(key=lambda entry: -entry[0])
    frame = len(quoted("index", " ")) - 1
    return [(label, text, at, len(quoted("index", text)) - frame) for _, label, text, at in scored[:_MOST_ENTRIES]]


def _newest_first(transcript: Transcript, hidden: range) -> Iterator[tuple[int, _Mentions]]:
    visible = range(hidden.stop, len(transcript))[-_LOOK_BACK:]
    for positions in (visible, hidden[-_LOOK_BACK:]):
        room = _CHARACTERS_IN_ALL
        for position in reversed(positions):
            key = ("mentions", transcript.fingerprints[position], getattr(transcript.messages[position], "status", ""))
            if key not in transcript.memo:
                transcript.memo[key] = _mentions(transcript.messages[position])
            yield position, transcript.memo[key]
            if (room := room - min(transcript.memo[key].size, _CHARACTERS_A_MESSAGE)) < 0:
                break


def _mentions(message: BaseMessage) -> _Mentions:
    role, text, calls = role_of(message), text_of(message), calls_of(message)
    data = json_in(text) if role == "tool" else None
    said = ends_of(text if data is None else _values(data), _CHARACTERS_A_MESSAGE)
    arguments = _values([call["args"] for call in calls])
    names: dict[str, float] = defaultdict(float)
    for source, part in ((role, said), ("call", ends_of(arguments, _CHARACTERS_A_MESSAGE))):
        found = names_in(part)
        for name in found:  # one name among hundreds is less likely to matter than one among few
            names[name] += _WEIGHTS[source] / (1 + len(found) / 10) ** _P["crowd"]
    events = [(_WORKSPACE, line) for line in workspace_state(data)]
    if role == "tool" and not events:
        errors = [line for line in said.splitlines() if reports_error(line[:400])]
        events = [(_ERROR, one_line(line, 140)) for line in errors[-1:]]
    return _Mentions(
        names,
        {path: label for call in calls for path, label in _files(call)},
        {
            call["id"]: one_line(command, 100)
            for call in calls
            if (command := _command(call)) and not _SHELL_READ.match(command)
        },
        events,
        ending_of(message) if role == "tool" else "",
        len(text) + len(arguments),
    )


def _values(data: object) -> str:
    return "\n".join(str(value) for _, value in leaves(data))


def _command(call: Mapping[str, Any]) -> str:
    """The first line of the shell command that a call runs. Beside a path, `command` is only an editor's verb."""
    arguments = list(leaves(call["args"]))
    command = " ".join(str(value)[:1000] for key, value in arguments if key in _COMMAND_KEYS).strip()
    is_verb = " " not in command and any(_PATH_KEY.fullmatch(key) for key, _ in arguments)
    return "" if is_verb else command.partition("\n")[0]


def _files(call: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    arguments = list(leaves(call["args"]))
    verbs = [str(value)[:40] for key, value in arguments if key in (*_COMMAND_KEYS, "operation", "action")]
    label = _CHANGED if _CHANGES.search(" ".join((str(call["name"]), *verbs))) else _READ
    for key, value in arguments:
        if isinstance(value, str) and 1 < len(value) <= 200 and _PATH_KEY.fullmatch(key):
            path = one_line(value, 200)
            yield f'"{path}"' if " " in path else path, label
    for step in re.split(r"&&|[;|]", _command(call)):
        if _SHELL_EDIT.match(step) or _SHELL_READ.match(step):
            yield from ((path, _CHANGED if _SHELL_EDIT.match(step) else _READ) for path in _FILE.findall(step))
        yield from ((path, _CHANGED) for path in _SHELL_WRITE.findall(step))
