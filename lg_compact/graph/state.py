"""Defines the state schemas that hold a ledger, and reads a running graph's state and stream."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Annotated, Any, NotRequired, Required

from langchain.agents import AgentState
from langchain_core.callbacks import dispatch_custom_event
from langchain_core.messages import AnyMessage, BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.config import get_stream_writer
from typing_extensions import TypedDict

from lg_compact.core.events import Event
from lg_compact.core.history.ledger import StoredLedger, merge_ledger
from lg_compact.core.settings import Settings
from lg_compact.engine.reporting import Stream
from lg_compact.graph import langgraph_internals as internals
from lg_compact.graph.channels import DELTA_LEDGER, DELTA_MESSAGES, PLAIN_MESSAGES
from lg_compact.graph.langchain_internals import PRIVATE

MESSAGES_KEY = "messages"
LEDGER_KEY = "compaction"
HOOK_KEY = "llm_input_messages"
"""Where `create_react_agent` looks for the messages that its `pre_model_hook` has made."""

_MESSAGES = DELTA_MESSAGES if internals.WRITES_DELTAS else PLAIN_MESSAGES
_LEDGER = DELTA_LEDGER if internals.WRITES_DELTAS else merge_ledger

# Private, so that it stays out of subagents. The reducer must come last.
_PlainLedger = Annotated[StoredLedger, PRIVATE, merge_ledger]


class MiddlewareState(AgentState[Any]):
    """The key that the middleware adds to an agent's state. It leaves the messages' channel as it is."""

    compaction: NotRequired[_PlainLedger]


class CompactionState(AgentState[Any]):
    """A state whose messages and ledger are stored as deltas, so that checkpoints grow linearly.

    Optional. It uses LangGraph's `DeltaChannel`, which is in beta. Before LangGraph 1.2.16 it is a plain state, which
    raises `CompactionError` on a thread that is stored as deltas.

    ```python
    agent = create_agent(model, tools, middleware=[CompactionMiddleware()], state_schema=CompactionState)
    ```
    """

    messages: Required[Annotated[list[AnyMessage], _MESSAGES]]
    compaction: NotRequired[Annotated[StoredLedger, PRIVATE, _LEDGER]]


class DeltaState(AgentState[Any]):
    """A state of deltas on every LangGraph that has them. It loads any thread, be it stored as deltas or whole."""

    messages: Required[Annotated[list[AnyMessage], DELTA_MESSAGES]]
    compaction: NotRequired[Annotated[StoredLedger, PRIVATE, DELTA_LEDGER]]


def ledger_key(messages_key: str) -> str:
    """Return the state key of the ledger for this list of messages. Each list has its own."""
    return LEDGER_KEY if messages_key == MESSAGES_KEY else f"{LEDGER_KEY}_{messages_key}"


def compacted_keys(state_keys: Iterable[str]) -> list[str]:
    """Return the lists of messages, other than `messages`, that have a ledger in a state with these keys."""
    keys = list(state_keys)
    return [key for key in keys if key != MESSAGES_KEY and ledger_key(key) in keys]


def ledger_schema(messages_key: str) -> type:
    """Return a state schema that has only the ledger for this list of messages."""
    fields = {ledger_key(messages_key): _PlainLedger}
    return TypedDict("LedgerState", fields, total=False)  # type: ignore[operator, no-any-return]


def field_of(state: object, key: str) -> Any:
    """Return one key of a state, be it a dict, a dataclass or a Pydantic model, or None if it is missing."""
    return state.get(key) if isinstance(state, Mapping) else getattr(state, key, None)


def messages_in_state(config: RunnableConfig, key: str) -> list[BaseMessage]:
    """Return the running graph's messages, or [] if it has none in a form that LangChain reads."""
    try:
        return convert_to_messages(internals.read_channel(config, key) or [])
    except (ValueError, NotImplementedError, TypeError):
        return []


def values_to_keep(settings: Settings, config: RunnableConfig) -> dict[str, Any]:
    """Return the running graph's values for the keys in `keep_state`, whether or not the node's own schema has them."""
    return {key: internals.read_channel(config, key) for key in settings.keep_state}


def current_stream(settings: Settings) -> Stream | None:
    """Return a writer to the running graph's `custom` stream and to `astream_events`, if events are asked for."""
    if not settings.stream_events:
        return None
    config = ensure_config()
    writers: list[Stream] = []
    with suppress(KeyError, RuntimeError):  # outside a graph
        writers.append(get_stream_writer())
    if getattr(config.get("callbacks"), "parent_run_id", None):
        writers.append(lambda event: dispatch_custom_event(event["type"], event, config=config))

    def write(event: Event) -> None:
        """Send an event to each of the run's streams."""
        for writer in writers:
            writer(event)

    return write
