"""Where the ledger lives in a graph's state, and how a running node or tool reaches it."""

from collections.abc import Mapping
from typing import Annotated, Any, NotRequired, Required

from langchain.agents.middleware.types import AgentState, PrivateStateAttr
from langchain_core.messages import AnyMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels.delta import DeltaChannel
from langgraph.config import get_stream_writer
from langgraph.graph.message import _messages_delta_reducer
from langgraph.pregel._read import ChannelRead
from typing_extensions import TypedDict

from lg_compact.core.history.ledger import StoredLedger, merge_ledger, merge_ledger_updates
from lg_compact.engine.reporting import Stream

LEDGER_KEY = "compaction"

# A snapshot stores the whole value again, and a load replays the updates since the last one.
_MESSAGE_UPDATES_PER_SNAPSHOT = 1000
_LEDGER_UPDATES_PER_SNAPSHOT = 100


class LedgerState(TypedDict):
    # Private, so that it stays out of subagents. The reducer must come last.
    compaction: NotRequired[Annotated[StoredLedger, PrivateStateAttr, merge_ledger]]


class MiddlewareState(AgentState[Any], LedgerState):
    pass


class CompactionState(AgentState[Any]):
    """A state whose messages and ledger are stored as deltas, so that checkpoints grow linearly.

    Optional. It uses LangGraph's `DeltaChannel`, which is in beta.
    """

    messages: Required[
        Annotated[
            list[AnyMessage], DeltaChannel(_messages_delta_reducer, snapshot_frequency=_MESSAGE_UPDATES_PER_SNAPSHOT)
        ]
    ]
    compaction: NotRequired[
        Annotated[
            StoredLedger,
            PrivateStateAttr,
            DeltaChannel(merge_ledger_updates, snapshot_frequency=_LEDGER_UPDATES_PER_SNAPSHOT),
        ]
    ]


def field_of(state: object, key: str) -> Any:
    """One key of a state, be it a dict, a dataclass or a Pydantic model."""
    return state.get(key) if isinstance(state, Mapping) else getattr(state, key, None)


def read_channel(config: RunnableConfig, key: str) -> Any:
    """One key of the running graph's state, even where the node's own schema or a `Send` leaves it out."""
    try:
        return ChannelRead.do_read(config, select=key)
    except (KeyError, RuntimeError):  # no such key, or no graph
        return None


def current_stream() -> Stream | None:
    try:
        return get_stream_writer()
    except (KeyError, RuntimeError):  # outside a graph
        return None
