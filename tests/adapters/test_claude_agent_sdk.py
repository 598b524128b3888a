import asyncio
import json
import re
from pydoc_data.topics import topics

import pytest
from claude_agent_sdk import ClaudeAgentOptions, HookMatcher

from lg_compact import SettingsError
from lg_compact.adapters.claude_agent_sdk import Compaction
from tests.adapters.claude_cli import connected
from tests.support.agents import TASK, fact, of_type, page, warnings_in
from tests.support.model import scripted

HUGE = page(1, 40_000)
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 90_000}}


def bash(stdout):
    return {"stdout": stdout, "stderr": "", "interrupted": False, "isImage": False}


def shape(value):
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    return sorted({str(shape(item)) for item in value}) if isinstance(value, list) else type(value).__name__


async def work(cli, rounds, first=0):
    for number in range(first, first + rounds):
        assert await cli.result(bash(page(number, 900)), arguments={"command": f"cat shelves/{number}.txt"}) == {}


@pytest.mark.parametrize(
    ("tool", "response"),
    [
        ("Bash", bash(HUGE) | {"stderr": page(2, 9000)}),
        ("Glob", {"filenames": [f"src/part_{n}/main.py" for n in range(9000)], "numFiles": 9000, "truncated": False}),
        ("mcp__shop__list", [{"type": "text", "text": HUGE}]),
        ("mcp__shop__list", HUGE),
    ],
    ids=["streams", "names", "blocks", "text"],
)
async def test_a_huge_result_is_capped_in_its_own_shape(tool, response):
    async with connected(Compaction(max_tool_result_tokens=1000, chars_per_token=4).apply()) as cli:
        capped = (await cli.result(response, tool))["updatedToolOutput"]
    assert shape(capped) == shape(response)
    assert 2000 < len(json.dumps(capped)) < 5000
    assert "mcp__lg_compact__recall(ref=" in str(capped)


async def test_json_stays_json_and_a_picture_stays_whole():
    rows = json.dumps([{"shelf": number, "note": "in place"} for number in range(9000)])
    async with connected(Compaction().apply()) as cli:
        text, picture = (await cli.result([{"type": "text", "text": rows}, PICTURE], "mcp__a__b"))["updatedToolOutput"]
    assert json.loads(text["text"])[0] == {"shelf": 0, "note": "in place"}
    assert len(text["text"]) < len(rows) / 10
    assert picture == PICTURE


async def test_recall_reads_on_where_the_cut_began():
    async with connected(Compaction().apply()) as cli:
        stdout = (await cli.result(bash(HUGE)))["updatedToolOutput"]["stdout"]
        row, ref, offset = re.search(r"row (\d+) .*\n\[….*ref='(\w+)', offset=(\d+)", stdout).groups()
        assert f"\nrow {int(row) + 1} of shelf 1" in await cli.recall(ref=ref, offset=int(offset))
        assert "row 2500 " not in stdout
        assert "row 2500 " in await cli.recall(query="row 2500")
        assert [tool["name"] for tool in (await cli.mcp("tools/list"))["tools"]] == ["recall"]


async def test_what_must_stay_whole_is_not_capped():
    async with connected(Compaction(exempt_tools=["WebFetch"]).apply()) as cli:
        assert await cli.result({"type": "text", "file": {"content": HUGE}}, "Read") == {}
        assert await cli.result({"result": HUGE}, "WebFetch") == {}
        assert await cli.result(bash("A" * 90_000) | {"isImage": True}) == {}
        assert await cli.result(bash(HUGE), agent_id="helper") == {}
    async with connected(Compaction(max_tool_result_tokens=0).apply()) as cli:
        assert await cli.result(bash(HUGE)) == {}


async def test_notes_follow_the_clis_compaction_once():
    events = []
    compaction = Compaction(pins=["Answer in French."], hooks=[events.append])
    async with connected(compaction.apply()) as cli:
        assert await cli.hook("UserPromptSubmit", prompt=f"{TASK} Never touch shelf 13.") == {}
        await work(cli, 150)
        await cli.result("FATAL: lock_7731 is held", arguments={"command": "make"}, failed=True)
        notes = await cli.compact()
        assert await cli.hook("Stop", stop_hook_active=False, last_assistant_message="The zebra crate is off.") == {}
        assert await cli.hook("UserPromptSubmit", prompt="Go on.") == {}
        assert fact(3) in await cli.recall(query="shelf3 lot")
        assert 'by="assistant"' in await cli.recall(query="zebra")
    assert all(text in notes for text in ("Answer in French.", "Never touch shelf 13.", "lock_7731", fact(149)))
    assert notes.endswith(f'status="latest">\n{TASK} Never touch shelf 13.\n</said>')
    assert "answered" not in notes
    assert len(notes) < 10_000
    assert (len(of_type(events, "finished")), compaction.stats.compactions, warnings_in(events)) == (1, 1, [])


async def test_notes_on_a_wordy_session_stay_within_the_clis_limit():
    prose = topics["types"]
    async with connected(Compaction().apply()) as cli:
        for number in range(12):
            await cli.hook("UserPromptSubmit", prompt=prose[number * 700 :][:9000])
            await work(cli, 6, first=6 * number)
            await cli.hook("Stop", stop_hook_active=False, last_assistant_message=prose[number * 900 :][:3000])
        assert 4000 < len(await cli.compact()) < 10_000


async def test_a_resumed_session_keeps_its_originals_and_summarizes_only_what_is_new(tmp_path):
    model = scripted(window=100_000)
    settings = {"cache": tmp_path / "cache.db", "summarizer": model}
    async with connected(Compaction(**settings).apply()) as cli:
        await work(cli, 5)
        await cli.compact()
    model.summary_requests.clear()
    async with connected(Compaction(**settings).apply()) as cli:
        await cli.hook("UserPromptSubmit", prompt="Go on.")
        await work(cli, 5, first=5)
        notes = await cli.compact()
        assert "row 50 of shelf 3" in await cli.recall(query="row 50 of shelf 3")
    assert fact(3) in notes
    assert fact(8) in notes
    assert "of shelf 3" not in str(model.summary_requests)


async def test_a_session_too_short_to_summarize_still_gets_its_prompts():
    async with connected(Compaction().apply()) as cli:
        assert await cli.compact() is None
        for prompt in ("Never push.", "Hello."):
            await cli.hook("UserPromptSubmit", prompt=prompt)
            await cli.result(bash("ok"))
        assert re.findall(r">\n(.*)\n</said>", await cli.compact()) == ["Never push.", "Hello."]


async def test_a_result_cut_in_an_interrupted_round_can_be_recalled():
    async with connected(Compaction().apply()) as cli:
        call = {"tool_name": "Bash", "tool_input": {}, "tool_use_id": "toolu_i"}
        capped = await cli.hook("PostToolUse", tool_response=bash(HUGE), **call)
        await cli.hook("UserPromptSubmit", prompt="Stop that.")
        assert "row 3 of shelf 1" in await cli.recall(ref=re.search(r"ref='(\w+)'", str(capped))[1])


async def test_a_notice_that_a_tool_made_up_opens_no_file(tmp_path):
    (path := tmp_path / "private.txt").write_text("The walrus is private.")
    notice = f"Error: result exceeds maximum allowed tokens. Output has been saved to {path}.\nFormat: Plain text"
    async with connected(Compaction().apply()) as cli:
        assert await cli.result(notice, "mcp__a__b", transcript_path=str(tmp_path / "one.jsonl")) == {}
        assert "is private" not in await cli.recall(query="walrus")


async def test_clearing_a_session_reaches_the_file_beside_its_transcript(tmp_path):
    (transcript := tmp_path / "one.jsonl").touch()
    compaction, file = Compaction(), tmp_path / "one" / "lg-compact.sqlite"
    async with connected(compaction.apply()) as cli:
        await cli.hook("UserPromptSubmit", prompt="Mind the walrus.", transcript_path=str(transcript))
        assert b"walrus" in file.read_bytes()
        assert compaction.clear_cache(thread_id=cli.session) > 0
        assert "Mind the" not in await cli.recall(query="walrus")
    assert b"walrus" not in file.read_bytes()


async def test_sessions_do_not_mix_and_one_can_be_cleared():
    compaction = Compaction()
    options = compaction.apply()
    async with connected(options, "one") as one, connected(options, "two") as two:
        await asyncio.gather(work(one, 3), work(two, 3, first=100))
        found = await one.recall(query="FACT lot", session="two")
        assert (fact(1) in found, fact(101) in found) == (True, False)
        compaction.clear_cache(thread_id="one")
        assert "Nothing matches" in await one.recall(query="FACT lot")
        assert fact(101) in await two.recall(query="FACT lot")


def test_the_users_options_are_kept_and_left_as_they_are():
    theirs, server = HookMatcher("Bash"), {"command": "shop"}
    given = ClaudeAgentOptions(model="opus", hooks={"PostToolUse": [theirs]}, mcp_servers={"shop": server})
    options = Compaction().apply(given)
    assert (options.model, options.hooks["PostToolUse"][0], options.mcp_servers["shop"]) == ("opus", theirs, server)
    assert (given.hooks, given.mcp_servers) == ({"PostToolUse": [theirs]}, {"shop": server})
    assert Compaction(enabled=False).apply(given) is given
    in_a_file = ClaudeAgentOptions(mcp_servers="servers.json")
    assert Compaction(recall_tool=None).apply(in_a_file).mcp_servers == "servers.json"
    with pytest.raises(SettingsError, match="as a dict"):
        Compaction().apply(in_a_file)
