"""A cache that an earlier release wrote is still read.

Release 0.1 wrote `stored_v1.db` with `write`, and `hosted_v1.db` with `write_hosted`. Release 0.2 wrote
`stored_v2.db` with `write`. They are never written again.
"""

import re
import shutil
from pathlib import Path

import pytest
from pydantic_ai import messages as parts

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
        await cli.hook("PreCompact", trigger="auto", custom_instructions=None)


def searches(sdk, how_many, plain):
    """Turns in which the provider's own tool searches, after so many in which it does not."""
    history = []
    for n in range(how_many):
        question, found = f"What is on shelf {n}?", page(n, 500)
        if isinstance(sdk, OpenAIAgents):
            search = {"id": f"mcp_{n}", "name": "f", "server_label": "s", "type": "mcp_call", "arguments": "{}"}
            reply = {"role": "assistant", "content": found} if n < plain else {**search, "output": found}
            history += [{"role": "user", "content": question}, reply]
        else:
            call = parts.NativeToolCallPart("web_search", {"query": question}, f"s{n}", provider_name="function")
            result = parts.NativeToolReturnPart("web_search", found, f"s{n}", provider_name="function")
            reply = parts.ModelResponse([parts.TextPart(found)] if n < plain else [call, result])
            history += [parts.ModelRequest.user_text_prompt(question), reply]
    return history


async def write_hosted(cache):
    for sdk in (PydanticAI(), OpenAIAgents()):
        for plain in (0, 1):
            for turns in (1, 8):
                compaction = sdk.Compaction(window=4096, cache=cache)
                await sdk.run(compaction, Script(), f"What is on shelf {turns}?", searches(sdk, turns, plain))


@pytest.fixture(params=["stored_v1.db", "stored_v2.db"])
def cache(request, tmp_path):
    return shutil.copy(Path(__file__).with_name(request.param), tmp_path)


@pytest.mark.parametrize("sdk", [PydanticAI(), OpenAIAgents()], ids=["pydantic-ai", "openai-agents"])
async def test_a_conversation_finds_its_ledger(sdk, cache):
    history = await sdk.run(sdk.Compaction(enabled=False), Script(readings(10)), TASK)
    # In this window nothing would be compacted, so a summary can only be the stored one.
    await sdk.run(sdk.Compaction(window=100_000, cache=cache), script := Script(), "Go on.", history)
    assert "model summary" in script.texts[0]
    assert page(0) not in script.texts[0]


@pytest.mark.parametrize("plain", [0, 1])
@pytest.mark.parametrize("sdk", [PydanticAI(), OpenAIAgents()], ids=["pydantic-ai", "openai-agents"])
async def test_a_conversation_with_hosted_tools_finds_its_ledger(sdk, plain, tmp_path):
    cache = shutil.copy(Path(__file__).with_name("hosted_v1.db"), tmp_path)

    def recall_first_record(text):
        return [("recall", {"ref": re.search(r'<record ref="([^"]+)"', text)[1]})]

    script = Script([recall_first_record], window=100_000)
    await sdk.run(sdk.Compaction(window=100_000, cache=cache), script, "Go on.", searches(sdk, 9, plain))
    before, after = script.texts
    assert "model summary" in before
    assert "<said" in before
    assert "row 9 of shelf 1:" not in before
    assert after.startswith(before)
    assert "row 9 of shelf 1:" in after
    assert not script.summary_requests


async def test_a_claude_session_finds_its_journal(cache):
    async with connected(Compaction(cache=cache).apply()) as cli:
        assert TASK in (await cli.hook("UserPromptSubmit", prompt="Go on."))["additionalContext"]
        assert fact(1) in await cli.recall(query="shelf1 lot")
