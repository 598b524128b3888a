"""One scripted model behind the real Pydantic AI and the real OpenAI Agents SDK.

A script's step is a text, a list of calls as (name, arguments), or a function from the request's text to either.
"""

import asyncio
import json
from dataclasses import dataclass, field
from itertools import count

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from pydantic_ai import messages as parts
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from lg_compact.adapters import openai_agents as for_openai_agents
from lg_compact.adapters import pydantic_ai as for_pydantic_ai
from tests.support.agents import SYSTEM, page
from tests.support.model import FACT


def read(number: int, tokens: int = 300) -> str:
    """Read the record of one shelf."""
    return page(number, tokens)


def readings(rounds, tokens=300, first=0):
    return [[("read", {"number": number, "tokens": tokens})] for number in range(first, first + rounds)]


@dataclass
class Script:
    """Four bytes are a token. A request without instructions is for a summary."""

    steps: list = field(default_factory=list)
    window: int = 8192
    requests: list = field(default_factory=list)
    """The SDK's own messages."""
    texts: list = field(default_factory=list)
    sizes: list = field(default_factory=list)
    summary_requests: list = field(default_factory=list)
    refused: list = field(default_factory=list)
    ids: object = field(default_factory=count)

    async def answer(self, messages, instructions, texts, schemas):
        await asyncio.sleep(0)
        text = "\n".join(texts)
        size = len(f"{instructions or ''}{text}{json.dumps(schemas)}".encode()) // 4 + 4 * len(texts)
        if size > self.window:
            self.refused.append(size)
            raise ModelHTTPError(400, "scripted", f"prompt is too long: {size} tokens > {self.window} maximum")
        if not instructions:
            self.summary_requests.append(text)
            return "\n".join(["Work went on.", *dict.fromkeys(FACT.findall(text))]), size
        self.requests.append(list(messages))
        self.texts.append(text)
        self.sizes.append(size)
        step = self.steps.pop(0) if self.steps else "Done."
        step = step(text) if callable(step) else step
        return step if isinstance(step, str) else [(f"call{next(self.ids)}", *call) for call in step], size


class PydanticAI:
    Compaction = for_pydantic_ai.Compaction
    message_type = parts.ModelRequest | parts.ModelResponse

    def model(self, script, model_name="scripted", **fields):
        def ask(messages, info):
            tools = [*info.function_tools, *info.output_tools]
            schemas = [[tool.name, tool.description, tool.parameters_json_schema] for tool in tools]
            return script.answer(messages, info.instructions, self.texts(messages), schemas)

        async def respond(messages, info):
            step, size = await ask(messages, info)
            usage = pydantic_ai.RequestUsage(input_tokens=size, output_tokens=9)
            if isinstance(step, str):
                return parts.ModelResponse([parts.TextPart(step)], usage=usage)
            return parts.ModelResponse([parts.ToolCallPart(name, args, key) for key, name, args in step], usage=usage)

        async def stream(messages, info):
            step, _ = await ask(messages, info)
            if isinstance(step, str):
                yield step
            else:
                yield {
                    at: DeltaToolCall(name, json.dumps(args), tool_call_id=key)
                    for at, (key, name, args) in enumerate(step)
                }

        return FunctionModel(respond, stream_function=stream, model_name=model_name, **fields)

    async def run(self, compaction, script, prompt, history=(), *, instructions=SYSTEM, tools=(read,), stream=False):
        """The history that the SDK stores."""

        async def drain(context, events):
            async for _ in events:
                pass

        agent = pydantic_ai.Agent(self.model(script), instructions=instructions, tools=tools, capabilities=[compaction])
        result = await agent.run(
            prompt,
            message_history=history,
            usage_limits=pydantic_ai.UsageLimits(request_limit=None),
            event_stream_handler=drain if stream else None,
        )
        return result.all_messages()

    def reloaded(self, history):
        return parts.ModelMessagesTypeAdapter.validate_json(parts.ModelMessagesTypeAdapter.dump_json(history))

    def texts(self, messages):
        return [
            part.args_as_json_str() if isinstance(part, parts.ToolCallPart) else str(getattr(part, "content", ""))
            for message in messages
            for part in message.parts
        ]


class _Model(agents.Model):
    model = "scripted"

    def __init__(self, script):
        self.script = script

    async def _output(self, system_instructions, input, model_settings, tools, *others, **more):
        items = [{"content": input}] if isinstance(input, str) else input
        calls, results = (
            [i["call_id"] for i in items if i.get("type") == f"function_call{s}"] for s in ("", "_output")
        )
        assert calls == results
        schemas = [[tool.name, tool.description, tool.params_json_schema] for tool in tools]
        step, _ = await self.script.answer(items, system_instructions, OpenAIAgents().texts(items), schemas)
        if isinstance(step, str):
            return [assistant_message(step, item_id=f"msg_{next(self.script.ids)}")]
        return [function_call(name, arguments, call_id=key) for key, name, arguments in step]

    async def get_response(self, *arguments, **more):
        return agents.ModelResponse(await self._output(*arguments, **more), agents.Usage(), None)

    async def stream_response(self, *arguments, **more):
        async for event in ScriptedModel([await self._output(*arguments, **more)]).stream_response(*arguments, **more):
            yield event


class OpenAIAgents:
    Compaction = for_openai_agents.Compaction
    message_type = dict

    def model(self, script):
        return _Model(script)

    async def run(self, compaction, script, prompt, history=(), *, instructions=SYSTEM, tools=(read,), stream=False):
        """The history that the SDK stores."""
        tools = [*map(agents.function_tool, tools), *compaction.tools]
        agent = agents.Agent("checker", instructions=instructions, model=self.model(script), tools=tools)
        session = agents.SQLiteSession("one")
        await session.add_items(list(history))
        arguments = {"session": session, "max_turns": None, "run_config": compaction.apply()}
        try:
            if stream:
                async for _ in agents.Runner.run_streamed(agent, prompt, **arguments).stream_events():
                    pass
            else:
                await agents.Runner.run(agent, prompt, **arguments)
            return await session.get_items()
        finally:
            session.close()

    def reloaded(self, history):
        return json.loads(json.dumps(history))

    def texts(self, items):
        values = (item.get("content") or item.get("arguments") or item.get("output") or "" for item in items)
        return [v if isinstance(v, str) else "".join(piece.get("text", "") for piece in v) for v in values]
