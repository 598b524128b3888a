"""What each hosted provider's real client sends with the middleware, against what it sends without."""

import asyncio
import json
import os
import re
from collections import defaultdict

import pytest
from anthropic.types.beta import BetaContentBlock
from google.genai.types import Part
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import HumanMessage
from langchain_openai import custom_tool
from openai.types.chat import ChatCompletionContentPartText, ChatCompletionMessageFunctionToolCall
from openai.types.responses import ResponseOutputItem
from pydantic import BaseModel, TypeAdapter

from lg_compact import CompactionMiddleware
from tests.support.agents import SYSTEM, TASK, of_type, page, read
from tests.support.providers.players import (
    PLAYERS,
    AnthropicPlayer,
    BedrockPlayer,
    ChatPlayer,
    GeminiPlayer,
    ResponsesPlayer,
)
from tests.support.providers.scripts import LINK, Step

pytestmark = pytest.mark.filterwarnings(r"ignore:\s*Warning. Output may vary", "ignore:Pydantic serializer warnings")

EVERY = pytest.mark.parametrize("kind", PLAYERS)
SEEDS = range(3 * int(os.environ.get("FUZZ_SCALE", "1")))
OUR_TOOLS = ("recall", "get_context_usage")
CALL_ID = re.compile(r'"(call_\d+)"')
WORDS = {
    *("text", "message", "citationsContent", "cachePoint", "custom_tool_call_output", "tool_call_id", "function"),
    *("tool_use", "tool_result", "toolUse", "toolResult"),
    *("function_call", "function_call_output", "functionCall", "functionResponse"),
}
MARKER = re.compile('"(cache_control|cachePoint)"')
WINDOW = 200_000
TIGHT = (
    {"window": 4096, "keep_messages": 0},
    {"window": 4096, "warm_prefix": False},
    {"window": 4096, "strategy": "mask_tool_results"},
    {"window": 4096, "background": True},
    {"window": 2048},
)
RUNS = ("invoke", "stream", "astream", "ainvoke")
"""Seeds take these, and the settings above, in turn."""
EARLY = {"trigger": 8000}
EFFORT = {AnthropicPlayer: {"output_config": {"effort": "high"}}, ChatPlayer: {"reasoning_effort": "high"}}
"""The other stand-ins' models think hard already."""


@custom_tool
def echo(text: str) -> str:
    """Say the text again."""
    return text


@pytest.fixture
def play(start):
    """Run an agent until a script has been played, and return the provider."""

    def play(kind, steps, middleware=(), window=WINDOW, fields=None, run="invoke", **options):
        provider = start(kind, window, steps=steps)
        tools = [read, echo] if kind is ResponsesPlayer else [read]
        model = provider.model(**fields or {})
        agent = create_agent(model, tools, system_prompt=SYSTEM, middleware=middleware, **options)
        state, said = {"messages": []}, TASK
        with asyncio.Runner() as runner:  # an async client keeps to one loop
            while provider.played < len(steps):
                state = turn(agent, state | {"messages": [*state["messages"], HumanMessage(said)]}, run, runner)
                said = steps[provider.played - 1].answer or f"Go on from step {provider.played}."
        return provider

    return play


def turn(agent, state, run, runner):
    """The state after one run. To stream its messages makes the model stream too."""
    modes = ["messages", "values"]

    async def astream():
        return [item async for item in agent.astream(state, stream_mode=modes)]

    if run == "invoke":
        return agent.invoke(state)
    if run == "ainvoke":
        return runner.run(agent.ainvoke(state))
    items = runner.run(astream()) if run == "astream" else list(agent.stream(state, stream_mode=modes))
    return items[-1][1]


def without_markers(value):
    if isinstance(value, dict):
        return {key: without_markers(item) for key, item in value.items() if key != "cache_control"}
    if isinstance(value, list):
        return [without_markers(item) for item in value if not (isinstance(item, dict) and "cachePoint" in item)]
    return value


def in_blocks(bodies):
    """A string takes a marker by becoming a text block, which the provider reads alike."""

    def spelled_out(fields):
        key = "content" if "role" in fields else "system"
        is_string = isinstance(fields.get(key), str)
        return fields | {key: [{"type": "text", "text": fields[key]}]} if is_string else fields

    return json.loads(json.dumps(bodies), object_hook=spelled_out)


def without_our_tools(value):
    if isinstance(value, dict):
        return {key: without_our_tools(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_our_tools(item) for item in value if tool_name(item) not in OUR_TOOLS]
    return value


def tool_name(item):
    return item.get("function", item.get("toolSpec", item)).get("name") if isinstance(item, dict) else None


def is_words(block):
    """Text, and our tools' calls and results: all that may be cut."""
    if LINK.search(json.dumps([block.get(key) for key in ("caller", "toolUse", "toolResult")])):
        return False
    return kind_of(block) in WORDS


def kind_of(block):
    return block.get("type") or min(
        block.keys() - {"content", "role", "thought", "thoughtSignature"}, default="message"
    )


def partners_in(request):
    """For each link and each call, the kinds of block that carry it. Memory may quote one, which does not count."""
    partners = defaultdict(list)
    for block in request.blocks:
        text = json.dumps({key: value for key, value in block.items() if key not in ("text", "content")})
        for name in {*LINK.findall(text), *CALL_ID.findall(text)}:
            partners[name].append(kind_of(block))
    return partners


def texts_in(value, field=""):
    """Every string that a model reads as words."""
    if isinstance(value, dict):
        return [text for key, item in value.items() for text in texts_in(item, key)]
    if isinstance(value, list):
        return [text for item in value for text in texts_in(item, field)]
    return [value] if field in ("text", "content", "output") and isinstance(value, str) else []


def assert_blocks_are_whole(provider, alone, script):
    originals = [without_markers(block) for block in alone.requests[-1].blocks]
    for request in [*provider.answered, *provider.refused]:
        for block in request.blocks:
            is_shown_image = request.is_summary and ("inlineData" in block or "image" in kind_of(block))
            assert is_words(block) or is_shown_image or without_markers(block) in originals
        words = "\n".join(texts_in(request.body))
        assert not [sealed for sealed in script.ciphertexts if sealed[:24] in words or sealed[-24:] in words]
    for request in provider.requests:
        expected = partners_in(alone.requests[request.step])
        for name, kinds in partners_in(request).items():
            assert kinds == expected.get(name), f"{name} at step {request.step}"


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        (AnthropicPlayer, BetaContentBlock),
        (ChatPlayer, ChatCompletionContentPartText | ChatCompletionMessageFunctionToolCall),
        (ResponsesPlayer, ResponseOutputItem),
        (GeminiPlayer, Part),
    ],
    ids=["anthropic", "chat", "responses", "gemini"],
)
def test_the_scripts_have_the_shapes_of_the_sdks_types(kind, shape):
    """botocore checks Bedrock's whenever they are sent back."""
    blocks = [block for step in kind.script(0).steps() for block in step.blocks]
    known = [block for block in blocks if block.get("type") != "not_yet_invented"]
    assert TypeAdapter(list[shape]).validate_json(json.dumps(known))


@EVERY
@pytest.mark.parametrize("seed", SEEDS)
def test_requests_are_the_same_below_the_trigger_and_blocks_stay_whole_above_it(play, kind, seed):
    script, run = kind.script(seed), RUNS[seed % len(RUNS)]
    if kind is BedrockPlayer and "stream" in run:  # langchain-aws fails on a server's tool in a stream
        script.grounding = script.work
    steps = script.steps()
    fields = {"output_version": "v1"} if seed % 3 == 1 else {}  # LangChain's standard content blocks
    options = {"fields": fields, "run": run}
    alone = play(kind, steps, **options)

    below = play(kind, steps, [CompactionMiddleware()], **options)
    sent = [without_our_tools(without_markers(request.body)) for request in below.answered]
    assert in_blocks(sent) == in_blocks([request.body for request in alone.answered])

    above = play(kind, steps, [CompactionMiddleware(**TIGHT[seed % len(TIGHT)])], **options)
    longest = max(len(json.dumps(alone.requests[-1].body)), 4 * 2048)  # a short script fits any window as it is
    assert len(json.dumps(above.requests[-1].body)) < longest
    assert_blocks_are_whole(above, alone, script)


def reading_until_done(kind):
    script = kind.script(0)
    script.arguments = lambda: {"number": script.random.randrange(1000), "tokens": 1300}
    steps = [script.reply(script.call()) for _ in range(7)]
    script.prose = lambda: '{"done": true}'
    return [*steps, *script.answer()]


def assert_summaries_extend_a_cached_request(provider):
    assert provider.summary_requests
    for summary in provider.summary_requests:
        history = summary.body[provider.history]
        # In the background the agent goes on, and may be a request or two ahead.
        same_history = [
            request.body
            for request in provider.requests
            if without_markers(request.body[provider.history]) == without_markers(history[:-2])
        ]
        assert same_history
        cached = same_history[0]
        assert without_markers(summary.body | {provider.history: []}) == without_markers(
            cached | {provider.history: []}
        )
        # The provider finds the entry only by looking back from a marker.
        assert marks_its_history(summary.body, provider) == marks_its_history(cached, provider)


def marks_its_history(body, provider):
    return "cache_control" in body or bool(MARKER.search(json.dumps(body[provider.history])))


class Report(BaseModel):
    done: bool


@EVERY
@pytest.mark.parametrize("background", [False, True])
def test_a_summary_request_extends_one_that_the_provider_has_cached(play, kind, background):
    middleware = [CompactionMiddleware(**EARLY, background=background)]
    provider = play(kind, reading_until_done(kind), middleware, fields=EFFORT.get(kind))

    assert_summaries_extend_a_cached_request(provider)


@EVERY
@pytest.mark.parametrize("strategy", [ProviderStrategy, ToolStrategy])
def test_a_summary_is_not_forced_into_the_agents_structured_answer(play, kind, strategy):
    # Claude cannot be made to call a tool while it thinks.
    fields = {AnthropicPlayer: {"thinking": None}, BedrockPlayer: {"additional_model_request_fields": None}}.get(kind)
    middleware = [CompactionMiddleware(**EARLY)]
    provider = play(kind, reading_until_done(kind), middleware, fields=fields, response_format=strategy(Report))

    assert "done" in json.dumps(provider.requests[0].body)
    assert provider.summary_requests
    assert not any("done" in json.dumps(sent.body | {provider.history: []}) for sent in provider.summary_requests)


@pytest.mark.parametrize("background", [False, True])
def test_a_summary_request_has_the_markers_of_a_later_caching_middleware(play, background):
    middleware = [CompactionMiddleware(**EARLY, background=background), AnthropicPromptCachingMiddleware(ttl="1h")]
    provider = play(AnthropicPlayer, reading_until_done(AnthropicPlayer), middleware, fields=EFFORT[AnthropicPlayer])

    assert_summaries_extend_a_cached_request(provider)
    assert provider.summary_requests[0].body["tools"][-1]["cache_control"]["ttl"] == "1h"


@pytest.mark.parametrize("kind", [AnthropicPlayer, BedrockPlayer, ChatPlayer])
def test_a_hosted_model_that_langchain_has_no_profile_of_needs_no_setting(start, kind):
    model = start(kind, WINDOW, steps=kind.script(0).answer()).model().model_copy(update={"profile": None})
    events = []

    create_agent(model, middleware=[CompactionMiddleware(hooks=[events.append])]).invoke({"messages": TASK})

    assert of_type(events, "usage")[0]["window"] >= WINDOW


def program(script, sizes):
    """Code on the server that calls our tool once for each size."""
    first, _, last = script.program()
    use, call = first.blocks[-2:]
    calls = [call | {"id": script.id("call"), "input": {"number": 1, "tokens": size}} for size in sizes]
    return [script.reply(use, calls[0]), *(Step([each]) for each in calls[1:]), Step([last.blocks[0], script.text()])]


@pytest.mark.parametrize("fields", [{}, {"output_version": "v1"}], ids=["v0", "v1"])
def test_results_that_only_a_servers_program_reads_are_neither_cut_nor_counted(play, fields):
    steps, events = program(AnthropicPlayer.script(0), [9000] * 4), []
    provider = play(AnthropicPlayer, steps, [CompactionMiddleware(window=8192, hooks=[events.append])], fields=fields)

    assert texts_in(provider.requests[-1].body).count(page(1, 9000)) == 4
    assert of_type(events, "started") == of_type(events, "warning") == []


def test_a_compaction_leaves_a_running_program_its_start(play):
    script = AnthropicPlayer.script(0)
    script.arguments = lambda: {"number": 1, "tokens": 1000}
    steps = [*(script.reply(script.call()) for _ in range(3)), *program(script, [30] * 3)]
    steps[4].blocks[0]["input"]["padding"] = page(2, 4000)
    provider = play(AnthropicPlayer, steps, [CompactionMiddleware(trigger=7000)])

    assert [request.step for request in provider.summary_requests][:1] == [5]
    assert steps[3].blocks[-2] in without_markers(provider.requests[5].blocks)


def test_a_compaction_leaves_an_approval_its_request(play):
    script = ResponsesPlayer.script(0)
    script.arguments = lambda: {"number": 1, "tokens": 1000}
    script.prose = lambda: page(2, 2000)
    steps = [*(script.reply(script.call()) for _ in range(3)), *script.approval()]
    provider = play(ResponsesPlayer, [*steps[:-1], *script.answer()], [CompactionMiddleware(trigger=5500)])

    assert provider.summary_requests
    assert [kind_of(block) for block in provider.requests[-1].blocks][-2:] == [
        "mcp_approval_request",
        "mcp_approval_response",
    ]
