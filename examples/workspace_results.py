"""A tool that answers in the Agentic Workspace format, and what the model is sent of its result."""

import json
from typing import Any

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable

from lg_compact import create_compacting_agent


def run_tests() -> str:
    """Run the test suite."""
    lines = [f"tests/test_orders.py::test_case_{number} PASSED" for number in range(1200)]
    lines[700] = "tests/test_orders.py::test_discount FAILED: expected 9.99, got 10.0"
    result = {
        "protocol": "agentic-workspace/v1",
        "ok": False,
        "operation": "tests.run",
        "summary": "1 of 1,200 tests failed",
        "retention": {"facts": ["test_discount rounds 9.99 up"], "omit_when_summarizing": ["data.stdout"]},
        "artifacts": [{"kind": "log", "path": "logs/run_42.txt"}],
        "data": {"runId": "run_42", "exitCode": 1, "stdout": "\n".join(lines)},
    }
    return json.dumps(result)


class PrintingModel(GenericFakeChatModel):
    """Gives scripted replies, and prints each tool result that it is sent. Put your own model in its place."""

    def bind_tools(self, tools: Any, **kwargs: Any) -> Runnable[Any, AIMessage]:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> Any:
        if messages[-1].type == "tool":
            print(f"The model is sent {len(messages[-1].text):,} characters:")
            print(json.dumps(json.loads(messages[-1].text), indent=2, ensure_ascii=False))
        return super()._generate(messages, *args, **kwargs)


replies = [AIMessage("", tool_calls=[{"name": "run_tests", "args": {}, "id": "1"}]), "test_discount fails."]
agent = create_compacting_agent(
    PrintingModel(messages=iter(replies)), [run_tests], window=32_768, max_tool_result_tokens=300
)
messages = agent.invoke({"messages": ["Run the tests."]})["messages"]
print(f"The transcript keeps all {len(messages[2].text):,} characters.")
