"""What compaction reports, on LangGraph's custom stream and to hooks. Events are plain JSON."""

from collections.abc import Awaitable, Callable
from typing import Literal

from typing_extensions import TypedDict

Reason = Literal["trigger", "forced", "overflow", "edit", "pause"]


class Origin(TypedDict, total=False):
    """Which conversation an event is about. Every event has both fields by the time that a hook or a stream gets it."""

    thread_id: str
    """Empty for a run that has none."""
    scope: str
    """The run's `cache_scope`."""


class StartedEvent(Origin):
    """A compaction has begun, at `tokens`, and aims for `target`."""

    type: Literal["lg_compact.started"]
    reason: Reason
    strategy: str
    tokens: int
    target: int


class ProgressEvent(Origin):
    """One chunk is done. `total` can grow, when summaries turn out to need consolidating."""

    type: Literal["lg_compact.progress"]
    done: int
    total: int
    cache_hits: int
    seconds: float


class FinishedEvent(Origin):
    """A compaction has ended, with these sizes and this much work by the summarizer."""

    type: Literal["lg_compact.finished"]
    reason: Reason
    strategy: str
    tokens_before: int
    tokens_after: int
    tokens_saved: int
    exact: bool
    messages_before: int
    messages_after: int
    chunks: int
    cache_hits: int
    digests: int
    summarizer_calls: int
    summarizer_input_tokens: int
    summarizer_output_tokens: int
    seconds: float


class WarningEvent(Origin):
    """Something failed and the run goes on. `code` is stable, and `message` is for people."""

    type: Literal["lg_compact.warning"]
    code: str
    message: str


class UsageEvent(Origin):
    """The meter, sent before each model call. The fields are those of `Usage`."""

    type: Literal["lg_compact.usage"]
    tokens: int
    exact: bool
    counter: str
    window: int
    limit: int
    trigger: int
    view_messages: int
    transcript_messages: int
    transcript_tokens: int
    chunks: int
    model: str
    summarizer: str
    trigger_reason: str


Event = StartedEvent | ProgressEvent | FinishedEvent | WarningEvent | UsageEvent
"""Any event. Its `type` says which."""

Hook = Callable[[Event], Awaitable[None] | None]


def warning(code: str, message: str) -> WarningEvent:
    """Build a warning event from its stable `code` and a `message` for people."""
    return {"type": "lg_compact.warning", "code": code, "message": message}
