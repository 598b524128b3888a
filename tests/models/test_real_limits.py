"""Limits other than a window, and counts that are in doubt. Hosted providers are their real clients on loopback."""

import json
from base64 import b64encode

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import LLMToolSelectorMiddleware, ProviderToolSearchMiddleware, wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langchain_openai import AzureChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from lg_compact import CompactionMiddleware, ContextFitError
from lg_compact.providers.backend import Backends
from lg_compact.providers.truncation import Truncation, TruncationDetector
from tests.models.test_lessons import HttpError, meter, thread
from tests.models.test_media import pdf, picture
from tests.support.agents import (
    TASK,
    call,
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
from tests.support.model import count, scripted, text
from tests.support.providers import Answer, Anthropic, Bedrock, Gemini, OpenAI, Responses
from tests.support.providers.players import GeminiPlayer

orders = pytest.mark.parametrize("order", [1, -1], ids=["ours outside", "ours inside"])


def block(data, mime_type="image/png"):
    kind = "image" if mime_type.startswith("image") else "file"
    return {"type": kind, "base64": b64encode(data).decode(), "mime_type": mime_type}


def screenshots(contents):
    """A task, and a round for each of these pictures."""
    messages = [HumanMessage(TASK)]
    for number, data in enumerate(contents):
        messages.append(AIMessage("", tool_calls=[call("look", f"call{number}")]))
        messages.append(ToolMessage([block(data)], tool_call_id=f"call{number}"))
    return messages


def pictures_in(messages):
    blocks = [each for message in messages if isinstance(message.content, list) for each in message.content]
    return [each["base64"] for each in blocks if "base64" in each]


def refusing(error, when):
    """A model that has room for any request, and refuses those for which `when` holds."""
    return scripted([lambda request: error if when(request) else "Done."] * 20, window=1_000_000)


def claude():
    return scripted(window=200_000, model_name="claude-haiku-4-5")


@pytest.mark.parametrize(("side", "shots", "left"), [(2100, 20, 20), (2100, 21, 10), (100, 100, 100), (100, 101, 50)])
def test_the_oldest_images_leave_before_a_documented_limit_is_broken(side, shots, left):
    model, messages = claude(), screenshots(picture(side, 1 + number) for number in range(shots))
    events = streamed(with_middleware(model), messages, "custom")
    [request] = model.requests
    assert pictures_in(request) == pictures_in(messages)[-left:]
    assert text(request).count("recall(ref=") == shots - left
    assert warnings_in(events) == ["media_retired"] * (left < shots)


def test_the_view_only_grows_after_images_have_left():
    model = claude()
    agent = with_middleware(model, checkpointer=InMemorySaver())
    say(agent, screenshots(picture(2100, 1 + number) for number in range(21)))
    say(agent, [HumanMessage([block(picture(2100, 50))])])
    first, second = model.requests
    assert second[: len(first)] == first


def test_a_request_with_too_many_pages_loses_them_with_a_warning_and_older_ones_stay():
    model, short, long = claude(), block(pdf(2), "application/pdf"), block(pdf(101), "application/pdf")
    messages = [HumanMessage([short]), AIMessage("Read."), HumanMessage(["And this?", long])]
    assert warnings_in(streamed(with_middleware(model), messages, "custom")) == ["request_cut"]
    assert pictures_in(model.requests[0]) == [short["base64"]]


def test_a_plain_413_retires_the_oldest_media_and_teaches_nothing_about_tokens():
    messages = screenshots(bytes([number]) * 100_000 for number in range(8))
    model = refusing(HttpError(413), lambda request: len(pictures_in(request)) > 5)
    agent = with_middleware(model, checkpointer=InMemorySaver())
    events = streamed(agent, messages, "custom")
    assert pictures_in(model.requests[-1]) == pictures_in(messages)[-3:]
    assert (warnings_in(events), of_type(events, "started")) == (["media_retired"], [])
    assert meter(agent)["limit"] == 1_000_000


def test_a_413_for_text_shrinks_that_call_alone():
    model = refusing(HttpError(413), lambda request: count(request) > 150_000)
    agent = with_middleware(model, checkpointer=InMemorySaver(), summarizer="digest")
    assert say(agent, history(16, tokens=10_000))[-1].text == "Done."
    assert meter(agent)["limit"] == 1_000_000


def test_a_stated_number_of_images_is_kept_to_from_then_on():
    error = HttpError(400, "At most 4 image(s) may be provided in one prompt.")
    model = refusing(error, lambda request: len(pictures_in(request)) > 4)
    agent = with_middleware(model, checkpointer=InMemorySaver())
    for number in range(12):
        say(agent, [HumanMessage([block(picture(10, 1 + number))])])
    assert len(model.requests) == 13


def test_one_oversize_image_goes_and_the_others_stay():
    messages = screenshots([b"a" * 9000, b"b" * 3000, b"c" * 6000])
    *others, oversize = pictures_in(messages)
    error = HttpError(400, "image exceeds 5 MB maximum: 5316852 bytes > 5242880 bytes")
    model = refusing(error, lambda request: oversize in pictures_in(request))
    say(with_middleware(model), messages)
    assert pictures_in(model.requests[-1]) == others


def test_a_refusal_for_media_that_we_cannot_see_reaches_the_caller():
    model = refusing(HttpError(400, "At most 4 image(s) may be provided in one prompt."), bool)
    with pytest.raises(HttpError):
        say(with_middleware(model), history(3))
    assert len(model.requests) == 1


def test_a_heavy_scan_of_three_pages_reaches_the_model():
    model, scan = claude(), block(pdf(3, ballast=5_000_000), "application/pdf")
    say(with_middleware(model, counter=None), [HumanMessage(["What does it say?", scan])])
    assert pictures_in(model.requests[0]) == [scan["base64"]]


def test_one_request_above_a_minutes_allowance_is_shrunk(start):
    provider = start(OpenAI, window=100_000)
    message = "Request too large for gpt on tokens per min (TPM): Limit 4000, Requested 5200."
    provider.faults = [Answer(429, {"error": {"message": message, "code": "rate_limit_exceeded"}})]
    say(with_middleware(provider.model(), counter=None, summarizer="digest"), history(14))
    assert provider.requests[-1].tokens < 4000


def chat(turns):
    return [*(message for turn in range(turns) for message in (HumanMessage("Next."), AIMessage(page(turn)))), TASK]


def gemini_quota(period):
    violation = {"quotaId": f"GenerateContentInputTokensPerModelPer{period}-FreeTier", "quotaValue": "4000"}
    error = {"code": 429, "message": "You exceeded your current quota.", "status": "RESOURCE_EXHAUSTED"}
    return Answer(429, {"error": error | {"details": [{"violations": [violation]}]}})


def claude_allowance():
    message = "This request would exceed the rate limit for your organization of 4,000 input tokens per minute."
    return Answer(429, {"type": "error", "error": {"type": "rate_limit_error", "message": message}})


@pytest.mark.parametrize(("kind", "refusal"), [(Gemini, gemini_quota("Minute")), (Anthropic, claude_allowance())])
def test_our_own_count_tells_a_request_above_an_allowance_where_the_refusal_does_not(start, kind, refusal):
    provider = start(kind, window=100_000, faults=[refusal, refusal])
    agent = with_middleware(provider.model(), counter=None, summarizer="digest")
    with pytest.raises(Exception, match="429"):
        say(agent, chat(2))
    say(agent, chat(14))
    assert provider.requests[-1].tokens < 4000


def test_a_days_quota_shrinks_nothing(start):
    provider = start(Gemini, window=100_000, faults=[gemini_quota("Day")])
    with pytest.raises(Exception, match="429"):
        say(with_middleware(provider.model(), counter=None), chat(14))


def test_what_claude_has_cached_is_not_above_its_allowance(start):
    provider = start(Anthropic, window=100_000)
    agent = with_middleware(provider.model(), checkpointer=InMemorySaver(), counter=None)
    say(agent, history(14))
    provider.faults = [claude_allowance()]
    with pytest.raises(Exception, match="429"):
        say(agent, "Go on.")


def test_a_gateway_that_cuts_silently_is_noticed_and_the_view_is_kept_below_its_limit():
    model = scripted(readings(30), window=50_000, counter=lambda *request: min(3000, count(*request)))
    agent = with_middleware(model, counter=None, window=50_000, summarizer="digest")
    assert warnings_in(streamed(agent, TASK, "custom")).count("silent_cut") == 1
    assert max(map(count, model.requests[-12:])) < 3000
    assert meter(agent, config=thread("other"))["window"] == 50_000


@pytest.mark.parametrize(
    ("reports", "found"),
    [
        ([3000, 4000, 5000, 5000, 5000, 5000], [Truncation(5000, reached=True)]),
        ([3000, 4000, 5000, 6000, 7000, 8000], []),
        ([3000, 4000, 5000, 5000, 7000, 8000], []),
        ([5000] * 6, [Truncation(5000, reached=False)]),
        ([9000, 2000, 3000, 3000, 3000, 3000], [Truncation(3000, reached=False)]),  # what a cache did not hold
        ([100] * 6, []),
    ],
)
def test_only_reports_that_climb_and_then_stay_flat_give_a_limit(reports, found):
    detector = TruncationDetector()
    seen = [detector.add(3000 + 1000 * step, reported) for step, reported in enumerate(reports) for _ in range(2)]
    assert list(filter(None, seen)) == found


def test_usage_that_is_summed_over_a_servers_tool_loop_is_not_the_prompts_size():
    searched = AIMessage([{"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}, "Found."])
    model = scripted([searched] * 4, window=20_000, counter=lambda *request: 4 * count(*request))
    agent = with_middleware(model, counter=None, checkpointer=InMemorySaver())
    for number in range(4):
        tokens = meter(agent, page(number, 1000))["tokens"]
    assert tokens < 2 * count(model.requests[-1])


def frugal(script=(), **fields):
    """A model whose tokenizer needs far fewer tokens than the estimate supposes."""
    return scripted(script, window=4000, counter=lambda *request: int(0.8 * count(*request)), **fields)


def wordy_tools(how_many, **fields):
    schema = {"type": "object", "properties": {"id": {"type": "string"}}}
    return [
        StructuredTool(name=f"dock_{n}", description=page(n, 200), func=lambda **_: "ok", args_schema=schema, **fields)
        for n in range(how_many)
    ]


def test_a_request_that_only_the_estimate_rules_out_is_sent_whole():
    model = frugal(readings(2, tokens=50))
    events = streamed(with_middleware(model, counter=None), page(1, 3500), "custom")
    assert of_type(events, "usage")[0]["tokens"] > 4000
    assert [page(1, 3500) in text(request) for request in model.requests] == [True] * 3
    assert not model.log.refused


def test_a_request_that_is_then_refused_is_cut_with_a_warning_and_not_tried_again():
    model = scripted(readings(3, tokens=50), window=4000, counter=lambda *request: int(1.4 * count(*request)))
    events = streamed(with_middleware(model, counter=None), page(1, 3200), "custom")
    assert (len(model.log.refused), len(model.requests)) == (1, 4)
    assert "request_cut" in warnings_in(events)


def test_a_script_that_the_estimate_overrates_most_is_given_more_benefit():
    request = "Окно контекста заполнено, и старые сообщения нужно сжать. " * 200
    model = scripted(window=4000, counter=lambda messages, tools: len(text(messages)) // 3)
    assert meter(with_middleware(model, counter=None), request)["tokens"] > 2 * 4000
    assert request in model.seen


def test_a_request_that_cannot_possibly_fit_is_not_tried():
    model = frugal()
    say(with_middleware(model, counter=None), page(1, 20_000))
    assert not model.log.refused


def test_schemas_that_only_the_estimate_rules_out_are_sent():
    model = frugal(readings(2, tokens=50))
    events = streamed(with_middleware(model, [read, *wordy_tools(15)], counter=None), TASK, "custom")
    assert of_type(events, "usage")[0]["tokens"] > 4000
    assert (len(model.requests), model.log.refused) == (3, [])


@pytest.mark.parametrize("kind", [Anthropic, Responses, Gemini, Bedrock])
@pytest.mark.parametrize(("counted", "whole"), [(3000, True), (5000, False)])
def test_a_counting_endpoint_settles_whether_the_request_fits(start, kind, counted, whole):
    provider = start(kind, window=100_000)
    serve, count_as = provider.serve, dict.fromkeys(("input_tokens", "inputTokens", "totalTokens"), counted)
    provider.serve = lambda path, body: count_as if path.lower().endswith("tokens") else serve(path, body)
    say(with_middleware(provider.model(), counter="estimate", window=4500), page(1, 3800))
    assert (page(1, 3800) in provider.requests[-1].prompt) == whole
    assert sum(path.lower().endswith("tokens") for path in provider.paths) == 1


@pytest.mark.parametrize(("counted", "whole"), [(130_000, True), (1_100_000, False)])
def test_a_counting_endpoint_settles_whether_a_tools_document_fits(start, counted, whole):
    provider, manual = start(GeminiPlayer, 1_000_000, steps=GeminiPlayer.script(0).answer()), pdf(500)
    serve = provider.serve
    provider.serve = lambda path, body: {"totalTokens": counted} if path.endswith("Tokens") else serve(path, body)
    messages = [*history(1)[:2], ToolMessage([block(manual, "application/pdf")], tool_call_id="call0")]
    say(with_middleware(provider.model(), counter=None, summarizer="digest"), messages)
    assert ("inlineData" in json.dumps(provider.requests[-1].body)) == whole


def test_an_ordinary_request_is_not_sent_to_be_counted(start):
    provider = start(Anthropic, shelves=2)
    say(with_middleware(provider.model(), counter=None, window=4096), TASK)
    assert set(provider.paths) == {"/v1/messages"}


@orders
@pytest.mark.parametrize("how_many", [12, 100])
def test_tools_that_a_filter_takes_out_are_not_counted(order, how_many):
    @wrap_model_call
    def keep_few(request, handler):
        return handler(request.override(tools=[tool for tool in request.tools if "dock" not in tool.name]))

    model = scripted(readings(2, first=10))
    middleware = [CompactionMiddleware(stream_events=True, counter=count), keep_few][::order]
    events = streamed(create_agent(model, [read, *wordy_tools(how_many)], middleware=middleware), history(4), "custom")
    assert not of_type(events, "started")
    assert of_type(events, "usage")[-1]["tokens"] == pytest.approx(count(model.requests[-1]), abs=250)


@orders
def test_a_selectors_own_call_is_not_the_agents(order):
    choice = AIMessage("", tool_calls=[call("ToolSelectionResponse", "s", tools=["read"])])
    selector = LLMToolSelectorMiddleware(model=scripted(summarize=choice, window=100_000), max_tools=1)
    model = scripted(readings(2))
    middleware = [CompactionMiddleware(stream_events=True, counter=count), selector][::order]
    say(create_agent(model, [read, *wordy_tools(100)], middleware=middleware), TASK)
    assert model.log.tools == [["read"]] * 3


def test_tools_that_later_middleware_lets_through_are_counted_before_anything_is_sent():
    model, too_many = scripted(), [True]

    @wrap_model_call
    def keep(request, handler):
        return handler(request if too_many[0] else request.override(tools=request.tools[:1]))

    agent = create_agent(
        model, wordy_tools(100), middleware=[CompactionMiddleware(stream_events=True, counter=count), keep]
    )
    with pytest.raises(ContextFitError, match="102 tool schemas"):
        say(agent, TASK)
    assert not model.log.refused
    too_many[0] = False
    assert say(agent, TASK)[-1].text == "Done."


@orders
@pytest.mark.parametrize("marked_by", ["the tool", "the middleware"])
def test_deferred_tools_are_not_counted(start, order, marked_by):
    provider = start(Anthropic)
    serve = provider.serve

    def serve_loaded(path, body):
        loaded = [tool for tool in body["tools"] if "input_schema" in tool and not tool.get("defer_loading")]
        assert json.dumps(body).count("defer_loading") == 100
        return serve(path, body | {"tools": loaded})

    provider.serve = serve_loaded
    if marked_by == "the tool":
        tools, search = wordy_tools(100, extras={"defer_loading": True}), ProviderToolSearchMiddleware()
    else:
        tools = wordy_tools(100)
        search = ProviderToolSearchMiddleware(searchable_tools=[tool.name for tool in tools])
    middleware = [CompactionMiddleware(stream_events=True, window=4096), search][::order]
    assert meter(create_agent(provider.model(), tools, middleware=middleware))["tokens"] < 1000


def test_an_azure_deployment_is_found_in_a_table_of_windows():
    model = AzureChatOpenAI(azure_endpoint="http://127.0.0.1:1", azure_deployment="ours", api_version="1", api_key="k")
    assert Backends(window={"ours": 30_000}).of(model).window().tokens == 30_000
