"""However a wrapped node passes its messages on, the originals go and the view does not."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage, convert_to_openai_messages
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState
from langgraph.types import Command, Send, interrupt

from lg_compact import add_compaction, context_tools
from tests.support.agents import TASK, THREAD, call, fact, history, page, rounds, say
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


def test_a_send_and_another_key_get_the_originals():
    class State(MessagesState):
        archive: dict

    def node(state):
        return Command(update={"archive": {"seen": state["messages"]}}, goto=Send("next", state))

    received = []
    graph = wrapped(node, scripted(), State, next=lambda state: received.extend(state["messages"]))
    result = graph.compile().invoke({"messages": conversation()})
    assert contents(received) == contents(result["archive"]["seen"]) == contents(conversation())


REBUILT = {
    "dumps": lambda messages: [message.model_dump() for message in messages],
    "plain dicts": convert_to_openai_messages,
    "without metadata": lambda messages: [m.model_copy(update={"response_metadata": {}}) for m in messages],
}


def override(old, new):
    return new["value"] if isinstance(new, dict) else old + new


class Overriding(TypedDict):
    messages: Annotated[list, override]


@pytest.mark.parametrize("rebuilt", REBUILT)
def test_a_reducer_of_the_users_own_and_messages_built_anew(rebuilt):
    def node(state):
        return {"messages": {"type": "override", "value": REBUILT[rebuilt](state["messages"])}}

    stored = wrapped(node, scripted(), Overriding).compile().invoke({"messages": conversation()})["messages"]
    assert [m["content"] if isinstance(m, dict) else m.content for m in stored] == contents(conversation())


def test_a_reply_that_repeats_an_old_message_is_kept():
    class Appending(TypedDict):
        messages: Annotated[list, operator.add]

    model, messages = scripted(), [*history(30), AIMessage("Done."), HumanMessage("Sure?")]
    graph = wrapped(lambda state: {"messages": [model.invoke(state["messages"])]}, model, Appending)
    assert contents(graph.compile().invoke({"messages": messages})["messages"]) == [*contents(messages), "Done."]


def test_a_node_that_removes_what_it_was_given_removes_no_more():
    def node(state):
        given.extend(state["messages"])
        return {"messages": [RemoveMessage(message.id) for message in state["messages"]]}

    given = []
    left = say(wrapped(node, scripted()).compile(), rounds(30))
    assert "<memory>" in given[0].text
    assert contents(left) == contents(rounds(30))[: 61 - len(given)]


class Plain(TypedDict, total=False):
    messages: list
    picked: object


def chat(with_ids):
    messages = []
    for number in range(60):
        messages += [HumanMessage(f"Question {number}. {page(number, 60)}"), AIMessage(f"Answer {number}.")]
    messages.append(HumanMessage("And now?"))
    return [m.model_copy(update={"id": str(n)}) for n, m in enumerate(messages)] if with_ids else messages


@pytest.mark.parametrize("with_ids", [True, False])
@pytest.mark.parametrize(("key", "dropped"), [("messages", 1), ("messages", 2), ("picked", 1)])
def test_a_node_that_drops_memory_drops_only_what_it_saw(key, dropped, with_ids):
    def node(state):
        given.extend(state["messages"])
        return {key: [*state["messages"][dropped:], AIMessage("Done.")]}

    given, messages = [], chat(with_ids)
    left = wrapped(node, scripted(), Plain).compile().invoke({"messages": messages})[key]
    assert "<memory>" in given[0].text
    first_seen = len(messages) - len(given)
    assert left == [*messages[:first_seen], *messages[first_seen + dropped :], AIMessage("Done.")]


def test_a_node_that_drops_the_only_message_of_the_view():
    def node(state):
        given.extend(state["messages"])
        return {"messages": [*state["messages"][1:], AIMessage("Done.")]}

    given, messages = [], [*chat(with_ids=True)[:-1], HumanMessage(page(60, 1500))]
    left = wrapped(node, scripted(), Plain).compile().invoke({"messages": messages})["messages"]
    assert len(given) == 1
    assert left == [*messages[:-1], AIMessage("Done.")]


@pytest.mark.parametrize("with_ids", [True, False])
def test_what_a_node_picks_from_the_view_is_no_more_than_it_picked(with_ids):
    def picked(pick, messages):
        graph = wrapped(lambda state: {"picked": pick(state["messages"])}, scripted(), Plain)
        return graph.compile().invoke({"messages": messages})["picked"]

    messages = chat(with_ids)
    first, length = picked(lambda view: (view[0].text, len(view)), messages)
    assert "<memory>" in first
    assert picked(lambda view: view[0], messages) == messages[-length]
    assert picked(lambda view: view[-1:], messages) == messages[-1:]
    assert picked(lambda view: view[0], history(30)).text == TASK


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


def test_a_subgraph_that_resumes_with_the_view_of_an_earlier_attempt():
    saver = InMemorySaver()
    wrapped(asking(), scripted()).compile(saver).invoke({"messages": conversation()}, THREAD)
    with_room = wrapped(asking(), scripted(window=1_000_000)).compile(saver)
    transcript = with_room.invoke(Command(resume="Yes."), THREAD)["messages"]
    assert contents(transcript) == [*contents(conversation()), "Yes."]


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
