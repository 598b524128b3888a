"""Seeded conversations for an agent with two tools. Every text is made up, and sized in the model's tokens."""

import base64
import json
import random
import re
from collections.abc import Callable
from functools import cache

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool, tool

from bench.tokens import Tokenizer, written

SYSTEM = "You work for a freight company. Use your tools, and do not guess."
TASK = "Trace last quarter's shipments through the documents. Change no record, and report weights in kilograms."
FACT = re.compile(r"Shipment [A-Z]{2}\d{4} was signed for with badge \d{5}\.")

_NOUNS = ("pallet", "crate", "dock", "driver", "manifest", "tariff", "depot", "trailer", "seal", "permit", "ferry")
_VERBS = ("weigh", "load", "scan", "route", "hold", "release", "inspect", "stack")
_HAN = "货物仓库司机码头清单运费检查装载发票路线集装箱延误到达海关重量客户"


def _code(pick: random.Random) -> str:
    verb, (noun, other) = pick.choice(_VERBS), pick.sample(_NOUNS, 2)
    return (
        f"def {verb}_{noun}(self, {other}):\n    if {other}.weight > {pick.randrange(900)}:\n"
        f"        raise ValueError('cannot {verb} this {other}')\n    return self.{noun}s.get({other}.id)"
    )


def _log(pick: random.Random) -> str:
    clock = f"{pick.randrange(24):02}:{pick.randrange(60):02}"
    who, what = pick.sample(_NOUNS, 2)
    return f"{clock} INFO {who}: asked to {pick.choice(_VERBS)} the {what}, and it went well"


def _records(pick: random.Random) -> str:
    return json.dumps({"kind": pick.choice(_NOUNS), "next": pick.choice(_VERBS), "kg": pick.randrange(5000)})


def _shipments(pick: random.Random) -> str:
    """Lines much like the facts, so that a fact cannot be picked out by its shape alone."""
    name = f"{_letters(pick)}{pick.randrange(5000, 10_000)}"
    return f"Shipment {name} was given to the {pick.choice(_NOUNS)} with slip {pick.randrange(10_000, 100_000)}."


def _sentence(pick: random.Random) -> str:
    first, second, third = pick.sample(_NOUNS, 3)
    return f"The agent checked how to {pick.choice(_VERBS)} the {first} for the {second}, and the {third} agreed."


def _letters(pick: random.Random) -> str:
    return "".join(pick.choices("BDFHKLMNPRST", k=2))


def _chinese(pick: random.Random) -> str:
    return "".join(pick.choices(_HAN, k=18)) + "。"


def _encoded(pick: random.Random) -> str:
    return base64.b64encode(pick.randbytes(57)).decode()


Line = Callable[[random.Random], str]


@cache
def _tokens_a_line(line: Line, tokenizer: Tokenizer) -> float:
    pick = random.Random(0)
    return tokenizer("\n".join(line(pick) for _ in range(200))) / 200


class Workload:
    """What the thread already holds, what the user asks, and every reply that the model is to give."""

    def __init__(self, window: int, tokenizer: Tokenizer, seed: int) -> None:
        self.window, self.tokenizer, self.pick = window, tokenizer, random.Random(seed)
        self.history: list[BaseMessage] = []
        self.request = TASK
        self.replies: list[AIMessage] = []
        self.documents: list[str] = []
        self.facts: dict[str, str] = {}
        """By the word that looks each up."""
        self.summarizer_down = False

    @property
    def opening(self) -> dict[str, list[BaseMessage]]:
        return {"messages": [*self.history, HumanMessage(self.request)]}

    @property
    def texts(self) -> list[str]:
        """All that is said in the conversation, once."""
        said = [*(message for message in self.history if message.type != "tool"), *self.replies]
        return [self.request, *self.documents, *map(written, said)]

    def tools(self, before_reading: Callable[[], object] = lambda: None) -> list[BaseTool]:
        @tool
        def open_document(number: int) -> str:
            """Open a document."""
            before_reading()
            return self.documents[number]

        @tool
        def file_report(text: str) -> str:
            """File a report."""
            return "Filed."

        return [open_document, file_report]

    def text(self, tokens: int, facts: int = 0, line: Line | None = None) -> str:
        line = line or self.pick.choice((_code, _log, _records, _shipments))
        lines = [line(self.pick) for _ in range(max(1, round(tokens / _tokens_a_line(line, self.tokenizer))))]
        for _ in range(facts):
            name = f"{_letters(self.pick)}{1000 + len(self.facts)}"
            self.facts[name] = f"Shipment {name} was signed for with badge {self.pick.randrange(10_000, 100_000)}."
            lines.insert(self.pick.randint(0, len(lines)), self.facts[name])
        return "\n".join(lines)

    def prose(self, tokens: int) -> str:
        """What a summary says beside the facts. It draws nothing from the conversation's random numbers."""
        pick = random.Random(0)
        return "\n".join(_sentence(pick) for _ in range(round(tokens / _tokens_a_line(_sentence, self.tokenizer))))

    def reading(self, tokens: int, facts: int = 0, line: Line | None = None) -> ToolCall:
        number = len(self.documents)
        self.documents.append(f"{heading(number)}\n{self.text(tokens, facts, line)}")
        return ToolCall(name="open_document", args={"number": number}, id=f"open{number}")

    def reply(self, *calls: ToolCall, saying: str = "On to the next.") -> "Workload":
        self.replies.append(AIMessage(saying, tool_calls=list(calls)))
        return self

    def loop(self, rounds: int, facts: int = 0, line: Line | None = None, share: float = 0.09) -> "Workload":
        """Tool rounds whose results take up to this share of the window."""
        with_fact, largest = set(self.pick.sample(range(rounds), min(facts, rounds))), int(share * self.window)
        for n in range(rounds):
            self.reply(self.reading(self.pick.randint(largest // 12, largest), n in with_fact, line))
        return self

    def past(self, messages: int, tokens_a_result: int, facts: int = 0) -> "Workload":
        """Finished turns of four messages each, which have never been compacted."""
        turns = messages // 4
        with_fact = set(self.pick.sample(range(turns), min(facts, turns)))
        for n in range(turns):
            call = self.reading(tokens_a_result, n in with_fact)
            result = ToolMessage(self.documents[-1], tool_call_id=call["id"], name=call["name"])
            question = HumanMessage(f"Is document {n} in order?")
            self.history += [question, AIMessage("", tool_calls=[call]), result, AIMessage("It is.")]
        return self

    def wind_down(self) -> "Workload":
        return self.loop(3, share=0.01)


def heading(number: int) -> str:
    return f"[Document {number}]"


def _outage(work: Workload) -> Workload:
    work.summarizer_down = True
    return work.loop(40, facts=10)


def _giant_request(work: Workload) -> Workload:
    work.request += "\n" + work.text(int(1.3 * work.window), facts=6)
    return work.wind_down()


def _giant_argument(work: Workload) -> Workload:
    report = ToolCall(name="file_report", args={"text": work.text(int(1.3 * work.window), facts=6)}, id="report")
    return work.reply(report).wind_down()


HARD_RUNS: dict[str, Callable[[Workload], Workload]] = {
    "long tool loop": lambda work: work.loop(80, facts=12),
    "old thread of five windows": lambda work: work.past(160, work.window // 8, facts=12).wind_down(),
    "summarizer down": _outage,
    "Chinese": lambda work: work.loop(40, facts=10, line=_chinese),
    "base64": lambda work: work.loop(40, facts=10, line=_encoded),
    "giant result": lambda work: work.reply(work.reading(int(1.3 * work.window), facts=6)).wind_down(),
    "ten parallel results": lambda work: work.reply(
        *(work.reading(work.window // 8, 1) for _ in range(10))
    ).wind_down(),
    "giant request": _giant_request,
    "giant argument": _giant_argument,
    "runaway reply": lambda work: work.reply(
        work.reading(100), saying=work.text(int(1.3 * work.window), 6)
    ).wind_down(),
}
