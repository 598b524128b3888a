"""What a reply says about its request and about how it ended, whichever provider wrote it."""

from langchain_core.messages import AIMessage

_REASON_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_LENGTH_REASONS = frozenset(
    {"length", "model_length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"}
)


def stop_reason(reply: AIMessage) -> str | None:
    metadata = reply.response_metadata
    reasons = ((metadata.get("incomplete_details") or {}).get("reason"), *map(metadata.get, _REASON_KEYS))
    return next((reason.lower() for reason in reasons if isinstance(reason, str) and reason), None)


def was_cut_off(reply: AIMessage) -> bool:
    """Whether the reply stopped at a length limit."""
    return stop_reason(reply) in _LENGTH_REASONS


def prompt_tokens(reply: AIMessage) -> int | None:
    """The provider's count of the request that this reply answers, cached tokens included."""
    tokens = reply.usage_metadata.get("input_tokens", 0) if reply.usage_metadata else 0
    return tokens if tokens > 0 else None
