"""Choose which of an agent's model settings go with a summary request.

All of them do, such as `store`, headers and a gateway's routing, except those that would spoil the summary.
"""

import re
from collections.abc import Mapping
from typing import Any

_PROVIDER_PREFIX = re.compile(r"^(?:openai|anthropic|google|bedrock|groq|openrouter|xai)_")
_NESTED_SETTINGS = frozenset({"extra_body", "extra_args", "additional_model_requests_fields"})
_DROPPED = frozenset(
    {
        # The reply must be whole, plain text.
        *("max_tokens", "max_completion_tokens", "max_output_tokens", "task_budget", "stop", "stop_sequences"),
        *("response_format", "text", "json_schema", "grammar", "structured_outputs", "prediction", "logit_bias"),
        *("guided_json", "guided_regex", "guided_choice", "output_config"),
        *("tools", "native_tools", "tool_choice", "parallel_tool_calls", "mcp_servers", "container"),
        # The request is no part of the agent's conversation, and nothing will read it from a cache.
        *("previous_response_id", "previous_message_id", "conversation", "conversation_id", "cached_content"),
        *("context_management", "truncation", "cache", "cache_messages", "cache_control"),
    }
)
_REASONING = frozenset({"thinking", "thinking_config", "reasoning", "reasoning_effort", "effort"})
_LITTLE_REASONING = (False, "disabled", "none", "minimal", "low")


def summary_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the agent's model settings without those that do not suit a summary, such as long reasoning."""
    kept = {}
    for key, value in settings.items():
        name = _PROVIDER_PREFIX.sub("", key)
        if name in _DROPPED or (name in _REASONING and not _asks_for_little_reasoning(value)):
            continue
        kept[key] = summary_settings(value) if name in _NESTED_SETTINGS and isinstance(value, Mapping) else value
    return kept


def _asks_for_little_reasoning(value: object) -> bool:
    """Tell whether a reasoning setting turns reasoning off, or sets it to minimal or low."""
    if isinstance(value, Mapping):
        levels = ("type", "effort", "enabled", "thinking_level", "thinking_budget")
        return any(value.get(level) in _LITTLE_REASONING for level in levels)
    return getattr(value, "effort", value) in _LITTLE_REASONING
