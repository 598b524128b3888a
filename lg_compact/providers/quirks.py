"""Configures each provider's model for the agent's call and for a summary. The user's own object never changes."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

from lg_compact.providers.caching import EXPLICIT_CACHE_MODE, cache_rules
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
_OUTPUT_FORMAT_FIELDS = (
    "response_format",
    "format",
    "output_format",
    "textFormat",
    "response_schema",
    "response_json_schema",
)
_UNFORCED_TOOL_CHOICES: tuple[object, ...] = (None, "auto", {"type": "auto"}, {"auto": {}})
_SERVER_HELD_HISTORY = ("use_previous_response_id", "use_previous_interaction_id")
_CLAUDE_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d+)(?:[-.](\d{1,2})(?!\d))?")


def binds_reasoning(description: Description) -> bool:
    """Tell whether the model checks a thinking block's signature against all before it, as Claude does from 5.1."""
    version = _CLAUDE_VERSION.search(description.base_name)
    return version is not None and (int(version[1]), int(version[2] or 0)) >= (5, 1)


def for_agent(runnable: Any, *, self_hosted: bool) -> Any:
    """Return the model set to send the whole view, and on a self-hosted server to report usage when it streams."""

    def model_fields(model: Any) -> Fields:
        """Return the fields to change on one model for the agent's call."""
        fields = _disable_server_history(model)
        if self_hosted and family_of(model) == "openai" and model.stream_usage is None:
            fields["stream_usage"] = True  # an unknown gateway may refuse `stream_options`; these servers take it
        return fields

    return _update_models(runnable, model_fields, dict)


def for_summary(runnable: Any, max_tokens: int, server_fields: Fields | None) -> Runnable[Any, Any]:
    """Return the model set to write at most `max_tokens` of plain text, with as little reasoning as it allows.

    A model of an unknown integration is returned unchanged, with no limit. `server_fields` are those that stop a
    self-hosted server's reasoning, and `None` for any other server.
    """
    main, bound_to_main = unwrap(runnable)

    def model_fields(model: Any) -> Fields:
        """Return the fields to change on one model, the main one or a fallback, for a summary request."""
        family = family_of(model)
        if family == "other":
            return {}
        summary_fields = _SUMMARY_FIELDS[family](model, max_tokens, server_fields if model is main else None)
        if family != "ollama" and _has_thinking_off(model, bound_to_main):  # Ollama's fields turn it off already
            summary_fields = {key: value for key, value in summary_fields.items() if key not in _THINKING}
        free_form = {"model_kwargs": _fields_for_summary(model.model_kwargs)} if vars(model).get("model_kwargs") else {}
        return _disable_server_history(model) | free_form | summary_fields

    def bound_arguments(bound: Mapping[str, Any]) -> Fields:
        """Return the arguments bound to a model, adjusted for a summary request."""
        kept = _fields_for_summary(bound)
        if kept.get("options") is not None:
            kept["options"] = {**_fields_for_summary(kept["options"]), "num_predict": max_tokens}
        if kept.get("extra_body") is not None:
            kept["extra_body"] = _summary_extra_body(kept["extra_body"], max_tokens, server_fields)
        return kept

    rebuilt: Runnable[Any, Any] = (
        runnable if family_of(main) == "other" else _update_models(runnable, model_fields, bound_arguments)
    )
    return rebuilt


def forces_structured_output(runnable: Any) -> bool:
    """Tell whether the model must answer with a tool call or structured output, and so cannot write a summary."""
    model, bound = unwrap(runnable)
    fields = getattr(model, "__dict__", {})
    given = {**fields, **(fields.get("model_kwargs") or {}), **bound}
    for holder in ("output_config", "text"):
        if isinstance(given.get(holder), Mapping):
            given |= given[holder]
    return any(map(given.get, _OUTPUT_FORMAT_FIELDS)) or given.get("tool_choice") not in _UNFORCED_TOOL_CHOICES


def _update_models(
    runnable: Any, model_fields: Callable[[Any], Fields], bound_arguments: Callable[[Mapping[str, Any]], Fields]
) -> Any:
    """Return the runnable with each model in it updated, fallbacks included. A model with no changes is not copied.

    `model_fields` gives the fields to change on a model, and `bound_arguments` the new arguments of a binding.
    """
    if isinstance(runnable, RunnableBindingBase):
        update = {
            "bound": _update_models(runnable.bound, model_fields, bound_arguments),
            "kwargs": bound_arguments(runnable.kwargs),
        }
    elif isinstance(runnable, RunnableWithFallbacks):
        first, *others = (_update_models(each, model_fields, bound_arguments) for each in runnable.runnables)
        update = {"runnable": first, "fallbacks": others}
    else:
        update = model_fields(runnable)
    return changed_copy(runnable, update) if update else runnable


def _disable_server_history(model: Any) -> Fields:
    """Return the fields that turn off server-side history, which would keep the prompt large whatever the view."""
    return {switch: False for switch in _SERVER_HELD_HISTORY if getattr(model, "__dict__", {}).get(switch)}


def _fields_for_summary(fields: Mapping[str, Any] | None) -> Fields:
    """Return the fields without those that would spoil a summary. One that turns thinking off is kept."""
    given = (fields or {}).items()
    return {key: value for key, value in given if key not in _NOT_FOR_SUMMARIES or _turns_thinking_off(key, value)}


def _has_thinking_off(model: Any, bound: Mapping[str, Any]) -> bool:
    """Tell whether the user has turned thinking off, on the model or in the arguments bound to it."""
    fields = vars(model)
    places = (fields, bound, fields.get("model_kwargs"), fields.get("extra_body"), bound.get("extra_body"))
    return any(_turns_thinking_off(key, value) for place in places for key, value in (place or {}).items())


def _turns_thinking_off(key: str, value: object) -> bool:
    """Tell whether a field is a thinking setting whose value means off."""
    if key not in _THINKING:
        return False
    switches = map(value.get, _THINKING_SWITCHES) if isinstance(value, Mapping) else [value]
    return any(switch in (False, "none", "disabled") for switch in switches)  # a budget of 0 equals False


def _lowest_effort(model: Any) -> str | None:
    """Return the lowest of "none", "minimal" and "low" that the profile lists as a reasoning effort, or None."""
    levels = (model.profile or {}).get("reasoning_effort_levels") or ()
    return next((level for level in ("none", "minimal", "low") if level in levels), None)


def _summary_extra_body(body: Mapping[str, Any] | None, max_tokens: int, server_fields: Fields | None) -> Fields:
    """Return `extra_body` without what would spoil a summary, and with a self-hosted server's fields and limit."""
    fields = _fields_for_summary(body)
    for key, value in (server_fields or {}).items():
        fields[key] = {**fields.get(key, {}), **value} if isinstance(value, dict) else value
    # ChatOpenAI sends the limit as `max_completion_tokens`, which Ollama ignores.
    return fields if server_fields is None else {**fields, "max_tokens": max_tokens}


def _openai_summary_fields(model: Any, max_tokens: int, server_fields: Fields | None) -> Fields:
    """Return ChatOpenAI's fields for a summary: a reply limit, little reasoning and no paid cache write."""
    fields: Fields = {
        "max_tokens": max_tokens,
        "stop": None,
        "extra_body": _summary_extra_body(model.extra_body, max_tokens, server_fields) or None,
    }
    description = describe(model)
    if description.host == "api.openai.com" and cache_rules(description):  # no later request would read it
        fields["extra_body"] = {**(fields["extra_body"] or {}), **EXPLICIT_CACHE_MODE}
    if description.host == "api.deepseek.com":  # it thinks at length by default, and the summary would be cut off
        extra_body = {**(fields["extra_body"] or {}), "thinking": {"type": "disabled"}}
        return fields | {"extra_body": extra_body, "reasoning_effort": None}
    effort = _lowest_effort(model) or ("low" if model.reasoning_effort not in (None, "none", "minimal") else None)
    if effort is None or "-pro" in model.model_name:  # the pro models refuse the lower efforts
        return fields
    return fields | ({"reasoning": {"effort": effort}} if model.reasoning else {"reasoning_effort": effort})


def _ollama_summary_fields(model: Any, max_tokens: int, server_fields: Fields | None) -> Fields:
    """Return ChatOllama's fields for a summary: a reply limit, plain text and the server's reasoning switch."""
    return {"num_predict": max_tokens, "format": None, "stop": None, **(server_fields or {})}


def _anthropic_summary_fields(model: Any, max_tokens: int, server_fields: Fields | None) -> Fields:
    """Return ChatAnthropic's fields for a summary: a reply limit, little thinking and no MCP servers."""
    # Leaving `thinking` out turns it off where it can be. The newest models refuse `disabled`, and heed the effort.
    effort = _lowest_effort(model)
    unset = dict.fromkeys(("thinking", "reasoning_effort", "stop_sequences", "mcp_servers", "context_management"))
    return {**unset, "max_tokens": max_tokens, "output_config": {"effort": effort} if effort else None}


def _bedrock_summary_fields(model: Any, max_tokens: int, server_fields: Fields | None) -> Fields:
    """Return a Bedrock model's fields for a summary: a reply limit, plain text and no thinking."""
    if hasattr(model, "beta_use_converse_api"):  # ChatBedrock keeps all but these two in `model_kwargs`
        free_form = _fields_for_summary(model.model_kwargs)
        if free_form.get("additional_model_request_fields"):
            free_form["additional_model_request_fields"] = _fields_for_summary(
                free_form["additional_model_request_fields"]
            )
        return {"max_tokens": max_tokens, "stop_sequences": None, "model_kwargs": free_form}
    unset = dict.fromkeys(("reasoning_effort", "output_config", "stop_sequences"))
    request_fields = _fields_for_summary(model.additional_model_request_fields) or None
    return {**unset, "max_tokens": max_tokens, "additional_model_request_fields": request_fields}


def _gemini_summary_fields(model: Any, max_tokens: int, server_fields: Fields | None) -> Fields:
    """Return a Gemini model's fields for a summary: a reply limit, plain text and the least thinking allowed."""
    unset = dict.fromkeys(("response_mime_type", "response_schema", "stop", "thinking_config", "include_thoughts"))
    # Version 2.5 takes a budget instead of a level. Only on Vertex does its Flash take 0, or need to.
    budgets = {"gemini-2.5-pro": 128, "gemini-2.5-flash": 0 if uses_vertex(model) else None}
    return {
        **unset,
        "max_output_tokens": max_tokens,
        "reasoning_effort": _lowest_effort(model),
        "thinking_budget": budgets.get(model.model.rpartition("/")[2]),
    }


_SUMMARY_FIELDS: dict[Family, Callable[[Any, int, Fields | None], Fields]] = {
    "openai": _openai_summary_fields,
    "ollama": _ollama_summary_fields,
    "anthropic": _anthropic_summary_fields,
    "bedrock": _bedrock_summary_fields,
    "gemini": _gemini_summary_fields,
}
