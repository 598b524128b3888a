"""Writes a compaction's summaries in the background, while the agent goes on.

The work starts shortly before the trigger, when the prompt that the model has just read holds nearly all that is to
be hidden, so it is asked on the warm prefix like any other summary. Its result is a log in the cache. The compaction
is put off until that log is ready, for as long as the view still fits, and takes it only if it still matches.
"""

from copy import copy
from dataclasses import replace

from pydantic import BaseModel

from lg_compact.core.events import Event, WarningEvent
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Placed, Summary, end_of_log
from lg_compact.core.history.transcript import content_hash
from lg_compact.core.ladder.climbing import begin
from lg_compact.core.ladder.compaction import threshold
from lg_compact.core.ladder.hiding import hide, worth_hiding
from lg_compact.core.ladder.provenance import gaps, place
from lg_compact.core.ladder.warm import warm_request
from lg_compact.core.memory.index import index
from lg_compact.core.summarizing import Spending
from lg_compact.core.tokens.bill import Bill, Charges
from lg_compact.engine.assembly import warm_prompt
from lg_compact.engine.call import Call
from lg_compact.engine.drivers import run

# How many calls a summary is given. They are first taken from the room between the trigger and the limit, because
# what arrives after the request stays in view, and is paid for at every call until the next compaction.
_CALLS_TO_WAIT = 6
_MAX_LEAD = 0.25


class _Prepared(BaseModel):
    """The result of the background work, as it is stored in the cache."""

    summaries: list[Summary]
    warnings: list[WarningEvent]
    spending: Spending


def write_ahead(call: Call) -> Flow[bool]:
    """Start summarizing in the background if the trigger is near. Returns whether that work is still running.

    It starts nothing without a summarizer, on a window that the agent shares, or if the result is already cached.
    """
    context = call.context
    due_at = threshold(context, call.ledger)
    lead = max(call.growth, _CALLS_TO_WAIT * call.growth - (context.budget.limit - due_at))
    if not context.summarizer or call.tokens + min(lead, _MAX_LEAD * due_at) <= due_at:
        return False
    if call.backend.shares_window and not call.engine.summarizer:  # the agent's own request would be refused
        return False
    key = _background_key(call)
    is_running = call.engine.background.is_running(key)  # asked first, since the work may end at any moment
    if context.archive.get(key) is not None:
        return False
    if is_running:
        return True

    warnings: list[WarningEvent] = []

    def keep_warning(event: Event) -> Flow[None]:
        """Collect a warning from the background work, to emit later, and drop any other event."""
        yield from ()
        if event["type"] == "lg_compact.warning":
            warnings.append(event)

    summarizer = context.summarizer.apart(warnings.append)
    apart = replace(context, summarizer=summarizer, sizer=copy(context.sizer), emit=keep_warning)
    apart.last_prompt = warm_prompt(call)
    compaction = yield from begin(apart, call.ledger, "trigger", context.settings.strategy)
    writer, placed = compaction.writer, compaction.placed
    stop, _ = worth_hiding(writer, compaction.ledger, range(compaction.covered, compaction.planned_stop), forced=False)
    if not compaction.plan.summarize or stop == compaction.covered:
        return False
    warm = warm_request(writer, compaction.ledger, placed, range(compaction.covered, stop))

    def work() -> None:
        """Write the summaries, and store them in the cache with their warnings and cost."""
        summaries = [summary for _, summary in run(hide(writer, placed, stop, warm))]
        prepared = _Prepared(summaries=summaries, warnings=warnings, spending=summarizer.spending)
        # Now, since the thread may never come back for it.
        call.engine.reporter.add_bill(Bill(summarizer=summarizer.spending.charges))
        context.archive.put(key, prepared.model_dump_json())
        # Most of the work on the index is reading the messages, and the transcript remembers what was read.
        index(apart.memory_source, range(apart.transcript.start, stop))

    return call.engine.background.start(key, work)


def collect(call: Call, *, wait: bool) -> Flow[list[Placed]]:
    """Return the log that was written in the background, or [] if none is usable, and bill its cost.

    With `wait`, it first waits for work that is still running. The warnings of a usable log are queued on the call.
    """
    context, key = call.context, _background_key(call)
    if wait:
        yield from call.engine.background.wait(key)
    stored = context.archive.get(key)
    if stored is None or not context.summarizer:
        return []
    prepared = _Prepared.model_validate_json(stored)
    call.charge(Bill(summarizer=prepared.spending.charges))
    placed = place(call.transcript, context.archive, prepared.summaries)
    covered = range(call.transcript.start, end_of_log(call.transcript, placed))
    if not placed or gaps(placed, covered):
        return []
    call.warnings += prepared.warnings
    context.summarizer.spending.add(replace(prepared.spending, charges=Charges()))
    return placed


def _background_key(call: Call) -> str:
    """Return the cache key of the background work. It is constant between two compactions of a conversation."""
    transcript, sizer = call.transcript, call.context.sizer
    start = call.ledger.hidden(transcript).stop
    log = (summary.model_dump_json() for summary in call.ledger.summaries)
    system = (str(message.content) for message in sizer.system)
    first_in_view = transcript.refs[start : start + 3]
    return content_hash("ahead", call.request.thread_key, call.backend.identity, *system, *first_in_view, *log)
