"""Convert Responses API items to LangChain messages. A unit is the items of one reply, or any other single item."""

from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from lg_compact.adapters.conversation import build_ai_message, text_block
from lg_compact.core.history.messages import Block, to_json

Item = dict[str, Any]
Unit = tuple[Item, ...]

_ARGUMENT_FIELDS = ("arguments", "input", "action", "actions", "operation", "code")
_FIELDS_OMITTED_IN_V1 = frozenset({"id", "call_id", "status", "encrypted_content", "provider_data"})


def split_into_units(items: Sequence[Item]) -> list[Unit]:
    """Group items into units, each of which becomes one message."""
    units: list[list[Item]] = []
    for item in items:
        if units and role_of(item) == role_of(units[-1][0]) == "assistant":
            units[-1].append(item)
        else:
            units.append([item])
    return list(map(tuple, units))


def role_of(item: Item) -> str:
    """Return an item's role. One that states none is "tool" if it is a call's output, and otherwise "assistant"."""
    role = item.get("role")
    if role:
        return "system" if role == "developer" else str(role)
    return "tool" if item.get("call_id") and str(item.get("type")).endswith("_output") else "assistant"


def is_tool_call(item: Item) -> bool:
    return role_of(item) == "assistant" and bool(item.get("call_id"))


def to_message(unit: Unit) -> BaseMessage:
    """Convert a unit to a LangChain message."""
    item = unit[0]
    role = role_of(item)
    if role == "assistant":
        return _reply_to_message(unit, item_to_block)
    given = item.get("output" if role == "tool" else "content")
    content: Any = given if isinstance(given, str) else list(map(_piece_to_block, content_pieces(unit)))
    if role == "tool":
        return ToolMessage(content, tool_call_id=item["call_id"])
    return HumanMessage(content) if role == "user" else SystemMessage(content)


def to_v1_message(unit: Unit) -> BaseMessage:
    """Convert a unit as release 0.1 did, to find a ledger that it stored."""
    return _reply_to_message(unit, _to_v1_block) if role_of(unit[0]) == "assistant" else to_message(unit)


def content_pieces(unit: Unit) -> list[Item]:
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
    """Return the Responses API's content part for a text."""
    return {"type": "input_text", "text": text}


def item_to_block(item: Item) -> Block:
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


def _to_v1_block(item: Item) -> Block:
    """Convert an item of a reply as release 0.1 did, which made JSON text of a hosted tool's items."""
    is_image = item.get("type") == "image_generation_call" and item.get("result")
    if "role" in item or item.get("type") == "reasoning" or is_image:
        return item_to_block(item)
    return text_block(to_json({key: value for key, value in item.items() if key not in _FIELDS_OMITTED_IN_V1}))


def _reply_to_message(unit: Unit, to_block: Callable[[Item], Block]) -> AIMessage:
    """Convert the items of one reply to a LangChain message. `to_block` converts those that are not tool calls."""
    calls = [
        (item["call_id"], item.get("name") or item["type"].removesuffix("_call"), _call_arguments(item))
        for item in filter(is_tool_call, unit)
    ]
    return build_ai_message([to_block(item) for item in unit if not is_tool_call(item)], calls)


def _call_arguments(call: Item) -> object:
    """Return a function call's arguments as JSON text, or the fields that hold another kind of call's input."""
    if call["type"] == "function_call":
        return call["arguments"]
    return {name: call[name] for name in _ARGUMENT_FIELDS if name in call}


def _piece_to_block(piece: Item) -> Block:
    """Convert a content part of a prompt or a tool result to a LangChain content block."""
    if piece.get("type") == "computer_screenshot":
        return {**piece, "type": "input_image"}
    return text_block(piece["text"]) if "text" in piece else piece
