"""Make up replies for a dry run. Each has the form and the usual length of a real one, and says nothing."""

import json
import random
import re
from string import Formatter

from lg_compact.core.history.messages import role_of, text_of
from lg_compact.evals.asking import FROM_VIEW_PROMPT, SEARCH_PROMPT
from lg_compact.evals.grading import CONTROLS, GRADING_PROMPT
from lg_compact.evals.questions import CHECK_PROMPT, WRITE_PROMPT
from lg_compact.evals.replies import Request

_WORDS = ("order", "parcel", "route", "shelf", "label", "quote", "batch", "price", "stock", "basket", "load", "queue")
_QUESTION_WORDS = 15
_ANSWER_WORDS = 5
_WORDS_PER_LINE = 12
_WORDS_WITHOUT_LIMIT = 400
_NUMBERED_ITEM = re.compile(r"^(\d+)\. (.*)", re.MULTILINE)
_CITED_MESSAGE = re.compile(r"^\[(m\S+)\] (?:user|assistant|tool|system): ", re.MULTILINE)
_QUESTION_COUNT = re.compile(r"^Write (\d+) questions", re.MULTILINE)
_WORD_LIMIT = re.compile(r"at most (\d{1,4}) words", re.IGNORECASE)


def placeholder_for(request: Request) -> str:
    """Make up the reply to any request of an evaluation. No question is answered from the view, so all are searched."""
    prompt, rng = _last_prompt(request), random.Random(request.key)
    if is_search(request):
        return _filler(rng, _ANSWER_WORDS)
    if items := _numbered_items(prompt, FROM_VIEW_PROMPT):
        return "\n".join(f"{number}. UNKNOWN, {_filler(rng, _ANSWER_WORDS - 1)}" for number, _ in items)
    if items := _numbered_items(prompt, CHECK_PROMPT):
        return "\n".join(f"{number}. {_filler(rng, _ANSWER_WORDS)}" for number, _ in items)
    if items := _numbered_items(prompt, GRADING_PROMPT):
        return "\n".join(f"{number}. {_ruling_on(item)}" for number, item in items)
    if _longest_literal(WRITE_PROMPT) in prompt:
        return _questions_for(prompt, rng)
    return _summary_for(prompt, rng)


def is_search(request: Request) -> bool:
    """Tell whether a request asks the model to search for an answer."""
    return _longest_literal(SEARCH_PROMPT) in _last_prompt(request)


def _last_prompt(request: Request) -> str:
    """Return the text of the request's last user message."""
    return next((text_of(message) for message in reversed(request.messages) if role_of(message) == "user"), "")


def _longest_literal(template: str) -> str:
    """Return the longest fixed text of a format string, by which a prompt made from it is recognized."""
    return max((literal for literal, *_ in Formatter().parse(template)), key=len)


def _numbered_items(prompt: str, template: str) -> list[tuple[str, str]]:
    """Return the number and text of each item that a prompt lists, or nothing if it is not made from this template."""
    _, instruction, rest = prompt.rpartition(_longest_literal(template))
    return _NUMBERED_ITEM.findall(rest) if instruction else []


def _ruling_on(item: str) -> str:
    """Grade a reply as right, unless it is one of the wrong replies that test the judge."""
    is_wrong = any(item.endswith(reply) for (_, reply), is_right in CONTROLS.items() if not is_right)
    return "no" if is_wrong else "yes"


def _questions_for(prompt: str, rng: random.Random) -> str:
    """Make up as many questions as the prompt asks for, as JSON Lines that cite its last message."""
    count, refs = int(_QUESTION_COUNT.findall(prompt)[-1]), _CITED_MESSAGE.findall(prompt)
    lines = []
    for _ in range(count if refs else 0):
        question, answer = _filler(rng, _QUESTION_WORDS), _filler(rng, _ANSWER_WORDS)
        lines.append(json.dumps({"kind": "fact", "ref": refs[-1], "question": question, "answer": answer}))
    return "\n".join(lines)


def _summary_for(prompt: str, rng: random.Random) -> str:
    """Make up a summary of as many words as the prompt allows: a log, and a state if it asks for one."""
    instruction = prompt.rpartition("</transcript>")[2]
    limits = [int(limit) for limit in _WORD_LIMIT.findall(instruction)] or [_WORDS_WITHOUT_LIMIT]
    lines = []
    for heading, limit in zip(("## Log", "## State"), limits, strict=False):
        lines.append(heading)
        lines += [f"- {_filler(rng, _WORDS_PER_LINE)}" for _ in range(max(1, limit // _WORDS_PER_LINE))]
    return "\n".join(lines)


def _filler(rng: random.Random, words: int) -> str:
    """Return this many random words."""
    return " ".join(rng.choices(_WORDS, k=words))
