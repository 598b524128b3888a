"""What to change when the provider disagrees with our count."""

from lg_compact.core.ladder.rules import without_reasoning
from lg_compact.engine.assembly import equip
from lg_compact.engine.call import Call
from lg_compact.engine.media import retire_refused_media
from lg_compact.providers.errors import Overflow

# With no figure to go by, four such steps reach a third of the size, and one costs little if the miss was narrow.
_SHRINK_AFTER_REFUSAL = 0.75


def meet_media_limit(call: Call, overflow: Overflow, *, own_model: bool) -> bool:
    """Retire media after a refusal for bytes or media. Returns whether there were any to blame."""
    if own_model:
        call.lessons.learn_media_limit(overflow)
    return retire_refused_media(call, overflow)


def shrink_limit(call: Call, overflow: Overflow, *, own_model: bool, stand_in: str = "") -> None:
    """Change what is believed until the refused request no longer seems to fit.

    Only a refusal for tokens, by our own model or by one that always stands in for it, outlasts this call.
    """
    counted, scale = call.tokens, call.context.scale
    is_about_tokens = overflow.kind in ("tokens", "allowance")
    call.adjustments.refused = True
    call.last_prompt = ()  # a summary on top of it might well be refused too
    if own_model and is_about_tokens:
        call.backend.learn(overflow)
        if overflow.prompt_tokens:
            scale.observe(call.view, overflow.prompt_tokens, certain=True)
    equip(call)
    if call.tokens > call.context.budget.limit:
        return
    fitting = min(1, (overflow.window or counted) / (overflow.prompt_tokens or counted))
    call.adjustments.ceiling = int(_SHRINK_AFTER_REFUSAL * fitting * call.tokens)
    if is_about_tokens and (own_model or stand_in):
        call.lessons.learn_ceiling(call.adjustments.ceiling, call.tokens, stand_in)
    equip(call)


def hide_reasoning(call: Call) -> bool:
    """Take all reasoning out of the view. Returns whether there was any."""
    before = call.ledger
    call.ledger = without_reasoning(call.transcript, before)
    return call.ledger is not before
