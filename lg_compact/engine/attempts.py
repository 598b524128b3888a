"""Decides what to change when a provider refuses a request, so that the next attempt fits.

`exchange` runs the loop around it. An SDK that has a loop of its own uses `Attempts` from its hooks.
"""

from lg_compact.core.events import Reason
from lg_compact.core.flow import Flow
from lg_compact.core.ladder.rules import without_reasoning
from lg_compact.engine.assembly import build_context
from lg_compact.engine.call import Call
from lg_compact.engine.limits import may_not_fit
from lg_compact.engine.media import retire_refused_media
from lg_compact.engine.prepare import announce, prepare
from lg_compact.providers.errors import Overflow, refuses_reasoning

_MAX_REFUSALS = 5
# With no figure to go by, four such steps reach a third of the size, and one costs little if the miss was narrow.
_SHRINK_AFTER_REFUSAL = 0.75


class Attempts:
    """The attempts at one call. Only refusals for size are counted, since each other remedy applies just once."""

    def __init__(self, call: Call, *, can_retry: bool = True) -> None:
        self.call = call
        self.refusals = 0
        self._reason: Reason | None = None
        call.adjustments.can_retry = can_retry
        budget = call.context.budget
        self._limits_are_stale = can_retry and may_not_fit(call.transcript, budget.fixed, budget.limit)

    @property
    def exhausted(self) -> bool:
        """Whether the request has been refused for its size too often to try again."""
        return self.refusals >= _MAX_REFUSALS

    def prepare(self) -> Flow[None]:
        """Build the view for the next attempt, and emit its usage event. Raises `ContextFitError` if none fits.

        It compacts if needed, and records the call in the ledger.
        """
        if self._limits_are_stale:
            self.call.context = build_context(self.call)
        reason, self._reason, self._limits_are_stale = self._reason, None, True
        usage = yield from prepare(self.call, reason)
        yield from announce(self.call, usage)

    def shrink(self, overflow: Overflow, *, what: str = "refused") -> bool:
        """Make the next attempt smaller after an overflow. Returns False if nothing that could be removed would help.

        It counts the refusal, learns its limit and queues a warning, which says `what` the provider did to the request.
        True does not mean that attempts are left: see `exhausted`.
        """
        call = self.call
        self.refusals += 1
        if overflow.kind in ("bytes", "media"):
            call.lessons.learn_media_limit(overflow)
            if retire_refused_media(call, overflow):
                return True
        if overflow.kind == "media":
            return False
        if not self.exhausted:
            call.warn("overflow", f"The provider {what} a request counted at {call.tokens:,} tokens. Shrinking it.")
            _lower_limit(call, overflow)
            self._reason = "overflow" if call.engine.settings.auto_compact else None
        return True

    def drop_stale_reasoning(self, error: BaseException) -> bool:
        """If the error refuses stale reasoning, take all reasoning out of the view and warn. Returns whether it did."""
        call, before = self.call, self.call.ledger
        if refuses_reasoning(error, call.view):
            call.ledger = without_reasoning(call.transcript, before)
        if call.ledger is before:
            return False
        call.warn("reasoning_refused", "The provider refused earlier reasoning as stale, so it is left out.")
        return True

    def accepted(self, tokens: int, reported: int | None) -> None:
        """Record that the model answered a prompt that we counted at `tokens`, and the provider at `reported`."""
        self.call.lessons.learn_accepted(tokens)
        # Both must be above a stated window to lift it, since either may be wrong.
        self.call.backend.learn_accepted(min(tokens, reported or 0))


def _lower_limit(call: Call, overflow: Overflow) -> None:
    """Lower the known limit, or correct the counter, until the refused request no longer seems to fit.

    Only what a refusal for tokens teaches outlasts this call.
    """
    counted = call.tokens
    is_about_tokens = overflow.kind in ("tokens", "allowance")
    call.adjustments.refused = True
    call.is_warm = False  # a summary on top of that prompt might well be refused too
    if is_about_tokens:
        call.backend.learn(overflow)
        if overflow.prompt_tokens:
            call.context.sizer.observe(call.view, overflow.prompt_tokens, certain=True)
    informed = build_context(call)
    tokens = informed.tokens(call.ledger)
    if tokens > informed.budget.limit:
        return
    fitting = min(1, (overflow.window or counted) / (overflow.prompt_tokens or counted))
    call.adjustments.ceiling = int(_SHRINK_AFTER_REFUSAL * fitting * tokens)
    if is_about_tokens:
        call.lessons.learn_ceiling(call.adjustments.ceiling, tokens)
