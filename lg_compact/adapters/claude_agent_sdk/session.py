"""Record one session of the CLI, cap its results and write its notes. Every method may block.

The journal holds what Claude was given, and the originals of what we cut, but nothing that the app kept from Claude.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig

from lg_compact.adapters.claude_agent_sdk.app_hooks import HookOutcome
from lg_compact.adapters.claude_agent_sdk.journal import Journal
from lg_compact.adapters.claude_agent_sdk.results import cut_result, strings_in
from lg_compact.adapters.claude_agent_sdk.saved import PREVIEW_CHARS, read_saved_result, with_preview
from lg_compact.core.cutting.cuts import Pointer, cut_text, share_out
from lg_compact.core.flow import Flow
from lg_compact.core.history.messages import text_of
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.quoting import quoted
from lg_compact.core.strategies import History, Plan
from lg_compact.core.tokens.budget import Budget
from lg_compact.engine.engine import Engine
from lg_compact.engine.opening import open_call
from lg_compact.engine.prepare import compact
from lg_compact.engine.request import Request
from lg_compact.summaries.cache import ScopedCache

# The CLI numbers a file's lines after the hook has run, and edits need its exact text.
_FILE_TOOLS = frozenset({"Read", "Edit", "Write", "NotebookEdit"})
_REQUEST_CHARS = 2000
_MAX_NOTES_CHARS = 9500  # the CLI moves added context of more than 10,000 characters to a file


class HideEverything:
    """A strategy that summarizes all messages, since the CLI is about to replace them all."""

    def plan(self, history: History[object]) -> Plan:
        """Propose to summarize every message."""
        return Plan(hide_before=len(history.messages), summarize=True)


@dataclass(frozen=True)
class _UncutResult:
    tool: str
    text: str
    ref: str


@dataclass
class Turn:
    """What the hooks have seen of the current turn, but cannot record until they know that it reached Claude."""

    prompt_id: str | None = None
    prompt: str | None = None
    """A prompt that a hook outside this process may have blocked."""
    succeeded: set[str] = field(default_factory=set)
    """The ids of the calls that have not failed."""
    originals: dict[str, _UncutResult] = field(default_factory=dict)
    """The results that we cut, by the call's id."""


@dataclass(frozen=True)
class Session:
    """The state of one CLI session, and the operations that the hooks run on it."""

    engine: Engine
    journal: Journal
    turn: Turn
    cache: ScopedCache
    config: RunnableConfig
    recall_tool: str

    @property
    def messages(self) -> list[BaseMessage]:
        """The session's recorded messages."""
        return self.journal.messages(self.cache)

    def record(self, **entry: Any) -> None:
        """Append a `prompt`, a `reply`, or a `call` with its `result` to the journal."""
        self.journal.append(self.cache, **entry)

    def record_prompt(self, event: Mapping[str, Any], outcome: HookOutcome) -> None:
        """Start a turn, and record its prompt unless a hook blocked it.

        If that is unknown, a prompt that opens a turn is held for `confirm_prompt`. The uncut results that an
        interrupted turn left behind are recorded first.
        """
        turn = self.turn
        # An interrupted turn never reports its last results, but Claude will see their refs.
        for call_id, original in turn.originals.items():
            self.record(call={"id": call_id, "name": original.tool, "args": {}}, result=original.text)
        turn.originals.clear()
        turn.succeeded.clear()
        # A prompt that is typed during a turn has that turn's id, so later events cannot confirm it.
        opens_turn = event.get("prompt_id") != turn.prompt_id
        turn.prompt_id, turn.prompt = event.get("prompt_id"), None
        if outcome.is_blocked:
            return
        if outcome.is_known:
            self.record(prompt=event["prompt"])
        elif opens_turn:
            turn.prompt = event["prompt"]

    def confirm_prompt(self, event: Mapping[str, Any]) -> None:
        """Record the waiting prompt if this event shows that Claude is working on it."""
        with self.journal.lock:
            if self.turn.prompt is not None and event.get("prompt_id") == self.turn.prompt_id:
                self.record(prompt=self.turn.prompt)
                self.turn.prompt = None

    def cap_result(self, event: Mapping[str, Any], outcome: HookOutcome) -> Any | None:
        """Return a shorter replacement for a tool's result, or None to leave it as it is.

        It notes the call's success, and holds the original for `record_results`. File tools, exempt tools and results
        that the app's hooks may have changed unseen are never cut.
        """
        call_id, tool, settings = event["tool_use_id"], event["tool_name"], self.engine.settings
        self.turn.succeeded.add(call_id)
        if not outcome.is_known or not settings.max_tool_result_tokens or tool in _FILE_TOOLS | settings.exempt_tools:
            return None
        response = outcome.tool_result(event)
        # A hook of the app's has not seen the rest of a saved result, so it could not redact that.
        saved = read_saved_result(response, None if outcome.answers else event["transcript_path"])
        text = saved or "\n".join(strings_in(response))
        context = open_call(self.engine, Request(messages=(), config=self.config)).context
        if not (saved or context.sizer.exceeds(text, context.budget.result)):
            return None
        ref = Transcript.of([*self.messages, ToolMessage(text, tool_call_id=call_id)]).refs[-1]
        pointer = Pointer(ref, self.recall_tool)
        self.turn.originals[call_id] = _UncutResult(tool, text, ref)
        if saved:
            return with_preview(response, cut_result(saved, PREVIEW_CHARS, pointer))

        def render(chars: int) -> str:
            """Return the text of the result when it is cut to `chars` characters."""
            return "\n".join(strings_in(cut_result(response, chars, pointer)))

        chars, _ = context.sizer.fit(render, context.budget.result, len(text))
        capped = cut_result(response, chars, pointer)
        return None if capped == response else capped

    def record_results(self, calls: Sequence[Mapping[str, Any]]) -> None:
        """Record a round's calls and their results: the original of one that we cut, and else what Claude gets.

        Calls to `recall` are left out.
        """
        for call in calls:
            call_id = call["tool_use_id"]
            text = "\n".join(strings_in(call.get("tool_response")))
            original = self.turn.originals.pop(call_id, None)
            # Without our ref, another hook has replaced the result.
            if original and original.ref in text:
                text = original.text
            if call["tool_name"] != self.recall_tool:
                tool_call = {"id": call_id, "name": call["tool_name"], "args": call["tool_input"]}
                self.record(call=tool_call, result=text, failed=call_id not in self.turn.succeeded)
            self.turn.succeeded.discard(call_id)

    def write_notes(self) -> Flow[None]:
        """Compact the journal, store its ledger, and store the memory and the user's prompts for `take_notes`."""
        # The newest round stays in view, so an empty reply is put last. The user's request is then still open.
        request = Request(
            messages=[*self.messages, AIMessage("")],
            ledger=json.loads(self.journal.get(self.cache, "ledger") or "null"),
            recall_tool=self.recall_tool,
            config=self.config,
        )
        call = open_call(self.engine, request)
        context, budget_beside = call.context, call.context.budget_beside
        context.budget = _notes_budget(context.budget)
        context.budget_beside = lambda task: _notes_budget(budget_beside(task))
        yield from compact(call, "forced", HideEverything())
        self.journal.put(self.cache, "ledger", json.dumps(call.updated_ledger))
        memory, end, _ = text_of(call.view[0]).partition("</memory>")
        notes = [memory + end] if end and (call.ledger.summaries or call.ledger.pins) else []
        room = min(_REQUEST_CHARS, max(_REQUEST_CHARS // 4, _MAX_NOTES_CHARS - sum(map(len, notes))))
        # A session that is too short to summarize has no memory to hold its earlier prompts.
        notes += self._quote_prompts(call.transcript, room, latest_only=bool(call.ledger.summaries))
        self.journal.put(self.cache, "notes", "\n".join(notes))

    def take_notes(self) -> str:
        """Return the notes that Claude has not been given yet, and mark them as given."""
        with self.journal.lock:
            notes = self.journal.get(self.cache, "notes")
            if notes:
                self.journal.put(self.cache, "notes", "")
        return notes or ""

    def _quote_prompts(self, transcript: Transcript, room: int, *, latest_only: bool) -> list[str]:
        """Quote the user's prompts, or only those of the latest request, cut to `room` characters in all."""
        latest = transcript.request()
        prompts = [position for position, role in enumerate(transcript.roles) if role == "user"]
        positions = latest if latest_only else prompts
        texts = [text_of(transcript.messages[position]) for position in positions]
        chars = share_out(room, list(map(len, texts)))
        quotes = []
        for position, text in zip(positions, texts, strict=True):
            short = cut_text(text, chars, Pointer(transcript.refs[position], self.recall_tool))
            quotes.append(quoted("said", short, by="user", status="latest" if position in latest else ""))
        return quotes


def _notes_budget(budget: Budget) -> Budget:
    """Shrink the parts of memory that have no setting and follow the window, so that the notes fit the CLI's limit.

    The CLI restores the plan, skills and recent files by itself.
    """
    return replace(budget, task=budget.user_words, state=250, reply=100, plan=0, attachments=0, kept=0)
