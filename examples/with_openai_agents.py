"""Compaction for an OpenAI Agents SDK run. Put your own model in place of the script, and drop `summarizer`."""

from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call
from offline import DAYS, TASK, read_log

from lg_compact import CallbackHook
from lg_compact.adapters.openai_agents import Compaction

set_tracing_disabled(True)  # traces would be sent to OpenAI

model = ScriptedModel(
    [
        *([function_call("read_log", {"day": day}, call_id=f"day{day}")] for day in range(1, DAYS + 1)),
        [function_call("recall", {"query": "day 3 deployed"}, call_id="look_back")],
        [assistant_message("Done.")],
    ]
)

report = CallbackHook(on_end=lambda event: print(f"Compacted {event['tokens_before']:,} to {event['tokens_after']:,}."))
compaction = Compaction(window=8192, summarizer="digest", hooks=[report])
agent = Agent("reader", model=model, tools=[function_tool(read_log.func), *compaction.tools])

result = Runner.run_sync(agent, TASK, max_turns=100, run_config=compaction.apply())
history = result.to_input_list()
print("Recalled:", next(line for line in history[-2]["output"].splitlines() if "day 3 deployed" in line))
print(f"The history has all {len(history)} items, and the model last saw {len(model.last_call.input)}.")
