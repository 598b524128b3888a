"""The state of one compaction, which its steps read and change."""

from dataclasses import dataclass

from lg_compact.core.context import Context
from lg_compact.core.events import Reason
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Ledger, Placed, end_of_log
from lg_compact.core.ladder.hiding import hide
from lg_compact.core.ladder.planning import newest_start
from lg_compact.core.ladder.warm import warm_request
from lg_compact.core.ladder.writer import SummaryWriter
from lg_compact.core.memory.notes import with_notes
from lg_compact.core.strategies import Plan


@dataclass
class Compaction:
    """One compaction in progress: its plan, and the ledger and log as its steps have left them."""

    context: Context
    reason: Reason
    ledger: Ledger
    placed: list[Placed]
    """The entries of the log that still hold. After an edit there are gaps between them, until those are filled."""
    plan: Plan
    recent: int
    """Where the newest messages begin, which are kept whole if they fit."""
    writer: SummaryWriter

    @property
    def tokens(self) -> int:
        """The size of the request under the current ledger."""
        return self.context.tokens(self.ledger)

    @property
    def covered(self) -> int:
        """The position of the first message that the log does not cover."""
        return end_of_log(self.context.transcript, self.placed)

    @property
    def newest_round(self) -> int:
        """Where the newest round begins. The model has not seen its results yet, so it is never summarized."""
        return newest_start(self.context.transcript, self.covered)

    @property
    def planned_stop(self) -> int:
        """The position up to which the strategy asks to hide: a round's start, and at most the newest round's."""
        stop = min(max(self.plan.hide_before, self.covered), self.newest_round)
        return self.context.transcript.round_start(stop)

    def summarize(self, stop: int) -> Flow[None]:
        """Summarize the messages before `stop` that the log does not cover yet, and take them out of view."""
        warm = warm_request(self.writer, self.ledger, self.placed, range(self.covered, stop))
        placed = yield from hide(self.writer, self.placed, stop, warm)
        yield from self.adopt(placed)

    def adopt(self, placed: list[Placed]) -> Flow[None]:
        """Make `placed` the ledger's log, and write the notes for what it hides.

        It also clears `context.last_prompt`, which no longer matches the view.
        """
        self.placed = placed
        self.ledger = yield from with_notes(self.context, self.ledger.with_summaries(placed), self.plan.keep)
        self.context.last_prompt = ()


def threshold(context: Context, ledger: Ledger) -> int:
    """Return the request size in tokens past which to compact.

    It is the trigger, but higher after a compaction that missed its target, or else every call would try in vain.
    """
    budget = context.budget
    if not ledger.floor:
        return budget.trigger
    headroom = min(budget.limit - ledger.floor, budget.trigger) // 2
    return min(budget.limit, max(budget.trigger, ledger.floor + headroom))
