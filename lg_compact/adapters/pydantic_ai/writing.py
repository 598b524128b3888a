"""Convert the view back to Pydantic AI's messages. Unchanged messages are returned as the same objects."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ModelResponsePart,
    NativeToolCallPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)

from lg_compact.adapters.conversation import Conversation, ViewEntry
from lg_compact.adapters.pydantic_ai.reading import Unit, content_pieces
from lg_compact.adapters.pydantic_ai.standing import AGENT_CHANGE_KINDS, standing_parts
from lg_compact.core.history.messages import blocks_of, is_provider_compaction, text_of
from lg_compact.core.view import MEMORY_ID

_PartsToSend = dict[int, dict[int, Any]]
"""The parts and responses to send, by their message's position in the history and then by the original's `id()`."""


def to_sdk_messages(
    history: Sequence[ModelMessage], conversation: Conversation[Unit], view: Sequence[BaseMessage]
) -> list[ModelMessage]:
    """Return the view as Pydantic AI messages, with the instruction and tool changes of the messages that it hides."""
    entries = list(conversation.match_view(view))
    indexes = [entry.index for entry in entries if entry.index is not None]
    # Memory is the only added message that is sent. Pydantic AI repairs unpaired calls and results itself.
    memory = [text_of(message) for message in view if message.id == MEMORY_ID]
    if not memory and sorted(indexes) == list(range(len(conversation.units))):
        kept = _parts_to_send(conversation, entries)
        return [_rebuild_message(history, kept, at, with_agent_changes=True) for at in range(len(history))]

    split = _memory_position(view)
    lead, kept = _parts_to_send(conversation, entries[:split]), _parts_to_send(conversation, entries[split:])
    first_reply = next((at for at in kept if isinstance(history[at], ModelResponse)), len(history))
    messages = [_rebuild_message(history, lead, at, with_agent_changes=False) for at in lead]
    messages += [_rebuild_message(history, kept, at, with_agent_changes=False) for at in kept if at < first_reply]
    messages += [ModelRequest([UserPromptPart(text)]) for text in memory]
    in_view = {key for parts in (*lead.values(), *kept.values()) for key in parts}
    standing = [part for part in standing_parts(history[:first_reply]) if id(part) not in in_view]
    if standing:
        messages.append(ModelRequest(standing))
    messages += [
        _rebuild_message(history, kept, at, with_agent_changes=True) for at in range(first_reply, len(history))
    ]
    return messages


def _memory_position(view: Sequence[BaseMessage]) -> int:
    """Return the index at which memory goes: after the round of the provider's last compaction, or else 0."""
    holders = [at for at, message in enumerate(view) if any(map(is_provider_compaction, blocks_of(message)))]
    if not holders:
        return 0
    later = range(holders[-1] + 1, len(view))
    return next((at for at in later if isinstance(view[at], HumanMessage)), len(view))


def _parts_to_send(conversation: Conversation[Unit], entries: Sequence[ViewEntry]) -> _PartsToSend:
    """Return the original part or response of each entry, with the view's cuts applied."""
    kept: _PartsToSend = {}
    for entry in entries:
        if entry.index is None:
            continue
        position, source = conversation.units[entry.index]
        sent = _apply_edits(conversation, entry, source) if entry.edited else source
        kept.setdefault(position, {})[id(source)] = sent
    return kept


def _rebuild_message(
    history: Sequence[ModelMessage], kept: _PartsToSend, position: int, *, with_agent_changes: bool
) -> ModelMessage:
    """Return the message at `position` with only its parts in `kept`, and optionally those that change the agent.

    A response is taken whole from `kept`, and must be there.
    """
    message, kept_parts = history[position], kept.get(position, {})
    if isinstance(message, ModelResponse):
        response: ModelResponse = kept_parts[id(message)]
        return response
    sent = (
        part
        for part in message.parts
        if id(part) in kept_parts or (with_agent_changes and part.part_kind in AGENT_CHANGE_KINDS)
    )
    parts = [kept_parts.get(id(part), part) for part in sent]
    return message if parts == list(message.parts) else replace(message, parts=parts)


def _apply_edits(conversation: Conversation[Unit], entry: ViewEntry, source: Any) -> object:
    """Return a part or response with the view's cuts applied."""
    if isinstance(source, ModelResponse):
        return replace(source, parts=_edited_response_parts(conversation, entry, source))
    pieces: list[UserContent] = conversation.edited_content(entry, content_pieces, str)
    content = pieces[0] if len(pieces) == 1 and isinstance(pieces[0], str) else pieces
    if isinstance(source, ToolReturnPart) and source.tool_kind:
        # A cut result no longer has the shape that its `tool_kind` requires.
        return ToolReturnPart(source.tool_name, content, source.tool_call_id, outcome=source.outcome)
    return UserPromptPart(content) if source.part_kind == "speech" else replace(source, content=content)


def _edited_response_parts(
    conversation: Conversation[Unit], entry: ViewEntry, response: ModelResponse
) -> list[ModelResponsePart]:
    """Return a response's parts with the view's cuts applied to their text and their calls' arguments."""
    other_parts = [part for part in response.parts if not isinstance(part, ToolCallPart)]
    changes = dict(zip(map(id, other_parts), conversation.block_edits(entry), strict=True))
    arguments = conversation.argument_edits(entry)
    parts: list[ModelResponsePart] = []
    for part in response.parts:
        if isinstance(part, ToolCallPart):
            if part.tool_call_id in arguments:
                cut = arguments[part.tool_call_id]
                parts.append(part if cut is None else replace(part, args=cut))
            continue
        text = changes[id(part)]
        if text is None:
            parts.append(part)
        elif text:
            parts.append(replace(part, content=text, citations=None) if isinstance(part, TextPart) else TextPart(text))
    if any(changes[id(part)] and isinstance(part, NativeToolCallPart) for part in other_parts):
        # A provider checks each citation, and each id, against the hosted tool's results, which were removed.
        parts = [TextPart(part.content) if isinstance(part, TextPart) else part for part in parts]
    return parts or [TextPart(text_of(entry.message))]
