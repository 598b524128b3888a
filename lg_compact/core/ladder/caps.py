"""The first rung: anything oversized is cut as it arrives, before the model has seen it.

The cut is stored in characters, so that a counter that recalibrates cannot move it later.
"""

from collections.abc import Sequence

from lg_compact.core.context import Context
from lg_compact.core.cutting.cuts import Pointer, share_out
from lg_compact.core.cutting.edits import edited
from lg_compact.core.history.ledger import Edit, Ledger
from lg_compact.core.history.messages import plain, reasoning_of
from lg_compact.core.history.pins import is_protected
from lg_compact.core.view import shown


def cap_oversized(context: Context, ledger: Ledger, start: int) -> Ledger:
    """Cap the rounds from `start` on. The current request is cut only when nothing else will do."""
    transcript, budget = context.transcript, context.budget
    request = transcript.request()
    edits: dict[str, Edit] = {}
    for positions in transcript.rounds(transcript.round_start(start), len(transcript)):
        free = [
            position
            for position in positions
            if position >= start
            and position not in request
            and not is_protected(transcript, position, context.settings.exempt_tools)
        ]
        results = [position for position in free if transcript.roles[position] == "tool"]
        if context.settings.max_tool_result_tokens:
            edits |= cut_together(context, ledger, results, budget.round, each=budget.result)
        for position in free:
            if transcript.roles[position] in ("user", "assistant"):
                edits |= cut_together(context, ledger, [position], budget.message)
    return ledger.with_edits(edits)


def cut_together(
    context: Context, ledger: Ledger, positions: Sequence[int], total: int, each: int | None = None
) -> dict[str, Edit]:
    """The edits that bring these messages within `total` tokens together, the largest giving way first."""
    transcript = context.transcript
    each = total if each is None else min(each, total)
    texts = {position: plain(shown(transcript, ledger, position)) for position in positions}
    if len(texts) > 1 and context.scale.exceeds("\n".join(texts.values()), total):
        sizes = [each if context.scale.exceeds(text, each) else context.scale.text(text) for text in texts.values()]
        each = share_out(total, sizes) if sum(sizes) > total else each
    edits = {}
    for position, text in texts.items():
        ref = transcript.refs[position]
        edit = ledger.edit_of(ref)
        if context.scale.exceeds(reasoning_of(transcript.messages[position]), each):
            edits[ref] = edit = edit.but(no_reasoning=True)
        if context.scale.exceeds(text, each):
            edits[ref] = _cut(
                context, position, edit.but(recalled=""), Pointer(ref, ledger.recall_tool), each, len(text)
            )
    return edits


def _cut(context: Context, position: int, edit: Edit, pointer: Pointer, tokens: int, longest: int) -> Edit:
    def render(chars: int) -> str:
        return plain(edited(context.transcript.messages[position], edit.but(chars=chars), pointer))

    return edit.but(chars=context.scale.fit(render, tokens, longest)[0])
