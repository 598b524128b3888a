"""The steps of a compaction, from the one that loses least to the one that loses most.

Each step runs only if those before it have not done enough, so most compactions write one summary and stop. Only the
last step touches what the model has not seen yet, and only to make the request fit.

A summary changes the start of the prompt, so the provider reads all that is left again. That is why it covers as much
as it may: what is left is then cheap to read, and the next compaction is far off.
"""

from collections.abc import Sequence

from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Edit, Placed, end_of_log
from lg_compact.core.ladder import rules
from lg_compact.core.ladder.caps import shorten_steps
from lg_compact.core.ladder.compaction import Compaction
from lg_compact.core.ladder.hiding import drop, worth_hiding
from lg_compact.core.ladder.squeeze import squeeze
from lg_compact.core.ladder.writer import SummaryWriter

# In a small window, fewer steps of the agent than this are shortened by code instead of summarized.
_MIN_STEPS_PER_SUMMARY = 4
# Compactions for these reasons summarize all that they may, even if the view is already below the target.
_DEEP_REASONS = ("forced", "pause")


def shrink(compaction: Compaction, prepared: Sequence[Placed]) -> Flow[bool]:
    """Run the steps of a compaction on `compaction`, mildest first, until the view is small enough.

    `prepared` is a log that was written in the background. Returns False if an early step was enough or `max_chunks`
    left work for later, and True if it tried all that it could. Raises `ContextFitError` if the view cannot fit.
    """
    context, budget = compaction.context, compaction.context.budget

    if compaction.reason == "edit":
        yield from _rewrite_after_edit(compaction)
        if compaction.tokens <= (budget.trigger if context.settings.auto_compact else budget.limit):
            return False

    if end_of_log(context.transcript, prepared) > compaction.covered:
        yield from compaction.adopt(list(prepared))
        if compaction.reason == "trigger" and compaction.tokens <= budget.trigger:
            return False

    # A provider's own compaction block already stands for the history before it.
    provider_start = context.transcript.provider_start()
    if provider_start > compaction.covered:
        compaction.placed = yield from drop(compaction.writer, compaction.placed, provider_start)

    if _apply_rules(compaction) or _shorten_instead_of_summarizing(compaction):
        return False

    is_unfinished = yield from _hide_as_planned(compaction)

    for stop, goal in ((compaction.recent, budget.target), (compaction.newest_round, budget.trigger)):
        can_wait = is_unfinished or stop - compaction.covered < context.settings.min_messages
        if stop > compaction.covered and compaction.tokens > (budget.limit if can_wait else goal):
            yield from compaction.summarize(stop)

    if compaction.tokens > budget.limit:
        by_code = SummaryWriter(context, compaction.ledger, None, compaction.writer.progress)
        compaction.ledger = yield from squeeze(by_code, compaction.ledger)
    return not is_unfinished


def _rewrite_after_edit(compaction: Compaction) -> Flow[None]:
    """Write again the entries of the log that were made from messages that have since changed.

    It also removes recalled passages and masks the pages of `recall`, which may quote the old text.
    """
    context, ledger = compaction.context, compaction.ledger
    # Recalled passages and pages may quote what was changed or removed.
    edits = {ref: edit.replace(recalled="") for ref, edit in ledger.edits.items()}
    for position in context.recall_pages(compaction.covered):
        edits[context.transcript.refs[position]] = Edit(rule="mask")
    compaction.ledger = ledger.with_edits(edits)
    yield from compaction.summarize(compaction.covered)


def _apply_rules(compaction: Compaction) -> bool:
    """Apply the strategy's masks and, if it asks, the lossless rules. Returns whether the compaction can stop here.

    That is never so without the rules, or when it is forced or at a pause. The rules' edits are discarded if the plan
    goes on to hide messages.
    """
    context, plan = compaction.context, compaction.plan
    seen = range(compaction.covered, compaction.newest_round)
    compaction.ledger = rules.mask(context, compaction.ledger, [at for at in plan.mask if at in seen])
    if not plan.tidy:
        return False
    tidied = rules.tidy(context, compaction.ledger, range(seen.start, compaction.recent))
    is_enough = compaction.reason not in _DEEP_REASONS and context.tokens(tidied) <= context.budget.target
    # If a summary follows, the rules would only spoil the cached prompt that it is asked on.
    if is_enough or compaction.planned_stop == seen.start:
        compaction.ledger = tidied
    return is_enough


def _shorten_instead_of_summarizing(compaction: Compaction) -> bool:
    """Cut the calls and results that the model has seen, if they are too few for a summary. Returns whether it did.

    It acts only at the trigger in a small window, with a plan that tidies and summarizes, and if the cut saves two
    thirds of them and meets the trigger. It calls no model, and the next summary is made from the originals.
    """
    context, plan = compaction.context, compaction.plan
    if compaction.reason != "trigger" or not (plan.tidy and plan.summarize and context.budget.seen_result):
        return False
    seen = range(compaction.covered, compaction.newest_round)
    steps = context.transcript.roles[seen.start : seen.stop].count("assistant")
    if steps >= _MIN_STEPS_PER_SUMMARY:
        return False
    shortened = shorten_steps(context, compaction.ledger, seen)
    left = context.guess(shortened, seen)
    if 3 * left > context.guess(compaction.ledger, seen) or context.tokens(shortened) > context.budget.trigger:
        return False
    compaction.ledger = shortened
    return True


def _hide_as_planned(compaction: Compaction) -> Flow[bool]:
    """Take out of view what the strategy proposes. Returns whether `max_chunks` left work for the next call."""
    span = range(compaction.covered, compaction.planned_stop)
    keeps_by_default = compaction.context.settings.model_fields_set.isdisjoint({"keep_tokens", "keep_messages"})
    if compaction.reason == "pause" and span.stop == compaction.recent and keeps_by_default:
        # The turn is over, and its closing reply and the user's next message will join the newest round.
        span = range(span.start, compaction.newest_round)
    if not span:
        return False
    if not compaction.plan.summarize:
        placed = yield from drop(compaction.writer, compaction.placed, span.stop)
        yield from compaction.adopt(placed)
        return False
    stop, is_unfinished = worth_hiding(
        compaction.writer, compaction.ledger, span, forced=compaction.reason in _DEEP_REASONS
    )
    if stop > span.start:
        yield from compaction.summarize(stop)
    return is_unfinished
