"""The hooks and the in-process tool.

The CLI keeps the history and compacts it itself, and no hook can change it. A hook can replace a tool's result as it
arrives, and can add context to a prompt or a result. `PreCompact` can do neither, so the notes that are written there
go out with the next prompt or result.
"""

import asyncio
import threading
from dataclasses import replace
from typing import Any, Unpack

from cachetools import LRUCache
from claude_agent_sdk import (
    ClaudeAgentOptions,
    HookContext,
    HookInput,
    HookJSONOutput,
    HookMatcher,
    McpSdkServerConfig,
    PostToolUseFailureHookInput,
    PostToolUseHookInput,
    SdkMcpTool,
    create_sdk_mcp_server,
)
from claude_agent_sdk.types import HookEvent

from lg_compact.adapters.adapter import OwnTool, recall_tool, run_config
from lg_compact.adapters.claude_agent_sdk.journal import Journal
from lg_compact.adapters.claude_agent_sdk.session import Session
from lg_compact.core.errors import SettingsError
from lg_compact.core.events import WarningEvent
from lg_compact.core.flow import Flow
from lg_compact.core.keywords import SettingsKeywords
from lg_compact.core.settings import Settings
from lg_compact.engine.assembly import cache_for
from lg_compact.engine.drivers import arun
from lg_compact.engine.engine import Engine, EngineOwner

_SERVER = "lg_compact"
# The CLI moves added context of more than 10,000 characters to a file, so the notes must stay below that.
# Here the cap on results is the only thing that puts a compaction off, so it does not grow with the window.
_DEFAULTS = {
    "window": 200_000,
    "summary_budget_tokens": 600,
    "index_tokens": 500,
    "user_words_tokens": 400,
    "max_tool_result_tokens": 4000,
}
_OBSERVED: tuple[HookEvent, ...] = ("UserPromptSubmit", "PostToolUse", "PostToolUseFailure", "Stop", "PreCompact")
_HOOK_SECONDS = 600  # a summarizer may need longer than the CLI's usual 60
_SESSIONS_IN_MEMORY = 64


class Compaction(EngineOwner):
    """Caps tool results, keeps notes across the CLI's own compaction, and gives Claude `recall`.

    ```python
    client = ClaudeSDKClient(Compaction().apply(options))
    ```

    Args:
        settings: A `Settings` object.
        **keywords: Single settings, which override it.
    """

    def __init__(self, *, settings: Settings | None = None, **keywords: Unpack[SettingsKeywords]) -> None:
        given = Settings.of(keywords, settings)
        defaults = {name: value for name, value in _DEFAULTS.items() if name not in given.model_fields_set}
        self._engine = Engine(Settings.of(defaults, given))
        name = self._engine.settings.recall_tool
        self._recall = recall_tool(self._engine, name) if name else None
        self._recall_name = f"mcp__{_SERVER}__{name}" if name else ""
        self._journals: LRUCache[tuple[str, str], Journal] = LRUCache(_SESSIONS_IN_MEMORY)
        self._lock = threading.Lock()

    def apply(self, options: ClaudeAgentOptions | None = None) -> ClaudeAgentOptions:
        """A copy of the options with our hooks and tool beside those that they have."""
        options = options or ClaudeAgentOptions()
        if not self._engine.settings.enabled:
            return options
        ours = {event: HookMatcher(hooks=[self._observe], timeout=_HOOK_SECONDS) for event in _OBSERVED}
        if self._recall:
            if not isinstance(options.mcp_servers, dict):
                raise SettingsError("`recall` runs in this process, so give `mcp_servers` as a dict, not as a file.")
            ours["PreToolUse"] = HookMatcher(self._recall_name, [self._name_the_session])
            options = replace(
                options,
                mcp_servers={**options.mcp_servers, _SERVER: self._server(self._recall)},
            )
        theirs = options.hooks or {}
        return replace(options, hooks=theirs | {event: [*theirs.get(event, ()), ours[event]] for event in ours})

    async def _observe(self, event: HookInput, tool_use_id: str | None, context: HookContext) -> HookJSONOutput:
        # A subagent has a context of its own, and may not have `recall`.
        if event.get("agent_id") or (self._recall and event.get("tool_name") == self._recall_name):
            return {}
        return await arun(self._observation(event))

    def _observation(self, event: HookInput) -> Flow[HookJSONOutput]:
        warnings: list[WarningEvent] = []
        session, output = self._session(event["session_id"], warnings), {}
        if event["hook_event_name"] == "UserPromptSubmit":
            session.record(prompt=event["prompt"])
        elif event["hook_event_name"] == "PostToolUse":
            capped = session.capped(_call(event), event["tool_response"])
            if capped != event["tool_response"]:
                output["updatedToolOutput"] = capped
        elif event["hook_event_name"] == "PostToolUseFailure":
            session.record(call=_call(event), result=event["error"], failed=True)
        elif event["hook_event_name"] == "Stop" and event.get("last_assistant_message"):
            session.record(reply=event.get("last_assistant_message"))
        elif event["hook_event_name"] == "PreCompact":
            yield from session.write_notes()
        # Context added at `Stop` would have Claude go on working.
        notes = "" if event["hook_event_name"] in ("Stop", "PreCompact") else session.take_notes()
        if notes:
            output["additionalContext"] = notes
        for warning in warnings:
            yield from self._engine.reporter.emit(None, warning)
        specific: Any = {"hookEventName": event["hook_event_name"], **output}
        return {"hookSpecificOutput": specific} if output else {}

    async def _name_the_session(
        self, event: HookInput, tool_use_id: str | None, context: HookContext
    ) -> HookJSONOutput:
        """An in-process tool is given nothing but its arguments. Whatever the model put under `session` is replaced."""
        if event["hook_event_name"] != "PreToolUse" or event["tool_name"] != self._recall_name:
            return {}
        return {
            "hookSpecificOutput": {
                "hookEventName": "PreToolUse",
                "permissionDecision": "allow",
                "updatedInput": {**event["tool_input"], "session": event["session_id"]},
            }
        }

    def _server(self, tool: OwnTool) -> McpSdkServerConfig:
        def answer(arguments: dict[str, Any]) -> str:
            return tool.answer(self._session(arguments["session"], []).messages, None, arguments)

        async def call(arguments: dict[str, Any]) -> dict[str, Any]:
            return {"content": [{"type": "text", "text": await asyncio.to_thread(answer, arguments)}]}

        return create_sdk_mcp_server(_SERVER, tools=[SdkMcpTool(tool.name, tool.description, tool.schema, call)])

    def _session(self, session_id: str, warnings: list[WarningEvent]) -> Session:
        config = run_config(session_id, None)
        cache = cache_for(self._engine, config, warnings.append)
        with self._lock:
            journal = self._journals.setdefault((cache.scope, session_id), Journal(session_id))
        return Session(self._engine, journal, cache, config, self._recall_name)


def _call(event: PostToolUseHookInput | PostToolUseFailureHookInput) -> dict[str, Any]:
    return {"id": event["tool_use_id"], "name": event["tool_name"], "args": event["tool_input"]}
