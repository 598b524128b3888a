"""One line added to a `create_agent` agent, with a meter from the custom stream."""

from langchain.agents import create_agent
from offline import TASK, model, read_log

from lg_compact import CompactionMiddleware, CompactionState

agent = create_agent(
    model, [read_log], middleware=[CompactionMiddleware(stream_events=True)], state_schema=CompactionState
)

for event in agent.stream({"messages": [TASK]}, stream_mode="custom"):
    if event["type"] == "lg_compact.usage":
        print(f"view {event['tokens']:>6,} of {event['window']:,}   transcript {event['transcript_tokens']:>6,}")
    elif event["type"] == "lg_compact.finished":
        print(f"Compacted {event['tokens_before']:,} tokens to {event['tokens_after']:,}.")
