"""Holds each provider's rules for prompt caching: how long an entry lasts, and where its markers go.

These providers write a cache entry only at a marker, charge extra for that, and read only such entries. Models whose
cache is automatic and free, and local servers, need nothing. `core/tokens/cache_policy.py` decides which markers pay.
"""

import re
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from lg_compact.core.history.memo import per_message
from lg_compact.core.history.partners import program_calls
from lg_compact.core.tokens.cache_policy import CachePlan
from lg_compact.providers.description import Description

EXPLICIT_CACHE_MODE = {"prompt_cache_options": {"mode": "explicit"}}
"""Makes OpenAI write to its cache only at explicit breakpoints."""

_CACHE_CONTROL = {"cache_control": {"type": "ephemeral"}}
_BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}
_MARKER_KEYS = ("cache_control", "cachePoint", "prompt_cache_breakpoint", "prompt_cache_options")
# As in `claude-opus-5`, `anthropic/claude-opus-5` and `bedrock/us.anthropic.claude-opus-5`.
_CLAUDE_AT_A_GATEWAY = re.compile(r"(?:^|/|anthropic\.)claude-")
# A marker finds an earlier entry within 20 blocks, and a parallel call and its result may take one each.
_MESSAGES_WITHIN_REACH = 8


@dataclass
class MarkedRequest:
    """A request's messages and call options, as they get cache markers. Marking copies whatever it changes."""

    messages: list[BaseMessage]
    options: dict[str, Any]
    model: Any

    def mark_text(self, position: int, marker: Mapping[str, Any]) -> bool:
        """Put a marker on the text that ends a message. Returns False if it ends in anything else."""
        message = self.messages[position]
        blocks = _content_blocks(message)
        # Claude refuses a marker on empty text.
        if not blocks or blocks[-1].get("type") != "text" or not blocks[-1].get("text", "").strip():
            return False
        self.set_content(position, [*blocks[:-1], {**blocks[-1], **marker}])
        return True

    def set_content(self, position: int, blocks: Sequence[Any]) -> None:
        """Replace the message at `position` with a copy that has these content blocks."""
        self.messages[position] = self.messages[position].model_copy(update={"content": list(blocks)})

    def add_to_body(self, fields: Mapping[str, Any]) -> None:
        """Add fields to the request's `extra_body`, keeping those that the user has put there."""
        extra_body = self.options.get("extra_body", self.model.extra_body)
        self.options["extra_body"] = {**(extra_body or {}), **fields}


class CacheRules:
    """Places cache markers by Claude's rules. A subclass overrides what differs for its client or provider."""

    lifetime = 300.0
    """The seconds for which an entry lasts after its last use."""

    def mark(
        self, plan: CachePlan, messages: Sequence[BaseMessage], options: Mapping[str, Any], model: Any
    ) -> MarkedRequest:
        """Return the request with the planned markers."""
        request = MarkedRequest(list(messages), dict(options), model)
        last_request = _end_of_last_request(messages) if plan.read else None
        write = plan.write
        if last_request is not None:
            is_found_from_end = write and len(messages) - last_request <= _MESSAGES_WITHIN_REACH
            if not is_found_from_end and not self._mark_last_request(request, last_request):
                write = True  # that message takes no marker, but one at the end may still find its entry
        if plan.system:
            self._mark_system(request, _end_of_system(messages), write=write)
        self._mark_end(request, write=write)
        return request

    def _mark_system(self, request: MarkedRequest, position: int | None, *, write: bool) -> None:
        """Mark the system prompt, which ends at `position`, and the tools."""
        if position is not None:
            request.mark_text(position, _CACHE_CONTROL)
        # Tools come first in the prompt, so they stay cached when the system prompt changes.
        tools = request.options.get("tools") or ()
        loaded = [at for at, tool in enumerate(tools) if _is_loaded_anthropic_tool(tool)]
        if loaded:
            request.options["tools"] = tools = list(tools)
            tools[loaded[-1]] = {**tools[loaded[-1]], **_CACHE_CONTROL}

    def _mark_last_request(self, request: MarkedRequest, position: int) -> bool:
        """Put a marker on the message that ended the last request. Returns False unless it ends in a user's text."""
        return isinstance(request.messages[position], HumanMessage) and request.mark_text(position, _CACHE_CONTROL)

    def _mark_end(self, request: MarkedRequest, *, write: bool) -> None:
        """Mark the end of the request if it is to be written to the cache."""
        if not write:
            return
        request.options |= _CACHE_CONTROL
        if request.messages and not isinstance(request.messages[-1].content, str):
            # Some clients write the marker into the newest block, which is the transcript's own.
            request.set_content(-1, list(map(copy, request.messages[-1].content)))


class _Anthropic(CacheRules):
    """The rules for ChatAnthropic, which can also mark a tool result."""

    def _mark_last_request(self, request: MarkedRequest, position: int) -> bool:
        """Put a marker on the user message or tool result that ended the last request. Returns False if it cannot."""
        result = request.messages[position]
        if not isinstance(result, ToolMessage):
            return super()._mark_last_request(request, position)
        if any(result.tool_call_id in program_calls(message) for message in reversed(request.messages[:position])):
            return False  # the API refuses a marker on what only its own code reads
        if not isinstance(result.content, str):
            return request.mark_text(position, _CACHE_CONTROL)
        # The block that the client would make of it, so that the text is sent exactly as it was cached.
        block = {"type": "tool_result", "content": result.content, "tool_use_id": result.tool_call_id}
        request.set_content(position, [{**block, "is_error": result.status == "error", **_CACHE_CONTROL}])
        return True


class _BedrockConverse(CacheRules):
    """The rules for Bedrock's Converse API, whose client places every cache point when given `cache_control`."""

    def _mark_system(self, request: MarkedRequest, position: int | None, *, write: bool) -> None:
        """Add a cache point after the system prompt, unless this request writes and the client will add it."""
        if position is not None and not write:
            request.set_content(
                position, [*_content_blocks(request.messages[position]), {"cachePoint": {"type": "default"}}]
            )

    def _mark_last_request(self, request: MarkedRequest, position: int) -> bool:
        """Return False, since the client alone places cache points among the messages."""
        return False


class _ClaudeAtAGateway(CacheRules):
    """Claude behind OpenAI's API, as at OpenRouter and LiteLLM. ChatOpenAI strips markers from tool results."""

    def _mark_end(self, request: MarkedRequest, *, write: bool) -> None:
        """Mark the end of a request that is to be cached: on its last user message, or else in the request's body."""
        if write and request.messages and not self._mark_last_request(request, -1):
            request.add_to_body(_CACHE_CONTROL)


class _OpenAIBreakpoints(CacheRules):
    """GPT-5.6 and later. The end of the request is a breakpoint unless the mode is `explicit`."""

    lifetime = 1800.0

    def _mark_system(self, request: MarkedRequest, position: int | None, *, write: bool) -> None:
        """Put a breakpoint on the system prompt, which ends at `position`."""
        if position is not None:
            request.mark_text(position, _BREAKPOINT)

    def _mark_last_request(self, request: MarkedRequest, position: int) -> bool:
        """Put a breakpoint on the message that ended the last request. Returns False if it does not end in text."""
        return request.mark_text(position, _BREAKPOINT)

    def _mark_end(self, request: MarkedRequest, *, write: bool) -> None:
        """Switch the automatic write at the end of the request off, unless it is wanted."""
        if not write:
            request.add_to_body(EXPLICIT_CACHE_MODE)


def cache_rules(description: Description) -> CacheRules | None:
    """Return the rules for a hosted model, or None if it takes no cache markers."""
    model, is_claude = description.model, "claude" in description.base_name
    if description.family == "anthropic":
        return _Anthropic() if is_claude else None
    if description.family not in ("bedrock", "openai"):
        return None
    has_explicit_cache = "explicit" in ((model.profile or {}).get("cache") or ())
    if description.family == "openai":
        if _CLAUDE_AT_A_GATEWAY.search(description.base_name):
            return _ClaudeAtAGateway()
        return _OpenAIBreakpoints() if has_explicit_cache else None
    if not has_explicit_cache:  # Bedrock refuses a cache point for a model that has no cache
        return None
    if getattr(model, "beta_use_converse_api", True):
        return _BedrockConverse()
    return CacheRules() if is_claude else None  # outside Converse, only Claude's body has a place for a marker


def has_own_markers(model: Any, messages: Sequence[BaseMessage], options: Mapping[str, Any]) -> bool:
    """Tell whether the app has set cache markers of its own, on the model, the call, a tool or a message."""
    fields = getattr(model, "__dict__", {})
    places = [options, fields, options.get("extra_body"), *map(fields.get, ("model_kwargs", "extra_body", "system"))]
    places += [getattr(tool, "extras", tool) for tool in options.get("tools") or ()]
    return _has_marker(places) or any(map(_message_has_marker, messages))


@per_message
def _message_has_marker(message: BaseMessage) -> bool:
    """Tell whether a message's content holds a cache marker."""
    return _has_marker(message.content)


def _has_marker(value: object) -> bool:
    """Tell whether a mapping, or a list of them, holds a cache marker in any place where providers take one."""
    if isinstance(value, Mapping):
        inner = [value.get(key) for key in ("extras", "content", "value", "function")]
        return any(map(value.get, _MARKER_KEYS)) or _has_marker(inner)
    return isinstance(value, list) and any(map(_has_marker, value))


def _end_of_system(messages: Sequence[BaseMessage]) -> int | None:
    """Return the position of the last of the leading system messages, or None if there are none."""
    count = next((at for at, message in enumerate(messages) if not isinstance(message, SystemMessage)), len(messages))
    return count - 1 if count else None


def _end_of_last_request(messages: Sequence[BaseMessage]) -> int | None:
    """Return the position of the last user message or tool result that a reply directly follows, or None."""
    for position in reversed(range(len(messages) - 1)):
        if isinstance(messages[position + 1], AIMessage) and isinstance(messages[position], HumanMessage | ToolMessage):
            return position
    return None


def _is_loaded_anthropic_tool(tool: object) -> bool:
    """Return whether a tool is in Anthropic's format and in the prompt. A deferred one may have no marker."""
    return isinstance(tool, Mapping) and "input_schema" in tool and not tool.get("defer_loading")


def _content_blocks(message: BaseMessage) -> list[dict[str, Any]]:
    """Return a message's content as a list of dicts, with each plain string as a text block."""
    content = [message.content] if isinstance(message.content, str) else message.content
    return [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]
