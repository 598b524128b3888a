"""What to change when the provider disagrees with our count."""

from lg_compact.core.ladder.rules import without_reasoning
from lg_compact.engine.assembly import equip
from lg_compact.engine.call import Call
from lg_compact.models.errors import Overflow

_SHRINK_AFTER_REFUSAL = 0.75


def learn_overhead(call: Call, tokens: int) -> None:
    """The request is this much larger than it looks from here."""
    call.adjustments.overhead = tokens
    equip(call)


def note_overhead(call: Call, tokens: int) -> None:
    """Tell the next call how much was added to this one."""
    if last := call.ledger.last_call:
        call.ledger = call.ledger.but(last_call=last.but(overhead=tokens))


def learn_overflow(call: Call, overflow: Overflow, *, own_model: bool) -> None:
    """Change what is believed until the refused request no longer seems to fit."""
    counted, scale = call.tokens, call.context.scale
    if own_model:
        call.backend.learn(overflow)
        if overflow.prompt_tokens:
            reported = overflow.prompt_tokens - call.adjustments.overhead
            scale.counter.observe([*scale.system, *call.view], scale.tools, reported)
    equip(call)
    if call.tokens <= call.context.budget.limit:
        fitting = min(1, (overflow.window or counted) / (overflow.prompt_tokens or counted))
        call.adjustments.ceiling = int(_SHRINK_AFTER_REFUSAL * fitting * call.tokens)
        equip(call)


def hide_reasoning(call: Call) -> bool:
    """Take all reasoning out of the view. Returns whether there was any."""
    before = call.ledger
    call.ledger = without_reasoning(call.transcript, before)
    return call.ledger is not before
