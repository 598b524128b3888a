"""Find out what the app's own hooks do to a prompt or a tool result.

The CLI starts all hooks of an event side by side, gives each the original input, and uses the replacement that comes
last. Left alone, our cut of a result would overwrite the app's redaction of it.
"""

import asyncio
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, HookCallback, HookContext, HookInput, HookJSONOutput, HookMatcher
from claude_agent_sdk.types import HookEvent

_RECORDED_EVENTS = ("UserPromptSubmit", "PostToolUse")
_MANAGED_FOLDERS = ("/etc/claude-code", "/Library/Application Support/ClaudeCode", "C:/Program Files/ClaudeCode")


@dataclass
class HookOutcome:
    """The combined answers of the app's hooks to one event."""

    answers: list[Mapping[str, Any]] = field(default_factory=list)
    """From its Python hooks, in the order in which they finished."""
    is_known: bool = True
    """False if a hook failed, or if one runs outside this process."""

    @property
    def is_blocked(self) -> bool:
        """Whether a hook blocked the event or stopped the run."""
        return any(answer.get("decision") == "block" or answer.get("continue_") is False for answer in self.answers)

    def tool_result(self, event: Mapping[str, Any]) -> Any:
        """Return the tool result as the hooks left it."""
        result = event["tool_response"]
        for answer in self.answers:
            output = answer.get("hookSpecificOutput") or {}
            if event["tool_name"].startswith("mcp__"):
                result = output.get("updatedMCPToolOutput", result)
            result = output.get("updatedToolOutput", result)
        return result


@dataclass
class _RunningHooks:
    """The app's hooks that have started for one event: their outcome so far, and a flag for each as it finishes."""

    outcome: HookOutcome = field(default_factory=HookOutcome)
    finished: list[asyncio.Event] = field(default_factory=list)


class AppHooks:
    """Records what the app's hooks answer. The CLI still matches, calls and times them."""

    def __init__(self, options: ClaudeAgentOptions) -> None:
        self._options = options
        self._running: dict[tuple[str, str], _RunningHooks] = {}

    def matchers(self) -> dict[HookEvent, list[HookMatcher]]:
        """Return the app's matchers, with their prompt and tool-result hooks wrapped to record their answers."""
        matchers = {event: list(each) for event, each in (self._options.hooks or {}).items()}
        for event in matchers:
            if event in _RECORDED_EVENTS:
                matchers[event] = [
                    replace(each, hooks=list(map(self._with_recording, each.hooks))) for each in matchers[event]
                ]
        return matchers

    async def wait_for_outcome(self, event: HookInput) -> HookOutcome:
        """Wait for the app's hooks on a prompt or a tool result, and return their combined answers, only once.

        The outcome is unknown if the CLI's settings may run a hook too, and empty for any other event. Call it from the
        last matcher, which the CLI starts after theirs.
        """
        if event["hook_event_name"] not in _RECORDED_EVENTS:
            return HookOutcome()
        running = self._running.pop(_event_key(event), _RunningHooks())
        for finished in running.finished:
            await finished.wait()
        if await asyncio.to_thread(_has_settings_hook, self._options, event):
            running.outcome.is_known = False
        return running.outcome

    def _with_recording(self, hook: HookCallback) -> HookCallback:
        """Wrap a hook so that its answer, or its failure, is recorded for `wait_for_outcome`."""

        async def call(event: HookInput, tool_use_id: str | None, context: HookContext) -> HookJSONOutput:
            """Run the app's hook, record its answer or its failure, and pass that on."""
            running = self._running.setdefault(_event_key(event), _RunningHooks())
            finished = asyncio.Event()
            running.finished.append(finished)
            answer = None
            try:
                answer = await hook(event, tool_use_id, context)
                return answer
            finally:
                if isinstance(answer, Mapping):
                    running.outcome.answers.append(answer)
                else:
                    running.outcome.is_known = False
                finished.set()

        return call


def _event_key(event: Mapping[str, Any]) -> tuple[str, str]:
    """Identify an event by its session, and by its tool call's id or else its prompt."""
    return event["session_id"], event.get("tool_use_id") or event["prompt"]


def _has_settings_hook(options: ClaudeAgentOptions, event: Mapping[str, Any]) -> bool:
    """Tell whether the CLI's settings or a plugin may run a hook on this event. We cannot see its answer."""
    for source in _settings_sources(options):
        try:
            text = source.read_text("utf-8-sig") if isinstance(source, Path) else source
            matchers = [each.get("matcher") for each in json.loads(text)["hooks"][event["hook_event_name"]]]
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            continue  # no such hooks, or a file that the CLI cannot use either
        if any(_may_match(matcher, event.get("tool_name")) for matcher in matchers):
            return True
    return False


def _settings_sources(options: ClaudeAgentOptions) -> Iterator[Path | str]:
    """Yield each file, or JSON text, from which the CLI takes hooks."""
    environment = {**os.environ, **options.env}
    home = Path(environment.get("HOME") or Path.home())
    user = Path(environment.get("CLAUDE_CONFIG_DIR") or home / ".claude")
    project = Path(options.cwd or ".")
    files = {
        "user": user / "settings.json",
        "project": project / ".claude/settings.json",
        "local": project / ".claude/settings.local.json",
    }
    loaded = list(files) if options.setting_sources is None else options.setting_sources
    yield from (files[name] for name in loaded)
    yield from (Path(folder, "managed-settings.json") for folder in _MANAGED_FOLDERS)
    yield from (project / plugin["path"] / "hooks/hooks.json" for plugin in options.plugins)
    if loaded:
        yield from user.glob("plugins/cache/*/*/*/hooks/hooks.json")
    if options.settings:
        yield options.settings if options.settings.lstrip().startswith("{") else project / options.settings


def _may_match(matcher: str | None, tool: str | None) -> bool:
    """Tell whether a matcher, a list of names or a regular expression, covers a tool. In doubt, it does."""
    if not matcher or tool is None:
        return True
    try:
        return tool in re.split(r"[\s,|]+", matcher) or bool(re.search(matcher, tool))
    except re.error:  # "*", or JavaScript's own syntax
        return True
