"""One line replaces deepagents' summarizer, in the agent and in every kind of subagent."""

import re

import pytest
from deepagents import create_deep_agent
from deepagents.backends.utils import create_file_data
from langchain.agents.middleware import dynamic_prompt
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from lg_compact import CompactionMiddleware, for_deepagents
from tests.support.agents import (
    TASK,
    THREAD,
    call,
    fact,
    history,
    page,
    read,
    readings,
    say,
    with_middleware,
)
from tests.support.model import count, scripted, text

WINDOW, TOKENS = 12_000, 900
ERRAND = "Check the shelves of the annex, from 100 up."
modes = pytest.mark.parametrize("mode", ["sync", "async"])
pytestmark = pytest.mark.filterwarnings("ignore:.*forked subagents.*")


def deep(model, options=(), **settings):
    ours = for_deepagents(counter=count, **settings)
    return create_deep_agent(model, [read], checkpointer=InMemorySaver(), **dict(options), **ours)


def delegate(name):
    return AIMessage("", tool_calls=[call("task", "errand", description=ERRAND, subagent_type=name)])


def recalling(**arguments):
    return AIMessage("", tool_calls=[call("recall", "look", **arguments)])


def named(**fields):
    return {"name": "clerk", "description": "Reads shelves.", "system_prompt": "You are a clerk.", **fields}


@modes
def test_its_own_summarizer_never_runs_and_the_transcript_stays_whole(mode):
    model = scripted([*readings(25, TOKENS), recalling(query="shelf3")], window=WINDOW)
    agent = deep(model)
    transcript = say(agent, TASK, mode=mode)
    assert text(transcript[:-3]) == text(history(25, TOKENS))
    assert fact(3) in transcript[-2].content
    assert len(model.requests) == 27
    assert all(TASK in text(request) for request in model.requests)
    assert "<memory>" in model.seen
    assert not model.log.refused
    assert not agent.get_state(THREAD).values.get("_summarization_event")


SUBAGENTS = {
    "general-purpose": lambda model: [],
    "named": lambda model: [named()],
    "forked": lambda model: [named(mode="fork")],
    "compiled": lambda model: [{"name": "clerk", "description": "Reads.", "runnable": with_middleware(model)}],
}


@modes
@pytest.mark.parametrize("kind", SUBAGENTS)
def test_a_subagent_of_a_compacted_parent_keeps_its_task_and_leaves_the_parents_ledger(kind, mode):
    errand = [*readings(16, TOKENS, first=100), recalling(query="shelf101"), "The annex is tidy."]
    model = scripted(["Ready.", delegate(kind if kind == "general-purpose" else "clerk"), *errand], window=WINDOW)
    agent = deep(model, subagents=SUBAGENTS[kind](model))
    say(agent, history(20, TOKENS), mode=mode)
    before = agent.get_state(THREAD).values["compaction"]
    transcript = say(agent, "Have the annex checked.", mode=mode)

    _, delegating, *subagents, resumed = map(text, model.requests)
    assert len(subagents) == len(errand)
    assert all(ERRAND in request for request in subagents)
    assert "<memory>" in subagents[-1]
    assert all(fact(number) in subagents[-1] for number in range(100, 116))
    assert fact(101) in model.requests[-2][-1].content
    assert (fact(0) in subagents[0]) == (kind == "forked")

    assert agent.get_state(THREAD).values["compaction"]["summaries"] == before["summaries"] != []
    assert resumed.startswith(delegating)
    assert transcript[-2].content == "The annex is tidy."
    assert not model.log.refused


def test_a_subagent_with_a_smaller_model_and_middleware_of_its_own():
    small = scripted(readings(12, TOKENS), window=8000, model_name="small")
    clerk = named(model=small, middleware=[dynamic_prompt(lambda request: "Count twice.")])
    say(deep(scripted([delegate("clerk")], window=100_000), subagents=[clerk]), TASK)
    assert small.seen.startswith("Count twice.")
    assert "<memory>" in small.seen
    assert not small.log.refused
    assert len(clerk["middleware"]) == 1


def test_a_subagent_can_have_settings_of_its_own():
    own = CompactionMiddleware(name="SummarizationMiddleware", counter=count, summarizer="digest")
    model = scripted([delegate("clerk"), *readings(12, TOKENS)], window=WINDOW)
    say(deep(model, subagents=[named(middleware=[own])]), TASK)
    assert "digest made by code" in text(model.requests[-2])


@modes
def test_memory_files_that_deepagents_adds_after_us_are_counted(mode):
    model = scripted(readings(12, TOKENS, first=8), window=WINDOW)
    agent = deep(model, {"memory": ["/AGENTS.md"]})
    agent.update_state(THREAD, {"files": {"/AGENTS.md": create_file_data("Mind the step. " * 800)}})
    say(agent, history(8, TOKENS), mode=mode)
    assert "Mind the step." in model.seen
    assert len(model.requests) == 13
    assert not model.log.refused


def test_refs_hold_beside_a_message_that_deepagents_moved_to_a_file():
    def follow_ref(request):
        return recalling(ref=re.search(r'ref="(m\w+\+\d+)"', text(request))[1])

    model = scripted([*readings(16, TOKENS), follow_ref], window=WINDOW)
    say(deep(model), [HumanMessage(TASK + "\n" + page(999, tokens=60_000))])
    assert "row 0 of shelf" in model.requests[-1][-1].text
    assert not model.log.refused


def test_a_thread_that_deepagents_stored_and_summarized_carries_on():
    saver, before = InMemorySaver(), scripted(window=WINDOW)
    stock = create_deep_agent(before, [read], checkpointer=saver)
    stored = say(stock, history(20, TOKENS))
    assert stock.get_state(THREAD).values["_summarization_event"]
    model = scripted(window=WINDOW)
    ours = create_deep_agent(model, [read], checkpointer=saver, **for_deepagents(counter=count))
    assert say(ours, "More.")[:-2] == stored
    assert all(fact(number) in model.seen for number in range(20))
