"""Read what Pydantic AI's `all_messages_json()` returns: requests and responses, each made of parts."""

from typing import Any

from lg_compact.cli.terminal import brief
from lg_compact.cli.transcripts.chat import media_block
from lg_compact.cli.transcripts.source import Fields, Source
from lg_compact.core.history.messages import to_json

_FILES_BY_URL = ("image-url", "audio-url", "video-url", "document-url")


def recognises(item: object) -> bool:
    """Tell whether an item is one of Pydantic AI's requests or responses."""
    return isinstance(item, dict) and item.get("kind") in ("request", "response") and "parts" in item


def instructions_in(items: list[Any]) -> str | None:
    """Return the newest instructions. Every request records them, but the model is sent only the newest."""
    given = [item.get("instructions") for item in items if recognises(item)]
    return next(filter(None, reversed(given)), None)


def turns_of(item: Fields, source: Source) -> list[Fields]:
    """Convert a response to one turn in the common shape, or a request to a turn for each part.

    A request's part of an unknown kind is left out, and noted in `source`.
    """
    if item["kind"] == "response":
        return [{"role": "assistant", "content": list(map(_reply_block, item["parts"]))}]
    turns = []
    for part in item["parts"]:
        kind = part["part_kind"]
        if kind == "system-prompt":
            turns.append({"role": "system", "content": part["content"]})
        elif kind == "user-prompt":
            turns.append({"role": "user", "content": _convert_content(part["content"])})
        elif kind == "tool-return" or (kind == "retry-prompt" and part.get("tool_name")):
            turns.append(_tool_turn(part))
        elif kind in ("retry-prompt", "retry-feedback"):
            turns.append({"role": "user", "content": _as_text(part["content"])})
        else:
            source.note(f"left out a `{brief(kind, 40)}` part of a request", part)
    return turns


def _tool_turn(part: Fields) -> Fields:
    """Convert a tool's return, or a prompt to retry its call, to a tool turn."""
    value = part["content"]
    values = value if isinstance(value, list) else [value]
    failed = part["part_kind"] == "retry-prompt" or part.get("outcome", "success") != "success"
    return {
        "role": "tool",
        "tool_call_id": part.get("tool_call_id"),
        "name": part["tool_name"],
        "content": _convert_content(values) if any(map(_is_file, values)) else _as_text(value),
        "status": "error" if failed else "success",
    }


def _reply_block(part: Fields) -> Fields:
    """Convert one part of a response to a content block."""
    kind = part["part_kind"]
    if kind == "text":
        return {"type": "text", "text": part["content"]}
    if kind == "thinking":
        return {"type": "reasoning", "reasoning": part["content"]}
    if kind == "tool-call":
        return {"type": "tool_call", "id": part.get("tool_call_id"), "name": part["tool_name"], "args": part["args"]}
    if kind == "file":
        return _convert_block(part["content"])
    return {**part, "type": kind}


def _convert_content(content: str | list[Any]) -> str | list[Fields]:
    """Convert a prompt's or a result's content to text or blocks, without cache points."""
    if isinstance(content, str):
        return content
    # A cache point is a mark for the provider, which no model reads.
    return [
        _convert_block(each) for each in content if not (isinstance(each, dict) and each.get("kind") == "cache-point")
    ]


def _is_file(value: object) -> bool:
    """Tell whether a value is a file, given by its content, its URL or an uploaded id."""
    return isinstance(value, dict) and value.get("kind") in ("binary", "uploaded-file", *_FILES_BY_URL)


def _convert_block(value: Any) -> Fields:
    """Convert a file to a media block, and any other value to a text block."""
    if _is_file(value):
        mime_type = value.get("media_type") or value["kind"].partition("-")[0]
        return media_block(mime_type, base64=value.get("data"), url=value.get("url") or value.get("file_id"))
    if isinstance(value, dict) and value.get("kind") == "text-content":
        value = value["content"]
    return {"type": "text", "text": _as_text(value)}


def _as_text(value: object) -> str:
    """Return a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else to_json(value)
