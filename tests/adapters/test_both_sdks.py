"""What the Pydantic AI and OpenAI Agents adapters both promise."""

import asyncio
import importlib
import json
import re
import sys
from itertools import pairwise

import pytest

from lg_compact import ContextFitError, Plan, Settings, SettingsError
from tests.adapters.sdks import OpenAIAgents, PydanticAI, Script, read, readings
from tests.support.agents import TASK, fact, of_type, page, warnings_in
from tests.support.model import scripted


@pytest.fixture(params=[PydanticAI, OpenAIAgents])
def sdk(request):
    return request.param()


def recall(**arguments):
    return [("recall", arguments)]


async def test_two_hundred_rounds_fit_and_the_stored_history_is_whole(sdk):
    script, events = Script([*readings(200), recall(query="shelf3 lot")]), []
    compaction = sdk.Compaction(window=8192, hooks=[events.append])
    stored = sdk.texts(await sdk.run(compaction, script, TASK))

    assert (len(script.requests), script.refused, warnings_in(events)) == (202, [], [])
    assert max(script.sizes) <= 8192 - 2000
    assert all(TASK in text for text in script.texts)
    assert all(page(number) in script.texts[number + 1] for number in range(200))
    assert (stored[0], stored[2:402:2], len(stored)) == (TASK, list(map(page, range(200))), 404)
    assert fact(3) in stored[-2]
    compactions = len(of_type(events, "finished"))
    assert compaction.stats.compactions == len(of_type(events, "started")) == compactions > 5
    assert sum(not later.startswith(earlier) for earlier, later in pairwise(script.texts)) == compactions
    assert len(set(script.summary_requests)) == len(script.summary_requests) > 0


async def test_a_streamed_run_is_compacted_and_can_recall(sdk):
    script = Script([*readings(24), recall(query="shelf3 lot")])
    stored = sdk.texts(await sdk.run(sdk.Compaction(window=8192), script, TASK, stream=True))
    assert not script.refused
    assert page(0) in stored
    assert page(0) not in script.texts[-1]
    assert fact(3) in stored[-2]


async def test_a_huge_result_is_cut_and_its_ref_reads_on(sdk):
    def follow_the_notice(text):
        ref, offset = re.search(r"recall\(ref='(\w+)', offset=(\d+)\)", text).groups()
        return recall(ref=ref, offset=offset)

    script = Script([*readings(1, tokens=50_000), follow_the_notice, [("get_context_usage", {})]])
    stored = sdk.texts(await sdk.run(sdk.Compaction(window=8192), script, TASK))
    assert stored[2] == page(0, 50_000)
    last_seen = re.search(r"row (\d+) .*\n\[…", script.texts[1])[1]
    assert f"row {int(last_seen) + 1} of shelf 0" in stored[4]
    assert "of 8,192 tokens" in stored[6]


async def test_parallel_calls_and_huge_arguments_fit(sdk):
    def save(text: str) -> str:
        """Save a note."""
        return "saved"

    together = [call for step in readings(12, tokens=2000) for call in step]
    script = Script([together, [("save", {"text": page(99, 20_000)})], *readings(10, first=20)])
    stored = sdk.texts(await sdk.run(sdk.Compaction(window=8192), script, TASK, tools=[read, save]))
    assert not script.refused
    assert all(fact(number) in script.texts[1] for number in range(12))
    assert fact(99) in json.loads(sdk.texts(script.requests[2])[-2])["text_excerpt"]
    assert json.loads(stored[25]) == {"text": page(99, 20_000)}


async def test_a_round_too_large_even_for_its_refs_leaves_the_view_whole(sdk):
    script = Script([[call for step in readings(250, tokens=20) for call in step]])
    await sdk.run(sdk.Compaction(window=4096, summarizer="digest"), script, TASK)
    assert script.sizes[-1] < 4096
    assert script.texts[-1].startswith("<memory>")
    assert script.texts[-1].endswith(TASK)


async def test_pins_and_recalled_passages_reach_the_model(sdk):
    compaction = sdk.Compaction(window=8192, pins=["Answer in French."], auto_recall=True, summarizer="digest")
    stored = await sdk.run(compaction, script := Script(readings(24)), TASK)
    await sdk.run(compaction, script, "What is in row 7 of shelf 2?", stored)
    assert all("Answer in French." in text for text in script.texts)
    assert "row 7 of shelf 2: crate" in sdk.texts(script.requests[-1])[-1]


@pytest.mark.parametrize("part", ["instructions", "tool"])
async def test_instructions_and_tool_schemas_count(sdk, part):
    def fixed(tokens):
        def wordy() -> None: ...

        wordy.__doc__ = page(0, tokens)
        return {"instructions": page(0, tokens)} if part == "instructions" else {"tools": [read, wordy]}

    script = Script(readings(16))
    await sdk.run(sdk.Compaction(window=8192), script, TASK, **fixed(3000))
    assert 3000 < min(script.sizes) < max(script.sizes) <= 8192 - 2000
    with pytest.raises(ContextFitError, match="system prompt and"):
        await sdk.run(sdk.Compaction(window=8192), script := Script(), TASK, **fixed(20_000))
    assert not script.requests


@pytest.mark.parametrize("kind", ["sdk", "langchain", "digest"])
async def test_the_summarizer_can_be_chosen(sdk, kind):
    script, other, chat_model = Script(readings(24)), Script(), scripted(window=8192)
    summarizer = {"sdk": sdk.model(other), "langchain": chat_model, "digest": "digest"}[kind]
    await sdk.run(sdk.Compaction(window=8192, summarizer=summarizer), script, TASK)
    assert not script.summary_requests
    assert (bool(other.summary_requests), bool(chat_model.summary_requests)) == (kind == "sdk", kind == "langchain")
    assert ("digest made by code" if kind == "digest" else "model summary") in script.texts[-1]


async def test_background_summaries_use_the_sdks_model(sdk):
    script, events = Script(readings(30)), []
    await sdk.run(sdk.Compaction(window=8192, background=True, hooks=[events.append]), script, TASK)
    assert (script.refused, warnings_in(events)) == ([], [])
    assert "model summary" in script.texts[-1]
    assert not any(event["digests"] for event in of_type(events, "finished"))


async def test_a_strategy_sees_the_sdks_own_messages(sdk):
    seen = []

    class MaskEvenShelves:
        def plan(self, history):
            seen.extend(history.messages)
            texts = ["".join(sdk.texts([message])) for message in history.messages]
            return Plan(mask=[at for at, text in enumerate(texts) if re.search(r"FACT shelf\d*[02468] ", text)])

    script = Script(readings(20))
    await sdk.run(sdk.Compaction(window=8192, strategy=MaskEvenShelves(), target=0.7), script, TASK)
    assert seen
    assert all(isinstance(message, sdk.message_type) for message in seen)
    masked = next(text for text in script.texts if "result hidden" in text)
    assert (page(0) in masked, page(1) in masked) == (False, True)


async def test_concurrent_conversations_do_not_mix(sdk):
    compaction = sdk.Compaction(window=8192)
    scripts = {first: Script([*readings(20, first=first), recall(query="FACT lot")]) for first in (100, 200, 300)}
    await asyncio.gather(*(sdk.run(compaction, script, TASK) for script in scripts.values()))
    for first, script in scripts.items():
        shelves = re.findall(r"shelf ?(\d+)", "".join([*script.texts, *script.summary_requests]))
        assert set(map(int, shelves)) == set(range(first, first + 20))
        assert "<said by=" in sdk.texts(script.requests[-1])[-1]


async def test_a_conversation_resumed_elsewhere_goes_on_from_its_view(sdk, tmp_path):
    settings = {"window": 8192, "cache": tmp_path / "cache.db", "trigger": 0.5}
    before = Script(readings(20))
    stored = await sdk.run(sdk.Compaction(**settings), before, TASK)
    assert before.summary_requests

    after, resumed = Script([recall(query="shelf3 lot")]), sdk.Compaction(**settings | {"trigger": 0.75})
    await sdk.run(resumed, after, "And shelf 3?", sdk.reloaded(stored))
    assert after.texts[0] == f"{before.texts[-1]}\nDone.\nAnd shelf 3?"
    assert not after.summary_requests
    assert fact(3) in sdk.texts(after.requests[1])[-1]


async def test_a_history_with_no_ledger_is_compacted_at_once(sdk):
    stored = await sdk.run(sdk.Compaction(enabled=False), whole := Script(readings(30), window=10**6), TASK)
    assert all(page(number) in whole.texts[-1] for number in range(30))
    await sdk.run(sdk.Compaction(window=8192), script := Script(), "Which lot is on shelf 3?", stored)
    assert not script.refused
    assert fact(3) in script.texts[0]


async def test_an_edited_history_leaves_no_trace_of_the_old_text(sdk):
    compaction = sdk.Compaction(window=8192)
    stored = await sdk.run(compaction, Script(readings(24)), TASK)
    await sdk.run(compaction, script := Script(), "Go on.", [*stored[:3], *stored[5:]])
    assert (fact(0) in script.texts[0], fact(1) in script.texts[0]) == (True, False)


async def test_careless_arguments_to_recall_do_not_end_the_run(sdk):
    script = Script([*readings(1), recall(query="shelf0", ref=None, offset="x", limit=3), recall()])
    stored = sdk.texts(await sdk.run(sdk.Compaction(window=8192), script, TASK))
    assert fact(0) in stored[4]
    assert "Give a query" in stored[6]


async def test_settings_are_checked(sdk):
    with pytest.raises(SettingsError, match="Did you mean `window`"):
        sdk.Compaction(windows=8192)


async def test_a_model_whose_window_is_unknown_runs_with_a_warning(sdk):
    events = []
    await sdk.run(sdk.Compaction(hooks=[events.append]), Script(), TASK)
    assert [event["code"] for event in events if "code" in event] == ["window_unknown"]


@pytest.mark.parametrize(
    ("adapter", "module", "package"),
    [
        ("pydantic_ai", "pydantic_ai", "pydantic-ai-slim"),
        ("openai_agents", "agents", "openai-agents"),
        ("claude_agent_sdk", "claude_agent_sdk", "claude-agent-sdk"),
    ],
)
def test_a_missing_sdk_is_named_with_its_fix(monkeypatch, adapter, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, f"lg_compact.adapters.{adapter}", raising=False)
    with pytest.raises(ImportError, match=rf"^This adapter needs .* pip install {package}$"):
        importlib.import_module(f"lg_compact.adapters.{adapter}")


async def test_a_settings_object_is_taken_and_keywords_override_it(sdk):
    compaction = sdk.Compaction(settings=Settings(window=100_000, pins=["Answer in French."]), window=8192)
    await sdk.run(compaction, script := Script(readings(24)), TASK)
    assert not script.refused
    assert all("Answer in French." in text for text in script.texts)
