"""The adapters' shared parts: the engine, model calls whose ledger is kept in the cache, and the agent's tools."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from lg_compact.adapters.sdk_model import SdkModel
from lg_compact.adapters.upgrading import find_earlier_ledger
from lg_compact.core.events import WarningEvent
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import StoredLedger
from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.engine.assembly import cache_for
from lg_compact.engine.attempts import Attempts
from lg_compact.engine.call import Call
from lg_compact.engine.drivers import arun
from lg_compact.engine.engine import Engine, EngineOwner
from lg_compact.engine.ledgers import CachedLedgers
from lg_compact.engine.opening import open_call
from lg_compact.engine.request import Request
from lg_compact.engine.tools import RECALL_DESCRIPTION, RECALL_SCHEMA, USAGE_DESCRIPTION, recall_page, usage_report
from lg_compact.engine.workers import in_worker


@dataclass(frozen=True)
class OwnTool:
    """One of lg_compact's tools, in a form that any SDK can wrap."""

    name: str
    description: str
    schema: dict[str, Any]
    answer: Callable[[RunnableConfig, Sequence[BaseMessage], StoredLedger | None, Mapping[str, Any]], str]
    """Answers from the run's config, the transcript, the ledger and the model's arguments. It may block."""


class Adapter(EngineOwner):
    """The base of the adapters that compact each request themselves."""

    def _own_tools(self) -> list[OwnTool]:
        settings, tools = self._engine.settings, []
        if settings.recall_tool:
            tools.append(recall_tool(self._engine, settings.recall_tool))
        if settings.usage_tool:
            schema = {"type": "object", "properties": {}}
            usage = OwnTool(
                settings.usage_tool, USAGE_DESCRIPTION, schema, lambda _, __, ledger, ___: usage_report(ledger)
            )
            tools.append(usage)
        return tools if settings.enabled else []

    async def _open(self, request: Request, as_in_v1: Iterable[BaseMessage]) -> Call:
        """Start a model call, with the conversation's ledger from the cache."""
        for model in (request.model, self._engine.summarizer):
            if isinstance(model, SdkModel):
                model.loop = asyncio.get_running_loop()
        return await in_worker(self._open_with_ledger, request, as_in_v1)

    def _open_with_ledger(self, request: Request, as_in_v1: Iterable[BaseMessage]) -> Call:
        engine = self._engine
        warnings: list[WarningEvent] = []
        request = replace(request, ledger_name=type(self).__name__, has_lasting_id=False)
        transcript = engine.thread(request.config).transcripts.read(request.messages)
        ledger = CachedLedgers(engine, request, transcript, warnings.append).find()
        if ledger is None and engine.settings.cache is not None:
            ledger = find_earlier_ledger(cache_for(engine, request.config, warnings.append), transcript, as_in_v1)
        call = open_call(engine, replace(request, ledger=ledger))
        call.warnings += warnings
        return call

    async def _prepare(self, attempts: Attempts) -> None:
        """Build the view for the next attempt, and store its ledger."""
        await arun(self._preparation(attempts))

    def _preparation(self, attempts: Attempts) -> Flow[None]:
        call = attempts.call
        yield from attempts.prepare()
        call.keep_in_cache()
        yield from call.flush_warnings()


def recall_tool(engine: Engine, name: str) -> OwnTool:
    def answer(
        config: RunnableConfig,
        messages: Sequence[BaseMessage],
        ledger: StoredLedger | None,
        arguments: Mapping[str, Any],
    ) -> str:
        return recall_page(engine.thread(config).searcher, messages, ledger, name, arguments)

    return OwnTool(name, RECALL_DESCRIPTION, RECALL_SCHEMA, answer)


def run_config(thread_id: str | None, context: object) -> RunnableConfig:
    """Return the config that names a conversation, and that a `cache_scope` function is given."""
    return {"configurable": {"thread_id": thread_id or "", "context": context}}


def tool_schema(name: str, description: str | None, parameters: object) -> ToolSchema:
    return {"type": "function", "function": {"name": name, "description": description or "", "parameters": parameters}}
