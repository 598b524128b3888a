"""Choose which of the user's messages are still open, and so are quoted word for word.

Code cannot tell a task from a remark, so it does not try. It keeps the newest messages until an allowance is spent.
The summarizer can tell: its verdict keeps an older message, retires a finished one, and so frees most of the room.
Where there is no verdict, the allowance is larger and the thread's first messages stay too.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from lg_compact.core.cutting.lines import from_both_ends
from lg_compact.core.history.ledger import Placed
from lg_compact.core.history.messages import attachments_of, is_user_answer, speaker, text_of
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.lines import ends_of, one_line
from lg_compact.core.memory.replies import is_plan, question_before
from lg_compact.core.memory.working_set import pinned_skill
from lg_compact.core.tokens.budget import Budget
from lg_compact.core.tokens.estimate import estimate_text

_MARKUP_TOKENS = 18
_OPENING_TOKENS = 150  # a greeting, and the first things that were asked
# Shares of the allowance: what short messages get however much was pasted after them, and the most that one takes.
_RESERVED_FOR_SHORT = 0.5
_MAX_SHORT_SHARE = 0.125
_EXCERPT_CHARS = 200
_NEWEST_JUDGED_AGAIN = 3
_MAX_CHARS_COMPARED = 200_000
# In a short message a number is the point. In a long one that is otherwise the same, it is a counter or a time.
_MIN_TEMPLATE_CHARS = 200
_NUMBER = re.compile(r"\d+")
_REMINDER = re.compile(r"\s*<([\w-]{0,20}reminder[\w-]{0,20})>(?:(?!</\1>).)*+</\1>\s*", re.DOTALL)


@dataclass(frozen=True)
class Verdict:
    """The summarizer's choice among the user's messages, by ref."""

    binding: tuple[str, ...] = ()
    """The messages whose exact words still apply."""
    finished: tuple[str, ...] = ()
    """The requests that are done or withdrawn."""
    judged: int = 0
    """It has chosen among the messages before this position."""


def verdict_of(placed: Sequence[Placed]) -> Verdict:
    """Return the summarizer's newest choice among the user's messages, or an empty one if the log has none."""
    for span, summary in reversed(placed):
        if summary.binding is not None:
            return Verdict(summary.binding, summary.finished, judged=span.stop)
    return Verdict()


class _Features(NamedTuple):
    """What is worked out once about each of the user's messages."""

    wording: int
    """A hash that is equal for messages that repeat each other."""
    tokens: int
    is_reminder: bool
    is_long: bool


class UserWords:
    """What the user said in a transcript: user messages, answers at interrupts, and later system messages."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._features = {at: transcript.derived(at, _features_of) for at in _user_positions(transcript)}
        self._positions = list(self._features)
        self._times_said = Counter(reading.wording for reading in self._features.values())

    def newest_first(self, stop: int) -> Iterator[int]:
        """Yield the positions of the user's messages before `stop`, newest first. Of repeats, only the last."""
        seen = set()
        for index in reversed(range(bisect_left(self._positions, stop))):
            position = self._positions[index]
            key = self._repeat_key(position)
            if key not in seen:
                seen.add(key)
                yield position

    def is_routine(self, position: int) -> bool:
        """Return whether a harness sent this message: it is marked as a reminder, or is long and recurs."""
        reading = self._features[position]
        return reading.is_reminder or (reading.is_long and self._times_said[reading.wording] > 1)

    def recent(self, verdict: Verdict, budget: Budget) -> list[int]:
        """Return the positions of the user's messages that are likely to still apply, newest first.

        They are those that the summarizer's verdict keeps, and as many of the newest others as the budget allows.
        """
        refs = self._transcript.refs
        spoken = [at for at in self.newest_first(len(refs)) if refs[at] not in verdict.finished]
        binding = self._repeat_keys_of(verdict.binding)
        kept = [at for at in spoken if self._repeat_key(at) in binding]
        others = (at for at in spoken if self._repeat_key(at) not in binding)
        return sorted([*kept, *self._newest_within_allowance(others, verdict, budget)], reverse=True)

    def still_open(self, verdict: Verdict, budget: Budget) -> list[int]:
        """Return the positions of the user's messages to keep in view: the recent ones, then the earliest unjudged."""
        recent = self.recent(verdict, budget)
        unjudged = [at for at in self.newest_first(len(self._transcript)) if at >= verdict.judged]
        room = budget.room // 3 - self._total_tokens(recent)
        return [*recent, *self._earliest_within(reversed(unjudged), set(recent), room)]

    def to_judge(self, stop: int, verdict: Verdict, budget: Budget, tokens: int) -> list[tuple[str, str]]:
        """Return the ref and an excerpt of each message before `stop` that the summarizer is to choose among.

        The list takes at most `tokens`. It is empty while all the messages fit in memory.
        """
        refs = self._transcript.refs
        spoken = list(self.newest_first(stop))
        if len(spoken) < 2 or self._total_tokens(spoken) < budget.user_words:
            return []
        binding = self._repeat_keys_of(verdict.binding)
        kept = [at for at in spoken if self._repeat_key(at) in binding]
        unjudged = [at for at in spoken if at >= verdict.judged]
        passed_over = [at for at in spoken[:_NEWEST_JUDGED_AGAIN] if refs[at] not in verdict.finished]
        excerpts = {}
        # From both ends, as `still_open` would quote them without a verdict.
        for position in dict.fromkeys([*spoken[:1], *kept, *from_both_ends(unjudged), *passed_over]):
            excerpt = self._excerpt(position)
            tokens -= estimate_text(excerpt) + _MARKUP_TOKENS
            if tokens < 0:
                break
            excerpts[position] = excerpt
        return [(refs[at], excerpts[at]) for at in sorted(excerpts)]

    def _newest_within_allowance(self, newest_first: Iterable[int], verdict: Verdict, budget: Budget) -> Iterator[int]:
        """Yield the newest positions until their token budget is spent, then older short ones that are not judged yet.

        Only long messages are passed over, so a rule comes with the remark that lifts it.
        """
        spent = spent_on_short = 0.0  # as shares of the allowance
        for position in newest_first:
            is_judged = position < verdict.judged
            if spent >= 1 and (is_judged or spent_on_short >= _RESERVED_FOR_SHORT):
                return
            allowance = budget.user_words // 4 if is_judged else budget.unjudged_words
            share = self._features[position].tokens / max(1, allowance)
            if share <= _MAX_SHORT_SHARE:
                spent_on_short += share
            elif spent >= 1:
                continue
            yield position
            # No single message spends it all, so a long paste does not push out the task that it belongs to.
            spent += min(0.5, share)

    def _earliest_within(self, oldest_first: Iterable[int], chosen: set[int], room: int) -> Iterator[int]:
        """Yield the earliest positions that are not `chosen` yet, up to about `_OPENING_TOKENS` and within `room`."""
        spent = 0
        for position in oldest_first:
            size = self._features[position].tokens
            if spent >= _OPENING_TOKENS or spent + size > max(room, _OPENING_TOKENS):
                return
            if position not in chosen:
                yield position
            spent += size

    def _repeat_key(self, position: int) -> tuple[int, str]:
        """Return a key that repeats of a message share. It includes what is answered, since each "yes" differs."""
        transcript = self._transcript
        approves_plan = position > 0 and transcript.derived(position - 1, is_plan)
        is_answer = approves_plan and not self._features[position].is_long
        answers = transcript.fingerprints[position - 1] if is_answer else question_before(transcript, position)
        return self._features[position].wording, answers

    def _repeat_keys_of(self, refs: Iterable[str]) -> set[tuple[int, str]]:
        """Return the repeat keys of the user's messages with these refs."""
        positions = map(self._transcript.positions.get, refs)
        return {self._repeat_key(at) for at in positions if at is not None and at in self._features}

    def _total_tokens(self, positions: Iterable[int]) -> int:
        return sum(self._features[at].tokens for at in positions)

    def _excerpt(self, position: int) -> str:
        """Return a message's start and end on one line, after the question that it answers, if any."""
        text, half = text_of(self._transcript.messages[position]), _EXCERPT_CHARS // 2
        if len(text) > _EXCERPT_CHARS:
            text = f"{text[:half]} […] {text[-half:]}"
        text = one_line(text, 2 * _EXCERPT_CHARS)
        question = question_before(self._transcript, position)
        return f"(asked: {question}) {text}" if question else text


def _user_positions(transcript: Transcript) -> Iterator[int]:
    """Yield the positions of the non-empty user messages, answers at interrupts, and later system messages.

    Messages that only load a skill are left out.
    """
    for position in range(transcript.start, len(transcript)):
        message, role = transcript.messages[position], transcript.roles[position]
        is_spoken = role in ("user", "system") and not pinned_skill(message)
        if (is_spoken or is_user_answer(message)) and transcript.derived(position, _has_content):
            yield position


def _has_content(message: BaseMessage) -> bool:
    """Return whether a message has an attachment or any text that is not blank."""
    return bool(text_of(message).strip() or attachments_of(message))


def _features_of(message: BaseMessage) -> _Features:
    """Hash a message's wording, estimate its size, and note whether it is long or a harness's reminder."""
    text = ends_of(text_of(message), _MAX_CHARS_COMPARED)
    is_reminder = _REMINDER.fullmatch(text) is not None
    wording = "" if is_reminder else " ".join(text.lower().split())  # only the newest reminder counts
    is_long = len(wording) >= _MIN_TEMPLATE_CHARS
    if is_long:
        wording = _NUMBER.sub("0", wording)
    identity = hash((speaker(message), wording, *attachments_of(message)))
    return _Features(identity, estimate_text(text) + _MARKUP_TOKENS, is_reminder, is_long)
