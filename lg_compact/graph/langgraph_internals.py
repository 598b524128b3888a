"""All that we use of LangGraph beyond its stable, public interface.

Nothing here may fail at import. What a release lacks either has a stated substitute, or fails when it is used.
"""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import Any, TypeVar, cast

from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel
from langgraph.graph import StateGraph, message
from langgraph.types import Command
from packaging.version import Version

try:  # from LangGraph 1.2 on, and in beta
    from langgraph.channels.delta import DeltaChannel as DeltaChannel

    READS_DELTAS = True
except ImportError:
    READS_DELTAS = False

# Before this release a plain channel takes a thread of deltas for an empty one, so there is no way back from them.
# Before 1.2.15, a sync run that writes deltas also deadlocks once its checkpointer has fallen a few steps behind.
DELTAS_SINCE = "1.2.16"
WRITES_DELTAS = READS_DELTAS and Version(version("langgraph")) >= Version(DELTAS_SINCE)

DELTA_COUNTERS = "counters_since_delta_snapshot"
"""The key in a checkpoint's metadata that marks it as needing its ancestors."""

T = TypeVar("T")

_INDEXED_REDUCER = "_langgraph_indexed_delta_reducer"
# Keys of a running task's `configurable`.
_READ = "__pregel_read"
_CHECKPOINTER = "__pregel_checkpointer"
_DURABILITY = "__pregel_durability"


def with_id_index(reducer: Callable[..., T]) -> Callable[..., T]:
    """Let a reducer of message deltas use LangGraph's index of ids, where it has one, in place of a scan."""
    theirs = getattr(message, "_messages_delta_reducer", None)
    setattr(reducer, _INDEXED_REDUCER, getattr(theirs, _INDEXED_REDUCER, None))
    return reducer


def channels_written_before() -> Mapping[str, object]:
    """Return the channel versions of the checkpoint that is being loaded. Call it from a channel's `from_checkpoint`.

    LangGraph passes a channel only its value, which is missing both in a new thread and in a thread of deltas. The
    releases that confuse the two keep the whole checkpoint in a local variable of the caller.
    """
    checkpoint = sys._getframe(2).f_locals.get("checkpoint")
    return checkpoint.get("channel_versions", {}) if isinstance(checkpoint, Mapping) else {}


def read_channel(config: RunnableConfig, key: str) -> Any:
    """Return one key of the running graph's state, even where the node's own schema or a `Send` leaves it out.

    Returns None outside a graph, or if it has no such key.
    """
    with suppress(KeyError):  # no such key, or no graph
        return config["configurable"][_READ](key, False)
    return None


def channels_of(config: RunnableConfig) -> Mapping[str, BaseChannel[Any, Any, Any]]:
    """Return the running graph's channels, or {} outside a graph. They are taken from its reader's arguments."""
    reader = config.get("configurable", {}).get(_READ)
    return next((given for given in getattr(reader, "args", ()) if isinstance(given, Mapping)), {})


def stores_deltas(channel: object) -> bool:
    """Tell whether a channel is a `DeltaChannel`."""
    return READS_DELTAS and isinstance(channel, DeltaChannel)


def saves_every_step(config: RunnableConfig) -> bool:
    """Tell whether the run writes a checkpoint after each step."""
    configurable = config.get("configurable", {})
    return bool(configurable.get(_CHECKPOINTER)) and configurable.get(_DURABILITY) != "exit"


def task_of(config: RunnableConfig) -> str:
    """Return an id for this run of a node. It stays the same when the node is resumed."""
    return str(config.get("configurable", {}).get("checkpoint_ns", ""))


def graph_path(config: RunnableConfig, *inner: str) -> str:
    """Return the names of the nodes that the running graph is nested in, and then `inner`, as in `team|writer`."""
    above = [level.partition(":")[0] for level in task_of(config).split("|")[:-1]]
    return "|".join([*above, *inner])


def with_checkpointer(config: RunnableConfig, checkpointer: object) -> RunnableConfig:
    """Return a config with which `get_state` reads the given namespace, and looks for no subgraph of that name."""
    return {**config, "configurable": {**config.get("configurable", {}), _CHECKPOINTER: checkpointer}}


def add_channels(builder: StateGraph[Any, Any, Any, Any], schema: type) -> None:
    """Give a graph more state, which is in neither its input nor its output."""
    builder._add_schema(schema)


def writes_of(update: object) -> list[tuple[str, Any]]:
    """Return a node's update, be it a dict, a dataclass, a Pydantic model or None, as pairs of key and value."""
    return cast(list[tuple[str, Any]], Command(update=update)._update_as_tuples())
