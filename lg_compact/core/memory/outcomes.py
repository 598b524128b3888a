"""Read a tool's result for how the call ended, and write a call on one line."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage

from lg_compact.core.cutting.workspace import is_envelope
from lg_compact.core.history.messages import is_user_answer, text_of
from lg_compact.core.memory.lines import ends_of, one_line
from lg_compact.core.memory.names import reports_error
from lg_compact.core.memory.secrets import masked_fields, without_secrets

_MAX_JSON_CHARS = 2_000_000
_STATE_KEYS = ("status", "exitCode")
_RESULT_KEYS = ("status", "ok", "success", "error", "message", "result")
_EXIT_STATUS = re.compile(
    r"\b(?:exit(?:ed with)?[ _]?(?:code|status)|return[ _]?code)[\"'>:= ]{1,4}(-?\d{1,3})\b", re.IGNORECASE
)
_OPENS_WITH_ERROR = re.compile(
    r"\W{0,4}(?:(?:tool_use_|\w{1,40}(?=Error|Exception))?(?:error|exception)|fail(?:ed|ure)|traceback|invalid|cannot"
    r"|could ?n[o']t|unable|permission denied|not found|no such)\b",
    re.IGNORECASE,
)
_DONE = r"(?:written|wrote|created|updated|edited|replaced|applied|saved|deleted|removed|inserted|appended|patched)"
_SUBJECT = r"(?:the |\d+ )?(?:(?:file|edit|change|patch|content|text|line)s? )?(?:(?:ha(?:s|ve) been|was|were) )?"
# A refusal uses the same words ("the file was updated by another process"), so the line must open as a confirmation:
# "Wrote 12 bytes", "File changed successfully" or "The file has been edited."
_SUCCESS = re.compile(
    rf"\W*(?:\w+=)?(?:(?:ok|done|true|success\w*|{_DONE})\b"
    rf"|{_SUBJECT}(?:\w+ )?successfully\b|{_SUBJECT}{_DONE}(?: ?[.!:]|$| (?:at|to|with)\b))",
    re.IGNORECASE,
)
_NEGATION = re.compile(
    r"\b(?:no|not|nothing|0|\w+n't|error|fail\w*|denied|reject\w*|pending|would|dry|but|since)\b", re.IGNORECASE
)
_PATH_OR_QUOTE = re.compile(r"\S*[/\\]\S*|\w+\.\w+|`[^`]*`")
_SHELL_COMPLAINT = re.compile(
    r"No such file|Permission denied|Read-only file|No space left|^\S+: cannot ", re.MULTILINE
)
_LABEL_LINE = re.compile(r"\A(?!(?i:error))\w+:\s*\n")  # such as "Output:"
_CHARS_READ = 4000
_DETAIL_CHARS = 110


@dataclass(frozen=True)
class Outcome:
    """How a tool call ended, as far as its result tells."""

    text: str
    """The outcome on one line, without secrets."""
    failed: bool = False
    exited_cleanly: bool = False
    """Whether a shell command did all that it set out to do."""
    reports_success: bool = False
    """Whether the result of any other tool confirms the change."""
    state: tuple[str, ...] = ()
    """What a workspace result wants remembered."""


NO_RESULT = Outcome("no result", failed=True)


def outcome_of(result: BaseMessage) -> Outcome:
    """Work out from a tool's result how the call ended. It reports success only if the result says so or is empty."""
    if is_user_answer(result):
        return Outcome("not run, the user answered instead", failed=True)
    whole = text_of(result)
    data, text = json_in(whole), ends_of(whole, _CHARS_READ).strip()
    state = tuple(map(without_secrets, workspace_state(data)))
    exit_codes = _EXIT_STATUS.findall(text)
    exit_code = exit_codes[-1] if exit_codes else None
    first_line = _LABEL_LINE.sub("", text).partition("\n")[0][:400] if data is None else _status_fields(data)
    is_error = getattr(result, "status", None) == "error" or _is_error_object(data)
    failed = is_error or (exit_code != "0" if exit_code else _OPENS_WITH_ERROR.match(first_line) is not None)

    error_line = next((line for line in reversed(text.splitlines()) if reports_error(line[:400])), "")
    if exit_code:
        parts = [f"exit {exit_code}", error_line if data is None else ""]
    else:
        parts = ["failed" if failed else "", first_line if failed or data is not None else error_line or first_line]
    summary = one_line(without_secrets(": ".join(filter(None, parts))), _DETAIL_CHARS)
    claim = " ".join(_PATH_OR_QUOTE.sub("", first_line).split())
    is_confirmed = not text or bool(_SUCCESS.match(claim) and not _NEGATION.search(claim))
    exited_cleanly = (exit_code == "0" or not text) and not _SHELL_COMPLAINT.search(text)
    return Outcome(summary, failed, exited_cleanly and not failed, is_confirmed and not failed, state)


def _is_error_object(data: object) -> bool:
    """Return whether parsed JSON reports a failure, as with an `error` field or `"ok": false`."""
    if not isinstance(data, dict):
        return False
    has_error = bool(data.get("error") or data.get("isError")) or data.get("status") in ("error", "failed")
    return has_error or data.get("success") is False or data.get("ok") is False


def _status_fields(data: object) -> str:
    """Return a JSON result's status fields and its first id as `key=value` pairs on one line, or "" if it has none."""
    fields = data.items() if isinstance(data, dict) else ()
    status = [f"{key}={value}" for key, value in fields if key in _RESULT_KEYS and value not in (None, "")]
    ids = [f"{key}={value}" for key, value in fields if key.lower().endswith("id") and isinstance(value, str | int)]
    return " ".join([*status, *ids[:1]])[:400]


def json_in(text: str) -> Any:
    """Parse the text as a JSON object or list. Return None if it is neither, or is over two million characters."""
    if len(text) > _MAX_JSON_CHARS or not text[:100].lstrip().startswith(("{", "[")):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def leaves(value: object) -> Iterator[tuple[str, object]]:
    """Yield each scalar in nested data with the nearest key above it, in order."""
    pending: list[tuple[str, object]] = [("", value)]
    while pending:
        key, value = pending.pop()
        if isinstance(value, Mapping):
            pending += [(str(name), item) for name, item in value.items()][::-1]
        elif isinstance(value, list | tuple):
            pending += [(key, item) for item in reversed(value)]
        else:
            yield key, value


def values_of(data: object) -> str:
    """Return the scalars in nested data, one a line, without JSON's keys and escapes."""
    return "\n".join(str(value) for _, value in leaves(data))


def workspace_state(result: object) -> list[str]:
    """Return the lines to remember of a workspace result: its summary, facts, error, ids and paths.

    The list is empty for any value that is not an `agentic-workspace/v1` result.
    """
    if not is_envelope(result):
        return []
    retention = result.get("retention")
    facts = leaves(retention.get("facts") if isinstance(retention, dict) else None)
    state = [f"{key}={value}" for key, value in leaves(result) if key in _STATE_KEYS or key.endswith("Id")][:5]
    state += [str(value) for key, value in leaves(result.get("artifacts")) if key == "path"][:3]
    error = " ".join(str(value) for _, value in leaves(result.get("error")) if value)
    lines = [
        f"{result['operation']}{' failed' if result.get('ok') is False else ''}: {result['summary']}",
        *(fact for _, fact in facts if isinstance(fact, str)),
        error and f"error: {error}",
        " ".join(state),
    ]
    return [one_line(line, 400) for line in lines if line]


def call_line(call: Mapping[str, Any], limit: int) -> str:
    """Write a call on one line, without secrets. Short arguments come first, since those say what it acted on.

    Only 16 arguments are shown, cut to `limit` characters together.
    """
    arguments = [(key, str(value)) for key, value in masked_fields(leaves(call["args"]))]
    arguments.sort(key=lambda pair: len(pair[1]) > 80)
    shown, previous = [], None
    for key, value in arguments[:16]:
        shown.append(value if key == previous or len(arguments) == 1 else f"{key}={value}")
        previous = key
    masked = [one_line(without_secrets(text[: 8 * limit]), limit) for text in shown]
    return f"{one_line(str(call['name']), 64)}({one_line(', '.join(masked), limit)})"
