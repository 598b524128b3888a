"""Builds the LangChain tools with which a model recalls originals, reads its usage and asks to compact."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from functools import partial, wraps
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool

from lg_compact.core.errors import SettingsError
from lg_compact.core.history.ledger import Ledger, StoredLedger, merge_ledger
from lg_compact.core.history.messages import calls_of
from lg_compact.core.history.rewritten import without_leading_system
from lg_compact.core.settings import Settings
from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.engine import tools as answers
from lg_compact.engine.engine import Engine
from lg_compact.engine.workers import in_worker
from lg_compact.graph.langgraph_internals import channels_of, read_channel
from lg_compact.graph.state import HOOK_KEY, MESSAGES_KEY, compacted_keys, ledger_key, messages_in_state
from lg_compact.providers.schemas import name_of, schema_of

_NO_ARGUMENTS = {"type": "object", "properties": {}}
_COMPACT_SCHEMA = {"type": "object", "properties": {"keep": {"type": "string"}}}


def context_tools(
    *,
    recall_tool: str | None = "recall",
    usage_tool: str | None = "get_context_usage",
    compact_tool: str | None = None,
    embeddings: Embeddings | None = None,
    messages_key: str | None = None,
) -> list[BaseTool]:
    """Return the `recall` and `get_context_usage` tools, for a graph that you build yourself.

    They read the state of whichever graph runs them.

    ```python
    agent = create_react_agent(with_compaction(model), [*tools, *context_tools()])
    ```

    Args:
        recall_tool: The name of the tool that searches and reads the originals, or None to leave it out.
        usage_tool: The name of the tool that tells how full the window is, or None to leave it out.
        compact_tool: A name adds a tool with which the model can ask for a compaction.
        embeddings: Lets `recall` search by meaning too.
        messages_key: The list of messages to read. By default, the compacted list in which the tool was called.

    Raises:
        SettingsError: if an argument is not valid.
    """
    names = {"recall_tool": recall_tool, "usage_tool": usage_tool, "compact_tool": compact_tool}
    return build_tools(Engine(Settings.of({**names, "embeddings": embeddings}), serves_tools=True), messages_key)


def build_tools(engine: Engine, messages_key: str | None = None, taken: Collection[str] = ()) -> list[BaseTool]:
    """Return the tools that the engine's settings name. They take any arguments, since small models invent some.

    One whose name is `taken` by a tool of the app's gets the prefix `context_`. There are none with `enabled=False`.
    """
    settings = engine.settings
    recall_name, usage_name, compact_name = (
        f"context_{name}" if name in taken else name
        for name in (settings.recall_tool or "", settings.usage_tool or "", settings.compact_tool or "")
    )

    def recall(config: RunnableConfig, **arguments: object) -> str:
        """Return a page of `recall` results, or a placeholder that the next model call fills in.

        The stored messages are read only if the model was given exactly those.
        """
        messages, ledger = _messages_and_ledger(config, recall_name, messages_key)
        searcher, last = engine.thread(config).searcher, Ledger.load_or_empty(ledger).last_call
        stored = searcher.transcripts.read(messages)
        was_given_all = last and last.count_in(stored) == len(stored) - 1  # but for its own reply
        if was_given_all and len(stored) > 1:
            return answers.recall_page(searcher, messages, ledger, recall_name, arguments)
        return answers.PAGE_FOLLOWS

    def usage(config: RunnableConfig, **_: object) -> str:
        """Report the size of the model's last request."""
        return answers.usage_report(_messages_and_ledger(config, usage_name, messages_key)[1])

    def compact(**_: object) -> str:
        """Acknowledge the request. The next model call finds it in the transcript, and compacts."""
        return "The earlier conversation will be compacted before your next step."

    specifications: tuple[tuple[str, str, Callable[..., str], dict[str, Any]], ...] = (
        (recall_name, answers.RECALL_DESCRIPTION, recall, answers.RECALL_SCHEMA),
        (usage_name, answers.USAGE_DESCRIPTION, usage, _NO_ARGUMENTS),
        (compact_name, answers.COMPACT_DESCRIPTION, compact, _COMPACT_SCHEMA),
    )
    return [
        StructuredTool(
            name=name, description=description, func=function, coroutine=_as_async(function), args_schema=schema
        )
        for name, description, function, schema in specifications
        if name and settings.enabled
    ]


def _as_async(function: Callable[..., str]) -> Callable[..., Awaitable[str]]:
    """Return an async version of the function, which runs it in a worker thread."""

    @wraps(function)  # LangChain reads the signature, to pass the config
    async def in_a_worker(*arguments: Any, **keywords: Any) -> str:
        """Call the function in a worker thread."""
        return await in_worker(partial(function, *arguments, **keywords))

    return in_a_worker


def _messages_and_ledger(
    config: RunnableConfig, tool: str, key: str | None
) -> tuple[Sequence[BaseMessage], StoredLedger | None]:
    """Return the stored messages and the ledger behind a call of one of our tools."""
    key = key or _key_that_called(config, tool)
    messages = without_leading_system(messages_in_state(config, key))
    ledger = read_channel(config, ledger_key(key))
    carriers = [*messages[-1:], *convert_to_messages((read_channel(config, HOOK_KEY) or [])[-1:])]
    meter = next(filter(None, (message.response_metadata.get(answers.METER) for message in carriers)), None)
    return messages, merge_ledger(ledger, meter)


def _key_that_called(config: RunnableConfig, tool: str) -> str:
    """Return the state key of the list whose newest message calls this tool, or else the default list's."""
    keys = compacted_keys(channels_of(config))
    for key in keys:
        newest = convert_to_messages((read_channel(config, key) or [])[-1:])
        if any(call["name"] == tool for message in newest for call in calls_of(message)):
            return key
    if keys and not read_channel(config, MESSAGES_KEY):
        return keys[0]
    return MESSAGES_KEY


def names_of_others(tools: Iterable[Any]) -> set[str]:
    """Return the names of those tools that are not ours."""
    return {name_of(schema) for schema in map(schema_of, tools) if not answers.kind_of(schema)} - {""}


def check_names(tools: Sequence[ToolSchema]) -> None:
    """Raise `SettingsError` if one of our tools has the same name as one of the app's."""
    theirs = {name_of(tool) for tool in tools if not answers.kind_of(tool)}
    for tool in tools:
        kind = answers.kind_of(tool)
        if kind and name_of(tool) in theirs:
            raise SettingsError(
                f'One of your tools is already named `{name_of(tool)}`. Give ours another name with {kind}_tool="...", '
                f"or leave it out with {kind}_tool=None."
            )
