"""Write the notes: the part of memory that code, not the summarizer, carries over from the hidden messages.

Notes are written at a compaction and then stay as they are, so that the view's prefix does. The user's words come
last, where they lead up to the request that follows the memory.
"""

from collections.abc import Collection, Sequence
from functools import partial

from langchain_core.messages import HumanMessage

from lg_compact.core.context import Context
from lg_compact.core.cutting.cuts import Pointer
from lg_compact.core.cutting.shortening import shorten
from lg_compact.core.errors import ContextFitError
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Dependencies, Ledger, Notes
from lg_compact.core.history.messages import Attachment, attachments_of, plain, speaker
from lg_compact.core.history.pins import is_pinned, is_protected
from lg_compact.core.memory.index import index
from lg_compact.core.memory.plan import kept_state
from lg_compact.core.memory.quotes import Dialogue
from lg_compact.core.memory.working_set import working_set
from lg_compact.core.pictures import pictures_in
from lg_compact.core.quoting import quoted
from lg_compact.core.view import carried_request

# Pins are never shortened, so they must leave the conversation a good part of the room.
_MAX_PINNED_SHARE = 0.6
_MAX_ATTACHMENTS = 20
_TOKENS_PER_ATTACHMENT = 60
_MAX_MESSAGES_WITH_PICTURES = 3

_Attached = tuple[int, Attachment]
"""An attachment with the position of its message."""


def check_pins(context: Context) -> None:
    """Raise `ContextFitError` if the pins would take over 60% of the conversation's room."""
    transcript = context.transcript
    text = "\n".join([*context.settings.pins, *(plain(transcript.messages[at]) for at in transcript.pinned)])
    allowed = int(_MAX_PINNED_SHARE * context.budget.room)
    if context.sizer.exceeds(text, allowed):
        raise ContextFitError(
            f"The pins take {context.sizer.count_text(text):,} tokens, and at most {allowed:,} can be pinned in a "
            f"window of {context.budget.window:,}. Unpin or shorten some, or use a larger window."
        )


def are_stale(context: Context, ledger: Ledger) -> bool:
    """Return whether the notes must be written again, because the hidden messages or their pins have changed.

    A change to a later message that the notes drew on counts too. Always False if nothing is hidden.
    """
    transcript, notes = context.transcript, ledger.notes
    hidden = ledger.hidden(transcript)
    if not hidden:
        return False
    if notes.covers != transcript.span_hash(hidden):
        return True
    pinned = tuple(transcript.refs[at] for at in transcript.pinned if at in hidden)
    return pinned != notes.pinned or not notes.saw.holds(transcript, hidden.stop)


def with_notes(
    context: Context, ledger: Ledger, keep: Collection[int] = (), share: float = 1, task_share: float = 1
) -> Flow[Ledger]:
    """Return the ledger with notes for what it now hides. It may warn, and call a model to describe attachments.

    `keep` holds the positions that a strategy wants quoted whole. `task_share` scales the budget of the user's words,
    and `share` the budgets of all other parts. The open task's hidden pictures are attached again.
    """
    transcript, budget = context.transcript, context.budget
    hidden = ledger.hidden(transcript)
    if not hidden:
        return ledger.replace(notes=Notes())
    request = carried_request(transcript, hidden)
    gone = [position for position in hidden if position not in request]

    keep = {*keep, *(transcript.positions[ref] for ref in ledger.notes.kept if ref in transcript.positions)}
    wanted = [at for at in gone if at in keep or is_protected(transcript, at, context.settings.exempt_tools)]
    whole = _quote_whole(context, wanted, int(share * budget.kept))
    if share == 1 and len(whole) < len(wanted):
        message = f"Exempt or kept messages outgrew their {budget.kept:,} tokens, so the oldest have left the view."
        ledger = yield from context.warn_once(ledger, "not_kept", message)

    dialogue = Dialogue(context, ledger, set(gone) - whole.keys())
    spare = dialogue.quote_user(int(task_share * budget.task))
    dialogue.quote_replies(int(min(task_share, 2 * share) * budget.reply))
    unquoted = set(gone) - whole.keys() - dialogue.quotes.keys()

    attached = [(at, attachment) for at in gone for attachment in attachments_of(context.memory_source.messages[at])]
    documents = _quote_documents(context, [each for each in attached if each[0] in dialogue.quotes], spare)
    ledger, pictured = _with_task_pictures(context, ledger, dialogue, min(spare, int(share * budget.room) // 4))
    shown_again = [(at, attachment) for at, attachment in attached if at in pictured and attachment.kind == "image"]
    described = [each for each in attached if each not in documents and each not in shown_again]
    beside_whole = int(share * budget.kept) - sum(map(context.sizer.count_text, whole.values()))

    parts = [_index_element(context, ledger, [*request, *whole, *dialogue.quotes], int(share * budget.index))]
    parts += yield from _describe_attachments(context, described, int(share * budget.attachments))
    parts += documents.values()
    parts += working_set(context, ledger, unquoted, beside_whole)
    parts += _kept_state_elements(context, int(max(share, task_share) * budget.plan))
    parts += dialogue.lines(whole)
    notes = Notes(
        covers=transcript.span_hash(hidden),
        text="\n".join(filter(None, parts)),
        kept=tuple(transcript.refs[at] for at in hidden if at in keep and (at in whole or at in request)),
        pinned=tuple(transcript.refs[at] for at in transcript.pinned if at in hidden),
        saw=Dependencies.of_all(transcript, hidden.stop, len(transcript)),
    )
    return ledger.replace(notes=notes)


def _with_task_pictures(context: Context, ledger: Ledger, dialogue: Dialogue, tokens: int) -> tuple[Ledger, list[int]]:
    """Attach the open task's hidden pictures to the user turn that follows memory. Also return their positions.

    It takes those of up to three messages, within `tokens`, and none if pictures cannot be shown in that turn.
    """
    transcript = context.transcript
    hidden = ledger.hidden(transcript)
    request = carried_request(transcript, hidden)
    bearer = request[-1] if request else hidden.stop
    if not context.can_show_pictures or transcript.roles[bearer : bearer + 1] != ["user"]:
        return ledger, []
    positions: list[int] = []
    for position in dialogue.recent:
        pictures = pictures_in(transcript.messages[position]) if position in dialogue.quotes else []
        size = context.sizer.estimate(HumanMessage(pictures)) if pictures else 0
        if 0 < size <= tokens and len(positions) < _MAX_MESSAGES_WITH_PICTURES:
            positions.append(position)
            tokens -= size
    edit = ledger.edit_of(transcript.refs[bearer])
    positions = [] if edit.no_media else sorted(positions)
    edit = edit.replace(pictures=tuple(transcript.refs[at] for at in positions))
    return ledger.with_edits({transcript.refs[bearer]: edit}), positions


def _index_element(context: Context, ledger: Ledger, in_full: Collection[int], tokens: int) -> str:
    """Write the `<index>` of the hidden tool calls in about `tokens`. Ids in the messages at `in_full` are left out.

    Unless the user set `index_tokens`, room that the log leaves can double `tokens`. It never takes over a third of the
    hidden messages' size, and is "" if nothing fits.
    """
    if "index_tokens" not in context.settings.model_fields_set:
        # Early in a thread the log leaves room, and the ids of a short support call are worth it.
        log = context.sizer.count_text("\n".join(summary.text for summary in ledger.summaries))
        tokens += min(tokens, max(0, context.budget.summaries - log) // 2)
    # An index of a few short messages would be larger than they were.
    tokens = min(tokens, sum(summary.tokens for summary in ledger.summaries) // 3)
    if not tokens:
        return ""
    return context.sizer.fit(index(context.memory_source, ledger.hidden(context.transcript), in_full), tokens)[1]


def _kept_state_elements(context: Context, tokens: int) -> list[str]:
    """Write a `<kept_state>` element for each key in `keep_state` that has a value, within `tokens` together."""
    values = list(kept_state(context.memory_source, context.state, context.settings)) if tokens else []
    parts = []
    for key, text in values:
        _, shown = context.sizer.fit(partial(shorten, text, pointer=Pointer()), tokens // len(values), len(text))
        parts.append(quoted("kept_state", shown, key=key))
    return parts


def _quote_whole(context: Context, positions: Sequence[int], tokens: int) -> dict[int, str]:
    """Quote each pinned message at `positions`, and the newest others that fit in `tokens`. Return them by position."""
    transcript, whole = context.memory_source, {}
    for position in reversed(positions):
        message = transcript.messages[position]
        labels = {"by": speaker(message), "ref": transcript.refs[position]}
        if is_pinned(context.transcript.messages[position]):
            whole[position] = quoted("pinned", plain(message), **labels)
        elif context.sizer.estimate(message) <= 2 * tokens:  # or it is not worth counting
            text = quoted("said", plain(message), **labels)
            size = context.sizer.count_text(text)
            if size <= tokens:
                whole[position] = text
                tokens -= size
    return whole


def _quote_documents(context: Context, attached: Sequence[_Attached], tokens: int) -> dict[_Attached, str]:
    """Quote in full the attached documents that fit in `tokens`. An attached specification is part of the task."""
    documents = {}
    for each in attached:
        text = context.describer.whole_text(each[1])
        if text and not context.sizer.exceeds(text, tokens):
            documents[each] = _attachment_element(context, each, text)
            tokens -= context.sizer.count_text(documents[each])
    return documents


def _describe_attachments(context: Context, attached: Sequence[_Attached], tokens: int) -> Flow[list[str]]:
    """Describe the newest attachments within `tokens`, each with an equal share of what the newer ones have left.

    It may call a model for them, if the context has a summarizer.
    """
    sizer = context.sizer
    newest = attached[::-1][: min(_MAX_ATTACHMENTS, tokens // _TOKENS_PER_ATTACHMENT)]
    parts: list[str] = []
    for each in newest:
        description = yield from context.describer.describe(each[1], ask_model=context.summarizer is not None)
        markup = sizer.count_text(_attachment_element(context, each, " "))
        _, text = sizer.fit(description, tokens // (len(newest) - len(parts)) - markup)
        parts.insert(0, _attachment_element(context, each, text))
        tokens -= sizer.count_text(parts[0])
    return parts


def _attachment_element(context: Context, attached: _Attached, text: str) -> str:
    """Wrap an attachment's text in an `<attachment>` element that gives its name, sender and ref."""
    position, attachment = attached
    by, ref = speaker(context.memory_source.messages[position]), context.memory_source.refs[position]
    return quoted("attachment", text, name=attachment.label, by=by, ref=ref)
