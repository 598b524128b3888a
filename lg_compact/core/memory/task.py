"""Which of the user's messages hold the work that was asked for.

The task is seldom the last message. It is followed by "yes", by remarks and corrections, and by a harness's
reminders. Code cannot read what these mean, so it goes by their shape, and errs toward keeping: a task gives way only
to a message of its own order of size that opens new work, unless the summarizer says that it still binds; or when the
summarizer says that it is finished. Nothing here calls a request answered. One that has given way is quoted like any
other of the user's words, while there is room.
"""

import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from lg_compact.core.history.messages import calls_of, text_of
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.cues import says_go_on
from lg_compact.core.memory.lines import ends_of

# A message of less than half a task's size is taken for a remark on it.
_COMPARABLE = 0.5
# Beside a short task, "yes, please go ahead with that" is of comparable size. A longer message may add to the work.
_LONGEST_ASSENT = 50
# In a short message a number is the point. In a long one that is otherwise the same it is a counter or a time.
_SHORTEST_NEAR_REPEAT = 200
_NUMBER = re.compile(r"\d+")
_REMINDER = re.compile(r"\s*<[\w-]{0,20}reminder[\w-]{0,20}>")
_QUESTION = re.compile(r"[?？؟]")
_ASKS_FOR_MATERIAL = re.compile(
    r"\b(?:paste|attach|upload|(?:please|you) (?:send|share|provide|show))\b", re.IGNORECASE
)
_END_OF_REPLY = 300


@dataclass(frozen=True)
class Verdict:
    """What the summarizer has said of the user's messages, by ref."""

    binding: tuple[str, ...] = ()
    finished: tuple[str, ...] = ()
    judged: int = 0
    """It has chosen among the messages before this position."""


NO_VERDICT = Verdict()


@dataclass(frozen=True)
class _Turn:
    """A run of user messages."""

    positions: range
    chars: int
    wording: int
    is_reminder: bool
    goes_on: bool


class _Shape(NamedTuple):
    """What code can tell of one message without understanding it."""

    chars: int
    wording: int
    is_reminder: bool
    goes_on: bool


class Tasks:
    """The task in force at each point of a transcript."""

    def __init__(self, transcript: Transcript, verdict: Verdict) -> None:
        self._transcript, self._verdict = transcript, verdict
        rounds = transcript.rounds(transcript.start, len(transcript))
        self._turns = [self._turn(positions) for positions in rounds if transcript.roles[positions.start] == "user"]
        self._times_said = Counter(turn.wording for turn in self._turns)
        self._last_result = transcript.last("tool") or 0
        self._in_force: dict[int, list[_Turn]] = {}
        task: list[_Turn] = []
        for turn in self._turns:
            task = [earlier for earlier in task if transcript.refs[earlier.positions.start] not in verdict.finished]
            task = self._in_force[turn.positions.start] = self._after(task, turn)

    def at(self, stop: int) -> list[int]:
        """The positions of the task that is open after the first `stop` messages."""
        latest = self._transcript.request(stop)
        turns = self._in_force.get(latest.start, []) if latest else []
        return [at for turn in turns for at in turn.positions if self._transcript.roles[at] == "user"]

    def is_routine(self, position: int) -> bool:
        """Whether this is a harness's message, which answers nothing: marked as one, or long and said before."""
        turn = self._turn(range(position, position + 1))
        is_long = turn.chars >= _SHORTEST_NEAR_REPEAT
        return turn.is_reminder or (is_long and self._times_said[turn.wording] > 1)

    def _after(self, task: list[_Turn], turn: _Turn) -> list[_Turn]:
        """At most two turns: the one that set the work, and the newest large addition to it."""
        if not task:
            return [turn]
        is_assent = turn.goes_on and turn.chars <= _LONGEST_ASSENT
        if turn.is_reminder or is_assent or turn.chars < _COMPARABLE * task[0].chars:
            return task
        others = [earlier for earlier in task if earlier.wording != turn.wording]
        if not others:
            return [turn]
        if self._times_said[turn.wording] > 1:
            return [others[0], turn]
        still_binds = self._transcript.refs[others[0].positions.start] in self._verdict.binding
        if still_binds or turn.goes_on or self._continues(others[0], turn):
            return [max(others, key=lambda earlier: (not earlier.goes_on, earlier.chars)), turn]
        return [turn]

    def _continues(self, task: _Turn, turn: _Turn) -> bool:
        """Whether the turn interrupts the work, answers a question, or comes before the work has begun."""
        transcript, before = self._transcript, turn.positions.start - 1
        reply = transcript.messages[before]
        if transcript.roles[before] != "assistant" or calls_of(reply):
            return True
        if asks_a_question(reply) or _ASKS_FOR_MATERIAL.search(text_of(reply)[-_END_OF_REPLY:]):
            return True
        has_begun = (transcript.last("tool", before) or 0) > task.positions.start
        return not has_begun and self._last_result > before

    def _turn(self, positions: range) -> _Turn:
        shapes = [self._transcript.derived(at, _shape) for at in positions]
        sizes, wordings, reminders, assents = zip(*shapes, strict=True)
        return _Turn(positions, sum(sizes), hash(wordings), all(reminders), all(assents))


def wording_of(transcript: Transcript, position: int) -> int:
    """Equal for messages that repeat each other, exactly or nearly."""
    return transcript.derived(position, _shape).wording


def asks_a_question(reply: BaseMessage) -> bool:
    return _QUESTION.search(text_of(reply)[-_END_OF_REPLY:]) is not None


def _shape(message: BaseMessage) -> _Shape:
    text = text_of(message)
    wording = " ".join(ends_of(text, 200_000).lower().split())
    if len(wording) >= _SHORTEST_NEAR_REPEAT:
        wording = _NUMBER.sub("0", wording)
    return _Shape(len(text), hash(wording), _REMINDER.match(text) is not None, says_go_on(message))
