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
class CompactionTool:
    """One of lg_compact's tools, in a form that any SDK can wrap."""

    name: str
    description: str
    schema: dict[str, Any]
    answer: Callable[[RunnableConfig, Sequence[BaseMessage], StoredLedger | None, Mapping[str, Any]], str]
    """Answers from the run's config, the transcript, the ledger and the model's arguments. It may block."""


class Adapter(EngineOwner):
    """The base of the adapters that compact each request themselves."""

    def _compaction_tools(self) -> list[CompactionTool]:
        """Return the recall and usage tools, as far as the settings enable them."""
        settings = self._engine.settings
        if not settings.enabled:
            return []
        tools = []
        if settings.recall_tool:
            tools.append(build_recall_tool(self._engine, settings.recall_tool))
        if settings.usage_tool:
            tools.append(_build_usage_tool(settings.usage_tool))
        return tools

    async def _open_call(self, request: Request, v1_messages: Iterable[BaseMessage]) -> Call:
        """Start a model call with the conversation's cached ledger, and give SDK models the running event loop.

        `v1_messages` is the conversation as release 0.1 converted it. It is read only to find that release's ledger.
        """
        for model in (request.model, self._engine.summarizer):
            if isinstance(model, SdkModel):
                model.loop = asyncio.get_running_loop()
        return await in_worker(self._open_with_cached_ledger, request, v1_messages)

    def _open_with_cached_ledger(self, request: Request, v1_messages: Iterable[BaseMessage]) -> Call:
        """Find the conversation's ledger in the cache, under today's keys or older ones, and open the call with it."""
        engine = self._engine
        warnings: list[WarningEvent] = []
        request = replace(request, ledger_name=type(self).__name__, has_lasting_id=False)
        transcript = engine.thread(request.config).transcripts.read(request.messages)
        ledger = CachedLedgers(engine, request, transcript, warnings.append).find()
        if ledger is None and engine.settings.cache is not None:
            ledger = find_earlier_ledger(cache_for(engine, request.config, warnings.append), transcript, v1_messages)
        call = open_call(engine, replace(request, ledger=ledger))
        call.warnings += warnings
        return call

    async def _prepare_view(self, attempts: Attempts) -> None:
        """Build the view for the next attempt, compacting if needed. Then cache its ledger and emit its warnings."""
        await arun(self._prepare_flow(attempts))

    def _prepare_flow(self, attempts: Attempts) -> Flow[None]:
        """Build the view, cache its ledger and emit the call's warnings, as a flow for a driver to run."""
        call = attempts.call
        yield from attempts.prepare()
        call.keep_in_cache()
        yield from call.flush_warnings()


def build_recall_tool(engine: Engine, name: str) -> CompactionTool:
    """Return the tool with which the model searches and reads the original messages."""

    def answer(
        config: RunnableConfig,
        messages: Sequence[BaseMessage],
        ledger: StoredLedger | None,
        arguments: Mapping[str, Any],
    ) -> str:
        """Run one `recall` call on the transcript, and return the page of results."""
        return recall_page(engine.thread(config).searcher, messages, ledger, name, arguments)

    return CompactionTool(name, RECALL_DESCRIPTION, RECALL_SCHEMA, answer)


def _build_usage_tool(name: str) -> CompactionTool:
    """Return the tool that reports how full the context window is."""
    schema = {"type": "object", "properties": {}}
    return CompactionTool(
        name, USAGE_DESCRIPTION, schema, lambda config, messages, ledger, arguments: usage_report(ledger)
    )


def run_config(thread_id: str | None, context: object) -> RunnableConfig:
    """Return the LangChain config for an SDK's run: its thread id, and its context for a `cache_scope` function."""
    return {"configurable": {"thread_id": thread_id or "", "context": context}}


def tool_schema(name: str, description: str | None, parameters: object) -> ToolSchema:
    """Return a tool's schema in OpenAI's function format, from which its tokens are counted."""
    return {"type": "function", "function": {"name": name, "description": description or "", "parameters": parameters}}
