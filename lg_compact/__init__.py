"""Keep an agent inside its context window without losing anything. These are all the public names."""

import logging as _logging
from typing import TYPE_CHECKING

from lg_compact.core.errors import CompactionError, ContextFitError, SettingsError, UnknownWindowError
from lg_compact.core.events import Event, FinishedEvent, ProgressEvent, StartedEvent, UsageEvent, WarningEvent
from lg_compact.core.history.pins import pin
from lg_compact.core.settings import Settings
from lg_compact.core.strategies import (
    History,
    KeepFirstAndLast,
    KeepRecent,
    Ladder,
    MaskToolResults,
    Plan,
    RulesOnly,
    SlidingWindow,
    Strategy,
)
from lg_compact.core.tokens.bill import Bill
from lg_compact.core.usage import Usage
from lg_compact.engine.config import load_settings
from lg_compact.engine.hooks import CallbackHook, LoggingHook
from lg_compact.engine.reporting import Stats
from lg_compact.graph import langgraph_internals as _langgraph
from lg_compact.graph.agent import create_compacting_agent
from lg_compact.graph.compactor import CompactionResult, Compactor
from lg_compact.graph.deep_agents import for_deepagents
from lg_compact.graph.erasing import Erased, aerase, erase
from lg_compact.graph.memory import (
    Memory,
    acarry_over,
    acorrect_memory,
    aread_memory,
    carry_over,
    correct_memory,
    read_memory,
)
from lg_compact.graph.middleware import CompactionMiddleware
from lg_compact.graph.model import with_compaction
from lg_compact.graph.tools import context_tools
from lg_compact.graph.usage import ThreadUsage, aread_usage, read_usage
from lg_compact.graph.wrapping import add_compaction

if TYPE_CHECKING or _langgraph.WRITES_DELTAS:
    from lg_compact.graph.state import CompactionState
else:

    def __getattr__(name: str) -> type:
        """Only a program that asks for `CompactionState` is told that it is plain, and only once."""
        if name != "CompactionState":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from lg_compact.graph.state import CompactionState

        _logging.getLogger(__name__).warning(
            "CompactionState is a plain state here: storing messages as deltas needs LangGraph %s or later. "
            "Compaction works all the same, but checkpoints grow with the square of a thread's length.",
            _langgraph.DELTAS_SINCE,
        )
        globals()[name] = CompactionState
        return CompactionState


__version__ = "0.2.0"

__all__ = [
    "Bill",
    "CallbackHook",
    "CompactionError",
    "CompactionMiddleware",
    "CompactionResult",
    "CompactionState",
    "Compactor",
    "ContextFitError",
    "Erased",
    "Event",
    "FinishedEvent",
    "History",
    "KeepFirstAndLast",
    "KeepRecent",
    "Ladder",
    "LoggingHook",
    "MaskToolResults",
    "Memory",
    "Plan",
    "ProgressEvent",
    "RulesOnly",
    "Settings",
    "SettingsError",
    "SlidingWindow",
    "StartedEvent",
    "Stats",
    "Strategy",
    "ThreadUsage",
    "UnknownWindowError",
    "Usage",
    "UsageEvent",
    "WarningEvent",
    "acarry_over",
    "acorrect_memory",
    "add_compaction",
    "aerase",
    "aread_memory",
    "aread_usage",
    "carry_over",
    "context_tools",
    "correct_memory",
    "create_compacting_agent",
    "erase",
    "for_deepagents",
    "load_settings",
    "pin",
    "read_memory",
    "read_usage",
    "with_compaction",
]
