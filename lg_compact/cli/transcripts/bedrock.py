"""Read the messages of Bedrock's Converse API, where a block's one key names its type."""

from typing import Any

from lg_compact.cli.transcripts.chat import blocks_in
from lg_compact.cli.transcripts.source import Fields
from lg_compact.core.history.messages import to_json

_KEYS = frozenset({"text", "toolUse", "toolResult", "reasoningContent", "cachePoint"})


def recognises(item: Fields) -> bool:
    """Tell whether an item is a message in the format of Bedrock's Converse API."""
    # A tool's own turn can hold any JSON, and Converse has no such role.
    if item.get("role") not in ("user", "assistant"):
        return False
    return any("type" not in block and block.keys() & _KEYS for block in blocks_in(item))


def turn_of(item: Fields) -> Fields:
    """Convert a Converse message to the common shape that `Builder` takes."""
    # A server's tool has its result in the same reply. The two stay blocks, since no client answers that call.
    answered_here = set()
    if item["role"] == "assistant":
        answered_here = {block["toolResult"]["toolUseId"] for block in blocks_in(item) if "toolResult" in block}
    return {**item, "content": _convert_blocks(item["content"], answered_here)}


def _convert_blocks(content: list[Any], answered_here: set[str]) -> list[Any]:
    """Convert content blocks. Cache points are dropped, since no model reads them."""
    blocks = [block for block in content if not (isinstance(block, dict) and "cachePoint" in block)]
    return [_convert_block(block, answered_here) for block in blocks]


def _convert_block(block: Any, answered_here: set[str]) -> Any:
    """Convert one Converse block. A call or result whose id is in `answered_here` stays as it is."""
    match block:
        case {"type": _}:
            return block
        case {"text": text}:
            return {"type": "text", "text": text}
        case {"json": value}:
            return {"type": "text", "text": to_json(value)}
        case {"reasoningContent": reasoning}:
            return {"type": "reasoning_content", "reasoning_content": reasoning.get("reasoningText") or reasoning}
        case {"toolUse": call} if call["toolUseId"] not in answered_here:
            return {"type": "tool_use", "id": call["toolUseId"], "name": call["name"], "input": call.get("input")}
        case {"toolResult": result} if result["toolUseId"] not in answered_here:
            return {
                "type": "tool_result",
                "tool_use_id": result["toolUseId"],
                "content": _convert_blocks(result["content"], set()),
                "is_error": result.get("status") == "error",
            }
    return block
