"""The middleware with no settings, through each provider's real client package, against a loopback stand-in."""

import asyncio
import json
import threading
from collections import defaultdict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt, wrap_model_call
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_aws.middleware.prompt_caching import BedrockPromptCachingMiddleware
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver

from lg_compact import CompactionMiddleware
from tests.support.agents import SYSTEM, TASK, THREAD, fact, history, of_type, page, read, warnings_in
from tests.support.model import count, scripted
from tests.support.providers import (
    DROP,
    HOSTED,
    LOCAL,
    Answer,
    Anthropic,
    Bedrock,
    Gemini,
    LlamaCpp,
    LmStudio,
    Ollama,
    OpenAI,
    Responses,
    Vllm,
)
from tests.support.providers.base import THOUGHT

EVERY = pytest.mark.parametrize("kind", [*HOSTED, *LOCAL])
SHELVES = 12


class Run:
    """An agent on a provider, and the events that it has sent."""

    def __init__(self, model, tools=(read,), system=SYSTEM, around=lambda ours: [ours], **settings):
        self.events = []
        middleware = around(CompactionMiddleware(hooks=[self.events.append], **settings))
        self.agent = create_agent(
            model, tools, system_prompt=system, middleware=middleware, checkpointer=InMemorySaver()
        )

    def say(self, messages=TASK):
        return self.agent.invoke({"messages": messages}, THREAD)["messages"]

    def stream(self, messages=TASK):
        list(self.agent.stream({"messages": messages}, THREAD, stream_mode="messages"))
        return self.agent.get_state(THREAD).values["messages"]

    @property
    def meters(self):
        return of_type(self.events, "usage")

    @property
    def warnings(self):
        return [code for code in warnings_in(self.events) if code != "target_missed"]


def model_of(provider, **fields):
    """A hosted model's profile is the real one, but for the stand-in's small window."""
    model = provider.model(**fields)
    if type(provider) in HOSTED:
        model.profile = {**model.profile, "max_input_tokens": provider.window}
    return model


def chat(turns, text=lambda number: page(number)):
    return [m for n in range(turns) for m in (HumanMessage(text(n)), AIMessage("Noted."))] + [HumanMessage(TASK)]


@EVERY
def test_a_long_run_is_never_refused_and_keeps_its_facts(start, kind):
    """The stand-ins check signed thinking, thought signatures and reasoning items on every request."""
    provider = start(kind, shelves=8)
    run = Run(model_of(provider))
    run.say()
    provider.shelves += range(8, 16)
    transcript = run.say("Now the rest.")
    assert sum(message.type == "tool" for message in transcript) == 16
    assert len(finished := of_type(run.events, "finished")) >= 2
    assert not any(event["digests"] for event in finished)
    assert not provider.refused
    assert not run.warnings
    assert all(fact(number) in provider.requests[-1].prompt for number in range(16))


@pytest.mark.parametrize(
    ("kind", "counter", "exact"),
    [
        (LlamaCpp, "llama.cpp tokenizer", True),
        (Vllm, "vLLM tokenizer", True),
        (Ollama, "Ollama tokenizer", True),
        *((kind, "tiktoken o200k_base", False) for kind in (OpenAI, Responses)),
        *((kind, "estimate", False) for kind in (LmStudio, Anthropic, Bedrock, Gemini)),
    ],
)
def test_the_meter_says_how_it_counted_and_agrees_with_the_provider(start, kind, counter, exact):
    provider = start(kind, shelves=5)
    run = Run(model_of(provider))
    run.say()
    assert {(m["window"], m["counter"], m["exact"]) for m in run.meters} == {(4096, counter, exact)}
    counted, real = [m["tokens"] for m in run.meters], [request.tokens for request in provider.requests]
    assert counted == real[-6:] if exact else counted[2:] == pytest.approx(real[-4:], rel=0.05)


@pytest.mark.parametrize("kind", HOSTED)
def test_a_window_smaller_than_the_profile_says_is_learned(start, kind):
    """From one refusal that states it. So far below the profile, it takes two that do not."""
    provider = start(kind, shelves=20)
    run = Run(provider.model())
    refusals = 2 if kind in (Responses, Bedrock) else 1
    assert run.say()[-1].text == "Done."
    assert run.warnings == ["overflow"] * refusals
    assert len([request for request in provider.refused if not request.is_summary]) == refusals
    assert run.meters[0]["window"] > 100_000
    assert run.meters[-1]["limit"] <= 4096
    assert all(fact(number) in provider.requests[-1].prompt for number in range(16))


@pytest.mark.parametrize("kind", LOCAL)
@pytest.mark.parametrize("streaming", [False, True])
def test_a_server_restarted_with_a_smaller_window_is_followed(start, kind, streaming):
    """Ollama cuts the prompt and LM Studio ends the stream, both with a 200."""
    provider = start(kind, window=16_384)
    run = Run(provider.model())
    run.say(history(SHELVES))
    provider.window = 4096
    assert (run.stream if streaming else run.say)("What did you find?")[-1].text == "Done."
    assert run.warnings == ["overflow"]
    assert [meter["window"] for meter in run.meters] == [16_384, 16_384, 4096]


def test_lm_studios_refusal_with_a_200_is_an_overflow(start):
    provider = start(LmStudio, window=16_384, loaded=True)
    provider.faults = [Answer(200, {"error": "Context size has been exceeded."})]
    run = Run(provider.model())
    assert run.say(history(SHELVES))[-1].text == "Done."
    assert run.warnings == ["overflow"]


@pytest.mark.parametrize("can_render", [True, False])
def test_a_silent_cut_corrects_a_wrong_setting_and_its_reply_is_not_kept(start, can_render):
    provider = start(Ollama, can_render=can_render)
    run = Run(provider.model(), window=40_960)
    *_, result, reply = run.say(history(2 * SHELVES))
    assert (result.type, reply.text) == ("tool", "Done.")
    assert "cut short" in of_type(run.events, "warning")[-1]["message"]
    assert run.meters[-1]["window"] == 4096


@EVERY
def test_a_dropped_connection_is_retried_once_and_no_tool_runs_twice(start, kind):
    provider = start(kind, shelves=1, loaded=True, faults=[DROP])
    run = Run(model_of(provider))
    assert [message.type for message in run.say()] == ["human", "ai", "tool", "ai"]
    assert run.warnings == ["connection_retried"]
    provider.faults = [DROP] * 3
    with pytest.raises(Exception, match=r"(?i)connect"):
        run.say("Again.")
    assert provider.faults == [DROP]


def test_a_stream_that_breaks_off_is_retried(start):
    chunk = {"choices": [{"index": 0, "delta": {"role": "assistant", "content": "Do"}}]}
    broken = Answer(200, f"data: {json.dumps(chunk)}\n\n", {"Content-Type": "text/event-stream", "Content-Length": 999})
    run = Run(start(LlamaCpp, faults=[broken]).model())
    assert [message.text for message in run.stream()] == [TASK, "Done."]
    assert run.warnings == ["connection_retried"]


def test_a_dropped_connection_is_not_retried_where_the_provider_runs_a_tool(start):
    provider = start(Responses, faults=[DROP])
    with pytest.raises(Exception, match="Connection"):
        Run(model_of(provider), [{"type": "web_search"}]).say()
    assert not provider.requests


@pytest.mark.parametrize(
    ("kind", "status", "body", "headers"),
    [
        (OpenAI, 429, {"error": {"message": "Request too large for gpt-5.4 on tokens per min (TPM)"}}, {}),
        (OpenAI, 413, {"error": {"message": "Request too large on tokens per minute (TPM): Limit 6000"}}, {}),
        (Bedrock, 429, {"message": "Too many tokens, please wait."}, {"x-amzn-ErrorType": "ThrottlingException"}),
    ],
)
def test_a_rate_limit_reaches_the_caller_and_shrinks_nothing(start, kind, status, body, headers):
    provider = start(kind, faults=[Answer(status, body, headers)])
    run = Run(model_of(provider))
    with pytest.raises(Exception, match=r"too large|Too many"):
        run.say(history(4))
    assert not run.warnings
    assert not provider.answered


@pytest.mark.parametrize("kind", [Anthropic, Bedrock])
def test_an_older_claude_keeps_its_thinking_through_a_compaction(start, kind):
    provider = start(kind, shelves=8, name=kind.name.replace("5-5", "4-6"))
    run = Run(model_of(provider))
    run.say()
    assert of_type(run.events, "finished")
    assert all(THOUGHT in request.prompt for request in provider.requests[1:])


@pytest.mark.parametrize("kind", [Anthropic, Bedrock])
def test_thinking_that_has_gone_stale_is_left_out_and_the_thread_goes_on(start, kind):
    provider = start(kind, shelves=2)
    transcript = Run(model_of(provider)).say()
    run = Run(model_of(provider), system="A new system prompt.")
    assert run.say([*transcript, HumanMessage("Go on.")])[-1].text == "Done."
    assert THOUGHT not in provider.requests[-1].prompt
    run.say("And again.")
    assert provider.requests[-1].prompt.count(THOUGHT) == 1
    assert run.warnings == ["reasoning_refused"]


def test_history_held_by_openai_is_not_used(start):
    provider = start(Responses, shelves=2)
    Run(model := model_of(provider, use_previous_response_id=True)).say()
    assert not any("previous_response_id" in request.body for request in provider.requests)
    assert TASK in provider.requests[-1].prompt
    assert model.use_previous_response_id


NO_THINKING = {
    OpenAI: lambda body: body["reasoning_effort"] == "none",
    Responses: lambda body: body["reasoning"] == {"effort": "none"},
    Anthropic: lambda body: "thinking" not in body and body["output_config"] == {"effort": "low"},
    Bedrock: lambda body: "thinking" not in body.get("additionalModelRequestFields", {}),
    Gemini: lambda body: list(body["generationConfig"]["thinkingConfig"].values()) == ["MINIMAL"],
    LlamaCpp: lambda body: body["chat_template_kwargs"] == {"enable_thinking": False},
    Vllm: lambda body: body["chat_template_kwargs"] == {"enable_thinking": False},
    Ollama: lambda body: body["think"] is False,
}


@pytest.mark.parametrize("kind", NO_THINKING)
def test_the_summarizer_gets_plain_text_and_is_told_not_to_think(start, kind):
    provider = start(kind, shelves=8)
    Run(model_of(provider), warm_prefix=False).say()
    assert provider.summary_requests
    for request in provider.summary_requests:
        assert NO_THINKING[kind](request.body)
        assert THOUGHT not in json.dumps(request.body)
        assert not request.body.get("tools")
    assert THOUGHT not in provider.requests[-1].prompt.partition("</memory>")[0]
    assert not NO_THINKING[kind](defaultdict(dict, provider.requests[-1].body))


REPLY_LIMIT = {
    OpenAI: lambda body: body["max_completion_tokens"],
    Responses: lambda body: body["max_output_tokens"],
    Anthropic: lambda body: body["max_tokens"],
    Bedrock: lambda body: body["inferenceConfig"]["maxTokens"],
    Gemini: lambda body: body["generationConfig"]["maxOutputTokens"],
    LmStudio: lambda body: body["max_tokens"],
    Ollama: lambda body: body["options"]["num_predict"],
}


@pytest.mark.parametrize("kind", REPLY_LIMIT)
def test_a_cut_off_summary_gets_more_room_and_an_empty_one_the_compact_prompt(start, kind):
    provider = start(kind, summaries=[{"text": "Half a sent", "cut_off": True}, {"text": "<think>Hm.</think>"}])
    Run(model_of(provider), concurrency=1).say(chat(SHELVES))
    first, second, third, *_ = provider.summary_requests
    assert REPLY_LIMIT[kind](second.body) > REPLY_LIMIT[kind](first.body)
    assert first.prompt == second.prompt
    assert third.tokens < second.tokens
    assert fact(0) in provider.requests[-1].prompt
    assert "Half a sent" not in provider.requests[-1].prompt


@pytest.mark.parametrize("kind", [Ollama, LlamaCpp, Vllm])
def test_a_model_without_tools_runs_without_ours_after_one_notice(start, kind):
    provider = start(kind, takes_tools=False)
    run = Run(provider.model(), tools=[])
    run.say(chat(SHELVES))
    run.say("And now?")
    assert run.warnings == ["no_tool_support"]
    assert not any(request.body.get("tools") or "recall" in request.prompt for request in provider.answered)


def test_a_template_with_no_system_role_and_strict_alternation(start):
    def check(messages):
        if [message["role"] for message in messages] != (["user", "assistant"] * len(messages))[: len(messages)]:
            raise ValueError("Conversation roles must alternate user/assistant/user/assistant/...")

    provider = start(LlamaCpp, window=2048, takes_tools=False, check=check)
    run = Run(provider.model(), tools=[], system=None)
    for number in range(6):
        run.say(page(number))
    assert run.warnings == ["no_tool_support"]
    assert provider.summary_requests
    assert all(meter["exact"] for meter in run.meters)


@pytest.mark.parametrize("kind", [Anthropic, Bedrock])
@pytest.mark.parametrize("wanted", [True, False])
def test_claude_is_told_to_cache_the_view(start, kind, wanted):
    provider = start(kind, shelves=2)
    transcript = Run(model_of(provider), prompt_caching=wanted).say()
    assert [kind.cache_marker in json.dumps(request.body) for request in provider.requests] == [wanted] * 3
    assert kind.cache_marker not in json.dumps([message.content for message in transcript])


def test_the_marker_on_an_attachment_stays_out_of_the_transcript_and_moves_on(start):
    provider = start(Anthropic, shelves=2)
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Shelf plan."}}
    agent = create_agent(model_of(provider), [read], middleware=[CompactionMiddleware()])

    state = agent.invoke({"messages": [HumanMessage([{"type": "text", "text": TASK}, document])]})

    assert "cache_control" not in json.dumps([message.content for message in state["messages"]])
    assert "cache_control" in json.dumps(provider.requests[-1].body)
    assert "cache_control" not in json.dumps(provider.requests[-1].body["messages"][0])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("kind", "theirs"), [(Anthropic, AnthropicPromptCachingMiddleware), (Bedrock, BedrockPromptCachingMiddleware)]
)
def test_a_users_caching_middleware_decides_the_breakpoints(start, kind, theirs, order):
    provider = start(kind, shelves=8)
    run = Run(model_of(provider), around=lambda ours: [ours, theirs(ttl="1h")][::order])
    run.say()
    assert provider.summary_requests
    assert not run.warnings
    for body in (json.dumps(request.body) for request in provider.requests):
        assert body.count(kind.cache_marker) == body.count('"ttl": "1h"') >= 3


@pytest.mark.parametrize("other", [OpenAI, Gemini, Ollama])
def test_the_cache_marker_does_not_break_a_model_that_later_middleware_swaps_in(start, other):
    provider = start(other)
    swap = wrap_model_call(lambda request, handler: handler(request.override(model=model_of(provider))))
    run = Run(model_of(start(Anthropic)), around=lambda ours: [ours, swap])
    assert run.say()[-1].text == "Done."


def test_a_gateway_that_refuses_the_cache_marker_gets_none_after_one_notice(start):
    provider = start(Anthropic, shelves=1)
    provider.faults = [provider.refusal("cache_control: Extra inputs are not permitted")]
    run = Run(model_of(provider))
    run.say()
    assert ["cache_control" in request.body for request in provider.requests] == [False, False]
    assert run.warnings == ["model_notice"]


def test_a_users_own_breakpoint_is_the_only_one(start):
    provider = start(Anthropic)
    system = SystemMessage([{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}])
    Run(model_of(provider), system=system).say()
    assert json.dumps(provider.requests[0].body).count("cache_control") == 1


def test_a_summarizer_given_by_name_with_a_quarter_of_the_window(start, monkeypatch):
    provider, small = start(Anthropic, window=8192, shelves=2 * SHELVES), start(Ollama, window=2048)
    monkeypatch.setenv("OLLAMA_BASE_URL", small.url)
    run = Run(model_of(provider), summarizer="ollama:qwen3", chunk_overlap_tokens=64)
    run.say()
    assert len(small.summary_requests) >= 3
    assert all(r.tokens + r.body["options"]["num_predict"] <= 2048 for r in small.summary_requests)
    assert small.refused == provider.summary_requests == run.warnings == []
    assert all(fact(number) in provider.requests[-1].prompt for number in range(2 * SHELVES))


def test_a_thread_moves_to_another_provider_with_a_smaller_window(start):
    large, small = start(Anthropic, window=32_768, shelves=SHELVES), start(LlamaCpp, window=2048)
    models = [model_of(large)]
    route = wrap_model_call(lambda request, handler: handler(request.override(model=models[-1])))
    run = Run(models[0], around=lambda ours: [route, ours])
    run.say()
    models.append(small.model())
    run.say("What did you find?")
    assert (run.meters[-1]["tokens"], run.meters[-1]["window"]) == (small.requests[-1].tokens, 2048)
    assert small.refused == run.warnings == []
    assert fact(0) in small.requests[-1].prompt


def test_chinese_text_in_a_stream_with_no_usage_still_fits(start):
    provider = start(OpenAI, name="deployed-model")
    run = Run(provider.model(), window=4096)
    for number in range(SHELVES):
        transcript = run.stream(f"第{number}排货架：" + "箱子都在原位，没有发现损坏。" * 12)
    assert transcript[-1].usage_metadata is None
    assert provider.summary_requests
    assert len([request for request in provider.refused if not request.is_summary]) <= 1


@pytest.mark.parametrize("kind", LOCAL)
async def test_asking_a_server_never_blocks_the_event_loop(start, kind):
    loop, stalls = asyncio.get_running_loop(), []

    def wait_for_the_loop():
        try:
            asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result(timeout=10)
        except TimeoutError:
            stalls.append(provider.paths[-1])

    provider = start(kind, before_each=wait_for_the_loop)
    await Run(provider.model()).agent.ainvoke({"messages": history(SHELVES)}, THREAD)
    assert provider.summary_requests
    assert len(set(provider.paths)) >= 3
    assert not stalls


async def test_a_tokenizer_never_runs_on_the_event_loop():
    threads = set()

    def counter(messages, tools):
        threads.add(threading.current_thread())
        return count(messages, tools)

    longer = dynamic_prompt(lambda request: f"{SYSTEM} Take care.")  # so that the request is counted again as it leaves
    run = Run(scripted(), around=lambda ours: [ours, longer], counter=counter)
    await run.agent.ainvoke({"messages": history(SHELVES)}, THREAD)
    assert threads
    assert threading.current_thread() not in threads
