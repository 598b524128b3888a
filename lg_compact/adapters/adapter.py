"""What the adapters share: the engine, a turn whose ledger lives in the cache, and the model's own tools."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from lg_compact.adapters.ledgers import file_ledger, find_ledger
from lg_compact.adapters.sdk_model import SdkModel
from lg_compact.core.events import Reason, WarningEvent
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import StoredLedger, merge_ledger
from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.engine.assembly import cache_for
from lg_compact.engine.call import Call
from lg_compact.engine.drivers import arun
from lg_compact.engine.engine import Engine, EngineOwner
from lg_compact.engine.opening import open_call
from lg_compact.engine.prepare import announce, prepare
from lg_compact.engine.request import Request
from lg_compact.engine.tools import RECALL_DESCRIPTION, USAGE_DESCRIPTION, recall_page, usage_report

_RECALL_ARGUMENTS = {"query": {"type": "string"}, "ref": {"type": "string"}, "offset": {"type": "integer"}}


@dataclass(frozen=True)
class OwnTool:
    name: str
    description: str
    schema: dict[str, Any]
    answer: Callable[[Sequence[BaseMessage], StoredLedger | None, Mapping[str, Any]], str]
    """From the transcript, the ledger and the model's arguments. It may block."""


class Adapter(EngineOwner):
    def _own_tools(self) -> list[OwnTool]:
        settings, tools = self._engine.settings, []
        if name := settings.recall_tool:
            tools.append(recall_tool(self._engine, name))
        if name := settings.usage_tool:
            schema = {"type": "object", "properties": {}}
            tools.append(OwnTool(name, USAGE_DESCRIPTION, schema, lambda _, ledger, __: usage_report(ledger)))
        return tools if settings.enabled else []

    async def _prepare(self, request: Request, refused: Call | None = None) -> Call:
        """A turn whose view is ready to send. After a refusal, that is the same turn with a smaller view."""
        for model in (request.model, self._engine.summarizer):
            if isinstance(model, SdkModel):
                model.loop = asyncio.get_running_loop()
        return await arun(self._preparation(request, refused))

    def _preparation(self, request: Request, refused: Call | None) -> Flow[Call]:
        engine = self._engine
        warnings: list[WarningEvent] = []
        cache = cache_for(engine, request.config, warnings.append)
        call = refused or open_call(
            engine,
            replace(request, ledger=find_ledger(cache, engine.transcripts.read(request.messages, request.thread_id))),
        )
        reason: Reason | None = "overflow" if refused and engine.settings.auto_compact else None
        usage = yield from prepare(call, reason)
        if call.update:
            file_ledger(cache, call.transcript, ledger_of(call))
        for event in warnings:
            yield from call.context.emit(event)
        yield from announce(call, usage)
        return call


def recall_tool(engine: Engine, name: str) -> OwnTool:
    # Small models send nulls, numbers as text and arguments that do not exist. None of that may end a run.
    def answer(messages: Sequence[BaseMessage], ledger: StoredLedger | None, arguments: Mapping[str, Any]) -> str:
        query, ref, offset = (str(arguments.get(key) or "") for key in _RECALL_ARGUMENTS)
        start = int(offset) if offset.isdecimal() else 0
        return recall_page(engine.searcher, messages, ledger, tool_name=name, query=query, ref=ref, offset=start)

    return OwnTool(name, RECALL_DESCRIPTION, {"type": "object", "properties": _RECALL_ARGUMENTS}, answer)


def ledger_of(call: Call) -> StoredLedger:
    return merge_ledger(dict(call.request.ledger or {}), call.update)


def run_config(thread_id: str | None, context: object) -> RunnableConfig:
    """What a `cache_scope` function is given."""
    return {"configurable": {"thread_id": thread_id or "", "context": context}}


def tool_schema(name: str, description: str | None, parameters: object) -> ToolSchema:
    return {"type": "function", "function": {"name": name, "description": description or "", "parameters": parameters}}
