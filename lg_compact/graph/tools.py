"""The tools that let a model look back, look at its own usage, and compact."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool

from lg_compact.core.errors import SettingsError
from lg_compact.core.history.ledger import StoredLedger
from lg_compact.core.history.messages import calls_of
from lg_compact.core.settings import Settings
from lg_compact.engine.request import thread_id_in
from lg_compact.engine.tools import RECALL_DESCRIPTION, RECALL_SCHEMA, USAGE_DESCRIPTION, recall_page, usage_report
from lg_compact.graph.langgraph_internals import channels_of, read_channel
from lg_compact.graph.loan import current_loan
from lg_compact.graph.schemas import schema_of
from lg_compact.graph.state import HOOK_KEY, HOOK_METER, MESSAGES_KEY, compacted_keys, ledger_key
from lg_compact.recall.search import Searcher

logger = logging.getLogger("lg_compact")

_KIND = "lg_compact"
_NO_ARGUMENTS = {"type": "object", "properties": {}}
_COMPACT_DESCRIPTION = (
    "Summarize the earlier conversation to free your context. Call it when you have finished a part of your work. "
    "In keep, say what the summary must hold."
)
_COMPACT_SCHEMA = {"type": "object", "properties": {"keep": {"type": "string"}}}
_NO_TRANSCRIPT = (
    "This tool has no transcript to search: it is not running in a graph whose state holds the messages. "
    "The program must answer the call with compactor.recall(messages, ledger, **arguments), "
    "or name the key with context_tools(messages_key=...)."
)


def context_tools(
    *,
    recall_tool: str | None = "recall",
    usage_tool: str | None = "get_context_usage",
    compact_tool: str | None = None,
    embeddings: Embeddings | None = None,
    messages_key: str | None = None,
) -> list[BaseTool]:
    """The `recall` and `get_context_usage` tools, for a graph that you build yourself.

    Each can be renamed, or left out with None. Given a name, `compact_tool` lets the model ask for a compaction.
    They read the state of whichever graph runs them. Unless `messages_key` is given, they take the compacted list of
    messages in which they were called.
    """
    names = {"recall_tool": recall_tool, "usage_tool": usage_tool, "compact_tool": compact_tool}
    return build_tools(Settings.of({**names, "embeddings": embeddings}), Searcher(embeddings), messages_key)


def build_tools(settings: Settings, searcher: Searcher, messages_key: str | None = None) -> list[BaseTool]:
    # Small models send arguments that do not exist. That may not end a run.
    def recall(config: RunnableConfig, query: object = "", ref: object = "", offset: object = 0, **_: object) -> str:
        name = settings.recall_tool or ""
        messages, ledger = _conversation(config, name, messages_key)
        if not messages:
            logger.warning("%s", _NO_TRANSCRIPT)
            return _NO_TRANSCRIPT
        thread = thread_id_in(config)
        return recall_page(
            searcher, messages, ledger, tool_name=name, thread=thread, query=query, ref=ref, offset=offset
        )

    def usage(config: RunnableConfig, **_: object) -> str:
        ledger = _conversation(config, settings.usage_tool or "", messages_key)[1]
        return usage_report(ledger or _meter_of_hook(config))

    def compact(**_: object) -> str:
        """The next model call finds this call in the transcript, and compacts."""
        return "The earlier conversation will be compacted before your next step."

    specifications: tuple[tuple[str | None, str, Callable[..., str], dict[str, Any]], ...] = (
        (settings.recall_tool, RECALL_DESCRIPTION, recall, RECALL_SCHEMA),
        (settings.usage_tool, USAGE_DESCRIPTION, usage, _NO_ARGUMENTS),
        (settings.compact_tool, _COMPACT_DESCRIPTION, compact, _COMPACT_SCHEMA),
    )
    return [
        StructuredTool(
            name=name, description=description, func=function, args_schema=schema, metadata={_KIND: function.__name__}
        )
        for name, description, function, schema in specifications
        if name
    ]


def _conversation(config: RunnableConfig, tool: str, key: str | None) -> tuple[list[BaseMessage], StoredLedger | None]:
    """The transcript and the ledger behind a call of one of our tools."""
    key = key or _key_that_called(config, tool)
    messages = convert_to_messages(read_channel(config, key) or [])
    ledger = read_channel(config, ledger_key(key))
    loan = current_loan.get()
    if loan is None:
        return messages, ledger
    return loan.restored(messages), ledger or loan.ledger


def _meter_of_hook(config: RunnableConfig) -> StoredLedger | None:
    newest = convert_to_messages((read_channel(config, HOOK_KEY) or [])[-1:])
    return newest[0].response_metadata.get(HOOK_METER) if newest else None


def _key_that_called(config: RunnableConfig, tool: str) -> str:
    keys = compacted_keys(channels_of(config))
    for key in keys:
        newest = convert_to_messages((read_channel(config, key) or [])[-1:])
        if any(call["name"] == tool for message in newest for call in calls_of(message)):
            return key
    if keys and not read_channel(config, MESSAGES_KEY):
        return keys[0]
    return MESSAGES_KEY


def _kind_of(tool: object) -> str | None:
    """`recall`, `usage` or `compact` for one of our tools, whatever it is named."""
    if not isinstance(tool, BaseTool) or not tool.metadata:
        return None
    return tool.metadata.get(_KIND)


def is_ours(tool: object) -> bool:
    return _kind_of(tool) is not None


def recall_name(tools: Iterable[Any]) -> str:
    """Empty if `recall` is not among them."""
    return next((tool.name for tool in tools if _kind_of(tool) == "recall"), "")


def has_usage_tool(tools: Iterable[object]) -> bool:
    return any(_kind_of(tool) == "usage" for tool in tools)


def check_names(tools: Sequence[Any]) -> None:
    """Refuse a tool of the user's that has the name of one of ours."""
    theirs = {schema_of(tool).get("function", {}).get("name") for tool in tools if not is_ours(tool)}
    for tool in filter(is_ours, tools):
        if tool.name in theirs:
            setting = f"{_kind_of(tool)}_tool"
            raise SettingsError(
                f'One of your tools is already named `{tool.name}`. Give ours another name with {setting}="...", '
                f"or leave it out with {setting}=None."
            )
