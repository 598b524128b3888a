"""Making the model call, and what to do when the provider disagrees with our count."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from langchain_core.messages import BaseMessage

from lg_compact.core.errors import ContextFitError
from lg_compact.core.events import Reason
from lg_compact.core.flow import Flow, wait_on
from lg_compact.engine.call import Call
from lg_compact.engine.prepare import announce, prepare
from lg_compact.engine.recover import hide_reasoning, learn_overflow, learn_overhead, note_overhead
from lg_compact.engine.watch import Outgrown, Refused, Watch
from lg_compact.models.errors import Overflow, is_dropped_connection, refuses_reasoning

T = TypeVar("T")

_MOST_ATTEMPTS = 5


def send(
    call: Call,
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
            return invoke(call.view)

    async def awatched(watch: Watch) -> T:
        with watch.installed():
            return await ainvoke(call.view)

    reason: Reason | None = None
    cause: BaseException | None = None
    for _ in range(_MOST_ATTEMPTS):
        usage = yield from prepare(call, reason)
        yield from announce(call, usage)
        watch, reason = Watch(call), None
        try:
            result = yield from wait_on(partial(watched, watch), partial(awatched, watch))
        except Outgrown:
            learn_overhead(call, watch.overhead)
            continue
        except (Exception, Refused) as error:
            cause = error.error if isinstance(error, Refused) else error
            if repeatable and not watch.tools_ran and is_dropped_connection(cause):
                repeatable = False
                call.warn("connection_retried", f"The connection dropped, so the call is made once more: {cause!r}.")
                continue
            if not watch.tools_ran and refuses_reasoning(cause) and hide_reasoning(call):
                call.warn("reasoning_refused", "The provider refused earlier reasoning as stale, so it is left out.")
                continue
            if watch.tools_ran or not (overflow := call.backend.overflow_in(cause)):
                raise cause from cause.__cause__
        else:
            if not (overflow := _silent_cut(call, watch)):
                note_overhead(call, watch.overhead)
                return result
        what = "cut short" if watch.reply else "refused"
        call.warn("overflow", f"The provider {what} a request counted at {usage.tokens:,} tokens. Shrinking it.")
        learn_overflow(call, overflow, own_model=watch.own_model)
        reason = "overflow" if call.engine.settings.auto_compact else None
    yield from call.flush_warnings()
    raise ContextFitError(
        f"The request did not fit in {_MOST_ATTEMPTS} attempts, the last at {usage.tokens:,} tokens. "
        "Set `window` to what the server really allows."
    ) from cause


def _silent_cut(call: Call, watch: Watch) -> Overflow | None:
    if not watch.reply or watch.tools_ran or not watch.own_model:
        return None
    return call.backend.silent_cut(
        call.context.tokens(call.ledger) - call.adjustments.overhead + watch.overhead, watch.reply
    )
