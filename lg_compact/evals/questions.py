"""Have a model write questions about a transcript, and keep those that it can answer from the originals."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import get_args

from lg_compact.core.history.messages import encodable, plain
from lg_compact.core.quoting import quoted
from lg_compact.core.tokens.estimate import estimate_text
from lg_compact.evals.asking import Asker, ask_together
from lg_compact.evals.grading import Judge
from lg_compact.evals.scenario import Fact, Kind, Scenario
from lg_compact.evals.wording import mentions, normalized

DEFAULT_COUNT = 20

# The rest of the window is for the instruction, the reply, and the error of the estimate.
_PART_SHARE = 0.55
_KINDS = get_args(Kind)
_TASK_CHARS = 600
_OVERSUPPLY = 1.25  # some questions will fail their check
WRITE_PROMPT = """\
{context}

Above is {extent} between a user and an assistant. Each message begins with its ref, as in [m1a2b3c].
Write {count} questions that test whether the assistant still remembers what it needs to carry on and to report on its \
work. Spread them from the first message to the last, and over these kinds where the conversation has them:
- fact: something that was found out or told, and that matters
- decision: what was chosen or given up, and why
- rule: a constraint or preference that the user stated
- change: what was changed, where, and with what outcome
{next}
Each question must make sense by itself, mention no ref, and have one short answer that cannot be guessed: no yes or \
no. It must not give away the answer to another. {timing}

Write one JSON object on each line, and nothing else:
{{"kind": "fact", "ref": "the message that gives the answer", "question": "...", "answer": "..."}}"""
_NEXT = "- next: what remains to be done at the end\n"
_WHOLE_TIMING = "Where something changed, ask for its last value."
_PART_TIMING = "The conversation goes on, so say which moment you mean, such that the answer stays true."
CHECK_PROMPT = """\
{context}

Answer from the conversation above, in a few words each. Where you cannot tell, write UNKNOWN. Reply with one numbered \
line for each question.

{questions}"""


@dataclass(frozen=True)
class Part:
    """As much of a transcript as the model can read at once."""

    context: str
    refs: Sequence[str]
    count: int
    """How many questions to ask for."""
    is_first: bool
    is_last: bool


def split_into_parts(scenario: Scenario, window: int, count: int) -> list[Part]:
    """Split a transcript into parts that fit in `window`, and share `count` questions among them.

    If there are more parts than questions, only an even spread of them is returned.
    """
    room, transcript = int(_PART_SHARE * window), scenario.transcript
    groups: list[dict[str, str]] = [{}]
    used = 0
    for position in range(transcript.start, len(transcript)):
        ref = transcript.refs[position]
        entry = _cut_middle(f"[{ref}] {transcript.roles[position]}: {plain(transcript.messages[position])}", room // 2)
        if used + estimate_text(entry) > room:
            groups.append({})
            used = 0
        groups[-1][ref] = entry
        used += estimate_text(entry)
    last = len(groups) - 1
    chosen = sorted({last - round(number * last / max(1, count - 1)) for number in range(count)})
    sizes = {number: sum(map(len, groups[number].values())) for number in chosen}
    opening = next(iter(groups[0].values()), "")[:_TASK_CHARS]
    parts = []
    for number in chosen:
        context = quoted("transcript", "\n\n".join(groups[number].values()))
        if number:
            context = f"The conversation began:\n{quoted('request', opening)}\n\nLater:\n{context}"
        wanted = math.ceil(_OVERSUPPLY * count * sizes[number] / max(1, sum(sizes.values())))
        parts.append(Part(context, list(groups[number]), wanted, is_first=number == 0, is_last=number == last))
    return parts


def write_checked_questions(part: Part, asker: Asker, judge: Judge) -> list[Fact]:
    """Ask for questions on one part, and return those that the model then answers rightly from that part."""
    prompt = WRITE_PROMPT.format(
        context=part.context,
        extent="a conversation" if part.is_first and part.is_last else "part of a conversation",
        count=part.count,
        next=_NEXT if part.is_last else "",
        timing=_WHOLE_TIMING if part.is_last else _PART_TIMING,
    )
    written = [fact for fact in _facts_in(asker.say(prompt)) if fact.ref in part.refs]
    facts = [fact for fact in written if not mentions(fact.question, fact.answer)][: part.count]
    replies = ask_together(facts, lambda listed: asker.say(CHECK_PROMPT.format(context=part.context, questions=listed)))
    grades = judge.grade(list(zip(facts, replies, strict=True)))
    return [fact for fact, is_right in zip(facts, grades, strict=True) if is_right]


def choose_questions(scenario: Scenario, written: Sequence[Fact], count: int) -> list[Fact]:
    """Pick at most `count` different questions, in the transcript's order. Rare kinds are kept first."""
    facts = list({normalized(fact.question): fact for fact in written}.values())
    by_kind = [_spread_evenly([fact for fact in facts if fact.kind == kind]) for kind in _KINDS]
    chosen = [fact for turn in zip_longest(*by_kind) for fact in turn if fact][:count]
    return sorted(chosen, key=lambda fact: scenario.transcript.positions[fact.ref])


def _spread_evenly(facts: Sequence[Fact]) -> list[Fact]:
    """Order the facts so that the first few already come from all over the list."""
    golden = (math.sqrt(5) - 1) / 2
    return [facts[at] for at in sorted(range(len(facts)), key=lambda at: at * golden % 1)]


def _facts_in(reply: str) -> Iterator[Fact]:
    """Parse the questions in a model's reply: each JSON object with a question and an answer, wherever it stands."""
    decoder = json.JSONDecoder(strict=False)
    for opening in re.finditer(r'\{\s*"', reply):
        try:
            fields, _ = decoder.raw_decode(reply, opening.start())
        except ValueError:
            continue
        question, answer, ref = (str(fields.get(key) or "").strip() for key in ("question", "answer", "ref"))
        if question and answer:
            kind: Kind = fields["kind"] if fields.get("kind") in _KINDS else "fact"
            yield Fact(encodable(question), encodable(answer), kind=kind, ref=ref.strip("[]"))


def _cut_middle(text: str, tokens: int) -> str:
    """Shorten a text to about `tokens` tokens by removing its middle."""
    size = estimate_text(text)
    if size <= tokens:
        return text
    half = len(text) * tokens // size // 2
    return f"{text[:half]}\n[...]\n{text[len(text) - half :]}"
