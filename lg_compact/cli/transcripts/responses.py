"""Read the items of OpenAI's Responses API, which lists a reply's reasoning, text and calls one by one."""

from lg_compact.cli.transcripts.builder import FRAGMENT
from lg_compact.cli.transcripts.source import Fields


def recognises(item: Fields) -> bool:
    """Tell whether this is a Responses item other than a message. Messages are read as in Chat Completions."""
    kind = str(item.get("type"))
    if "role" in item:
        return False
    if kind in ("reasoning", "compaction", "item_reference"):
        return True
    return kind.endswith(("_call", "_output")) or kind.startswith("mcp_")


def turn_of(item: Fields) -> Fields:
    """Convert a Responses item to the common shape: a tool's result, or a fragment of a reply."""
    kind = item["type"]
    # Only what the client runs has a `call_id`. An item for a server's tool holds its own result.
    if item.get("call_id") and kind.endswith("_output"):
        return {"role": "tool", "tool_call_id": item["call_id"], "content": _result_content(item)}
    if item.get("call_id"):
        call = {
            "id": item["call_id"],
            "name": item.get("name") or kind.removesuffix("_call"),
            "args": _call_arguments(item),
        }
        return {"role": "assistant", "tool_calls": [call], FRAGMENT: True}
    if kind == "reasoning":
        parts = item.get("content") or item.get("summary") or ()
        item = {**item, "reasoning": "\n".join(part["text"] for part in parts)}
    return {"role": "assistant", "content": [item], FRAGMENT: True}


def _call_arguments(call: Fields) -> object:
    """Return a call's arguments. For a built-in tool, those are the item's own fields."""
    if "arguments" in call:
        return call["arguments"]
    return {key: value for key, value in call.items() if key not in ("type", "id", "call_id", "name", "status")}


def _result_content(item: Fields) -> object:
    """Return the content of a tool's result. A screenshot becomes an image block."""
    output = item.get("output", item.get("tools"))
    if isinstance(output, dict) and output.get("type") == "computer_screenshot":
        return [{**output, "type": "input_image"}]
    return output
