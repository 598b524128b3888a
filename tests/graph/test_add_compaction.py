"""Graphs as people really write them."""

from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Overwrite, Send
from pydantic import BaseModel

from lg_compact import CompactionError, CompactionState, Compactor, SettingsError, add_compaction
from tests.support.agents import TASK, THREAD, history, read, readings, rounds, say
from tests.support.model import count, scripted, text


class PlainList(TypedDict):
    messages: list


class Validated(BaseModel):
    messages: Annotated[list, add_messages]


@dataclass(frozen=True)
class Frozen:
    messages: Annotated[list, add_messages]


def one_node(schema, node, model):
    graph = StateGraph(schema).add_node("agent", node).add_edge(START, "agent")
    add_compaction(graph, model, before="agent", counter=count)
    return graph.compile(InMemorySaver())


def in_place(state, reply):
    state["messages"].append(reply)
    return state


WRITES = {
    "the reply": lambda state, reply: {"messages": reply},
    "the list plus the reply": lambda state, reply: {"messages": state["messages"] + [reply]},
    "copies plus the reply": lambda state, reply: {"messages": [*(m.model_copy() for m in state["messages"]), reply]},
    "the state itself": in_place,
    "a command": lambda state, reply: Command(update={"messages": [*state["messages"], reply]}),
    "several commands": lambda state, reply: [Command(update={"messages": [*state["messages"], reply]})],
    "an overwrite": lambda state, reply: {"messages": Overwrite([*state["messages"], reply])},
    "a reset": lambda state, reply: {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *state["messages"], reply]},
}


@pytest.mark.parametrize(
    ("schema", "write"),
    [
        *((schema, write) for schema in (MessagesState, CompactionState) for write in WRITES),
        (PlainList, "the list plus the reply"),
        (PlainList, "copies plus the reply"),
    ],
)
def test_the_view_is_never_written_over_the_originals(schema, write):
    model, messages = scripted(), [*history(30), *rounds(1, tokens=3000, first=30)]
    agent = one_node(schema, lambda state: WRITES[write](state, model.invoke(state["messages"])), model)
    expected = [*(message.content for message in messages), "Done."]
    assert [message.content for message in say(agent, messages)] == expected
    assert "<memory>" in model.seen


@pytest.mark.parametrize("schema", [Validated, Frozen])
def test_a_state_that_is_not_a_dict(schema):
    model = scripted()
    agent = one_node(schema, lambda state: schema(messages=[*state.messages, model.invoke(state.messages)]), model)
    assert len(say(agent, history(30))) == 62
    paid = len(model.summary_requests)
    say(agent, "More.")
    assert len(model.summary_requests) == paid
    assert "<memory>" in model.seen


def test_an_async_node():
    async def node(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    model = scripted()
    say(one_node(MessagesState, node, model), history(30), mode="async")
    assert "<memory>" in model.seen


def test_a_nodes_own_edits_and_removals_pass():
    def node(state):
        call, result = state["messages"][-2:]
        return {
            "messages": [call.model_copy(update={"content": "Edited.", "tool_calls": []}), RemoveMessage(result.id)]
        }

    transcript = say(one_node(MessagesState, node, scripted()), history(30))
    assert (len(transcript), transcript[-1].content) == (60, "Edited.")


def test_a_subgraph_as_the_model_node_keeps_the_transcript_whole():
    model = scripted(readings(1, first=30))
    transcript = say(one_node(MessagesState, create_agent(model, [read]), model), history(30))
    assert text(transcript) == text([*history(31), AIMessage("Done.")])


@pytest.mark.parametrize("route", [lambda state: "agent", lambda state: Send("agent", state)])
def test_command_and_send_reach_the_model_node_with_its_ledger(route):
    model = scripted()
    graph = (
        StateGraph(MessagesState).add_node("route", lambda state: Command(goto=route(state))).add_edge(START, "route")
    )
    graph.add_node("agent", lambda state: {"messages": [model.invoke(state["messages"])]})
    compactor = add_compaction(graph, model, before="agent", counter=count)
    agent = graph.compile(InMemorySaver())
    say(agent, history(30))
    say(agent, "More.")
    assert compactor.stats.compactions == 1
    assert model.seen.startswith(text(model.requests[0]))


def test_sends_with_conversations_of_their_own_leave_the_ledger_alone():
    def fan_out(state):
        return [Send("agent", {"messages": [HumanMessage(f"Job {n}"), *rounds(30, first=100 * n)]}) for n in (1, 2)]

    model = scripted()
    graph = StateGraph(CompactionState).add_conditional_edges(START, fan_out)
    graph.add_node("agent", lambda state: {"messages": [model.invoke(state["messages"])]})
    add_compaction(graph, model, before="agent", counter=count)
    assert not graph.compile().invoke({"messages": [TASK]}).get("compaction")
    assert sorted(("shelf100" in text(r), "shelf200" in text(r)) for r in model.requests) == [
        (False, True),
        (True, False),
    ]


def test_several_model_nodes_with_different_windows():
    large, small = scripted(window=8192), scripted(window=2048, model_name="small")
    graph = StateGraph(MessagesState).add_edge(START, "plan")
    graph.add_sequence(
        [
            (name, lambda state, model=model: {"messages": [model.invoke(state["messages"]), HumanMessage("Next.")]})
            for name, model in (("plan", large), ("act", small), ("review", large))
        ]
    )
    add_compaction(graph, large, before=["plan", "review"], counter=count)
    add_compaction(graph, small, before="act", counter=count)
    agent = graph.compile(InMemorySaver())
    say(agent, history(40))
    assert say(agent, "/usage")[-1].content.startswith("Context:")
    assert (len(large.requests), len(small.requests), large.log.refused, small.log.refused) == (2, 1, [], [])


def test_an_unknown_node_is_named():
    with pytest.raises(SettingsError, match=r"must name nodes of the graph \(agent\), not 'model'"):
        add_compaction(StateGraph(MessagesState).add_node("agent", lambda state: {}), scripted(), before="model")


def test_by_hand_a_state_without_the_ledger_is_explained():
    compactor = Compactor(scripted(), counter=count)
    graph = StateGraph(MessagesState).add_sequence([("compact", compactor.node), ("agent", compactor.view)])
    with pytest.raises(CompactionError, match="CompactionState"):
        graph.add_edge(START, "compact").compile().invoke({"messages": [TASK]}, THREAD)
