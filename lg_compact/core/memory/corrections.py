"""Replace an entry of the log with an operator's text.

A correction is kept beside the log, and the entry that it replaces is left blank. So no merge rewords it, and it is
still shown when that entry has long been merged into another.
"""

from lg_compact.core.errors import CompactionError
from lg_compact.core.history.ledger import Dependencies, Ledger, Placed, Summary
from lg_compact.core.history.messages import encodable
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.tokens.estimate import estimate_text

STATE = "state"

# Corrections are never shortened, so they must leave the conversation most of the prompt.
_MAX_SHARE_OF_PROMPT = 0.25


def corrected(transcript: Transcript, ledger: Ledger, ref: str, text: str) -> Ledger:
    """Return the ledger with `text` in place of the log entry or correction at `ref`, or of the state for `STATE`.

    `ref` must exist. An empty `text` withdraws a correction and leaves its entry blank. Raises `CompactionError` if the
    corrections would be too large.
    """
    text = encodable(text).replace("\0", "").strip()
    placed, corrections = ledger.placed(transcript), ledger.placed_corrections(transcript)
    _check_size(ledger, [text, *(old.text for span, old in corrections if transcript.span_ref(span) != ref)])
    # The model has not read this view, so no summary can be asked for on top of it.
    ledger = ledger.with_last_view_lost()
    if ref == STATE:
        *older, newest = (summary.replace(state="") for _, summary in placed)
        return ledger.replace(
            summaries=(*older, newest.replace(state=text, in_state=True), *ledger.summaries[len(placed) :])
        )

    def has_the_ref(entry: Placed) -> bool:
        """Return whether `ref` names this entry's span."""
        span, _ = entry
        return transcript.span_ref(span) == ref

    _, meant = next(filter(has_the_ref, [*placed, *corrections]))
    blank = meant.replace(text="", provisional=False, refused=False)
    summaries = [blank if summary is meant else summary for summary in ledger.summaries]
    kept = [entry[1] for entry in corrections if not has_the_ref(entry)]
    if text:
        fields = meant.model_dump(include={"first", "count", "hash", "tokens"})
        kept.append(Summary(**fields, text=text, author="operator", saw=Dependencies()))
    return ledger.replace(summaries=tuple(summaries), corrections=tuple(kept))


def _check_size(ledger: Ledger, texts: list[str]) -> None:
    """Raise `CompactionError` if these corrections would take over a quarter of the thread's prompt.

    Nothing is checked if the ledger records no call.
    """
    if not ledger.last_call:
        return
    tokens, allowed = estimate_text("\n".join(texts)), int(_MAX_SHARE_OF_PROMPT * ledger.last_call.usage.limit)
    if tokens > allowed:
        raise CompactionError(
            f"This thread's corrections would take about {tokens:,} tokens, and its window allows {allowed:,}. "
            "Shorten this one, or withdraw another by correcting it to an empty text."
        )
