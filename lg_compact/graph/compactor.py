"""Compaction by hand: as a graph node of your own, or with no graph at all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, MessageLikeRepresentation, SystemMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config

from lg_compact.core.errors import CompactionError
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Ledger, StoredLedger, UnreadableLedgerError, merge_ledger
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
from lg_compact.engine.tools import recall_page
from lg_compact.graph.state import LEDGER_KEY, current_stream, field_of
from lg_compact.graph.tools import check_names, recall_name, schema_of
from lg_compact.models.backend import resolve_model
from lg_compact.summaries.warm import rehearse_plainly

Model = str | BaseChatModel | Runnable[Any, Any]


@dataclass(frozen=True)
class CompactionResult:
    view: list[BaseMessage]
    """What to send to the model, after your system prompt."""
    ledger: StoredLedger
    """Plain JSON. Keep it with the transcript, and pass it to the next call."""
    usage: Usage


def system_messages(system_prompt: str | SystemMessage | None) -> list[BaseMessage]:
    if not system_prompt:
        return []
    return [SystemMessage(system_prompt) if isinstance(system_prompt, str) else system_prompt]


class Compactor(EngineOwner):
    """Turns a transcript and its ledger into a view that fits. One instance serves many threads.

    Args:
        model: The model that the view is for. Without one, give `window`; digests then stand in for summaries.
        tools: What you bind to the model, so that it is counted.
        system_prompt: What you put before the view, so that it is counted.
        settings: A `Settings` object.
        **keywords: Single settings, which override it.
    """

    def __init__(
        self,
        model: Model | None = None,
        *,
        tools: Sequence[Any] = (),
        system_prompt: str | SystemMessage | None = None,
        settings: Settings | None = None,
        **keywords: Unpack[SettingsKeywords],
    ) -> None:
        self._engine = Engine(Settings.of(keywords, settings))
        self._model = resolve_model(model) if isinstance(model, str) else model
        check_names(tools)
        self._tools, self._recall_tool = [schema_of(tool) for tool in tools], recall_name(tools)
        self._system = system_messages(system_prompt)

    def maybe_compact(
        self,
        messages: Sequence[MessageLikeRepresentation],
        ledger: Mapping[str, Any] | None = None,
        force: bool = False,
    ) -> CompactionResult:
        """The view for the next model call, compacted if it is past the trigger or `force` is set.

        Raises:
            ContextFitError: if no view can fit.
        """
        return run(self._result(messages, ledger, force))

    async def amaybe_compact(
        self,
        messages: Sequence[MessageLikeRepresentation],
        ledger: Mapping[str, Any] | None = None,
        force: bool = False,
    ) -> CompactionResult:
        """The async twin of `maybe_compact`."""
        return await arun(self._result(messages, ledger, force))

    @property
    def node(self) -> Runnable[Any, dict[str, Any]]:
        """A node to run before each model call, in a graph whose state extends `CompactionState`."""
        return FlowRunnable("compact", self._node)

    def view(self, state: object) -> list[BaseMessage]:
        """What the model node should send, once `node` has run."""
        messages = convert_to_messages(field_of(state, "messages"))
        if not self._engine.settings.enabled:
            return messages
        if not (stored := field_of(state, LEDGER_KEY)):
            raise CompactionError(
                "The state has no ledger. Run `compactor.node` first, and give both the graph and the node that "
                "calls `view` a state that extends CompactionState."
            )
        try:
            return view(self._engine.transcripts.read(messages), Ledger.load(stored))
        except UnreadableLedgerError:  # the node has said so, and left its summaries in the cache
            return self.maybe_compact(messages).view

    def recall(
        self,
        messages: Sequence[MessageLikeRepresentation],
        ledger: Mapping[str, Any] | None = None,
        *,
        query: str = "",
        ref: str = "",
        offset: int = 0,
    ) -> str:
        """What the `recall` tool would answer, for loops that run without a graph."""
        originals, name = convert_to_messages(messages), self._recall_tool or "recall"
        return recall_page(
            self._engine.searcher, originals, ledger, tool_name=name, query=query, ref=ref, offset=offset
        )

    def _bound(self) -> Runnable[Any, Any]:
        model = cast(BaseChatModel, self._model)
        return model.bind_tools(self._tools) if self._tools else model

    def _request(
        self, messages: Sequence[MessageLikeRepresentation], ledger: Mapping[str, Any] | None, config: RunnableConfig
    ) -> Request:
        return Request(
            messages=convert_to_messages(messages),
            ledger=ledger,
            model=self._model,
            system=self._system,
            tools=self._tools,
            recall_tool=self._recall_tool,
            rehearse=rehearse_plainly(self._bound, self._system) if isinstance(self._model, BaseChatModel) else None,
            stream=current_stream(),
            config=config,
        )

    def _prepare(self, request: Request, force: bool) -> Flow[Call]:
        call = open_call(self._engine, request)
        yield from announce(call, (yield from prepare(call, "forced" if force else None)))
        return call

    def _result(
        self, messages: Sequence[MessageLikeRepresentation], ledger: Mapping[str, Any] | None, force: bool
    ) -> Flow[CompactionResult]:
        request = self._request(messages, ledger if self._engine.settings.enabled else None, ensure_config())
        if not self._engine.settings.enabled:
            return CompactionResult(list(request.messages), dict(ledger or {}), open_call(self._engine, request).usage)
        call = yield from self._prepare(request, force)
        return CompactionResult(call.view, merge_ledger(dict(ledger or {}), call.update), call.usage)

    def _node(self, state: object, config: RunnableConfig) -> Flow[dict[str, Any]]:
        if not self._engine.settings.enabled:
            return {}
        request = self._request(field_of(state, "messages"), field_of(state, LEDGER_KEY), config)
        return {LEDGER_KEY: (yield from self._prepare(request, force=False)).update}
