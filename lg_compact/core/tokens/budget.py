"""Turns the settings into numbers of tokens, for one window and one fixed part.

A prompt has three marks. It may never pass the *limit*. It is compacted when it passes the *trigger*, and a compaction
should leave it below the *target*. The system prompt and tools are *fixed*; what they leave of the limit is the *room*.

Two kinds of size follow from these.

- Caps on single messages are shares of the room, or of what a large task leaves of it. They are generous, because a cut
  loses what the model asked for, and they only have to leave the model able to go on.
- Memory and the newest messages divide the *space* that the fixed part and a large task leave of the target. Together
  they take most of it, so a compaction reaches its target even when every part is full. The space shrinks where the
  thread grows so fast that the next compaction would be only a few calls away.

An unset size follows the window. It is a large share of a small space, since a little memory is of no use. It stops
growing at the setting's default, and grows again as a small share of a large space, since all that is kept is paid for
at every call. A size that the user has set is kept, and shrinks only as far as it must for everything to fit.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

from lg_compact.core.settings import DEFAULT_TARGET, DEFAULT_TRIGGER, Settings
from lg_compact.core.tokens.trigger import BudgetInputs, Trigger

_DEFAULT_REPLY = 2000
_MAX_UNJUDGED_WORDS = 2000
# A cut's notice and a glimpse of the text.
_SMALLEST_CAP = 48
# How many calls a compaction should leave room for, and the share that memory keeps however fast the thread grows.
_CALLS_BETWEEN_COMPACTIONS = 6
_MIN_SPACE, _MIN_SPACE_BESIDE_TASK = 0.5, 0.27
# New calls claim no more than this, or half of a larger room: a log that is too short forgets, and is merged often.
_MAX_FOR_NEW_CALLS = 2500
# One result may take this share of what the task leaves.
_MAX_RESULT_BESIDE_TASK = 1 / 3


class _Shares(NamedTuple):
    """The shares of the available space that one setting may take."""

    small: float
    """For an unset size, below its default."""
    large: float
    """For an unset size, above its default."""
    most: float
    """For a size that is set."""


_SHARES = {
    # A quarter lets a few large results be read side by side before any of them is summarized.
    "max_tool_result_tokens": _Shares(0.25, 0.25, 0.6),
    # The log is the only part that tells what happened, so it gets the most.
    "summary_budget_tokens": _Shares(0.46, 0.2, 0.6),
    "max_summary_tokens": _Shares(0.5, 0.15, 1),  # of the log
    "index_tokens": _Shares(0.2, 0.02, 0.5),
    "user_words_tokens": _Shares(0.08, 0.045, 0.5),
    "keep_tokens": _Shares(0.1, 0.1, 1),
    "auto_recall_tokens": _Shares(0.28, 0.02, 0.5),
    # Only bounded by the summarizer's window, until history outgrows a dozen default chunks.
    "chunk_tokens": _Shares(float("inf"), 0.3, float("inf")),
}


def reply_reserve(settings: Settings, window: int, model_reply: int | None) -> int:
    """Return the tokens to reserve for the reply: the setting, or the model's limit, up to half of the window.

    With neither, it is 2,000 tokens, up to a quarter of the window.
    """
    asked = model_reply if settings.reply_tokens is None else settings.reply_tokens
    if asked is None:
        return min(_DEFAULT_REPLY, window // 4)
    return min(asked, window // 2)


@dataclass(frozen=True)
class Budget:
    """The tokens that a prompt, and each part of it, may take."""

    window: int
    limit: int
    fixed: int
    trigger: int
    trigger_reason: str
    target: int

    result: int
    """One tool result."""
    structured: int
    """One result in the workspace format, which marks the fields that may be dropped."""
    round: int
    """The results of one round together."""
    tool_calls: int
    """An assistant's message that calls tools. It matters less than their results, since the calls have been made."""
    seen_result: int
    """A result that the model has seen, where that saves a summary. 0 where it is better summarized."""
    message: int
    """Any other message but the user's request."""
    intact: int
    """A round of up to this size, with the request that it serves, is not capped at all."""
    page: int
    """One answer of `recall`."""
    recalled: int

    recent: int
    recent_messages: int
    """How far `keep_messages` may stretch the newest part."""
    chunk: int
    summary: int
    """One entry of the log."""
    summaries: int
    """The whole log."""
    state: int
    index: int
    user_words: int
    unjudged_words: int
    """The user's newest messages, while no summarizer has said which of them still bind."""
    task: int
    """The work that the user asked for. It stands beside the other parts, and gives way last."""
    reply: int
    """The assistant's message that the user is answering."""
    plan: int
    attachments: int
    kept: int
    """Hidden messages that are quoted whole because of `exempt_tools` or a strategy."""

    @property
    def room(self) -> int:
        """The tokens that the system prompt and tools leave of the limit."""
        return self.limit - self.fixed

    @property
    def memory(self) -> int:
        """The tokens for the parts of memory that every compaction fills: log, state, index and the user's words."""
        return self.summaries + self.state + self.index + self.user_words

    @classmethod
    def of(cls, settings: Settings, inputs: BudgetInputs, trigger: Trigger, *, has_recall: bool) -> Self:
        """Divide the window according to the settings."""
        window, limit, fixed = inputs.window, inputs.limit, inputs.fixed
        room, standing = max(0, limit - fixed), fixed + inputs.large_task
        target = _target_tokens(settings, window, trigger.tokens)
        if trigger.follows_prices and not settings.target:
            standing = fixed + inputs.task
            target = max(target, (standing + trigger.tokens) // 2)
        # A fixed part that is near the target must not leave memory with nothing.
        least_space = min(room // 8, trigger.tokens // 4)
        space = max(target - standing, (trigger.tokens - standing) // 2, least_space)
        if not settings.target:
            below_trigger = trigger.tokens - standing
            for_new_calls = _CALLS_BETWEEN_COMPACTIONS * inputs.growth
            beside_new_calls = below_trigger - min(for_new_calls, max(_MAX_FOR_NEW_CALLS, below_trigger // 2))
            min_share = _MIN_SPACE_BESIDE_TASK if inputs.large_task else _MIN_SPACE
            space = min(space, max(beside_new_calls, int(min_share * below_trigger), least_space))
        unclaimed = _space_for_unset_sizes(settings, space, target - standing)

        def part(name: str) -> int:
            """Return the size in tokens of the part that this setting governs."""
            return _bounded_setting(settings, name, space if _is_set(settings, name) else unclaimed)

        summaries = part("summary_budget_tokens")
        if not _is_set(settings, "summary_budget_tokens"):
            # Once it can tell a long story, it leaves more of the space to originals.
            summaries = min(summaries, max(6000, int(0.3 * unclaimed)))
        beside_task = max(room - inputs.large_task, room // 3)
        cap_is_set = _is_set(settings, "max_tool_result_tokens")
        usual_result = _bounded_setting(settings, "max_tool_result_tokens", room)
        if not cap_is_set:
            usual_result = min(usual_result, int(_MAX_RESULT_BESIDE_TASK * beside_task))
        usual_result = max(_SMALLEST_CAP, usual_result)
        is_small = not cap_is_set and usual_result < settings.max_tool_result_tokens
        result = usual_result if settings.max_tool_result_tokens else room
        user_words = unjudged_words = part("user_words_tokens")
        if not _is_set(settings, "user_words_tokens"):
            unjudged_words = max(user_words, min(room // 5, _MAX_UNJUDGED_WORDS))
        return cls(
            window=window,
            limit=limit,
            fixed=fixed,
            trigger=trigger.tokens + trigger.postponed_by,
            trigger_reason=trigger.reason,
            target=target,
            result=result,
            structured=result if cap_is_set else min(usual_result, settings.max_tool_result_tokens),
            round=max(result, beside_task // 2),
            tool_calls=max(_SMALLEST_CAP, beside_task // (6 if is_small else 3)),
            seen_result=max(_SMALLEST_CAP, beside_task // 40) if is_small and has_recall else 0,
            message=max(_SMALLEST_CAP, room // 3),
            # A model without `recall` cannot read on, so it is denied only what cannot fit beside a summary.
            intact=0 if has_recall or cap_is_set else int(0.9 * room),
            page=usual_result if settings.max_tool_result_tokens else room // 4,
            recalled=_bounded_setting(settings, "auto_recall_tokens", room),
            recent=part("keep_tokens"),
            recent_messages=space if _is_set(settings, "keep_messages") else int(0.15 * space),
            chunk=_bounded_setting(settings, "chunk_tokens", space),
            summary=_bounded_setting(settings, "max_summary_tokens", summaries),
            summaries=summaries,
            state=min(1500, int(0.05 * unclaimed)),  # a page is all that a state needs, however large the window
            index=part("index_tokens"),
            user_words=user_words,
            unjudged_words=unjudged_words,
            task=2 * room // 3,
            reply=min(room // 5, unclaimed // 2),
            plan=min(4000, int(0.15 * space)),
            attachments=max(min(4000, space // 5), space // 25),
            kept=int(0.4 * space),
        )


def _target_tokens(settings: Settings, window: int, trigger: int) -> int:
    """Return the size in tokens that a compaction aims for."""
    if not settings.target:
        return int(min(DEFAULT_TARGET * window, trigger * DEFAULT_TARGET / DEFAULT_TRIGGER))
    asked = settings.target * window if settings.target < 1 else settings.target
    return int(min(asked, 0.95 * trigger))


def _space_for_unset_sizes(settings: Settings, space: int, below_target: int) -> int:
    """Return the tokens to divide among the parts whose sizes are left at their defaults.

    That is `space`, adjusted if the user has set `target`, `keep_tokens` or a high `keep_messages`.
    """
    if settings.target:
        space = max(below_target, space // 4)
    if _is_set(settings, "keep_tokens"):
        return max(space // 2, min(space, int(1.1 * (space - settings.keep_tokens))))
    if _is_set(settings, "keep_messages") and settings.keep_messages > Settings.model_fields["keep_messages"].default:
        return space // 2
    return space


def _bounded_setting(settings: Settings, name: str, whole: int) -> int:
    """Return the size setting `name` in tokens, held within the shares of `whole` that `_SHARES` allows it."""
    value: int = getattr(settings, name)
    shares = _SHARES[name]
    if _is_set(settings, name):
        return int(min(value, shares.most * max(1, whole)))
    return int(min(shares.small * max(1, whole), max(value, shares.large * whole)))


def _is_set(settings: Settings, name: str) -> bool:
    """Tell whether the user gave this setting, and did not leave it at its default."""
    return name in settings.model_fields_set
