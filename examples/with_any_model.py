"""Compaction for any code that calls a chat model, here a plain loop."""

from langchain_core.messages import BaseMessage, HumanMessage
from offline import TASK, model, read_log

from lg_compact import with_compaction

assistant = with_compaction(model).bind_tools([read_log])

transcript: list[BaseMessage] = [HumanMessage(TASK)]
while (reply := assistant.invoke(transcript)).tool_calls:
    transcript += [reply, *map(read_log.invoke, reply.tool_calls)]

print(f"{reply.text} All {len(transcript) + 1} messages are kept.")
