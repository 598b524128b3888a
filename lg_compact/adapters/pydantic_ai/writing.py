"""The view as Pydantic AI's messages. Whatever the view leaves as it is goes back as the same object."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ModelResponsePart,
    NativeToolCallPart,
    NativeToolReturnPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)

from lg_compact.adapters.conversation import Conversation, Shown
from lg_compact.adapters.pydantic_ai.reading import Unit, pieces_of, response_block
from lg_compact.adapters.pydantic_ai.standing import RECORDS, standing_parts
from lg_compact.core.history.messages import block_text, text_of


def write(
    history: Sequence[ModelMessage], conversation: Conversation[Unit], view: Sequence[BaseMessage]
) -> list[ModelMessage]:
    # By position, then by the identity of the part or response that it stands for.
    kept: dict[int, dict[int, Any]] = {}
    memory: list[ModelMessage] = []
    for shown in conversation.match(view):
        if shown.index is not None:
            position, source = conversation.units[shown.index]
            kept.setdefault(position, {})[id(source)] = _edited(conversation, shown, source) if shown.edited else source
        elif isinstance(shown.message, HumanMessage):  # Pydantic AI mends unpaired calls and results itself
            memory.append(ModelRequest([UserPromptPart(text_of(shown.message))]))

    def written(position: int, *, records: bool) -> ModelMessage:
        message, own = history[position], kept.get(position, {})
        if isinstance(message, ModelResponse):
            response: ModelResponse = own[id(message)]
            return response
        parts = [
            own.get(id(part), part)
            for part in message.parts
            if (records if part.part_kind in RECORDS else id(part) in own)
        ]
        return message if parts == list(message.parts) else replace(message, parts=parts)

    first_reply = next((at for at in kept if isinstance(history[at], ModelResponse)), len(history))
    whole = sum(map(len, kept.values())) == len(conversation.units)
    opening = [written(at, records=whole) for at in (range(first_reply) if whole else kept) if at < first_reply]
    in_view = {key for parts in kept.values() for key in parts}
    if not whole and (standing := [part for part in standing_parts(history[:first_reply]) if id(part) not in in_view]):
        memory.append(ModelRequest(standing))
    return [*opening, *memory, *(written(at, records=True) for at in range(first_reply, len(history)))]


def _edited(conversation: Conversation[Unit], shown: Shown, source: Any) -> object:
    if isinstance(source, ModelResponse):
        return replace(source, parts=list(_response_parts(conversation, shown, source)))
    pieces: list[UserContent] = conversation.content(shown, pieces_of, str)
    content = pieces[0] if len(pieces) == 1 and isinstance(pieces[0], str) else pieces
    if isinstance(source, ToolReturnPart) and source.tool_kind:
        # What is cut no longer has the shape that its kind promises.
        return ToolReturnPart(source.tool_name, content, source.tool_call_id, outcome=source.outcome)
    return UserPromptPart(content) if source.part_kind == "speech" else replace(source, content=content)


def _response_parts(
    conversation: Conversation[Unit], shown: Shown, response: ModelResponse
) -> Iterator[ModelResponsePart]:
    said = [part for part in response.parts if not isinstance(part, ToolCallPart)]
    changes = dict(zip(map(id, said), conversation.changes(shown), strict=True))
    arguments = conversation.cut_arguments(shown)
    # A provider takes its own tools' calls and results back only whole and in pairs.
    native = [id(part) for part in said if isinstance(part, NativeToolCallPart | NativeToolReturnPart)]
    as_text = native if any(changes[key] is not None for key in native) else []
    written = 0
    for part in response.parts:
        text = changes.get(id(part))
        if text == "":
            continue
        written += 1
        if isinstance(part, ToolCallPart):
            yield replace(part, args=arguments[part.tool_call_id]) if part.tool_call_id in arguments else part
        elif text is None:
            yield TextPart(block_text(response_block(part))) if id(part) in as_text else part
        else:
            yield replace(part, content=text, citations=None) if isinstance(part, TextPart) else TextPart(text)
    if not written:
        yield TextPart(text_of(shown.message))
