"""A model from `with_compaction` works wherever a chat model does, and compacts once."""

import asyncio
import copy
import operator
import warnings
from functools import reduce

import pytest
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import ConfigurableField
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import create_react_agent
from pydantic import BaseModel

from lg_compact import (
    CompactionError,
    CompactionMiddleware,
    Compactor,
    SettingsError,
    add_compaction,
    context_tools,
    read_memory,
    read_usage,
    with_compaction,
)
from lg_compact.engine import intercept
from lg_compact.summaries.stores import open_store
from tests.support.agents import (
    SYSTEM,
    TASK,
    THREAD,
    call,
    fact,
    history,
    of_type,
    read,
    reading,
    readings,
    rounds,
    say,
)
from tests.support.model import ScriptedModel, count, scripted, streaming, text
from tests.support.providers import Anthropic


def compacting(model, **settings):
    return with_compaction(model, counter=count, **settings)


def react_agent(model, tools, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it is deprecated, and widely used
        return create_react_agent(model, tools, **options)


async def collected(chunks):
    return [chunk async for chunk in chunks]


CALLS = {
    "invoke": lambda model, messages: model.invoke(messages),
    "ainvoke": lambda model, messages: asyncio.run(model.ainvoke(messages)),
    "batch": lambda model, messages: model.batch([messages])[0],
    "stream": lambda model, messages: reduce(operator.add, model.stream(messages)),
    "astream": lambda model, messages: reduce(operator.add, asyncio.run(collected(model.astream(messages)))),
}


@pytest.mark.parametrize("how", CALLS)
@pytest.mark.parametrize("make", [scripted, streaming])
def test_each_way_of_calling_fits_and_the_next_call_extends_the_view(make, how):
    model = make(["All is in place."])
    wrapped = compacting(model)
    reply = CALLS[how](wrapped, history(30))
    paid = len(model.summary_requests)
    CALLS[how](wrapped, [*history(30), AIMessage(reply.text), HumanMessage("Sure?")])
    assert reply.text == "All is in place."
    assert "<memory>" in text(model.requests[0])
    assert model.seen.startswith(text(model.requests[0]))
    assert (len(model.summary_requests), model.log.refused) == (paid, [])


@pytest.mark.parametrize("how", ["stream", "astream"])
def test_a_refused_stream_is_shrunk_and_sent_again(how):
    model = streaming(["All is in place."], window=3000)
    model.profile["max_input_tokens"] = 20_000
    assert CALLS[how](compacting(model), history(30)).text == "All is in place."
    assert len(model.log.refused) >= 1


@pytest.mark.skipif(not hasattr(BaseChatModel, "_chat_model_stream_v3"), reason="an older langchain-core")
@pytest.mark.filterwarnings("ignore:.*in beta")
def test_an_event_stream_fits():
    model = streaming(["All is in place."])
    assert "".join(compacting(model).stream_events(history(30), version="v3").text) == "All is in place."
    assert "<memory>" in model.seen


def test_the_original_model_is_left_as_it_is():
    model = scripted(window=100_000)
    wrapped = compacting(model, window=4096)
    model.invoke(history(30))
    assert isinstance(wrapped, ScriptedModel)
    assert text(model.requests[0]) == text(history(30))


def test_in_a_chain():
    model = scripted()
    prompt = ChatPromptTemplate([("system", SYSTEM), ("placeholder", "{past}")])
    assert (prompt | compacting(model) | StrOutputParser()).invoke({"past": history(30)}) == "Done."
    assert model.requests[0][0].text == SYSTEM
    assert "<memory>" in model.requests[0][1].text


def test_in_the_functional_api():
    @task
    def think(messages):
        return wrapped.invoke(messages)

    @entrypoint(checkpointer=InMemorySaver())
    def agent(messages):
        while (reply := think(messages).result()).tool_calls:
            messages = [*messages, reply, read.invoke(reply.tool_calls[0])]
        return reply.text

    model = scripted(readings(25))
    wrapped = compacting(model).bind_tools([read])
    assert agent.invoke([HumanMessage(TASK)], THREAD) == "Done."
    assert fact(0) in model.seen
    assert len(model.summary_requests) < 8


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_prebuilt_agent_gets_recall_and_its_meter(mode):
    asks = AIMessage("", tool_calls=[call("recall", "r", query="shelf2"), call("get_context_usage", "u")])
    model = scripted([asks], summarize="Nothing to note.")
    transcript = say(react_agent(compacting(model), [read, *context_tools()]), history(30), mode=mode)
    assert fact(2) not in text(model.requests[0])
    assert fact(2) in model.requests[1][-2].text
    assert fact(2) in transcript[-3].text
    assert model.requests[1][-1].text.startswith("Context:")


def test_structured_output_is_counted_and_parsed():
    class Report(BaseModel):
        verdict: str

    model = scripted([AIMessage("", tool_calls=[call("Report", "r", verdict="tidy")])])
    assert compacting(model).with_structured_output(Report).invoke(history(30)) == Report(verdict="tidy")
    assert "<memory>" in model.seen


def test_a_model_that_is_wrapped_anew_for_each_call_goes_on_from_its_ledger():
    model = scripted()
    compacting(model).invoke(history(30))
    paid = len(model.summary_requests)
    compacting(model).invoke([*history(30), AIMessage("Done."), HumanMessage("Sure?")])
    assert len(model.summary_requests) == paid > 0


def test_runs_that_open_alike_do_not_share_a_bill(tmp_path):
    def filed_after_a_run():
        model.invoke([HumanMessage("Hello")])
        return {entry.text for entry in open_store(tmp_path / "cache.db").entries() if '"bill"' in entry.text}

    model = compacting(scripted(), cache=tmp_path / "cache.db")
    assert filed_after_a_run() == filed_after_a_run() == filed_after_a_run() != set()


WRAPPINGS = {
    "tools": lambda model: model.bind_tools([read]),
    "retries": lambda model: model.with_retry(),
    "fallbacks": lambda model: scripted([ConnectionError()], model_name="down").with_fallbacks([model]),
    "fields": lambda model: model.configurable_fields(max_tokens=ConfigurableField("reply")),
    "alternatives": lambda model: scripted().configurable_alternatives(ConfigurableField("which"), other=model),
    "already compacting": compacting,
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_a_model_with_something_bound(wrapping):
    model = scripted()
    compacting(WRAPPINGS[wrapping](model)).invoke(history(30), {"configurable": {"reply": 50, "which": "other"}})
    assert model.seen.count("<memory>") == 1


def test_a_deep_copy_still_compacts():
    clone = copy.deepcopy(compacting(scripted()))
    clone.invoke(history(30))
    assert "<memory>" in clone.seen


def test_a_model_that_the_run_chooses():
    with Anthropic(12_000, shelves=0) as claude:
        real = claude.model()
        chosen = init_chat_model(configurable_fields=["model"], base_url=real.anthropic_api_url, api_key="none")
        with_compaction(chosen, window=12_000).invoke(history(60), {"configurable": {"model": real.model}})
    assert "<memory>" in claude.answered[-1].prompt


def test_what_is_no_chat_model_is_refused():
    with pytest.raises(SettingsError, match="needs a chat model, not a RunnableSequence"):
        with_compaction(scripted() | StrOutputParser())


@pytest.mark.parametrize("outer", ["middleware", "add_compaction", "both", "hook"])
def test_nested_ways_in_compact_once(outer):
    events, model = [], scripted(readings(4, first=30))
    settings = {"counter": count, "hooks": [events.append]}
    middleware = [CompactionMiddleware(**settings)] if outer in ("middleware", "both") else []
    agent = create_agent(with_compaction(model, **settings), [read], middleware=middleware)
    if outer == "hook":
        hook = Compactor(model, tools=[read], **settings).node
        agent = react_agent(with_compaction(model, **settings), [read], pre_model_hook=hook)
    elif outer != "middleware":
        graph = StateGraph(MessagesState).add_node("worker", agent).add_edge(START, "worker")
        add_compaction(graph, before="worker", **settings)
        agent = graph.compile()
    assert text(say(agent, history(30))) == text([*history(30), *rounds(4, first=30), AIMessage("Done.")])
    assert [text(request).count("<memory>") for request in model.requests] == [1] * 5
    assert len(of_type(events, "usage")) == 5
    assert of_type(events, "warning") == []


def test_a_langchain_that_calls_models_in_another_way_is_named(monkeypatch):
    monkeypatch.setattr(intercept, "_originals", {})
    monkeypatch.setattr(BaseChatModel, "stream", lambda self, prompt: None)
    with pytest.raises(CompactionError, match=r"has changed BaseChatModel\.stream"):
        with_compaction(scripted())


def test_the_usage_tool_answers_in_a_loop_with_no_graph():
    model = scripted([reading(0), AIMessage("", tool_calls=[call("get_context_usage", "u")]), reading(1)])
    tools = {tool.name: tool for tool in [read, *context_tools()]}
    bound, messages = with_compaction(model).bind_tools([*tools.values()]), [HumanMessage(TASK)]
    while (reply := bound.invoke(messages)).tool_calls:
        messages += [reply, *(tools[made["name"]].invoke(made) for made in reply.tool_calls)]
    assert "Transcript: 3 messages" in model.requests[2][-1].content
    assert model.requests[3][:5] == model.requests[2]


@pytest.mark.parametrize("function", [read_memory, read_usage])
def test_a_ledger_in_the_cache_is_not_read_as_an_empty_one(function):
    model = with_compaction(scripted())
    graph = StateGraph(MessagesState).add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
    agent = graph.add_edge(START, "think").compile(InMemorySaver())
    agent.invoke({"messages": history(30)}, THREAD)
    with pytest.raises(CompactionError, match="no `compaction` key"):
        function(agent, THREAD)
