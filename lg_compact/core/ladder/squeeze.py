"""The last step of a compaction: harder cuts of what is newest, when hiding everything older was not enough.

It tries ever smaller shares for the newest round and for memory, and takes the first that fits. An earlier task gives
way only when that fails, and the user's latest request only when it leaves no room for anything else.
"""

from collections.abc import Sequence

from langchain_core.messages import HumanMessage

from lg_compact.core.context import Context
from lg_compact.core.errors import ContextFitError
from lg_compact.core.events import warning
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Ledger
from lg_compact.core.history.messages import attachments_of
from lg_compact.core.history.pairing import paired
from lg_compact.core.history.pins import is_pinned
from lg_compact.core.ladder.caps import cut_together
from lg_compact.core.ladder.consolidation import consolidate
from lg_compact.core.ladder.hiding import hide
from lg_compact.core.ladder.writer import SummaryWriter
from lg_compact.core.memory.notes import with_notes
from lg_compact.core.memory.quotes import hidden_task
from lg_compact.core.view import shown

# The share of its budget that an earlier task may take, and the share of the room for the latest request.
_STAGES = ((1, 1), (0.5, 1), (0.2, 1), (0, 1), (0, 0.5), (0, 0.2))
# The shares of the remaining room to try for the newest round and memory. The rest is slack for wrong estimates.
_SHARES = (0.9, 0.7, 0.4, 0.1)
_NEWEST_ROUND_SHARE = 0.7
_MIN_BESIDE_REQUEST, _MAX_BESIDE_REQUEST = 0.1, 0.35
_MIN_TOKENS_PER_MESSAGE = 50  # a cut message that still shows more than its ref
_TOKENS_FOR_BARE_MEMORY = 80
_MIN_WIDE_ROUND = 10  # messages; trying every share on fewer is quick


def squeeze(writer: SummaryWriter, ledger: Ledger) -> Flow[Ledger]:
    """Cut the newest round and memory ever harder until the view fits, or raise `ContextFitError`.

    As last resorts it hides the newest round, and cuts the user's request with a warning. The writer must have no
    summarizer, since most attempts are discarded.
    """
    context = writer.context
    transcript, budget = context.transcript, context.budget
    request = [at for at in transcript.request() if not is_pinned(transcript.messages[at])]
    live = range(ledger.hidden(transcript).stop, len(transcript))
    newest = [at for at in live if at not in request and not is_pinned(transcript.messages[at])]
    task = context.guess(ledger, hidden_task(context, ledger.placed(transcript), live.start))
    least = _min_room_beside_request(context, ledger, newest)
    is_too_wide = _is_too_wide(context, ledger, newest)

    for task_share, request_share in _STAGES:
        base = (
            ledger if request_share == 1 else _cut_messages(context, ledger, request, int(request_share * budget.room))
        )
        spare = budget.room - context.guess(base, request) - min(task, int(task_share * budget.task))
        if spare < least:
            continue
        fitting = None
        if not is_too_wide:
            fitting = yield from _fit_beside_request(writer, base, newest, spare, task_share)
        if not fitting and (is_too_wide or not task_share) and newest and transcript.roles[newest[0]] != "user":
            fitting = yield from _with_round_hidden(writer, base, spare, task_share)
        if fitting:
            yield from _warn_of_withholding(context, ledger, fitting, request)
            return fitting
    raise ContextFitError(
        f"The request cannot be made to fit: at most {budget.limit:,} tokens can be sent, the system prompt and "
        f"tools take {budget.fixed:,}, and the {budget.room:,} that are left do not hold the newest messages and any "
        "pins even when cut. Shorten the system prompt, bind fewer tools or use a larger window."
    )


def _min_room_beside_request(context: Context, ledger: Ledger, newest: Sequence[int]) -> float:
    """Return the fewest tokens to keep for memory and the `newest` round, even if the user's request must be cut.

    It is 0 if `newest` is empty.
    """
    if not newest:
        return 0
    room = context.budget.room
    glimpses = min(2 * context.guess(ledger, newest), _MIN_TOKENS_PER_MESSAGE * len(newest))
    return min(max(_TOKENS_FOR_BARE_MEMORY + glimpses, _MIN_BESIDE_REQUEST * room), _MAX_BESIDE_REQUEST * room)


def _fit_beside_request(
    writer: SummaryWriter, ledger: Ledger, newest: Sequence[int], spare: int, task_share: float
) -> Flow[Ledger | None]:
    """Cut the `newest` round and memory to ever smaller shares of `spare` tokens, until the view fits.

    Return that ledger, or None if none fits. `task_share` scales the budget of the user's quoted words.
    """
    context = writer.context
    for share in _SHARES:
        for_newest = min(context.guess(ledger, newest), int(_NEWEST_ROUND_SHARE * share * spare))
        attempt = _cut_messages(context, ledger, newest, for_newest)
        attempt = yield from _shrink_memory(writer, attempt, int(share * spare) - for_newest, task_share)
        if context.tokens(attempt) <= context.budget.limit:
            return attempt
    return None


def _is_too_wide(context: Context, ledger: Ledger, newest: Sequence[int]) -> bool:
    """Return whether the newest round has so many calls that not even their refs fit.

    Always False for a round of under ten messages, or one that opens with a user message.
    """
    transcript = context.transcript
    if len(newest) < _MIN_WIDE_ROUND or transcript.roles[newest[0]] == "user":
        return False
    bare = _cut_messages(context, ledger, newest, 0)
    messages = paired([HumanMessage(""), *(shown(transcript, bare, position) for position in newest)])
    return context.sizer.count_request(messages) > context.budget.limit


def _with_round_hidden(writer: SummaryWriter, ledger: Ledger, spare: int, task_share: float) -> Flow[Ledger | None]:
    """Return a ledger that hides the newest round too, or None if even that does not fit."""
    context, transcript = writer.context, writer.context.transcript
    placed = yield from hide(writer, ledger.placed(transcript), len(transcript))
    attempt = yield from _shrink_memory(writer, ledger.with_summaries(placed), spare // 2, task_share)
    return attempt if context.tokens(attempt) <= context.budget.limit else None


def _cut_messages(context: Context, ledger: Ledger, positions: Sequence[int], tokens: int) -> Ledger:
    """Cut these messages to `tokens`: text first, and media only if they are still well over."""
    transcript = context.transcript
    if context.guess(ledger, positions) <= tokens:
        return ledger
    ledger = ledger.with_edits(cut_together(context, ledger, positions, tokens))
    excess = context.guess(ledger, positions) - 1.2 * tokens
    for position in positions:
        if excess > 0 and attachments_of(shown(transcript, ledger, position)):
            ref, before = transcript.refs[position], context.guess(ledger, [position])
            ledger = ledger.with_edits({ref: ledger.edit_of(ref).replace(no_media=True)})
            excess -= before - context.guess(ledger, [position])
    return ledger


def _shrink_memory(writer: SummaryWriter, ledger: Ledger, tokens: int, task_share: float) -> Flow[Ledger]:
    """Return the ledger with its log, state and notes shrunk to about `tokens`."""
    context, budget = writer.context, writer.context.budget
    share = min(1, tokens / max(1, budget.memory))
    placed = yield from consolidate(writer, ledger.placed(context.transcript), int(share * budget.summaries))
    placed = [
        (span, summary.replace(state=writer.condense_to(summary.state, int(share * budget.state))))
        for span, summary in placed
    ]
    return (yield from with_notes(context, ledger.with_summaries(placed), share=share, task_share=task_share))


def _warn_of_withholding(context: Context, before: Ledger, after: Ledger, request: Sequence[int]) -> Flow[None]:
    """Warn of each message of the user's request that has lost text or an attachment."""
    for position in request:
        ref = context.transcript.refs[position]
        old, new = before.edit_of(ref), after.edit_of(ref)
        what = "an attachment" if new.no_media else "part of the text"
        lost_media = new.no_media and not old.no_media
        lost_text = new.chars is not None and old.chars is None
        if lost_media or lost_text:
            message = f"The user's message {ref} does not fit in the window, so {what} is withheld from the model."
            yield from context.emit(warning("request_cut", message))
