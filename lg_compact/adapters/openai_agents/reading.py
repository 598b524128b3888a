"""Convert Responses API items to LangChain messages. A unit is the items of one reply, or any other single item."""

from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from lg_compact.adapters.conversation import assistant, text_block
from lg_compact.core.history.messages import Block, to_json

Item = dict[str, Any]
Unit = tuple[Item, ...]

_ARGUMENTS = ("arguments", "input", "action", "actions", "operation", "code")
_UNREAD_IN_V1 = frozenset({"id", "call_id", "status", "encrypted_content", "provider_data"})


def units_of(items: Sequence[Item]) -> list[Unit]:
    """Group items into units, each of which becomes one message."""
    units: list[list[Item]] = []
    for item in items:
        if units and role_of(item) == role_of(units[-1][0]) == "assistant":
            units[-1].append(item)
        else:
            units.append([item])
    return list(map(tuple, units))


def role_of(item: Item) -> str:
    role = item.get("role")
    if role:
        return "system" if role == "developer" else str(role)
    return "tool" if item.get("call_id") and str(item.get("type")).endswith("_output") else "assistant"


def is_call(item: Item) -> bool:
    return role_of(item) == "assistant" and bool(item.get("call_id"))


def read(unit: Unit) -> BaseMessage:
    """Convert a unit to a LangChain message."""
    item = unit[0]
    role = role_of(item)
    if role == "assistant":
        return _reply(unit, reply_block)
    given = item.get("output" if role == "tool" else "content")
    content: Any = given if isinstance(given, str) else list(map(_block, pieces_of(unit)))
    if role == "tool":
        return ToolMessage(content, tool_call_id=item["call_id"])
    return HumanMessage(content) if role == "user" else SystemMessage(content)


def read_as_in_v1(unit: Unit) -> BaseMessage:
    """Convert a unit as release 0.1 did, to find a ledger that it stored."""
    return _reply(unit, _block_in_v1) if role_of(unit[0]) == "assistant" else read(unit)


def pieces_of(unit: Unit) -> list[Item]:
    """Return the content parts of a prompt or a tool result."""
    item = unit[0]
    given = item.get("output", item.get("content"))
    if item.get("type") == "shell_call_output" and isinstance(given, list):
        given = "\n".join(filter(None, (run.get(stream) for run in given for stream in ("stdout", "stderr"))))
    elif "tools" in item:
        given = to_json(item["tools"])
    if isinstance(given, str):
        return [input_text(given)]
    return [given] if isinstance(given, dict) else list(given or ())


def input_text(text: str) -> Item:
    return {"type": "input_text", "text": text}


def reply_block(item: Item) -> Block:
    """Convert an item of a reply, other than a tool call, to a content block."""
    if item.get("type") == "reasoning":
        parts = item.get("content") or item.get("summary") or ()
        return {"type": "reasoning", "reasoning": "\n".join(part["text"] for part in parts), "id": item.get("id")}
    if item.get("type") == "image_generation_call" and item.get("result"):
        return {"type": "image", "base64": item["result"]}
    if "role" not in item:  # the provider's own: a hosted tool's work, its compaction, or a kind yet to come
        return {"type": "item_reference", **{key: value for key, value in item.items() if key != "provider_data"}}
    content = item.get("content") or ""
    if isinstance(content, str):
        return text_block(content)
    return text_block("".join(part.get("text") or part.get("refusal") or "" for part in content))


def _block_in_v1(item: Item) -> Block:
    is_image = item.get("type") == "image_generation_call" and item.get("result")
    if "role" in item or item.get("type") == "reasoning" or is_image:
        return reply_block(item)
    return text_block(to_json({key: value for key, value in item.items() if key not in _UNREAD_IN_V1}))


def _reply(unit: Unit, block_of: Callable[[Item], Block]) -> AIMessage:
    calls = [
        (item["call_id"], item.get("name") or item["type"].removesuffix("_call"), _arguments(item))
        for item in filter(is_call, unit)
    ]
    return assistant([block_of(item) for item in unit if not is_call(item)], calls)


def _arguments(call: Item) -> object:
    if call["type"] == "function_call":
        return call["arguments"]
    return {name: call[name] for name in _ARGUMENTS if name in call}


def _block(piece: Item) -> Block:
    if piece.get("type") == "computer_screenshot":
        return {**piece, "type": "input_image"}
    return text_block(piece["text"]) if "text" in piece else piece
