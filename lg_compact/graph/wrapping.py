"""Compaction for a `StateGraph` that already exists.

The model node is wrapped where it stands rather than given a node before it. So edges, `Command` and `Send` reach it
as they did, the view is never stored, and a refused request can be shrunk and sent again.
"""

import dataclasses
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Unpack, cast

from langchain_core.messages import BaseMessage, SystemMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.channels import BaseChannel, LastValue
from langgraph.errors import ParentCommand
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command

from lg_compact.core.errors import SettingsError
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import StoredLedger
from lg_compact.core.history.transcript import fingerprint
from lg_compact.core.keywords import SettingsKeywords
from lg_compact.core.settings import Settings
from lg_compact.engine.call import Call
from lg_compact.engine.commands import answer_command, is_answered
from lg_compact.engine.drivers import FlowRunnable
from lg_compact.engine.opening import open_call
from lg_compact.engine.request import Request
from lg_compact.engine.sending import send
from lg_compact.graph.cache_marker import CacheMarker
from lg_compact.graph.choice import Model, ModelFunction
from lg_compact.graph.compactor import Compactor
from lg_compact.graph.langgraph_internals import add_channels, read_channel, task_of, writes_of
from lg_compact.graph.loan import Loan, are_the_same, with_fields
from lg_compact.graph.sharing import SharedLedger
from lg_compact.graph.state import MESSAGES_KEY, ledger_key, ledger_schema
from lg_compact.summaries.warm import Outgoing


def add_compaction(
    builder: StateGraph[Any, Any, Any, Any],
    model: Model | ModelFunction,
    *,
    before: str | Sequence[str],
    tools: Sequence[Any] = (),
    system_prompt: str | SystemMessage | None = None,
    messages_key: str = MESSAGES_KEY,
    settings: Settings | None = None,
    **keywords: Unpack[SettingsKeywords],
) -> Compactor:
    """Make the named nodes find the view in `state["messages"]`. Call it before `compile()`.

    Args:
        builder: The graph, with its nodes added.
        model: The model that those nodes call. It may be configurable, or a function of `(state, runtime)` or
            `(state, config)` that gives the model of each run.
        before: The name of a model node, or several.
        tools: What those nodes bind, so that it is counted.
        system_prompt: What those nodes put before the messages, so that it is counted.
        messages_key: The key of the state that holds the transcript.
        settings: A `Settings` object.
        **keywords: Single settings, which override it.

    Returns:
        The compactor at work, for its statistics and cache.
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
        wrapped = _WrappedNode(compactor, node, builder.channels[messages_key])
        builder.nodes[name] = dataclasses.replace(builder.nodes[name], runnable=_Around(name, wrapped))
    return compactor


@dataclasses.dataclass
class _WrappedNode:
    compactor: Compactor
    node: Runnable[Any, Any]
    channel: BaseChannel[Any, Any, Any]
    """That of the messages."""
    told_how_to_cache: bool = False

    def run(self, state: object, config: RunnableConfig) -> Flow[Any]:
        compactor, engine = self.compactor, self.compactor._engine
        messages_key, key = compactor._messages_key, compactor._ledger_key
        messages = compactor._messages_in(state)
        if is_answered(messages):
            return {}
        # A `Send` may carry a conversation of its own, which must not disturb the thread's ledger.
        stored = convert_to_messages((read_channel(config, messages_key) or [])[:1])
        own = [*map(fingerprint, stored)] == [*map(fingerprint, messages[:1])]
        request = yield from compactor._request_in(state, read_channel(config, key) if own else None, config)
        shared = SharedLedger(engine, request, always=isinstance(self.node, Pregel))  # an agent among agents
        request = shared.request()

        if own:
            answer = yield from answer_command(engine, request)
            if answer:
                reply, changes = answer
                written = [*messages, reply] if isinstance(self.channel, LastValue) else [reply]
                update = yield from shared.keep(changes)
                return {messages_key: written, key: update}

        result, loan, call = yield from self._send(request, state)
        update = yield from shared.keep(call.update)
        amend = partial(self._amended, ledger=update if own else {}, loan=loan)
        if isinstance(result, ParentCommand):
            raise ParentCommand(amend(loan.restored(result.args[0])))
        return amend(loan.restored(result))

    def _send(self, request: Request, state: object) -> Flow[tuple[Any, Loan, Call]]:
        """The node's result, and its loan. A subgraph's handoff, which is raised, is a result too."""
        engine, marker = self.compactor._engine, CacheMarker()

        def rehearse(view: Sequence[BaseMessage]) -> Flow[Outgoing | None]:
            # A node cannot be run for a trial. Its request is known only if it adds no more than we were told.
            if request.rehearse is None or call.adjustments.overhead:
                return None
            return (yield from request.rehearse(marker.placed(view)))

        call = open_call(engine, dataclasses.replace(request, rehearse=rehearse if request.rehearse else None))
        # A subgraph may store its messages while one is marked, and has its own ways to ask for caching.
        if not isinstance(self.node, Pregel):
            self._say_how_to_cache(call, marker.choose(call))

        @contextmanager
        def lend(view: Sequence[BaseMessage]) -> Iterator[tuple[Loan, object]]:
            """The loan, and the state that the node is given."""
            loan = Loan(request.messages, view, call.updated_ledger, task_of(request.config))
            with marker.in_model_calls(loan, call.backend), loan.lent() as messages:
                yield loan, with_fields(state, {self.compactor._messages_key: messages})

        def invoke(view: list[BaseMessage]) -> tuple[Any, Loan]:
            with lend(view) as (loan, given):
                try:
                    return self.node.invoke(given, request.config), loan
                except ParentCommand as handoff:
                    return handoff, loan

        async def ainvoke(view: list[BaseMessage]) -> tuple[Any, Loan]:
            with lend(view) as (loan, given):
                try:
                    return await self.node.ainvoke(given, request.config), loan
                except ParentCommand as handoff:
                    return handoff, loan

        result, loan = yield from send(call, invoke, ainvoke, repeatable=False, withdraw=marker.withdraw)
        return result, loan, call

    def _say_how_to_cache(self, call: Call, arguments: Mapping[str, Any]) -> None:
        if arguments and not self.told_how_to_cache:
            self.told_how_to_cache = True
            call.warn(
                "cache_marker_missing",
                f"{call.backend.name} caches a prompt only when asked, and your node makes the call. "
                f"Call it as model.bind(**{arguments}), and pass prompt_caching=False here.",
            )

    def _amended(self, result: Any, ledger: StoredLedger, loan: Loan) -> Any:
        """A node's result, in whichever form it came, with the ledger's update in place of any that it held."""
        messages_key, key = self.compactor._messages_key, self.compactor._ledger_key
        if isinstance(result, Command):
            ledger = {} if result.graph == Command.PARENT else ledger
            return dataclasses.replace(result, update=self._amended(result.update, ledger, loan))
        if isinstance(result, list | tuple) and any(isinstance(item, Command) for item in result):
            return [*(self._amended(item, {}, loan) for item in result), Command(update={key: ledger})]
        writes = [(name, value) for name, value in writes_of(result) if name != key]
        writes = [(name, self._for_channel(value, loan) if name == messages_key else value) for name, value in writes]
        if ledger:
            writes.append((key, ledger))
        update = dict(writes)
        # Parallel handoffs write to one key several times, which only pairs can say.
        return update if len(update) == len(writes) else writes

    def _for_channel(self, written: Any, loan: Loan) -> Any:
        """What the node wrote to the transcript's key, such that the channel neither loses nor repeats a message."""
        if not isinstance(written, list):
            return written
        if isinstance(self.channel, LastValue):
            return loan.with_unseen(written)
        count = len(loan.originals)
        only_appends = getattr(self.channel, "operator", None) is operator.add
        if only_appends and are_the_same(written[:count], loan.originals):
            return written[count:]
        return written


class _Around(FlowRunnable[Any], RunnableLambda[Any, Any]):
    """A wrapped node. LangGraph looks for subgraphs among the `deps` of a `RunnableLambda`, so it is one."""

    def __init__(self, name: str, wrapped: _WrappedNode) -> None:
        RunnableLambda.__init__(self, self.invoke, self.ainvoke, name)
        FlowRunnable.__init__(self, name, wrapped.run)
        self.deps = [wrapped.node]

    # Those of a `RunnableLambda` would add a run to the trace.
    stream, astream = Runnable.stream, Runnable.astream
    transform, atransform = Runnable.transform, Runnable.atransform
