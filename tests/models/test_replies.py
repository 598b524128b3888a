"""What a reply says of its request, in each provider's shape."""

import pytest
from langchain_core.messages import AIMessage

from lg_compact.core.tokens.prices import Prices
from lg_compact.providers.replies import billed, charges_for, prompt_tokens, was_refused
from tests.support.providers import HOSTED, Answer, Anthropic, Gemini


def reply(content="Hi", details=None, extra=None, **metadata):
    usage = {"input_tokens": 900, "output_tokens": 10, "total_tokens": 910, "input_token_details": details or {}}
    return AIMessage(content, usage_metadata=usage, response_metadata=metadata, additional_kwargs=extra or {})


@pytest.mark.parametrize("kind", HOSTED)
def test_an_ordinary_reply(start, kind):
    provider = start(kind)
    answer = provider.model().invoke("Hello there.")
    bill = billed(answer)
    assert prompt_tokens(answer) == bill.fresh + bill.cached == provider.requests[0].tokens
    assert not was_refused(answer)


@pytest.mark.parametrize(
    "refusal",
    [
        reply(finish_reason="content_filter"),
        reply(extra={"refusal": "No."}, finish_reason="stop"),
        reply([{"type": "refusal", "refusal": "No."}]),
        reply([{"type": "non_standard", "value": {"type": "refusal", "refusal": "No."}}]),
        reply(incomplete_details={"reason": "content_filter"}),
        reply(stop_reason="refusal"),
        reply(stopReason="guardrail_intervened"),
        reply(finish_reason="RECITATION"),
    ],
)
def test_a_refusal(refusal):
    assert was_refused(refusal)


def test_a_prompt_that_gemini_blocks(start):
    provider = start(Gemini, faults=[Answer(200, {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}})])
    assert was_refused(provider.model().invoke("Hi"))


@pytest.mark.parametrize(
    "summed",
    [
        reply([{"type": "server_tool_use", "id": "a"}]),
        reply([{"type": "web_fetch_tool_result", "tool_use_id": "a"}]),
        reply(usage={"server_tool_use": {"web_search_requests": 2}}),
        reply([{"type": "web_search_call", "id": "a"}]),
        reply(extra={"tool_outputs": [{"type": "file_search_call"}]}),
        reply([{"type": "server_tool_call", "name": "web_search"}]),
        reply(grounding_metadata={"web_search_queries": ["news"]}),
        reply([{"type": "compaction", "content": "So far"}]),
    ],
)
def test_usage_over_several_passes_is_billed_but_is_no_size(summed):
    assert prompt_tokens(summed) is None
    assert billed(summed) == (900, 0, 10)


def test_tools_that_the_server_did_not_run_leave_the_size():
    unused = {"server_tool_use": {"web_search_requests": 0}}
    assert prompt_tokens(reply([{"type": "tool_use"}, {"type": "computer_call"}], usage=unused)) == 900


@pytest.mark.parametrize(
    ("first", "size", "bill"), [("message", 700, (50, 0, 5)), ("compaction", None, (150, 600, 25))]
)
def test_anthropics_list_of_passes(start, first, size, bill):
    passes = [
        {"type": first, "input_tokens": 100, "cache_read_input_tokens": 600, "output_tokens": 20},
        {"type": "message", "input_tokens": 50, "output_tokens": 5},
    ]
    usage = {"input_tokens": 50, "output_tokens": 5, "iterations": passes}
    body = {"id": "a", "type": "message", "role": "assistant", "content": [{"type": "text", "text": "Hi"}]}
    answer = start(Anthropic, faults=[Answer(200, body | {"usage": usage})]).model().invoke("Hi")
    assert (prompt_tokens(answer), billed(answer)) == (size, bill)


@pytest.mark.parametrize("name", ["cache_read", "flex_cache_read"])
def test_only_what_was_read_from_the_cache_is_billed_as_cached(name):
    assert billed(reply(details={name: 600, "cache_creation": 200})) == (300, 600, 10)
    assert billed(AIMessage("Hi")) is None
    assert billed(AIMessage("Hi").model_copy(update={"usage_metadata": {"total_cost": 0}})) is None


@pytest.mark.parametrize(
    ("details", "written", "premium"),
    [
        ({}, 0, 0),
        ({"cache_creation": 200}, 200, 50),
        ({"flex_cache_creation": 200}, 200, 50),
        ({"cache_creation": 0, "ephemeral_5m_input_tokens": 200, "ephemeral_1h_input_tokens": 100}, 300, 150),
    ],
)
def test_a_write_to_the_cache_is_charged_by_its_lifetime(details, written, premium):
    prices = Prices(fresh=1, output=0, write_premium=0.25, long_write_premium=1, in_dollars=True)
    charges = charges_for(reply(details=details), prices)
    assert charges.written_tokens == written
    assert 1e6 * charges.dollars == pytest.approx(900 + premium)
