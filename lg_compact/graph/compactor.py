"""Provides `Compactor`, for compaction in a graph node of your own or with no graph at all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, MessageLikeRepresentation, SystemMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config

from lg_compact.core.errors import CompactionError
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Ledger, StoredLedger, UnreadableLedgerError
from lg_compact.core.history.rewritten import are_the_same
from lg_compact.core.keywords import SettingsKeywords
from lg_compact.core.settings import Settings
from lg_compact.core.usage import Usage
from lg_compact.core.view import view
from lg_compact.engine.call import Call
from lg_compact.engine.drivers import FlowRunnable, arun, run
from lg_compact.engine.engine import Engine, EngineOwner
from lg_compact.engine.opening import open_call
from lg_compact.engine.prepare import announce, prepare
from lg_compact.engine.request import Request
from lg_compact.engine.tools import METER, kind_of, meter_of, name_of_kind, recall_page
from lg_compact.graph.choice import Model, ModelChoice, ModelFunction
from lg_compact.graph.langgraph_internals import graph_path
from lg_compact.graph.scope import Scope, current_scope, subgraph_name
from lg_compact.graph.state import (
    HOOK_KEY,
    MESSAGES_KEY,
    current_stream,
    field_of,
    ledger_key,
    values_to_keep,
)
from lg_compact.graph.storage import check_storage
from lg_compact.graph.tools import check_names
from lg_compact.providers.schemas import schema_of
from lg_compact.summaries.warm import Outgoing

# The node that `create_react_agent` runs before its model.
_HOOK_NODE = "pre_model_hook"


@dataclass(frozen=True)
class CompactionResult:
    """What `Compactor.maybe_compact` returns: the view to send, the ledger to keep, and the view's size."""

    view: list[BaseMessage]
    """What to send to the model, after your system prompt."""
    ledger: StoredLedger
    """Plain JSON. Keep it with the transcript, and pass it to the next call."""
    usage: Usage


def system_messages(system_prompt: str | SystemMessage | None) -> list[BaseMessage]:
    """Return a system prompt as a list of one message, or [] if there is none."""
    if not system_prompt:
        return []
    return [SystemMessage(system_prompt) if isinstance(system_prompt, str) else system_prompt]


class Compactor(EngineOwner):
    """Turns a transcript and its ledger into a view that fits. One instance serves many threads.

    ```python
    compactor = Compactor(model)
    result = compactor.maybe_compact(messages)
    reply = model.invoke(result.view)
    ```

    Args:
        model: The model that the view is for. Without one, give `window`; code then writes the summaries.
            It may be configurable. For `node` it may be a function of `(state, runtime)` or `(state, config)`.
        tools: What you bind to the model, so that it is counted.
        system_prompt: What you put before the view, so that it is counted.
        messages_key: The key of the state that holds the transcript, for `node` and `view`.
        settings: A `Settings` object.
        **keywords: Single settings, which override it.

    Raises:
        SettingsError: if a setting is unknown or out of range, or one of your tools has the name of one of ours.
    """

    def __init__(
        self,
        model: Model | ModelFunction | None = None,
        *,
        tools: Sequence[Any] = (),
        system_prompt: str | SystemMessage | None = None,
        messages_key: str = MESSAGES_KEY,
        settings: Settings | None = None,
        **keywords: Unpack[SettingsKeywords],
    ) -> None:
        self._engine = Engine(Settings.of(keywords, settings))
        self._model = ModelChoice(model)
        self._messages_key, self._ledger_key = messages_key, ledger_key(messages_key)
        self._tools = list(map(schema_of, tools))
        check_names(self._tools)
        self._recall_tool = name_of_kind(self._tools, "recall")
        self._system = system_messages(system_prompt)

    def maybe_compact(
        self,
        messages: Sequence[MessageLikeRepresentation],
        ledger: Mapping[str, Any] | None = None,
        force: bool = False,
    ) -> CompactionResult:
        """Return the view for the next model call, compacted if it is past the trigger or `force` is set.

        ```python
        result = compactor.maybe_compact(messages, ledger)
        reply, ledger = model.invoke(result.view), result.ledger
        ```

        Args:
            messages: The whole transcript, which is not changed.
            ledger: The `ledger` of the last result, or None at first.
            force: Compact even below the trigger.

        Raises:
            ContextFitError: if no view can fit.
        """
        return run(self._compact_flow(messages, ledger, force))

    async def amaybe_compact(
        self,
        messages: Sequence[MessageLikeRepresentation],
        ledger: Mapping[str, Any] | None = None,
        force: bool = False,
    ) -> CompactionResult:
        """The async twin of `maybe_compact`."""
        return await arun(self._compact_flow(messages, ledger, force))

    @property
    def node(self) -> Runnable[Any, dict[str, Any]]:
        """A node to run before each model call, in a graph whose state extends `CompactionState`.

        It is also a `pre_model_hook` for `create_react_agent` and `create_supervisor`, with any state.
        """
        return FlowRunnable("compact", self._node_flow)

    def view(self, state: object) -> list[BaseMessage]:
        """Return the messages that a node should send: after `node` has run, or inside a node of `add_compaction`.

        Raises:
            CompactionError: if neither has given the state a ledger.
        """
        return run(self._view_flow(state, current_scope()))

    async def aview(self, state: object) -> list[BaseMessage]:
        """The async twin of `view`."""
        return await arun(self._view_flow(state, current_scope()))

    def recall(
        self,
        messages: Sequence[MessageLikeRepresentation],
        ledger: Mapping[str, Any] | None = None,
        **arguments: object,
    ) -> str:
        """Return the `recall` tool's answer, for a loop that has no graph state.

        Args:
            messages: The whole transcript.
            ledger: The `ledger` of the last result.
            **arguments: The arguments of the model's tool call.
        """
        searcher = self._engine.thread(ensure_config()).searcher
        return recall_page(searcher, convert_to_messages(messages), ledger, self._recall_tool or "recall", arguments)

    def _view_flow(self, state: object, scope: Scope | None) -> Flow[list[BaseMessage]]:
        """Run `view`: compact now inside a node of `add_compaction`, or else apply the ledger that `node` stored.

        Raises `CompactionError` if the state has no ledger. If that is unreadable, it compacts afresh.
        """
        messages, config = self._messages_in(state), ensure_config()
        if not self._engine.settings.enabled:
            return messages
        if scope and scope.engine is self._engine:
            request = yield from self._request_from_state(state, scope.node.ledger, scope.node.config)
            call = yield from self._prepare_call(replace(request, ledger_name=scope.node.ledger_name), force=False)
            scope.note_view(call)
            return call.view
        stored = field_of(state, self._ledger_key)
        if not stored:
            raise CompactionError(
                "The state has no ledger. Run `compactor.node` first, and give both the graph and the node that "
                f"calls `view` a state with a `{self._ledger_key}` key, such as one that extends CompactionState."
            )
        try:
            return view(self._engine.thread(config).transcripts.read(messages), Ledger.load(stored))
        except UnreadableLedgerError:  # the node has warned of it, and left its summaries in the cache
            return (yield from self._compact_flow(messages, None, force=False)).view

    def _messages_in(self, state: object) -> list[BaseMessage]:
        """Return the state's transcript as LangChain messages."""
        return convert_to_messages(field_of(state, self._messages_key) or [])

    def _request_from_state(
        self, state: object, ledger: Mapping[str, Any] | None, config: RunnableConfig
    ) -> Flow[Request]:
        """Return the request of a node that was given this state, and warn once if its checkpoints grow costly."""
        model = yield from self._model.in_state(state, config)
        request = self._build_request(model, self._messages_in(state), ledger, config)
        yield from check_storage(self._engine, request, self._messages_key)
        return replace(request, state=values_to_keep(self._engine.settings, config))

    def _build_request(
        self,
        model: Runnable[Any, Any] | None,
        messages: list[BaseMessage],
        ledger: Mapping[str, Any] | None,
        config: RunnableConfig,
    ) -> Request:
        """Return the engine's request for this model and transcript, with the compactor's tools and system prompt."""
        return Request(
            messages=messages,
            ledger=ledger,
            model=model,
            system=self._system,
            tools=self._tools,
            recall_tool=self._recall_tool,
            build_call=partial(self._build_call, model) if isinstance(model, BaseChatModel) else None,
            stream=current_stream(self._engine.settings),
            config=config,
        )

    def _build_call(self, model: BaseChatModel, view: Sequence[BaseMessage]) -> Outgoing:
        """Return the call that the app is assumed to make: its tools bound, and its system prompt before the view."""
        return Outgoing(model.bind_tools(self._tools) if self._tools else model, [*self._system, *view])

    def _prepare_call(self, request: Request, force: bool) -> Flow[Call]:
        """Open a call, make its view fit, cache its ledger if need be, and emit its events.

        Raises `ContextFitError` if no view can fit.
        """
        call = open_call(self._engine, request)
        usage = yield from prepare(call, "forced" if force else None)
        call.keep_in_cache()
        yield from announce(call, usage)
        yield from call.flush_warnings()
        return call

    def _compact_flow(
        self, messages: Sequence[MessageLikeRepresentation], ledger: Mapping[str, Any] | None, force: bool
    ) -> Flow[CompactionResult]:
        """Run `maybe_compact`: return the view, the updated ledger and the usage."""
        config, is_enabled = ensure_config(), self._engine.settings.enabled
        model = self._model.in_config(config)
        request = self._build_request(model, convert_to_messages(messages), ledger if is_enabled else None, config)
        if not is_enabled:
            return CompactionResult(list(request.messages), dict(ledger or {}), open_call(self._engine, request).usage)
        call = yield from self._prepare_call(request, force)
        return CompactionResult(call.view, call.updated_ledger, call.usage)

    def _node_flow(self, state: object, config: RunnableConfig) -> Flow[dict[str, Any]]:
        """Run `node`: compact if need be, and return the state's update."""
        is_hook = config.get("metadata", {}).get("langgraph_node") == _HOOK_NODE
        if not self._engine.settings.enabled:
            return {HOOK_KEY: []} if is_hook else {}  # or the view of an earlier run would stay in force
        request = yield from self._request_from_state(state, field_of(state, self._ledger_key), config)
        name = graph_path(config) if is_hook else subgraph_name(config)
        call = yield from self._prepare_call(replace(request, ledger_name=name), force=False)
        update: dict[str, Any] = {self._ledger_key: call.update}
        if is_hook:
            update[HOOK_KEY] = self._hook_messages(call)
        return update

    def _hook_messages(self, call: Call) -> list[BaseMessage]:
        """Return the view for `llm_input_messages`, or [] to have the agent send the transcript.

        The agent stores it in its checkpoints, so it is empty wherever it can be.
        """
        messages = call.request.messages
        if not messages or (are_the_same(call.view, messages) and not any(map(kind_of, self._tools))):
            return []
        return _with_meter(_with_known_ids(call.view, messages), call.ledger)


def _with_meter(view: Sequence[BaseMessage], ledger: Ledger) -> list[BaseMessage]:
    """Return the view with the last call's record in its last message's metadata, for our tools to read."""
    meter = {METER: meter_of(ledger)}
    marked = list(view)
    if marked:
        marked[-1] = view[-1].model_copy(update={"response_metadata": view[-1].response_metadata | meter})
    return marked


def _with_known_ids(view: Sequence[BaseMessage], transcript: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Give each message that the transcript lacks the id of the transcript's first.

    LangGraph streams any message in a node's output as a new one, unless it has seen the id in the input.
    """
    known = {message.id for message in transcript}
    borrowed = {"id": transcript[0].id}
    return [message if message.id in known else message.model_copy(update=borrowed) for message in view]
