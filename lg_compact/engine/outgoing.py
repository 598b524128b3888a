"""Turns an intercepted model call into the engine's request, and a view into the call that is really made."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable

from lg_compact.core.history.ledger import Ledger
from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.engine.caching import CacheMarkers
from lg_compact.engine.call import Call
from lg_compact.engine.engine import Engine
from lg_compact.engine.intercept import ModelCall
from lg_compact.engine.request import Request
from lg_compact.engine.tools import kind_of, name_of_kind
from lg_compact.providers.caching import has_own_markers
from lg_compact.providers.description import family_of
from lg_compact.providers.errors import refuses_caching, refuses_tools
from lg_compact.providers.schemas import name_of, schema_of, tools_in
from lg_compact.summaries.warm import Outgoing

_TOOL_OPTIONS = frozenset({"tools", "tool_choice", "tool_config", "parallel_tool_calls", "functions", "function_call"})
# What shapes the agent's answer or continues its prompt. A request of our own keeps every other option.
_AGENT_OPTIONS = _TOOL_OPTIONS | {
    *("stop", "response_format", "format", "output_format", "response_schema", "response_json_schema"),
    *("ls_structured_output_format", "structured_output_format", "cache_control", "previous_response_id"),
}


class OutgoingCall:
    """The app's model call, with our changes to its model, tools and cache markers. Construction may block."""

    def __init__(self, engine: Engine, given: ModelCall, known: Request) -> None:
        """Read the call. `known` adds what the entry point knows: the ledger, the state and the declared tools."""
        self._engine, self._given = engine, given
        self._known = replace(
            known,
            messages=given.conversation,
            system=given.system,
            config=given.config,
            declared_recall_tool=name_of_kind(known.tools, "recall"),
        )
        self.backend = engine.backends.of(_with_settings(given.model, given.options))
        self._lessons = engine.lessons(self._known, self.backend)
        self._model = self.backend.for_agent(given.model)
        self._options = given.options
        self.markers: CacheMarkers | None = None
        """Set by `start_caching`, if the provider takes cache markers and the app places none."""
        self.lacks_our_tools = False
        if not self.backend.supports_tools or self._lessons.tools.active:
            self._leave_out_our_tools()

    def request(self) -> Request:
        """Return the engine's `Request` for this call, with its model, its tool schemas and the name of `recall`."""
        tools, declared = self._tool_schemas(), self._known.declared_recall_tool
        is_offered = declared in map(name_of, tools)  # though the app may have reworded it
        return replace(
            self._known,
            model=_with_settings(self._model, self._options),
            tools=tools,
            recall_tool=name_of_kind(tools, "recall") or (declared if is_offered else ""),
            build_call=self._summary_call,
        )

    def start_caching(self, ledger: Ledger) -> None:
        """Set `markers`, if the provider takes prompt-cache markers, ours are enabled and the app has set none."""
        if not self._engine.settings.prompt_caching or self._lessons.cache_marker.active:
            return
        rules = self.backend.cache_rules
        if rules and not has_own_markers(self._model, self._given.messages, self._options):
            self.markers = CacheMarkers(rules, ledger.cache_history)

    def for_agent(self, call: Call) -> ModelCall:
        """Return the model call to send: the app's own, with the view as its conversation and any cache markers."""
        outgoing = self._with_view(call.view)
        return self.markers.mark_agent_call(outgoing, call) if self.markers else outgoing

    def withdraw(self, error: BaseException, sent: Sequence[BaseMessage]) -> bool:
        """Stop sending our tools or our cache markers, if the error refuses them. Returns whether it did.

        The thread remembers the refusal. Our tools are withdrawn only if the app has bound none of its own.
        """
        if self._bound_tools and all(map(_is_our_tool, self._bound_tools)) and refuses_tools(error, sent):
            self._lessons.learn_tools_refused()
            self._leave_out_our_tools()
            return True
        if self.markers and refuses_caching(error, sent):
            self._lessons.learn_marker_refused()
            self.markers = None
            return True
        return False

    @property
    def _bound_tools(self) -> Sequence[Any]:
        return self._options.get("tools") or ()

    def _with_view(self, view: Sequence[BaseMessage]) -> ModelCall:
        """Return the app's call with this view in place of its conversation."""
        return ModelCall(self._model, [*self._known.system, *view], self._given.config, dict(self._options))

    def _tool_schemas(self) -> list[ToolSchema]:
        """Return the schemas of the tools that the model is sent."""
        # A class that is not known here may keep its tools in a field of its own.
        if "tools" not in self._given.options and family_of(self._model) == "other":
            return [*self._known.tools, *tools_in(self._options)]
        return tools_in(self._options)

    def _leave_out_our_tools(self) -> None:
        """Remove our tools from the call's options, and all tool options if no other tool is left."""
        theirs = [tool for tool in self._bound_tools if not _is_our_tool(tool)]
        self.lacks_our_tools = len(theirs) < len(self._bound_tools)
        if theirs:
            self._options = {**self._options, "tools": theirs}
        else:
            self._options = {key: value for key, value in self._options.items() if key not in _TOOL_OPTIONS}

    def _summary_call(self, view: Sequence[BaseMessage]) -> Outgoing:
        """Return the agent's own call around this view, for a summary request that reuses its cached prompt."""
        call = self._with_view(view)
        if self.markers:
            call = self.markers.mark_summary_request(call)
        return Outgoing(call.model.bind(**call.options), call.messages)


def _with_settings(model: BaseChatModel, options: Mapping[str, Any]) -> Runnable[Any, Any]:
    """Return the model with the call's options bound, except tools and those that shape the agent's answer."""
    settings = {key: value for key, value in options.items() if key not in _AGENT_OPTIONS}
    return model.bind(**settings) if settings else model


def _is_our_tool(tool: object) -> bool:
    """Tell whether a bound tool is our recall, usage or compact tool."""
    return kind_of(schema_of(tool)) is not None
