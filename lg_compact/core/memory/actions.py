"""Work out what each tool call set out to do, from its name and arguments, and pair it with its result."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

from langchain_core.messages import BaseMessage

from lg_compact.core.history.messages import calls_of
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.lines import one_line
from lg_compact.core.memory.outcomes import NO_RESULT, Outcome, call_line, leaves, outcome_of
from lg_compact.core.memory.secrets import without_secrets
from lg_compact.core.memory.shell import files_in_patch, parse_command

_PATH_KEY = re.compile(r"(?:\w{1,20}_)?(?:path|file|file_?name|file_?path)s?", re.IGNORECASE)
_COMMAND_KEYS = ("command", "commands", "cmd")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_READING_VERBS = re.compile(r"read|view|open|cat")
_WRITING_VERBS = re.compile(r"write|edit|create|replace|insert|patch|append|save|update")
_REMOVING_VERBS = re.compile(r"delete|remove")
_CHANGING_VERBS = re.compile(
    rf"{_WRITING_VERBS.pattern}|{_REMOVING_VERBS.pattern}|add|apply|approve|assign|book|buy|cancel|close|commit|deploy|drop|exchange"
    r"|merge|modify|move|pay|post|publish|purchase|push|refund|register|rename|reply|return|schedule|send|set|start"
    r"|stop|submit|transfer|upload"
)
_LOOKING_VERBS = re.compile(
    rf"{_READING_VERBS.pattern}|browse|calculate|check|describe|fetch|find|get|glob|grep|list|load|lookup|ls|plan|recall"
    r"|retrieve|screenshot|search|show|skill|snapshot|think|todos"
)
_LINE_CHARS = 120

Effect = Literal["looks", "unknown", "changes"]


@dataclass(frozen=True)
class Action:
    """What one tool call set out to do."""

    call_id: str | None
    tool: str
    """The tool's name, or the operation that was asked of it."""
    line: str
    """The command or the call, on one line and without secrets."""
    effect: Effect
    is_shell: bool = False
    in_background: bool = False
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    removes: tuple[str, ...] = ()
    may_change: tuple[str, ...] = ()
    """Files that it may have changed, though even a success does not prove it."""

    @property
    def touches(self) -> tuple[str, ...]:
        """The files that the call writes, removes or may change."""
        return (*self.writes, *self.removes, *self.may_change)


@dataclass(frozen=True)
class Step:
    """A call together with its result."""

    position: int
    """The position of the message that makes the call."""
    action: Action
    result_at: int | None
    """The position of the result, or None if there is none."""
    outcome: Outcome


def steps_in(transcript: Transcript, span: range) -> Iterator[Step]:
    """Yield each tool call in a span with its outcome, newest first."""
    for positions in reversed(transcript.rounds(span.start, span.stop)):
        # Matched within the round, because some models use a call id twice.
        results = {getattr(transcript.messages[at], "tool_call_id", None): at for at in positions[1:]}
        for action in reversed(transcript.derived(positions.start, _actions_in)):
            at = results.get(action.call_id)
            outcome = NO_RESULT if at is None else transcript.derived(at, outcome_of)
            yield Step(positions.start, action, at, outcome)


def _actions_in(message: BaseMessage) -> list[Action]:
    """Return the action of each tool call in a message."""
    return list(map(_action_of, calls_of(message)))


def _action_of(call: Mapping[str, Any]) -> Action:
    """Infer from a call's name and arguments whether it looks or changes, and which files it touches."""
    name, arguments = str(call["name"]), list(leaves(call["args"]))
    texts = [(key, value) for key, value in arguments if isinstance(value, str)]
    in_background = any("background" in key and value is True for key, value in arguments)
    paths = tuple(one_line(value, 200) for key, value in texts if _PATH_KEY.fullmatch(key) and 1 < len(value) <= 200)
    command = " ".join(value for key, value in texts if key in _COMMAND_KEYS).strip()
    is_editor_verb = bool(paths) and " " not in command  # such as `str_replace`
    if command and not is_editor_verb:
        return _shell_action(call["id"], one_line(name, 40), command, in_background)

    operations = [value for key, value in texts if key in ("operation", "action", *_COMMAND_KEYS) and len(value) <= 40]
    tool = one_line(operations[0] if operations else name, 40)
    verb = _verb_in(f"{tool} {name}")
    if verb == "open" and not paths and not any("://" in value for _, value in texts):
        verb = "start"  # neither a file nor a page, but a ticket or an account
    effect: Effect = "changes" if _CHANGING_VERBS.fullmatch(verb) else "looks" if verb else "unknown"
    writes = paths if _WRITING_VERBS.fullmatch(verb) else ()
    removes = paths if _REMOVING_VERBS.fullmatch(verb) else ()
    if "patch" in name.lower() and effect == "changes":
        patched, removes = files_in_patch("\n".join(value for _, value in texts))
        writes = patched or (() if removes else paths)
    # The text of an edit would crowd out the outcome.
    line = f"{tool}({one_line(' '.join(writes), _LINE_CHARS)})" if writes else call_line(call, _LINE_CHARS)
    reads = paths if _READING_VERBS.fullmatch(verb) else ()
    return Action(
        call["id"], tool, line, effect, in_background=in_background, reads=reads, writes=writes, removes=removes
    )


def _verb_in(name: str) -> str:
    """Return the verb that says what a tool does, "todos" for a todo list's tool, or "" if it has no known verb.

    It is the first known one, so that `get_book` only looks and `book_flight` does not. Where the name has a second
    step that changes something, as in `get_or_create` and `search_replace`, it is that step's.
    """
    words = [word.lower() for word in _WORD.findall(name)]
    if "todos" in words:  # the todo list is shown as it stands
        return "todos"
    first = next((word for word in words if _LOOKING_VERBS.fullmatch(word) or _CHANGING_VERBS.fullmatch(word)), "")
    if _CHANGING_VERBS.fullmatch(first):
        return first
    later_steps = (word for before, word in pairwise(words) if before in ("and", "or", "then") or word == "replace")
    return next(filter(_CHANGING_VERBS.fullmatch, later_steps), first)


def _shell_action(call_id: str | None, tool: str, text: str, in_background: bool) -> Action:
    """Build the action for a call that runs the shell command `text`."""
    command = parse_command(text)
    start = command.text[:1000].replace("\n", "; ")
    masked = without_secrets(start)
    line = one_line(masked, _LINE_CHARS)
    names = {path: path.rpartition("/")[2] for path in command.may_change}
    # A password with a dot in it looks like a file, so a name that was masked stays out.
    unnamed = [path for path, name in names.items() if name not in line and (name in masked or name not in start)]
    return Action(
        call_id,
        tool=tool,
        line=f"{line} (on {one_line(' '.join(unnamed), _LINE_CHARS)})" if unnamed else line,
        effect="changes" if command.changes else "looks" if command.only_looks else "unknown",
        is_shell=True,
        in_background=in_background or command.in_background,
        reads=command.reads,
        writes=command.writes,
        removes=command.removes,
        may_change=command.may_change,
    )
