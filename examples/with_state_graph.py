"""Compaction for a graph that you built yourself. The model node does not change."""

from langchain_core.messages import BaseMessage, SystemMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from offline import TASK, model, read_log

from lg_compact import add_compaction, context_tools

prompt = "You review server logs."
tools = [read_log, *context_tools()]


def think(state: MessagesState) -> dict[str, list[BaseMessage]]:
    return {"messages": [model.bind_tools(tools).invoke([SystemMessage(prompt), *state["messages"]])]}


builder = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode(tools))
builder.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
compactor = add_compaction(builder, before="think")

transcript = builder.compile().invoke({"messages": [TASK]})["messages"]
print(f"{transcript[-1].text} All {len(transcript)} messages are kept.")
print(compactor.stats)
