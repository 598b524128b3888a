"""Render the state that is shown again after a compaction: the todo list, running jobs, and keys that the app names."""

from collections.abc import Iterator, Mapping
from typing import TypeGuard

from lg_compact.core.history.messages import calls_of, to_json
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.settings import Settings

_TODOS, _TODO_TOOL = "todos", "write_todos"
_JOBS = "async_tasks"
_ENDED_STATUSES = ("success", "error", "cancelled", "timeout", "interrupted")  # as deepagents has them


def kept_state(transcript: Transcript, state: Mapping[str, object], settings: Settings) -> Iterator[tuple[str, str]]:
    """Yield each key in the `keep_state` setting that has something to show, with its value as text.

    Unless the user set `keep_state`, only a todo list or a table of jobs is shown. Todos that `state` lacks are read
    from the last `write_todos` call.
    """
    for key in settings.keep_state:
        value = state.get(key)
        if value is None and key == _TODOS:
            # Without a graph's state, the list is what the model last wrote.
            value = _last_argument(transcript, _TODOS, _TODO_TOOL)
        if _is_todo_list(value):
            text = _todo_lines(value)
        elif key == _JOBS and _is_job_table(value):
            text = _job_lines(value)
        elif value and "keep_state" in settings.model_fields_set:  # unasked, an app's own data is not shown
            text = value if isinstance(value, str) else to_json(value)
        else:
            text = ""
        if text:
            yield key, text


def _last_argument(transcript: Transcript, name: str, tool: str) -> object:
    """Return the argument `name` of the newest call to `tool`, or None if there is none."""
    for message in reversed(transcript.messages):
        for call in reversed(calls_of(message)):
            if call["name"] == tool and isinstance(call["args"], dict):
                return call["args"].get(name)
    return None


def _todo_lines(items: list[dict[str, object]]) -> str:
    """Write a to-do list, one item a line, or return "" if all are done. Open items lead, so a cut keeps them."""
    open_items = [item for item in items if item["status"] != "completed"]
    done = [item for item in items if item["status"] == "completed"]
    return "\n".join(f"- [{item['status']}] {item['content']}" for item in (*open_items, *done) if open_items)


def _job_lines(jobs: dict[str, dict[str, object]]) -> str:
    """List the deepagents background jobs that have not ended, one a line."""
    running = [job for job in jobs.values() if job["status"] not in _ENDED_STATUSES]
    return "\n".join(f"- [{job['status']}] {job['task_id']} {job.get('agent_name', '')}".rstrip() for job in running)


def _is_todo_list(value: object) -> TypeGuard[list[dict[str, object]]]:
    return isinstance(value, list) and all(
        isinstance(item, dict) and item.keys() == {"content", "status"} for item in value
    )


def _is_job_table(value: object) -> TypeGuard[dict[str, dict[str, object]]]:
    """Return whether a value is deepagents' table of background jobs, each with a `task_id` and a `status`."""
    return isinstance(value, dict) and all(
        isinstance(job, dict) and job.keys() >= {"task_id", "status"} for job in value.values()
    )
