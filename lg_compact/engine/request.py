"""A model call as its caller is about to make it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig

from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.engine.reporting import Stream


@dataclass(frozen=True)
class Request:
    messages: Sequence[BaseMessage]
    """The whole transcript."""
    ledger: Mapping[str, Any] | None = None
    model: Runnable[Any, Any] | None = None
    """None where the agent's model is not a LangChain model."""
    model_name: str | None = None
    system: Sequence[BaseMessage] = ()
    tools: Sequence[ToolSchema] = ()
    recall_tool: str = ""
    """The name under which the model has `recall`, if it does."""
    bind_settings: Mapping[str, Any] | None = None
    """What is bound to the model beside the tools. None where the call cannot be reproduced."""
    stored: Sequence[BaseMessage] | None = None
    """What the thread holds, if other middleware has rewritten `messages` on their way here."""
    originals: Sequence[object] | None = None
    """Another framework's own object for each message."""
    stream: Stream | None = None
    config: RunnableConfig = field(default_factory=RunnableConfig)
