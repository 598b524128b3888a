"""The LangGraph features that servers lean on most, asynchronously, each across a compaction."""

import re

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send

from lg_compact import CompactionMiddleware, add_compaction
from tests.support.agents import (
    CALLING_WAYS,
    call,
    fact,
    history,
    read,
    readings,
    rounds,
    say,
)
from tests.support.model import count, scripted, text


def node_for(model):
    async def node(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    return node


@pytest.mark.parametrize("route", [lambda state: "agent", lambda state: Send("agent", state)], ids=["goto", "send"])
def test_routing_into_a_model_node(route):
    model = scripted()
    graph = StateGraph(MessagesState).add_node("route", lambda state: Command(goto=route(state)))
    graph.add_edge(START, "route").add_node("agent", node_for(model))
    compactor = add_compaction(graph, model, before="agent", counter=count)
    agent = graph.compile(InMemorySaver())
    say(agent, history(20), mode="async")
    assert len(say(agent, "More.", mode="async")) == len(history(20)) + 3
    assert compactor.stats.compactions == 1
    assert model.seen.startswith(text(model.requests[0]))


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_model_nodes_with_different_windows_in_the_same_step(mode):
    models, graph = [scripted(window=8192), scripted(window=2048, model_name="small")], StateGraph(MessagesState)
    for model in models:
        graph.add_node(model.model_name, lambda state, model=model: {"messages": [model.invoke(state["messages"])]})
        add_compaction(graph.add_edge(START, model.model_name), model, before=model.model_name, counter=count)
    agent = graph.compile(InMemorySaver())
    for first in (0, 25):
        say(agent, [HumanMessage(f"Go on from {first}."), *rounds(25, first=first)], mode=mode)
        assert all(f"Go on from {first}." in model.seen and fact(first + 24) in model.seen for model in models)
    assert all(fact(number) in models[0].seen for number in range(50))
    assert not any(model.log.refused for model in models)


@pytest.mark.parametrize("way", CALLING_WAYS)
def test_a_subgraph_with_a_checkpointer_of_its_own_keeps_its_ledger_over_a_restart(way):
    saver, models = InMemorySaver(), [scripted(readings(15)), scripted()]
    for model in models:
        parent = StateGraph(MessagesState).add_node("worker", way(model, checkpointer=True)).add_edge(START, "worker")
        say(parent.compile(saver), f"Turn {len(models[0].requests)}.", mode="async")
    assert len(models[0].summary_requests) > len(models[1].summary_requests) == 0
    assert models[1].seen.startswith(models[0].seen)


@pytest.mark.parametrize("order", [list, reversed], ids=["ours outside", "ours inside"])
def test_refs_hold_beside_middleware_that_rewrites_messages(order):
    def follow_ref(request):
        ref = re.findall(r'ref="(m\w+\+\d+)"', text(request))[0]
        return AIMessage("", tool_calls=[call("recall", "look", ref=ref)])

    model = scripted([follow_ref], window=2000)
    editing = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=500, keep=8, clear_tool_inputs=True)])
    agent = create_agent(model, [read], middleware=list(order([CompactionMiddleware(counter=count), editing])))
    say(agent, [*rounds(12), HumanMessage("Look back.")])
    recalled = model.requests[-1][-1].text
    assert "[cleared]" in recalled
    assert fact(0) not in recalled
    assert not model.log.refused
