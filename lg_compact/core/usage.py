"""How full the window is."""

from dataclasses import dataclass

_BAR_WIDTH = 20


@dataclass(frozen=True)
class Usage:
    """The size of one request against its window. `str()` gives the text that `/usage` shows."""

    tokens: int
    """The prompt: system message, tool schemas and view."""
    exact: bool
    counter: str
    window: int
    limit: int
    """The largest prompt that leaves room for the reply."""
    trigger: int
    view_messages: int
    transcript_messages: int
    transcript_tokens: int
    """Always an estimate."""
    chunks: int
    """How many chunks of history are out of view."""
    model: str
    summarizer: str
    trigger_reason: str = ""
    """Why the trigger is where it is."""

    @property
    def share(self) -> float:
        return self.tokens / self.window

    @property
    def headroom(self) -> int:
        """Tokens left before the next compaction."""
        return max(0, self.trigger - self.tokens)

    def __str__(self) -> str:
        bar = ("█" * round(_BAR_WIDTH * min(1, self.share))).ljust(_BAR_WIDTH, "░")
        kind = "exact" if self.exact else "estimated"
        lines = [
            f"Context: {bar} {self.share:.0%}",
            f"Prompt: {self.tokens:,} of {self.window:,} tokens ({kind}; counter: {self.counter})",
            f"Headroom: {self.headroom:,} tokens until compaction at {self.trigger:,}",
            f"Transcript: {self.transcript_messages:,} messages, about {self.transcript_tokens:,} tokens",
            f"Chunks out of view: {self.chunks:,}",
            f"Summarizer: {self.summarizer}",
        ]
        if self.trigger_reason:
            lines.append(f"Trigger: {self.trigger_reason}")
        return "\n".join(lines)
