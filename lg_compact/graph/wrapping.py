"""Compaction for a `StateGraph` that already exists.

The model node is wrapped where it stands rather than given a node before it. So edges, `Command` and `Send` reach it
as they did, the view is never stored, and a refused request can be shrunk and sent again.
"""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Unpack, cast

from langchain_core.messages import BaseMessage, RemoveMessage, SystemMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.channels import LastValue
from langgraph.graph import StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Overwrite

from lg_compact.core.errors import SettingsError
from lg_compact.core.flow import Flow
from lg_compact.core.history.transcript import fingerprint
from lg_compact.core.keywords import SettingsKeywords
from lg_compact.core.settings import Settings
from lg_compact.engine.call import Call
from lg_compact.engine.commands import answer_command, is_answered
from lg_compact.engine.drivers import FlowRunnable
from lg_compact.engine.opening import open_call
from lg_compact.engine.sending import send
from lg_compact.graph.compactor import Compactor, Model
from lg_compact.graph.state import LEDGER_KEY, LedgerState, field_of, read_channel


def add_compaction(
    builder: StateGraph[Any, Any, Any, Any],
    model: Model,
    *,
    before: str | Sequence[str],
    tools: Sequence[Any] = (),
    system_prompt: str | SystemMessage | None = None,
    settings: Settings | None = None,
    **keywords: Unpack[SettingsKeywords],
) -> Compactor:
    """Make the named nodes find the view in `state["messages"]`. Call it before `compile()`.

    Args:
        builder: The graph, with its nodes added.
        model: The model that those nodes call.
        before: The name of a model node, or several.
        tools: What those nodes bind, so that it is counted.
        system_prompt: What those nodes put before the messages, so that it is counted.
        settings: A `Settings` object.
        **keywords: Single settings, which override it.

    Returns:
        The compactor at work, for its statistics and cache.
    """
    compactor = Compactor(model, tools=tools, system_prompt=system_prompt, settings=settings, **keywords)
    names = [before] if isinstance(before, str) else list(dict.fromkeys(before))
    if not names or set(names) - builder.nodes.keys():
        raise SettingsError(f"`before` must name nodes of the graph ({', '.join(builder.nodes)}), not {before!r}.")
    if "messages" not in builder.channels:
        raise SettingsError("add_compaction needs a graph whose state has a `messages` key.")
    if not compactor._engine.settings.enabled:
        return compactor
    if LEDGER_KEY not in builder.channels:
        builder._add_schema(LedgerState)
    replaces = isinstance(builder.channels["messages"], LastValue)
    for name in names:
        node = _WrappedNode(compactor, cast(Runnable[Any, Any], builder.nodes[name].runnable), replaces)
        builder.nodes[name] = dataclasses.replace(builder.nodes[name], runnable=FlowRunnable(name, node.run))
    return compactor


@dataclasses.dataclass(frozen=True)
class _WrappedNode:
    compactor: Compactor
    node: Runnable[Any, Any]
    replaces: bool
    """Whether a write to `messages` replaces the list, for want of a reducer."""

    def run(self, state: object, config: RunnableConfig) -> Flow[Any]:
        engine, messages = self.compactor._engine, convert_to_messages(field_of(state, "messages") or [])
        if is_answered(messages):
            return {}
        # A `Send` may carry a conversation of its own, which must not disturb the thread's ledger.
        stored = convert_to_messages((read_channel(config, "messages") or [])[:1])
        own = [*map(fingerprint, stored)] == [*map(fingerprint, messages[:1])]
        request = self.compactor._request(messages, read_channel(config, LEDGER_KEY) if own else None, config)
        if own and (answer := (yield from answer_command(engine, request))):
            return {"messages": [*(messages if self.replaces else ()), answer[0]], LEDGER_KEY: answer[1]}
        call = open_call(engine, request)
        result = yield from send(
            call,
            lambda view: self.node.invoke(_with_messages(state, view), config),
            lambda view: self.node.ainvoke(_with_messages(state, view), config),
            repeatable=False,
        )
        return _amended(result, partial(self._without_view, call), call.update if own else {})

    def _without_view(self, call: Call, written: Any) -> Any:
        """What the node wrote to `messages`, with the originals in place of any of the view that it passed back."""
        if isinstance(written, Overwrite):
            return Overwrite(dataclasses.replace(self, replaces=True)._without_view(call, written.value))
        if not isinstance(written, list | tuple):
            return written
        view, transcript = call.view, call.transcript
        originals = {id(message) for message in transcript.messages[call.ledger.hidden(transcript).stop :]}
        shown = {id(message) for message in view}
        by_id: dict[str | None, BaseMessage] = {message.id: message for message in view if message.id}

        def is_echo(item: object) -> bool:
            if id(item) in shown:
                return True
            # An altered copy of a whole message is the node's own edit. One of a shortened message would lose text.
            twin = by_id.get(item.id) if isinstance(item, BaseMessage) and not isinstance(item, RemoveMessage) else None
            return twin is not None and (id(twin) not in originals or twin == item)

        new = [item for item in written if not is_echo(item)]
        if len(new) == len(written):
            return written
        resets = [item for item in new if isinstance(item, RemoveMessage) and item.id == REMOVE_ALL_MESSAGES]
        if resets or self.replaces:
            return [*resets, *call.request.messages, *(item for item in new if item not in resets)]
        return new


def _with_messages(state: object, view: list[BaseMessage]) -> object:
    if isinstance(state, Mapping):
        return {**state, "messages": view}
    state = copy.copy(state)
    object.__setattr__(state, "messages", view)  # frozen dataclasses and models too
    return state


def _amended(result: Any, mend_messages: Callable[[Any], Any], ledger: Mapping[str, Any]) -> Any:
    """A node's result, in whichever form it came, with its messages mended and the ledger's update added."""
    if isinstance(result, Command):
        ledger = {} if result.graph == Command.PARENT else ledger
        return dataclasses.replace(result, update=_amended(result.update, mend_messages, ledger))
    if isinstance(result, list | tuple) and any(isinstance(item, Command) for item in result):
        return [*(_amended(item, mend_messages, {}) for item in result), Command(update={LEDGER_KEY: ledger})]
    update = {key: value for key, value in Command(update=result)._update_as_tuples() if key != LEDGER_KEY}
    if "messages" in update:
        update["messages"] = mend_messages(update["messages"])
    return update | ({LEDGER_KEY: ledger} if ledger else {})
