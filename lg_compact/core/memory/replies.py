"""Recognize the assistant's messages that a user's answer depends on: questions and proposed plans."""

import re

from langchain_core.messages import BaseMessage

from lg_compact.core.history.messages import calls_of, is_user_answer, role_of, text_of, without_inline_thinking
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.lines import one_line, sentences
from lg_compact.core.memory.outcomes import call_line

_QUESTION_MARK = re.compile(r"[?？؟]")
_NUMBERED_STEP = re.compile(r"^[\s#*]{0,8}(?:\w{1,10} )?\d{1,2}[.):、]", re.MULTILINE)
_BULLET = re.compile(r"^\s{0,4}[-*•] ", re.MULTILINE)
_MIN_STEPS = 3
_QUESTION_CHARS = 200
# "Yes" and "the second one" mean nothing without the question.
_MAX_SHORT_ANSWER_CHARS = 40


def is_plan(message: BaseMessage) -> bool:
    """Return whether this is a reply that lays out steps: a numbered list, or any list followed by a question."""
    if role_of(message) != "assistant" or calls_of(message):
        return False
    text = text_of(without_inline_thinking(message))
    if len(_NUMBERED_STEP.findall(text)) >= _MIN_STEPS:
        return True
    return len(_BULLET.findall(text)) >= _MIN_STEPS and bool(_closing_question(message))


def question_before(transcript: Transcript, position: int) -> str:
    """Return the question that the short answer at `position` replies to, or "" if there is none.

    For an answer given at an interrupt, return the tool call that it decides, on one line.
    """
    message = transcript.messages[position]
    if is_user_answer(message):
        calls = calls_of(transcript.messages[transcript.round_start(position)])
        answered = [call for call in calls if call["id"] == getattr(message, "tool_call_id", None)]
        return call_line(answered[0], _QUESTION_CHARS) if answered else ""
    follows_reply = position > 0 and transcript.roles[position - 1] == "assistant"
    if not follows_reply or not transcript.derived(position, _is_short_answer):
        return ""
    return transcript.derived(position - 1, _closing_question)


def _is_short_answer(message: BaseMessage) -> bool:
    return len(text_of(message)) <= _MAX_SHORT_ANSWER_CHARS


def _closing_question(reply: BaseMessage) -> str:
    """Return a reply's last sentences from the first question among them, or "" if it does not end with one."""
    ending = sentences(text_of(without_inline_thinking(reply))[-_QUESTION_CHARS:])
    first = next((number for number, sentence in enumerate(ending) if _QUESTION_MARK.search(sentence)), len(ending))
    return one_line(" ".join(ending[first:]), _QUESTION_CHARS)
