"""The tools that let a model look back and look at its own usage."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.messages import convert_to_messages
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from lg_compact.core.errors import SettingsError
from lg_compact.core.settings import Settings
from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.engine.tools import RECALL_DESCRIPTION, USAGE_DESCRIPTION, recall_page, usage_report
from lg_compact.graph.state import LEDGER_KEY, read_channel
from lg_compact.recall.search import Searcher

_KIND = "lg_compact"


def context_tools(
    *,
    recall_tool: str | None = "recall",
    usage_tool: str | None = "get_context_usage",
    embeddings: Embeddings | None = None,
) -> list[BaseTool]:
    """The `recall` and `get_context_usage` tools, for a graph that you build yourself.

    Each can be renamed, or left out with None. They read the state of whichever graph runs them.
    """
    settings = Settings.of({"recall_tool": recall_tool, "usage_tool": usage_tool, "embeddings": embeddings})
    return build_tools(settings, Searcher(embeddings))


def build_tools(settings: Settings, searcher: Searcher) -> list[BaseTool]:
    # Small models send nulls, numbers as text and arguments that do not exist. None of that may end a run.
    def recall(config: RunnableConfig, query: object = "", ref: object = "", offset: object = 0, **_: object) -> str:
        messages = convert_to_messages(read_channel(config, "messages") or [])
        ledger, name = read_channel(config, LEDGER_KEY), settings.recall_tool or ""
        start = int(str(offset)) if str(offset).isdecimal() else 0
        query, ref = str(query or ""), str(ref or "")
        return recall_page(searcher, messages, ledger, tool_name=name, query=query, ref=ref, offset=start)

    def usage(config: RunnableConfig, **_: object) -> str:
        return usage_report(read_channel(config, LEDGER_KEY))

    # Written out, since a schema derived at each call costs time and its nullable types cost tokens.
    recall_arguments = {"query": {"type": "string"}, "ref": {"type": "string"}, "offset": {"type": "integer"}}
    specifications: tuple[tuple[str | None, str, Callable[..., str], dict[str, Any]], ...] = (
        (settings.recall_tool, RECALL_DESCRIPTION, recall, recall_arguments),
        (settings.usage_tool, USAGE_DESCRIPTION, usage, {}),
    )
    return [
        StructuredTool(
            name=name,
            description=description,
            func=function,
            args_schema={"type": "object", "properties": arguments},
            metadata={_KIND: function.__name__},
        )
        for name, description, function, arguments in specifications
        if name
    ]


def is_ours(tool: object) -> bool:
    return isinstance(tool, BaseTool) and _KIND in (tool.metadata or {})


def recall_name(tools: Iterable[object]) -> str:
    names = (tool.name for tool in tools if isinstance(tool, BaseTool) and (tool.metadata or {}).get(_KIND) == "recall")
    return next(names, "")


def check_names(tools: Sequence[Any]) -> None:
    """Refuse a tool of the user's that has the name of one of ours."""
    theirs = {schema_of(tool).get("function", {}).get("name") for tool in tools if not is_ours(tool)}
    for tool in filter(is_ours, tools):
        if tool.name in theirs:
            setting = f"{tool.metadata[_KIND]}_tool"
            raise SettingsError(
                f'One of your tools is already named `{tool.name}`. Give ours another name with {setting}="...", '
                f"or leave it out with {setting}=None."
            )


_schemas: dict[int, tuple[tuple[object, ...], ToolSchema]] = {}


def schema_of(tool: Any) -> ToolSchema:
    """The tool as a request carries it. Deriving that is slow, so it is kept for as long as the tool lives."""
    if isinstance(tool, dict) and not ({"name", "title"} & tool.keys() and "type" not in tool):
        return tool
    if not isinstance(tool, BaseTool):
        return convert_to_openai_tool(tool)
    inputs = (tool.name, tool.description, tool.args_schema)
    if (known := _schemas.get(id(tool))) is None:
        weakref.finalize(tool, _schemas.pop, id(tool), None)
    if known is None or known[0] != inputs:
        known = _schemas[id(tool)] = (inputs, convert_to_openai_tool(tool))
    return known[1]
