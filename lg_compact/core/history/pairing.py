"""Giving every call one result and every result a call, as providers insist, even where the transcript does not."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from lg_compact.core.history.messages import calls_of


def paired(messages: Iterable[BaseMessage]) -> Iterator[BaseMessage]:
    waiting: list[Mapping[str, Any]] = []
    for message in messages:
        if isinstance(message, ToolMessage):
            if call := next((call for call in waiting if call["id"] == message.tool_call_id), None):
                waiting.remove(call)
            else:
                yield from map(_missing_result, waiting)
                waiting = []
                yield _missing_call(message)
        else:
            yield from map(_missing_result, waiting)
            waiting = [call for call in calls_of(message) if call["id"] is not None]
        yield message
    yield from map(_missing_result, waiting)


def _missing_result(call: Mapping[str, Any]) -> ToolMessage:
    return ToolMessage(
        "[no result was recorded]", tool_call_id=call["id"], name=call["name"], id=f"lg_compact-result-{call['id']}"
    )


def _missing_call(result: ToolMessage) -> AIMessage:
    call = {"name": result.name or "unknown", "args": {}, "id": result.tool_call_id}
    return AIMessage("", tool_calls=[call], id=f"lg_compact-call-{result.tool_call_id}")
