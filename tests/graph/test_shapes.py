"""Other keys, models that are chosen for each run, `create_react_agent` and the functional API."""

import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage, ToolMessage
from langchain_core.runnables import ConfigurableField
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, create_react_agent

from lg_compact import (
    CompactionMiddleware,
    Compactor,
    SettingsError,
    add_compaction,
    context_tools,
    create_compacting_agent,
    with_compaction,
)
from tests.support.agents import (
    TASK,
    THREAD,
    call,
    fact,
    history,
    read,
    readings,
    rounds,
    say,
    streamed,
    tool_loop,
)
from tests.support.model import count, scripted, text
from tests.support.providers import Answer, Anthropic, Bedrock, OpenAI

pytestmark = pytest.mark.filterwarnings("ignore:create_react_agent has been moved")

RECALLING = AIMessage("", tool_calls=[call("recall", "r", query="shelf2")])


@pytest.mark.parametrize("reducer", [add_messages, operator.add, lambda old, new: [*old, *new]])
def test_each_key_has_its_own_ledger_and_recall_follows_it(reducer):
    class State(TypedDict):
        messages: Annotated[list, reducer]
        notes: Annotated[list, reducer]

    chatting, noting = scripted(), scripted([RECALLING], summarize="Nothing to note.")
    tools = context_tools()
    graph = StateGraph(State).add_edge(START, "chat")
    graph.add_sequence(
        [
            ("chat", lambda state: {"messages": [chatting.invoke(state["messages"])]}),
            ("note", lambda state: {"notes": [noting.invoke(state["notes"])]}),
            ("tools", ToolNode(tools, messages_key="notes")),
        ]
    )
    add_compaction(graph, chatting, before="chat", counter=count)
    add_compaction(graph, noting, before="note", messages_key="notes", tools=tools, counter=count)
    agent = graph.compile(InMemorySaver())
    result = agent.invoke({"messages": [HumanMessage("Chat."), *rounds(30, first=100)], "notes": history(30)}, THREAD)

    assert result.keys() == {"messages", "notes"}
    assert text(result["notes"][:61]) == text(history(30))
    assert fact(2) not in noting.seen
    assert fact(2) in result["notes"][-1].text
    assert "shelf100" not in noting.seen
    stored = agent.get_state(THREAD).values
    assert "shelf100" in str(stored["compaction"])
    assert "Nothing to note." in str(stored["compaction_notes"])


def test_a_missing_key_is_explained():
    graph = StateGraph(TypedDict("State", {"history": list})).add_node("agent", lambda state: {})
    with pytest.raises(SettingsError, match=r"`messages_key`.*history"):
        add_compaction(graph, scripted(), before="agent")


@dataclass
class Context:
    size: str


async def later(models, size):
    return models[size]


CHOOSERS = {
    "runtime": lambda models: lambda state, runtime: models[runtime.context.size],
    "config": lambda models: lambda state, config: models[config["configurable"]["size"]],
    "async": lambda models: lambda state, runtime: later(models, runtime.context.size),
    "alternatives": lambda models: models["large"].configurable_alternatives(
        ConfigurableField("size"), default_key="large", small=models["small"]
    ),
}


@pytest.mark.parametrize("chooser", CHOOSERS)
async def test_the_model_of_the_run_sets_the_window_and_writes_the_summaries(chooser):
    models = {"large": scripted(window=100_000), "small": scripted(model_name="small")}

    def node(state, runtime):
        return {"messages": [models[runtime.context.size].invoke(state["messages"])]}

    graph = StateGraph(MessagesState, Context).add_node("agent", node).add_edge(START, "agent")
    add_compaction(graph, CHOOSERS[chooser](models), before="agent", counter=count)
    agent = graph.compile()
    await agent.ainvoke({"messages": history(30)}, {"size": "small"}, context=Context("small"))
    agent.invoke({"messages": history(30)}, {"size": "large"}, context=Context("large"))
    assert models["small"].summary_requests
    assert not models["small"].log.refused
    assert not models["large"].summary_requests
    assert models["large"].seen == text(history(30))


def in_a_node(model, **settings):
    graph = StateGraph(MessagesState).add_node("agent", lambda state: {"messages": [model.invoke(state["messages"])]})
    add_compaction(graph.add_edge(START, "agent"), model, before="agent", **settings)
    return graph.compile()


@pytest.mark.parametrize(
    "way",
    [
        in_a_node,
        lambda model, **settings: create_agent(model, [], middleware=[CompactionMiddleware(**settings)]),
        lambda model, **settings: create_compacting_agent(model, **settings),
    ],
    ids=["node", "middleware", "prebuilt"],
)
def test_a_configurable_model_sends_nothing_to_its_default(way):
    with Anthropic(100_000) as default, OpenAI(8000) as chosen:
        fields = ("model", "base_url")
        model = init_chat_model(
            f"anthropic:{default.name}", base_url=default.url, api_key="k", configurable_fields=fields
        )
        agent = way(model, window={chosen.name: 8000, "default": 100_000}, counter="estimate")
        say(agent, history(30), {"model": f"openai:{chosen.name}", "base_url": f"{chosen.url}/v1"})
    assert chosen.summary_requests
    assert len(chosen.requests) == 1
    assert not default.paths


@pytest.mark.parametrize(
    ("function", "complaint"),
    [(lambda: None, r"must take \(state, runtime\)"), (lambda state, runtime: None, "must return a chat model")],
)
def test_a_wrong_model_function_is_explained(function, complaint):
    with pytest.raises(SettingsError, match=complaint):
        say(create_compacting_agent(function), TASK)


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("checkpointer", [InMemorySaver, lambda: None])
def test_create_react_agent_sends_the_view_and_summarizes_once(checkpointer, mode):
    model = scripted(readings(40))
    compactor = Compactor(model, tools=[read], counter=count)
    agent = create_react_agent(model, [read], pre_model_hook=compactor.node, checkpointer=checkpointer())
    assert text(say(agent, TASK, {**THREAD, "recursion_limit": 200}, mode)) == text([*history(40), AIMessage("Done.")])
    assert not model.log.refused
    assert fact(0) in model.seen
    assert compactor.stats.compactions < 10


def test_create_react_agent_stores_a_view_only_where_it_differs_from_the_transcript():
    model, saver = scripted(), InMemorySaver()
    agent = create_react_agent(model, [read], pre_model_hook=Compactor(model, counter=count).node, checkpointer=saver)
    transcript = say(agent, history(30))
    assert "<memory>" in model.seen

    say(agent, [*(RemoveMessage(message.id) for message in transcript), *history(2)])
    assert model.seen == text(history(2))
    assert not saver.get(THREAD)["channel_values"]["llm_input_messages"]


def test_create_react_agent_can_be_asked_for_its_usage():
    model = scripted([AIMessage("", tool_calls=[call("get_context_usage", "u")])])
    tools = [read, *context_tools()]
    agent = create_react_agent(model, tools, pre_model_hook=Compactor(model, tools=tools, counter=count).node)
    transcript = say(agent, history(30))
    assert "4,096" in model.requests[-1][-1].text
    assert not any(message.response_metadata for message in transcript if message.type == "tool")


def test_create_react_agent_streams_nothing_of_the_view():
    model = scripted()
    agent = create_react_agent(model, [read], pre_model_hook=Compactor(model, counter=count).node)
    assert [message.text for message, _ in streamed(agent, rounds(30), "messages")] == ["Done."]
    assert "<memory>" in model.seen


def test_the_functional_api_keeps_its_ledger_and_recalls():
    model = scripted([RECALLING], summarize="Nothing to note.")
    compactor = Compactor(model, tools=context_tools(), counter=count)
    think = task(lambda view: model.invoke(view), name="think")

    @entrypoint(InMemorySaver())
    def agent(new, *, previous=None):
        messages, ledger = previous or ([], None)
        messages = [*messages, *new]
        result = compactor.maybe_compact(messages, ledger)
        reply = think(result.view).result()
        messages.append(reply)
        for made in reply.tool_calls:
            found = compactor.recall(messages, result.ledger, **made["args"], invented=True)
            messages.append(ToolMessage(found, tool_call_id=made["id"]))
        return entrypoint.final(value=messages[-1].text, save=(messages, result.ledger))

    assert fact(2) in agent.invoke(history(30), THREAD)
    assert agent.invoke([], THREAD) == "Done."
    assert compactor.stats.compactions == 1


def test_recall_with_no_state_to_read_is_answered_in_the_next_view():
    model, tools = scripted([AIMessage("", tool_calls=[call("recall", "r", query="shelf2")])]), context_tools()
    compacting = with_compaction(model, counter=count, summarizer="digest").bind_tools(tools)
    asked = compacting.invoke(history(30))
    compacting.invoke([*history(30), asked, tools[0].invoke(asked.tool_calls[0])])
    assert fact(2) in model.requests[1][-1].text


@pytest.mark.parametrize("prompt_caching", [True, False])
def test_a_wrapped_node_gives_claude_a_cache_marker_and_keeps_it_out_of_the_state(prompt_caching):
    with Anthropic(100_000) as claude:
        transcript = say(in_a_node(claude.model(), window=100_000, prompt_caching=prompt_caching), history(3))
    assert ("cache_control" in str(claude.requests[-1].body)) == prompt_caching
    assert "cache_control" not in str(transcript)


def test_a_marker_that_is_refused_is_withdrawn():
    with Anthropic(100_000) as gateway:
        refusal = {"type": "invalid_request_error", "message": "cache_control: Extra inputs are not permitted"}
        gateway.faults = [Answer(400, {"type": "error", "error": refusal})]
        assert say(in_a_node(gateway.model(), window=100_000), history(3))[-1].text == "Done."
    assert "cache_control" not in str(gateway.requests[0].body)


def test_a_wrapped_node_gives_bedrock_a_cache_point(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with Bedrock(100_000) as bedrock:
        model = bedrock.model()
        if "cache" not in (model.profile or {}):
            pytest.skip("this langchain-aws does not tell which models have a cache")
        say(in_a_node(model), TASK)
    assert "cachePoint" in str(bedrock.requests[-1].body)


def test_a_summary_is_asked_on_top_of_a_nodes_own_prompt():
    def think(state):
        return {"messages": [model.invoke([SystemMessage(prompt), *state["messages"]])]}

    model, prompt = scripted(readings(30), window=8000), "You check the warehouse records with care."
    graph = tool_loop(MessagesState, think, [read]).add_edge(START, "think").add_edge("tools", "think")
    add_compaction(graph, before="think", counter=count)
    say(graph.compile(), TASK)
    first = model.summary_requests[0]
    assert any(message.type == "tool" for message in first)
    assert first[0].text == prompt
