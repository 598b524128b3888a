"""The ways of staying inside a window that an evaluation compares, and lg_compact's own among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, Unpack
from uuid import uuid4

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import Runnable, RunnableLambda

from lg_compact.core.events import Event
from lg_compact.core.history.ledger import StoredLedger
from lg_compact.core.history.messages import calls_of, to_json
from lg_compact.core.keywords import SettingsKeywords
from lg_compact.core.settings import Settings
from lg_compact.core.usage import Usage
from lg_compact.evals.replies import Replies
from lg_compact.graph.compactor import CompactionResult, Compactor
from lg_compact.graph.tools import context_tools
from lg_compact.providers.backend import Backends, resolve_model
from lg_compact.providers.schemas import schema_of

TOOL_UNAVAILABLE = "This tool is not available now. Answer from what you have."


@dataclass(frozen=True)
class Agent:
    """The model, window and tools with which a recorded conversation is played."""

    model: Runnable[Any, Any] | None
    window: int | None
    """None to use the model's own."""
    tools: Sequence[Any] = ()
    replies: Replies | None = None
    """Where the replies of a setup's own summarizer are saved."""

    @property
    def takes_tools(self) -> bool:
        """Whether the model supports tool calls."""
        return Backends().of(self.model).supports_tools


class Thread(Protocol):
    """A conversation under one setup, up to some model call. It is immutable, so it can be continued many times."""

    @property
    def view(self) -> Sequence[BaseMessage]:
        """The messages that the model would be sent."""

    @property
    def tools(self) -> Sequence[Any]:
        """The schemas that would be sent with them."""

    @property
    def tokens(self) -> int:
        """The size of that request."""

    @property
    def fits(self) -> bool:
        """Whether the window has room for that request."""

    @property
    def can_search(self) -> bool:
        """Whether the setup gives the model a tool that reaches what has left the view."""

    @property
    def warnings(self) -> Sequence[str]:
        """The warnings that the setup has given so far."""

    def extended(self, messages: Sequence[BaseMessage], *, force: bool = False) -> Self:
        """Add messages and prepare the next call. With `force`, compact whether or not it is due."""

    def branched(self) -> Self:
        """Return a copy whose calls have no effect on any other copy."""

    def after_tools(self, reply: BaseMessage) -> Self:
        """Add a reply, run the setup's own tools that it calls, and prepare the next call."""


class AnySetup(Protocol):
    """A way of staying inside the window: lg_compact's, or another library's."""

    @property
    def name(self) -> str:
        """What the results call the setup."""

    @property
    def code(self) -> str:
        """The Python that gives an agent this setup. Empty for a baseline, which is never recommended."""

    @property
    def summarizer(self) -> Runnable[Any, Any] | None:
        """The model that writes the summaries, if that is not the agent's."""

    def start(self, agent: Agent) -> Thread:
        """Return an empty thread."""


class Setup:
    """lg_compact with certain settings, under a name.

    ```python
    Setup("early", trigger=0.5)
    ```

    Args:
        name: What the results call it.
        code: What to print if it is recommended. By default, a `CompactionMiddleware` with these settings.
        settings: A `Settings` object.
        **keywords: Single settings, which override it. `background` is always off.

    Raises:
        SettingsError: if a setting is wrong.
    """

    def __init__(
        self, name: str, *, code: str = "", settings: Settings | None = None, **keywords: Unpack[SettingsKeywords]
    ) -> None:
        self.name, self.settings = name, Settings.of(keywords, settings)
        given = (f"{key}={_as_code(getattr(self.settings, key))}" for key in sorted(self.settings.model_fields_set))
        self.code = code or f"CompactionMiddleware({', '.join(given)})"
        if not self.settings.enabled:
            self.code = ""
        summarizer = None if self.settings.summarizer == "digest" else self.settings.summarizer
        self.summarizer = resolve_model(summarizer) if isinstance(summarizer, str) else summarizer

    def __repr__(self) -> str:
        return f"<Setup {self.name!r}>"

    def start(self, agent: Agent) -> "CompactorThread":
        """Return an empty thread that is compacted with these settings."""
        settings, warnings = self.settings, list[str]()

        def keep_warning(event: Event) -> None:
            """Collect the message of a warning event, once."""
            if event["type"] == "lg_compact.warning" and event["message"] not in warnings:
                warnings.append(event["message"])

        # No tool takes any time here, so background work would only make the result depend on a race.
        changes: dict[str, Any] = {"background": False, "hooks": [*settings.hooks, keep_warning]}
        if agent.window and not settings.window:
            changes["window"] = agent.window
        if self.summarizer and agent.replies:
            changes["summarizer"] = agent.replies.attach(self.summarizer)
        tools = self._tools_to_bind(agent) if agent.takes_tools else []
        settings = Settings.of(changes, settings)
        compactor = Compactor(agent.model, tools=tools, settings=settings)
        return CompactorThread(compactor, settings, tools, warnings)

    def _tools_to_bind(self, agent: Agent) -> list[Any]:
        """List the agent's tools and, if compaction is on, the middleware's, which replace any of the same name."""
        if not self.settings.enabled:
            return list(agent.tools)
        ours = context_tools(recall_tool=self.settings.recall_tool, usage_tool=self.settings.usage_tool)
        # A transcript of an agent that already compacts has our tools among its own.
        names = {tool.name for tool in ours}
        return [*(tool for tool in agent.tools if tool_name(tool) not in names), *ours]


@dataclass(frozen=True)
class CompactorThread:
    """A `Thread` that goes through a `Compactor`."""

    compactor: Compactor
    settings: Settings
    bound: Sequence[Any]
    """The tools, as the compactor was given them."""
    warnings: Sequence[str]
    messages: Sequence[BaseMessage] = ()
    view: Sequence[BaseMessage] = ()
    ledger: StoredLedger | None = None
    usage: Usage | None = None
    thread_id: str = "eval"

    @property
    def tools(self) -> list[Any]:
        return [schema_of(tool) for tool in self.bound]

    @property
    def tokens(self) -> int:
        """The size of the next request, or 0 for an empty thread."""
        return self.usage.tokens if self.usage else 0

    @property
    def fits(self) -> bool:
        """Whether the next request is within the prompt limit and the window."""
        return self.usage is None or self.usage.tokens <= min(self.usage.limit, self.usage.window)

    @property
    def can_search(self) -> bool:
        """Whether compaction is on and the model is offered `recall`."""
        return self.settings.enabled and any(tool_name(tool) == self.settings.recall_tool for tool in self.bound)

    def extended(self, messages: Sequence[BaseMessage], *, force: bool = False) -> Self:
        """Return the thread with these messages added, and compacted if that is due or `force` is set."""
        transcript = [*self.messages, *messages]

        def prepare(_: None) -> CompactionResult:
            """Compact the transcript if that is due or forced."""
            return self.compactor.maybe_compact(transcript, self.ledger, force)

        result = RunnableLambda(prepare).invoke(None, {"configurable": {"thread_id": self.thread_id}})
        return replace(self, messages=transcript, view=result.view, ledger=result.ledger, usage=result.usage)

    def branched(self) -> Self:
        """Return a copy under a new thread id, so that its calls affect no other copy."""
        # A compactor calibrates its estimate for each thread, so questions that shared one would depend on their order.
        return replace(self, thread_id=uuid4().hex)

    def after_tools(self, reply: BaseMessage) -> Self:
        """Return the thread with the reply added and its calls answered, by `recall` or a refusal."""
        results = [
            ToolMessage(self._run_tool(call), tool_call_id=call["id"], name=call["name"]) for call in calls_of(reply)
        ]
        return self.extended([reply, *results])

    def _run_tool(self, call: Mapping[str, Any]) -> str:
        """Return the result of a call to `recall`, or a refusal for any other tool."""
        given = call["args"]
        if call["name"] != self.settings.recall_tool or not isinstance(given, dict):
            return TOOL_UNAVAILABLE
        arguments = {name: value for name, value in given.items() if name not in ("self", "messages", "ledger")}
        return self.compactor.recall(self.messages, self.ledger, **arguments)


def _as_code(value: object) -> str:
    """Write a setting's value as Python source. A model is written as `model`."""
    if isinstance(value, Runnable):
        return "model"  # its repr may hold an address or a header
    return to_json(value) if isinstance(value, str) else repr(value)


def tool_name(tool: Any) -> str:
    """Return the name of a tool of any kind."""
    return str(schema_of(tool).get("function", {}).get("name", ""))
