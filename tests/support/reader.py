"""A scripted model that knows only what its request holds, and can play every part in an evaluation."""

import json
import re

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from tests.support.agents import call
from tests.support.model import ScriptedModel, text

STATEMENT = re.compile(r"The code for (\w+) is (\w+)\.")
CODES = {f"door{number}": f"k{7919 * number}" for number in range(1, 9)}


def conversation(codes=CODES):
    """About 6,000 tokens, in which the assistant mentions each code once, well before the end."""
    messages = [HumanMessage("Inspect the building.")]
    for number, said in enumerate([*(f"The code for {door} is {code}." for door, code in codes.items()), *[""] * 6]):
        found = "\n".join(f"Lamp {lamp} on floor {number} is in good order" for lamp in range(45))
        messages += [
            AIMessage(f"I will look further. {said}", tool_calls=[call("look", f"c{number}", floor=number)]),
            ToolMessage(found, tool_call_id=f"c{number}", name="look"),
        ]
    return [*messages, AIMessage("All is well.")]


def keep_the_codes(messages):
    return "\n".join(["Work went on.", *dict.fromkeys(match[0] for match in STATEMENT.finditer(text(messages)))])


class Reader(ScriptedModel):
    """`summarize` writes the summaries, and `before` is called with each request."""

    summarize: object = keep_the_codes
    before: object = None

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **kwargs):
        if self.before:
            self.before(messages)
        # A copy with a script of its own, as requests arrive side by side.
        log = type(self.log)(**{**vars(self.log), "script": [self._reply(messages, tools)]})
        return ScriptedModel._generate(self.model_copy(update={"log": log}), messages, stop, run_manager, tools)

    def _reply(self, messages, tools):
        seen, asked = text(messages), next(m.text for m in reversed(messages) if m.type == "human")
        known = dict(STATEMENT.findall(seen))
        if "Write one JSON object on each line" in asked:
            cited = re.findall(rf"\[(m\w+)\] assistant: [^\n]*?{STATEMENT.pattern}", asked)
            lines = [
                {"ref": ref, "question": f"What is the code for {door}?", "answer": code} for ref, door, code in cited
            ]
            return "\n".join(map(json.dumps, lines))
        if asked.startswith("Grade each reply"):
            pairs = re.findall(r"Right answer: (.*?) \| Reply: (.*)", asked)
            same = {"12": "dozen", "the disk was full": "disk"}
            return numbered("yes" if same.get(answer, answer) in reply else "no" for answer, reply in pairs)
        doors = re.findall(r"What is the code for (\w+)\?", asked)
        if not doors:
            return self.summarize(messages)
        if "search the earlier" in asked and doors[-1] not in known and messages[-1].type == "human":
            if any(tool["function"]["name"] == "recall" for tool in tools):
                return AIMessage("", tool_calls=[call("recall", "s", query=doors[-1])])
            return AIMessage("", tool_calls=[call("grep", "s", pattern=doors[-1], path="/", output_mode="content")])
        answers = [f"It is {known[door]}" if door in known else "UNKNOWN" for door in doors]
        return answers[-1] if "search the earlier" in asked else numbered(answers)


def numbered(lines):
    return "\n".join(f"{number}. {line}" for number, line in enumerate(lines, 1))


def reader(window=16_000, **fields):
    return Reader(window=window, profile={"max_input_tokens": window}, **fields)
