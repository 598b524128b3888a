"""Compact a Pydantic AI agent's requests through a capability.

It works in `prepare_model_request`, whose changes shape one attempt and are not stored. The result of
`process_history` or `compact_history` would replace the run's history.
"""

from copy import copy
from functools import partial
from typing import Any, Self, Unpack

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.runnables import Runnable
from pydantic_ai import FunctionToolset, RetryModelRequest, RunContext, Tool
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import ModelContextWindowExceededError
from pydantic_ai.messages import InstructionDeltaPart, ModelRequest, ModelResponse, SystemPromptPart
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters

from lg_compact.adapters.adapter import Adapter, CompactionTool, run_config, tool_schema
from lg_compact.adapters.conversation import Conversation
from lg_compact.adapters.pydantic_ai.reading import (
    Unit,
    response_to_message,
    split_into_units,
    to_message,
    to_v1_message,
)
from lg_compact.adapters.pydantic_ai.standing import standing_parts
from lg_compact.adapters.pydantic_ai.writing import to_sdk_messages
from lg_compact.adapters.sdk_model import SdkModel, summary_reply
from lg_compact.adapters.summary_settings import summary_settings
from lg_compact.core.keywords import Keywords
from lg_compact.core.settings import Settings
from lg_compact.core.tokens.budget import reply_reserve
from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.engine.attempts import Attempts
from lg_compact.engine.engine import Engine
from lg_compact.engine.request import Request
from lg_compact.engine.workers import in_worker
from lg_compact.providers.errors import Overflow
from lg_compact.providers.replies import prompt_tokens


class _Keywords(Keywords, total=False):
    summarizer: Model | Runnable[Any, Any] | str | None


class Compaction(AbstractCapability[Any], Adapter):
    """Keep every request of a Pydantic AI agent inside its model's window. The message history stays whole.

    Args:
        settings: A `Settings` object.
        **keywords: Single settings, which override it. `summarizer` may also be a Pydantic AI model.

    Raises:
        SettingsError: If a setting is unknown or invalid.

    Example:
        ```python
        agent = Agent(model, capabilities=[Compaction()])
        ```
    """

    def __init__(self, *, settings: Settings | None = None, **keywords: Unpack[_Keywords]) -> None:
        given: dict[str, Any] = dict(keywords)
        model = keywords.get("summarizer")
        if isinstance(model, Model):
            ask = partial(_request_summary, model, _no_store_settings(model))
            given["summarizer"] = SdkModel(model.model_name, ask, max_input_tokens=model.context_window)
        self._engine = Engine(Settings.of(given, settings))
        # The rest belongs to one run, which has a copy of its own.
        self._conversation: Conversation[Unit] = Conversation()
        self._attempts: Attempts | None = None
        self._retrying = False

    @classmethod
    def get_serialization_name(cls) -> None:
        """Return None, which tells Pydantic AI that this capability cannot be built from an agent spec."""
        return

    def get_ordering(self) -> CapabilityOrdering:
        """Run after other capabilities, so that what they add is counted."""
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        """Return a copy for one run, so that runs share the engine but not their conversations."""
        return copy(self)

    def get_toolset(self) -> FunctionToolset[Any]:
        """Return the recall and usage tools, as far as the settings enable them."""
        return FunctionToolset([self._to_sdk_tool(tool) for tool in self._compaction_tools()], id="lg_compact")

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Replace the request's messages with the view, compacting if needed.

        It may call the summarizer, and it caches the ledger. With `enabled=False` the request is left as it is.
        """
        if not self._engine.settings.enabled:
            return request_context
        history, recall = request_context.messages, self._engine.settings.recall_tool
        self._conversation = await in_worker(self._conversation.with_units, split_into_units(history), to_message)
        request = Request(
            messages=self._conversation.messages,
            originals=[history[unit.position] for unit in self._conversation.units],
            model=self._wrap_model(request_context),
            system=_system_messages(request_context),
            tools=_tool_schemas(request_context.model_request_parameters),
            recall_tool=recall if recall and recall in request_context.model_request_parameters.tool_defs else "",
            config=run_config(ctx.conversation_id, ctx.deps),
        )
        attempts = self._attempts if self._retrying else None
        if attempts is None or attempts.call.backend.name != request_context.model.model_name:
            call = await self._open_call(request, map(to_v1_message, self._conversation.units))
            attempts = await in_worker(Attempts, call)
        self._attempts, self._retrying = attempts, False
        await self._prepare_view(attempts)
        request_context.messages = to_sdk_messages(history, self._conversation, attempts.call.view)
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        """Record that the model accepted a prompt of this size, and return the response unchanged."""
        if self._attempts:
            self._attempts.accepted(self._attempts.call.tokens, prompt_tokens(response_to_message(response)))
        return response

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        """Ask for a retry if a smaller view, or one without stale reasoning, may succeed. Otherwise raise the error."""
        self._retrying = await in_worker(self._prepare_retry, error)
        if not self._retrying:
            raise error
        raise RetryModelRequest from error

    def _prepare_retry(self, error: Exception) -> bool:
        """Adjust the request after an error, and return whether to send it again."""
        attempts = self._attempts
        if not attempts:
            return False
        if attempts.drop_stale_reasoning(error):
            return True
        overflow = attempts.call.backend.overflow_in(error, attempts.call.view)
        if not overflow and isinstance(error, ModelContextWindowExceededError):
            overflow = Overflow()
        return overflow is not None and attempts.shrink(overflow) and not attempts.exhausted

    def _wrap_model(self, request_context: ModelRequestContext) -> SdkModel:
        """Wrap the request's model as an `SdkModel` that has its limits, and summarizes with the call's settings."""
        model, settings = request_context.model, self._engine.settings
        model_settings: dict[str, Any] = {**(model.settings or {}), **(request_context.model_settings or {})}
        max_tokens = model_settings.get("max_tokens")
        # The engine takes a profile's limit to be on the prompt alone, and this one includes the reply.
        limit = model.context_window
        if limit and settings.reply_tokens is None:
            limit -= reply_reserve(settings, limit, max_tokens)
        ask = partial(_request_summary, model, summary_settings(model_settings))
        return SdkModel(model.model_name, ask, base_url=model.base_url, max_tokens=max_tokens, max_input_tokens=limit)

    def _to_sdk_tool(self, tool: CompactionTool) -> Tool[Any]:
        """Wrap one of our tools as a Pydantic AI tool."""

        def call(ctx: RunContext[Any], /, **arguments: object) -> str:
            """Answer one call of the tool from this run's conversation and ledger."""
            config = run_config(ctx.conversation_id, ctx.deps)
            if self._attempts:
                return tool.answer(config, self._conversation.messages, self._attempts.call.updated_ledger, arguments)
            # A run that resumes with calls pending makes them before its first request.
            return tool.answer(config, [to_message(unit) for unit in split_into_units(ctx.messages)], None, arguments)

        return Tool.from_schema(call, tool.name, tool.description, tool.schema, takes_ctx=True)


def _no_store_settings(summarizer: Model) -> dict[str, Any]:
    """Return model settings that stop OpenAI from storing a separate summarizer's requests.

    That summarizer may be another provider's, so it gets none of the agent's settings.
    """
    # By name, because the class can be imported only where `openai` is installed.
    stores_by_default = any(kind.__name__ == "OpenAIResponsesModel" for kind in type(summarizer).__mro__)
    return {"openai_store": False} if stores_by_default and "openai_store" not in (summarizer.settings or {}) else {}


async def _request_summary(model: Model, settings: Any, prompt: str) -> AIMessage:
    """Send one prompt to a Pydantic AI model, and return its answer as a LangChain message."""
    response = await model_request(model, [ModelRequest.user_text_prompt(prompt)], model_settings=settings)
    return summary_reply(
        response.text or "", response.usage.input_tokens, response.usage.output_tokens, response.finish_reason
    )


def _system_messages(request_context: ModelRequestContext) -> list[BaseMessage]:
    """Return the instructions and the latest change to each as one system message, to count them.

    A change is sent even after its message has left the view.
    """
    changes = [
        part
        for part in standing_parts(request_context.messages)
        if isinstance(part, InstructionDeltaPart | SystemPromptPart)
    ]
    texts = [part.content for part in (*(request_context.model_request_parameters.instruction_parts or ()), *changes)]
    text = "\n\n".join(filter(None, texts))
    return [SystemMessage(text)] if text else []


def _tool_schemas(parameters: ModelRequestParameters) -> list[ToolSchema]:
    """Return the schemas that count toward the prompt: loaded tools and the output type."""
    schemas = [
        tool_schema(tool.name, tool.description, tool.parameters_json_schema)
        for tool in parameters.tool_defs.values()
        if not tool.defer_loading or tool.name in parameters.revealed_tool_names
    ]
    output = parameters.output_object
    if output and not parameters.output_tools:
        schemas.append(tool_schema(output.name or "output", output.description, output.json_schema))
    return schemas
