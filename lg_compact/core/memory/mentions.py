"""What one message adds to the index. It follows from that message alone, so it is worked out once."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage

from lg_compact.core.history.messages import calls_of, role_of, text_of
from lg_compact.core.memory.lines import ends_of, one_line
from lg_compact.core.memory.names import names_in, reports_error, words_in
from lg_compact.core.memory.outcomes import call_line, ending_of, json_in, leaves, values_of, workspace_state

CHARACTERS_READ = 60_000
"""Of a longer text, the two ends are read."""

_STRENGTHS = {"call": 3.0, "user": 2.0, "assistant": 1.5, "system": 1.0, "tool": 1.0}
_PATH_KEY = re.compile(r"(?:\w{1,20}_)?(?:path|file|file_?name|file_?path)s?", re.IGNORECASE)
_COMMAND_KEYS = ("command", "commands", "cmd")
_CHANGES = re.compile(r"write|edit|create|replace|insert|patch|delete|remove|move|append|save|update", re.IGNORECASE)
_SHELL_STEP = re.compile(r"&&|[;|]")
_SHELL_WRITE = re.compile(r"(?:(?<![\d>=-])>>?|\btee(?: -a)?) ?([\w./~-]{1,200}\.[A-Za-z]\w{0,7})(?!\S)")
_SHELL_EDIT = re.compile(r"\s*(?:sed -i|rm|mv|touch)\b")
_SHELL_READ = re.compile(r"\s*(?:cat|head|tail|less|nl|sed -n|grep)\b")
_SHELL_LOOKS = re.compile(r"\s*(?:ls|find|pwd|echo|wc|which|rg|tree|awk|git (?:log|diff|status|show|grep))\b")
_CHANGE_OF_FOLDER = re.compile(r"^cd \S+ *(?:&&|;) *")
# The first line of a script that is given in place says nothing of it.
_OPENS_A_SCRIPT = re.compile(r"""<<|["']\s*$(?<=-[ce] ["'])""")
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_FILE = re.compile(r"(?<!\S)[\w./~-]{1,200}\.[A-Za-z]\w{0,7}(?!\S)")


@dataclass(frozen=True)
class ToolUse:
    id: str | None
    action: str
    """The tool, or the command or operation by which it acted."""
    command: str
    """The first line of the shell command that it ran, unless that only looks around or writes a file."""
    line: str
    """The call itself, if it is neither a command nor about a file, and names something."""
    files: dict[str, bool]
    """By path, whether the call set out to change the file."""


@dataclass(frozen=True)
class Mentions:
    names: dict[str, float]
    """By name, how strongly the message suggests that it will be used."""
    words: frozenset[str]
    """What the user or the assistant was talking about."""
    calls: list[ToolUse]
    state: list[str]
    """What a workspace result wants remembered."""
    error: str
    """The last line of a result that reports one."""
    ending: str
    """How a result says that its call ended, such as `exit 1`."""
    size: int
    """In characters."""


def mentions_in(message: BaseMessage) -> Mentions:
    role, text, calls = role_of(message), text_of(message), calls_of(message)
    is_result = role == "tool"
    data = json_in(text) if is_result else None
    said = ends_of(text if data is None else values_of(data), CHARACTERS_READ)
    arguments = values_of([call["args"] for call in calls])
    passed = ends_of(arguments, CHARACTERS_READ)
    names: dict[str, float] = defaultdict(float)
    for source, found in ((role, names_in(said)), ("call", names_in(passed))):
        for name in found:  # one name among hundreds is less likely to matter than one among few
            names[name] += _STRENGTHS[source] / (1 + len(found) / 10) ** 0.3
    state = workspace_state(data)
    errors = (line for line in reversed(said.splitlines()) if reports_error(line[:400]))
    return Mentions(
        names=names,
        words=frozenset(() if is_result else words_in(f"{said} {passed}")),
        calls=list(map(_call, calls)),
        state=state,
        error=one_line(next(errors, ""), 140) if is_result and not state else "",
        ending=ending_of(message) if is_result else "",
        size=len(text) + len(arguments),
    )


def _call(call: Mapping[str, Any]) -> ToolUse:
    arguments = [(key, value) for key, value in leaves(call["args"]) if isinstance(value, str)]
    paths = [one_line(value, 200) for key, value in arguments if _PATH_KEY.fullmatch(key) and 1 < len(value) <= 200]
    command = " ".join(value[:1000] for key, value in arguments if key in _COMMAND_KEYS)
    command = command.replace("\\\n", " ").strip().partition("\n")[0]
    command = _CHANGE_OF_FOLDER.sub("", command)
    verbs = [str(call["name"]), *(value[:40] for key, value in arguments if key in ("operation", "action"))]
    if paths and command and " " not in command:  # an editor's `command` is a verb, and says more than the tool's name
        verbs, command = [command], ""
    changes = any(map(_CHANGES.search, verbs))
    files = {f'"{path}"' if " " in path else path: changes for path in paths if path} | dict(_shell_files(command))
    action = one_line(command.split()[0] if command else verbs[-1], 40)

    is_dull = any(pattern.match(command) for pattern in (_SHELL_READ, _SHELL_LOOKS, _SHELL_EDIT))
    shown = "" if is_dull or _OPENS_A_SCRIPT.search(command) else one_line(command, 100)
    line = "" if command or files else call_line(call, 80)
    _, _, shown_arguments = line.partition("(")
    if not names_in(shown_arguments):
        line = ""
    return ToolUse(call["id"], action, shown, line, files)


def _shell_files(command: str) -> Iterator[tuple[str, bool]]:
    for step in _SHELL_STEP.split(_QUOTED.sub("''", command[:1000])):
        edits = _SHELL_EDIT.match(step) is not None
        if edits or _SHELL_READ.match(step):
            yield from ((path, edits) for path in _FILE.findall(step))
        yield from ((path, True) for path in _SHELL_WRITE.findall(step))
