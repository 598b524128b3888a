"""Read Gemini's contents, in the REST API's camel case or the Python SDK's snake case."""

from typing import Any

from pydantic.alias_generators import to_snake

from lg_compact.cli.transcripts.chat import media_block
from lg_compact.cli.transcripts.source import Fields


def recognises(item: Fields) -> bool:
    """Tell whether an item is one of Gemini's contents."""
    return "parts" in item and not item.get("content")


def turn_of(item: Fields) -> Fields:
    """Convert one of Gemini's contents to the common shape that `Builder` takes."""
    parts = item["parts"] if isinstance(item["parts"], list) else [item["parts"]]
    role = item.get("role") or "user"
    if role in ("function", "tool"):
        role = "user"  # the results are among its parts
    return {"role": role, "content": [block for part in parts for block in _convert_part(part)]}


def fields_of(value: Fields) -> Fields:
    """Return the fields in snake case, without the nulls that the SDK writes for unset ones."""
    return {to_snake(key): each for key, each in value.items() if each is not None}


def _convert_part(part: Any) -> list[Fields]:
    """Convert one part to content blocks. A function's response may bring media with it."""
    fields: Fields = {"text": part} if isinstance(part, str) else fields_of(part)
    match fields:
        case {"text": text, "thought": True}:
            return [{"type": "reasoning", "reasoning": text}]
        case {"text": text}:
            return [{"type": "text", "text": text}]
        case {"function_call": call}:
            return [{"type": "tool_use", "id": call.get("id"), "name": call["name"], "input": call.get("args")}]
        case {"function_response": result}:
            answer = {"tool_use_id": result.get("id"), "name": result["name"], "content": result.get("response")}
            media = [block for each in result.get("parts") or () for block in _convert_part(each)]
            return [{"type": "tool_result", **answer}, *media]
        case {"inline_data": file} | {"file_data": file}:
            file = fields_of(file)
            return [media_block(file.get("mime_type", ""), base64=file.get("data"), url=file.get("file_uri"))]
    return [fields] if fields else []
