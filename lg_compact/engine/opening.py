"""Opening a call: read the transcript and the ledger, learn from the last reply, and cap what is new."""

from functools import partial

from langchain_core.messages import AIMessage

from lg_compact.core.events import warning
from lg_compact.core.history.ledger import Ledger, UnreadableLedgerError
from lg_compact.core.history.rewritten import read_rewritten
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.ladder.caps import cap_oversized
from lg_compact.core.view import view
from lg_compact.engine.accounting import enter_reply
from lg_compact.engine.assembly import equip
from lg_compact.engine.calibrate import calibrate
from lg_compact.engine.call import Call
from lg_compact.engine.engine import Engine
from lg_compact.engine.limits import Adjustments
from lg_compact.engine.request import Request
from lg_compact.summaries.summarizer import ModelSummarizer

# What other middleware adds for one call is sent whole, as long as it leaves most of the window to the thread.
_MOST_FOR_ASIDES = 0.25


def open_call(engine: Engine, request: Request) -> Call:
    """It may block on a server, so it belongs inside a flow."""
    lessons = engine.lessons(engine.backends.of(request.model), request)
    warnings = []
    try:
        stored = Ledger.load(request.ledger)
    except UnreadableLedgerError as error:
        message = f"{error} It is left as it is, and the view is made anew at each call."
        warnings.append(warning("ledger_unreadable", message))
        stored = None
    known = stored or Ledger()
    transcript = _read(engine, request, known, lessons.window().tokens)
    ledger = known.but(pins=engine.settings.pins, recall_tool=request.recall_tool)
    call = Call(engine, request, lessons, transcript, stored, ledger, Adjustments.after(known, lessons), warnings)
    equip(call)

    reply = _last_reply(call, known)
    if reply:
        enter_reply(call, reply)
        _learn_from(call, known, reply)
    if engine.settings.enabled:
        seen = transcript.positions.get(known.last_call.after, -1) + 1 if known.last_call else 0
        call.ledger = cap_oversized(call.context, call.ledger, max(seen, ledger.hidden(transcript).stop))
    return call


def _read(engine: Engine, request: Request, ledger: Ledger, window: int) -> Transcript:
    read = partial(engine.transcripts.read, thread=request.thread_id)
    if request.stored is None:
        return read(request.messages)
    read_with_asides = partial(read_rewritten, request.messages, read(request.stored), partial(read, rewritten=True))
    aside_tokens = int(_MOST_FOR_ASIDES * window)
    transcript = read_with_asides(aside_tokens)
    if ledger.matches(transcript):
        return transcript

    # A version 1 ledger knows its messages as they were rewritten, with what was added among them.
    for room in (aside_tokens, 0):
        reading = read_with_asides(room)
        as_rewritten = reading.known_as(reading.refs, reading.fingerprints)
        if ledger.matches(as_rewritten):
            return as_rewritten
    return transcript


def _last_reply(call: Call, stored: Ledger) -> AIMessage | None:
    """The answer to the ledger's last call, if that went to this model."""
    last, transcript = stored.last_call, call.transcript
    position = transcript.last("assistant")
    if not last or not position or last.usage.model != call.backend.name:
        return None
    reply = transcript.messages[position]
    return reply if isinstance(reply, AIMessage) and transcript.refs[position - 1] == last.after else None


def _learn_from(call: Call, stored: Ledger, reply: AIMessage) -> None:
    """Calibrate on the view that this reply answers and keep it for a summary, if the ledger can still tell it."""
    last = stored.last_call
    if not last or not last.reproducible:
        return
    last_view = view(call.transcript, stored, stop=call.transcript.last("assistant"))
    if len(last_view) != last.usage.view_messages:
        return
    calibrate(call, last_view, reply)
    summarizer = call.context.summarizer
    if isinstance(summarizer, ModelSummarizer) and summarizer.can_continue_prompts:
        call.last_prompt = call.context.last_prompt = last_view
