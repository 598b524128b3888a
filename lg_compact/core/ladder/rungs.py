"""The ladder: ways to make a view smaller, from the one that loses least to the one that loses most.

Each rung looks at what the ones before it have left, and acts only if it is still needed. So most compactions write
one summary and stop. Only the last rung touches what the model has not seen yet, and only to make the request fit.

A compaction changes the head of the prompt, so the provider reads all that is left afresh. That is why a rung, once it
acts, goes as deep as it may: what is left is then cheap to read, and the next compaction is far off.
"""

from typing import Protocol

from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Edit, end_of_log
from lg_compact.core.ladder import rules
from lg_compact.core.ladder.compaction import Compaction
from lg_compact.core.ladder.hiding import drop, worth_hiding
from lg_compact.core.ladder.squeeze import squeeze
from lg_compact.core.ladder.writer import SummaryWriter


class Rung(Protocol):
    def is_needed(self, compaction: Compaction) -> bool: ...

    def apply(self, compaction: Compaction) -> Flow[None]:
        """Change the compaction's ledger, and say so if that is enough."""


class Mend:
    """After an edit, write again the entries that were made from what has changed."""

    def is_needed(self, compaction: Compaction) -> bool:
        return compaction.reason == "edit"

    def apply(self, compaction: Compaction) -> Flow[None]:
        ledger, budget = compaction.ledger, compaction.context.budget
        # Recalled passages and pages may quote what was changed or removed.
        edits = {ref: edit.but(recalled="") for ref, edit in ledger.edits.items()}
        refs = compaction.context.transcript.refs
        edits |= {refs[at]: Edit(rule="mask") for at in compaction.context.recall_pages(compaction.covered)}
        compaction.ledger = ledger.with_edits(edits)
        yield from compaction.summarize(compaction.covered)
        allowed = budget.trigger if compaction.context.settings.auto_compact else budget.limit
        compaction.is_enough = compaction.tokens <= allowed


class TakePrepared:
    """Use the log that was written in the background."""

    def is_needed(self, compaction: Compaction) -> bool:
        return compaction.covered < end_of_log(compaction.context.transcript, compaction.prepared)

    def apply(self, compaction: Compaction) -> Flow[None]:
        yield from compaction.adopt(compaction.prepared)
        compaction.is_enough = compaction.reason == "trigger" and compaction.tokens <= compaction.context.budget.trigger


class FollowProvider:
    """Leave to a provider's own compaction block the history that it stands for."""

    def is_needed(self, compaction: Compaction) -> bool:
        return compaction.covered < compaction.context.transcript.provider_start()

    def apply(self, compaction: Compaction) -> Flow[None]:
        start = compaction.context.transcript.provider_start()
        compaction.placed = yield from drop(compaction.writer, compaction.placed, start)


class Tidy:
    """Apply the rules that need no model, if they alone reach the target."""

    def is_needed(self, compaction: Compaction) -> bool:
        return bool(compaction.plan.mask) or compaction.plan.tidy

    def apply(self, compaction: Compaction) -> Flow[None]:
        yield from ()  # every rung is a flow, though this one waits for nothing
        context, plan = compaction.context, compaction.plan
        seen = range(compaction.covered, compaction.newest_round)
        compaction.ledger = rules.mask(context, compaction.ledger, [at for at in plan.mask if at in seen])
        if not plan.tidy:
            return
        tidied = rules.tidy(context, compaction.ledger, range(seen.start, compaction.recent))
        compaction.is_enough = compaction.reason != "forced" and context.tokens(tidied) <= context.budget.target
        # Otherwise they would only spoil the prompt that a summary can build on.
        if compaction.is_enough or compaction.planned_stop == seen.start:
            compaction.ledger = tidied


class Hide:
    """Take out of view what the strategy proposes, with a summary or with only a ref."""

    def is_needed(self, compaction: Compaction) -> bool:
        return compaction.planned_stop > compaction.covered

    def apply(self, compaction: Compaction) -> Flow[None]:
        span = range(compaction.covered, compaction.planned_stop)
        if not compaction.plan.summarize:
            placed = yield from drop(compaction.writer, compaction.placed, span.stop)
            yield from compaction.adopt(placed)
            return
        forced = compaction.reason == "forced"
        stop, compaction.is_unfinished = worth_hiding(compaction.writer, compaction.ledger, span, forced=forced)
        if stop > span.start:
            yield from compaction.summarize(stop)


class HideOlder:
    """Take all but the newest messages, if the strategy's proposal missed the target."""

    def is_needed(self, compaction: Compaction) -> bool:
        return _is_worth_hiding(compaction, compaction.recent, compaction.context.budget.target)

    def apply(self, compaction: Compaction) -> Flow[None]:
        yield from compaction.summarize(compaction.recent)


class HideRecent:
    """Take all but the newest round, if the next call would compact again."""

    def is_needed(self, compaction: Compaction) -> bool:
        return _is_worth_hiding(compaction, compaction.newest_round, compaction.context.budget.trigger)

    def apply(self, compaction: Compaction) -> Flow[None]:
        yield from compaction.summarize(compaction.newest_round)


class Squeeze:
    """Cut the newest round and memory harder, and the user's request last of all."""

    def is_needed(self, compaction: Compaction) -> bool:
        return compaction.tokens > compaction.context.budget.limit

    def apply(self, compaction: Compaction) -> Flow[None]:
        by_code = SummaryWriter(compaction.context, compaction.ledger, None, compaction.progress)
        compaction.ledger = yield from squeeze(by_code, compaction.ledger)


LADDER: tuple[Rung, ...] = (
    Mend(),
    TakePrepared(),
    FollowProvider(),
    Tidy(),
    Hide(),
    HideOlder(),
    HideRecent(),
    Squeeze(),
)


def _is_worth_hiding(compaction: Compaction, stop: int, goal: int) -> bool:
    if stop <= compaction.covered:
        return False
    can_wait = compaction.is_unfinished or stop - compaction.covered < compaction.context.settings.min_messages
    return compaction.tokens > (compaction.context.budget.limit if can_wait else goal)
