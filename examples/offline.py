"""A scripted model and a tool, so that the examples need no key. Put your own in their place."""

from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.tools import tool

DAYS = 40
TASK = f"Read the logs of days 1 to {DAYS}."


@tool
def read_log(day: int) -> str:
    """Read the server's log of one day."""
    lines = [f"day {day} {hour:02}:00 served {day * hour * 37 % 900} requests, all healthy" for hour in range(24)]
    return "\n".join([*lines, f"day {day} deployed build_{day * 7919}"])


class ScriptedModel(BaseChatModel):
    """Reads one log after another. Asked for a summary, it lists the deployments that it is shown."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **kwargs: Any) -> Runnable[Any, AIMessage]:
        return self

    def _generate(self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **_: Any) -> ChatResult:
        last = messages[-1]
        day = int(last.tool_call_id) + 1 if isinstance(last, ToolMessage) else 1
        if "lg_compact" in run_manager.tags:
            lines = (line for message in messages for line in message.text.splitlines())
            reply = AIMessage("\n".join(line for line in lines if "deployed" in line))
        elif day <= DAYS:
            reply = AIMessage("", tool_calls=[{"name": "read_log", "args": {"day": day}, "id": str(day)}])
        else:
            reply = AIMessage(f"I have read all {DAYS} logs.")
        return ChatResult(generations=[ChatGeneration(message=reply)])


model = ScriptedModel(profile={"max_input_tokens": 8192})
