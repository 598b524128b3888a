"""Reading a message as text, whichever provider shaped its content."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from mimetypes import guess_type
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage

Block = str | dict[str, Any]

_REASONING_TYPES = frozenset({"thinking", "redacted_thinking", "reasoning", "reasoning_content"})
# Providers repeat each tool call as a content block; `tool_calls` already has it.
_CALL_TYPES = frozenset({"tool_use", "tool_call", "function_call", "invalid_tool_call", "cachePoint"})
_MEDIA_KINDS = {
    **dict.fromkeys(("image", "image_url", "input_image"), "image"),
    **dict.fromkeys(("audio", "input_audio"), "audio"),
    **dict.fromkeys(("file", "input_file", "document", "text-plain", "media"), "file"),
    "video": "video",
}
_BEDROCK_KEYS = ("image", "document", "video", "audio", "cachePoint")
_INLINE_THINKING = re.compile(r"\s*<think>.*?</think>\s*", re.DOTALL)
_DATA_URL = re.compile(r"data:([^;,]*)[^,]{0,200};base64,")


@dataclass(frozen=True)
class Attachment:
    """An image, sound, video or file in a message. One given by URL or provider id has no content here."""

    kind: str
    mime_type: str = ""
    name: str = ""
    base64: str = ""
    text: str = ""

    @property
    def label(self) -> str:
        return " ".join(filter(None, (self.kind, self.name or self.mime_type)))


def role_of(message: BaseMessage) -> str:
    """One of `user`, `assistant`, `tool` and `system`."""
    if isinstance(message, AIMessage):
        return "assistant"
    if isinstance(message, ToolMessage):
        return "tool"
    if isinstance(message, HumanMessage):
        return "user"
    if isinstance(message, SystemMessage):
        return "system"
    if isinstance(message, ChatMessage) and message.role in ("user", "assistant"):
        return message.role
    return "system"


def speaker(message: BaseMessage) -> str:
    """Who wrote the message, as quotations name them."""
    return f"tool {message.name}" if isinstance(message, ToolMessage) and message.name else role_of(message)


def blocks_of(message: BaseMessage) -> list[Block]:
    return [message.content] if isinstance(message.content, str) else list(message.content)


def _type_of(block: Block) -> object:
    """Bedrock's own blocks have no `type`, but one key that names it."""
    if isinstance(block, str):
        return "text"
    return block.get("type") or next((key for key in _BEDROCK_KEYS if isinstance(block.get(key), dict)), None)


def is_reasoning(block: Block) -> bool:
    return _type_of(block) in _REASONING_TYPES


def is_call(block: Block) -> bool:
    return _type_of(block) in _CALL_TYPES


def is_media(block: Block) -> bool:
    return _type_of(block) in _MEDIA_KINDS


def block_text(block: Block) -> str:
    """What the model reads of a block. Unknown kinds, such as a server tool's result, read as their JSON."""
    if isinstance(block, str):
        return block
    if is_reasoning(block) or is_call(block) or is_media(block):
        return ""
    text = block.get("text")
    return text if isinstance(text, str) else to_json(block.get("json", block))


def text_of(message: BaseMessage) -> str:
    """The message's text, without reasoning, tool calls or media."""
    if isinstance(message.content, str):
        return message.content
    return "\n".join(filter(None, map(block_text, message.content)))


def reasoning_of(message: BaseMessage) -> str:
    parts = [message.additional_kwargs.get("reasoning_content")]
    for block in blocks_of(message):
        if isinstance(block, dict) and is_reasoning(block):
            found = block.get("thinking") or block.get("reasoning") or block.get("reasoning_content")
            parts.append(found.get("text") if isinstance(found, dict) else found)
    return "\n".join(part for part in parts if isinstance(part, str) and part)


def without_inline_thinking(message: BaseMessage) -> BaseMessage:
    """Some servers leave a model's reasoning in its text, between tags."""
    text = message.content
    if isinstance(message, AIMessage) and isinstance(text, str) and (thinking := _INLINE_THINKING.match(text)):
        return message.model_copy(update={"content": text[thinking.end() :]})
    return message


def calls_of(message: BaseMessage) -> list[Mapping[str, Any]]:
    """Every tool call that a provider expects an answer to, those with unparsable arguments too."""
    return [*message.tool_calls, *message.invalid_tool_calls] if isinstance(message, AIMessage) else []


def tool_behind(result: BaseMessage, calls: Iterable[Mapping[str, Any]]) -> str:
    """The name of the tool that gave a result, which often only the call has."""
    call_id = getattr(result, "tool_call_id", None)
    return result.name or next((call["name"] or "" for call in calls if call["id"] == call_id), "")


def attachments_of(message: BaseMessage) -> list[Attachment]:
    if isinstance(message.content, str):
        return []
    return [attachment_in(block) for block in message.content if isinstance(block, dict) and is_media(block)]


def attachment_in(block: dict[str, Any]) -> Attachment:
    """Read a media block in LangChain's, OpenAI's, Anthropic's, Gemini's or Bedrock's shape."""
    if not block.get("type"):
        block = _from_bedrock(block)
    inner = block.get("source") or block.get(block["type"]) or {}
    fields = {**block.get("extras", {}), **block, **(inner if isinstance(inner, dict) else {"url": inner})}

    def first(*keys: str) -> str:
        return next((value for key in keys if isinstance(value := fields.get(key), str) and value), "")

    mime_type = first("mime_type", "media_type")
    payload = first("base64", "data", "file_data", "url", "image_url")
    kind, name = _MEDIA_KINDS[block["type"]], first("filename", "title", "name")
    if fields["type"] == "text" or first("text"):
        return Attachment(kind, mime_type or "text/plain", name, text=first("text") or payload)
    if header := _DATA_URL.match(payload):
        return Attachment(kind, header[1], name, payload[header.end() :])
    if first("base64", "data", "file_data"):
        return Attachment(kind, mime_type, name, payload)
    return Attachment(kind, mime_type, name or payload[:200] or first("file_id", "id"))


def _from_bedrock(block: dict[str, Any]) -> dict[str, Any]:
    kind = _type_of(block)
    media = block[str(kind)]
    source, family = media.get("source") or {}, "application" if kind == "document" else kind
    content = source.get("bytes")
    return {
        "type": kind,
        "name": media.get("name"),
        "mime_type": guess_type(f"file.{media.get('format')}")[0] or f"{family}/{media.get('format')}",
        "base64": b64encode(content).decode() if isinstance(content, bytes) else content,
        "text": source.get("text"),
        "url": source.get("s3Location", {}).get("uri"),
    }


def plain(message: BaseMessage) -> str:
    """The message for a reader: its text, a mark for each attachment, and its tool calls. No reasoning."""
    text = text_of(message)
    marks = [f"[{attachment.label}]" for attachment in attachments_of(message)]
    calls = [f"{call['name']}({to_json(call['args'])})" for call in calls_of(message)]
    return "\n".join(filter(None, (text, *marks, *calls)))


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def encodable(text: str) -> str:
    """The text with lone surrogates replaced, since no HTTP client, tokenizer or database accepts them."""
    return text if text.isascii() else text.encode(errors="replace").decode()
