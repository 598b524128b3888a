"""Keep an agent inside its context window without losing anything. These are all the public names."""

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
from lg_compact.core.usage import Usage
from lg_compact.engine.config import load_settings
from lg_compact.engine.hooks import CallbackHook, LoggingHook
from lg_compact.engine.reporting import Stats
from lg_compact.graph.agent import create_compacting_agent
from lg_compact.graph.compactor import CompactionResult, Compactor
from lg_compact.graph.deep_agents import for_deepagents
from lg_compact.graph.middleware import CompactionMiddleware
from lg_compact.graph.state import CompactionState
from lg_compact.graph.tools import context_tools
from lg_compact.graph.wrapping import add_compaction

__all__ = [
    "CallbackHook",
    "CompactionError",
    "CompactionMiddleware",
    "CompactionResult",
    "CompactionState",
    "Compactor",
    "ContextFitError",
    "Event",
    "FinishedEvent",
    "History",
    "KeepFirstAndLast",
    "KeepRecent",
    "Ladder",
    "LoggingHook",
    "MaskToolResults",
    "Plan",
    "ProgressEvent",
    "RulesOnly",
    "Settings",
    "SettingsError",
    "SlidingWindow",
    "StartedEvent",
    "Stats",
    "Strategy",
    "UnknownWindowError",
    "Usage",
    "UsageEvent",
    "WarningEvent",
    "add_compaction",
    "context_tools",
    "create_compacting_agent",
    "for_deepagents",
    "load_settings",
    "pin",
]
