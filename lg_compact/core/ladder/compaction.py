"""One compaction: the rungs in order, stopping at the first that reaches the target.

1. `caps`: cut what is oversized.
2. `rules`: savings that lose nothing.
3. `hiding`, `scribe`: summaries of the oldest chunks, and consolidation of the oldest summaries.
4. `scribe`: a digest wherever the summarizer is absent or fails.
5. `squeeze`: a harder cut of the newest messages.
"""

import time
from typing import Any

from lg_compact.core.context import Context, Spending
from lg_compact.core.events import FinishedEvent, Reason, warning
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Edit, Ledger, Placed
from lg_compact.core.ladder import rules
from lg_compact.core.ladder.caps import cap_oversized
from lg_compact.core.ladder.hiding import hide, worth_hiding
from lg_compact.core.ladder.provenance import place
from lg_compact.core.ladder.squeeze import squeeze
from lg_compact.core.ladder.writer import Progress, SummaryWriter
from lg_compact.core.memory.notes import check_pins, with_notes
from lg_compact.core.strategies import History, Plan, Strategy, name_of
from lg_compact.core.view import carried_request


def threshold(context: Context, ledger: Ledger) -> int:
    """The size past which to compact. After a missed target it rises, or every step would try again in vain."""
    budget = context.budget
    return min(budget.limit, max(budget.trigger, (ledger.floor + budget.limit) // 2 if ledger.floor else 0))


def compact(
    context: Context, ledger: Ledger, reason: Reason, strategy: Strategy[Any]
) -> Flow[tuple[Ledger, FinishedEvent]]:
    began, budget = time.monotonic(), context.budget
    check_pins(context)
    before, messages_before = context.tokens(ledger), len(context.view(ledger))
    yield from context.emit(
        {
            "type": "lg_compact.started",
            "reason": reason,
            "strategy": name_of(strategy),
            "tokens": before,
            "target": budget.target,
        }
    )
    climb = _Climb(context, ledger, reason)
    result = yield from climb.run(strategy)
    if reason != "edit" and before <= min(budget.limit, context.tokens(result)):
        result = ledger
    after, messages_after = context.tokens(result), len(context.view(result))
    missed = after > budget.target and not climb.unfinished
    if missed:
        result = yield from context.warn_once(
            result,
            "target_missed",
            f"Compaction left {after:,} tokens, above its target of {budget.target:,}: the system prompt and "
            f"tools take {budget.fixed:,}, and the current request and the newest round must stay.",
        )
    spending = context.summarizer.spending if context.summarizer else Spending()
    finished: FinishedEvent = {
        "type": "lg_compact.finished",
        "reason": reason,
        "strategy": name_of(strategy),
        "tokens_before": before,
        "tokens_after": after,
        "tokens_saved": before - after,
        "exact": context.scale.counter.exact,
        "messages_before": messages_before,
        "messages_after": messages_after,
        "chunks": climb.progress.done,
        "cache_hits": climb.progress.cache_hits,
        "digests": climb.progress.digests,
        "summarizer_calls": spending.calls,
        "summarizer_input_tokens": spending.input_tokens,
        "summarizer_output_tokens": spending.output_tokens,
        "seconds": round(time.monotonic() - began, 3),
    }
    yield from context.emit(finished)
    return result.but(floor=after if missed else 0), finished


class _Climb:
    def __init__(self, context: Context, ledger: Ledger, reason: Reason) -> None:
        self.progress = Progress()
        self.unfinished = False
        """Whether `max_chunks` left work for the next step."""
        self._context, self._transcript, self._ledger, self._reason = context, context.transcript, ledger, reason
        self._placed: list[Placed] = place(context.transcript, context.archive, ledger.summaries, lambda _: True)
        self._newest_round = context.transcript.round_start(len(context.transcript) - 1)

    def run(self, strategy: Strategy[Any]) -> Flow[Ledger]:
        context, budget = self._context, self._context.budget
        self._ledger = cap_oversized(context, self._ledger, self._covered)
        recent = self._recent()
        plan = yield from self._plan(strategy, recent)
        if not plan.summarize:
            context.summarizer = None
        writer = SummaryWriter(context, self._ledger, context.summarizer, self.progress)
        if self._reason == "edit":
            # Recalled passages may quote what was changed or removed.
            self._ledger = self._ledger.with_edits({ref: e.but(recalled="") for ref, e in self._ledger.edits.items()})
            yield from self._hide(writer, plan, self._covered)
        if self._reason != "edit" or (context.settings.auto_compact and context.tokens(self._ledger) > budget.trigger):
            yield from self._follow(writer, plan, recent)
            for stop, goal in ((recent, budget.target), (self._newest_round, budget.trigger)):
                if stop > self._covered and self._worth_more(stop, goal):
                    yield from self._hide(writer, plan, stop)
            if context.tokens(self._ledger) > budget.limit:
                self._ledger = yield from squeeze(
                    SummaryWriter(context, self._ledger, None, self.progress), self._ledger
                )
        return self._pruned()

    @property
    def _covered(self) -> int:
        return self._placed[-1][0].stop if self._placed else self._transcript.start

    def _worth_more(self, stop: int, goal: int) -> bool:
        can_wait = self.unfinished or stop - self._covered < self._context.settings.min_messages
        return self._context.tokens(self._ledger) > (self._context.budget.limit if can_wait else goal)

    def _follow(self, writer: SummaryWriter, plan: Plan, recent: int) -> Flow[None]:
        context, forced = self._context, self._reason == "forced"
        seen = range(self._covered, self._newest_round)
        self._ledger = rules.mask(context, self._ledger, (position for position in plan.mask if position in seen))
        stop = self._transcript.round_start(min(max(plan.hide_before, seen.start), seen.stop))
        if plan.tidy:
            tidied = rules.tidy(context, self._ledger, range(seen.start, recent))
            # Kept only if it is all that will be done: it would spoil the prompt that a summary can build on.
            if stop == seen.start or (not forced and context.tokens(tidied) <= context.budget.target):
                self._ledger = tidied
                return
        if plan.summarize:
            stop, self.unfinished = worth_hiding(writer, self._ledger, range(seen.start, stop), forced=forced)
        if stop > seen.start:
            yield from self._hide(writer, plan, stop, drop=not plan.summarize)

    def _hide(self, writer: SummaryWriter, plan: Plan, stop: int, *, drop: bool = False) -> Flow[None]:
        self._placed = yield from hide(writer, self._ledger, self._placed, stop, drop=drop)
        ledger = self._ledger.with_summaries(self._placed)
        self._ledger = yield from with_notes(self._context, ledger, plan.keep)
        self._context.last_prompt = ()

    def _message_room(self) -> int:
        """What the target leaves for messages once memory has grown to its budget."""
        budget = self._context.budget
        return budget.target - budget.fixed - budget.summaries - budget.index - budget.user_words

    def _recent(self) -> int:
        context, budget = self._context, self._context.budget
        context.tokens(self._ledger)  # calibrates the guesses
        room = self._message_room() - context.guess(self._ledger, self._transcript.request())
        start, size = self._newest_round, context.guess(self._ledger, range(self._newest_round, len(self._transcript)))
        for positions in reversed(self._transcript.rounds(self._covered, self._newest_round)):
            too_few = len(self._transcript) - start < context.settings.keep_messages
            size += context.guess(self._ledger, positions)
            if size > min(room, max(budget.recent, budget.recent_messages if too_few else 0)):
                break
            start = positions.start
        return max(start, self._covered)

    def _plan(self, strategy: Strategy[Any], recent: int) -> Flow[Plan]:
        context, transcript, start = self._context, self._transcript, self._covered
        originals = context.originals
        history = History(
            messages=[originals[source] for source in transcript.sources] if originals else list(transcript.messages),
            roles=tuple(transcript.roles),
            tokens=[0] * start + [context.guess(self._ledger, [at]) for at in range(start, len(transcript))],
            start=start,
            recent=recent,
            target=max(
                0, self._message_room() + context.budget.summaries - context.guess(self._ledger, transcript.request())
            ),
        )
        try:
            plan = strategy.plan(history)
            return Plan(
                int(plan.hide_before), plan.summarize, {*map(int, plan.keep)}, {*map(int, plan.mask)}, plan.tidy
            )
        except Exception as error:
            message = f"Using digests made by code, because {name_of(strategy)} gave no plan: {error!r}."
            yield from context.emit(warning("strategy_failed", message))
            return Plan()

    def _pruned(self) -> Ledger:
        """The ledger without edits of messages that are gone, and without reasoning that has gone stale."""
        transcript, ledger = self._transcript, self._ledger
        if self._context.binds_reasoning:
            ledger = rules.without_reasoning(transcript, ledger)
        hidden = ledger.hidden(transcript)
        in_view = [transcript.refs[at] for at in carried_request(transcript, hidden)] + transcript.refs[hidden.stop :]
        edits = {ref: edit for ref in in_view if (edit := ledger.edit_of(ref)) != Edit()}
        return ledger if edits == ledger.edits else ledger.but(edits=edits)
