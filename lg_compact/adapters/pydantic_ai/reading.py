"""Convert Pydantic AI's messages to LangChain messages."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from pydantic_ai.messages import (
    BinaryContent,
    CachePoint,
    CompactionPart,
    FilePart,
    FileUrl,
    ModelMessage,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    NativeToolCallPart,
    NativeToolReturnPart,
    RetryFeedbackPart,
    TextContent,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UploadedFile,
    UserContent,
    UserPromptPart,
)

from lg_compact.adapters.conversation import build_ai_message, parse_arguments, text_block
from lg_compact.adapters.pydantic_ai.standing import AGENT_CHANGE_KINDS
from lg_compact.core.history.messages import Block, block_text


class Unit(NamedTuple):
    """What becomes one LangChain message: a response, or one part of a request."""

    position: int
    """The index of its message in the history."""
    source: ModelRequestPart | ModelResponse


def split_into_units(history: Sequence[ModelMessage]) -> list[Unit]:
    """Split a history into responses and request parts, leaving out the parts that record a change to the agent."""
    units: list[Unit] = []
    for position, message in enumerate(history):
        if isinstance(message, ModelResponse):
            units.append(Unit(position, message))
        else:
            # Results come first, as they do when the request is sent.
            parts = sorted(message.parts, key=lambda part: not isinstance(part, ToolReturnPart))
            units += [Unit(position, part) for part in parts if part.part_kind not in AGENT_CHANGE_KINDS]
    return units


def to_message(unit: Unit) -> BaseMessage:
    """Convert a unit to a LangChain message."""
    source = unit.source
    if isinstance(source, ModelResponse):
        return response_to_message(source)
    pieces = content_pieces(unit)
    content = pieces[0] if len(pieces) == 1 and isinstance(pieces[0], str) else list(map(_piece_to_block, pieces))
    if isinstance(source, ToolReturnPart):
        status = "success" if source.outcome == "success" else "error"
        return ToolMessage(content, tool_call_id=source.tool_call_id, name=source.tool_name, status=status)
    if isinstance(source, UserPromptPart) or source.part_kind == "speech":
        return HumanMessage(content)
    # Retry feedback and what capabilities add must not pass for the user's request.
    return SystemMessage(content)


def to_v1_message(unit: Unit) -> BaseMessage:
    """Convert a unit as release 0.1 did, to find a ledger that it stored."""
    message = to_message(unit)
    if isinstance(unit.source, ModelResponse):
        message.content = [_to_v1_block(part) for part in unit.source.parts if not isinstance(part, ToolCallPart)]
    return message


def content_pieces(unit: Unit) -> Sequence[UserContent]:
    """Return the text and files of a request's part."""
    part = unit.source
    if isinstance(part, ToolReturnPart):
        return [part.model_response_str(wrap_if_error=False), *part.files]
    if isinstance(part, RetryFeedbackPart):
        return [part.model_response()]
    content = getattr(part, "content", None) or ""
    return [content] if isinstance(content, str | TextContent) else content


def _part_to_block(part: ModelResponsePart) -> Block:
    """Convert a part of a response, other than a tool call, to a LangChain content block."""
    if isinstance(part, ThinkingPart):
        return {"type": "reasoning", "reasoning": part.content, "id": part.id}
    if isinstance(part, FilePart):
        return _piece_to_block(part.content)
    if isinstance(part, NativeToolCallPart):
        return {"type": "server_tool_call", "id": part.tool_call_id, "name": part.tool_name, "args": part.args}
    if isinstance(part, NativeToolReturnPart):
        output = parse_arguments(part.model_response_str())
        return {"type": "server_tool_result", "tool_call_id": part.tool_call_id, "output": output}
    if isinstance(part, CompactionPart):
        held = {"content": part.content} if part.content else {"encrypted_content": part.encrypted_content}
        return {"type": "compaction", **held}
    content = getattr(part, "content", None)
    if part.part_kind in ("text", "speech"):
        return text_block(content or "")
    return {"type": part.part_kind, "content": content}  # an unknown kind, which is kept whole


def _to_v1_block(part: ModelResponsePart) -> Block:
    """Convert a part of a response as release 0.1 did, which made text of a hosted tool's calls and results."""
    if isinstance(part, ThinkingPart | FilePart):
        return _part_to_block(part)
    if isinstance(part, NativeToolCallPart):
        return text_block(f"{part.tool_name}({part.args_as_json_str()})")
    if isinstance(part, NativeToolReturnPart):
        return text_block(part.model_response_str())
    return text_block(getattr(part, "content", None) or "")


def response_to_message(response: ModelResponse) -> AIMessage:
    """Convert a Pydantic AI response to a LangChain message, with its tool calls and token usage."""
    usage = response.usage
    return build_ai_message(
        [_part_to_block(part) for part in response.parts if not isinstance(part, ToolCallPart)],
        [(call.tool_call_id, call.tool_name, call.args) for call in response.tool_calls],
        usage_metadata={name: getattr(usage, name) for name in ("input_tokens", "output_tokens", "total_tokens")},
        response_metadata={"model_provider": response.provider_name},
    )


def _piece_to_block(piece: Any) -> Block:
    """Convert a piece of a prompt or a tool result, such as a text or a file, to a LangChain content block."""
    if isinstance(piece, CachePoint):
        return {"type": "cachePoint"}
    if isinstance(piece, BinaryContent):
        kind = piece.media_type.partition("/")[0]
        kind = kind if kind in ("image", "audio", "video") else "file"
        return {"type": kind, "mime_type": piece.media_type, "base64": piece.base64}
    if isinstance(piece, FileUrl):
        return {"type": piece.kind.removesuffix("-url").replace("document", "file"), "url": piece.url}  # type: ignore[attr-defined]
    if isinstance(piece, UploadedFile):
        return {"type": "file", "file_id": piece.file_id}
    return text_block(piece.content if isinstance(piece, TextContent) else block_text(piece))
