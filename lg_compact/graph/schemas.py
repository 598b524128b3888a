"""A tool of any kind as the schema that a request carries, which is what its tokens are counted from."""

import threading
from collections.abc import Hashable
from typing import Any

from cachetools import LRUCache, cached
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic_core import to_json

from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.providers.filtering import as_deferred

# More tools than any one process binds, and a few megabytes at most.
_MOST_SCHEMAS = 4096


def schema_of(tool: Any) -> ToolSchema:
    if isinstance(tool, BaseTool):
        return _schema_of_tool(tool)
    if not isinstance(tool, dict):
        return convert_to_openai_tool(tool)
    is_bare_schema = "type" not in tool and ("name" in tool or "title" in tool)
    if not is_bare_schema:
        return tool
    schema = convert_to_openai_tool(tool)
    return as_deferred(schema) if tool.get("defer_loading") else schema


def _is_deferred(tool: BaseTool) -> bool:
    """LangChain keeps the mark for tool search beside a tool's schema."""
    return bool((tool.extras or {}).get("defer_loading"))


def _all_that_shapes_the_schema(tool: BaseTool) -> Hashable:
    arguments = to_json(tool.args_schema, fallback=repr) if isinstance(tool.args_schema, dict) else tool.args_schema
    return type(tool), tool.name, tool.description, arguments, _is_deferred(tool)


@cached(LRUCache(_MOST_SCHEMAS), key=_all_that_shapes_the_schema, lock=threading.Lock())
def _schema_of_tool(tool: BaseTool) -> ToolSchema:
    """Deriving it takes about a millisecond, and an agent may bind hundreds of tools at every step."""
    schema = convert_to_openai_tool(tool)
    return as_deferred(schema) if _is_deferred(tool) else schema
