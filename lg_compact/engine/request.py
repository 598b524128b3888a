"""Describes a model call to the engine, whichever entry point it came through."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig

from lg_compact.core.history.cache import opening_of
from lg_compact.core.history.memo import content_key
from lg_compact.core.history.messages import role_of
from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.engine.reporting import Stream
from lg_compact.summaries.warm import BuildCall


def thread_id_in(config: RunnableConfig) -> str:
    """Return the run's thread id, or "" where it has none."""
    given = config.get("configurable", {}).get("thread_id")
    return "" if given is None else str(given)


@dataclass(frozen=True)
class Request:
    """A model call as its caller is about to make it."""

    messages: Sequence[BaseMessage] = ()
    """The conversation that the model is given. Summaries, cuts and `recall` come from nothing else."""
    ledger: Mapping[str, Any] | None = None
    """The ledger that the caller holds."""
    ledger_name: str | None = None
    """Set where the caller's ledger may not reach the next call. It is then kept in the cache too, under this name."""
    has_lasting_id: bool = True
    """False where the same conversation may come back under a new thread id, which an SDK makes up for each run."""
    model: Runnable[Any, Any] | None = None
    """The model with the call's settings, but without tools. None where the caller has no model to give."""
    system: Sequence[BaseMessage] = ()
    tools: Sequence[ToolSchema] = ()
    recall_tool: str = ""
    """The name under which the model has `recall`, if it does."""
    declared_recall_tool: str = ""
    """The name under which the agent has `recall`, even if this call leaves it out."""
    build_call: BuildCall | None = None
    """Builds the agent's own call around a view, for a summary on the warm prefix. None if it cannot be rebuilt."""
    state: Mapping[str, Any] = field(default_factory=dict)
    """The graph's values for the keys in the `keep_state` setting."""
    stored: Sequence[BaseMessage] = ()
    """The messages in the graph's state, which tell what the app has added to `messages` for this call alone."""
    originals: Sequence[object] | None = None
    """Another framework's own object for each message."""
    needs_structure: bool = False
    """Whether the caller awaits a structured answer, which a slash command could not give it."""
    stream: Stream | None = None
    config: RunnableConfig = field(default_factory=RunnableConfig)

    @property
    def thread_id(self) -> str:
        return thread_id_in(self.config)

    @cached_property
    def thread_key(self) -> str:
        """A key that distinguishes this thread from others in this process, whether or not it has an id."""
        if self.thread_id:
            return self.thread_id
        messages = self.stored or self.messages
        # A graph gives each message a lasting id, so the user's newest tells apart two runs that begin the same way.
        # Other callers may build their messages anew, with new ids, for each call.
        is_in_a_graph = "checkpoint_ns" in self.config.get("configurable", {})
        newest = next((message.id for message in reversed(messages) if role_of(message) == "user"), None)
        if is_in_a_graph and newest:
            return str(hash((newest, content_key(messages[0]))))
        return str(opening_of(messages))
