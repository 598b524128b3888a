"""One line added to a Pydantic AI agent. Put your own model in place of the `FunctionModel`."""

from offline import DAYS, TASK, read_log
from pydantic_ai import Agent, ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart, UsageLimits
from pydantic_ai.models.function import AgentInfo, FunctionModel

from lg_compact import CallbackHook
from lg_compact.adapters.pydantic_ai import Compaction


def script(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    """Read each log, then look back at the third. Asked for a summary, list the deployments."""
    last = messages[-1].parts[-1]
    if not info.function_tools:
        return ModelResponse([TextPart("\n".join(line for line in last.content.splitlines() if "deployed" in line))])
    if isinstance(last, ToolReturnPart) and last.tool_name == "recall":
        return ModelResponse([TextPart(next(line for line in last.content.splitlines() if "day 3 deployed" in line))])
    day = int(last.tool_call_id) + 1 if isinstance(last, ToolReturnPart) else 1
    name, arguments = ("read_log", {"day": day}) if day <= DAYS else ("recall", {"query": "day 3 deployed"})
    return ModelResponse([ToolCallPart(name, arguments, str(day))])


report = CallbackHook(on_end=lambda event: print(f"Compacted {event['tokens_before']:,} to {event['tokens_after']:,}."))
agent = Agent(FunctionModel(script), tools=[read_log.func], capabilities=[Compaction(window=8192, hooks=[report])])

result = agent.run_sync(TASK, usage_limits=UsageLimits(request_limit=None))
print(f"Recalled: {result.output}")
print(f"The history has all {len(result.all_messages())} messages.")
