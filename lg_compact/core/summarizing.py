"""The interface between the core and a summarizer: requests, results and errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from langchain_core.messages import BaseMessage

from lg_compact.core.errors import CompactionError
from lg_compact.core.events import WarningEvent
from lg_compact.core.flow import Flow
from lg_compact.core.tokens.bill import Charges

NOTHING_NEW = "- nothing new"
NO_SHORTER = "the summary was no shorter than what it summarized"


@dataclass(frozen=True)
class StateRequest:
    """The part of the newest chunk's request that asks for the current state of the work."""

    tokens: int
    """The length to ask for."""
    previous: str = ""
    """The state that was written last."""
    entries: Sequence[str] = ()
    """The log entries that were written since `previous`."""
    user_messages: Sequence[tuple[str, str]] = ()
    """The ref and an excerpt of each user message that the summarizer is to keep or retire."""


@dataclass(frozen=True)
class SummaryRequest:
    """One entry of the log to write. It holds all that the summarizer will see, and so determines the cache key."""

    sources: tuple[tuple[str, str], ...]
    """The speaker and text of each message or, for a merge, the author and text of each entry."""
    task: str
    """What the user had asked for at the time."""
    tokens: int
    tokens_per_word: float = 2
    """Converts `tokens` to the words that the prompt asks for. It is high, as summaries are dense with numbers."""
    overlap: str = ""
    """The messages just before the chunk, which are given for context only."""
    focus: str = ""
    """What the user or the model asked to have kept."""
    noted: str = ""
    """Notes that were already written on a shortened form of these sources."""
    is_merge: bool = False
    state: StateRequest | None = None
    lineage: str = ""
    """A hash of the whole conversation up to the chunk's end."""

    @property
    def words(self) -> int:
        """The length to ask for, in words."""
        return int(self.tokens / self.tokens_per_word)


@dataclass(frozen=True)
class WarmPrompt:
    """The agent's last prompt and its reply, to which a summary request is appended."""

    messages: Sequence[BaseMessage]
    """Ends with an assistant turn, since strict chat templates refuse a user turn after anything else."""
    first_kept: BaseMessage | None
    """The first message that stays in view. None if all of `messages` leave."""
    last_calls: str
    """The tool calls of the reply. They are quoted as text, because a real call must be followed by its result."""
    has_memory: bool


@dataclass(frozen=True)
class Written:
    """A summarizer's answer."""

    entry: str
    state: str = ""
    binding: tuple[str, ...] | None = None
    """The refs of the user's messages that still bind. None if the summarizer did not say."""
    finished: tuple[str, ...] = ()
    cached: bool = False
    saw_lineage: bool = False
    """Whether it may draw on anything before its chunk, so that an edit to any earlier message voids it."""


class SummaryError(CompactionError):
    """The summarizer gave no usable summary. `outage` says that it is down, and worth asking again later."""

    def __init__(self, message: str, *, outage: bool, refused: bool = False) -> None:
        super().__init__(message)
        self.outage = outage
        self.refused = refused
        """Whether the model declined because of what the request says."""


@dataclass
class Spending:
    """What a summarizer has used: calls, tokens and money."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    charges: Charges = field(default_factory=Charges)

    def add(self, other: "Spending") -> None:
        """Add another's calls, tokens and charges to these."""
        for name, amount in vars(other).items():
            setattr(self, name, getattr(self, name) + amount)


AskOnPrompt = Callable[[], Flow[Written | None]]
"""A request that continues the agent's own prompt, ready to send. It gives None if the model does not comply."""


class Summarizer(Protocol):
    """A model that writes summaries, for the length of one call."""

    spending: Spending

    @property
    def capacity(self) -> int:
        """The estimated tokens of history that one request can hold."""

    @property
    def proven(self) -> bool:
        """Whether it has given a usable answer during this call, and so is known to be up."""

    def write(self, request: SummaryRequest) -> Flow[Written]:
        """Write one log entry in a request of its own, or raise `SummaryError`."""

    def on_prompt(self, prompt: WarmPrompt, request: SummaryRequest) -> AskOnPrompt | None:
        """Prepare a summary request that extends the agent's last prompt. Return None if that cannot be done."""

    def apart(self, warn: Callable[[WarningEvent], None]) -> "Summarizer":
        """Return a copy for work that outlasts this call, with spending and warnings of its own."""
