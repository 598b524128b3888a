"""The same agent built through each way in, and conversations to give it."""

import asyncio
from itertools import product

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from lg_compact import (
    CompactionMiddleware,
    CompactionState,
    Compactor,
    add_compaction,
    context_tools,
    create_compacting_agent,
)
from tests.support.model import count

SYSTEM = "You check the warehouse records."
TASK = "Go through every shelf and report what is out of place."
THREAD = {"configurable": {"thread_id": "one"}}
SETTINGS = {"counter": count, "stream_events": True}


def fact(number):
    return f"FACT shelf{number} = lot{number * 7919 % 10007}"


def page(number, tokens=300):
    """A result of about that many tokens, with one fact near its start."""
    lines = [f"row {row} of shelf {number}: crate in place" for row in range(max(2, tokens // 9))]
    return "\n".join([lines[0], fact(number), *lines[1:]])


@tool
def read(number: int, tokens: int = 300) -> str:
    """Read the record of one shelf."""
    return page(number, tokens)


def call(name, call_id, **arguments):
    return {"name": name, "args": arguments, "id": call_id}


def reading(number, tokens=300):
    return AIMessage("", tool_calls=[call("read", f"call{number}", number=number, tokens=tokens)])


def readings(rounds, tokens=300, first=0):
    """A script that reads so many shelves."""
    return [reading(number, tokens) for number in range(first, first + rounds)]


def other_talk():
    """So many later requests that what came before them is no part of the open task."""
    bays = map("".join, product("abcdefghijkl", repeat=2))
    requests = (f"Now count the crates in bay {bay}." for bay in bays)
    return [message for request in requests for message in (HumanMessage(request), AIMessage("Counted."))]


def rounds(how_many, tokens=300, first=0):
    """The messages that `readings` leaves behind."""
    return [
        message
        for n in range(first, first + how_many)
        for message in (reading(n, tokens), ToolMessage(page(n, tokens), tool_call_id=f"call{n}", name="read"))
    ]


def history(how_many, tokens=300):
    return [HumanMessage(TASK), *rounds(how_many, tokens)]


def with_middleware(model, tools=(read,), checkpointer=None, **settings):
    middleware = [CompactionMiddleware(**{**SETTINGS, **settings})]
    return create_agent(
        model,
        tools,
        system_prompt=SYSTEM,
        middleware=middleware,
        state_schema=CompactionState,
        checkpointer=checkpointer,
    )


def tool_loop(state_schema, think, tools):
    graph = StateGraph(state_schema).add_node("think", think).add_node("tools", ToolNode(tools))
    return graph.add_conditional_edges("think", tools_condition)


def with_add_compaction(model, tools=(read,), checkpointer=None, **settings):
    tools = [*tools, *context_tools()]

    def think(state: MessagesState):
        return {"messages": [model.bind_tools(tools).invoke([SystemMessage(SYSTEM), *state["messages"]])]}

    graph = tool_loop(MessagesState, think, tools).add_edge(START, "think").add_edge("tools", "think")
    add_compaction(graph, model, before="think", tools=tools, system_prompt=SYSTEM, **{**SETTINGS, **settings})
    return graph.compile(checkpointer)


def by_hand(model, tools=(read,), checkpointer=None, **settings):
    tools = [*tools, *context_tools()]
    compactor = Compactor(model, tools=tools, system_prompt=SYSTEM, **{**SETTINGS, **settings})

    def think(state):
        return {"messages": [model.bind_tools(tools).invoke([SystemMessage(SYSTEM), *compactor.view(state)])]}

    graph = tool_loop(CompactionState, think, tools).add_node("compact", compactor.node)
    return (
        graph.add_edge(START, "compact").add_edge("compact", "think").add_edge("tools", "compact").compile(checkpointer)
    )


def prebuilt(model, tools=(read,), checkpointer=None, **settings):
    settings = {**SETTINGS, **settings}
    return create_compacting_agent(model, tools, system_prompt=SYSTEM, checkpointer=checkpointer, **settings)


CALLING_WAYS = (with_middleware, with_add_compaction, prebuilt)
"""Those in which the library makes the model call, and so answers commands and retries."""
WAYS = (*CALLING_WAYS, by_hand)


def streamed(agent, messages, stream_mode, config=THREAD, mode="sync", **options):
    """What a run streams. `messages` is a list, or the user's text."""
    given = {"messages": [HumanMessage(messages)] if isinstance(messages, str) else messages}
    if mode == "sync":
        return list(agent.stream(given, config, stream_mode=stream_mode, **options))

    async def collect():
        return [item async for item in agent.astream(given, config, stream_mode=stream_mode, **options)]

    return asyncio.run(collect())


def say(agent, messages, config=THREAD, mode="sync", **options):
    """Run one turn, and return the transcript."""
    return streamed(agent, messages, "values", config, mode, **options)[-1]["messages"]


def of_type(events, kind):
    return [event for event in events if event["type"] == f"lg_compact.{kind}"]


def compactor_for(model, **settings):
    """A compactor, and the list that its events go to."""
    events = []
    return Compactor(model, **{"counter": count, "hooks": [events.append], **settings}), events


def warnings_in(events):
    return [event["code"] for event in of_type(events, "warning")]
