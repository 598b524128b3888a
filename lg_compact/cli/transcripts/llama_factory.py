"""Read LLaMA-Factory's messages, whose blocks each have a `type` and a `value`, and whose calls have no ids."""

import json
from contextlib import suppress

from lg_compact.cli.transcripts.chat import blocks_in, media_block
from lg_compact.cli.transcripts.source import Fields
from lg_compact.core.history.messages import to_json


def recognises(item: Fields) -> bool:
    """Tell whether an item is a message in LLaMA-Factory's format."""
    blocks = blocks_in(item)
    if not blocks or item.get("tool_call_id") or len(blocks) != len(item["content"]):
        return False
    return all("type" in block and "value" in block for block in blocks)


def turns_of(item: Fields, open_calls: int) -> list[Fields]:
    """Convert a message to the common shape. A tool turn that answers all `open_calls` becomes a turn for each."""
    blocks = list(map(_convert_block, item["content"]))
    if item.get("role") == "tool" and open_calls > 1:
        # One turn answers all the calls, with a block for each or with a JSON list.
        results = [[block] for block in blocks] if len(blocks) > 1 else _results_in_json_list(blocks[0])
        if len(results) == open_calls:
            return [{"role": "tool", "content": result} for result in results]
    return [{**item, "content": blocks}]


def _results_in_json_list(block: Fields) -> list[list[Fields]]:
    """Return the content of one result for each value in a block's JSON list, or nothing if it is no list."""
    with suppress(ValueError):
        values = json.loads(block.get("text", ""))
        if isinstance(values, list):
            return [[{"type": "text", "text": to_json(value)}] for value in values]
    return []


def _convert_block(block: Fields) -> Fields:
    """Convert one block to LangChain's form. One of an unknown type stays as it is."""
    kind, value = block["type"].strip().lower(), block["value"]
    if kind in ("text", "reasoning"):
        return {"type": kind, kind: value}
    if kind == "tool_call":
        call = json.loads(value) if isinstance(value, str) else value
        return {"type": "tool_call", "name": call["name"], "args": call.get("arguments")}
    if kind in ("image_url", "audio_url", "video_url"):
        return media_block(kind.removesuffix("_url"), url=value)
    return block
