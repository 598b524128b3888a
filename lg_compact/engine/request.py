"""A model call as its caller is about to make it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig

from lg_compact.core.context import Screen
from lg_compact.core.history.cache import opening_of
from lg_compact.core.history.memo import content_key
from lg_compact.core.history.messages import role_of
from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.engine.reporting import Stream
from lg_compact.summaries.warm import Rehearse


def thread_id_in(config: RunnableConfig) -> str:
    """Empty where the run has none."""
    given = config.get("configurable", {}).get("thread_id")
    return "" if given is None else str(given)


@dataclass(frozen=True)
class Request:
    messages: Sequence[BaseMessage]
    """The whole transcript."""
    ledger: Mapping[str, Any] | None = None
    model: Runnable[Any, Any] | None = None
    """None where the agent's model is not a LangChain model."""
    system: Sequence[BaseMessage] = ()
    tools: Sequence[ToolSchema] = ()
    recall_tool: str = ""
    """The name under which the model has `recall`, if it does."""
    rehearse: Rehearse | None = None
    """None where the agent's call cannot be reproduced."""
    screen: Screen | None = None
    """None where nothing stands between us and the model."""
    state: Mapping[str, Any] = field(default_factory=dict)
    """The graph's values for the keys in the `keep_state` setting."""
    stored: Sequence[BaseMessage] | None = None
    """What the thread holds, if other middleware has rewritten `messages` on their way here."""
    originals: Sequence[object] | None = None
    """Another framework's own object for each message."""
    stream: Stream | None = None
    config: RunnableConfig = field(default_factory=RunnableConfig)

    @property
    def thread_id(self) -> str:
        return thread_id_in(self.config)

    @property
    def thread_key(self) -> str:
        """Tells this thread from others in this process, whether or not it has an id."""
        if self.thread_id:
            return self.thread_id
        messages = self.stored or self.messages
        # A graph gives each message a lasting id, so the user's newest tells one run from another that opens alike.
        # Other callers may build their messages anew, with new ids, for each call.
        is_in_a_graph = "checkpoint_ns" in self.config.get("configurable", {})
        newest = next((message.id for message in reversed(messages) if role_of(message) == "user"), None)
        if is_in_a_graph and newest:
            return str(hash((newest, content_key(messages[0]))))
        return str(opening_of(messages))
