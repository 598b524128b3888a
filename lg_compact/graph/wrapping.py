"""Provides `add_compaction`, for a `StateGraph` that already exists.

The model node is wrapped where it stands, so edges, `Command` and `Send` reach it as they did. It runs once, on the
real state, and only the calls that it makes to a chat model are changed.
"""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any, Unpack, cast

from langchain_core.messages import SystemMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.channels import LastValue
from langgraph.errors import ParentCommand
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command

from lg_compact.core.errors import ContextFitError, SettingsError
from lg_compact.core.flow import Flow, wait_on
from lg_compact.core.history.ledger import StoredLedger
from lg_compact.core.history.transcript import fingerprint
from lg_compact.core.keywords import SettingsKeywords
from lg_compact.core.settings import Settings
from lg_compact.engine.commands import is_command_reply
from lg_compact.engine.drivers import FlowRunnable
from lg_compact.engine.intercept import intercepting
from lg_compact.engine.request import Request
from lg_compact.graph.choice import Model, ModelFunction
from lg_compact.graph.compactor import Compactor
from lg_compact.graph.langgraph_internals import add_channels, graph_path, read_channel, writes_of
from lg_compact.graph.scope import Scope, subgraph_name
from lg_compact.graph.state import MESSAGES_KEY, current_stream, ledger_key, ledger_schema, values_to_keep
from lg_compact.providers.backend import Backend

_USE_THE_VIEW = (
    "If it builds one text from the thread, or calls a model without LangChain, give it the compacted messages: "
    "`compactor = add_compaction(builder, model, ...)`, and `messages = compactor.view(state)` in the node."
)


def add_compaction(
    builder: StateGraph[Any, Any, Any, Any],
    model: Model | ModelFunction | None = None,
    *,
    before: str | Sequence[str],
    tools: Sequence[Any] = (),
    system_prompt: str | SystemMessage | None = None,
    messages_key: str = MESSAGES_KEY,
    settings: Settings | None = None,
    **keywords: Unpack[SettingsKeywords],
) -> Compactor:
    """Keep every call that the named nodes make to a chat model inside its window. Call it before `compile()`.

    ```python
    add_compaction(builder, before="agent")
    ```

    Args:
        builder: The graph, with its nodes added.
        model: Only for a node that calls `Compactor.view`: the model that the view is for.
        before: The name of a model node, or several. A node may be a subgraph.
        tools: Only for `Compactor.view`: what the node binds.
        system_prompt: Only for `Compactor.view`: what the node puts before the messages.
        messages_key: The key of the state that holds the transcript.
        settings: A `Settings` object.
        **keywords: Single settings, which override it.

    Returns:
        The compactor at work, for its `view`, statistics and cache.

    Raises:
        SettingsError: if the graph has no such node or key, or a setting is unknown or out of range.
    """
    compactor = Compactor(
        model, tools=tools, system_prompt=system_prompt, messages_key=messages_key, settings=settings, **keywords
    )
    names = [before] if isinstance(before, str) else list(dict.fromkeys(before))
    if not names or set(names) - builder.nodes.keys():
        raise SettingsError(f"`before` must name nodes of the graph ({', '.join(builder.nodes)}), not {before!r}.")
    if messages_key not in builder.channels:
        raise SettingsError(
            f"add_compaction needs a graph whose state has a `{messages_key}` key. "
            f"Give as `messages_key` the one that holds the messages: {', '.join(builder.channels)}."
        )
    if not compactor._engine.settings.enabled:
        return compactor
    if ledger_key(messages_key) not in builder.channels:
        add_channels(builder, ledger_schema(messages_key))
    for name in names:
        node = cast(Runnable[Any, Any], builder.nodes[name].runnable)
        wrapped = _WrappedNode(compactor, name, node, isinstance(builder.channels[messages_key], LastValue))
        builder.nodes[name] = dataclasses.replace(builder.nodes[name], runnable=_NodeRunnable(name, wrapped))
    return compactor


@dataclasses.dataclass
class _WrappedNode:
    """Runs a node with its model calls intercepted, and adds the ledger to what it returns."""

    compactor: Compactor
    name: str
    node: Runnable[Any, Any]
    replaces_messages: bool
    """Whether a write to the messages takes the place of the list, as it does without a reducer."""
    has_compacted: bool = False
    """Whether it has ever been seen to send the thread."""
    guards: Collection[Backend] = ()

    def run(self, state: object, config: RunnableConfig) -> Flow[Any]:
        """Run the node, and return its result with the ledger's update.

        After a slash command its answer replaces the result, and later wrapped nodes are skipped. It warns if the node
        never sends the thread, and raises `ContextFitError` if it sent one oversized text instead.
        """
        compactor = self.compactor
        messages = compactor._messages_in(state)
        if messages and is_command_reply(messages[-1]):
            return {}
        # A `Send` may carry a conversation of its own, which must not disturb the thread's ledger.
        first = convert_to_messages((read_channel(config, compactor._messages_key) or [])[:1])
        is_thread = [*map(fingerprint, first)] == [*map(fingerprint, messages[:1])]
        is_agent = isinstance(self.node, Pregel)
        node = Request(
            ledger=read_channel(config, compactor._ledger_key) if is_thread else None,
            ledger_name=graph_path(config, self.name) if is_agent or not is_thread else subgraph_name(config),
            tools=compactor._tools,
            state=values_to_keep(compactor._engine.settings, config),
            stored=messages,
            stream=current_stream(compactor._engine.settings),
            config=config,
        )
        scope = Scope(compactor._engine, node, compactor._messages_key, self.guards)
        result = None
        try:
            result = yield from self._invoke_in_scope(scope, state, config)
        except ParentCommand as handoff:  # how a subgraph returns a command for this graph
            raise ParentCommand(self._with_ledger(handoff.args[0], scope, is_thread)) from None
        except Exception as error:
            if error is scope.overflow and not scope.has_compacted:
                message = f"The node `{self.name}` sent one text that is too large for its model. {_USE_THE_VIEW}"
                raise ContextFitError(message) from error
            if not scope.command_reply:
                raise
        if scope.command_reply:  # the node took it for a model's reply, so what it made of it is dropped
            earlier = messages if self.replaces_messages else []
            result = {compactor._messages_key: [*earlier, scope.command_reply]}
        yield from self._warn_if_never_compacted(scope)
        return self._with_ledger(result, scope, is_thread)

    def _invoke_in_scope(self, scope: Scope, state: object, config: RunnableConfig) -> Flow[Any]:
        """Invoke the node with its model calls sent to `scope`."""

        def invoke() -> Any:
            """Invoke the node with its model calls intercepted."""
            with intercepting(scope):
                return self.node.invoke(state, config)

        async def ainvoke() -> Any:
            """Await the node with its model calls intercepted."""
            with intercepting(scope):
                return await self.node.ainvoke(state, config)

        return wait_on(invoke, ainvoke)

    def _warn_if_never_compacted(self, scope: Scope) -> Flow[None]:
        """Warn, once, if the node has never been seen to send the thread to a model."""
        self.has_compacted = self.has_compacted or scope.has_compacted
        if not self.has_compacted:
            message = (
                f"The node `{self.name}` was not seen to give the thread to a chat model, so nothing was compacted. "
                f"{_USE_THE_VIEW} If it calls the model from a thread pool of its own, use with_compaction(model)."
            )
            yield from scope.engine.warn_once(scope.node, f"node {self.name}", "node_not_compacted", message)

    def _with_ledger(self, result: Any, scope: Scope, is_thread: bool) -> Any:
        """Return the node's result with the ledger's update added, and remember which models were guards.

        No update is added unless `is_thread`, which says that the node was given the thread's own messages.
        """
        returned = self._returned_ids(result)
        self.guards = scope.guards_seen(returned)
        ledger = scope.update(returned) if is_thread else {}
        return _add_ledger_write(result, self.compactor._ledger_key, ledger) if ledger else result

    def _returned_ids(self, result: Any) -> list[str | None]:
        """Return the id of the last message in a node's result, as a list of at most one."""
        update = result.update if isinstance(result, Command) else result
        written = update.get(self.compactor._messages_key) if isinstance(update, dict) else None
        return [getattr(each, "id", None) for each in (written[-1:] if isinstance(written, list) else [written])]


def _add_ledger_write(result: Any, key: str, ledger: StoredLedger) -> Any:
    """Return a node's result, in whichever form it came, with the ledger's update in place of any that it held.

    A command for the parent graph is returned as it is.
    """
    if isinstance(result, Command):
        if result.graph == Command.PARENT:
            return result
        return dataclasses.replace(result, update=_add_ledger_write(result.update, key, ledger))
    if isinstance(result, list | tuple) and any(isinstance(item, Command) for item in result):
        return [*result, Command(update={key: ledger})]
    writes = [*((name, value) for name, value in writes_of(result) if name != key), (key, ledger)]
    update = dict(writes)
    # Parallel handoffs write to one key several times, which only pairs can say.
    return update if len(update) == len(writes) else writes


class _NodeRunnable(FlowRunnable[Any], RunnableLambda[Any, Any]):
    """A wrapped node. LangGraph looks for subgraphs among the `deps` of a `RunnableLambda`, so it is one."""

    def __init__(self, name: str, wrapped: _WrappedNode) -> None:
        RunnableLambda.__init__(self, self.invoke, self.ainvoke, name)
        FlowRunnable.__init__(self, name, wrapped.run)
        self.deps = [wrapped.node]

    # Those of a `RunnableLambda` would add a run to the trace.
    stream, astream = Runnable.stream, Runnable.astream
    transform, atransform = Runnable.transform, Runnable.atransform
