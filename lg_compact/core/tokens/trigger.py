"""Chooses the size at which to compact.

Every call pays for the whole view again, at the cached price. Every compaction pays for a summary, and for reading
what is left afresh, because the head of the prompt has changed. Compacting late makes the first dear, and compacting
often the second.

Let a compaction leave `kept` tokens, and the view then grow by `stretch` tokens, at `growth` a call. Each token of the
transcript costs, beside what no trigger changes,

    cached * stretch / (2 * growth)  +  price of one compaction / stretch

which is least at `stretch = sqrt(2 * growth * price of one compaction / cached)`. On a hosted model that is a few tens
of thousands of tokens, far below any large window, and that is what `trigger="cost"` picks. The default stays high,
since a model that still sees the originals needs no summary to be right.

A pause that outlasts the provider's cache makes the next call pay for the whole view at the full price. Where a thread
has such pauses, `trigger="cost"` also compacts at the end of a turn, while the summary can still read the cache.
"""

import math
from dataclasses import dataclass, replace

from lg_compact.core.settings import DEFAULT_TRIGGER, Settings
from lg_compact.core.tokens.prices import Prices

# What memory and the newest messages come to at a trigger of this order, and what a summarizer writes for them.
KEPT_TOKENS = 12_000
_SUMMARY_TOKENS = 1_200
# The cheapest point of a slow chat is so low that the model would work from summaries alone. The cost rises slowly on
# this side of that point, so this much room for originals costs little.
_MIN_STRETCH = 28_000
# Below a price tier by the error of an estimate that has been calibrated.
_BELOW_A_TIER = 0.95
_LARGE_TASK = 0.1
_POSTPONED = "postponed for this turn, which will end with a compaction before the user's next pause"


@dataclass(frozen=True)
class BudgetInputs:
    """What the trigger and the budget are worked out from: the sizes in tokens that no compaction can change."""

    window: int
    limit: int
    """The largest prompt that may be sent."""
    fixed: int
    """The system prompt and tools."""
    task: int
    """The user's task, which stays in view word for word."""
    growth: int = 0
    """How many tokens the thread has gained with each call."""
    compacts_at_end_of_turn: bool = False
    """Whether the agent is in the middle of a turn that is expected to end with a compaction and a pause."""

    @property
    def large_task(self) -> int:
        """The task's tokens if it takes over a tenth of the window, and otherwise 0.

        A task of that size is budgeted much as the system prompt is.
        """
        return min(self.task, self.limit // 2) if self.task > _LARGE_TASK * self.window else 0


@dataclass(frozen=True)
class Trigger:
    """The size of prompt past which to compact, and why."""

    tokens: int
    reason: str
    """Completes "The trigger is", for the user."""
    follows_prices: bool = False
    """Whether prices chose it. It may then be so low that any task or fixed part is large beside it."""
    postponed_by: int = 0
    """How far the view may pass `tokens` just now. No size in the budget follows it."""


def choose_trigger(settings: Settings, inputs: BudgetInputs, prices: Prices) -> Trigger:
    """Return the size of prompt past which to compact, with the reason for it.

    Even one that the user set is held to the limit, and raised if the system prompt and tools fill half of the window.
    """
    window, limit, fixed = inputs.window, inputs.limit, inputs.fixed
    if settings.trigger == "cost":
        usual = _default_trigger(inputs, prices)
        cheapest = _cheapest_trigger(fixed + inputs.task, prices, inputs.growth)
        trigger = cheapest if cheapest.tokens < usual.tokens else usual
        if inputs.compacts_at_end_of_turn and trigger is cheapest:
            # A compaction now would save only until the one that is coming anyway, so the turn gets a second stretch.
            stretch = cheapest.tokens - fixed - inputs.task - KEPT_TOKENS
            postponed_by = max(0, min(stretch, min(usual.tokens, limit) - cheapest.tokens))
            trigger = replace(cheapest, reason=_POSTPONED, postponed_by=postponed_by)
    elif "trigger" not in settings.model_fields_set:
        trigger = _default_trigger(inputs, prices)
    elif settings.trigger <= 1:
        trigger = Trigger(int(settings.trigger * window), f"set to {settings.trigger:.0%} of the window")
    else:
        trigger = Trigger(int(settings.trigger), "set in tokens")

    # Large tool schemas could sit above the trigger for ever, and every call would compact.
    least = fixed + (limit - fixed) // 4
    if fixed * 2 > window and trigger.tokens < least:
        return Trigger(least, "raised, because the system prompt and tools take over half of the window")
    if trigger.tokens > limit:
        return Trigger(limit, "the largest prompt that may be sent")
    return trigger


def pays_before_a_pause(tokens: int, standing: int, prices: Prices) -> bool:
    """Return whether summarizing a cached prompt now costs less than writing it to the cache again after a pause.

    `standing` is the part that no compaction removes: the system prompt, the tools and the task.
    """
    saved = (tokens - standing - KEPT_TOKENS) * (prices.fresh + prices.write_premium)
    return saved > tokens * prices.cached + _SUMMARY_TOKENS * prices.output


def _default_trigger(inputs: BudgetInputs, prices: Prices) -> Trigger:
    """Return the default trigger: a share of the window, or less if that avoids a higher price tier."""
    tokens = inputs.large_task + int(DEFAULT_TRIGGER * (inputs.window - inputs.large_task))
    below_tier = int(_BELOW_A_TIER * (prices.dearer_above or 0))
    # A tier that no compaction could get below is paid anyway.
    if inputs.fixed + inputs.task + KEPT_TOKENS < below_tier < tokens:
        reason = f"below {prices.dearer_above:,} tokens, past which this model costs more"
        return Trigger(below_tier, reason, follows_prices=True)
    beside = " beside the user's long task" if inputs.large_task else ""
    return Trigger(tokens, f"the default {DEFAULT_TRIGGER:.0%} of the window{beside}")


def _cheapest_trigger(fixed: int, prices: Prices, growth: int) -> Trigger:
    """Return the trigger that minimizes the cost, by the formula in the module's docstring."""
    if min(prices.fresh, prices.cached) <= 0:  # a free model has no cheapest point
        prices = Prices()
    written = prices.fresh + prices.write_premium
    # The fixed part stays cached through a compaction, and the summary request reads it once more.
    compaction = KEPT_TOKENS * written + (fixed + KEPT_TOKENS) * prices.cached + _SUMMARY_TOKENS * prices.output
    stretch = max(_MIN_STRETCH, math.sqrt(2 * growth * compaction / prices.cached))
    basis = "this model's prices" if prices.in_dollars else "usual prices"
    reason = f"the cheapest sensible point at {basis}, for a thread that grows by {growth:,} tokens a call"
    return Trigger(int(round(fixed + KEPT_TOKENS + stretch, -3)), reason, follows_prices=True)
