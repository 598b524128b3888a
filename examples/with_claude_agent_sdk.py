"""What the hooks do for the Claude Agent SDK.

With a key, the whole of it is `ClaudeSDKClient(Compaction().apply(options))`. Here the hooks are called as the CLI
would call them, so that no CLI is started.
"""

import asyncio
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions
from offline import DAYS, TASK, read_log

from lg_compact.adapters.claude_agent_sdk import Compaction

options = Compaction(max_tool_result_tokens=200).apply(ClaudeAgentOptions(allowed_tools=["Bash"]))


async def fire(event: str, **fields: Any) -> dict[str, Any]:
    given = {"hook_event_name": event, "session_id": "example", "transcript_path": "", "cwd": "", **fields}
    output = await options.hooks[event][-1].hooks[0](given, None, {"signal": None})
    return output.get("hookSpecificOutput", {})


async def main() -> None:
    await fire("UserPromptSubmit", prompt=f"{TASK} Never restart the server.")
    for day in range(1, DAYS + 1):
        call = {"tool_name": "Bash", "tool_input": {"command": f"cat logs/{day}.log"}, "tool_use_id": f"day{day}"}
        response = {"stdout": read_log.func(day), "stderr": "", "interrupted": False}
        output = await fire("PostToolUse", tool_response=response, **call)
    print("The last result, as Claude gets it:", output["updatedToolOutput"]["stdout"], sep="\n")

    await fire("PreCompact", trigger="auto", custom_instructions=None)
    output = await fire("UserPromptSubmit", prompt="What was deployed?")
    print("\nThe notes that follow the CLI's compaction:", output["additionalContext"], sep="\n")


asyncio.run(main())
