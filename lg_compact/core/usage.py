"""Describes how full the window is."""

from dataclasses import dataclass

_BAR_WIDTH = 20


@dataclass(frozen=True)
class Usage:
    """The size of one request against its window. `str()` gives its `figures` and `details`."""

    tokens: int
    """The prompt: system message, tool schemas and view."""
    exact: bool
    """Whether `tokens` is a count and not an estimate."""
    counter: str
    """The name of the token counter."""
    window: int
    limit: int
    """The largest prompt that leaves room for the reply."""
    trigger: int
    """The size of prompt past which it is compacted."""
    view_messages: int
    transcript_messages: int
    transcript_tokens: int
    """The estimated size of the whole transcript."""
    chunks: int
    """How many chunks of history are out of view."""
    model: str
    summarizer: str
    trigger_reason: str = ""
    """Why the trigger is where it is."""

    @property
    def share(self) -> float:
        """The part of the window that the prompt fills, where 1 is all of it."""
        return self.tokens / self.window

    @property
    def headroom(self) -> int:
        """Tokens left before the next compaction."""
        return max(0, self.trigger - self.tokens)

    @property
    def figures(self) -> str:
        """The text that `/usage` shows. An app's customers read it, so it names no model and no price."""
        bar = ("█" * round(_BAR_WIDTH * min(1, self.share))).ljust(_BAR_WIDTH, "░")
        return (
            f"Context: {bar} {self.share:.0%}\n"
            f"Prompt: {self.tokens:,} of {self.window:,} tokens ({'exact' if self.exact else 'estimated'})\n"
            f"Headroom: {self.headroom:,} tokens until compaction at {self.trigger:,}\n"
            f"Transcript: {self.transcript_messages:,} messages, about {self.transcript_tokens:,} tokens\n"
            f"Chunks out of view: {self.chunks:,}"
        )

    @property
    def details(self) -> str:
        """The lines for an operator: the counter, the summarizer and the reason for the trigger."""
        lines = {"Counter": self.counter, "Summarizer": self.summarizer, "Trigger": self.trigger_reason}
        return "\n".join(f"{label}: {text}" for label, text in lines.items() if text)

    def __str__(self) -> str:
        return f"{self.figures}\n{self.details}"
