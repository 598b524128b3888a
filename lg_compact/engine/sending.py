"""Making the model call, and what to do when the provider disagrees with our count."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from langchain_core.messages import BaseMessage

from lg_compact.core.errors import ContextFitError
from lg_compact.core.events import Reason
from lg_compact.core.flow import Flow, call
from lg_compact.engine.turn import Turn
from lg_compact.engine.watch import Outgrown, Refused, Watch
from lg_compact.models.errors import Overflow, is_dropped_connection, refuses_reasoning

T = TypeVar("T")

_MOST_ATTEMPTS = 5


def send(
    turn: Turn,
    invoke: Callable[[list[BaseMessage]], T],
    ainvoke: Callable[[list[BaseMessage]], Awaitable[T]],
    *,
    repeatable: bool,
) -> Flow[T]:
    """Call the model on the view, shrinking it and calling again if it is refused or silently cut.

    `repeatable` says that the call has no effect but its reply, so that a dropped connection can be retried once.
    """

    def watched(watch: Watch) -> T:
        with watch.installed():
            return invoke(turn.view)

    async def awatched(watch: Watch) -> T:
        with watch.installed():
            return await ainvoke(turn.view)

    reason: Reason | None = None
    cause: BaseException | None = None
    for _ in range(_MOST_ATTEMPTS):
        usage = yield from turn.prepare(reason)
        yield from turn.announce(usage)
        watch, reason = Watch(turn), None
        try:
            result = yield from call(partial(watched, watch), partial(awatched, watch))
        except Outgrown:
            turn.learn_overhead(watch.overhead)
            continue
        except (Exception, Refused) as error:
            cause = error.error if isinstance(error, Refused) else error
            if repeatable and not watch.tools_ran and is_dropped_connection(cause):
                repeatable = False
                turn.warn("connection_retried", f"The connection dropped, so the call is made once more: {cause!r}.")
                continue
            if not watch.tools_ran and refuses_reasoning(cause) and turn.hide_reasoning():
                turn.warn("reasoning_refused", "The provider refused earlier reasoning as stale, so it is left out.")
                continue
            if watch.tools_ran or not (overflow := turn.backend.overflow_in(cause)):
                raise cause from cause.__cause__
        else:
            if not (overflow := _silent_cut(turn, watch)):
                turn.note_overhead(watch.overhead)
                return result
        what = "cut short" if watch.reply else "refused"
        turn.warn("overflow", f"The provider {what} a request counted at {usage.tokens:,} tokens. Shrinking it.")
        turn.learn_overflow(overflow, own_model=watch.own_model)
        reason = "overflow" if turn.engine.settings.auto_compact else None
    yield from turn.flush_warnings()
    raise ContextFitError(
        f"The request did not fit in {_MOST_ATTEMPTS} attempts, the last at {usage.tokens:,} tokens. "
        "Set `window` to what the server really allows."
    ) from cause


def _silent_cut(turn: Turn, watch: Watch) -> Overflow | None:
    if not watch.reply or watch.tools_ran or not watch.own_model:
        return None
    return turn.backend.silent_cut(turn.step.tokens(turn.ledger) - turn.overhead + watch.overhead, watch.reply)
