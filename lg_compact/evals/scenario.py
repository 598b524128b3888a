"""A finished conversation, with what must outlive its compaction."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage, MessageLikeRepresentation, convert_to_messages

from lg_compact.core.history.messages import role_of
from lg_compact.evals.wording import mentions, text_in

OLDER_SHARE = 0.8
"""Facts are seeded in this much of a conversation. The newest messages stay in view, and would prove nothing."""

_THINGS = ("rollback", "audit", "handover", "vendor", "incident", "backup", "invoice", "release", "licence", "refund")


@dataclass(frozen=True)
class Fact:
    question: str
    """What the probe asks."""
    answer: str
    """A short, distinctive value, written as the transcript has it."""
    stale: Sequence[str] = ()
    """Earlier values, which the answer replaced."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "stale", _texts(self.stale))


class Scenario:
    """A conversation to play through the compactor.

    Args:
        name: What reports call it.
        messages: LangChain messages or OpenAI-style dicts, with the system prompt first if there is one.
        facts: What the agent must still know at the end.
        constraints: Words of the user's that must stay in every request, once they have been said.
        tools: What the agent had bound, so that it is counted.

    Raises:
        ValueError: if there are no messages, or a value or constraint stands in none of them.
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
        self.facts, self.constraints, self.tools = tuple(facts), _texts(constraints), tuple(tools)
        text = text_in(self.messages)
        for phrase in (*(value for fact in self.facts for value in (fact.answer, *fact.stale)), *self.constraints):
            if not isinstance(phrase, str) or not phrase.strip() or not mentions(text, phrase):
                raise ValueError(f"No message of {name!r} says {phrase!r}. Give it as text, as the transcript has it.")

    def __repr__(self) -> str:
        return f"<Scenario {self.name!r}: {len(self.messages)} messages, {len(self.facts)} facts>"

    def with_seeded_facts(self, count: int = 10, *, seed: int = 0) -> "Scenario":
        """A copy with made-up facts written into its older replies and tool results, for a transcript with no labels.

        Raises:
            ValueError: if no such message is plain text.
        """
        pick, messages, facts = random.Random(seed), list(self.messages), list(self.facts)
        older = messages[: int(OLDER_SHARE * len(messages))]
        places = [at for at, message in enumerate(older) if _takes_a_line(message)]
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


def _texts(given: Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _takes_a_line(message: BaseMessage) -> bool:
    """JSON would be spoiled by one."""
    is_text = isinstance(message.content, str) and not message.content.lstrip().startswith(("{", "["))
    return is_text and role_of(message) in ("assistant", "tool")
