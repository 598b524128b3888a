"""A stand-in for the Claude CLI, at the far end of the real SDK client's control protocol. No process is started.

Every hook input and output must be valid for the package's own types, where it has one. tests/live/test_claude_cli.py
runs the real CLI.
"""

import asyncio
import json
import re
from contextlib import asynccontextmanager
from itertools import count
from typing import get_args, get_type_hints

from claude_agent_sdk import ClaudeSDKClient, HookInput, Transport
from claude_agent_sdk.types import HookEvent, HookSpecificOutput, SyncHookJSONOutput

UNTYPED = ("PostToolBatch", "SessionStart")
EVENTS = {name for literal in get_args(HookEvent) for name in get_args(literal)} | set(UNTYPED)
RECALL = "mcp__lg_compact__recall"


def check(value, union, tag):
    """The value has the required keys of its member of the union, and no others."""
    (kind,) = [kind for kind in get_args(union) if get_args(get_type_hints(kind)[tag]) == (value[tag],)]
    assert kind.__required_keys__ <= value.keys() <= get_type_hints(kind).keys()


class Cli(Transport):
    def __init__(self, session):
        self.session, self.hooks = session, {}
        self._outgoing, self._waiting, self._ids = asyncio.Queue(), {}, count()

    async def hook(self, event, **fields):
        """What the hooks for this event answer, merged."""
        given = {"hook_event_name": event, "session_id": self.session, "transcript_path": "", "cwd": "", **fields}
        if event not in UNTYPED:
            check(given, HookInput, "hook_event_name")
        merged = {}
        for matcher in self.hooks.get(event, ()):
            if not matcher["matcher"] or re.fullmatch(matcher["matcher"], fields["tool_name"]):
                for callback in matcher["hookCallbackIds"]:
                    output = await self._ask(subtype="hook_callback", callback_id=callback, input=given)
                    assert output.keys() <= get_type_hints(SyncHookJSONOutput).keys()
                    if specific := output.get("hookSpecificOutput"):
                        check(specific, HookSpecificOutput, "hookEventName")
                        assert specific.pop("hookEventName") == event
                        merged |= specific
        return merged

    async def result(self, response, tool="Bash", arguments=None, *, failed=False, **fields):
        """What the hooks answer to a tool's result. The round then ends, with the result as they left it."""
        call = {"tool_name": tool, "tool_input": arguments or {}, "tool_use_id": f"toolu_{next(self._ids)}"}
        output = {} if failed else await self.hook("PostToolUse", tool_response=response, **call, **fields)
        sent = output.get("updatedToolOutput", response)
        assert await self.hook("PostToolBatch", tool_calls=[call | {"tool_response": sent}], **fields) == {}
        return output

    async def compact(self):
        """The context that is added after a compaction."""
        assert await self.hook("PreCompact", trigger="auto", custom_instructions=None) == {}
        return (await self.hook("SessionStart", source="compact")).get("additionalContext")

    async def recall(self, **arguments):
        before = await self.hook("PreToolUse", tool_name=RECALL, tool_input=arguments, tool_use_id="toolu_r")
        assert before["permissionDecision"] == "allow"
        result = await self.mcp("tools/call", name="recall", arguments=before["updatedInput"])
        assert not result.get("isError"), result
        assert await self.result(result["content"], RECALL) == {}
        return result["content"][0]["text"]

    async def mcp(self, method, **params):
        message = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        answer = await self._ask(subtype="mcp_message", server_name="lg_compact", message=message)
        return answer["mcp_response"]["result"]

    async def _ask(self, **request):
        self._waiting[key := str(next(self._ids))] = asyncio.get_running_loop().create_future()
        self._outgoing.put_nowait({"type": "control_request", "request_id": key, "request": request})
        response = await self._waiting[key]
        assert response["subtype"] == "success", response
        return response["response"]

    async def write(self, data):
        message = json.loads(data)
        if message["type"] == "control_response":
            self._waiting[message["response"]["request_id"]].set_result(message["response"])
        elif message["request"]["subtype"] == "initialize":
            self.hooks = message["request"]["hooks"] or {}
            assert self.hooks.keys() <= EVENTS
            response = {"subtype": "success", "request_id": message["request_id"], "response": {}}
            self._outgoing.put_nowait({"type": "control_response", "response": response})

    async def read_messages(self):
        while message := await self._outgoing.get():
            yield message

    async def close(self):
        self._outgoing.put_nowait(None)

    async def connect(self): ...

    async def end_input(self): ...

    def is_ready(self):
        return True


@asynccontextmanager
async def connected(options, session="one"):
    async with ClaudeSDKClient(options, transport=(cli := Cli(session))):
        if "lg_compact" in options.mcp_servers:
            client = {"name": "stand-in", "version": "1"}
            await cli.mcp("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        yield cli
