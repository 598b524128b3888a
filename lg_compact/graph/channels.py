"""Defines the channels for a thread's messages and ledger: deltas, or whole values where deltas are not safe."""

from collections.abc import Sequence
from typing import Any, Self

from langchain_core.messages import AnyMessage, BaseMessage, RemoveMessage, convert_to_messages
from langgraph.channels import BinaryOperatorAggregate
from langgraph.graph import add_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from lg_compact.core.errors import CompactionError
from lg_compact.core.history.ledger import merge_ledger, merge_ledger_updates
from lg_compact.graph import langgraph_internals as internals

# A snapshot stores the whole value again, and a load replays the updates since the last one.
_MESSAGE_UPDATES_PER_SNAPSHOT = 1000
_LEDGER_UPDATES_PER_SNAPSHOT = 100


@internals.with_id_index
def add_message_deltas(stored: Sequence[Any] | None, writes: Sequence[Any]) -> list[BaseMessage]:
    """Apply a batch of writes as `add_messages` would, one after another.

    LangGraph replays the writes at every load, so this must give the same list each time and in batches of any size.
    Hence it makes up no ids, and ignores the removal of an id that is not there.
    """
    written = convert_to_messages(item for write in writes for item in (write if isinstance(write, list) else [write]))
    stored = stored or []
    messages = list(stored) if stored and isinstance(stored[0], BaseMessage) else convert_to_messages(stored)
    written_ids = {message.id for message in written} - {None}
    positions = {message.id: index for index, message in enumerate(messages) if message.id in written_ids}
    removed: set[int] = set()
    for message in written:
        if not isinstance(message, RemoveMessage):
            if message.id in positions:
                messages[positions[message.id]] = message
                continue
            if message.id is not None:
                positions[message.id] = len(messages)
            messages.append(message)
        elif message.id == REMOVE_ALL_MESSAGES:
            messages, positions, removed = [], {}, set()
        elif message.id in positions:
            removed.add(positions.pop(message.id))
    return [message for index, message in enumerate(messages) if index not in removed] if removed else messages


class _PlainMessages(BinaryOperatorAggregate[Any]):
    """An `add_messages` channel that refuses a thread of deltas, which it would take for empty and overwrite."""

    def from_checkpoint(self, checkpoint: Any) -> Self:
        """Load the channel as usual, but raise `CompactionError` if the thread's messages are stored as deltas."""
        if not isinstance(checkpoint, list) and self.key in internals.channels_written_before():
            raise CompactionError(
                f"This thread's `{self.key}` are stored as deltas, which CompactionState cannot read on this release "
                f"of LangGraph. Nothing was written. Upgrade LangGraph to {internals.DELTAS_SINCE} or later. With "
                "deepagents, you can instead pass your state through for_deepagents(state_schema=...)."
            )
        return super().from_checkpoint(checkpoint)


PLAIN_MESSAGES = _PlainMessages(list[AnyMessage], add_messages)

DELTA_MESSAGES: object = PLAIN_MESSAGES
DELTA_LEDGER: object = merge_ledger
if internals.READS_DELTAS:
    DELTA_MESSAGES = internals.DeltaChannel(add_message_deltas, snapshot_frequency=_MESSAGE_UPDATES_PER_SNAPSHOT)
    DELTA_LEDGER = internals.DeltaChannel(merge_ledger_updates, snapshot_frequency=_LEDGER_UPDATES_PER_SNAPSHOT)
