"""One saved item, in any provider's shape, as LangChain messages.

LangChain's own converter takes the common case. This adds what it lacks: Anthropic's tool blocks, the items of OpenAI's
Responses API, and calls whose arguments are not JSON. Token usage is left behind, as it describes another request.
"""

import json
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages

from lg_compact.cli.terminal import brief
from lg_compact.core.history.messages import to_json
from lg_compact.core.history.transcript import COMMAND_REPLY

_ROLES = {
    **dict.fromkeys(("user", "human", "humanmessage", "humanmessagechunk"), "user"),
    **dict.fromkeys(("assistant", "ai", "aimessage", "aimessagechunk"), "assistant"),
    **dict.fromkeys(("system", "developer", "systemmessage"), "system"),
    **dict.fromkeys(("tool", "toolmessage"), "tool"),
}


class NotAMessageError(ValueError):
    pass


def messages_in(item: object) -> list[BaseMessage]:
    if isinstance(item, list) and len(item) == 2 and isinstance(item[0], str):
        item = {"role": item[0], "content": item[1]}
    if not isinstance(item, dict):
        raise NotAMessageError(f"{brief(to_json(item), 40)} is not a message")
    try:
        return _converted(_flattened(item))
    except NotAMessageError:
        raise
    except KeyError as error:
        raise NotAMessageError(f"this message lacks `{error.args[0]}`") from None
    except (ValueError, TypeError, AttributeError, IndexError):
        raise NotAMessageError("this message's content or tool calls have an unknown shape") from None


def _flattened(item: dict[str, Any]) -> dict[str, Any]:
    """The item with `role` and `content` at its top, as Chat Completions has them."""
    if item.get("type") == "constructor":  # dumpd
        return {**item["kwargs"], "role": item["kwargs"].get("role") or item["id"][-1]}
    if "role" not in item and isinstance(item.get("data"), dict):  # messages_to_dict
        return {"type": item.get("type"), **item["data"]}
    if item.get("type") == "function_call":
        return {"role": "assistant", "tool_calls": [{"id": item["call_id"], "function": item}]}
    if item.get("type") == "function_call_output":
        return {"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]}
    if item.get("type") == "reasoning":
        thought = "\n".join(part["text"] for part in item.get("summary") or ())
        return {"role": "assistant", "content": [{"type": "reasoning", "reasoning": thought}]}
    return item


def _converted(item: dict[str, Any]) -> list[BaseMessage]:
    if not (named := item.get("role") or item.get("type")):
        raise NotAMessageError("this object has no `role`")
    if not (role := _ROLES.get(str(named).strip().lower())):
        raise NotAMessageError(f"the role {brief(named, 30)!r} is not user, assistant, system or tool")
    content = item.get("content") if item.get("tool_calls") else item["content"]
    content = to_json(content) if role == "tool" and not _is_content(content) else content or ""
    blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    if role == "assistant":
        return [_assistant(item, content, blocks)]
    if role == "tool":
        return [_result(item["tool_call_id"], content, item.get("name"), failed=item.get("status") == "error")]
    results: list[BaseMessage] = [
        _result(block["tool_use_id"], block.get("content") or "", None, failed=bool(block.get("is_error")))
        for block in blocks
        if block.get("type") == "tool_result"
    ]
    if results and not (content := [b for b in content if isinstance(b, str) or b.get("type") != "tool_result"]):
        return results
    return [*results, *convert_to_messages([{"role": role, "content": content}])]


def _is_content(value: object) -> bool:
    """Some logs hold a tool's result as the JSON value that it returned."""
    if isinstance(value, list):
        return all(isinstance(part, dict) and isinstance(part.get("type"), str) for part in value)
    return value is None or isinstance(value, str)


def _result(call_id: object, content: Any, name: str | None, *, failed: bool) -> ToolMessage:
    return ToolMessage(content, tool_call_id=str(call_id), name=name, status="error" if failed else "success")


def _assistant(item: dict[str, Any], content: Any, blocks: list[dict[str, Any]]) -> AIMessage:
    given = [*(item.get("tool_calls") or ()), *(item.get("invalid_tool_calls") or ())]
    calls = [_call(call) for call in given or [block for block in blocks if block.get("type") == "tool_use"]]
    reasoning = item.get("reasoning_content") or (item.get("additional_kwargs") or {}).get("reasoning_content")
    return AIMessage(
        content,
        tool_calls=[call for call in calls if isinstance(call["args"], dict)],
        invalid_tool_calls=[call for call in calls if isinstance(call["args"], str)],
        additional_kwargs={"reasoning_content": reasoning} if reasoning else {},
        response_metadata={k: v for k, v in (item.get("response_metadata") or {}).items() if k == COMMAND_REPLY},
    )


def _call(call: dict[str, Any]) -> dict[str, Any]:
    function = call.get("function", call)
    arguments = function.get("arguments") or function.get("args") or function.get("input") or {}
    try:
        parsed = json.loads(arguments, strict=False) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        parsed = None
    args = parsed if isinstance(parsed, dict) else arguments if isinstance(arguments, str) else to_json(arguments)
    if not isinstance(function["name"], str):
        raise NotAMessageError("this message has a tool call without a name")
    return {"name": function["name"], "args": args, "id": str(call["id"])}
