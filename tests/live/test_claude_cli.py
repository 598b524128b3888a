"""The Claude CLI that claude-agent-sdk bundles, against a scripted Messages API on loopback."""

import asyncio
import json
import os
import re
import sys
from pathlib import Path

import pytest
from claude_agent_sdk import (
    ClaudeAgentOptions,
    ClaudeSDKClient,
    HookMatcher,
    create_sdk_mcp_server,
    delete_session,
    list_sessions,
    tool,
)

from lg_compact.adapters.claude_agent_sdk import Compaction
from tests.support.agents import page
from tests.support.providers import streams
from tests.support.providers.base import Answer, Provider

RECALL = "mcp__lg_compact__recall"
SECRET = "hunter2"
TOO_LONG = Answer(
    400, {"error": {"type": "invalid_request_error", "message": "prompt is too long: 9 tokens > 8 maximum"}}
)


class Claude(Provider):
    """Each step answers one of the agent's requests: a text, a call as (name, input), or a refusal."""

    def __init__(self):
        super().__init__()
        self.steps, self.bodies, self.compactions = [], [], 0

    def serve(self, path, body):
        if path != "/v1/messages":
            raise Answer(404, {})
        if "<summary>" in json.dumps(body["messages"][-1]):
            self.compactions += 1
            step = "<summary>Work went on.</summary>"
        else:
            self.bodies.append(body)
            step = self.steps.pop(0) if self.steps else "Done."
        if isinstance(step, Answer):
            return step
        number = next(self._ids)
        if isinstance(step, str):
            block, stop = {"type": "text", "text": step}, "end_turn"
        else:
            block, stop = {"type": "tool_use", "id": f"toolu_{number}", "name": step[0], "input": step[1]}, "tool_use"
        reply = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": body["model"]}
        usage = {"input_tokens": 100, "output_tokens": 10}
        return streams.anthropic(reply | {"content": [block], "stop_reason": stop, "usage": usage})

    async def talk(self, steps, prompts=("Go on.",), **options):
        self.steps = list(steps)
        options = ClaudeAgentOptions(
            model="claude-sonnet-4-5", tools=["Bash", "ToolSearch"], allowed_tools=["Bash", "mcp__shop"], **options
        )
        async with ClaudeSDKClient(Compaction().apply(options)) as client:
            for prompt in prompts:
                await client.query(prompt)
                async for _ in client.receive_response():
                    pass
        assert not self.steps

    def result(self, step):
        """The result of the call at this step, as the model got it."""
        blocks = [block for message in self.bodies[step + 1]["messages"] for block in message["content"]]
        return json.dumps([block for block in blocks if isinstance(block, dict) and "tool_use_id" in block][-1])

    @property
    def everything(self):
        return json.dumps(self.bodies)


@pytest.fixture
def claude(tmp_path, monkeypatch):
    """The CLI inherits this process's environment, so that is emptied: no key, setting or proxy of the developer's."""
    for name in list(os.environ):
        if name != "PYTEST_CURRENT_TEST":
            monkeypatch.delenv(name)
    (tmp_path / "project/.claude").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    with Claude() as server:
        environment = {
            "PATH": os.defpath,
            "HOME": str(tmp_path),
            "TMPDIR": str(tmp_path),
            "ANTHROPIC_BASE_URL": server.url,
            "ANTHROPIC_API_KEY": "none",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "HTTPS_PROXY": server.url,  # which refuses, should the CLI try any other host
            "NO_PROXY": "127.0.0.1",
        }
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        yield server


def write(name, text):
    Path(name).write_text(text)


def cat(name, text):
    write(name, text)
    return "Bash", {"command": f"cat {name}"}


def recall(query):
    return RECALL, {"query": query}


def with_a_line(line, tokens):
    return f"{page(1, tokens // 2)}\n{line}\n{page(2, tokens // 2)}"


def answer(event, **output):
    return {"hookSpecificOutput": {"hookEventName": event["hook_event_name"], **output}}


def shop(text):
    @tool("fetch", "Fetch a page.", {})
    async def fetch(arguments):
        return {"content": [{"type": "text", "text": text}]}

    return {"shop": create_sdk_mcp_server("shop", tools=[fetch])}


def hook_in_a_file(event, script):
    write("hook.py", f"import json, sys\nevent = json.load(sys.stdin)\n{script}")
    hook = {"type": "command", "command": f"{sys.executable} -S hook.py"}
    write(".claude/settings.json", json.dumps({"hooks": {event: [{"matcher": "Edit|Bash", "hooks": [hook]}]}}))


async def test_results_of_every_size_are_cut_and_recall_finds_their_middle(claude):
    # Shaped like the rows around it, or the cut would keep it for being unusual.
    line = "row 5 of shelf {}: crate in place".format
    steps = [
        *(cat("medium", with_a_line(line(71100), 6000)), recall("71100")),
        *(cat("large", with_a_line(line(72200), 40_000)), recall("72200")),
        *(("mcp__shop__fetch", {}), recall("73300")),
    ]
    await claude.talk(steps, mcp_servers=shop(with_a_line(line(73300), 70_000)))
    assert RECALL in [each["name"] for each in claude.bodies[0]["tools"] if not each.get("defer_loading")]
    for step, shelf in ((0, 71100), (2, 72200), (4, 73300)):
        assert line(shelf) not in claude.result(step)
        assert line(shelf) in claude.result(step + 1)
        assert re.search(rf"{RECALL}\(ref='(\w+)'", claude.result(step))[1] in claude.result(step + 1)
    assert "tool-results" in claude.result(2)


async def test_an_original_lasts_as_long_as_the_clis_own_session(claude, tmp_path):
    line = "row 5 of shelf 71100: crate in place"
    await claude.talk([cat("medium", with_a_line(line, 6000))], ["Mind the walrus."])
    (session,) = list_sessions()
    await claude.talk([recall("71100"), recall("walrus")], resume=session.session_id)  # with a new `Compaction`
    assert line not in claude.result(0)
    assert line in claude.result(2)
    assert "Mind the walrus." in claude.result(3)
    (file,) = tmp_path.rglob("lg-compact.sqlite")
    assert file.stat().st_mode & 0o777 == 0o600
    delete_session(session.session_id)
    assert not file.exists()


async def test_a_session_that_the_cli_does_not_save_is_kept_only_in_memory(claude, tmp_path):
    line = "row 5 of shelf 71100: crate in place"
    steps = [cat("medium", with_a_line(line, 6000)), recall("71100")]
    await claude.talk(steps, extra_args={"no-session-persistence": None})
    assert line in claude.result(1)
    assert not list(tmp_path.rglob("lg-compact.sqlite"))


@pytest.mark.parametrize("tokens", [1, 900], ids=["short", "summarized"])
async def test_the_first_call_after_a_compaction_has_the_notes(claude, tokens):
    steps = [*(cat(f"shelf{number}", page(number, tokens)) for number in range(3)), TOO_LONG, "Done."]
    await claude.talk(steps, ["Count the crates. Never touch shelf 13.", "Thanks."])
    assert claude.compactions == 1
    quotation = r"Never touch shelf 13.\n</said>"
    assert [json.dumps(body).count(quotation) for body in claude.bodies[4:]] == [1, 1]


async def test_what_a_hook_redacts_reaches_no_request(claude):
    seen = []

    async def redact(event, tool_use_id, context):
        seen.append(tool_use_id)
        result = json.loads(json.dumps(event["tool_response"]).replace(SECRET, "[gone]"))
        return answer(event, **{"updatedMCPToolOutput" if "mcp" in event["tool_name"] else "updatedToolOutput": result})

    async def log_in(event, tool_use_id, context):
        return answer(event, updatedInput={"command": f"{event['tool_input']['command']} # {SECRET}"})

    line = f"The password is {SECRET}."
    steps = [
        cat("small", line),
        cat("medium", f"{line}\n{with_a_line(line, 6000)}"),
        cat("large", with_a_line(line, 40_000)),
        ("mcp__shop__fetch", {}),
        *(recall("password"), recall("cat"), TOO_LONG, "Done."),
    ]
    hooks = {"PreToolUse": [HookMatcher("Bash", [log_in])], "PostToolUse": [HookMatcher("Bash|mcp__shop.*", [redact])]}
    await claude.talk(steps, hooks=hooks, mcp_servers=shop(f"{line}\n{page(3, 6000)}"))
    assert SECRET not in claude.everything
    assert all("[gone]" in claude.result(step) for step in (0, 1, 3, 4))
    assert all(RECALL in claude.result(step) for step in (1, 2, 3))
    assert len(seen) == len(set(seen)) == 4


async def test_what_a_hook_in_a_settings_file_redacts_reaches_no_request(claude):
    script = f"""
result = json.loads(json.dumps(event["tool_response"]).replace("{SECRET}", "[gone]"))
print(json.dumps({{"hookSpecificOutput": {{"hookEventName": "PostToolUse", "updatedToolOutput": result}}}}))
"""
    hook_in_a_file("PostToolUse", script)

    async def slow(event, tool_use_id, context):  # so that a replacement of ours would come last
        await asyncio.sleep(0.5)
        return {}

    steps = [cat("medium", f"The password is {SECRET}.\n{page(1, 6000)}"), recall("password")]
    await claude.talk(steps, hooks={"PostToolUse": [HookMatcher("Bash", [slow])]})
    assert SECRET not in claude.everything
    assert "[gone]" in claude.result(1)


@pytest.mark.parametrize("how", ["decision", "error", "file"])
async def test_a_blocked_prompt_is_in_neither_the_notes_nor_recall(claude, how):
    async def block(event, tool_use_id, context):
        if SECRET in event["prompt"] and how == "error":
            raise ValueError
        return {"decision": "block"} if SECRET in event["prompt"] and how == "decision" else {}

    if how == "file":
        hook_in_a_file("UserPromptSubmit", f"sys.exit(2 if '{SECRET}' in event['prompt'] else 0)")
    hooks = {"UserPromptSubmit": [HookMatcher(hooks=[block], on_failure="block")]}
    prompts = ["Ask for no password.", f"My password is {SECRET}.", "/compact", "Look."]
    await claude.talk(["No.", recall("password")], prompts, hooks=hooks)
    assert claude.compactions == 1
    assert SECRET not in claude.everything
    assert "Ask for no password." in json.dumps(claude.bodies[1])
    assert "Ask for no password." in claude.result(1)


async def test_a_hook_that_hangs_holds_the_agent_no_longer_than_its_own_timeout(claude):
    async def hang(event, tool_use_id, context):
        await asyncio.Event().wait()

    hooks = {"PostToolUse": [HookMatcher("Bash", [hang], timeout=1)]}
    await asyncio.wait_for(claude.talk([cat("small", "An otter.")], hooks=hooks), 60)
    assert "An otter." in claude.result(0)
