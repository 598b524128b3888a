"""Reads a reply's token usage and stop reason, whichever provider wrote it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage

from lg_compact.core.history.partners import program_calls
from lg_compact.core.tokens.bill import Charges
from lg_compact.core.tokens.prices import Prices

_REASON_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_LENGTH_REASONS = frozenset(
    {"length", "model_length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"}
)
_REFUSAL_REASONS = frozenset(
    {
        *("content_filter", "refusal", "sensitive"),  # OpenAI and Azure, Anthropic, Z.ai
        *("content_filtered", "guardrail_intervened"),  # Bedrock
        *("safety", "recitation", "language", "blocklist", "prohibited_content", "spii", "model_armor"),  # Gemini
        *("image_safety", "image_prohibited_content", "image_recitation", "escalation", "pup_limited_disabled"),
    }
)
# Blocks that show that the provider ran a tool itself, and so read the prompt more than once.
_SERVER_TOOL_BLOCKS = frozenset(
    {
        *("server_tool_call", "server_tool_result"),  # LangChain's own
        *("server_tool_use", "mcp_tool_use"),  # Anthropic
        *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),  # OpenAI
        *("mcp_call", "mcp_list_tools", "tool_search_output", "shell_call_output"),
        *("executable_code", "code_execution_result"),  # Gemini
    }
)
_GEMINI_TOOL_METADATA = ("grounding_metadata", "url_context_metadata")


class Billed(NamedTuple):
    """Tokens as they are paid for, in the order that `Prices.cost` takes them."""

    fresh: int
    cached: int
    output: int


def stop_reason(reply: AIMessage) -> str | None:
    """Return why the model stopped, in the provider's word and in lower case, or None if the reply does not say."""
    metadata = reply.response_metadata
    reasons = ((metadata.get("incomplete_details") or {}).get("reason"), *map(metadata.get, _REASON_KEYS))
    return next((reason.lower() for reason in reasons if isinstance(reason, str) and reason), None)


def was_cut_off(reply: AIMessage) -> bool:
    """Return whether the reply stopped at a length limit."""
    return stop_reason(reply) in _LENGTH_REASONS


def was_refused(reply: AIMessage) -> bool:
    """Return whether the provider marked the reply as a refusal, or stopped it with a filter or a guardrail."""
    metadata = reply.response_metadata
    feedback = metadata.get("prompt_feedback") or {}
    return (
        stop_reason(reply) in _REFUSAL_REASONS
        or "refusal" in _block_types(reply)
        or bool(reply.additional_kwargs.get("refusal"))
        or feedback.get("block_reason") not in (None, 0, "BLOCKED_REASON_UNSPECIFIED")
        or metadata.get("amazon-bedrock-guardrailAction") == "INTERVENED"
    )


def prompt_tokens(reply: AIMessage) -> int | None:
    """Return the provider's count of the prompt that this reply answers, cached tokens included, or None.

    A provider that runs tools or compacts within one request reads the prompt in several passes, and reports their
    sum. The result is then None, unless the first pass is reported by itself.
    """
    passes = _raw_usage(reply).get("iterations")
    if passes:
        first = _billed_for_pass(passes[0])
        tokens = first.fresh + first.cached if passes[0].get("type") == "message" else 0
    elif reply.usage_metadata and not _took_several_passes(reply):
        tokens = reply.usage_metadata.get("input_tokens", 0)
    else:
        tokens = 0
    return tokens if tokens > 0 else None


def billed(reply: AIMessage) -> Billed | None:
    """Return the tokens that a reply was charged for, or None if it reports no usage. Cache writes count as fresh."""
    usage = reply.usage_metadata
    # A hit in LangChain's own cache may have a usage that holds no tokens.
    if not usage or "input_tokens" not in usage:
        return None
    cached = _input_tokens_of_kind(reply, "cache_read")
    parts = [Billed(max(0, usage["input_tokens"] - cached), cached, usage["output_tokens"])]
    # Anthropic leaves its own compaction out of the totals.
    parts += map(_billed_for_pass, _compaction_passes(reply))
    return Billed(*map(sum, zip(*parts, strict=True)))


def charges_for(reply: AIMessage, prices: Prices) -> Charges | None:
    """Price the usage that a reply reports. Returns None if it reports none."""
    tokens = billed(reply)
    if tokens is None:
        return None
    # LangChain gives writes either in one sum or by their lifetime.
    long_written = _input_tokens_of_kind(reply, "ephemeral_1h_input_tokens")
    by_lifetime = long_written + _input_tokens_of_kind(reply, "ephemeral_5m_input_tokens")
    written = by_lifetime or _input_tokens_of_kind(reply, "cache_creation")
    written += sum(each.get("cache_creation_input_tokens") or 0 for each in _compaction_passes(reply))
    return Charges.of(*tokens, prices, written, long_written)


def _input_tokens_of_kind(reply: AIMessage, kind: str) -> int:
    """Return the input tokens of one kind, such as `cache_read`, from a reply's usage, or 0 if it has none."""
    usage: Mapping[str, Any] = reply.usage_metadata or {}
    details: Mapping[str, Any] = usage.get("input_token_details") or {}
    # LangChain puts OpenAI's service tier before the name, as in `flex_cache_read`.
    return sum(tokens or 0 for name, tokens in details.items() if name.endswith(kind))


def _compaction_passes(reply: AIMessage) -> list[Mapping[str, Any]]:
    """Return the usage of each compaction that Anthropic ran while it answered the request."""
    passes = _raw_usage(reply).get("iterations") or ()
    return [each for each in passes if each.get("type") == "compaction"]


def _raw_usage(reply: AIMessage) -> Mapping[str, Any]:
    """Return the usage as the provider wrote it in the reply's metadata, or an empty mapping."""
    usage = reply.response_metadata.get("usage")
    return usage if isinstance(usage, Mapping) else {}


def _billed_for_pass(usage: Mapping[str, Any]) -> Billed:
    """Return the tokens charged for one entry of Anthropic's `usage.iterations`."""
    fresh = (usage.get("input_tokens") or 0) + (usage.get("cache_creation_input_tokens") or 0)
    return Billed(fresh, usage.get("cache_read_input_tokens") or 0, usage.get("output_tokens") or 0)


def _took_several_passes(reply: AIMessage) -> bool:
    """Tell whether the provider ran tools or compacted within the request, and so read the prompt more than once."""
    types = _block_types(reply)
    if types & _SERVER_TOOL_BLOCKS or "compaction" in types or program_calls(reply):
        return True
    if any(kind.endswith("_tool_result") for kind in types):  # the rest of a turn that Anthropic paused
        return True
    if any((_raw_usage(reply).get("server_tool_use") or {}).values()):
        return True
    return any(map(reply.response_metadata.get, _GEMINI_TOOL_METADATA))


def _block_types(reply: AIMessage) -> set[str]:
    """Return the types of a reply's blocks, including those that LangChain wraps or keeps beside the content."""
    blocks = [] if isinstance(reply.content, str) else list(reply.content)
    blocks += reply.additional_kwargs.get("tool_outputs") or ()
    types = set()
    for block in blocks:
        if isinstance(block, dict):
            inner = block.get("value", {}) if block.get("type") == "non_standard" else block
            types.add(str(inner.get("type")))
    return types
