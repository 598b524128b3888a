"""Shrinks messages by rules that need no model."""

from collections.abc import Iterable, Iterator

from lg_compact.core.context import Context
from lg_compact.core.cutting.cuts import Pointer
from lg_compact.core.cutting.edits import edited
from lg_compact.core.history.ledger import Edit, Ledger
from lg_compact.core.history.messages import blocks_of, is_reasoning
from lg_compact.core.history.pins import is_protected
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.tokens.estimate import estimate_message
from lg_compact.core.view import shown


def tidy(context: Context, ledger: Ledger, older: range) -> Ledger:
    """Shrink each message in `older` by the rule that saves most, such as removing a repeat or terminal noise.

    It returns a ledger with those edits. The user's request and pinned or exempt messages are spared.
    """
    transcript = context.transcript
    newest_copy: dict[str, str] = {}
    for position in range(older.start, len(transcript)):
        ref, content = transcript.refs[position], transcript.messages[position].content
        if transcript.roles[position] == "tool" and isinstance(content, str) and ledger.edit_of(ref).rule != "mask":
            newest_copy[content] = ref

    def candidate_edits(position: int) -> Iterator[Edit]:
        """Yield each edit that a rule could make to the message at this position."""
        ref, content = transcript.refs[position], transcript.messages[position].content
        edit = ledger.edit_of(ref)
        if transcript.roles[position] == "assistant":
            yield edit.replace(no_reasoning=True)
        elif transcript.roles[position] == "user":
            yield edit.replace(recalled="")
        elif transcript.roles[position] == "tool":
            if isinstance(content, str) and newest_copy.get(content, ref) != ref:
                yield Edit(rule="repeat", same_as=newest_copy[content])
            yield edit.replace(rule="distil")
            yield edit.replace(rule="clean")

    request = transcript.request()
    return _apply_smallest_edits(context, ledger, ((at, candidate_edits(at)) for at in older if at not in request))


def mask(context: Context, ledger: Ledger, positions: Iterable[int]) -> Ledger:
    """Return the ledger with edits that show these tool results as only their refs, where that saves a tenth.

    Pinned and exempt results are spared, and so are messages that are not results.
    """
    results = (position for position in positions if context.transcript.roles[position] == "tool")
    return _apply_smallest_edits(context, ledger, ((position, [Edit(rule="mask")]) for position in results))


def _apply_smallest_edits(context: Context, ledger: Ledger, candidates: Iterable[tuple[int, Iterable[Edit]]]) -> Ledger:
    """Give each unprotected message the candidate edit that makes it smallest, if that saves a tenth or more."""
    transcript, chosen = context.transcript, {}
    for position, edits in candidates:
        if is_protected(transcript, position, context.settings.exempt_tools):
            continue
        ref = transcript.refs[position]
        # A gain of a few tokens is not worth an entry in the ledger.
        best = 0.9 * estimate_message(shown(transcript, ledger, position))
        for edit in edits:
            size = estimate_message(edited(transcript.messages[position], edit, Pointer(ref, ledger.recall_tool)))
            if size < best:
                best, chosen[ref] = size, edit
    return ledger.with_edits(chosen)


def without_reasoning(transcript: Transcript, ledger: Ledger) -> Ledger:
    """Return the ledger with edits that hide the reasoning of every message in view.

    Signed reasoning goes stale when anything before it changes.
    """
    in_view = range(ledger.hidden(transcript).stop, len(transcript))
    refs = [transcript.refs[at] for at in in_view if any(map(is_reasoning, blocks_of(transcript.messages[at])))]
    return ledger.with_edits({ref: ledger.edit_of(ref).replace(no_reasoning=True) for ref in refs})
