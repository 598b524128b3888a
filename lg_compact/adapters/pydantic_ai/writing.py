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

from lg_compact.adapters.conversation import Conversation, Shown
from lg_compact.adapters.pydantic_ai.reading import Unit, pieces_of
from lg_compact.adapters.pydantic_ai.standing import RECORDS, standing_parts
from lg_compact.core.history.messages import blocks_of, is_provider_compaction, text_of
from lg_compact.core.view import MEMORY_ID

_Kept = dict[int, dict[int, Any]]
"""What is sent: by its message's position, then by the identity of the part or response that it stands for."""


def write(
    history: Sequence[ModelMessage], conversation: Conversation[Unit], view: Sequence[BaseMessage]
) -> list[ModelMessage]:
    shown = list(conversation.match(view))
    indexes = [each.index for each in shown if each.index is not None]
    # Memory is the only added message that is sent. Pydantic AI repairs unpaired calls and results itself.
    memory = [text_of(message) for message in view if message.id == MEMORY_ID]
    if not memory and sorted(indexes) == list(range(len(conversation.units))):
        kept = _kept(conversation, shown)
        return [_written(history, kept, at, records=True) for at in range(len(history))]

    split = _end_of_provider_compaction(view)
    lead, kept = _kept(conversation, shown[:split]), _kept(conversation, shown[split:])
    first_reply = next((at for at in kept if isinstance(history[at], ModelResponse)), len(history))
    messages = [_written(history, lead, at, records=False) for at in lead]
    messages += [_written(history, kept, at, records=False) for at in kept if at < first_reply]
    messages += [ModelRequest([UserPromptPart(text)]) for text in memory]
    in_view = {key for parts in (*lead.values(), *kept.values()) for key in parts}
    standing = [part for part in standing_parts(history[:first_reply]) if id(part) not in in_view]
    if standing:
        messages.append(ModelRequest(standing))
    return messages + [_written(history, kept, at, records=True) for at in range(first_reply, len(history))]


def _end_of_provider_compaction(view: Sequence[BaseMessage]) -> int:
    """Return the index at which memory goes: after the round of the provider's last compaction, or else 0."""
    holders = [at for at, message in enumerate(view) if any(map(is_provider_compaction, blocks_of(message)))]
    if not holders:
        return 0
    later = range(holders[-1] + 1, len(view))
    return next((at for at in later if isinstance(view[at], HumanMessage)), len(view))


def _kept(conversation: Conversation[Unit], view: Sequence[Shown]) -> _Kept:
    kept: _Kept = {}
    for shown in view:
        if shown.index is not None:
            position, source = conversation.units[shown.index]
            kept.setdefault(position, {})[id(source)] = _edited(conversation, shown, source) if shown.edited else source
    return kept


def _written(history: Sequence[ModelMessage], kept: _Kept, position: int, *, records: bool) -> ModelMessage:
    """Return one message with only its kept parts. With `records`, its records of changes to the agent stay too."""
    message, own = history[position], kept.get(position, {})
    if isinstance(message, ModelResponse):
        response: ModelResponse = own[id(message)]
        return response
    sent = (part for part in message.parts if id(part) in own or (records and part.part_kind in RECORDS))
    parts = [own.get(id(part), part) for part in sent]
    return message if parts == list(message.parts) else replace(message, parts=parts)


def _edited(conversation: Conversation[Unit], shown: Shown, source: Any) -> object:
    """Return a part or response with the view's cuts applied."""
    if isinstance(source, ModelResponse):
        return replace(source, parts=_response_parts(conversation, shown, source))
    pieces: list[UserContent] = conversation.content(shown, pieces_of, str)
    content = pieces[0] if len(pieces) == 1 and isinstance(pieces[0], str) else pieces
    if isinstance(source, ToolReturnPart) and source.tool_kind:
        # A cut result no longer has the shape that its `tool_kind` requires.
        return ToolReturnPart(source.tool_name, content, source.tool_call_id, outcome=source.outcome)
    return UserPromptPart(content) if source.part_kind == "speech" else replace(source, content=content)


def _response_parts(conversation: Conversation[Unit], shown: Shown, response: ModelResponse) -> list[ModelResponsePart]:
    said = [part for part in response.parts if not isinstance(part, ToolCallPart)]
    changes = dict(zip(map(id, said), conversation.changes(shown), strict=True))
    arguments = conversation.arguments(shown)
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
    if any(changes[id(part)] and isinstance(part, NativeToolCallPart) for part in said):
        # A provider checks each citation, and each id, against the results that have now left.
        parts = [TextPart(part.content) if isinstance(part, TextPart) else part for part in parts]
    return parts or [TextPart(text_of(shown.message))]
