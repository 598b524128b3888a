"""Sizes and costs on a hosted model's window."""

import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from lg_compact import context_tools
from lg_compact.core.tokens.prices import Prices
from lg_compact.providers.backend import Backend
from tests.support.agents import (
    TASK,
    compactor_for,
    history,
    of_type,
    page,
    reading,
    readings,
    rounds,
    say,
    warnings_in,
    with_middleware,
)
from tests.support.model import check_pairs, count, scripted, text


def result_as_sent(content, window, **settings):
    compactor, _ = compactor_for(scripted(window=window), **{"tools": context_tools(), **settings})
    return compactor.maybe_compact([HumanMessage(TASK), reading(0), ToolMessage(content, tool_call_id="call0")]).view[
        -1
    ]


@pytest.mark.parametrize("window", [8192, 200_000, 1_000_000])
def test_a_result_is_whole_up_to_about_a_quarter_of_the_room(window):
    assert result_as_sent(page(0, window // 5), window).content == page(0, window // 5)
    assert count([result_as_sent(page(0, window // 2), window)]) <= window // 4


def test_a_cap_that_is_set_holds_in_any_window_with_or_without_recall():
    for tools in (context_tools(), []):
        assert count([result_as_sent(page(0, 9000), 1_000_000, max_tool_result_tokens=4000, tools=tools)]) <= 4010


def test_without_recall_only_what_cannot_fit_is_cut():
    assert result_as_sent(page(0, 22_000), 32_000, tools=[]).content == page(0, 22_000)
    assert count([result_as_sent(page(0, 40_000), 32_000, tools=[])]) < 32_000


def test_a_workspace_result_is_distilled_however_large_the_window():
    envelope = {"protocol": "agentic-workspace/v1", "operation": "command.run", "summary": "Ran."}
    envelope |= {"retention": {"omit_when_summarizing": ["data.stdout"]}, "data": {"stdout": page(0, 20_000)}}
    sent = result_as_sent(json.dumps(envelope), 1_000_000)
    assert count([sent]) <= 4010
    assert json.loads(sent.content)["summary"] == "Ran."


def test_the_newest_messages_and_a_page_of_recall_grow_with_the_window():
    compactor, _ = compactor_for(scripted(window=200_000), tools=context_tools())
    messages = [*history(1, 30_000), *rounds(130, 1000, first=1)]
    result = compactor.maybe_compact(messages)
    assert 9000 < count(result.view[1:]) < 20_000
    ref = result.view[0].content.split('ref="')[1][:7]
    assert page(0, 25_000) in compactor.recall(messages, result.ledger, ref=f"{ref}+3")


@pytest.mark.parametrize("settings", [{}, {"background": True}])
def test_summaries_are_asked_on_the_warm_prefix(settings):
    model = scripted(readings(70, 5000), window=200_000)
    say(with_middleware(model, **settings), TASK)
    assert len(model.summary_requests) == 2
    assert all(request[:-2] in model.requests for request in model.summary_requests)


def test_a_round_that_the_model_saw_cut_is_read_again_alone():
    model = scripted([*readings(5, 500), reading(5, 4000), *readings(20, 500, first=6)], window=16_000)
    say(with_middleware(model, max_tool_result_tokens=1000), TASK)
    warm, plain = model.summary_requests
    assert warm[:-2] in model.requests
    assert page(5, 4000) in plain[0].content
    assert page(4, 500) not in plain[0].content


def triggers(model, turns=1, **settings):
    events = []
    agent = with_middleware(model, checkpointer=InMemorySaver(), hooks=[events.append], **settings)
    say(agent, TASK)
    meter = of_type(events, "usage")[-1]
    return meter["trigger"], meter["trigger_reason"]


def test_the_cheapest_trigger_is_far_below_a_large_window_and_follows_the_threads_growth():
    slow, why = triggers(scripted(readings(5, 300), window=1_000_000), trigger="cost")
    fast, _ = triggers(scripted(readings(5, 9000), window=1_000_000), trigger="cost")
    assert 30_000 < slow < fast < 100_000
    assert "the cheapest sensible point at usual prices" in why
    assert triggers(scripted(window=8192), trigger="cost")[0] == 6144


def test_the_default_trigger_stays_below_a_dearer_tier_and_one_that_is_set_does_not():
    model = scripted(window=1_000_000, model_name="claude-sonnet-4-5")
    trigger, why = triggers(model)
    assert 150_000 < trigger < 200_000
    assert "below 200,000 tokens, past which this model costs more" in why
    assert triggers(model, trigger=0.75)[0] == 750_000


BLOCKS = {
    "Anthropic": {"type": "compaction", "content": "Shelves were read.", "signature": "c2lnbmVk"},
    "OpenAI": {"type": "compaction", "id": "cmp_7", "encrypted_content": "Y2lwaGVy" * 50},
}


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_a_providers_own_block_stays_whole_and_memory_follows_it(block):
    model = scripted()
    compactor, events = compactor_for(model, pins=["Closes at six."])
    messages, ledger = [*history(3), AIMessage([block, {"type": "text", "text": "Read."}]), HumanMessage("More.")], None
    for number in range(3, 30):
        result = compactor.maybe_compact(messages, ledger)
        [at] = [
            at
            for at, message in enumerate(result.view)
            if isinstance(message.content, list) and block in message.content
        ]
        assert "Closes at six." in result.view[at + 1].text
        assert at == 0 or "<record" not in text(result.view)
        check_pairs(result.view)
        messages, ledger = [*messages, *rounds(1, first=number)], result.ledger
    assert result.view[0].content == [block]
    assert warnings_in(events) == ["provider_compaction"]
    assert not any("Y2lwaGVy" in request[-1].content for request in model.summary_requests)


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_counting_starts_from_a_providers_block_and_the_request_is_left_alone(block):
    messages = [*history(30), AIMessage([block, {"type": "text", "text": "Read."}]), HumanMessage("More.")]
    result = compactor_for(model := scripted())[0].maybe_compact(messages)
    assert result.usage.tokens == count(messages[-2:])
    assert (result.view, model.summary_requests) == (messages, [])


def test_a_summary_that_ends_with_the_last_reply_is_asked_on_the_warm_prefix_too():
    model = scripted([f"Shelf {number} is in order." for number in range(6)], window=200_000)
    agent = with_middleware(model, checkpointer=InMemorySaver())
    for number in range(6):
        say(agent, page(number, 30_000))
    [request] = model.summary_requests
    assert request[:-2] in model.requests
    assert request[-2].text.endswith("is in order.")
    assert "model summary" in model.seen


def test_a_first_result_is_not_cut_on_the_margin_of_an_estimate():
    assert result_as_sent(page(0, 36_000), 200_000, counter=None).content == page(0, 36_000)
    assert count([result_as_sent(page(0, 70_000), 200_000, counter=None)]) < 50_000


@pytest.mark.parametrize(("task", "stays_below"), [(65_000, True), (110_000, False)])
def test_a_long_task_is_kept_below_a_dearer_tier_if_it_can_be(monkeypatch, task, stays_below):
    monkeypatch.setattr(Backend, "prices", Prices(dearer_above=100_000))
    model, events = scripted(readings(20, 4000), window=1_000_000), []
    say(with_middleware(model, hooks=[events.append]), page(99, task))
    assert all(count(request) < 100_000 for request in model.requests) == stays_below
    assert bool(model.summary_requests) == stays_below
    assert len(of_type(events, "started")) <= 4
    assert warnings_in(events) == []
