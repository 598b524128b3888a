"""What code, not the summarizer, carries over from the hidden messages. It changes only at a compaction."""

from collections.abc import Collection, Sequence

from lg_compact.core.errors import ContextFitError
from lg_compact.core.flow import Flow
from lg_compact.core.index import index
from lg_compact.core.ledger import Ledger, Notes
from lg_compact.core.messages import attachments_of, plain, speaker
from lg_compact.core.pins import is_pinned, is_protected
from lg_compact.core.quoting import quoted
from lg_compact.core.step import Step
from lg_compact.core.user_words import user_words
from lg_compact.core.view import carried_request

_MOST_PINNED = 0.6
_MOST_ATTACHMENTS = 20
_TOKENS_PER_ATTACHMENT = 60


def check_pins(step: Step) -> None:
    """Refuse pins that would leave the conversation no room."""
    texts = [*step.settings.pins, *map(plain, filter(is_pinned, step.transcript.messages))]
    allowed = int(_MOST_PINNED * step.budget.room)
    if step.scale.exceeds(text := "\n".join(texts), allowed):
        raise ContextFitError(
            f"The pins take {step.scale.text(text):,} tokens, and at most {allowed:,} can be pinned in a window of "
            f"{step.budget.window:,}. Unpin or shorten some, or use a larger window."
        )


def with_notes(step: Step, ledger: Ledger, keep: Collection[int] = (), share: float = 1) -> Flow[Ledger]:
    """The ledger with notes for what it now hides, each part within `share` of its budget."""
    transcript, budget, scale = step.transcript, step.budget, step.scale
    if not (hidden := ledger.hidden(transcript)):
        return ledger.but(notes=Notes())
    request = carried_request(transcript, hidden)
    gone = [position for position in hidden if position not in request]
    keep = {*keep, *(transcript.positions[ref] for ref in ledger.notes.kept if ref in transcript.positions)}
    wanted = [at for at in gone if at in keep or is_protected(transcript, at, step.settings.exempt_tools)]
    whole = _quoted_whole(step, wanted, int(share * budget.kept))
    if share == 1 and len(whole) < len(wanted):
        message = f"Exempt or kept messages outgrew their {budget.kept:,} tokens, so the oldest have left the view."
        ledger = yield from step.warn_once(ledger, "not_kept", message)
    said = [at for at in gone if transcript.roles[at] in ("user", "system") and at not in whole]
    parts = [*whole.values()]
    if said and (tokens := int(share * budget.user_words)):
        parts.append(scale.fit(user_words(transcript, said), tokens)[1])
    parts += yield from _attachments(step, gone, int(share * budget.attachments))
    if tokens := int(share * budget.index):
        # An index of a few short messages would be larger than they were.
        originals = sum(summary.tokens for summary in ledger.summaries)
        parts.append(scale.fit(index(transcript, hidden), min(tokens, originals // 3))[1])
    kept = tuple(transcript.refs[at] for at in hidden if at in keep and (at in whole or at in request))
    return ledger.but(notes=Notes(covers=transcript.span_hash(hidden), text="\n".join(filter(None, parts)), kept=kept))


def _quoted_whole(step: Step, positions: Sequence[int], tokens: int) -> dict[int, str]:
    """Every pinned message, and the newest of the others that fit."""
    transcript, whole = step.transcript, {}
    for position in reversed(positions):
        message = transcript.messages[position]
        if not is_pinned(message) and step.scale.guess(message) > 2 * tokens:
            continue
        tag = "pinned" if is_pinned(message) else "said"
        text = quoted(tag, plain(message), by=speaker(message), ref=transcript.refs[position])
        if not is_pinned(message):
            if (size := step.scale.text(text)) > tokens:
                continue
            tokens -= size
        whole[position] = text
    return dict(reversed(whole.items()))


def _attachments(step: Step, positions: Sequence[int], tokens: int) -> Flow[list[str]]:
    transcript = step.transcript
    found = [(at, attachment) for at in positions for attachment in attachments_of(transcript.messages[at])]
    found = found[::-1][: min(_MOST_ATTACHMENTS, tokens // _TOKENS_PER_ATTACHMENT)]
    parts: list[str] = []
    for remaining, (position, attachment) in zip(range(len(found), 0, -1), found, strict=True):
        description = yield from step.describer.describe(attachment, ask_model=step.summarizer is not None)
        labels = {
            "name": attachment.label,
            "by": speaker(transcript.messages[position]),
            "ref": transcript.refs[position],
        }
        markup = step.scale.text(quoted("attachment", " ", **labels))
        parts.insert(0, quoted("attachment", step.scale.fit(description, tokens // remaining - markup)[1], **labels))
        tokens -= step.scale.text(parts[0])
    return parts
