"""The capability.

It works in `prepare_model_request`, whose changes shape one attempt and are not stored. The result of
`process_history` or `compact_history` would replace the run's history.
"""

import asyncio
from copy import copy
from functools import partial
from typing import Any, Self

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from pydantic_ai import FunctionToolset, RetryModelRequest, RunContext, Tool
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import ModelContextWindowExceededError
from pydantic_ai.messages import InstructionDeltaPart, ModelRequest, ModelResponse, SystemPromptPart
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters

from lg_compact.adapters.adapter import Adapter, OwnTool, ledger_of, run_config, tool_schema
from lg_compact.adapters.conversation import Conversation
from lg_compact.adapters.pydantic_ai.reading import Unit, read, units_of
from lg_compact.adapters.pydantic_ai.standing import standing_parts
from lg_compact.adapters.pydantic_ai.writing import write
from lg_compact.adapters.sdk_model import SdkModel, reply
from lg_compact.core.settings import Settings
from lg_compact.core.tokens.budget import reply_reserve
from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.engine.call import Call
from lg_compact.engine.engine import Engine
from lg_compact.engine.recover import learn_overflow
from lg_compact.engine.request import Request
from lg_compact.models.errors import Overflow

_MOST_REFUSALS = 4


class Compaction(AbstractCapability[Any], Adapter):
    """Keeps every request of a Pydantic AI agent inside its model's window. The message history stays whole.

    ```python
    agent = Agent(model, capabilities=[Compaction()])
    ```

    Args:
        **settings: See `Settings`. `summarizer` may also be a Pydantic AI model.
    """

    def __init__(self, **settings: Any) -> None:
        if isinstance(model := settings.get("summarizer"), Model):
            settings["summarizer"] = SdkModel(
                model.model_name, partial(_ask, model), max_input_tokens=model.context_window
            )
        self._engine = Engine(Settings.of(settings))
        # The rest belongs to one run, which has a copy of its own.
        self._conversation: Conversation[Unit] = Conversation()
        self._call: Call | None = None
        self._refusals = 0
        self._refused = False

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        """Last, so as to count what other capabilities add."""
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        return copy(self)

    def get_toolset(self) -> FunctionToolset[Any]:
        return FunctionToolset([self._tool(own) for own in self._own_tools()], id="lg_compact")

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if not self._engine.settings.enabled:
            return request_context
        history, recall = request_context.messages, self._engine.settings.recall_tool
        self._conversation = await asyncio.to_thread(self._conversation.continued, units_of(history), read)
        request = Request(
            messages=self._conversation.messages,
            originals=[history[unit.position] for unit in self._conversation.units],
            model=self._described(request_context),
            system=_instructions(request_context),
            tools=_schemas(request_context.model_request_parameters),
            recall_tool=recall if recall and recall in request_context.model_request_parameters.tool_defs else "",
            config=run_config(ctx.conversation_id, ctx.deps),
        )
        same_model = self._call and self._call.backend.name == request_context.model.model_name
        refused = self._call if self._refused and same_model else None
        self._refused, self._refusals = False, self._refusals if refused else 0
        self._call = await self._prepare(request, refused)
        request_context.messages = write(history, self._conversation, self._call.view)
        return request_context

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        if not (call := self._call) or self._refusals == _MOST_REFUSALS:
            raise error
        overflow = call.backend.overflow_in(error)
        if not (overflow or isinstance(error, ModelContextWindowExceededError)):
            raise error
        call.warn("overflow", f"The provider refused a request counted at {call.usage.tokens:,} tokens. Shrinking it.")
        await asyncio.to_thread(learn_overflow, call, overflow or Overflow(), own_model=True)
        self._refused, self._refusals = True, self._refusals + 1
        raise RetryModelRequest from error

    def _described(self, request_context: ModelRequestContext) -> SdkModel:
        model, settings = request_context.model, self._engine.settings
        max_tokens: Any = {**(model.settings or {}), **(request_context.model_settings or {})}.get("max_tokens")
        # The engine takes a profile's limit to be on the prompt alone, and this one includes the reply.
        if (limit := model.context_window) and settings.reply_tokens is None:
            limit -= reply_reserve(settings, limit, max_tokens)
        return SdkModel(model.model_name, partial(_ask, model), max_tokens=max_tokens, max_input_tokens=limit)

    def _tool(self, own: OwnTool) -> Tool[Any]:
        def call(ctx: RunContext[Any], /, **arguments: object) -> str:
            if self._call:
                return own.answer(self._conversation.messages, ledger_of(self._call), arguments)
            # A run that resumes with calls pending makes them before its first request.
            return own.answer([read(unit) for unit in units_of(ctx.messages)], None, arguments)

        return Tool.from_schema(call, own.name, own.description, own.schema, takes_ctx=True)


async def _ask(model: Model, prompt: str) -> AIMessage:
    response = await model_request(model, [ModelRequest.user_text_prompt(prompt)])
    return reply(response.text or "", response.usage.input_tokens, response.usage.output_tokens, response.finish_reason)


def _instructions(request_context: ModelRequestContext) -> list[BaseMessage]:
    """The instructions, and the latest change to each of them, which is sent even once its message is out of view."""
    changes = [
        part
        for part in standing_parts(request_context.messages)
        if isinstance(part, InstructionDeltaPart | SystemPromptPart)
    ]
    texts = [part.content for part in (*(request_context.model_request_parameters.instruction_parts or ()), *changes)]
    return [SystemMessage(text)] if (text := "\n\n".join(filter(None, texts))) else []


def _schemas(parameters: ModelRequestParameters) -> list[ToolSchema]:
    schemas = [
        tool_schema(tool.name, tool.description, tool.parameters_json_schema)
        for tool in parameters.tool_defs.values()
        if not tool.defer_loading or tool.name in parameters.revealed_tool_names
    ]
    if (output := parameters.output_object) and not parameters.output_tools:
        schemas.append(tool_schema(output.name or "output", output.description, output.json_schema))
    return schemas
