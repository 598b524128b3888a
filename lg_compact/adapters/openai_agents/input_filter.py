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

from lg_compact.adapters.adapter import Adapter, OwnTool, run_config, tool_schema
from lg_compact.adapters.conversation import Conversation, parsed
from lg_compact.adapters.openai_agents.reading import Item, Unit, read, read_as_in_v1, units_of
from lg_compact.adapters.openai_agents.writing import write
from lg_compact.adapters.sdk_model import SdkModel, reply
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
class _Filtered:
    """What the latest filter call saw, for `recall` to search."""

    by: object
    conversation: Conversation[Unit]
    ledger: StoredLedger | None


# A tool is not given the run's items, but it runs in a task that inherits from the one in which the filter ran.
_latest: ContextVar[_Filtered | None] = ContextVar("lg_compact_filtered", default=None)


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
            given["summarizer"] = SdkModel(_name_of(model), partial(_ask, lambda: model, _unstored(model)))
        self._engine = Engine(Settings.of(given, settings))
        self.tools: list[Tool] = [self._tool(own) for own in self._own_tools()]
        """`recall` and `get_context_usage`, to add to an agent's tools."""

    def apply(self, config: RunConfig | None = None) -> RunConfig:
        """Return a copy of the run configuration with compaction as its model-input filter.

        Args:
            config: Your configuration. A filter that it already has runs first.
        """
        config = config or RunConfig()
        if not self._engine.settings.enabled:
            return config
        return replace(config, call_model_input_filter=partial(self._filter, config))

    async def _filter(self, config: RunConfig, data: CallModelData[Any]) -> ModelInputData:
        agent, given = data.agent, data.model_data
        if config.call_model_input_filter:
            filtered = config.call_model_input_filter(data)
            given = await filtered if isawaitable(filtered) else filtered
        tools = await agent.get_all_tools(RunContextWrapper(data.context))
        recall = self._engine.settings.recall_tool or ""
        # The earlier conversation is only a cache of converted items, so it need not be this run's.
        latest = _latest.get()
        earlier = latest.conversation if latest else Conversation()
        conversation = await in_worker(earlier.continued, units_of(cast(list[Item], given.input)), read)
        request = Request(
            messages=conversation.messages,
            originals=[unit[-1] for unit in conversation.units],
            model=_sdk_model(agent, config),
            system=[SystemMessage(given.instructions)] if given.instructions else [],
            tools=_schemas(agent, tools),
            recall_tool=recall if any(tool.name == recall and tool in self.tools for tool in tools) else "",
            config=run_config(config.group_id, data.context),
        )
        call = await self._open(request, map(read_as_in_v1, conversation.units))
        await self._prepare(Attempts(call, can_retry=False))  # a filter never sees the provider's error
        _latest.set(_Filtered(self, conversation, call.updated_ledger))
        return ModelInputData(cast(Any, write(conversation, call.view)), given.instructions)

    def _tool(self, own: OwnTool) -> FunctionTool:
        """Wrap one of our tools as a tool of the SDK."""

        async def call(context: ToolContext[Any], text: str) -> str:
            latest, config = _latest.get(), context.run_config
            # Without a filter in this run, `latest` would be that of an earlier one.
            if not (latest and latest.by is self and config and config.call_model_input_filter):
                raise CompactionError(f"`{own.name}` works only in a run that has `run_config=compaction.apply()`.")
            arguments = parsed(text)
            given = arguments if isinstance(arguments, dict) else {"query": arguments}
            of_this_run = run_config(config.group_id, context.context)
            return await in_worker(own.answer, of_this_run, latest.conversation.messages, latest.ledger, given)

        return FunctionTool(own.name, own.description, own.schema, call, strict_json_schema=False)


def _sdk_model(agent: Agent[Any], config: RunConfig) -> SdkModel:
    """Return the model that the runner is about to choose, set up to summarize with the call's settings."""
    chosen = config.model or agent.model

    def resolve() -> Model:
        return chosen if isinstance(chosen, Model) else config.model_provider.get_model(chosen)

    settings = agent.model_settings.resolve(config.model_settings)
    given = {field.name: getattr(settings, field.name) for field in fields(ModelSettings) if field.init}
    ask = partial(_ask, resolve, ModelSettings(**summary_settings(given)))
    return SdkModel(_name_of(chosen or get_default_model()), ask, max_tokens=settings.max_tokens)


def _unstored(summarizer: Model) -> ModelSettings:
    """Return settings for a separate summarizer. It may be another provider's, so it gets none of the agent's."""
    base_url = getattr(getattr(summarizer, "_client", None), "base_url", "")
    stores_by_default = isinstance(summarizer, OpenAIResponsesModel) or "//api.openai.com/" in str(base_url)
    return ModelSettings(store=False if stores_by_default else None)


def _name_of(model: Model | str) -> str:
    return model if isinstance(model, str) else str(getattr(model, "model", type(model).__name__))


async def _ask(resolve: Callable[[], Model], settings: ModelSettings, prompt: str) -> AIMessage:
    response = await resolve().get_response(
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
    return reply(text, response.usage.input_tokens, response.usage.output_tokens, "length" if cut_off else None)


def _schemas(agent: Agent[Any], tools: Sequence[Tool]) -> list[ToolSchema]:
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
