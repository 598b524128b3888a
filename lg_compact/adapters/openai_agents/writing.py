"""Convert the view back to Responses API items. Unchanged items are returned as the same objects."""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage

from lg_compact.adapters.conversation import Conversation, ViewEntry
from lg_compact.adapters.openai_agents.reading import (
    Item,
    Unit,
    content_pieces,
    input_text,
    is_tool_call,
    item_to_block,
    role_of,
)
from lg_compact.core.cutting.arguments import EXCERPT_SUFFIX
from lg_compact.core.history.messages import block_text, calls_of, text_of, to_json

# A computer call's result can be nothing but a picture.
_BLANK_SCREENSHOT = {
    "type": "computer_screenshot",
    "image_url": "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR42mP4DwABAQEAHLCMmQAAAABJRU5ErkJggg==",
}


def to_input_items(conversation: Conversation[Unit], view: Sequence[BaseMessage]) -> list[Item]:
    """Return the view as Responses API input items."""
    items: list[Item] = []
    for entry in conversation.match_view(view):
        if entry.index is None:
            items += _added_items(conversation, entry.message, items)
            continue
        unit = conversation.units[entry.index]
        if not entry.edited:
            items += unit
        elif role_of(unit[0]) == "assistant":
            items += _edited_reply_items(conversation, entry, unit)
        else:
            items.append(unit[0] | _edited_fields(conversation, entry, unit[0]))
    return items


def _added_items(conversation: Conversation[Unit], message: BaseMessage, sent: list[Item]) -> list[Item]:
    """Return the items for a message that has no original: the memory, or the call for a late result."""
    if isinstance(message, HumanMessage):
        return [{"role": "user", "content": text_of(message)}]
    # The API lets a result come several replies after its call, which may have left the view by then.
    missing = {call["id"] for call in calls_of(message)} - {item.get("call_id") for item in sent}
    return [
        _without_id(item)
        for unit in conversation.units
        for item in unit
        if is_tool_call(item) and item["call_id"] in missing
    ]


def _edited_fields(conversation: Conversation[Unit], entry: ViewEntry, item: Item) -> Item:
    """Return the fields to replace in a prompt or result that was cut.

    A cut screenshot becomes a blank one, and a cut list of tools an empty one.
    """
    text, kind = text_of(entry.message), item.get("type")
    if kind == "shell_call_output" and isinstance(item["output"], list):
        return {"output": [{**run, "stdout": text, "stderr": ""} for run in item["output"][-1:]]}
    if kind == "computer_call_output":
        return {"output": _BLANK_SCREENSHOT}
    if "tools" in item:
        return {"tools": []}
    content = (
        text
        if isinstance(entry.message.content, str)
        else conversation.edited_content(entry, content_pieces, input_text)
    )
    return {"output" if role_of(item) == "tool" else "content": content}


def _edited_reply_items(conversation: Conversation[Unit], entry: ViewEntry, unit: Unit) -> list[Item]:
    """Return the items of a reply that was cut."""
    other_items = [item for item in unit if not is_tool_call(item)]
    changes = dict(zip(map(id, other_items), conversation.block_edits(entry), strict=True))
    items = list(_apply_edits(unit, changes, conversation.argument_edits(entry)))
    if any(changes[id(item)] and "role" not in item for item in other_items):
        # A hosted tool's items were removed. The API refuses reasoning without the items that followed it, and
        # those items without their reasoning, unless they have no id.
        items = [_detach_from_reasoning(item) for item in items if item.get("type") != "reasoning"]
    return items or [_assistant_message(text_of(entry.message))]


def _apply_edits(unit: Unit, changes: dict[int, str | None], arguments: dict[str, Any]) -> Iterator[Item]:
    """Yield a reply's items with their cuts applied, leaving out those that the view removed.

    `changes` maps an item's `id()` to its entry in `block_edits`, and `arguments` comes from `argument_edits`.
    """
    for item in unit:
        if not is_tool_call(item):
            text = changes[id(item)]
            if text != "":
                yield item if text is None else _replace_text(item, text)
        elif item["call_id"] in arguments:
            cut = arguments[item["call_id"]]
            yield item if cut is None else item | _argument_fields(item, cut)


def _replace_text(item: Item, text: str) -> Item:
    """Return a reply's item with `text` as its content. A hosted tool's item becomes a plain assistant message."""
    if "role" not in item:
        return _assistant_message(text)
    if isinstance(item["content"], str):
        return item | {"content": text}
    return item | {"content": [{"type": "output_text", "text": text, "annotations": []}]}


def _argument_fields(call: Item, arguments: Any) -> Item:
    """Return the fields that carry these arguments in a call of this kind."""
    if call["type"] == "function_call":
        return {"arguments": arguments if isinstance(arguments, str) else to_json(arguments)}
    # The API fixes the names of its own items' fields.
    named = {key.removesuffix(EXCERPT_SUFFIX): value for key, value in arguments.items()}
    return {key: value for key, value in named.items() if key in call}


def _detach_from_reasoning(item: Item) -> Item:
    """Return a call without the id that ties it to its reasoning item, a message as plain text, or else the item."""
    if is_tool_call(item):
        return _without_id(item)
    return _assistant_message(block_text(item_to_block(item))) if "role" in item else item


def _assistant_message(text: str) -> Item:
    return {"role": "assistant", "content": text}


def _without_id(item: Item) -> Item:
    return {key: value for key, value in item.items() if key != "id"}
