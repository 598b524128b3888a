"""Read what Pydantic AI's `all_messages_json()` returns: requests and responses, each made of parts."""

from typing import Any

from lg_compact.cli.terminal import brief
from lg_compact.cli.transcripts.chat import media_block
from lg_compact.cli.transcripts.source import Fields, Source
from lg_compact.core.history.messages import to_json

_FILES_BY_URL = ("image-url", "audio-url", "video-url", "document-url")


def recognises(item: object) -> bool:
    return isinstance(item, dict) and item.get("kind") in ("request", "response") and "parts" in item


def instructions_in(items: list[Any]) -> str | None:
    """Return the newest instructions. Every request records them, but the model is sent only the newest."""
    given = [item.get("instructions") for item in items if recognises(item)]
    return next(filter(None, reversed(given)), None)


def turns_of(item: Fields, source: Source) -> list[Fields]:
    if item["kind"] == "response":
        return [{"role": "assistant", "content": list(map(_reply_block, item["parts"]))}]
    turns = []
    for part in item["parts"]:
        kind = part["part_kind"]
        if kind == "system-prompt":
            turns.append({"role": "system", "content": part["content"]})
        elif kind == "user-prompt":
            turns.append({"role": "user", "content": _content(part["content"])})
        elif kind == "tool-return" or (kind == "retry-prompt" and part.get("tool_name")):
            turns.append(_result(part))
        elif kind in ("retry-prompt", "retry-feedback"):
            turns.append({"role": "user", "content": _text(part["content"])})
        else:
            source.note(f"left out a `{brief(kind, 40)}` part of a request", part)
    return turns


def _result(part: Fields) -> Fields:
    value = part["content"]
    values = value if isinstance(value, list) else [value]
    failed = part["part_kind"] == "retry-prompt" or part.get("outcome", "success") != "success"
    return {
        "role": "tool",
        "tool_call_id": part.get("tool_call_id"),
        "name": part["tool_name"],
        "content": _content(values) if any(map(_is_file, values)) else _text(value),
        "status": "error" if failed else "success",
    }


def _reply_block(part: Fields) -> Fields:
    kind = part["part_kind"]
    if kind == "text":
        return {"type": "text", "text": part["content"]}
    if kind == "thinking":
        return {"type": "reasoning", "reasoning": part["content"]}
    if kind == "tool-call":
        return {"type": "tool_call", "id": part.get("tool_call_id"), "name": part["tool_name"], "args": part["args"]}
    if kind == "file":
        return _block(part["content"])
    return {**part, "type": kind}


def _content(content: str | list[Any]) -> str | list[Fields]:
    if isinstance(content, str):
        return content
    # A cache point is a mark for the provider, which no model reads.
    return [_block(each) for each in content if not (isinstance(each, dict) and each.get("kind") == "cache-point")]


def _is_file(value: object) -> bool:
    return isinstance(value, dict) and value.get("kind") in ("binary", "uploaded-file", *_FILES_BY_URL)


def _block(value: Any) -> Fields:
    if _is_file(value):
        mime_type = value.get("media_type") or value["kind"].partition("-")[0]
        return media_block(mime_type, base64=value.get("data"), url=value.get("url") or value.get("file_id"))
    if isinstance(value, dict) and value.get("kind") == "text-content":
        value = value["content"]
    return {"type": "text", "text": _text(value)}


def _text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value)
