import base64
import json
import re
from dataclasses import make_dataclass

import pytest
from agents import (
    Agent,
    ModelProvider,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    function_tool,
)
from agents.exceptions import UserError
from agents.run_config import CallModelData, ModelInputData
from openai import AsyncOpenAI
from openai.types.responses import ResponseInputItemParam
from pydantic import TypeAdapter

from lg_compact import ContextFitError, MaskToolResults
from lg_compact.adapters.openai_agents import Compaction
from tests.adapters.sdks import OpenAIAgents, Script, read, readings
from tests.support import providers
from tests.support.agents import SYSTEM, TASK, fact, page

SDK = OpenAIAgents()
READ = function_tool(read)
HUGE = page(1, 20_000)
PICTURE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "low"}
ITEM = TypeAdapter(ResponseInputItemParam)


def user(content):
    return {"role": "user", "content": content}


def reasoning(number):
    return {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": "sealed"}


def rounds(how_many):
    return [
        item
        for n in range(how_many)
        for item in (
            reasoning(n),
            {"type": "function_call", "id": f"fc_{n}", "call_id": f"c{n}", "name": "read", "arguments": "{}"},
            {"type": "function_call_output", "call_id": f"c{n}", "output": page(n)},
        )
    ]


async def filtered(items, agent=None, **settings):
    """What the filter makes of these items, each of them valid for the API."""
    config, before = Compaction(window=8192, summarizer="digest", **settings).apply(), json.dumps(items)
    data = CallModelData(ModelInputData(items, SYSTEM), agent or Agent("checker"), None)
    sent = (await config.call_model_input_filter(data)).input
    assert json.dumps(items) == before
    assert len(json.dumps(sent)) < 4 * 8192
    for item in sent:
        ITEM.validate_python(item)
    return sent


async def test_items_in_view_are_the_given_objects():
    system = {"role": "developer", "content": "Be brief."}
    items = [system, user([{"type": "input_text", "text": TASK}, PICTURE]), *rounds(30)]
    first, request, *rest = await filtered(items)
    assert first is system
    assert request["content"][0]["text"].startswith("<memory>")
    assert request["content"][1:] == items[1]["content"]
    assert 3 <= len(rest) < 60
    assert list(map(id, rest)) == list(map(id, items[-len(rest) :]))


async def test_a_request_in_several_messages_keeps_all_of_them():
    request, *_ = await filtered([user([PICTURE]), user(TASK), *rounds(30)])
    assert request["content"][1:] == [PICTURE, {"type": "input_text", "text": TASK}]


@pytest.mark.parametrize(
    ("call", "result"),
    [
        ({"type": "function_call", "name": "f", "arguments": HUGE}, [{"type": "input_text", "text": HUGE}, PICTURE]),
        ({"type": "custom_tool_call", "name": "f", "input": HUGE}, HUGE),
        (
            {"type": "shell_call", "action": {"commands": [HUGE]}},
            [{"stdout": HUGE, "stderr": "oh", "outcome": {"type": "exit", "exit_code": 3}}],
        ),
    ],
    ids=["function", "custom", "shell"],
)
async def test_each_kind_of_call_and_result_is_cut_in_its_own_shape(call, result):
    output = {"type": f"{call['type']}_output", "call_id": "c", "id": "out_1", "output": result}
    _, thought, *sent = await filtered([user(TASK), reasoning(1), {**call, "call_id": "c", "id": "x_1"}, output])
    assert thought == reasoning(1)
    assert [item["id"] for item in sent] == ["x_1", "out_1"]
    assert all("characters cut" in str(item) and fact(1) in str(item) for item in sent)
    assert (PICTURE in result if isinstance(result, list) else False) == ("input_image" in str(sent))


def hosted(output):
    return {"type": "mcp_call", "id": "mcp_1", "name": "f", "server_label": "s", "arguments": "{}", "output": output}


async def test_a_large_result_of_a_hosted_tool_stays_whole_while_it_fits():
    items = [user(TASK), reasoning(9), hosted(page(1, 2500)), *rounds(1)]
    assert await filtered(items) == items


async def test_a_hosted_tools_result_that_cannot_fit_leaves_a_ref_and_its_reply_loses_its_ids():
    _, notice, call, _ = await filtered([user(TASK), reasoning(9), hosted(HUGE), *rounds(1)])
    assert "mcp_call not shown" in notice["content"]
    assert (call["call_id"], "id" in call) == ("c0", False)


async def test_an_unknown_item_stays_whole_beside_a_text_that_is_cut():
    unknown = {"type": "hologram", "id": "h_1", "frames": ["left", "right"]}
    items = [user(TASK), unknown, {"role": "assistant", "content": HUGE}, user("Go on.")]
    config = Compaction(window=8192, summarizer="digest").apply()
    sent = (await config.call_model_input_filter(CallModelData(ModelInputData(items, SYSTEM), Agent("a"), None))).input
    assert sent[1] is unknown
    assert "characters cut" in sent[2]["content"]


@pytest.mark.parametrize("later_rounds", [1, 30])
async def test_the_providers_compaction_item_stays_whole_and_memory_follows_it(later_rounds):
    compaction = {"type": "compaction", "id": "cmp_1", "encrypted_content": "gAAAA" + "x" * 900}
    sent = await filtered([user(TASK), compaction, *rounds(later_rounds)], pins=["Answer in French."])
    [memory] = [item for item in sent if "<memory>" in str(item)]
    assert sent.count(compaction) == 1
    assert sent.index(compaction) < sent.index(memory)
    assert TASK in str(memory)
    assert "xxxx" not in str(memory)
    calls, results = ([i["call_id"] for i in sent if i.get("type") == f"function_call{s}"] for s in ("", "_output"))
    assert calls == results


async def test_a_masked_screenshot_is_still_a_picture():
    shots = [
        item
        for n in range(24)
        for item in (
            {"type": "computer_call", "id": f"cu_{n}", "call_id": f"c{n}", "action": {"type": "screenshot"}}
            | {"pending_safety_checks": [], "status": "completed"},
            {"type": "computer_call_output", "call_id": f"c{n}"}
            | {"output": {"type": "computer_screenshot", "image_url": f"https://example.test/{n}.png"}},
        )
    ]
    sent = await filtered([user(TASK), *shots], strategy=MaskToolResults(keep=1))
    pictures = [item["output"]["image_url"] for item in sent if "output" in item]
    assert pictures[-1].endswith("/23.png")
    assert base64.b64decode(pictures[0].partition(",")[2]).startswith(b"\x89PNG")


async def test_a_late_result_brings_back_its_hidden_call():
    call = {"type": "function_call", "call_id": "slow", "name": "build", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "slow", "output": "built"}
    sent = await filtered([user(TASK), call, user("Go on."), *rounds(30), result])
    assert sent[-2:] == [call, result]


@pytest.mark.parametrize("part", ["handoffs", "output_type"])
async def test_handoffs_and_the_output_schema_count(part):
    wide = make_dataclass("Wide", [(f"field_{number}", str) for number in range(900)])
    fields = {"handoffs": [Agent("other", handoff_description=HUGE)], "output_type": wide}
    with pytest.raises(ContextFitError):
        await filtered([user(TASK)], Agent("checker", **{part: fields[part]}))


async def test_summaries_go_to_the_runs_own_provider_after_its_own_filter():
    script = Script(readings(24))

    class Provider(ModelProvider):
        def get_model(self, model_name):
            assert model_name == "ours"
            return SDK.model(script)

    def redact(data):
        items = json.loads(json.dumps(data.model_data.input).replace("crate", "thing"))
        return ModelInputData(items, data.model_data.instructions)

    config = RunConfig(model="ours", model_provider=Provider(), call_model_input_filter=redact)
    agent = Agent("checker", instructions=SYSTEM, tools=[READ])
    await Runner.run(agent, TASK, max_turns=None, run_config=Compaction(window={"ours": 8192}).apply(config))
    assert script.summary_requests
    assert "crate" not in "".join(script.summary_requests + script.texts)
    assert "recall" not in script.texts[-1]


async def test_recall_in_a_run_without_the_filter_cannot_read_the_run_before():
    compaction = Compaction(window=8192)
    await SDK.run(compaction, Script(readings(2)), TASK)
    agent = Agent(
        "other", instructions=SYSTEM, model=SDK.model(Script([[("recall", {"query": "lot"})]])), tools=compaction.tools
    )
    with pytest.raises(UserError, match=r"run_config=compaction.apply\(\)"):
        await Runner.run(agent, "Look.")


async def test_an_agent_used_as_a_tool_has_a_history_of_its_own():
    compaction = Compaction(window=8192)
    inner = Script([*readings(24, first=100), [("recall", {"query": "FACT lot"})]])
    outer = Script([*readings(2), [("helper", {"input": "Read on."}), ("recall", {"query": "FACT lot"})]])
    helper = Agent("helper", instructions=SYSTEM, model=SDK.model(inner), tools=[READ, *compaction.tools])
    tools = [READ, helper.as_tool("helper", "Helps.", max_turns=30), *compaction.tools]
    await Runner.run(
        Agent("lead", instructions=SYSTEM, model=SDK.model(outer), tools=tools), TASK, run_config=compaction.apply()
    )
    assert (len(inner.requests), inner.refused) == (26, [])
    assert fact(1) not in inner.texts[-1]
    assert fact(1) in outer.requests[-1][-1]["output"]
    assert "shelf10" not in outer.texts[-1]


@pytest.mark.parametrize(
    ("kind", "model"), [(providers.OpenAI, OpenAIChatCompletionsModel), (providers.Responses, OpenAIResponsesModel)]
)
async def test_a_strict_provider_accepts_every_request(kind, model):
    with kind(8192, 24) as server:
        async with AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
            agent = Agent("checker", instructions=SYSTEM, model=model(server.name, client), tools=[READ])
            result = await Runner.run(agent, TASK, max_turns=None, run_config=Compaction(window=8192).apply())
    assert (result.final_output, server.refused, len(server.requests)) == ("Done.", [], 25)
    assert server.summary_requests
    assert fact(0) in server.requests[-1].prompt


async def summary_bodies(settings, *, separate):
    with providers.Responses(8192, 24) as server:
        async with AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
            model = OpenAIResponsesModel(server.name, client)
            agent = Agent("checker", instructions=SYSTEM, model=model, tools=[READ], model_settings=settings)
            compaction = Compaction(window=8192, summarizer=model if separate else None)
            config = compaction.apply(RunConfig(model_settings=ModelSettings(metadata={"team": "a"})))
            await Runner.run(agent, TASK, max_turns=None, run_config=config)
    assert server.summary_requests
    return [request.body for request in server.summary_requests]


async def test_a_summary_request_keeps_the_agents_settings_but_not_its_form():
    extra = {"provider": {"zdr": True}, "thinking": {"type": "disabled"}, "stop": ["."]}
    settings = ModelSettings(
        store=False, extra_body=extra, tool_choice="auto", max_tokens=64, reasoning={"effort": "high"}
    )
    for body in await summary_bodies(settings, separate=False):
        assert (body["store"], body["provider"], body["metadata"]) == (False, {"zdr": True}, {"team": "a"})
        assert body["thinking"] == {"type": "disabled"}
        assert not body.keys() & {"stop", "tool_choice", "max_output_tokens", "reasoning"}


async def test_a_separate_summarizer_stores_nothing_and_gets_none_of_the_agents_settings():
    for body in await summary_bodies(ModelSettings(extra_body={"key": "the agent's"}), separate=True):
        assert (body["store"], "key" in body) == (False, False)


@pytest.mark.parametrize("source", ["user", "tool"])
async def test_recall_does_not_announce_a_picture_that_cannot_be_sent(source):
    content = [{"type": "input_text", "text": "The floor plan."}, PICTURE]
    shown = [user(content)]
    if source == "tool":
        call = {"type": "function_call", "call_id": "look", "name": "read", "arguments": "{}"}
        shown = [user("Look."), call, {"type": "function_call_output", "call_id": "look", "output": content}]
    history = [*shown, {"role": "assistant", "content": "Seen."}, user(TASK), *rounds(30)]

    def read_the_hit(text):
        return [("recall", {"ref": re.search(r'ref="(\w+)">\n@0 The floor plan', text)[1]})]

    script = Script([[("recall", {"grep": "floor plan"})], read_the_hit])
    await SDK.run(Compaction(window=8192), script, "Where is the door?", history)
    result = script.requests[-1][-1]
    assert result["type"] == "function_call_output"
    assert "[image image/png]" in result["output"]
    assert "shown again" not in script.texts[-1]
