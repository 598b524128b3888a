"""Connect compaction to the Claude CLI, through hooks and an in-process tool.

The CLI keeps the history and compacts it itself, and no hook can change it. A hook can replace a tool's result as it
arrives. The notes are written at `PreCompact`, which cannot add context, and go out with the `SessionStart` after it.
"""

import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Unpack, cast

from cachetools import LRUCache, TTLCache
from claude_agent_sdk import (
    ClaudeAgentOptions,
    HookContext,
    HookInput,
    HookJSONOutput,
    HookMatcher,
    McpSdkServerConfig,
    SdkMcpTool,
    create_sdk_mcp_server,
)

from lg_compact.adapters.adapter import CompactionTool, build_recall_tool, run_config
from lg_compact.adapters.claude_agent_sdk.app_hooks import AppHooks, HookOutcome
from lg_compact.adapters.claude_agent_sdk.journal import Journal
from lg_compact.adapters.claude_agent_sdk.session import Session, Turn
from lg_compact.adapters.claude_agent_sdk.storage import SessionCaches
from lg_compact.core.errors import SettingsError
from lg_compact.core.events import WarningEvent
from lg_compact.core.flow import Flow
from lg_compact.core.keywords import SettingsKeywords
from lg_compact.core.settings import Settings
from lg_compact.engine.drivers import arun
from lg_compact.engine.engine import Engine, EngineOwner
from lg_compact.engine.request import Request
from lg_compact.engine.workers import in_worker
from lg_compact.summaries.cache import ScopedCache

_SERVER = "lg_compact"
# The CLI moves added context of more than 10,000 characters to a file, so the notes must stay below that.
# Only the cap on results delays the CLI's compaction, so that cap does not grow with the window.
_DEFAULTS = {
    "window": 200_000,
    "summary_budget_tokens": 600,
    "index_tokens": 500,
    "user_words_tokens": 400,
    "max_tool_result_tokens": 4000,
}
# The CLI calls Python hooks for all of these, though the SDK's `HookEvent` type lacks two.
_EVENTS = ("UserPromptSubmit", "PostToolUse", "PostToolBatch", "Stop", "PreCompact", "SessionStart")
_HOOK_SECONDS = 600  # a summarizer may need longer than the CLI's usual 60
_SESSIONS_IN_MEMORY = 64
_MAX_TURNS, _TURN_SECONDS = 10_000, 24 * 3600


class Compaction(EngineOwner):
    """Cap tool results, keep notes across the Claude CLI's own compaction, and give Claude `recall`.

    Args:
        settings: A `Settings` object.
        **keywords: Single settings, which override it.

    Raises:
        SettingsError: If a setting is unknown or invalid.

    Example:
        ```python
        client = ClaudeSDKClient(Compaction().apply(options))
        ```
    """

    def __init__(self, *, settings: Settings | None = None, **keywords: Unpack[SettingsKeywords]) -> None:
        given = Settings.of(keywords, settings)
        defaults = {name: value for name, value in _DEFAULTS.items() if name not in given.model_fields_set}
        self._engine = Engine(Settings.of(defaults, given))
        name = self._engine.settings.recall_tool
        self._recall = build_recall_tool(self._engine, name) if name else None
        self._recall_name = f"mcp__{_SERVER}__{name}" if name else ""
        self._caches = SessionCaches(self._engine)
        self._journals: LRUCache[tuple[str, str], Journal] = LRUCache(_SESSIONS_IN_MEMORY)
        self._turns: TTLCache[str, Turn] = TTLCache(_MAX_TURNS, _TURN_SECONDS)
        self._lock = threading.Lock()

    def apply(self, options: ClaudeAgentOptions | None = None) -> ClaudeAgentOptions:
        """Return a copy of the options with the compaction hooks and the `recall` tool added, unless disabled.

        Args:
            options: Your options. Add your own hooks first, so that what they redact or block is never recorded.

        Raises:
            SettingsError: If `options.mcp_servers` is a file rather than a dict.
        """
        options = options or ClaudeAgentOptions()
        if not self._engine.settings.enabled:
            return options
        app_hooks = AppHooks(options)
        on_event = partial(self._on_event, app_hooks)
        ours: dict[Any, HookMatcher] = {
            event: HookMatcher(hooks=[on_event], timeout=_HOOK_SECONDS) for event in _EVENTS
        }
        if self._recall:
            if not isinstance(options.mcp_servers, dict):
                raise SettingsError("`recall` cannot be added to an `mcp_servers` file. Give the servers as a dict.")
            ours["PreToolUse"] = HookMatcher(self._recall_name, [self._add_session_id])
            options = replace(options, mcp_servers={**options.mcp_servers, _SERVER: self._mcp_server(self._recall)})
        theirs = app_hooks.matchers()
        return replace(options, hooks=theirs | {event: [*theirs.get(event, ()), ours[event]] for event in ours})

    def clear_cache(self, *, thread_id: str | None = None, scope: str | None = None, expired_only: bool = False) -> int:
        """Delete the recorded originals and summaries, and return how many entries that was. It blocks.

        Without a `cache` setting it reaches only the sessions that this process has run. For others, use the SDK's
        `delete_session`.

        Args:
            thread_id: Only this session's.
            scope: Only this scope's.
            expired_only: Only those older than `cache_ttl_seconds`.
        """
        chosen: dict[str, Any] = {"thread_id": thread_id, "scope": scope, "expired_only": expired_only}
        return super().clear_cache(**chosen) + sum(cache.clear(**chosen) for cache in self._caches.on_disk(thread_id))

    async def _on_event(
        self, app_hooks: AppHooks, event: HookInput, tool_use_id: str | None, context: HookContext
    ) -> HookJSONOutput:
        """Handle any of `_EVENTS`, once the app's own hooks for it have finished.

        A subagent's events and `recall`'s own results are ignored.
        """
        outcome = await app_hooks.wait_for_outcome(event)
        # A subagent has a context of its own, and may not have `recall`.
        if event.get("agent_id") or event.get("tool_name") == self._recall_name:
            return {}
        return await arun(self._handle_event(event, outcome))

    def _handle_event(self, event: Mapping[str, Any], outcome: HookOutcome) -> Flow[HookJSONOutput]:
        """Record an event in its session, and return the hook's output: a capped result, the notes or nothing.

        It may also move the session's cache to disk, and before the CLI compacts it writes the notes.
        """
        warnings: list[WarningEvent] = []
        self._caches.move_beside_transcript(event["session_id"], event["transcript_path"])
        session, output = self._open_session(event["session_id"], warnings), {}
        if event["hook_event_name"] != "UserPromptSubmit":
            session.confirm_prompt(event)
        match event["hook_event_name"]:
            case "UserPromptSubmit":
                session.record_prompt(event, outcome)
                # Notes are still waiting if the process ended in the middle of a compaction.
                if not outcome.is_blocked and (notes := session.take_notes()):
                    output["additionalContext"] = notes
            case "PostToolUse" if (capped := session.cap_result(event, outcome)) is not None:
                output["updatedToolOutput"] = capped
            case "PostToolBatch":
                session.record_results(event["tool_calls"])
            case "Stop" if event.get("last_assistant_message"):
                session.record(reply=event["last_assistant_message"])
            case "PreCompact":
                yield from session.write_notes()
            case "SessionStart" if notes := session.take_notes():
                output["additionalContext"] = notes
        for warning in warnings:
            yield from self._engine.emit(Request(config=run_config(event["session_id"], None)), warning)
        specific: Any = {"hookEventName": event["hook_event_name"], **output}
        return {"hookSpecificOutput": specific} if output else {}

    async def _add_session_id(self, event: HookInput, tool_use_id: str | None, context: HookContext) -> HookJSONOutput:
        """Allow a `recall` call and add the session's id to its arguments, since a tool is given nothing else."""
        if event["hook_event_name"] != "PreToolUse" or event["tool_name"] != self._recall_name:
            return {}
        return {
            "hookSpecificOutput": {
                "hookEventName": "PreToolUse",
                "permissionDecision": "allow",
                "updatedInput": {**event["tool_input"], "session": event["session_id"]},
            }
        }

    def _mcp_server(self, tool: CompactionTool) -> McpSdkServerConfig:
        """Return an in-process MCP server that holds the tool."""

        def answer(arguments: dict[str, Any]) -> str:
            """Run the tool on the journal of the session that `_add_session_id` put in the arguments."""
            session_id = arguments["session"]
            return tool.answer(
                run_config(session_id, None), self._open_session(session_id, []).messages, None, arguments
            )

        async def call(arguments: dict[str, Any]) -> dict[str, Any]:
            """Answer one call of the tool in a worker thread, as an MCP text result."""
            return {"content": [{"type": "text", "text": await in_worker(answer, arguments)}]}

        server = create_sdk_mcp_server(_SERVER, tools=[SdkMcpTool(tool.name, tool.description, tool.schema, call)])
        # The CLI would otherwise defer the tool, and our notices tell Claude to call it directly.
        return cast(McpSdkServerConfig, {**server, "alwaysLoad": True})

    def _open_session(self, session_id: str, warnings: list[WarningEvent]) -> Session:
        """Return the session with its journal, turn and cache. The cache's warnings are appended to `warnings`."""
        config = run_config(session_id, None)
        cache = ScopedCache(
            self._caches.for_session(session_id), self._engine.scope_of(config), session_id, warnings.append
        )
        with self._lock:
            journal = self._journals.setdefault((cache.scope, session_id), Journal(session_id))
            turn = self._turns[session_id] = self._turns.get(session_id) or Turn()
        return Session(self._engine, journal, turn, cache, config, self._recall_name)
