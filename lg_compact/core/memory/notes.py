"""What code, not the summarizer, carries over from the hidden messages. It changes only at a compaction."""

from collections.abc import Collection, Sequence

from lg_compact.core.context import Context
from lg_compact.core.errors import ContextFitError
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Ledger, Notes
from lg_compact.core.history.messages import attachments_of, plain, speaker
from lg_compact.core.history.pins import is_pinned, is_protected
from lg_compact.core.memory.index import index
from lg_compact.core.memory.user_words import user_words
from lg_compact.core.quoting import quoted
from lg_compact.core.view import carried_request

_MOST_PINNED = 0.6
_MOST_ATTACHMENTS = 20
_TOKENS_PER_ATTACHMENT = 60


def check_pins(context: Context) -> None:
    """Refuse pins that would leave the conversation no room."""
    texts = [*context.settings.pins, *map(plain, filter(is_pinned, context.transcript.messages))]
    allowed = int(_MOST_PINNED * context.budget.room)
    if context.scale.exceeds(text := "\n".join(texts), allowed):
        raise ContextFitError(
            f"The pins take {context.scale.text(text):,} tokens, and at most {allowed:,} can be pinned in a window of "
            f"{context.budget.window:,}. Unpin or shorten some, or use a larger window."
        )


def with_notes(context: Context, ledger: Ledger, keep: Collection[int] = (), share: float = 1) -> Flow[Ledger]:
    """The ledger with notes for what it now hides, each part within `share` of its budget."""
    transcript, budget, scale = context.transcript, context.budget, context.scale
    if not (hidden := ledger.hidden(transcript)):
        return ledger.but(notes=Notes())
    request = carried_request(transcript, hidden)
    gone = [position for position in hidden if position not in request]
    keep = {*keep, *(transcript.positions[ref] for ref in ledger.notes.kept if ref in transcript.positions)}
    wanted = [at for at in gone if at in keep or is_protected(transcript, at, context.settings.exempt_tools)]
    whole = _quoted_whole(context, wanted, int(share * budget.kept))
    if share == 1 and len(whole) < len(wanted):
        message = f"Exempt or kept messages outgrew their {budget.kept:,} tokens, so the oldest have left the view."
        ledger = yield from context.warn_once(ledger, "not_kept", message)
    said = [at for at in gone if transcript.roles[at] in ("user", "system") and at not in whole]
    parts = [*whole.values()]
    if said and (tokens := int(share * budget.user_words)):
        parts.append(scale.fit(user_words(transcript, said), tokens)[1])
    parts += yield from _attachments(context, gone, int(share * budget.attachments))
    if tokens := int(share * budget.index):
        # An index of a few short messages would be larger than they were.
        originals = sum(summary.tokens for summary in ledger.summaries)
        parts.append(scale.fit(index(transcript, hidden), min(tokens, originals // 3))[1])
    kept = tuple(transcript.refs[at] for at in hidden if at in keep and (at in whole or at in request))
    return ledger.but(notes=Notes(covers=transcript.span_hash(hidden), text="\n".join(filter(None, parts)), kept=kept))


def _quoted_whole(context: Context, positions: Sequence[int], tokens: int) -> dict[int, str]:
    """Every pinned message, and the newest of the others that fit."""
    transcript, whole = context.transcript, {}
    for position in reversed(positions):
        message = transcript.messages[position]
        if not is_pinned(message) and context.scale.guess(message) > 2 * tokens:
            continue
        tag = "pinned" if is_pinned(message) else "said"
        text = quoted(tag, plain(message), by=speaker(message), ref=transcript.refs[position])
        if not is_pinned(message):
            if (size := context.scale.text(text)) > tokens:
                continue
            tokens -= size
        whole[position] = text
    return dict(reversed(whole.items()))


def _attachments(context: Context, positions: Sequence[int], tokens: int) -> Flow[list[str]]:
    transcript = context.transcript
    found = [(at, attachment) for at in positions for attachment in attachments_of(transcript.messages[at])]
    found = found[::-1][: min(_MOST_ATTACHMENTS, tokens // _TOKENS_PER_ATTACHMENT)]
    parts: list[str] = []
    for remaining, (position, attachment) in zip(range(len(found), 0, -1), found, strict=True):
        description = yield from context.describer.describe(attachment, ask_model=context.summarizer is not None)
        labels = {
            "name": attachment.label,
            "by": speaker(transcript.messages[position]),
            "ref": transcript.refs[position],
        }
        markup = context.scale.text(quoted("attachment", " ", **labels))
        parts.insert(0, quoted("attachment", context.scale.fit(description, tokens // remaining - markup)[1], **labels))
        tokens -= context.scale.text(parts[0])
    return parts
