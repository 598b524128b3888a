"""A new agent with compaction built in, and its slash commands."""

from langgraph.checkpoint.memory import InMemorySaver
from offline import TASK, model, read_log

from lg_compact import create_compacting_agent

agent = create_compacting_agent(model, [read_log], checkpointer=InMemorySaver())
thread = {"configurable": {"thread_id": "logs"}}

for text in (TASK, "/compact", "/usage"):
    print(f"> {text}")
    print(agent.invoke({"messages": [text]}, thread)["messages"][-1].text)
