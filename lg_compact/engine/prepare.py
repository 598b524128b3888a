"""Making a call's view ready to send: compact if need be, attach what is recalled, and note what is sent."""

from dataclasses import asdict
from typing import Any, cast

from lg_compact.core.errors import ContextFitError
from lg_compact.core.events import FinishedEvent, Reason, UsageEvent
from lg_compact.core.flow import Flow, traced
from lg_compact.core.history.ledger import LastCall
from lg_compact.core.history.messages import text_of
from lg_compact.core.ladder import compaction
from lg_compact.core.ladder.hiding import write_ahead
from lg_compact.core.ladder.writer import Progress, SummaryWriter
from lg_compact.core.strategies import Strategy
from lg_compact.core.usage import Usage
from lg_compact.engine.call import Call
from lg_compact.recall.auto import matching_passages

_PAGE_SHARE = 0.8
_ROOM_FOR_JOINING = 16


def prepare(call: Call, reason: Reason | None = None) -> Flow[Usage]:
    """Make the view fit. A reason forces a compaction."""
    settings = call.engine.settings
    reason = reason or _reason_to_compact(call)
    if reason:
        yield from compact(call, reason, settings.strategy)
    budget = call.context.budget
    if call.tokens > budget.limit:
        raise ContextFitError(
            f"The request takes {call.tokens:,} tokens, at most {budget.limit:,} can be sent in a window of "
            f"{budget.window:,}, and automatic compaction is off. Send /compact, or set auto_compact=True."
        )
    if settings.auto_recall:
        _attach_recalled(call)
    yield from call.flush_warnings()
    return _note_call(call)


def announce(call: Call, usage: Usage) -> Flow[None]:
    yield from call.context.emit(cast(UsageEvent, {"type": "lg_compact.usage", **asdict(usage)}))


def compact(call: Call, reason: Reason, strategy: Strategy[Any]) -> Flow[FinishedEvent]:
    def flow() -> Flow[FinishedEvent]:
        ledger, finished = yield from compaction.compact(call.context, call.ledger, reason, strategy)
        last = ledger.last_call
        call.ledger = ledger.but(last_call=last and last.but(reproducible=False))
        yield from call.flush_warnings()
        return finished

    return (yield from traced("compaction", flow()))


def _reason_to_compact(call: Call) -> Reason | None:
    if len(call.ledger.spans(call.transcript)) < len(call.ledger.summaries):
        return "edit"
    if call.engine.settings.auto_compact and not _can_wait_for_background(call) and call.is_due:
        return "trigger"
    return None


def _can_wait_for_background(call: Call) -> bool:
    """Start background work, and put off a compaction that would block on it while the view still fits."""
    context = call.context
    if not context.settings.background:
        return False
    must_wait = write_ahead(SummaryWriter(context, call.ledger, context.summarizer, Progress()), call.ledger)
    return must_wait and call.tokens <= context.budget.limit


def _attach_recalled(call: Call) -> None:
    """Put the hidden passages that match a new user message before it."""
    context, transcript, last = call.context, call.transcript, call.ledger.last_call
    hidden = call.ledger.hidden(transcript)
    if not hidden or transcript.roles[-1] != "user":
        return
    ref = transcript.refs[-1]
    was_sent = last and last.reproducible and last.after == ref
    if was_sent or call.ledger.edit_of(ref).recalled:
        return
    tokens = min(context.budget.recalled, context.budget.limit - call.tokens - _ROOM_FOR_JOINING)
    skipped = [call.request.recall_tool] if call.request.recall_tool else []
    query = text_of(transcript.messages[-1])
    passages = matching_passages(call.engine.searcher, transcript, query, hidden.stop, skip_tools=skipped)
    edit = call.ledger.edit_of(ref).but(recalled=context.scale.fit(passages, tokens)[1])
    attached = call.ledger.with_edits({ref: edit})
    if context.tokens(attached) <= context.budget.limit:
        call.ledger = attached


def _note_call(call: Call) -> Usage:
    """Tell the next call, and the model's own tools, what this one sends."""
    usage, context = call.usage, call.context
    if call.transcript.refs:
        page = int(_PAGE_SHARE * min(context.budget.result, context.budget.round) / max(1, context.scale.ratio))
        overhead = call.adjustments.overhead
        noted = LastCall(after=call.transcript.refs[-1], usage=usage, page_tokens=page, overhead=overhead)
        call.ledger = call.ledger.but(last_call=noted)
    return usage
