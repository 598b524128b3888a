"""Everything that the preparation of one model call works with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from langchain_core.messages import BaseMessage

from lg_compact.core.errors import CompactionError
from lg_compact.core.events import Event, warning
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Ledger
from lg_compact.core.history.messages import Attachment
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.settings import Settings
from lg_compact.core.tokens.budget import Budget
from lg_compact.core.tokens.scale import Scale
from lg_compact.core.view import shown, view

NO_SHORTER = "the summary was no shorter than what it summarized"


@dataclass(frozen=True)
class SummaryRequest:
    """One summary to write. It holds all that the summarizer will see, and so determines the cache key."""

    sources: tuple[tuple[str, str], ...]
    """Who said what; or, for a consolidation, the summaries to merge."""
    request: str
    """What the user had asked for at the time."""
    tokens: int
    overlap: str = ""
    consolidation: bool = False


@dataclass(frozen=True)
class Written:
    text: str
    cached: bool


class SummaryError(CompactionError):
    """No usable summary. After an `outage` it is worth asking again later."""

    def __init__(self, message: str, *, outage: bool) -> None:
        super().__init__(message)
        self.outage = outage


@dataclass
class Spending:
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


class Summarizer(Protocol):
    """A model that writes summaries, for the length of one step."""

    spending: Spending

    @property
    def capacity(self) -> int:
        """The estimated tokens of history that one request can hold."""

    @property
    def proven(self) -> bool:
        """Whether it has answered in this step."""

    def write(self, assignment: SummaryRequest) -> Flow[Written]:
        """Raises `SummaryError`."""

    def write_on_prompt(self, prompt: Sequence[BaseMessage], until: BaseMessage, tokens: int) -> Flow[Written | None]:
        """Summarize the agent's last prompt up to a message, by continuing it. None where that cannot be done."""

    def write_ahead(self, assignment: SummaryRequest) -> bool:
        """Start on it in the background, for the cache. Returns whether it is being written."""

    def has_ready(self, assignment: SummaryRequest) -> bool: ...


class Archive(Protocol):
    """Text by key. It may forget, and it never raises."""

    def get(self, key: str) -> str | None: ...

    def put(self, key: str, text: str) -> None: ...


class Describer(Protocol):
    def describe(self, attachment: Attachment, *, ask_model: bool) -> Flow[Callable[[int], str]]:
        """What to remember of an attachment, as a function of a budget in characters."""


@dataclass
class _Showing:
    ledger: Ledger
    view: list[BaseMessage]
    tokens: int | None = None


@dataclass
class Context:
    transcript: Transcript
    originals: Sequence[object] | None
    """Another framework's own object for each message that the transcript was read from."""
    settings: Settings
    budget: Budget
    scale: Scale
    summarizer: Summarizer | None
    archive: Archive
    describer: Describer
    emit: Callable[[Event], Flow[None]]
    binds_reasoning: bool = False
    """Whether signed reasoning is refused once anything before it has changed."""
    keeps_ledger: bool = False
    """Whether the ledger is known to outlast this run."""
    last_prompt: Sequence[BaseMessage] = ()
    """The view that the model was last sent, if a summary can be asked for on top of it."""
    _latest: _Showing | None = field(default=None, init=False)

    def view(self, ledger: Ledger) -> list[BaseMessage]:
        return self._showing(ledger).view

    def tokens(self, ledger: Ledger) -> int:
        """The size of the whole request under this ledger."""
        showing = self._showing(ledger)
        if showing.tokens is None:
            showing.tokens = self.scale.view(showing.view, self.budget.limit, self.budget.fixed)
        return showing.tokens

    def guess(self, ledger: Ledger, positions: Sequence[int]) -> int:
        """The estimated size of these messages in the view."""
        return sum(self.scale.guess(shown(self.transcript, ledger, position)) for position in positions)

    def warn_once(self, ledger: Ledger, code: str, message: str) -> Flow[Ledger]:
        """Warn, unless this thread has been told before."""
        if code in ledger.warned:
            return ledger
        yield from self.emit(warning(code, message))
        return ledger.but(warned=(*ledger.warned, code))

    def _showing(self, ledger: Ledger) -> _Showing:
        if self._latest is None or not self._latest.ledger.shows_the_same(ledger):
            self._latest = _Showing(ledger, view(self.transcript, ledger))
        return self._latest
