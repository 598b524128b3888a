"""Opens a call: reads its transcript and ledger, settles the last call, and caps what is new."""

from langchain_core.messages import AIMessage

from lg_compact.core.events import WarningEvent, warning
from lg_compact.core.history.ledger import Ledger, UnreadableLedgerError
from lg_compact.core.history.rewritten import read_given
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.ladder.caps import cap_oversized
from lg_compact.engine.accounting import bill_reply
from lg_compact.engine.assembly import build_context
from lg_compact.engine.calibrate import calibrate
from lg_compact.engine.call import Call
from lg_compact.engine.engine import Engine
from lg_compact.engine.ledgers import CachedLedgers
from lg_compact.engine.limits import Adjustments
from lg_compact.engine.request import Request
from lg_compact.engine.tools import with_recall_answered, with_usage_answered
from lg_compact.providers.backend import Backend


def open_call(engine: Engine, request: Request, backend: Backend | None = None) -> Call:
    """Start a model call: read its transcript and ledger, bill the last reply, and cap oversized messages.

    It also fills in our tools' answers. `backend` is that of the request's model, if already looked up. It may block on
    a server, so it belongs inside a flow, and raises `ContextFitError` if the system prompt and tools leave no room.
    """
    thread = engine.thread(request.config)
    lessons = thread.lessons(backend or engine.backends.of(request.model), request.thread_key)
    window, renamed = lessons.window().tokens, (request.ledger or {}).get("renamed", {})
    transcript = read_given(request.messages, request.stored, thread.transcripts.read, window, renamed)

    warnings: list[WarningEvent] = []
    cached = None if request.ledger_name is None else CachedLedgers(engine, request, transcript, warnings.append)
    found = cached.best() if cached else request.ledger
    try:
        previous = Ledger.load(found)
        stored: Ledger | None = previous if found is request.ledger else Ledger.load(request.ledger)
    except UnreadableLedgerError as error:
        message = f"{error} It is left as it is, and the view is made anew at each call."
        warnings.append(warning("ledger_unreadable", message))
        previous, stored = Ledger(), None
    if transcript.asides and not previous.matches(transcript):
        # A version 1 ledger knows the messages with what the app added among them.
        with_additions = thread.transcripts.read(request.messages, "with additions")
        transcript = with_additions if previous.matches(with_additions) else transcript

    call = Call(
        engine=engine,
        request=request,
        lessons=lessons,
        transcript=transcript,
        stored=stored,
        cached=cached,
        previous=previous,
        ledger=previous.replace(
            scope=engine.scope_of(request.config),
            pins=engine.settings.pins,
            recall_tool=_recall_to_name(request, previous),
        ),
        adjustments=Adjustments.after(previous),
        seen=_count_seen(transcript, previous),
        warnings=warnings,
    )
    _settle_last_call(call)
    call.context = build_context(call)
    if engine.settings.enabled:
        call.ledger = with_recall_answered(call, thread.searcher)
        call.ledger = with_usage_answered(call)
        call.ledger = cap_oversized(call.context, call.ledger, max(call.seen, call.ledger.hidden(transcript).stop))
    return call


def _recall_to_name(request: Request, ledger: Ledger) -> str:
    """Return the name by which the view mentions the `recall` tool, or "" if it should not mention it.

    A tool selector offers `recall` only now and then, and each change of the view's wording spoils the provider's
    cache. So a view that has stopped naming it does so again only from the next compaction.
    """
    has_stopped = not ledger.recall_tool and bool(ledger.summaries or ledger.edits)
    return "" if has_stopped else request.recall_tool


def _count_seen(transcript: Transcript, ledger: Ledger) -> int:
    """Return how many messages the last call was given, or 0 if any of them has changed since."""
    return ledger.last_call.count_in(transcript) if ledger.last_call else 0


def _settle_last_call(call: Call) -> None:
    """Bill the last reply and learn from it, unless this process did so when it arrived.

    It does nothing if that call went to another model, or its reply is not in the transcript.
    """
    last, transcript = call.previous.last_call, call.transcript
    if not last or (last.is_entered and call.lessons.is_calibrated) or last.usage.model != call.backend.name:
        return
    position = transcript.last("assistant")
    reply = transcript.messages[position] if position and transcript.refs[position - 1] == last.after else None
    if not isinstance(reply, AIMessage):
        return
    bill_reply(call, reply)
    last_view = call.last_view()
    if len(last_view) == last.usage.view_messages:
        calibrate(call, last_view, reply)
