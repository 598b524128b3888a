"""A wrapped node may be a subgraph, and may hand the thread on."""

from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState
from langgraph.types import Command, Send, interrupt

from lg_compact import add_compaction, context_tools
from tests.support.agents import THREAD, call, fact, history, rounds, say
from tests.support.model import count, scripted, text


def conversation():
    """Long enough to be summarized, and it ends with a result that is cut."""
    return [*history(30), *rounds(1, tokens=9000, first=30)]


def contents(messages):
    return [message.content for message in messages]


def wrapped(node, model, schema=MessagesState, **others):
    graph = StateGraph(schema).add_node("agent", node).add_edge(START, "agent")
    for name, other in others.items():
        graph.add_node(name, other)
    add_compaction(graph, model, before="agent", counter=count)
    return graph


HANDOFFS = {
    "update": lambda messages: Command(graph=Command.PARENT, goto="next", update={"messages": messages}),
    "send": lambda messages: Command(graph=Command.PARENT, goto=[Send("next", {"messages": messages})]),
}


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("form", HANDOFFS)
def test_a_handoff_from_a_subgraph(form, mode):
    @tool
    def hand_over(state: Annotated[dict, InjectedState], call_id: Annotated[str, InjectedToolCallId]):
        """Hand over."""
        return HANDOFFS[form]([*state["messages"], ToolMessage("Handed over.", tool_call_id=call_id)])

    model, received = scripted([AIMessage("", tool_calls=[call("hand_over", "h")])]), []
    graph = wrapped(create_agent(model, [hand_over]), model, next=lambda state: received.extend(state["messages"]))
    agent = graph.compile(InMemorySaver())
    transcript = say(agent, conversation(), mode=mode)
    assert "<memory>" in model.seen
    assert contents(received) == [*contents(conversation()), "", "Handed over."]
    assert contents(transcript)[:63] == contents(conversation())
    assert agent.get_state(THREAD).values["compaction"]["summaries"]


def test_a_command_for_the_parent_of_the_wrapped_graph():
    def node(state):
        return Command(graph=Command.PARENT, update={"messages": [*state["messages"], model.invoke(state["messages"])]})

    model = scripted()
    parent = StateGraph(MessagesState).add_node("team", wrapped(node, model).compile()).add_edge(START, "team")
    assert contents(say(parent.compile(), conversation())) == [*contents(conversation()), "Done."]


def test_a_node_that_answers_a_call_finds_the_call_last():
    def check(state):
        return {"messages": [ToolMessage("Approved.", tool_call_id=state["messages"][-1].tool_calls[0]["id"])]}

    transcript = say(wrapped(check, scripted()).compile(), history(31)[:-1])
    assert (len(transcript), transcript[-1].tool_call_id) == (63, "call30")


def asking():
    inner = StateGraph(MessagesState).add_node("ask", lambda state: {"messages": [AIMessage(interrupt("Go on?"))]})
    return inner.add_edge(START, "ask").compile()


def test_a_wrapped_subgraph_can_be_inspected():
    agent = wrapped(asking(), scripted()).compile(InMemorySaver())
    agent.invoke({"messages": history(1)}, THREAD)
    assert [name for name, _ in agent.get_subgraphs()] == ["agent"]
    assert agent.get_state(THREAD, subgraphs=True).tasks[0].state.next == ("ask",)


def test_recall_inside_a_wrapped_subgraph_reaches_the_originals():
    model = scripted([AIMessage("", tool_calls=[call("recall", "r", query="shelf2")])], summarize="Nothing to note.")
    say(wrapped(create_agent(model, context_tools()), model).compile(), history(30))
    assert fact(2) not in text(model.requests[0])
    assert fact(2) in model.requests[1][-1].text


async def test_a_wrapped_node_adds_no_run_to_the_trace():
    async def runs(graph):
        events = graph.compile().astream_events({"messages": history(1)})
        return [event["name"] async for event in events if event["event"] == "on_chain_start"]

    plain = StateGraph(MessagesState).add_node("agent", lambda state: {}).add_edge(START, "agent")
    assert await runs(wrapped(lambda state: {}, scripted())) == await runs(plain)
