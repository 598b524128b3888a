"""Reads tools of any kind and provider as schemas in OpenAI's format, which is what their tokens are counted from."""

import threading
from collections.abc import Hashable, Mapping
from typing import Any

from cachetools import LRUCache, cached
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic_core import to_json

from lg_compact.core.tokens.counting import ToolSchema

# More tools than any one process binds, and a few megabytes at most.
_MAX_SCHEMAS = 4096
# The options under which providers take the schema of a structured answer.
_OUTPUT_SCHEMA_OPTIONS = ("response_format", "format", "output_format", "response_schema", "response_json_schema")


def tools_in(options: Mapping[str, Any]) -> list[ToolSchema]:
    """Return the schemas of the tools in a model call's options. A structured output's schema counts as one more."""
    tools = [schema_of(each) for tool in options.get("tools") or () for each in _unpack_functions(tool)]
    holders = [options, *(options.get(key) for key in ("output_config", "text"))]
    answers = (holder.get(key) for holder in holders if isinstance(holder, Mapping) for key in _OUTPUT_SCHEMA_OPTIONS)
    return tools + [_output_schema_as_tool(answer) for answer in answers if isinstance(answer, dict | type)]


def name_of(tool: ToolSchema) -> str:
    """Return a tool's name. It is empty for a built-in tool that has none."""
    return str(tool.get("function", tool).get("name") or "")


def schema_of(tool: Any) -> ToolSchema:
    """Return the schema of a tool, a function or a class. A provider's built-in tool is returned as it is."""
    if isinstance(tool, BaseTool):
        return _schema_of_tool(tool)
    if not isinstance(tool, dict):
        return convert_to_openai_tool(tool)
    is_bare_schema = "type" not in tool and not tool.keys().isdisjoint(("name", "title", "toolSpec"))
    if not is_bare_schema:
        return tool
    schema = convert_to_openai_tool(tool)
    return _mark_deferred(schema) if tool.get("defer_loading") else schema


def _unpack_functions(tool: Any) -> list[Any]:
    """Return the functions in a Gemini tool, which holds them all, or else the tool alone."""
    return (tool.get("function_declarations") or [tool]) if isinstance(tool, dict) else [tool]


def _output_schema_as_tool(schema: dict[str, Any] | type) -> ToolSchema:
    """Wrap a structured output's schema as a tool, so that its tokens are counted with the tools'."""
    if isinstance(schema, type):
        return convert_to_openai_tool(schema)
    return {"type": "function", "function": {"name": "", "description": "", "parameters": schema}}


def _mark_deferred(tool: ToolSchema) -> ToolSchema:
    """Return a copy of a schema with `defer_loading` set."""
    return {**tool, "defer_loading": True}


def _is_deferred(tool: BaseTool) -> bool:
    """Tell whether a tool is marked for tool search, which LangChain keeps beside its schema."""
    return bool((tool.extras or {}).get("defer_loading"))


def _schema_cache_key(tool: BaseTool) -> Hashable:
    """Return a key that changes whenever the tool's schema would."""
    arguments = to_json(tool.args_schema, fallback=repr) if isinstance(tool.args_schema, dict) else tool.args_schema
    return type(tool), tool.name, tool.description, arguments, _is_deferred(tool)


@cached(LRUCache(_MAX_SCHEMAS), key=_schema_cache_key, lock=threading.Lock())
def _schema_of_tool(tool: BaseTool) -> ToolSchema:
    """Return a tool's schema. It is cached, since deriving it takes a millisecond and an agent may bind hundreds."""
    schema = convert_to_openai_tool(tool)
    return _mark_deferred(schema) if _is_deferred(tool) else schema
