"""A deep agent whose subagent reads far more than its window holds. It needs `pip install deepagents`.

python examples/with_deepagents.py                     # no key: a script stands in for the model
python examples/with_deepagents.py openai:gpt-5.4      # any name that LangChain's init_chat_model takes
"""

import sys
from pydoc_data.topics import topics

from deepagents import create_deep_agent
from langchain.chat_models import init_chat_model
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from lg_compact import for_deepagents

SECTIONS = sorted(topics)[:30]
ERRAND = f"Read sections 0 to {len(SECTIONS) - 1} of Python's language reference, and say what they cover."


@tool
def read(number: int) -> str:
    """Read one section of Python's language reference."""
    return topics[SECTIONS[number]] if 0 <= number < len(SECTIONS) else f"There is no section {number}."


class Script(GenericFakeChatModel):
    def bind_tools(self, *tools: object, **settings: object) -> "Script":
        return self


def calling(name: str, call_id: str, **arguments: object) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": call_id}])


def report(event: dict) -> None:
    if event["type"] == "lg_compact.finished":
        print(f"Compacted {event['tokens_before']:,} tokens to {event['tokens_after']:,}.")


settings = {"window": 16_000, "hooks": [report]}
if len(sys.argv) > 1:
    model = init_chat_model(sys.argv[1])
else:
    delegation = calling("task", "errand", description=ERRAND, subagent_type="reader")
    readings = [calling("read", f"call{number}", number=number) for number in range(len(SECTIONS))]
    model = Script(messages=iter([delegation, *readings, "I have read them.", "The reader has read every section."]))
    settings["summarizer"] = "digest"  # a script cannot summarize

reader = {"name": "reader", "description": "Reads the reference.", "system_prompt": "Read in order.", "tools": [read]}
agent = create_deep_agent(model, **for_deepagents(subagents=[reader], **settings))

print(agent.invoke({"messages": [f"Give the reader this task: {ERRAND}"]})["messages"][-1].text)
