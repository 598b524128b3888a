"""How large a prompt may be, and how it is measured."""

from dataclasses import dataclass
from typing import Self

from lg_compact.core.errors import ContextFitError
from lg_compact.core.history.ledger import Ledger
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.settings import Settings
from lg_compact.core.tokens.budget import reply_reserve
from lg_compact.core.tokens.scale import Scale
from lg_compact.engine.request import Request
from lg_compact.models.lessons import Lessons

_SAFE_SHARE_OF_AN_ESTIMATE = 0.96
_LEAST_ROOM = 64


@dataclass
class Adjustments:
    """What one call has found out about its own request."""

    overhead: int = 0
    """Tokens that are added to the request after it leaves us."""
    ceiling: int | None = None
    """A size below one that was refused."""

    @classmethod
    def after(cls, stored: Ledger, lessons: Lessons) -> Self:
        """As the thread's last call left them."""
        last = stored.last_call
        return cls(overhead=last.overhead if last and last.usage.model == lessons.backend.name else 0)


@dataclass(frozen=True)
class Limits:
    scale: Scale
    window: int
    prompt: int
    """The largest prompt that may be sent."""
    fixed: int
    """System prompt and tool schemas."""


def limits_of(
    settings: Settings, request: Request, transcript: Transcript, lessons: Lessons, adjustments: Adjustments
) -> Limits:
    scale = Scale(lessons.counter, request.system, request.tools, adjustments.overhead)
    window = lessons.window()
    reserve = reply_reserve(settings, window.tokens, lessons.backend.reply_tokens)
    if window.input_only and settings.reply_tokens is None:
        reserve = 0
    limit = int((window.tokens - reserve) * (1 if scale.counter.exact else _SAFE_SHARE_OF_AN_ESTIMATE))
    limit = min(limit, adjustments.ceiling or limit)
    fixed = scale.fixed(transcript.messages[: transcript.start])
    if fixed + _LEAST_ROOM > limit:
        raise ContextFitError(
            f"The system prompt and {len(scale.tools)} tool schemas take {fixed:,} tokens, and a window of "
            f"{window.tokens:,} with {reserve:,} reserved for the reply allows a prompt of {limit:,}. "
            "Shorten the system prompt, bind fewer tools or use a larger window."
        )
    return Limits(scale, window.tokens, limit, fixed)
