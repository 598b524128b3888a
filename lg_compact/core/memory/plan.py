"""The agent's own plan, and any other state that the user wants shown again after a compaction."""

from collections.abc import Iterator, Mapping
from typing import TypeGuard

from lg_compact.core.history.messages import calls_of, to_json
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.settings import Settings

_TODOS, _TODO_TOOL = "todos", "write_todos"


def kept_state(transcript: Transcript, state: Mapping[str, object], settings: Settings) -> Iterator[tuple[str, str]]:
    """Each key that holds something, with its value as text."""
    for key in settings.keep_state:
        value = state.get(key)
        if value is None and key == _TODOS:
            value = _last_written(transcript)
        # Unasked, only a plan is shown, and not whatever else an application keeps under that name.
        is_wanted = "keep_state" in settings.model_fields_set or _is_plan(value)
        text = _as_text(value) if value and is_wanted else ""
        if text:
            yield key, text


def _last_written(transcript: Transcript) -> object:
    """Where there is no graph's state to ask, the plan is what the model last wrote."""
    for message in reversed(transcript.messages):
        for call in reversed(calls_of(message)):
            if call["name"] == _TODO_TOOL and isinstance(call["args"], dict):
                return call["args"].get(_TODOS)
    return None


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if not _is_plan(value):
        return to_json(value)
    # Open items first, since a cut keeps the head. A plan that is all done is no plan.
    open_items = [item for item in value if item["status"] != "completed"]
    done = [item for item in value if item["status"] == "completed"]
    return "\n".join(f"- [{item['status']}] {item['content']}" for item in (*open_items, *done) if open_items)


def _is_plan(value: object) -> TypeGuard[list[dict[str, object]]]:
    return isinstance(value, list) and all(
        isinstance(item, dict) and item.keys() == {"content", "status"} for item in value
    )
