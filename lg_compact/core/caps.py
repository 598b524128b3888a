"""The first rung: anything oversized is cut as it arrives, before the model has seen it.

The cut is stored in characters, so that a counter that recalibrates cannot move it later.
"""

from collections.abc import Sequence

from lg_compact.core.cuts import Pointer, share_out
from lg_compact.core.edits import edited
from lg_compact.core.ledger import Edit, Ledger
from lg_compact.core.messages import plain, reasoning_of
from lg_compact.core.pins import is_protected
from lg_compact.core.step import Step
from lg_compact.core.view import shown


def cap_oversized(step: Step, ledger: Ledger, start: int) -> Ledger:
    """Cap the rounds from `start` on. The current request is cut only when nothing else will do."""
    transcript, budget = step.transcript, step.budget
    request = transcript.request()
    edits: dict[str, Edit] = {}
    for positions in transcript.rounds(transcript.round_start(start), len(transcript)):
        free = [
            position
            for position in positions
            if position >= start
            and position not in request
            and not is_protected(transcript, position, step.settings.exempt_tools)
        ]
        results = [position for position in free if transcript.roles[position] == "tool"]
        if step.settings.max_tool_result_tokens:
            edits |= cut_together(step, ledger, results, budget.round, each=budget.result)
        for position in free:
            if transcript.roles[position] in ("user", "assistant"):
                edits |= cut_together(step, ledger, [position], budget.message)
    return ledger.with_edits(edits)


def cut_together(
    step: Step, ledger: Ledger, positions: Sequence[int], total: int, each: int | None = None
) -> dict[str, Edit]:
    """The edits that bring these messages within `total` tokens together, the largest giving way first."""
    transcript = step.transcript
    each = total if each is None else min(each, total)
    texts = {position: plain(shown(transcript, ledger, position)) for position in positions}
    if len(texts) > 1 and step.scale.exceeds("\n".join(texts.values()), total):
        sizes = [each if step.scale.exceeds(text, each) else step.scale.text(text) for text in texts.values()]
        each = share_out(total, sizes) if sum(sizes) > total else each
    edits = {}
    for position, text in texts.items():
        ref = transcript.refs[position]
        edit = ledger.edit_of(ref)
        if step.scale.exceeds(reasoning_of(transcript.messages[position]), each):
            edits[ref] = edit = edit.but(no_reasoning=True)
        if step.scale.exceeds(text, each):
            edits[ref] = _cut(step, position, edit.but(recalled=""), Pointer(ref, ledger.recall_tool), each, len(text))
    return edits


def _cut(step: Step, position: int, edit: Edit, pointer: Pointer, tokens: int, longest: int) -> Edit:
    def render(chars: int) -> str:
        return plain(edited(step.transcript.messages[position], edit.but(chars=chars), pointer))

    return edit.but(chars=step.scale.fit(render, tokens, longest)[0])
