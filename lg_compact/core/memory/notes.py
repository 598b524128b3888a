"""What code, not the summarizer, carries over from the hidden messages.

Notes are written at a compaction and then stay as they are, so that the view's prefix does. The user's words come
last, where they lead up to the request that follows the memory.
"""

from collections.abc import Collection, Sequence
from functools import partial

from lg_compact.core.context import Context
from lg_compact.core.cutting.cuts import Pointer, cut_text
from lg_compact.core.cutting.shortening import shorten
from lg_compact.core.errors import ContextFitError
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Ledger, Notes, Placed, Sight, end_of_log
from lg_compact.core.history.messages import (
    Attachment,
    attachments_of,
    plain,
    speaker,
    text_of,
    without_inline_thinking,
)
from lg_compact.core.history.pins import is_pinned, is_protected
from lg_compact.core.memory.index import index
from lg_compact.core.memory.plan import kept_state
from lg_compact.core.memory.task import Tasks, Verdict, wording_of
from lg_compact.core.memory.user_words import UserWords, said
from lg_compact.core.memory.working_set import working_set
from lg_compact.core.quoting import quoted
from lg_compact.core.view import carried_request

# Pins never give way, so they must leave the conversation a good part of the room.
_MOST_PINNED = 0.6
_MOST_ATTACHMENTS = 20
_TOKENS_PER_ATTACHMENT = 60
# A longer message has a subject of its own, and is understood without the reply before it.
_TOKENS_OF_A_LONG_ANSWER = 400
_STILL_HOLDS = "What the user said below holds until it is done or withdrawn."

_Attached = tuple[int, Attachment]
"""With the position of its message."""


def check_pins(context: Context) -> None:
    """Refuse pins that would leave the conversation no room."""
    transcript = context.transcript
    text = "\n".join([*context.settings.pins, *(plain(transcript.messages[at]) for at in transcript.pinned)])
    allowed = int(_MOST_PINNED * context.budget.room)
    if context.scale.exceeds(text, allowed):
        raise ContextFitError(
            f"The pins take {context.scale.text(text):,} tokens, and at most {allowed:,} can be pinned in a window of "
            f"{context.budget.window:,}. Unpin or shorten some, or use a larger window."
        )


def are_stale(context: Context, ledger: Ledger) -> bool:
    """Whether a hidden message has been pinned or unpinned, or a message that the notes drew on has changed."""
    transcript, notes = context.transcript, ledger.notes
    hidden = ledger.hidden(transcript)
    if not hidden:
        return False
    if notes.covers != transcript.span_hash(hidden):
        return True
    pinned = tuple(transcript.refs[at] for at in transcript.pinned if at in hidden)
    return pinned != notes.pinned or not notes.saw.holds(transcript, hidden.stop)


def verdict_of(placed: Sequence[Placed]) -> Verdict:
    """The summarizer's latest choice among the user's messages."""
    for span, summary in reversed(placed):
        if summary.binding is not None:
            return Verdict(summary.binding, summary.finished, judged=span.stop)
    return Verdict()


def with_notes(
    context: Context, ledger: Ledger, keep: Collection[int] = (), share: float = 1, task_share: float = 1
) -> Flow[Ledger]:
    """The ledger with notes for what it now hides. The shares say how much of its budget each part may take."""
    transcript, budget = context.transcript, context.budget
    hidden = ledger.hidden(transcript)
    if not hidden:
        return ledger.but(notes=Notes())
    request = carried_request(transcript, hidden)
    gone = [position for position in hidden if position not in request]

    keep = {*keep, *(transcript.positions[ref] for ref in ledger.notes.kept if ref in transcript.positions)}
    wanted = [at for at in gone if at in keep or is_protected(transcript, at, context.settings.exempt_tools)]
    whole = _quoted_whole(context, wanted, int(share * budget.kept))
    if share == 1 and len(whole) < len(wanted):
        message = f"Exempt or kept messages outgrew their {budget.kept:,} tokens, so the oldest have left the view."
        ledger = yield from context.warn_once(ledger, "not_kept", message)

    quotes = whole | _conversation(context, ledger, [at for at in gone if at not in whole], share, task_share)
    in_full = [at for at in (*request, *quotes) if at in request or text_of(transcript.messages[at]) in quotes[at]]
    task = [at for at in hidden_task(context, ledger.placed(transcript), hidden.stop) if at in quotes]
    spare = int(task_share * budget.task) - sum(context.scale.text(quotes[at]) for at in task)
    attached = [(at, attachment) for at in gone for attachment in attachments_of(context.screened.messages[at])]
    documents = _whole_documents(context, [each for each in attached if each[0] in task], spare)
    described = [each for each in attached if each not in documents]
    parts = [_index(context, ledger, in_full, int(share * budget.index))]
    parts += yield from _attachments(context, described, int(share * budget.attachments))
    parts += documents.values()
    spare = int(share * budget.kept) - sum(context.scale.text(text) for text in whole.values())
    parts += working_set(context, ledger, set(gone) - quotes.keys(), spare)
    parts += _plan(context, int(max(share, task_share) * budget.plan))
    if task:
        parts.append(_STILL_HOLDS)
    parts += [quotes[position] for position in sorted(quotes)]
    notes = Notes(
        covers=transcript.span_hash(hidden),
        text="\n".join(filter(None, parts)),
        kept=tuple(transcript.refs[at] for at in hidden if at in keep and (at in whole or at in request)),
        pinned=tuple(transcript.refs[at] for at in transcript.pinned if at in hidden),
        saw=Sight.of_all(transcript, hidden.stop, len(transcript)),
    )
    return ledger.but(notes=notes)


def hidden_task(context: Context, placed: Sequence[Placed], stop: int) -> list[int]:
    """The messages of the open task that must be quoted if all before `stop` is hidden."""
    transcript = context.transcript
    request = carried_request(transcript, range(transcript.start, stop))
    task = context.tasks(verdict_of(placed)).at(len(transcript))
    return [at for at in task if at < stop and at not in request]


def _conversation(
    context: Context, ledger: Ledger, gone: Sequence[int], share: float, task_share: float
) -> dict[int, str]:
    """The open task, the reply that the user is answering, and as many of the user's other words as fit."""
    transcript, budget = context.screened, context.budget
    placed, quotable = ledger.placed(transcript), set(gone)
    verdict = verdict_of(placed)
    quotes: dict[int, str] = {}

    tokens = int(task_share * budget.task)
    for position in reversed(hidden_task(context, placed, end_of_log(transcript, placed))):
        if position in quotable and tokens > 0:
            quotes[position] = _said_within(context, ledger, position, tokens)
            tokens -= context.scale.text(quotes[position])

    reply = _answered_reply(context, context.tasks(verdict))
    if reply is not None and reply in quotable and task_share:
        quotes[reply] = _said_within(context, ledger, reply, int(min(task_share, 2 * share) * budget.reply))

    carried = {wording_of(transcript, at) for at in carried_request(transcript, ledger.hidden(transcript))}
    spoken = [at for at in gone if transcript.roles[at] in ("user", "system")]
    spoken = [at for at in spoken if wording_of(transcript, at) not in carried]
    words = UserWords(transcript, spoken, verdict)
    beside = [at for at in quotes if transcript.roles[at] == "user"]

    def render(chars: int) -> str:
        return "\n".join(words.choose(chars, beside).values())

    chars, _ = context.scale.fit(render, int(share * budget.user_words))
    return words.choose(chars, beside) | quotes


def _answered_reply(context: Context, tasks: Tasks) -> int | None:
    """The position of the assistant's message that the user's latest words answer."""
    transcript = context.transcript
    request = transcript.request()
    while request and tasks.is_routine(request.start):
        request = transcript.request(request.start)
    before = request.start - 1
    if not request or before < 0 or transcript.roles[before] != "assistant":
        return None
    is_long = context.scale.guess(transcript.messages[request.start]) > _TOKENS_OF_A_LONG_ANSWER
    if is_long or not text_of(transcript.messages[before]).strip():
        return None
    return before


def _said_within(context: Context, ledger: Ledger, position: int, tokens: int) -> str:
    transcript = context.screened
    text = text_of(without_inline_thinking(transcript.messages[position]))
    if context.scale.exceeds(text, tokens):
        pointer, whole = Pointer(transcript.refs[position], ledger.recall_tool), text
        _, text = context.scale.fit(lambda chars: cut_text(whole, chars, pointer), tokens, len(whole))
    return said(transcript, position, text)


def _index(context: Context, ledger: Ledger, in_full: Collection[int], tokens: int) -> str:
    # An index of a few short messages would be larger than they were.
    tokens = min(tokens, sum(summary.tokens for summary in ledger.summaries) // 3)
    if not tokens:
        return ""
    return context.scale.fit(index(context.screened, ledger.hidden(context.transcript), in_full), tokens)[1]


def _plan(context: Context, tokens: int) -> list[str]:
    values = list(kept_state(context.screened, context.state, context.settings)) if tokens else []
    parts = []
    for key, text in values:
        _, shown = context.scale.fit(partial(shorten, text, pointer=Pointer()), tokens // len(values), len(text))
        parts.append(quoted("kept_state", shown, key=key))
    return parts


def _quoted_whole(context: Context, positions: Sequence[int], tokens: int) -> dict[int, str]:
    """Every pinned message, and the newest of the others that fit."""
    transcript, whole = context.screened, {}
    for position in reversed(positions):
        message = transcript.messages[position]
        labels = {"by": speaker(message), "ref": transcript.refs[position]}
        if is_pinned(context.transcript.messages[position]):
            whole[position] = quoted("pinned", plain(message), **labels)
        elif context.scale.guess(message) <= 2 * tokens:  # or it is not worth counting
            text = quoted("said", plain(message), **labels)
            size = context.scale.text(text)
            if size <= tokens:
                whole[position] = text
                tokens -= size
    return whole


def _whole_documents(context: Context, attached: Sequence[_Attached], tokens: int) -> dict[_Attached, str]:
    """The task's documents that fit. A specification is as much the task when it is attached as when it is pasted."""
    documents = {}
    for each in attached:
        text = context.describer.whole_text(each[1])
        if text and not context.scale.exceeds(text, tokens):
            documents[each] = _attachment(context, each, text)
            tokens -= context.scale.text(documents[each])
    return documents


def _attachments(context: Context, attached: Sequence[_Attached], tokens: int) -> Flow[list[str]]:
    """The newest attachments, each with an equal share of what the newer ones have left."""
    scale = context.scale
    newest = attached[::-1][: min(_MOST_ATTACHMENTS, tokens // _TOKENS_PER_ATTACHMENT)]
    parts: list[str] = []
    for each in newest:
        description = yield from context.describer.describe(each[1], ask_model=context.summarizer is not None)
        markup = scale.text(_attachment(context, each, " "))
        _, text = scale.fit(description, tokens // (len(newest) - len(parts)) - markup)
        parts.insert(0, _attachment(context, each, text))
        tokens -= scale.text(parts[0])
    return parts


def _attachment(context: Context, attached: _Attached, text: str) -> str:
    position, attachment = attached
    by, ref = speaker(context.screened.messages[position]), context.screened.refs[position]
    return quoted("attachment", text, name=attachment.label, by=by, ref=ref)
