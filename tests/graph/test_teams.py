"""Agents that share a thread, through the real langgraph-supervisor and langgraph-swarm."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph_supervisor import create_supervisor
from langgraph_swarm import create_handoff_tool, create_swarm

from lg_compact import CompactionMiddleware, Compactor, add_compaction
from tests.support.agents import TASK, THREAD, call, fact, history, page, read, readings, say
from tests.support.model import count, scripted, text

pytestmark = pytest.mark.filterwarnings("ignore:create_react_agent has been moved")

LONG = {**THREAD, "recursion_limit": 500}
WINDOW, SHIFTS, ROUNDS = 6000, 12, 5


def transfer(to, number):
    return AIMessage("", tool_calls=[call(f"transfer_to_{to}", f"transfer{number}")])


def worker(model, name, *tools, around=(), later=(), **settings):
    middleware = [*around, CompactionMiddleware(stream_events=True, counter=count, **settings), *later]
    return create_agent(model, [read, *tools], name=name, system_prompt=f"You are {name}.", middleware=middleware)


def summaries_of_one_agent():
    model = scripted(readings(SHIFTS * ROUNDS), WINDOW)
    say(worker(model, "alone"), TASK, LONG)
    return len(model.summary_requests)


def assert_whole(transcript):
    assert [m.text for m in transcript if m.name == "read"] == [page(n) for n in range(SHIFTS * ROUNDS)]
    assert "<memory>" not in text(transcript)


def test_a_swarm_summarizes_about_as_much_as_one_agent():
    script = []
    for shift in range(SHIFTS):
        script += [*readings(ROUNDS, first=ROUNDS * shift), transfer("ba"[shift % 2], shift)]
    model = scripted(script, WINDOW)
    agents = [worker(model, name, create_handoff_tool(agent_name=other)) for name, other in ("ab", "ba")]
    assert_whole(say(create_swarm(agents, default_active_agent="a").compile(InMemorySaver()), TASK, LONG))
    assert not model.log.refused
    assert fact(0) in model.seen
    assert len(model.summary_requests) <= 1.5 * summaries_of_one_agent()


@pytest.mark.parametrize("wrapped", [False, True], ids=["pre_model_hook", "add_compaction"])
def test_a_supervisor_and_its_workers(wrapped):
    script = []
    for shift in range(SHIFTS):
        script += [transfer("ab"[shift % 2], shift), *readings(ROUNDS, first=ROUNDS * shift), "My part is done."]
    model = scripted(script, WINDOW)
    hook = None if wrapped else Compactor(model, stream_events=True, counter=count).node
    agents = [worker(model, name) for name in "ab"]
    team = create_supervisor(agents, model=model, output_mode="full_history", pre_model_hook=hook)
    if wrapped:
        add_compaction(team, model, before="supervisor", stream_events=True, counter=count)
    assert_whole(say(team.compile(InMemorySaver()), TASK, LONG))
    assert not model.log.refused
    assert fact(0) in model.seen
    assert len(model.summary_requests) <= 1.5 * summaries_of_one_agent()


def in_turn(*agents):
    graph = StateGraph(MessagesState).add_sequence([(agent.name, agent) for agent in agents])
    return graph.add_edge(START, agents[0].name).compile(InMemorySaver())


def test_an_agent_with_room_is_not_given_the_summaries_of_a_smaller_one():
    small, large = scripted(), scripted(window=100_000)
    say(in_turn(worker(small, "small"), worker(large, "large")), history(30))
    assert page(0) in large.seen


@pytest.mark.parametrize("side", ["around", "later"])
def test_what_is_hidden_from_one_agent_does_not_come_in_anothers_summaries(side):
    @wrap_model_call
    def redact(request, handler):
        messages = [m.model_copy(update={"content": m.text.replace(fact(0), "[hidden]")}) for m in request.messages]
        return handler(request.override(messages=messages))

    trusted, other = scripted(), scripted()
    say(in_turn(worker(trusted, "trusted"), worker(other, "other", **{side: [redact]})), history(30))
    assert fact(0) in trusted.seen
    assert fact(0) not in other.seen


def test_later_middleware_that_hides_nothing_does_not_stop_the_sharing():
    first, second = scripted(), scripted()
    passing = wrap_model_call(lambda request, handler: handler(request))
    say(in_turn(worker(first, "first"), worker(second, "second", later=[passing])), history(30))
    assert fact(0) in second.seen
    assert not second.summary_requests


def compactions(agent, messages, config=THREAD):
    events = agent.stream({"messages": messages}, config, stream_mode="custom", subgraphs=True)
    return sum(event["type"] == "lg_compact.finished" for _, event in events)


def test_threads_that_open_alike_share_nothing():
    agent, messages = in_turn(worker(scripted(), "a")), history(30)
    assert [compactions(agent, messages, {"thread_id": thread}) for thread in ("first", "second")] == [1, 1]


@pytest.mark.parametrize("cache", [lambda: None, InMemoryStore])
def test_a_subgraph_keeps_its_ledger_between_turns_until_the_cache_is_cleared(cache):
    compaction = CompactionMiddleware(stream_events=True, counter=count, cache=cache())
    agent = in_turn(create_agent(scripted(), [read], name="a", middleware=[compaction]))
    assert compactions(agent, history(30)) == 1
    assert compactions(agent, [HumanMessage("More.")]) == 0
    compaction.clear_cache(thread_id="one")
    assert compactions(agent, [HumanMessage("More.")]) == 1
