"""Runs one compaction from start to finish: plans it, runs its steps, and reports."""

import time
from collections.abc import Sequence
from typing import Any

from lg_compact.core.context import Context
from lg_compact.core.events import FinishedEvent, Reason
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Edit, Ledger, Placed, end_of_log
from lg_compact.core.ladder.caps import cap_oversized
from lg_compact.core.ladder.compaction import Compaction
from lg_compact.core.ladder.planning import plan_for, recent_start
from lg_compact.core.ladder.provenance import place
from lg_compact.core.ladder.rules import without_reasoning
from lg_compact.core.ladder.steps import shrink
from lg_compact.core.ladder.writer import Progress, SummaryWriter
from lg_compact.core.memory.notes import check_pins
from lg_compact.core.memory.quotes import task_tokens
from lg_compact.core.strategies import Strategy, name_of
from lg_compact.core.summarizing import Spending
from lg_compact.core.view import carried_request


def compact(
    context: Context,
    ledger: Ledger,
    reason: Reason,
    strategy: Strategy[Any],
    focus: str = "",
    prepared: Sequence[Placed] = (),
) -> Flow[tuple[Ledger, FinishedEvent]]:
    """Compact the view, emit its events, and return the new ledger with the finished event.

    `focus` says what the summarizer must keep, and `prepared` is a log that was written in the background. A compaction
    that gains nothing is discarded, except after an edit. Raises `ContextFitError` if the view cannot fit.
    """
    began = time.monotonic()
    check_pins(context)
    before, messages_before = context.tokens(ledger), len(context.view(ledger))
    yield from context.emit(
        {
            "type": "lg_compact.started",
            "reason": reason,
            "strategy": name_of(strategy),
            "tokens": before,
            "target": context.budget.target,
        }
    )

    compaction = yield from begin(context, ledger, reason, strategy, focus)
    budget = context.budget  # only now, since `begin` has made room in it for the task
    tried_everything = yield from shrink(compaction, prepared)
    result = _prune_ledger(context, compaction.ledger)
    if reason != "edit" and before <= min(budget.limit, context.tokens(result)):
        # It gained nothing, and would only spoil the cached prefix. The task's size may still move the trigger.
        result = ledger.replace(task_tokens=result.task_tokens)

    after = context.tokens(result)
    missed = tried_everything and after > budget.target
    if missed:
        message = (
            f"Compaction left {after:,} tokens, above its target of {budget.target:,}: the system prompt and "
            f"tools take {budget.fixed:,}, and the user's request and the newest round must stay."
        )
        result = yield from context.warn_once(result, "target_missed", message)
    spending = context.summarizer.spending if context.summarizer else Spending()
    finished: FinishedEvent = {
        "type": "lg_compact.finished",
        "reason": reason,
        "strategy": name_of(strategy),
        "tokens_before": before,
        "tokens_after": after,
        "tokens_saved": before - after,
        "exact": context.sizer.counter.exact,
        "messages_before": messages_before,
        "messages_after": len(context.view(result)),
        "chunks": compaction.writer.progress.done,
        "cache_hits": compaction.writer.progress.cache_hits,
        "digests": compaction.writer.progress.digests,
        "summarizer_calls": spending.calls,
        "summarizer_input_tokens": spending.input_tokens,
        "summarizer_output_tokens": spending.output_tokens,
        "seconds": round(time.monotonic() - began, 3),
    }
    yield from context.emit(finished)
    return result.replace(floor=after if missed else 0), finished


def begin(
    context: Context, ledger: Ledger, reason: Reason, strategy: Strategy[Any], focus: str = ""
) -> Flow[Compaction]:
    """Ask the strategy for its plan, and return a `Compaction` that is ready to run.

    Nothing in the view changes yet, except that oversized messages are capped. It resets `context.budget` to make room
    for the task, and clears `context.summarizer` if the plan wants no summaries.
    """
    placed = place(context.transcript, context.archive, ledger.summaries)
    covered = end_of_log(context.transcript, placed)
    ledger = cap_oversized(context, ledger, covered)
    context.tokens(ledger)  # calibrates the guesses that planning goes by
    ledger = ledger.replace(task_tokens=task_tokens(context, ledger, placed))
    context.budget = context.budget_beside(ledger.task_tokens)
    recent = recent_start(context, ledger, covered)
    plan = yield from plan_for(context, ledger, strategy, covered, recent)
    if not plan.summarize:
        context.summarizer = None
    writer = SummaryWriter(context, ledger, context.summarizer, Progress(), focus)
    return Compaction(context, reason, ledger, placed, plan, recent, writer)


def _prune_ledger(context: Context, ledger: Ledger) -> Ledger:
    """Drop the edits of messages that are out of view, and the corrections that no longer match the transcript.

    With `context.binds_reasoning` it also hides all reasoning in view, whose signatures are now stale.
    """
    transcript = context.transcript
    if context.binds_reasoning:
        ledger = without_reasoning(transcript, ledger)
    hidden = ledger.hidden(transcript)
    in_view = [transcript.refs[at] for at in carried_request(transcript, hidden)] + transcript.refs[hidden.stop :]
    edits = {ref: ledger.edit_of(ref) for ref in in_view if ledger.edit_of(ref) != Edit()}
    corrections = tuple(correction for _, correction in ledger.placed_corrections(transcript))
    return ledger.replace(edits=edits, corrections=corrections)
