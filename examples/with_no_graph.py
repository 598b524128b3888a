"""A plain tool loop: keep the ledger beside the transcript, and send the view."""

from langchain_core.messages import BaseMessage, HumanMessage
from offline import TASK, model, read_log

from lg_compact import Compactor

compactor = Compactor(model, tools=[read_log])
messages: list[BaseMessage] = [HumanMessage(TASK)]
ledger = None

while True:
    result = compactor.maybe_compact(messages, ledger)
    ledger = result.ledger
    reply = model.bind_tools([read_log]).invoke(result.view)
    messages += [reply, *map(read_log.invoke, reply.tool_calls)]
    if not reply.tool_calls:
        break

print(result.usage)
print(compactor.recall(messages, ledger, query="7919"))
