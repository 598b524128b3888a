"""Compact an OpenAI Agents SDK run through its model-input filter."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from functools import partial
from inspect import isawaitable
from typing import Any, Unpack, cast

from agents import (
    Agent,
    AgentOutputSchema,
    AgentOutputSchemaBase,
    FunctionTool,
    Handoff,
    Model,
    ModelSettings,
    ModelTracing,
    OpenAIResponsesModel,
    RunConfig,
    RunContextWrapper,
    Tool,
    handoff,
)
from agents.items import ItemHelpers
from agents.models import get_default_model
from agents.run_config import CallModelData, ModelInputData
from agents.tool_context import ToolContext
from langchain_core.messages import AIMessage, SystemMessage
from langchain_core.runnables import Runnable

from lg_compact.adapters.adapter import Adapter, CompactionTool, run_config, tool_schema
from lg_compact.adapters.conversation import Conversation, parse_arguments
from lg_compact.adapters.openai_agents.reading import Item, Unit, split_into_units, to_message, to_v1_message
from lg_compact.adapters.openai_agents.writing import to_input_items
from lg_compact.adapters.sdk_model import SdkModel, summary_reply
from lg_compact.adapters.summary_settings import summary_settings
from lg_compact.core.errors import CompactionError
from lg_compact.core.history.ledger import StoredLedger
from lg_compact.core.keywords import Keywords
from lg_compact.core.settings import Settings
from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.engine.attempts import Attempts
from lg_compact.engine.engine import Engine
from lg_compact.engine.request import Request
from lg_compact.engine.workers import in_worker


class _Keywords(Keywords, total=False):
    summarizer: Model | Runnable[Any, Any] | str | None


@dataclass(frozen=True)
class _FilterState:
    """What the latest filter call saw, for `recall` to search."""

    owner: object
    """The `Compaction` whose filter it was."""
    conversation: Conversation[Unit]
    ledger: StoredLedger | None


# A tool is not given the run's items, but it runs in a task that inherits from the one in which the filter ran.
_latest: ContextVar[_FilterState | None] = ContextVar("lg_compact_filtered", default=None)


class Compaction(Adapter):
    """Keep every request of an OpenAI Agents SDK run inside its model's window. Sessions and results stay whole.

    Args:
        settings: A `Settings` object.
        **keywords: Single settings, which override it. Give `window`, which the SDK does not report. `summarizer`
            may also be an Agents SDK model.

    Raises:
        SettingsError: If a setting is unknown or invalid.

    Example:
        ```python
        compaction = Compaction(window=128_000)
        agent = Agent("checker", tools=[*my_tools, *compaction.tools])
        result = await Runner.run(agent, task, run_config=compaction.apply())
        ```
    """

    def __init__(self, *, settings: Settings | None = None, **keywords: Unpack[_Keywords]) -> None:
        given: dict[str, Any] = dict(keywords)
        model = keywords.get("summarizer")
        if isinstance(model, Model):
            given["summarizer"] = SdkModel(
                _model_name(model), partial(_request_summary, lambda: model, _no_store_settings(model))
            )
        self._engine = Engine(Settings.of(given, settings))
        self.tools: list[Tool] = [self._to_sdk_tool(tool) for tool in self._compaction_tools()]
        """`recall` and `get_context_usage`, to add to an agent's tools."""

    def apply(self, config: RunConfig | None = None) -> RunConfig:
        """Return a copy of the run configuration with compaction as its model-input filter, unless that is disabled.

        Args:
            config: Your configuration. A filter that it already has runs first.
        """
        config = config or RunConfig()
        if not self._engine.settings.enabled:
            return config
        return replace(config, call_model_input_filter=partial(self._compact_input, config))

    async def _compact_input(self, config: RunConfig, data: CallModelData[Any]) -> ModelInputData:
        """Run the app's own input filter, then return the view of what it left, compacting if needed.

        It caches the ledger, and keeps it and the conversation in `_latest` for the tools.
        """
        agent, given = data.agent, data.model_data
        if config.call_model_input_filter:
            filtered = config.call_model_input_filter(data)
            given = await filtered if isawaitable(filtered) else filtered
        tools = await agent.get_all_tools(RunContextWrapper(data.context))
        recall = self._engine.settings.recall_tool or ""
        # The earlier conversation is only a cache of converted items, so it need not be this run's.
        latest = _latest.get()
        earlier = latest.conversation if latest else Conversation()
        conversation = await in_worker(earlier.with_units, split_into_units(cast(list[Item], given.input)), to_message)
        request = Request(
            messages=conversation.messages,
            originals=[unit[-1] for unit in conversation.units],
            model=_wrap_model(agent, config),
            system=[SystemMessage(given.instructions)] if given.instructions else [],
            tools=_tool_schemas(agent, tools),
            recall_tool=recall if any(tool.name == recall and tool in self.tools for tool in tools) else "",
            config=run_config(config.group_id, data.context),
        )
        call = await self._open_call(request, map(to_v1_message, conversation.units))
        await self._prepare_view(Attempts(call, can_retry=False))  # a filter never sees the provider's error
        _latest.set(_FilterState(self, conversation, call.updated_ledger))
        return ModelInputData(cast(Any, to_input_items(conversation, call.view)), given.instructions)

    def _to_sdk_tool(self, tool: CompactionTool) -> FunctionTool:
        """Wrap one of our tools as a tool of the SDK."""

        async def call(context: ToolContext[Any], text: str) -> str:
            """Answer one call of the tool from what the filter last saw. `text` is the call's arguments as JSON.

            Raises `CompactionError` in a run that lacks this `Compaction`'s filter.
            """
            latest, config = _latest.get(), context.run_config
            # Without a filter in this run, `latest` would be that of an earlier one.
            if not (latest and latest.owner is self and config and config.call_model_input_filter):
                raise CompactionError(
                    f"`{tool.name}` was called in a run without compaction. Pass `run_config=compaction.apply()`."
                )
            arguments = parse_arguments(text)
            given = arguments if isinstance(arguments, dict) else {"query": arguments}
            of_this_run = run_config(config.group_id, context.context)
            return await in_worker(tool.answer, of_this_run, latest.conversation.messages, latest.ledger, given)

        return FunctionTool(tool.name, tool.description, tool.schema, call, strict_json_schema=False)


def _wrap_model(agent: Agent[Any], config: RunConfig) -> SdkModel:
    """Wrap the model that the runner is about to choose as an `SdkModel` that summarizes with the call's settings."""
    chosen = config.model or agent.model

    def get_model() -> Model:
        """Return the chosen model, looking it up at the run's provider if it is a name or unset."""
        return chosen if isinstance(chosen, Model) else config.model_provider.get_model(chosen)

    settings = agent.model_settings.resolve(config.model_settings)
    given = {field.name: getattr(settings, field.name) for field in fields(ModelSettings) if field.init}
    ask = partial(_request_summary, get_model, ModelSettings(**summary_settings(given)))
    return SdkModel(_model_name(chosen or get_default_model()), ask, max_tokens=settings.max_tokens)


def _no_store_settings(summarizer: Model) -> ModelSettings:
    """Return model settings that stop OpenAI from storing a separate summarizer's requests.

    That summarizer may be another provider's, so it gets none of the agent's settings.
    """
    base_url = getattr(getattr(summarizer, "_client", None), "base_url", "")
    stores_by_default = isinstance(summarizer, OpenAIResponsesModel) or "//api.openai.com/" in str(base_url)
    return ModelSettings(store=False if stores_by_default else None)


def _model_name(model: Model | str) -> str:
    return model if isinstance(model, str) else str(getattr(model, "model", type(model).__name__))


async def _request_summary(get_model: Callable[[], Model], settings: ModelSettings, prompt: str) -> AIMessage:
    """Send one prompt to an Agents SDK model, untraced, and return its answer as a LangChain message."""
    response = await get_model().get_response(
        system_instructions=None,
        input=prompt,
        model_settings=settings,
        tools=[],
        output_schema=None,
        handoffs=[],
        tracing=ModelTracing.DISABLED,
        previous_response_id=None,
        conversation_id=None,
        prompt=None,
    )
    text = "".join(ItemHelpers.extract_text(item) or "" for item in response.output)
    cut_off = any(getattr(item, "status", None) == "incomplete" for item in response.output)
    return summary_reply(text, response.usage.input_tokens, response.usage.output_tokens, "length" if cut_off else None)


def _tool_schemas(agent: Agent[Any], tools: Sequence[Tool]) -> list[ToolSchema]:
    """Return the schemas that count toward the prompt: function tools, handoffs and the output type."""
    functions = [tool for tool in tools if isinstance(tool, FunctionTool) and not tool.defer_loading]
    handoffs = [each if isinstance(each, Handoff) else handoff(each) for each in agent.handoffs]
    schemas = [
        *(tool_schema(tool.name, tool.description, tool.params_json_schema) for tool in functions),
        *(tool_schema(each.tool_name, each.tool_description, each.input_json_schema) for each in handoffs),
    ]
    kind = agent.output_type
    if kind not in (None, str):
        output = kind if isinstance(kind, AgentOutputSchemaBase) else AgentOutputSchema(kind)
        if not output.is_plain_text():
            schemas.append(tool_schema("output", None, output.json_schema()))
    return schemas
