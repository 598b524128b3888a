"""Works out how large a prompt may be, and how it is measured.

The limit is the window without the reply's share, and a little less where the count is an estimate. A request that
is too large even by itself has to be cut or given up, and neither is done on an estimate or a guess alone. The provider
is asked for its count, and if the request still might fit, the limit is raised just far enough to try it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from langchain_core.messages import BaseMessage

from lg_compact.core.errors import ContextFitError
from lg_compact.core.history.ledger import Ledger
from lg_compact.core.history.messages import text_of
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.settings import Settings
from lg_compact.core.tokens.budget import reply_reserve
from lg_compact.core.tokens.estimate import estimate_text, media_tokens
from lg_compact.core.tokens.sizer import Sizer, estimated
from lg_compact.engine.request import Request
from lg_compact.providers.backend import Backend, Window
from lg_compact.providers.lessons import Lessons

_SAFE_SHARE_OF_AN_ESTIMATE = 0.96
# How many times too high a first estimate can be. On recorded agent runs it was up to 1.57. On digits and other
# scripts, which large vocabularies pack far better than small ones, it is up to 3.4. Providers render schemas more
# tightly than JSON, and Gemini charges a ninth of Claude's tokens for a page.
_WORST_ON_WORDS, _WORST_ON_OTHER_TEXT, _WORST_ON_SCHEMAS, _WORST_ON_MEDIA = 1.6, 3.5, 2, 10
# How many times the fixed estimate a calibrated counter may give.
_MAX_CORRECTION = 2
_MIN_ROOM = 64
# What `squeeze` needs beside a request that it is to leave whole: bare memory, and a share for newer messages.
_ROOM_FOR_MEMORY = 256
_SHARE_FOR_NEWER = 0.15


@dataclass
class Adjustments:
    """What one call has learned about its own request, which changes its limit."""

    ceiling: int | None = None
    """A size below one that was refused."""
    can_retry: bool = False
    """Whether a refusal would come back to us."""
    refused: bool = False
    shortened: frozenset[str] = frozenset()
    """The refs of messages that an earlier call has cut."""

    @classmethod
    def after(cls, stored: Ledger) -> Self:
        """Return the adjustments that a call starts with, given the ledger of the last one."""
        shortened = frozenset(ref for ref, edit in stored.edits.items() if edit.hides_content or edit.no_media)
        return cls(shortened=shortened)


@dataclass(frozen=True)
class Limits:
    """The sizes in tokens that bound one request, and the sizer that measures it."""

    sizer: Sizer
    window: int
    prompt: int
    """The largest prompt that may be sent."""
    fixed: int
    """System prompt and tool schemas."""


def limits_of(
    settings: Settings, request: Request, transcript: Transcript, lessons: Lessons, adjustments: Adjustments
) -> Limits:
    """Return the limits of this request. It may block on the provider's count.

    Raises:
        ContextFitError: if the system prompt and tools leave no room.
    """
    sizer = sizer_for(request, lessons)
    window = lessons.window()
    reserve = reserved_for_reply(settings, window, lessons.backend)
    known = window.tokens - reserve
    if not sizer.counter.exact:
        known = int(_SAFE_SHARE_OF_AN_ESTIMATE * known)
    limit = min(known, lessons.ceiling or known, adjustments.ceiling or known)

    leading = transcript.messages[: transcript.start]
    fixed = sizer.count_fixed(leading)
    asked = transcript.request()
    is_settled = adjustments.refused or not adjustments.shortened.isdisjoint(transcript.refs[asked.start : asked.stop])
    if not is_settled and may_not_fit(transcript, fixed, limit):
        # Many providers let a reply stop early, so only a reserve that the user set rules a request out.
        most = window.tokens if settings.reply_tokens is None else window.tokens - reserve
        trial = _trial_limit(transcript, sizer, lessons, limit, known, most)
        fixed = sizer.count_fixed(leading)  # the provider's count may have corrected it
        if adjustments.can_retry or fixed + _MIN_ROOM > limit:
            limit = max(limit, trial)
    if fixed + _MIN_ROOM > limit:
        raise ContextFitError(
            f"The system prompt and {len(sizer.tools)} tool schemas take {fixed:,} tokens, and a window of "
            f"{window.tokens:,} with {reserve:,} reserved for the reply allows a prompt of {limit:,}. "
            "Shorten the system prompt, bind fewer tools or use a larger window."
        )
    return Limits(sizer, window.tokens, limit, fixed)


def reserved_for_reply(settings: Settings, window: Window, backend: Backend) -> int:
    """Return the tokens of the window that are kept free for the reply. A limit on the prompt alone needs none."""
    if window.input_only and settings.reply_tokens is None:
        return 0
    return reply_reserve(settings, window.tokens, backend.reply_tokens)


def sizer_for(request: Request, lessons: Lessons) -> Sizer:
    """Return the sizer for views of this request, with its tools as far as the model reads them."""
    return Sizer(lessons.counter, request.system, lessons.backend.counted_tools(request.tools, request.messages))


def may_not_fit(transcript: Transcript, fixed: int, limit: int) -> bool:
    """Tell whether the user's current request alone might exceed the limit, by a pessimistic estimate."""
    return fixed + _MAX_CORRECTION * estimated(_current_request(transcript)) + _ROOM_FOR_MEMORY > limit


def _trial_limit(transcript: Transcript, sizer: Sizer, lessons: Lessons, limit: int, known: int, most: int) -> int:
    """Return a limit that would leave the user's current request whole, or 0 if that is sure not to fit.

    `limit` is the one in force, and `known` is that limit without guessed ceilings. A request that must take `most`
    tokens or more is not tried. It may block on the provider's count, which also calibrates the counter.
    """
    alone = [*transcript.messages[: transcript.start], *_current_request(transcript)]
    tokens = sizer.count_request(alone)
    if sizer.counter.exact:  # then only a guessed ceiling is in doubt
        return min(known, _with_room_for_memory(transcript, tokens)) if tokens <= known else 0
    if _with_room_for_memory(transcript, tokens) <= limit:
        return limit
    counted = lessons.count_at_provider([*sizer.system, *alone], sizer.tools) if alone else None
    least = counted or _smallest_real_size(transcript, sizer, tokens)
    return _with_room_for_memory(transcript, sizer.count_request(alone)) if least < most else 0


def _smallest_real_size(transcript: Transcript, sizer: Sizer, tokens: int) -> float:
    """Return the smallest size that the current request can really have, given an estimate of `tokens`."""
    messages = _current_request(transcript)
    whole, media = max(1, estimated(messages)), sum(map(media_tokens, messages))
    text = "\n".join(map(text_of, messages))
    words = estimate_text(text.encode("ascii", "ignore").translate(None, b"0123456789").decode())
    other = max(0, whole - media - words)
    share = (words / _WORST_ON_WORDS + other / _WORST_ON_OTHER_TEXT + media / _WORST_ON_MEDIA) / whole
    fixed = sizer.count_fixed(transcript.messages[: transcript.start])
    return fixed / _WORST_ON_SCHEMAS + share * (tokens - fixed)


def _with_room_for_memory(transcript: Transcript, tokens: int) -> int:
    """Return `tokens` plus the least room that memory and newer messages need."""
    newer = transcript.messages[transcript.request().stop :]
    return tokens + _ROOM_FOR_MEMORY + (int(_SHARE_FOR_NEWER * tokens) if newer else 0)


def _current_request(transcript: Transcript) -> Sequence[BaseMessage]:
    """Return the newest run of user messages."""
    asked = transcript.request()
    return transcript.messages[asked.start : asked.stop]
