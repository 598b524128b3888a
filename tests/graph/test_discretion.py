"""An app's users see only the app, and its threads and tenants stay apart."""

import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import after_model
from langchain.agents.structured_output import ToolStrategy
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel

from lg_compact import (
    CompactionError,
    CompactionMiddleware,
    CompactionState,
    aread_usage,
    erase,
    read_usage,
    with_compaction,
)
from lg_compact.core.history.ledger import Ledger
from lg_compact.summaries.stores import open_store
from tests.support.agents import (
    TASK,
    THREAD,
    WAYS,
    call,
    history,
    of_type,
    prebuilt,
    read,
    readings,
    rounds,
    say,
    streamed,
    with_middleware,
)
from tests.support.model import count, scripted, text


def with_the_model(model, **settings):
    return create_agent(with_compaction(model, counter=count, **settings), [read])


def by_tenant(config):
    return config["configurable"]["tenant"]


def tenants_thread(tenant, name="42"):
    return {"configurable": {"thread_id": name, "tenant": tenant}}


@pytest.mark.filterwarnings("ignore:.*v1.*")
@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("way", [*WAYS, with_the_model])
async def test_no_summary_reaches_astream_events(way, version):
    model = scripted(readings(2, first=15), summarize=lambda messages: "INTERNAL NOTES")
    events = [event async for event in way(model).astream_events({"messages": history(15)}, THREAD, version=version)]
    assert "INTERNAL NOTES" in model.seen
    assert len([event for event in events if event["event"] == "on_chat_model_start"]) == len(model.requests)
    assert not [event for event in events if event["name"] in ("summarize", "compaction")]
    outputs = [event["data"].get("chunk") for event in events if event["event"] == "on_chat_model_stream"]
    assert "INTERNAL" not in repr(outputs)


def test_a_usage_counter_still_sees_the_summaries():
    class Counter(UsageMetadataCallbackHandler):
        calls = 0

        def on_llm_end(self, *_, **__):
            self.calls += 1

    model, counter = scripted(), Counter()
    say(with_middleware(model), history(15), {**THREAD, "callbacks": [counter]})
    assert counter.calls == 1 + len(model.summary_requests) > 1


def test_no_event_is_streamed_unless_asked_for():
    agent = create_agent(scripted(), [read], middleware=[CompactionMiddleware(counter=count)])
    assert streamed(agent, history(15), "custom") == []


@pytest.mark.parametrize("way", [*WAYS, with_the_model])
async def test_events_that_are_asked_for_reach_astream_events_with_their_thread_and_scope(way):
    hooked = []
    agent = way(scripted(), stream_events=True, cache_scope=by_tenant, hooks=[hooked.append])
    stream = agent.astream_events({"messages": history(15)}, tenants_thread("acme"), version="v2")
    events = [event async for event in stream if event["event"] == "on_custom_event"]
    assert [(event["name"], event["data"]) for event in events] == [(event["type"], event) for event in hooked]
    assert of_type(hooked, "finished")
    assert {(event["thread_id"], event["scope"]) for event in hooked} == {("42", "acme")}


class Answer(BaseModel):
    """The answer."""

    about: str


@pytest.mark.parametrize("command", ["/usage", "/compact"])
def test_a_command_never_robs_a_caller_of_its_structured_answer(command):
    model = scripted([lambda messages: AIMessage("", tool_calls=[call("Answer", "a", about=messages[-1].text)])])
    agent = create_agent(model, response_format=ToolStrategy(Answer), middleware=[CompactionMiddleware(counter=count)])
    assert agent.invoke({"messages": [command]})["structured_response"] == Answer(about=command)


@pytest.mark.parametrize("way", WAYS)
def test_usage_is_read_without_a_message(way):
    model = scripted()
    agent = way(model, checkpointer=InMemorySaver())
    assert read_usage(agent, THREAD).meter is None
    *_, meter = of_type(streamed(agent, history(15), "custom"), "usage")
    checkpoint = agent.get_state(THREAD).config

    usage = read_usage(agent, THREAD)

    assert (usage.meter.tokens, usage.meter.window) == (meter["tokens"], 4096)
    assert usage.bill.summarizer.prompt_tokens == sum(map(count, model.summary_requests)) > 0
    assert asyncio.run(aread_usage(agent, THREAD)) == usage
    assert agent.get_state(THREAD).config == checkpoint


def test_a_graph_without_a_ledger_is_not_reported_as_free():
    graph = StateGraph(MessagesState).add_node("agent", with_middleware(scripted())).add_edge(START, "agent")
    with pytest.raises(CompactionError, match="no `compaction` key"):
        read_usage(graph.compile(InMemorySaver()), THREAD)


def test_an_error_that_repeats_one_tenants_words_shrinks_nobodys_window():
    def echo(messages):
        raise ValueError(f"Extra inputs are not permitted: {messages[-1].text!r}")

    model = scripted([echo], window=50_000)
    agent = with_middleware(model, cache_scope=by_tenant)
    with pytest.raises(ValueError, match="Extra inputs"):
        say(agent, "Why do I get: maximum context length is 4097 tokens?", tenants_thread("a"))
    assert streamed(agent, TASK, "custom", tenants_thread("b"))[-1]["window"] == 50_000


def test_erase_and_clear_cache_leave_another_tenants_thread_of_the_same_id():
    store = InMemoryStore()
    middleware = {name: CompactionMiddleware(counter=count, cache=store, cache_scope=name) for name in "abc"}
    agents = {
        name: create_agent(scripted(), middleware=[middleware[name]], checkpointer=InMemorySaver()) for name in "abc"
    }
    for agent in agents.values():
        say(agent, history(15))

    erase(agents["a"], THREAD, "shelf1")
    middleware["b"].clear_cache(thread_id="one")

    assert {entry.scope for entry in open_store(store).entries()} == {"c"}


def test_clear_cache_asks_which_tenants_thread_is_meant():
    compaction = CompactionMiddleware(counter=count, cache_scope=by_tenant)
    for tenant in "ab":
        say(create_agent(scripted(), middleware=[compaction]), history(15), tenants_thread(tenant))
    with pytest.raises(CompactionError, match="2 scopes have a thread '42'"):
        compaction.clear_cache(thread_id="42")
    assert compaction.clear_cache(thread_id="42", scope="a") == compaction.clear_cache(thread_id="42") > 0


@pytest.mark.parametrize("shared_rounds", [0, 20])
def test_an_opening_with_the_same_id_brings_nobody_anothers_ledger_or_bill(shared_rounds):
    def serve(customer, messages):
        model = scripted(summarize=lambda request: f"Seen: {'Alice' in text(request)}.")
        ledgers = []

        @after_model(state_schema=CompactionState)
        def note(state, runtime):
            ledgers.append(state["compaction"])

        agent = create_agent(model, [read], middleware=[CompactionMiddleware(counter=count), note])
        graph = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent")
        opening = [AIMessage("Welcome!", id="welcome"), *history(shared_rounds)]
        given = {"messages": [*opening, HumanMessage(f"I am {customer}."), *messages]}
        graph.compile().invoke(given)
        return ledgers[-1], model

    serve("Alice", rounds(20, first=50))
    ledger, model = serve("Bob", [])

    assert not re.search("Alice|Seen: True", repr(ledger) + model.seen)
    bill = Ledger.load(ledger).bill
    assert bill.summarizer.prompt_tokens == sum(map(count, model.summary_requests))
    assert bill.agent.output_tokens < 2 * count([AIMessage("Done.")])


@pytest.mark.parametrize("way", [with_middleware, prebuilt])
async def test_a_thread_does_not_wait_for_the_pool_that_sync_tools_fill(way):
    class AsyncModel(type(scripted())):
        async def _agenerate(self, messages, stop=None, run_manager=None, **options):
            return self._generate(messages, stop, None, **options)

    model = scripted([AIMessage("", tool_calls=[call("recall", "r", query="shelf3")])])
    model.__class__ = AsyncModel
    loop, release = asyncio.get_running_loop(), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))
    slow_tool = loop.run_in_executor(None, release.wait)
    try:
        result = await asyncio.wait_for(way(model).ainvoke({"messages": history(15)}), 60)
    finally:
        release.set()
        await slow_tool
    assert result["messages"][-1].text == "Done."
