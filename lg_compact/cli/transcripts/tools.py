"""Convert a request's tools from any provider's format to OpenAI's."""

import json
from contextlib import suppress
from typing import Any

from lg_compact.cli.transcripts.gemini import fields_of
from lg_compact.cli.transcripts.source import Fields, Source

_SCHEMA_KEYS = ("parameters", "input_schema", "parameters_json_schema")


def schemas_of(tools: Any, source: Source) -> list[Fields]:
    """Convert a request's tools to OpenAI's schemas. Groups are flattened, and a tool with no schema is noted."""
    if isinstance(tools, str):  # data sets keep them as JSON text
        with suppress(ValueError, RecursionError):
            tools = json.loads(tools)
    pending = list(tools) if isinstance(tools, list) else list(filter(None, [tools]))
    schemas = []
    for tool in pending:
        match fields_of(tool) if isinstance(tool, dict) else None:
            case {"function_declarations": list(group)} | {"type": "namespace", "tools": list(group)}:
                pending += group
            case {"cache_point": _}:
                pass  # a mark for the provider
            case {"function": dict(inner)} | {"tool_spec": dict(inner)} | {"system_tool": dict(inner)}:
                schemas.append(_openai_schema(fields_of(inner)))
            case dict(fields) if fields:
                schemas.append(_openai_schema(fields))
            case _:
                source.note("left out a tool that has no schema", tool)
    return schemas


def _openai_schema(tool: Fields) -> Fields:
    """Convert one tool's name, description and parameters to OpenAI's function format."""
    parameters: Any = next((tool[key] for key in _SCHEMA_KEYS if tool.get(key)), {})
    if isinstance(parameters, dict) and parameters.keys() == {"json"}:  # Bedrock
        parameters = parameters["json"]
    # A provider's own tool has only a type, or in Gemini's shape one key.
    name = tool.get("name") or tool.get("type") or next(iter(tool), "tool")
    function = {"name": str(name), "description": str(tool.get("description") or ""), "parameters": parameters}
    return {"type": "function", "function": function}
