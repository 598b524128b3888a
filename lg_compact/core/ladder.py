"""One compaction: the rungs in order, stopping at the first that reaches the target.

1. `caps`: cut what is oversized.
2. `rules`: savings that lose nothing.
3. `hiding`, `scribe`: summaries of the oldest chunks, and consolidation of the oldest summaries.
4. `scribe`: a digest wherever the summarizer is absent or fails.
5. `squeeze`: a harder cut of the newest messages.
"""

import time
from typing import Any

from lg_compact.core import rules
from lg_compact.core.caps import cap_oversized
from lg_compact.core.events import FinishedEvent, Reason, warning
from lg_compact.core.flow import Flow
from lg_compact.core.hiding import hide, worth_hiding
from lg_compact.core.ledger import Edit, Ledger, Placed
from lg_compact.core.notes import check_pins, with_notes
from lg_compact.core.provenance import place
from lg_compact.core.scribe import Scribe, Tally
from lg_compact.core.squeeze import squeeze
from lg_compact.core.step import Spending, Step
from lg_compact.core.strategies import History, Plan, Strategy, name_of
from lg_compact.core.view import carried_request


def threshold(step: Step, ledger: Ledger) -> int:
    """The size past which to compact. After a missed target it rises, or every step would try again in vain."""
    budget = step.budget
    return min(budget.limit, max(budget.trigger, (ledger.floor + budget.limit) // 2 if ledger.floor else 0))


def compact(step: Step, ledger: Ledger, reason: Reason, strategy: Strategy[Any]) -> Flow[tuple[Ledger, FinishedEvent]]:
    began, budget = time.monotonic(), step.budget
    check_pins(step)
    before, messages_before = step.tokens(ledger), len(step.view(ledger))
    yield from step.emit(
        {
            "type": "lg_compact.started",
            "reason": reason,
            "strategy": name_of(strategy),
            "tokens": before,
            "target": budget.target,
        }
    )
    climb = _Climb(step, ledger, reason)
    result = yield from climb.run(strategy)
    if reason != "edit" and before <= min(budget.limit, step.tokens(result)):
        result = ledger
    after, messages_after = step.tokens(result), len(step.view(result))
    missed = after > budget.target and not climb.unfinished
    if missed:
        result = yield from step.warn_once(
            result,
            "target_missed",
            f"Compaction left {after:,} tokens, above its target of {budget.target:,}: the system prompt and "
            f"tools take {budget.fixed:,}, and the current request and the newest round must stay.",
        )
    spending = step.summarizer.spending if step.summarizer else Spending()
    finished: FinishedEvent = {
        "type": "lg_compact.finished",
        "reason": reason,
        "strategy": name_of(strategy),
        "tokens_before": before,
        "tokens_after": after,
        "tokens_saved": before - after,
        "exact": step.scale.counter.exact,
        "messages_before": messages_before,
        "messages_after": messages_after,
        "chunks": climb.tally.done,
        "cache_hits": climb.tally.cache_hits,
        "digests": climb.tally.digests,
        "summarizer_calls": spending.calls,
        "summarizer_input_tokens": spending.input_tokens,
        "summarizer_output_tokens": spending.output_tokens,
        "seconds": round(time.monotonic() - began, 3),
    }
    yield from step.emit(finished)
    return result.but(floor=after if missed else 0), finished


class _Climb:
    def __init__(self, step: Step, ledger: Ledger, reason: Reason) -> None:
        self.tally = Tally()
        self.unfinished = False
        """Whether `max_chunks` left work for the next step."""
        self._step, self._transcript, self._ledger, self._reason = step, step.transcript, ledger, reason
        self._placed: list[Placed] = place(step.transcript, step.archive, ledger.summaries, lambda _: True)
        self._newest_round = step.transcript.round_start(len(step.transcript) - 1)

    def run(self, strategy: Strategy[Any]) -> Flow[Ledger]:
        step, budget = self._step, self._step.budget
        self._ledger = cap_oversized(step, self._ledger, self._covered)
        recent = self._recent()
        plan = yield from self._plan(strategy, recent)
        if not plan.summarize:
            step.summarizer = None
        scribe = Scribe(step, self._ledger, step.summarizer, self.tally)
        if self._reason == "edit":
            # Recalled passages may quote what was changed or removed.
            self._ledger = self._ledger.with_edits({ref: e.but(recalled="") for ref, e in self._ledger.edits.items()})
            yield from self._hide(scribe, plan, self._covered)
        if self._reason != "edit" or (step.settings.auto_compact and step.tokens(self._ledger) > budget.trigger):
            yield from self._follow(scribe, plan, recent)
            for stop, goal in ((recent, budget.target), (self._newest_round, budget.trigger)):
                if stop > self._covered and self._worth_more(stop, goal):
                    yield from self._hide(scribe, plan, stop)
            if step.tokens(self._ledger) > budget.limit:
                self._ledger = yield from squeeze(Scribe(step, self._ledger, None, self.tally), self._ledger)
        return self._pruned()

    @property
    def _covered(self) -> int:
        return self._placed[-1][0].stop if self._placed else self._transcript.start

    def _worth_more(self, stop: int, goal: int) -> bool:
        can_wait = self.unfinished or stop - self._covered < self._step.settings.min_messages
        return self._step.tokens(self._ledger) > (self._step.budget.limit if can_wait else goal)

    def _follow(self, scribe: Scribe, plan: Plan, recent: int) -> Flow[None]:
        step, forced = self._step, self._reason == "forced"
        seen = range(self._covered, self._newest_round)
        self._ledger = rules.mask(step, self._ledger, (position for position in plan.mask if position in seen))
        stop = self._transcript.round_start(min(max(plan.hide_before, seen.start), seen.stop))
        if plan.tidy:
            tidied = rules.tidy(step, self._ledger, range(seen.start, recent))
            # Kept only if it is all that will be done: it would spoil the prompt that a summary can build on.
            if stop == seen.start or (not forced and step.tokens(tidied) <= step.budget.target):
                self._ledger = tidied
                return
        if plan.summarize:
            stop, self.unfinished = worth_hiding(scribe, self._ledger, range(seen.start, stop), forced=forced)
        if stop > seen.start:
            yield from self._hide(scribe, plan, stop, drop=not plan.summarize)

    def _hide(self, scribe: Scribe, plan: Plan, stop: int, *, drop: bool = False) -> Flow[None]:
        self._placed = yield from hide(scribe, self._ledger, self._placed, stop, drop=drop)
        ledger = self._ledger.with_summaries(self._placed)
        self._ledger = yield from with_notes(self._step, ledger, plan.keep)
        self._step.last_prompt = ()

    def _message_room(self) -> int:
        """What the target leaves for messages once memory has grown to its budget."""
        budget = self._step.budget
        return budget.target - budget.fixed - budget.summaries - budget.index - budget.user_words

    def _recent(self) -> int:
        step, budget = self._step, self._step.budget
        step.tokens(self._ledger)  # calibrates the guesses
        room = self._message_room() - step.guess(self._ledger, self._transcript.request())
        start, size = self._newest_round, step.guess(self._ledger, range(self._newest_round, len(self._transcript)))
        for positions in reversed(self._transcript.rounds(self._covered, self._newest_round)):
            too_few = len(self._transcript) - start < step.settings.keep_messages
            size += step.guess(self._ledger, positions)
            if size > min(room, max(budget.recent, budget.recent_messages if too_few else 0)):
                break
            start = positions.start
        return max(start, self._covered)

    def _plan(self, strategy: Strategy[Any], recent: int) -> Flow[Plan]:
        step, transcript, start = self._step, self._transcript, self._covered
        history = History(
            messages=[step.originals[source] for source in transcript.sources],
            roles=tuple(transcript.roles),
            tokens=[0] * start + [step.guess(self._ledger, [at]) for at in range(start, len(transcript))],
            start=start,
            recent=recent,
            target=max(
                0, self._message_room() + step.budget.summaries - step.guess(self._ledger, transcript.request())
            ),
        )
        try:
            plan = strategy.plan(history)
            return Plan(
                int(plan.hide_before), plan.summarize, {*map(int, plan.keep)}, {*map(int, plan.mask)}, plan.tidy
            )
        except Exception as error:
            message = f"Using digests made by code, because {name_of(strategy)} gave no plan: {error!r}."
            yield from step.emit(warning("strategy_failed", message))
            return Plan()

    def _pruned(self) -> Ledger:
        """The ledger without edits of messages that are gone, and without reasoning that has gone stale."""
        transcript, ledger = self._transcript, self._ledger
        if self._step.binds_reasoning:
            ledger = rules.without_reasoning(transcript, ledger)
        hidden = ledger.hidden(transcript)
        in_view = [transcript.refs[at] for at in carried_request(transcript, hidden)] + transcript.refs[hidden.stop :]
        edits = {ref: edit for ref in in_view if (edit := ledger.edit_of(ref)) != Edit()}
        return ledger if edits == ledger.edits else ledger.but(edits=edits)
