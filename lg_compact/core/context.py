"""Defines `Context`, which holds everything that the core needs to prepare one model call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from langchain_core.messages import BaseMessage

from lg_compact.core.events import Event, warning
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Ledger
from lg_compact.core.history.messages import Attachment
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.settings import Settings
from lg_compact.core.summarizing import Summarizer
from lg_compact.core.tokens.budget import Budget
from lg_compact.core.tokens.sizer import Sizer
from lg_compact.core.view import shown, view


class Archive(Protocol):
    """A store of text by key. It may drop entries, and it never raises."""

    def get(self, key: str) -> str | None:
        """Return the text that is stored under `key`, or None."""

    def put(self, key: str, text: str) -> None:
        """Store a text under `key`."""


class Describer(Protocol):
    """Turns attachments into text for memory."""

    def describe(self, attachment: Attachment, *, ask_model: bool) -> Flow[Callable[[int], str]]:
        """Return a function from a budget in characters to a description of the attachment."""

    def whole_text(self, attachment: Attachment) -> str:
        """Return a document's whole text, or "" for any other attachment."""


@dataclass
class _CachedView:
    """The view that was built last, cached because the ladder's steps ask for the same one again and again."""

    ledger: Ledger
    view: list[BaseMessage]
    tokens: int | None = None


@dataclass
class Context:
    """All that the core uses in one call. Models, counters and caches reach it only through these fields."""

    transcript: Transcript
    originals: Sequence[object] | None
    """Another framework's own object for each message that the transcript was read from."""
    settings: Settings
    budget: Budget
    budget_beside: Callable[[int], Budget]
    """The budget, given the size of the user's task."""
    sizer: Sizer
    summarizer: Summarizer | None
    archive: Archive
    describer: Describer
    emit: Callable[[Event], Flow[None]]
    state: Mapping[str, object] = field(default_factory=dict)
    """The graph's values for the keys in `keep_state`."""
    recall_tool: str = ""
    binds_reasoning: bool = False
    """Whether signed reasoning is refused once anything before it has changed."""
    can_show_pictures: bool = False
    """Whether a hidden picture can be attached to a message in view."""
    keeps_ledger: bool = False
    """Whether the ledger is known to outlast this run."""
    last_prompt: Sequence[BaseMessage] = ()
    """The view that the model was last sent, if a summary can be asked for on top of it."""
    _latest: _CachedView | None = field(default=None, init=False)

    @cached_property
    def memory_source(self) -> Transcript:
        """The transcript without the pages of `recall`. Summaries, digests and quotations are made from it."""
        return self.transcript.without_results_of(self.recall_tool)

    def recall_pages(self, start: int) -> list[int]:
        """Return the positions of `recall`'s results, from `start` on."""
        return self.transcript.results_of(self.recall_tool, start)

    def view(self, ledger: Ledger) -> list[BaseMessage]:
        """Return the messages that the model would be sent under this ledger."""
        return self._cached_view(ledger).view

    def tokens(self, ledger: Ledger) -> int:
        """Count the tokens of the request under this ledger: the system prompt, the tools and the view."""
        showing = self._cached_view(ledger)
        if showing.tokens is None:
            showing.tokens = self.sizer.count_view(showing.view, self.budget.limit, self.budget.fixed)
        return showing.tokens

    def guess(self, ledger: Ledger, positions: Sequence[int]) -> int:
        """Estimate the tokens of these messages as the view shows them."""
        return sum(self.sizer.estimate(shown(self.transcript, ledger, position)) for position in positions)

    def warn_once(self, ledger: Ledger, code: str, message: str) -> Flow[Ledger]:
        """Emit a warning unless the ledger records that it was given. Return the ledger with it recorded."""
        if code in ledger.warned:
            return ledger
        yield from self.emit(warning(code, message))
        return ledger.replace(warned=(*ledger.warned, code))

    def _cached_view(self, ledger: Ledger) -> _CachedView:
        """Return the view under this ledger, building it only if it differs from the last one built."""
        if self._latest is None or not self._latest.ledger.shows_the_same(ledger):
            self._latest = _CachedView(ledger, view(self.transcript, ledger))
        return self._latest
