import re

import pytest
from pydantic_ai import Agent, BinaryContent, ModelRetry, RunContext, Tool, ToolReturn, UsageLimits
from pydantic_ai import messages as parts
from pydantic_ai.capabilities import Capability, ModelFallback
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from lg_compact.adapters.pydantic_ai import Compaction
from tests.adapters.sdks import PydanticAI, Script, read, readings
from tests.support import providers
from tests.support.agents import SYSTEM, TASK, fact, page, warnings_in

SDK = PydanticAI()
NO_LIMIT = UsageLimits(request_limit=None)
PICTURE = BinaryContent(b"\x89PNG not much of one", media_type="image/png")


def agent_for(script, *others, tools=(read,), **fields):
    capabilities = [Compaction(window=8192), *others]
    return Agent(SDK.model(script), instructions=SYSTEM, tools=tools, capabilities=capabilities, **fields)


def parts_in(messages, kind):
    return [part for message in messages for part in message.parts if isinstance(part, kind)]


def past(*response_parts):
    return [parts.ModelRequest.user_text_prompt(TASK), parts.ModelResponse(list(response_parts))]


async def test_messages_in_view_are_the_stored_objects():
    script = Script(readings(24))
    stored = (await agent_for(script, system_prompt="Be brief.").run(TASK)).all_messages()
    opening, *rest = script.requests[-1]
    assert opening.parts[0] is stored[0].parts[0]
    assert opening.parts[1].content.startswith("<memory>")
    assert 2 <= len(rest) < 40
    assert list(map(id, rest)) == list(map(id, stored[-1 - len(rest) : -1]))


async def test_a_cut_result_keeps_its_other_fields_and_files():
    def scan() -> ToolReturn:
        return ToolReturn([page(1, 20_000), PICTURE], metadata={"scanner": 7})

    script = Script([[("scan", {})]])
    stored = (await agent_for(script, tools=[scan]).run(TASK)).all_messages()
    (sent,), (kept,) = parts_in(script.requests[-1], parts.ToolReturnPart), parts_in(stored, parts.ToolReturnPart)
    assert "characters cut" in sent.content[0]
    assert (sent.files, sent.metadata, sent.timestamp) == (kept.files, {"scanner": 7}, kept.timestamp)
    assert kept.content[0] == page(1, 20_000)


async def test_the_request_keeps_its_picture_beside_the_memory():
    script = Script(readings(24))
    await agent_for(script).run([TASK, PICTURE])
    memory, *request = script.requests[-1][0].parts[0].content
    assert (memory[:8], request) == ("<memory>", [TASK, PICTURE])


async def test_a_cut_reply_keeps_its_signed_thinking():
    thinking = parts.ThinkingPart("Hm.", signature="signed", provider_name="function")
    script = Script()
    await agent_for(script).run("Go on.", message_history=past(thinking, parts.TextPart(page(1, 20_000), id="t1")))
    sent_thinking, text = script.requests[0][1].parts
    assert sent_thinking is thinking
    assert (text.id, "characters cut" in text.content) == ("t1", True)


def search(tokens):
    call = parts.NativeToolCallPart("web_search", {"query": "lots"}, "s1", provider_name="function")
    return call, parts.NativeToolReturnPart("web_search", page(1, tokens), "s1", provider_name="function")


async def test_a_large_result_of_a_native_tool_stays_whole_while_it_fits():
    script, history = Script(), past(*search(2500))
    await agent_for(script).run("Go on.", message_history=history)
    assert script.requests[0][1].parts == history[1].parts


async def test_a_native_tools_result_that_cannot_fit_leaves_with_its_call():
    call = parts.ToolCallPart("read", {"number": 2}, "c1")
    history = [*past(*search(20_000), call), parts.ModelRequest([parts.ToolReturnPart("read", page(2), "c1")])]
    script = Script()
    await agent_for(script).run(message_history=history)
    notice, kept = script.requests[0][1].parts
    assert "not shown" in notice.content
    assert kept is call


@pytest.mark.parametrize("rounds", [1, 24])
@pytest.mark.parametrize("held", [{"content": "So far, so good."}, {"encrypted_content": "gAAAA" + "x" * 900}])
async def test_the_providers_compaction_part_stays_whole_and_memory_follows_it(rounds, held):
    compaction, script = parts.CompactionPart(**held, provider_name="function"), Script(readings(rounds))
    agent = Agent(
        SDK.model(script), instructions=SYSTEM, tools=[read], capabilities=[Compaction(window=8192, pins=["Be brief."])]
    )
    await agent.run("Go on.", message_history=past(compaction, parts.TextPart("Ready.")))
    for request in script.requests:
        sent = parts_in(request, object)
        [memory] = [part for part in sent if "<memory>" in str(getattr(part, "content", ""))]
        assert sent.count(compaction) == 1
        assert sent.index(compaction) < sent.index(memory)
        assert "Go on." in memory.content
    assert fact(0) in script.texts[-1]
    assert "xxxx" not in "".join(script.summary_requests)


async def test_retry_feedback_does_not_displace_the_request():
    request = f"{TASK}\n{page(77, 900)}"
    script = Script(["Not yet.", *readings(24)])
    agent = agent_for(script)

    @agent.output_validator
    def insist(output: str) -> str:
        if output != "Done.":
            raise ModelRetry("Finish first.")
        return output

    await agent.run(request)
    assert "<memory>" in script.texts[-1]
    assert all(request in text for text in script.texts)


async def test_found_tools_and_loaded_capabilities_outlast_their_messages():
    def weigh() -> str:
        """Weigh a crate."""
        return "weighed"

    def stamp() -> str:
        return "stamped"

    customs = Capability(
        id="customs", description="Customs.", instructions="Stamp in red.", tools=[stamp], defer_loading=True
    )
    opening = [[("search_tools", {"queries": ["weigh"]})], [("load_capability", {"id": "customs"})]]
    script = Script([*opening, *readings(24), [("weigh", {}), ("stamp", {})]])
    offered, model = [], SDK.model(script)
    respond = model.function

    async def note_tools(messages, info):
        offered.append({tool.name for tool in info.model_request_parameters.declared_function_tools})
        return await respond(messages, info)

    model.function = note_tools
    await agent_for(script, customs, tools=[read, Tool(weigh, defer_loading=True)]).run(TASK, model=model)
    assert page(0) not in script.texts[-1]
    assert not {"weigh", "stamp"} & offered[0]
    assert {"weigh", "stamp"} <= offered[-1]
    assert script.texts[-1].count("Stamp in red.") == 1
    assert script.texts[-1].endswith("weighed\nstamped")


async def test_an_appended_instruction_outlasts_its_message():
    script = Script(readings(24))
    agent = agent_for(script)

    @agent.instructions(name="shift", on_change="append")
    def shift(context: RunContext) -> str:
        return ["It is morning.", "It is noon.", "It is night."][min(2, context.run_step // 2)]

    await agent.run(TASK)
    assert page(5) not in script.texts[-1]
    assert ("It is night." in script.texts[-1], "It is noon." in script.texts[-1]) == (True, False)


async def test_a_changed_system_prompt_outlasts_its_message():
    script = Script(["Done.", *readings(24)])
    agent = agent_for(script)

    @agent.system_prompt(dynamic=True, on_change="append")
    def shift(context: RunContext) -> str:
        return f"It is {context.deps}."

    morning = await agent.run("Hello.", deps="morning")
    await agent.run(TASK, deps="night", message_history=morning.all_messages())
    outside_memory = re.sub(r"(?s)<memory>.*</memory>", "", script.texts[-1])
    assert page(0) not in outside_memory
    assert re.findall(r"It is (morning|night)", outside_memory) == ["morning", "night"]


async def test_the_window_comes_from_the_profile_with_room_for_the_reply():
    script = Script(readings(24))
    model = SDK.model(script, profile={"context_window": 8192}, settings={"max_tokens": 4000})
    await Agent(model, instructions=SYSTEM, tools=[read], capabilities=[Compaction()]).run(TASK)
    assert 2000 < max(script.sizes) <= 8192 - 4000


@pytest.mark.parametrize("stream", [False, True])
async def test_a_refused_request_is_shrunk_and_sent_again(stream):
    script, events = Script(readings(30), window=4096), []
    await SDK.run(Compaction(window=32_768, hooks=[events.append]), script, TASK, stream=stream)
    assert (len(script.requests), len(script.refused), warnings_in(events)) == (31, 1, ["overflow"])


@pytest.mark.parametrize(("message", "calls"), [("invalid key", 1), ("context_length_exceeded", 5)])
async def test_other_errors_and_endless_refusals_reach_the_caller(message, calls):
    def refuse(text):
        raise ModelHTTPError(400, "scripted", message)

    script = Script([refuse] * 9, window=100_000)
    with pytest.raises(ModelHTTPError, match=message):
        await SDK.run(Compaction(window=100_000), script, page(1, 30_000))
    assert len(script.sizes) == calls
    assert script.sizes == sorted(set(script.sizes), reverse=True)


async def test_a_fallback_model_gets_a_view_for_its_own_window():
    def fail(text):
        raise ModelHTTPError(503, "large", "overloaded")

    large, small = Script([*readings(24), fail], window=100_000), Script()
    first = SDK.model(large, model_name="large", profile={"context_window": 100_000})
    second = SDK.model(small, model_name="small", profile={"context_window": 8192})
    capabilities = [Compaction(), ModelFallback(second)]
    await Agent(first, instructions=SYSTEM, tools=[read], capabilities=capabilities).run(TASK)
    assert page(0) in large.texts[-1]
    assert (len(small.requests), small.refused) == (1, [])


async def test_cache_scope_sees_the_deps_and_a_conversation_can_be_cleared():
    compaction = Compaction(window=8192, cache_scope=lambda config: config["configurable"]["context"])
    agent = Agent(SDK.model(Script(readings(2))), instructions=SYSTEM, tools=[read], capabilities=[compaction])
    await agent.run(TASK, deps="acme", conversation_id="c1")
    assert compaction.clear_cache(scope="default") == 0
    assert compaction.clear_cache(scope="acme", thread_id="c1") > 0


class ChatCompletions(providers.OpenAI):
    def completion(self, body, reply):
        return {"object": "chat.completion", "created": 1, **super().completion(body, reply)}


@pytest.mark.parametrize(
    ("kind", "model", "provider", "path"),
    [
        (ChatCompletions, OpenAIChatModel, OpenAIProvider, "/v1"),
        (providers.Responses, OpenAIResponsesModel, OpenAIProvider, "/v1"),
        (providers.Anthropic, AnthropicModel, AnthropicProvider, ""),
    ],
)
async def test_a_strict_provider_accepts_every_request(kind, model, provider, path):
    with kind(8192, 24) as server:
        client = model(server.name, provider=provider(base_url=server.url + path, api_key="none"))
        settings = {"max_tokens": 512}
        agent = Agent(
            client, instructions=SYSTEM, tools=[read], capabilities=[Compaction(window=8192)], model_settings=settings
        )
        result = await agent.run(TASK, usage_limits=NO_LIMIT)
    assert (result.output, server.refused, len(server.requests)) == ("Done.", [], 25)
    assert len(server.paths) == len(server.answered)
    assert server.summary_requests
    assert fact(0) in server.requests[-1].prompt


@pytest.mark.parametrize("separate", [False, True])
async def test_a_summary_request_is_not_stored_and_only_the_agents_model_gets_its_settings(separate):
    settings = {"openai_store": False, "extra_body": {"provider": {"zdr": True}, "stop": ["."]}, "max_tokens": 64}
    with providers.Responses(8192, 24) as server:
        model = OpenAIResponsesModel(server.name, provider=OpenAIProvider(base_url=f"{server.url}/v1", api_key="none"))
        compaction = Compaction(window=8192, summarizer=model if separate else None)
        agent = Agent(model, instructions=SYSTEM, tools=[read], capabilities=[compaction], model_settings=settings)
        await agent.run(TASK, usage_limits=NO_LIMIT)
    assert server.summary_requests
    for request in server.summary_requests:
        assert (request.body["store"], "provider" in request.body) == (False, not separate)
        assert not request.body.keys() & {"stop", "max_output_tokens"}
