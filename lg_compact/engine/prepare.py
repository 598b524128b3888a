"""Makes a call's view ready to send: compacts if need be, attaches recalled passages, and records what is sent."""

from typing import Any, cast

from lg_compact.core.errors import ContextFitError
from lg_compact.core.events import FinishedEvent, Reason, UsageEvent
from lg_compact.core.flow import Flow, traced
from lg_compact.core.history.ledger import LastCall
from lg_compact.core.history.messages import calls_of, text_of
from lg_compact.core.ladder import climbing
from lg_compact.core.ladder.rules import without_reasoning
from lg_compact.core.memory.notes import are_stale, check_pins, with_notes
from lg_compact.core.strategies import Strategy
from lg_compact.core.usage import Usage
from lg_compact.engine import ahead
from lg_compact.engine.accounting import bill_summaries
from lg_compact.engine.assembly import warm_prompt
from lg_compact.engine.call import Call
from lg_compact.engine.media import count_new_media, keep_media_within_limits
from lg_compact.engine.tools import name_of_kind
from lg_compact.recall.auto import matching_passages

_ROOM_FOR_JOINING = 16
_TWO_COMPACTORS_WARNING = (
    "This thread holds the provider's own compaction block, so two compactors are at work. The block is kept whole, "
    "and memory follows it. Switch the provider's compaction off to have one memory, with refs to the originals."
)


def prepare(call: Call, reason: Reason | None = None) -> Flow[Usage]:
    """Make the view fit, attach recalled passages, record the call in the ledger, and return its size.

    It may remove media and compact, and emits the queued warnings. A `reason` forces a compaction. Raises
    `ContextFitError` if the view is still over the limit.
    """
    keep_media_within_limits(call)
    count_new_media(call)
    settings, focus = call.engine.settings, _requested_focus(call)
    if not reason and focus is not None:
        reason = "forced"
    if not reason:
        reason = yield from _reason_to_compact(call)
    if reason:
        yield from compact(call, reason, settings.strategy, focus or "")
    if call.transcript.provider_summaries:
        call.ledger = yield from call.context.warn_once(call.ledger, "provider_compaction", _TWO_COMPACTORS_WARNING)
    budget = call.context.budget
    if call.tokens > budget.limit:
        raise ContextFitError(
            f"The request takes {call.tokens:,} tokens, at most {budget.limit:,} can be sent in a window of "
            f"{budget.window:,}, and automatic compaction is off. Send /compact, or set auto_compact=True."
        )
    if settings.auto_recall:
        _attach_recalled(call)
    yield from call.flush_warnings()
    return _record_last_call(call)


def announce(call: Call, usage: Usage) -> Flow[None]:
    """Emit the `lg_compact.usage` event."""
    yield from call.context.emit(cast(UsageEvent, {"type": "lg_compact.usage", **vars(usage)}))


def compact(call: Call, reason: Reason, strategy: Strategy[Any], focus: str = "") -> Flow[FinishedEvent]:
    """Compact the call's ledger, and return the `finished` event. `focus` says what the summarizer must keep.

    It bills the summarizer and emits the queued warnings. At the trigger it waits for any background summaries.
    """

    def flow() -> Flow[FinishedEvent]:
        """Take over any summaries written in the background, run the ladder, and bill the summarizer."""
        prepared = []
        if call.engine.settings.background:
            ready = yield from ahead.collect(call, wait=reason == "trigger")
            if not focus:  # a log that was written ahead knows nothing of it
                prepared = ready
        call.context.last_prompt = warm_prompt(call)
        ledger = call.ledger.replace(recall_tool=call.request.recall_tool)
        ledger, finished = yield from climbing.compact(call.context, ledger, reason, strategy, focus, prepared)
        call.is_warm = False
        call.ledger = ledger.with_last_view_lost()
        bill_summaries(call)
        yield from call.flush_warnings()
        return finished

    return (yield from traced("compaction", flow()))


def _requested_focus(call: Call) -> str | None:
    """Return what the model asked to keep if it has just called the compact tool, or else None."""
    name = name_of_kind(call.request.tools, "compact") or call.engine.settings.compact_tool
    transcript, last = call.transcript, call.ledger.last_call
    if not name or transcript.roles[-1:] != ["tool"] or (last and last.after == transcript.refs[-1]):
        return None
    for made in calls_of(transcript.messages[transcript.round_start(len(transcript) - 1)]):
        if made["name"] == name and isinstance(made["args"], dict):
            return str(made["args"].get("keep") or "")
    return None


def _reason_to_compact(call: Call) -> Flow[Reason | None]:
    """Return why a compaction is needed now, or None. It also refreshes stale notes and starts background work."""
    context, settings = call.context, call.engine.settings
    if not call.ledger.matches(call.transcript):
        return "edit"
    if are_stale(context, call.ledger):
        check_pins(context)
        call.ledger = yield from with_notes(context, call.ledger)
        if context.binds_reasoning:
            call.ledger = without_reasoning(call.transcript, call.ledger)
    if not settings.auto_compact:
        return None
    if settings.background:
        is_being_written = yield from ahead.write_ahead(call)
        if is_being_written and call.tokens <= context.budget.limit:
            return None
    return "trigger" if call.is_due else None


def _attach_recalled(call: Call) -> None:
    """Put the hidden passages that match a new user message before it, as far as they fit.

    A message that was already sent, or already has passages, is left as it is.
    """
    context, transcript, last = call.context, call.transcript, call.ledger.last_call
    hidden = call.ledger.hidden(transcript)
    if not hidden or transcript.roles[-1] != "user":
        return
    ref = transcript.refs[-1]
    was_sent = last and last.reproducible and last.after == ref
    if was_sent or call.ledger.edit_of(ref).recalled:
        return
    tokens = min(context.budget.recalled, context.budget.limit - call.tokens - _ROOM_FOR_JOINING)
    skipped = [context.recall_tool] if context.recall_tool else []
    query, searcher = text_of(transcript.messages[-1]), call.engine.thread(call.request.config).searcher
    passages = matching_passages(searcher, transcript, query, hidden.stop, skip_tools=skipped)
    edit = call.ledger.edit_of(ref).replace(recalled=context.sizer.fit(passages, tokens)[1])
    attached = call.ledger.with_edits({ref: edit})
    if context.tokens(attached) <= context.budget.limit:
        call.ledger = attached


def _record_last_call(call: Call) -> Usage:
    """Record in the ledger what this call sends, for the next call and for our tools. Returns its size.

    Nothing is recorded for an empty transcript.
    """
    usage, context, ledger = call.usage, call.context, call.ledger
    if not call.transcript.refs:
        return usage
    is_whole = not ledger.summaries and not ledger.edits
    noted = LastCall(
        after=call.transcript.refs[-1],
        given=call.transcript.given_hash(len(call.transcript)),
        usage=usage,
        page_tokens=call.page_tokens,
        tokens_left_out=0 if is_whole else max(0, context.budget.fixed + usage.transcript_tokens - usage.tokens),
        follows_compaction=call.previous.summaries != ledger.summaries,
    )
    call.ledger = ledger.replace(last_call=noted)
    return usage
