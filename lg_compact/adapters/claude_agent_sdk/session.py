"""What the engine does for one session of the CLI. Every method may block."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig

from lg_compact.adapters.claude_agent_sdk.journal import Journal
from lg_compact.adapters.claude_agent_sdk.results import cut, texts_in
from lg_compact.core.cutting.cuts import Pointer, cut_text
from lg_compact.core.flow import Flow
from lg_compact.core.history.messages import text_of
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.quoting import quoted
from lg_compact.core.strategies import History, Plan
from lg_compact.engine.engine import Engine
from lg_compact.engine.opening import open_call
from lg_compact.engine.prepare import compact
from lg_compact.engine.request import Request
from lg_compact.summaries.cache import ScopedCache

# The CLI numbers a file's lines after the hook has run, and edits need its exact text.
_FILE_TOOLS = frozenset({"Read", "Edit", "Write", "NotebookEdit"})
_REQUEST_CHARS = 2000


class HideEverything:
    """The strategy. The CLI is about to summarize everything, so the notes cover everything."""

    def plan(self, history: History[object]) -> Plan:
        return Plan(hide_before=len(history.messages), summarize=True)


@dataclass(frozen=True)
class Session:
    engine: Engine
    journal: Journal
    cache: ScopedCache
    config: RunnableConfig
    recall_tool: str

    @property
    def messages(self) -> list[BaseMessage]:
        return self.journal.messages(self.cache)

    def record(self, **entry: Any) -> list[BaseMessage]:
        return self.journal.append(self.cache, **entry)

    def capped(self, call: Mapping[str, Any], response: Any) -> Any:
        """Record a result, and return it within the cap."""
        text = "\n".join(texts_in(response))
        messages, settings = self.record(call=call, result=text), self.engine.settings
        if not settings.max_tool_result_tokens or call["name"] in _FILE_TOOLS | settings.exempt_tools:
            return response
        context = open_call(self.engine, Request(messages=(), config=self.config)).context
        if not context.scale.exceeds(text, context.budget.result):
            return response
        pointer = Pointer(Transcript.of(messages).refs[-1], self.recall_tool)

        def render(chars: int) -> str:
            return "\n".join(texts_in(cut(response, chars, pointer)))

        chars, _ = context.scale.fit(render, context.budget.result, len(text))
        return cut(response, chars, pointer)

    def write_notes(self) -> Flow[None]:
        # The newest round stays in view, so an empty reply is put last. The user's request is then still open.
        request = Request(
            messages=[*self.messages, AIMessage("")],
            ledger=json.loads(self.journal.get(self.cache, "ledger") or "null"),
            recall_tool=self.recall_tool,
            config=self.config,
        )
        call = open_call(self.engine, request)
        yield from compact(call, "forced", HideEverything())
        self.journal.put(self.cache, "ledger", json.dumps(call.updated_ledger))
        if call.ledger.summaries or call.ledger.pins:
            memory, end, said = text_of(call.view[0]).partition("</memory>")
            said = said.strip()
            if said:
                pointer = Pointer(call.transcript.refs[call.transcript.request()[-1]], self.recall_tool)
                end += "\n" + quoted("said", cut_text(said, _REQUEST_CHARS, pointer), by="user", status="latest")
            self.journal.put(self.cache, "notes", memory + end)

    def take_notes(self) -> str:
        """The notes that Claude has not been given yet."""
        with self.journal.lock:
            notes = self.journal.get(self.cache, "notes")
            if notes:
                self.journal.put(self.cache, "notes", "")
        return notes or ""
