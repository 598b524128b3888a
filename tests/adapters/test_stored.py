"""A cache written in format version 1 is still read. `stored_v1.db` came from `write`, and is never written again."""

import shutil
from pathlib import Path

import pytest

from lg_compact.adapters.claude_agent_sdk import Compaction
from tests.adapters.claude_cli import connected
from tests.adapters.sdks import OpenAIAgents, PydanticAI, Script, readings
from tests.support.agents import TASK, fact, page


async def write(cache):
    for sdk in (PydanticAI(), OpenAIAgents()):
        await sdk.run(sdk.Compaction(window=4096, cache=cache), Script(readings(10)), TASK)
    async with connected(Compaction(cache=cache).apply()) as cli:
        await cli.hook("UserPromptSubmit", prompt=TASK)
        await cli.result(page(1, 900))
        await cli.compact()


@pytest.fixture
def cache(tmp_path):
    return shutil.copy(Path(__file__).with_name("stored_v1.db"), tmp_path)


@pytest.mark.parametrize("sdk", [PydanticAI(), OpenAIAgents()], ids=["pydantic-ai", "openai-agents"])
async def test_a_conversation_finds_its_ledger(sdk, cache):
    history = await sdk.run(sdk.Compaction(enabled=False), Script(readings(10)), TASK)
    # In this window nothing would be compacted, so a summary can only be the stored one.
    await sdk.run(sdk.Compaction(window=100_000, cache=cache), script := Script(), "Go on.", history)
    assert "model summary" in script.texts[0]
    assert page(0) not in script.texts[0]


async def test_a_claude_session_finds_its_journal(cache):
    async with connected(Compaction(cache=cache).apply()) as cli:
        assert TASK in (await cli.hook("UserPromptSubmit", prompt="Go on."))["additionalContext"]
        assert fact(1) in await cli.recall(query="shelf1 lot")
