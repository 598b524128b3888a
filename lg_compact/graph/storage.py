"""Tells a developer, once, that a thread's checkpoints have begun to grow with the square of its length."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from lg_compact.core.flow import Flow
from lg_compact.engine.engine import Engine
from lg_compact.engine.request import Request
from lg_compact.graph.langgraph_internals import (
    DELTAS_SINCE,
    WRITES_DELTAS,
    channels_of,
    saves_every_step,
    stores_deltas,
)

# Few conversations get this far. One that does will store four times as much at twice the length.
_COSTLY_BYTES = 20_000_000
_BYTES_AROUND_A_MESSAGE = 300


def check_storage(engine: Engine, request: Request, messages_key: str) -> Flow[None]:
    """Warn, once for each engine and key, if these messages are stored whole at every step and have grown costly."""
    topic, channel = f"storage of {messages_key}", channels_of(request.config).get(messages_key)
    if topic in engine.notices or channel is None or stores_deltas(channel) or not saves_every_step(request.config):
        return
    stored = _stored_bytes(request.stored or request.messages)
    if stored < _COSTLY_BYTES:
        return
    upgrade = "" if WRITES_DELTAS else f"upgrade LangGraph to {DELTAS_SINCE} or later and "
    message = (
        f"LangGraph stores all of `{messages_key}` again at every step, which comes to about {stored / 1e6:,.0f} MB "
        f"for a thread of this length. To store each message once, {upgrade}pass state_schema=CompactionState "
        "or give the key a DeltaChannel."
    )
    yield from engine.warn_once(request, topic, "costly_checkpoints", message)


def _stored_bytes(messages: Sequence[BaseMessage]) -> int:
    """Estimate the bytes in all checkpoints, where each step stores every message so far."""
    total = size = 0
    for message in messages:
        size += _BYTES_AROUND_A_MESSAGE + len(str(message.content))
        total += size
    return total
