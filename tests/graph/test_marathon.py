"""The promises over a long tool loop, through every way in."""

import json
from itertools import pairwise

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from lg_compact import ContextFitError
from tests.support.agents import (
    CALLING_WAYS,
    SYSTEM,
    TASK,
    THREAD,
    WAYS,
    fact,
    history,
    of_type,
    page,
    read,
    readings,
    say,
    streamed,
    warnings_in,
    with_middleware,
)
from tests.support.model import check_roles, count, scripted, text


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("way", WAYS)
def test_a_marathon_keeps_every_promise(way, mode):
    model, events = scripted(readings(40)), []
    transcript = say(way(model, checkpointer=InMemorySaver(), hooks=[events.append]), TASK, mode=mode)

    assert [m.content for m in transcript] == [TASK, *(c for n in range(40) for c in ("", page(n))), "Done."]
    assert not model.log.refused
    for number, request in enumerate(model.requests):
        check_roles(request)
        assert request[0].content == SYSTEM
        assert request[1].content.endswith(TASK)
        assert number == 0 or request[-1].content == page(number - 1)
    assert all(fact(number) in model.seen for number in range(40))

    compactions = of_type(events, "finished")
    breaks = sum(not text(later).startswith(text(earlier)) for earlier, later in pairwise(model.requests))
    assert 3 <= breaks == len(compactions) <= 7
    assert all(event["tokens_after"] <= 0.55 * 4096 for event in compactions)
    assert not warnings_in(events)


@pytest.mark.parametrize("settings", [{}, {"window": 1024}, {"counter": None}])
def test_sizes_scale_down_to_the_smallest_window(settings):
    model = scripted(readings(30, tokens=500), window=1024)
    say(with_middleware(model, **settings), TASK)
    assert not model.log.refused
    assert all(TASK in text(request) for request in model.requests)
    assert all(fact(number) in request[-1].content for number, request in enumerate(model.requests[1:]))


def test_summaries_and_ledger_stay_bounded_for_ever():
    model = scripted(readings(200), window=2048, summarize=lambda messages: "A summary of some length. " * 12)
    agent = with_middleware(model, checkpointer=InMemorySaver())
    ledgers = [state["compaction"] for state in streamed(agent, TASK, "values")]
    sizes = [len(json.dumps(ledger)) for ledger in ledgers]
    assert max(sizes[300:]) <= 1.1 * max(sizes[:100])
    assert ledgers[-1]["summaries"][0]["chunks"] > 30
    assert f'+{ledgers[-1]["summaries"][0]["count"]}" by="model summary"' in model.seen


@pytest.mark.parametrize("way", WAYS)
def test_a_second_turn_does_no_work_again(way):
    model = scripted()
    saver = InMemorySaver()
    say(way(model, checkpointer=saver), history(30))
    paid = len(model.summary_requests)
    say(way(model, checkpointer=saver), "And then?")
    assert len(model.summary_requests) == paid > 0
    assert model.seen.startswith(text(model.requests[0]))


def test_without_a_checkpointer_a_second_turn_finds_its_summaries_in_the_cache():
    model = scripted()
    agent = with_middleware(model)
    transcript = say(agent, history(25))
    paid = len(model.summary_requests)
    events = streamed(agent, [*transcript, HumanMessage("And then?")], "custom")
    # Only the newest chunk can have grown.
    assert of_type(events, "finished")[0]["cache_hits"] >= paid - 1 > 2


@pytest.mark.parametrize("way", WAYS)
def test_the_system_prompt_and_tool_schemas_count(way):
    def wordy(query: str) -> str:
        return query

    wordy.__doc__ = "Searches. " * 1000
    model = scripted(readings(20))

    events = streamed(way(model, tools=[read, wordy]), TASK, "custom")
    assert not model.log.refused
    assert all(meter["tokens"] > 2500 for meter in of_type(events, "usage"))
    assert warnings_in(events) == ["target_missed"]
    assert len(of_type(events, "finished")) <= 10


@pytest.mark.parametrize("way", WAYS)
def test_a_fixed_part_that_cannot_fit_is_one_error_before_any_call(way):
    def wordy(query: str) -> str:
        return query

    wordy.__doc__ = "Searches. " * 2000
    model, saver = scripted(), InMemorySaver()
    with pytest.raises(ContextFitError, match=r"3 tool schemas take 5,\d\d\d tokens.* window of 4,096"):
        say(way(model, tools=[wordy], checkpointer=saver), TASK)
    assert model.requests == model.summary_requests == model.log.refused == []
    assert way(model, checkpointer=saver).invoke(None, THREAD)["messages"][-1].content == "Done."


@pytest.mark.parametrize("way", CALLING_WAYS)
def test_with_automatic_compaction_off_a_full_thread_says_so_and_a_command_mends_it(way):
    model = scripted(readings(20))
    agent = way(model, checkpointer=InMemorySaver(), auto_compact=False)
    with pytest.raises(ContextFitError, match=r"takes 4,\d\d\d tokens, at most 4,096 .* automatic compaction is off"):
        say(agent, TASK)
    assert not model.summary_requests
    assert not model.log.refused
    model.log.script.clear()
    assert say(agent, "/compact")[-1].content.startswith("Compacted")
    assert say(agent, "Go on.")[-1].content == "Done."


@pytest.mark.parametrize("way", WAYS)
def test_switched_off_it_changes_nothing(way):
    model, messages = scripted(window=100_000), history(3, tokens=6000)
    assert streamed(way(model, enabled=False, window=1024), messages, "custom") == []
    assert text(model.requests[0][1:]) == text(messages)
    assert count(model.requests[0]) > 17_000


def test_without_a_warm_prefix_a_saved_thread_is_compacted_deeply_and_an_unsaved_one_by_whole_chunks():
    def run(checkpointer, config):
        model = scripted(readings(40))
        settings = {"warm_prefix": False, "chunk_tokens": 1000, "summary_budget_tokens": 500, "index_tokens": 100}
        say(with_middleware(model, checkpointer=checkpointer, **settings), TASK, config)
        assert all(fact(number) in text(model.requests[-1]) for number in range(40))
        return max(len(after) for before, after in pairwise(model.requests) if len(after) < len(before))

    assert run(InMemorySaver(), THREAD) == 4  # the system prompt, the request and the newest round
    assert run(None, {}) > 4
