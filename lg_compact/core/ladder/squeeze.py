"""The last rung: harder cuts of what is newest, when hiding everything older was not enough.

The current request gives way only when it leaves no room for anything else.
"""

from collections.abc import Sequence

from lg_compact.core.context import Context
from lg_compact.core.errors import ContextFitError
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Ledger
from lg_compact.core.history.messages import attachments_of
from lg_compact.core.history.pins import is_pinned
from lg_compact.core.ladder.caps import cut_together
from lg_compact.core.ladder.consolidation import consolidate
from lg_compact.core.ladder.hiding import hide
from lg_compact.core.ladder.writer import SummaryWriter
from lg_compact.core.memory.notes import with_notes

_LEAST_BESIDE_REQUEST, _MOST_BESIDE_REQUEST = 0.1, 0.35
_TOKENS_FOR_A_GLIMPSE = 50  # a cut message that still shows more than its ref
_TOKENS_FOR_BARE_MEMORY = 80


def squeeze(writer: SummaryWriter, ledger: Ledger) -> Flow[Ledger]:
    """A ledger whose view fits. The scribe must have no summarizer: attempts are many, and most are discarded."""
    context = writer.context
    transcript, room = context.transcript, context.budget.room
    request = [at for at in transcript.request() if not is_pinned(transcript.messages[at])]
    live = range(ledger.hidden(transcript).stop, len(transcript))
    newest = [at for at in live if at not in request and not is_pinned(transcript.messages[at])]
    needed = _TOKENS_FOR_BARE_MEMORY + min(2 * context.guess(ledger, newest), _TOKENS_FOR_A_GLIMPSE * len(newest))
    least = min(max(needed, _LEAST_BESIDE_REQUEST * room), _MOST_BESIDE_REQUEST * room) if newest else 0
    for request_share in (1, 0.5, 0.2):
        base = ledger if request_share == 1 else _cut(context, ledger, request, int(request_share * room))
        spare = room - context.guess(base, request)
        if spare < least:
            continue
        for share in (0.9, 0.7, 0.4, 0.1):
            for_newest = min(context.guess(base, newest), int(0.7 * share * spare))
            attempt = _cut(context, base, newest, for_newest)
            attempt = yield from _with_memory_in(writer, attempt, int(share * spare) - for_newest)
            if context.tokens(attempt) <= context.budget.limit:
                return attempt
        if live and transcript.roles[live.start] != "user":
            # A round of so many calls that not even their refs fit.
            placed = yield from hide(writer, base, base.placed(transcript), len(transcript))
            attempt = yield from _with_memory_in(writer, base.with_summaries(placed), spare // 2)
            if context.tokens(attempt) <= context.budget.limit:
                return attempt
    raise ContextFitError(
        f"The request cannot be made to fit: at most {context.budget.limit:,} tokens can be sent, the system "
        f"prompt and tools take {context.budget.fixed:,}, and the {room:,} that are left do not hold the newest "
        "messages and any pins even when cut. Shorten the system prompt, bind fewer tools or use a larger window."
    )


def _cut(context: Context, ledger: Ledger, positions: Sequence[int], tokens: int) -> Ledger:
    transcript = context.transcript
    if context.guess(ledger, positions) <= tokens:
        return ledger
    ledger = ledger.with_edits(cut_together(context, ledger, positions, tokens))
    for position in positions:
        if attachments_of(transcript.messages[position]) and context.guess(ledger, positions) > 1.2 * tokens:
            ref = transcript.refs[position]
            ledger = ledger.with_edits({ref: ledger.edit_of(ref).but(no_media=True)})
    return ledger


def _with_memory_in(writer: SummaryWriter, ledger: Ledger, tokens: int) -> Flow[Ledger]:
    budget = writer.context.budget
    share = min(1, tokens / max(1, budget.summaries + budget.index + budget.user_words))
    placed = yield from consolidate(writer, ledger.placed(writer.context.transcript), int(share * budget.summaries))
    return (yield from with_notes(writer.context, ledger.with_summaries(placed), share=share))
