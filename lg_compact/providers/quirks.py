"""Configures each provider's model for the agent's call and for a summary. The user's own object never changes."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

from lg_compact.providers.caching import WRITES_NOTHING, cache_rules
from lg_compact.providers.client_internals import uses_vertex
from lg_compact.providers.copies import changed_copy
from lg_compact.providers.description import REPLY_LIMITS, Description, Family, describe, family_of, unwrap

Fields = dict[str, Any]

_THINKING = frozenset(
    {
        *("thinking", "thinking_budget", "thinking_level", "thinking_config"),
        *("reasoning", "reasoning_effort", "reasoning_config"),
    }
)
# What would make a summary anything but short, whole, plain text.
_NOT_FOR_SUMMARIES = _THINKING | {
    *REPLY_LIMITS,
    *("tools", "tool_choice", "parallel_tool_calls", "tool_config", "stop", "stop_sequences"),
    *("format", "response_format", "text", "response_schema", "response_json_schema", "response_mime_type"),
    *("json_schema", "grammar", "structured_outputs", "guided_json", "guided_regex", "guided_choice"),
    *("output_config", "ls_structured_output_format"),
}
# The keys under which a thinking setting that is a mapping says whether it is on.
_THINKING_SWITCHES = ("type", "effort", "enabled", "thinking_budget")
_FORMS = ("response_format", "format", "output_format", "textFormat", "response_schema", "response_json_schema")
_FREE_CHOICES: tuple[object, ...] = (None, "auto", {"type": "auto"}, {"auto": {}})
_SERVER_HELD_HISTORY = ("use_previous_response_id", "use_previous_interaction_id")
_CLAUDE_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d+)(?:[-.](\d{1,2})(?!\d))?")


def binds_reasoning(description: Description) -> bool:
    """Tell whether the model checks a thinking block's signature against all before it, as Claude does from 5.1."""
    version = _CLAUDE_VERSION.search(description.base_name)
    return version is not None and (int(version[1]), int(version[2] or 0)) >= (5, 1)


def for_agent(runnable: Any, *, self_hosted: bool) -> Any:
    """Return the model set to send the whole view, and on a self-hosted server to report usage when it streams."""

    def changes(model: Any) -> Fields:
        fields = _sending_the_history(model)
        if self_hosted and family_of(model) == "openai" and model.stream_usage is None:
            fields["stream_usage"] = True  # an unknown gateway may refuse `stream_options`; these servers take it
        return fields

    return _rebuilt(runnable, changes, dict)


def for_summary(runnable: Any, max_tokens: int, server_fields: Fields | None) -> Runnable[Any, Any]:
    """Return the model set to write at most `max_tokens` of plain text, with as little reasoning as it allows.

    `server_fields` are those that stop a self-hosted server's reasoning, and `None` for any other server.
    """
    main, bound_to_main = unwrap(runnable)

    def changes(model: Any) -> Fields:
        family = family_of(model)
        if family == "other":
            return {}
        own = _SUMMARY_FIELDS[family](model, max_tokens, server_fields if model is main else None)
        if family != "ollama" and _has_thinking_off(model, bound_to_main):  # Ollama's fields turn it off already
            own = {key: value for key, value in own.items() if key not in _THINKING}
        free_form = {"model_kwargs": _plain(model.model_kwargs)} if vars(model).get("model_kwargs") else {}
        return _sending_the_history(model) | free_form | own

    def arguments(bound: Mapping[str, Any]) -> Fields:
        kept = _plain(bound)
        if kept.get("options") is not None:
            kept["options"] = {**_plain(kept["options"]), "num_predict": max_tokens}
        if kept.get("extra_body") is not None:
            kept["extra_body"] = _extra_body(kept["extra_body"], max_tokens, server_fields)
        return kept

    rebuilt: Runnable[Any, Any] = runnable if family_of(main) == "other" else _rebuilt(runnable, changes, arguments)
    return rebuilt


def forces_a_form(runnable: Any) -> bool:
    """Return whether every answer must be a tool call or fit a schema, and so can be no summary."""
    model, bound = unwrap(runnable)
    fields = getattr(model, "__dict__", {})
    given = {**fields, **(fields.get("model_kwargs") or {}), **bound}
    for holder in ("output_config", "text"):
        if isinstance(given.get(holder), Mapping):
            given |= given[holder]
    return any(map(given.get, _FORMS)) or given.get("tool_choice") not in _FREE_CHOICES


def _rebuilt(runnable: Any, changes: Callable[[Any], Fields], arguments: Callable[[Mapping[str, Any]], Fields]) -> Any:
    """Return the runnable with each model in it changed, or the same object where nothing changes."""
    if isinstance(runnable, RunnableBindingBase):
        update = {"bound": _rebuilt(runnable.bound, changes, arguments), "kwargs": arguments(runnable.kwargs)}
    elif isinstance(runnable, RunnableWithFallbacks):
        first, *others = (_rebuilt(each, changes, arguments) for each in runnable.runnables)
        update = {"runnable": first, "fallbacks": others}
    else:
        update = changes(runnable)
    return changed_copy(runnable, update) if update else runnable


def _sending_the_history(model: Any) -> Fields:
    """Return the fields that turn off server-side history, with which a smaller view would shrink nothing."""
    return {switch: False for switch in _SERVER_HELD_HISTORY if getattr(model, "__dict__", {}).get(switch)}


def _plain(fields: Mapping[str, Any] | None) -> Fields:
    """Drop the fields that are not for summaries. Many models think unless told not to, so such a switch stays."""
    given = (fields or {}).items()
    return {key: value for key, value in given if key not in _NOT_FOR_SUMMARIES or _turns_thinking_off(key, value)}


def _has_thinking_off(model: Any, bound: Mapping[str, Any]) -> bool:
    fields = vars(model)
    places = (fields, bound, fields.get("model_kwargs"), fields.get("extra_body"), bound.get("extra_body"))
    return any(_turns_thinking_off(key, value) for place in places for key, value in (place or {}).items())


def _turns_thinking_off(key: str, value: object) -> bool:
    if key not in _THINKING:
        return False
    switches = map(value.get, _THINKING_SWITCHES) if isinstance(value, Mapping) else [value]
    return any(switch in (False, "none", "disabled") for switch in switches)  # a budget of 0 equals False


def _least_effort(model: Any) -> str | None:
    """Return the lowest of "none", "minimal" and "low" that the profile lists as a reasoning effort, or None."""
    levels = (model.profile or {}).get("reasoning_effort_levels") or ()
    return next((level for level in ("none", "minimal", "low") if level in levels), None)


def _extra_body(body: Mapping[str, Any] | None, max_tokens: int, server_fields: Fields | None) -> Fields:
    """Return the `extra_body` of a summary request, with a self-hosted server's fields merged in."""
    fields = _plain(body)
    for key, value in (server_fields or {}).items():
        fields[key] = {**fields.get(key, {}), **value} if isinstance(value, dict) else value
    # ChatOpenAI sends the limit as `max_completion_tokens`, which Ollama ignores.
    return fields if server_fields is None else {**fields, "max_tokens": max_tokens}


def _openai(model: Any, max_tokens: int, server_fields: Fields | None) -> Fields:
    fields: Fields = {
        "max_tokens": max_tokens,
        "stop": None,
        "extra_body": _extra_body(model.extra_body, max_tokens, server_fields) or None,
    }
    description = describe(model)
    if description.host == "api.openai.com" and cache_rules(description):  # no later request would read it
        fields["extra_body"] = {**(fields["extra_body"] or {}), **WRITES_NOTHING}
    if description.host == "api.deepseek.com":  # it thinks at length by default, and the summary would be cut off
        extra_body = {**(fields["extra_body"] or {}), "thinking": {"type": "disabled"}}
        return fields | {"extra_body": extra_body, "reasoning_effort": None}
    effort = _least_effort(model) or ("low" if model.reasoning_effort not in (None, "none", "minimal") else None)
    if effort is None or "-pro" in model.model_name:  # the pro models refuse the lower efforts
        return fields
    return fields | ({"reasoning": {"effort": effort}} if model.reasoning else {"reasoning_effort": effort})


def _ollama(model: Any, max_tokens: int, server_fields: Fields | None) -> Fields:
    return {"num_predict": max_tokens, "format": None, "stop": None, **(server_fields or {})}


def _anthropic(model: Any, max_tokens: int, server_fields: Fields | None) -> Fields:
    # Leaving `thinking` out turns it off where it can be. The newest models refuse `disabled`, and heed the effort.
    effort = _least_effort(model)
    unset = dict.fromkeys(("thinking", "reasoning_effort", "stop_sequences", "mcp_servers", "context_management"))
    return {**unset, "max_tokens": max_tokens, "output_config": {"effort": effort} if effort else None}


def _bedrock(model: Any, max_tokens: int, server_fields: Fields | None) -> Fields:
    if hasattr(model, "beta_use_converse_api"):  # ChatBedrock keeps all but these two in `model_kwargs`
        free_form = _plain(model.model_kwargs)
        if free_form.get("additional_model_request_fields"):
            free_form["additional_model_request_fields"] = _plain(free_form["additional_model_request_fields"])
        return {"max_tokens": max_tokens, "stop_sequences": None, "model_kwargs": free_form}
    unset = dict.fromkeys(("reasoning_effort", "output_config", "stop_sequences"))
    request_fields = _plain(model.additional_model_request_fields) or None
    return {**unset, "max_tokens": max_tokens, "additional_model_request_fields": request_fields}


def _gemini(model: Any, max_tokens: int, server_fields: Fields | None) -> Fields:
    unset = dict.fromkeys(("response_mime_type", "response_schema", "stop", "thinking_config", "include_thoughts"))
    # Version 2.5 takes a budget instead of a level. Only on Vertex does its Flash take 0, or need to.
    budgets = {"gemini-2.5-pro": 128, "gemini-2.5-flash": 0 if uses_vertex(model) else None}
    return {
        **unset,
        "max_output_tokens": max_tokens,
        "reasoning_effort": _least_effort(model),
        "thinking_budget": budgets.get(model.model.rpartition("/")[2]),
    }


_SUMMARY_FIELDS: dict[Family, Callable[[Any, int, Fields | None], Fields]] = {
    "openai": _openai,
    "ollama": _ollama,
    "anthropic": _anthropic,
    "bedrock": _bedrock,
    "gemini": _gemini,
}
