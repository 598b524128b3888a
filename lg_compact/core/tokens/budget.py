"""The settings as numbers of tokens, for one window and one fixed part."""

from dataclasses import dataclass
from typing import Self

from lg_compact.core.settings import DEFAULT_TARGET, DEFAULT_TRIGGER, Settings

_DEFAULT_REPLY = 2000
_SMALLEST_CAP = 48


def reply_reserve(settings: Settings, window: int, model_reply: int | None) -> int:
    """Room for the reply. An output limit near or past the window would leave none for the prompt."""
    if (asked := model_reply if settings.reply_tokens is None else settings.reply_tokens) is None:
        return min(_DEFAULT_REPLY, window // 4)
    return min(asked, window // 2)


@dataclass(frozen=True)
class Budget:
    window: int
    limit: int
    """The largest prompt that may be sent."""
    fixed: int
    """System prompt and tool schemas."""
    trigger: int
    target: int
    result: int
    """One tool result."""
    round: int
    """The results of one round together."""
    message: int
    """Any other message but the current request."""
    recent: int
    recent_messages: int
    """How far `keep_messages` may stretch the newest part."""
    summary: int
    summaries: int
    index: int
    user_words: int
    attachments: int
    kept: int
    """Hidden messages that are quoted whole because of `exempt_tools` or a strategy."""
    recalled: int

    @property
    def room(self) -> int:
        return self.limit - self.fixed

    @classmethod
    def of(cls, settings: Settings, window: int, limit: int, fixed: int) -> Self:
        def tokens(share_or_tokens: float) -> int:
            return int(share_or_tokens * window if share_or_tokens <= 1 else share_or_tokens)

        def size(setting: str, of: int, usual: float, most: float) -> int:
            ceiling: int = getattr(settings, setting)
            return min(ceiling, int(of * (most if setting in settings.model_fields_set else usual)))

        room = max(0, limit - fixed)
        # Large tool schemas could sit above the trigger for ever, and every step would compact.
        trigger = min(
            limit,
            max(
                tokens(DEFAULT_TRIGGER if settings.trigger == "cost" else settings.trigger),
                fixed + room // 4 if fixed * 2 > window else 0,
            ),
        )
        usual_target = min(DEFAULT_TARGET * window, trigger * DEFAULT_TARGET / DEFAULT_TRIGGER)
        target = min(tokens(settings.target), int(0.95 * trigger)) if settings.target else int(usual_target)
        # What memory and the newest messages divide among themselves.
        space = max(target - fixed, (trigger - fixed) // 2, room // 8)
        summaries = size("summary_budget_tokens", space, 0.28, 0.6)
        capped = settings.max_tool_result_tokens > 0
        result = max(_SMALLEST_CAP, size("max_tool_result_tokens", room, 0.2, 0.6)) if capped else room
        return cls(
            window=window,
            limit=limit,
            fixed=fixed,
            trigger=trigger,
            target=target,
            result=result,
            round=max(result, int(0.4 * room)),
            message=max(_SMALLEST_CAP, min(16_000, room // 3)),
            recent=size("keep_tokens", space, 0.1, 1),
            recent_messages=int(space * (1 if "keep_messages" in settings.model_fields_set else 0.15)),
            summary=size("max_summary_tokens", summaries, 0.5, 1),
            summaries=summaries,
            index=size("index_tokens", space, 0.22, 0.5),
            user_words=size("user_words_tokens", space, 0.1, 0.5),
            attachments=min(4000, int(0.2 * space)),
            kept=int(0.4 * space),
            recalled=size("auto_recall_tokens", room, 0.28, 0.5),
        )
