"""What a tool call did and how it ended, read from its arguments and its result."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import BaseMessage

from lg_compact.core.cutting.workspace import is_envelope
from lg_compact.core.history.messages import text_of
from lg_compact.core.memory.lines import ends_of, one_line

_LARGEST_JSON = 2_000_000
_STATE_KEYS = ("status", "exitCode")
_EXIT_STATUS = re.compile(
    r"\b(?:exit(?:ed with)?[ _]?(?:code|status)|return[ _]?code)[\"'>:= ]{1,4}(-?\d{1,3})\b", re.IGNORECASE
)


def json_in(text: str) -> Any:
    """The object or list that the text spells, else None."""
    if len(text) > _LARGEST_JSON or not text[:100].lstrip().startswith(("{", "[")):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def leaves(value: object) -> Iterator[tuple[str, object]]:
    """Each scalar in nested data with the nearest key above it, in order."""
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
    """The scalars in nested data, one a line, without JSON's keys and escapes."""
    return "\n".join(str(value) for _, value in leaves(data))


def workspace_state(result: object) -> list[str]:
    """What an `agentic-workspace/v1` result wants remembered. Nothing for any other value."""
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


def ending_of(result: BaseMessage) -> str:
    """`exit 1`, `failed`, or nothing where the result does not say."""
    status = _EXIT_STATUS.search(ends_of(text_of(result), 2000))
    if status:
        return f"exit {status[1]}"
    return "failed" if getattr(result, "status", None) == "error" else ""


def is_failure(ending: str) -> bool:
    return ending not in ("", "exit 0")


def call_line(call: Mapping[str, Any], limit: int) -> str:
    """A call on one line, short arguments first, since those say what it acted on."""
    arguments = sorted(((key, str(value)) for key, value in leaves(call["args"])), key=lambda pair: len(pair[1]) > 80)
    shown = [one_line(f"{key}={value}" if len(arguments) > 1 else value, limit) for key, value in arguments[:12]]
    return f"{one_line(str(call['name']), 64)}({one_line(', '.join(shown), limit)})"
