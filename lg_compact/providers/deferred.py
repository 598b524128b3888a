"""Counts deferred tools, which are sent with a request but stay out of the prompt until a search finds them."""

from collections.abc import Iterator, Sequence

from langchain_core.messages import BaseMessage

from lg_compact.core.history.memo import per_message
from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.providers.description import Family


def counted_tools(
    tools: Sequence[ToolSchema], messages: Sequence[BaseMessage] = (), family: Family | None = None
) -> list[ToolSchema]:
    """Return the parts of the tools that the model reads. The result is for counting, not for sending.

    Claude reads nothing of a deferred tool until a message refers to it. OpenAI's models read its name and
    description, and a search result carries the rest itself. Other providers ignore the mark. Without a `family`,
    the search tool tells which of the first two it is.
    """
    if family is None:
        family = "openai" if any(tool.get("type") == "tool_search" for tool in tools) else "anthropic"
    if family == "openai":
        return list(map(_openai_prompt_form, tools))
    if family != "anthropic" or not any(map(_is_deferred, tools)):
        return list(tools)
    found = {name for message in messages for name in _referenced_tools(message)}
    return [tool for tool in tools if not _is_deferred(tool) or _function_definition(tool).get("name") in found]


def _function_definition(tool: ToolSchema) -> ToolSchema:
    """Return the mapping that holds a tool's name: its `function` in OpenAI's format, or else the tool itself."""
    definition: ToolSchema = tool.get("function", tool)
    return definition


def _is_deferred(tool: ToolSchema) -> bool:
    """Tell whether a tool is marked `defer_loading`, and so stays out of the prompt until a search finds it."""
    return bool(tool.get("defer_loading") or _function_definition(tool).get("defer_loading"))


def _openai_prompt_form(tool: ToolSchema) -> ToolSchema:
    """Return the part of a tool that OpenAI puts in the prompt."""
    if tool.get("type") == "namespace":  # its own description stands for the deferred tools in it
        return {**tool, "tools": [each for each in tool.get("tools", ()) if not _is_deferred(each)]}
    if tool.get("type") != "function" or not _is_deferred(tool):
        return tool
    heading = {key: value for key, value in _function_definition(tool).items() if key in ("name", "description")}
    return {"type": "function", "function": heading}


@per_message
def _referenced_tools(message: BaseMessage) -> frozenset[str]:
    """Return the names of the deferred tools that a message loads, through its `tool_reference` blocks."""
    return frozenset(_tool_references(message.content))


def _tool_references(value: object) -> Iterator[str]:
    """Yield the names in all `tool_reference` blocks, whose depth varies with the searcher and the format."""
    if isinstance(value, dict):
        if value.get("type") == "tool_reference":
            yield str(value.get("tool_name"))
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from _tool_references(each)
