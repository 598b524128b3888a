"""A finished conversation, with what must outlive its compaction."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from langchain_core.messages import BaseMessage, MessageLikeRepresentation, convert_to_messages

from lg_compact.core.history.messages import role_of
from lg_compact.core.history.transcript import Transcript
from lg_compact.evals.wording import mentions, stems, text_in, words_beside

SEEDED_SHARE = 0.8
"""Facts are seeded in this much of a conversation. The newest messages stay in view, and would prove nothing."""

_CLAUSE_WORDS = 4
_THINGS = ("rollback", "audit", "handover", "vendor", "incident", "backup", "invoice", "release", "licence", "refund")


Kind = Literal["fact", "decision", "rule", "change", "next"]


@dataclass(frozen=True)
class Fact:
    """Something that the agent must still know, as a question and its answer.

    ```python
    Fact("Which day is the table booked for?", "Sunday", stale=["Friday"])
    ```

    Args:
        question: What the model is asked.
        answer: A short, distinctive value. Without a `ref`, write it as the transcript has it.
        stale: Earlier values, which the answer replaced.
        kind: What the question is about. A `rule` also counts among the rules kept.
        ref: The message that gives the answer, as `recall` names it.
    """

    question: str
    answer: str
    stale: Sequence[str] = ()
    kind: Kind = "fact"
    ref: str = ""

    def __post_init__(self) -> None:
        """Turn `stale` into a tuple, also where it was given as one string."""
        object.__setattr__(self, "stale", _as_tuple(self.stale))


class Scenario:
    """A finished conversation to evaluate compaction on.

    ```python
    Scenario("booking", agent.get_state(config).values["messages"], constraints=["Never pay a deposit"])
    ```

    Args:
        name: What reports call it.
        messages: LangChain messages or OpenAI-style dicts, with the system prompt first if there is one.
        facts: What the agent must still know at the end.
        constraints: Words of the user's that must stay in every request, once they have been said.
        tools: What the agent had bound, so that it is counted.

    Raises:
        ValueError: if there are no messages, or a value, ref or constraint belongs to none of them.
    """

    def __init__(
        self,
        name: str,
        messages: Sequence[MessageLikeRepresentation],
        *,
        facts: Sequence[Fact] = (),
        constraints: Sequence[str] = (),
        tools: Sequence[Any] = (),
    ) -> None:
        if isinstance(messages, str) or not isinstance(messages, Sequence) or not messages:
            raise ValueError(f"The scenario {name!r} needs a list of messages, not {repr(messages)[:60]}.")
        self.name = name
        self.messages: tuple[BaseMessage, ...] = tuple(convert_to_messages(messages))
        self.facts, self.constraints, self.tools = tuple(facts), _as_tuple(constraints), tuple(tools)
        self.transcript = Transcript.of(self.messages)
        self.text = text_in(self.messages)
        uncited = [value for fact in self.facts if not fact.ref for value in (fact.answer, *fact.stale)]
        for phrase in (*uncited, *self.constraints):
            if not isinstance(phrase, str) or not phrase.strip() or not mentions(self.text, phrase):
                raise ValueError(f"No message of {name!r} says {phrase!r}. Give it as text, as the transcript has it.")
        for fact in self.facts:
            if fact.ref and fact.ref not in self.transcript.positions:
                raise ValueError(f"{name!r} has no message {fact.ref!r}, which the question {fact.question!r} cites.")

    def __repr__(self) -> str:
        return f"<Scenario {self.name!r}: {len(self.messages)} messages, {len(self.facts)} facts>"

    @cached_property
    def literal_facts(self) -> list[Fact]:
        """The facts whose answer stands in the transcript word for word, and so can be looked for without a model."""
        return [fact for fact in self.facts if mentions(self.text, fact.answer)]

    def ref_of(self, fact: Fact) -> str:
        """Return the ref that the fact cites, or else that of the first message to hold its answer, or else ""."""
        if fact.ref:
            return fact.ref
        messages = zip(self.transcript.refs, self.transcript.messages, strict=True)
        return next((ref for ref, message in messages if mentions(text_in([message]), fact.answer)), "")

    def is_kept(self, fact: Fact, text: str) -> bool:
        """Tell whether a text holds the fact's answer, near a word that says what it means.

        That word may come from the question, or from beside the answer in the transcript. None is needed for an answer
        that is a whole clause, or that stood alone in the transcript.
        """
        if not mentions(text, fact.answer):
            return False
        if len(stems(fact.answer)) >= _CLAUSE_WORDS:
            return True
        in_transcript = words_beside(self.text, fact.answer)
        if not in_transcript:  # it stood alone there too
            return True
        meaning = (stems(fact.question) | in_transcript) - stems(fact.answer)
        return bool(words_beside(text, fact.answer) & meaning)

    def with_facts(self, facts: Sequence[Fact]) -> "Scenario":
        """Return a copy with these facts in place of its own. Raise `ValueError` if one belongs to no message."""
        return Scenario(self.name, self.messages, facts=facts, constraints=self.constraints, tools=self.tools)

    def with_seeded_facts(self, count: int = 10, *, seed: int = 0) -> "Scenario":
        """Return a copy with made-up facts written into its older replies and tool results.

        Raises:
            ValueError: if no such message is plain text.
        """
        pick, messages, facts = random.Random(seed), list(self.messages), list(self.facts)
        older = messages[: int(SEEDED_SHARE * len(messages))]
        places = [at for at, message in enumerate(older) if _can_hold_a_fact(message)]
        if not places:
            raise ValueError(f"{self.name!r} has no older reply or tool result in plain text to write a fact into.")
        for n, number in enumerate(pick.sample(range(10_000, 100_000), count)):
            subject = f"{pick.choice(_THINGS)} {len(facts) + 1}"
            facts.append(Fact(f"What is the reference for {subject}?", f"{pick.choice('KMRTVX')}Q-{number}"))
            at = places[n * len(places) // count]
            message = messages[at]
            lines = str(message.content).split("\n")
            line = f"Needed later: the reference for {subject} is {facts[-1].answer}."
            lines.insert(pick.randint(0, len(lines)), line)
            messages[at] = message.model_copy(update={"content": "\n".join(lines)})
        return Scenario(self.name, messages, facts=facts, constraints=self.constraints, tools=self.tools)


def _as_tuple(given: Sequence[str]) -> tuple[str, ...]:
    """Return the texts as a tuple. A single string is one text."""
    return (given,) if isinstance(given, str) else tuple(given)


def _can_hold_a_fact(message: BaseMessage) -> bool:
    """Tell whether a line can be added to the message: it is a reply or a tool result, in text that is not JSON."""
    is_text = isinstance(message.content, str) and not message.content.lstrip().startswith(("{", "["))
    return is_text and role_of(message) in ("assistant", "tool")
