"""Making the model call, and making it again when something can be done about its failure.

`Attempts` decides what a failure means and what to change. `send` is the loop around it, for callers that let us make
the call. An SDK that has a loop of its own uses `Attempts` from its hooks.
"""

from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

from langchain_core.messages import AIMessage, BaseMessage

from lg_compact.core.errors import ContextFitError
from lg_compact.core.events import Reason
from lg_compact.core.flow import Flow, wait_on
from lg_compact.engine.accounting import enter_reply
from lg_compact.engine.assembly import equip
from lg_compact.engine.call import Call
from lg_compact.engine.limits import may_not_fit
from lg_compact.engine.prepare import announce, prepare
from lg_compact.engine.recover import hide_reasoning, meet_media_limit, shrink_limit
from lg_compact.engine.watch import Outgrown, Refused, Watch
from lg_compact.providers.errors import Overflow, is_dropped_connection, refuses_reasoning
from lg_compact.providers.filtering import Filtering
from lg_compact.providers.replies import prompt_tokens

T = TypeVar("T")

_MOST_MISFITS = 5


class Withdraw(Protocol):
    def __call__(self, call: Call, error: BaseException, *, remember: bool) -> bool:
        """Take back what we added to the request, if the error is about that. Returns whether it was."""


class Attempts:
    """The attempts at one call. Only misfits need counting: every other remedy can be applied just once."""

    def __init__(self, call: Call, *, can_retry: bool = True) -> None:
        """It may block."""
        self.call = call
        self._misfits = 0
        self._reason: Reason | None = None
        call.adjustments.can_retry = can_retry
        budget = call.context.budget
        if can_retry and may_not_fit(call.transcript, budget.fixed, budget.limit):
            equip(self.call)

    @property
    def exhausted(self) -> bool:
        return self._misfits >= _MOST_MISFITS

    def prepare(self) -> Flow[None]:
        """Make the view for the next attempt."""
        reason, self._reason = self._reason, None
        usage = yield from prepare(self.call, reason)
        yield from announce(self.call, usage)

    def outgrown(self, overhead: int) -> None:
        """The request is this much larger than it looks from here."""
        self._misfits += 1
        self.call.adjustments.overhead = overhead
        equip(self.call)

    def shrink(self, overflow: Overflow, *, own_model: bool, stand_in: str = "", what: str = "refused") -> bool:
        """Make the next attempt smaller. Returns False if nothing that we could take out would help."""
        call = self.call
        self._misfits += 1
        if overflow.kind in ("bytes", "media") and meet_media_limit(call, overflow, own_model=own_model):
            return True
        if overflow.kind == "media":
            return False
        if self.exhausted:
            return True
        call.warn("overflow", f"The provider {what} a request counted at {call.tokens:,} tokens. Shrinking it.")
        shrink_limit(call, overflow, own_model=own_model, stand_in=stand_in)
        self._reason = "overflow" if call.engine.settings.auto_compact else None
        return True

    def drop_stale_reasoning(self, error: BaseException) -> bool:
        if not (refuses_reasoning(error) and hide_reasoning(self.call)):
            return False
        self.call.warn("reasoning_refused", "The provider refused earlier reasoning as stale, so it is left out.")
        return True

    def accepted(self, tokens: int, reported: int | None) -> None:
        """Our own model answered a prompt that we counted at `tokens`."""
        self.call.lessons.learn_accepted(tokens, stand_in="")
        # Both must be above a stated window to lift it, since either may be wrong.
        self.call.backend.learn_accepted(min(tokens, reported or 0))


def send(
    call: Call,
    invoke: Callable[[list[BaseMessage]], T],
    ainvoke: Callable[[list[BaseMessage]], Awaitable[T]],
    *,
    repeatable: bool,
    withdraw: Withdraw | None = None,
) -> Flow[T]:
    """Call the model on the view, shrinking it and calling again if it is refused or silently cut.

    `repeatable` says that the call has no effect but its reply, so that a dropped connection can be retried once.
    """
    attempts = Attempts(call)
    cause: BaseException | None = None
    while not attempts.exhausted:
        yield from attempts.prepare()
        watch, tokens = Watch(call), call.tokens
        try:
            result = yield from _watched(call, watch, invoke, ainvoke)
        except Outgrown:
            attempts.outgrown(watch.overhead)
        except (Exception, Refused) as error:
            cause = error.error if isinstance(error, Refused) else error
            if repeatable and not watch.tools_ran and is_dropped_connection(cause):
                repeatable = False
                call.warn("connection_retried", f"The connection dropped, so the call is made once more: {cause!r}.")
            elif watch.tools_ran or not _mend(attempts, watch, cause, withdraw):
                raise cause from cause.__cause__
        else:
            overflow = _silent_cut(call, watch)
            if not overflow:
                _note_success(attempts, watch)
                return result
            attempts.shrink(overflow, own_model=True, what="cut short")
    yield from call.flush_warnings()
    raise ContextFitError(
        f"The request did not fit in {_MOST_MISFITS} attempts, the last at {tokens:,} tokens. "
        "Set `window` to what the server really allows."
    ) from cause


def _watched(
    call: Call,
    watch: Watch,
    invoke: Callable[[list[BaseMessage]], T],
    ainvoke: Callable[[list[BaseMessage]], Awaitable[T]],
) -> Flow[T]:
    def run() -> T:
        with watch.installed():
            return invoke(call.view)

    async def arun() -> T:
        with watch.installed():
            return await ainvoke(call.view)

    try:
        return (yield from wait_on(run, arun))
    finally:
        known = call.lessons.filtering
        if watch.filtering:
            call.lessons.filtering = watch.filtering
        elif known and known.presumed:
            call.lessons.filtering = Filtering()


def _mend(attempts: Attempts, watch: Watch, error: BaseException, withdraw: Withdraw | None) -> bool:
    """Change what the error is about. Returns whether another attempt is worth making."""
    call = attempts.call
    if attempts.drop_stale_reasoning(error):
        return True
    if withdraw and withdraw(call, error, remember=not watch.other_model):
        return True
    last = call.stored and call.stored.last_call
    overflow = call.backend.overflow_in(error, watch.tokens, last.usage.tokens if last else 0)
    if not overflow:
        return False
    # Other services fail in a model's words, as embedders do. In a thread where no chat model has ever been seen at
    # work, it may be the model, called without LangChain. Then the request is shrunk, but nothing is learned.
    if not watch.model_failed and call.lessons.filtering is not None:
        return False
    return attempts.shrink(overflow, own_model=watch.own_model, stand_in=watch.stand_in)


def _silent_cut(call: Call, watch: Watch) -> Overflow | None:
    if not watch.reply or watch.tools_ran or not watch.own_model or watch.altered:
        return None
    return call.backend.silent_cut(watch.tokens, watch.reply, exact=call.lessons.counter.exact)


def _note_success(attempts: Attempts, watch: Watch) -> None:
    call = attempts.call
    if watch.own_model and not watch.altered:
        attempts.accepted(watch.tokens, prompt_tokens(watch.reply or AIMessage("")))
    elif watch.stand_in:
        call.lessons.learn_accepted(watch.tokens, watch.stand_in)
    last = call.ledger.last_call
    if last:
        # The next call must not take another model's report, or one on another prompt, for a count of this view.
        comparable = not (watch.other_model or watch.altered)
        call.ledger = call.ledger.but(last_call=last.but(overhead=watch.overhead, reproducible=comparable))
    if watch.reply:
        enter_reply(call, watch.reply)
