"""Reads a message as text, whichever provider shaped its content.

A block is text, reasoning, a tool call, media, or the provider's own: a server tool's call or result, a compaction
block, and every kind that is not known here. Of the provider's own, a reader gets the part that is not ciphertext.
"""

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from mimetypes import guess_type
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage

from lg_compact.core.history.sealed import unsealed

Block = str | dict[str, Any]

# A block with no type is a tool's own data, like Bedrock's `json`.
_TEXT_TYPES = frozenset({"text", "input_text", "output_text", "json", ""})
_REASONING_TYPES = frozenset({"thinking", "redacted_thinking", "reasoning", "reasoning_content"})
# Providers repeat each tool call as a content block; `tool_calls` already has it.
_CALL_TYPES = frozenset({"tool_use", "tool_call", "function_call", "invalid_tool_call", "cachePoint"})
_MEDIA_KINDS = {
    **dict.fromkeys(("image", "image_url", "input_image", "image_generation_call", "computer_call_output"), "image"),
    **dict.fromkeys(("audio", "input_audio"), "audio"),
    **dict.fromkeys(("file", "input_file", "document", "text-plain", "media"), "file"),
    "video": "video",
}
_BEDROCK_KEYS = ("image", "document", "video", "audio", "cachePoint")
_INLINE_THINKING = re.compile(r"\s*<think>.*?</think>\s*", re.DOTALL)
_ASKS_THE_USER = re.compile(r"ask_?(?:user|human)(?:_?question)?|human(?:_assistance|_input)?", re.IGNORECASE)
_CHARSET = re.compile(r"""(?i);\s*charset=["']?([\w.:-]+)""")
_DATA_URL = re.compile(r"data:([^;,]*)[^,]{0,200};base64,")


@dataclass(frozen=True)
class Attachment:
    """An image, sound, video or file in a message. One given by URL or provider id has no content here."""

    kind: str
    mime_type: str = ""
    name: str = ""
    base64: str = ""
    text: str = ""
    charset: str = ""
    """The encoding that its MIME type or data URL declares."""

    @property
    def label(self) -> str:
        """A short name for the attachment, such as `image chart.png`."""
        return " ".join(filter(None, (self.kind, self.name or self.mime_type)))


def role_of(message: BaseMessage) -> str:
    """Return `user`, `assistant`, `tool` or `system`. A message of any other kind counts as `system`."""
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
    """Return who wrote the message, as quotations name them: the role, and the name if there is one."""
    if is_user_answer(message):
        return f"user, asked by {message.name or 'a tool'}"
    return f"{role_of(message)} {message.name}" if message.name else role_of(message)


def is_user_answer(message: BaseMessage) -> bool:
    """Tell whether a tool result holds the user's own answer or refusal, given at an interrupt.

    Only the metadata and the tool's name count, because a tool controls its text.
    """
    if not isinstance(message, ToolMessage):
        return False
    if message.additional_kwargs.get("lc_source") == "hitl_interrupt_decision":
        return True
    return message.status != "error" and _ASKS_THE_USER.fullmatch(message.name or "") is not None


def blocks_of(message: BaseMessage) -> list[Block]:
    """Return a message's content as a list of blocks, even if it is one string."""
    if not isinstance(message.content, str):
        return list(message.content)
    if is_screenshot(message):
        return [{"type": "input_image", "image_url": message.content}]
    return [message.content]


def unwrapped(block: Block) -> dict[str, Any]:
    """Return a block as a dict, without the `non_standard` wrapper that LangChain puts around unknown kinds."""
    if isinstance(block, str):
        return {"type": "text", "text": block}
    value = block.get("value")
    return value if block.get("type") == "non_standard" and isinstance(value, dict) else block


def _block_type(block: Block) -> str:
    """Return a content block's type, or "" if it has none."""
    fields = unwrapped(block)
    if fields.get("type"):
        return str(fields["type"])
    # Bedrock's own blocks have no `type`, but one key that names it.
    return next((key for key in _BEDROCK_KEYS if isinstance(fields.get(key), dict)), "")


def is_text(block: Block) -> bool:
    """Tell whether the block is text, which may be cut."""
    return _block_type(block) in _TEXT_TYPES or is_custom_output(block)


def is_custom_output(block: Block) -> bool:
    """Tell whether this is a tool's text in the wrapper that OpenAI's custom tools need."""
    return _block_type(block) == "custom_tool_call_output" and isinstance(unwrapped(block).get("output"), str)


def is_reasoning(block: Block) -> bool:
    return _block_type(block) in _REASONING_TYPES


def is_call(block: Block) -> bool:
    """Tell whether a block repeats a tool call that `tool_calls` already lists, or is a Bedrock cache point."""
    return _block_type(block) in _CALL_TYPES


def is_media(block: Block) -> bool:
    return _block_type(block) in _MEDIA_KINDS


def is_provider_block(block: Block) -> bool:
    """Tell whether the block is one of the provider's own, which goes back to it whole or not at all."""
    if is_media(block):
        # In standard content, only its id tells an image that OpenAI generated from any other.
        return _block_type(block) == "image_generation_call" or str(unwrapped(block).get("id")).startswith("ig_")
    return not (is_text(block) or is_reasoning(block) or is_call(block))


def is_provider_compaction(block: Block) -> bool:
    """Tell whether this is Anthropic's or OpenAI's compaction block, which replaces all that came before it.

    Anthropic sends an empty one when it made no summary, and then ignores it.
    """
    if _block_type(block) != "compaction":
        return False
    fields = unwrapped(block)
    return bool(fields["content"] if "content" in fields else fields.get("encrypted_content"))


def is_screenshot(message: BaseMessage) -> bool:
    """Tell whether this answers OpenAI's computer tool, which takes an image and nothing else."""
    if message.additional_kwargs.get("type") == "computer_call_output":
        return True
    return not isinstance(message.content, str) and "computer_call_output" in map(_block_type, message.content)


def provider_call_ids(message: BaseMessage) -> list[str]:
    """Return the ids of calls of the provider's own kinds, such as computer use, which `tool_calls` may not list."""
    if not isinstance(message, AIMessage) or (isinstance(message.content, str) and not message.additional_kwargs):
        return []
    # langchain-openai's first output version keeps them beside the content.
    blocks = [*blocks_of(message), *message.additional_kwargs.get("tool_outputs", ())]
    ids = [unwrapped(block).get("call_id") for block in blocks if isinstance(block, dict) and is_provider_block(block)]
    return [call_id for call_id in ids if isinstance(call_id, str)]


def block_text(block: Block) -> str:
    """Return a block's readable text. For a provider's own block that is its JSON, without ciphertext.

    Reasoning, tool calls and media give "".
    """
    if isinstance(block, str):
        return block
    kind, fields = _block_type(block), unwrapped(block)
    if is_reasoning(block) or is_call(block) or is_media(block) or kind == "custom_tool_call":
        return ""
    text = fields.get({"custom_tool_call_output": "output", "compaction": "content"}.get(kind, "text"))
    if isinstance(text, str):
        return text
    return to_json(fields.get("json", fields) if is_text(block) else unsealed(fields)[0])


def text_of(message: BaseMessage) -> str:
    """Return the message's text, without reasoning, tool calls, media or ciphertext."""
    return "\n".join(filter(None, map(block_text, blocks_of(message))))


def sealed_tokens(message: BaseMessage) -> int:
    """Estimate the tokens in the parts of a provider's own blocks that `text_of` leaves out."""
    blocks = (block for block in blocks_of(message) if is_provider_block(block) and not is_media(block))
    # A readable summary is what the model gets. The ciphertext beside it is only metadata.
    opaque = (
        fields for fields in map(unwrapped, blocks) if not (is_provider_compaction(fields) and "content" in fields)
    )
    return sum(unsealed(fields)[1] for fields in opaque)


def reasoning_of(message: BaseMessage) -> str:
    """Return the readable reasoning in a message, wherever its provider put it, or ""."""
    parts = [message.additional_kwargs.get("reasoning_content")]
    for block in blocks_of(message):
        if isinstance(block, dict) and is_reasoning(block):
            found = block.get("thinking") or block.get("reasoning") or block.get("reasoning_content")
            parts.append(found.get("text") if isinstance(found, dict) else found)
    return "\n".join(part for part in parts if isinstance(part, str) and part)


def without_inline_thinking(message: BaseMessage) -> BaseMessage:
    """Return a reply without a leading `<think>` element, in which some servers leave the reasoning."""
    text = message.content
    if not isinstance(message, AIMessage) or not isinstance(text, str):
        return message
    thinking = _INLINE_THINKING.match(text)
    return message.model_copy(update={"content": text[thinking.end() :]}) if thinking else message


def calls_of(message: BaseMessage) -> list[Mapping[str, Any]]:
    """Return every tool call that a provider expects an answer to, those with unparsable arguments too."""
    return [*message.tool_calls, *message.invalid_tool_calls] if isinstance(message, AIMessage) else []


def tool_behind(result: BaseMessage, calls: Iterable[Mapping[str, Any]]) -> str:
    """Return the name of the tool that gave a result: from the result, else from its call in `calls`, else ""."""
    call_id = getattr(result, "tool_call_id", None)
    return result.name or next((call["name"] or "" for call in calls if call["id"] == call_id), "")


def attachments_of(message: BaseMessage) -> list[Attachment]:
    return [attachment_in(block) for block in blocks_of(message) if isinstance(block, dict) and is_media(block)]


def attachment_in(block: dict[str, Any]) -> Attachment:
    """Read a media block in LangChain's, OpenAI's, Anthropic's, Gemini's or Bedrock's shape."""
    block = unwrapped(block)
    if not block.get("type"):
        block = _normalize_bedrock_block(block)
    elif block["type"] == "computer_call_output":
        block = {**block.get("output", {}), "type": "image"}
    elif block["type"] == "image_generation_call":
        mime_type = f"image/{block.get('output_format') or 'png'}"
        block = {"type": "image", "base64": block.get("result"), "mime_type": mime_type}
    inner = block.get("source") or block.get(block["type"]) or {}
    fields = {**block.get("extras", {}), **block, **(inner if isinstance(inner, dict) else {"url": inner})}

    def first(*keys: str) -> str:
        """Return the first non-empty string under these keys of the block, or ""."""
        return next((value for value in map(fields.get, keys) if isinstance(value, str) and value), "")

    mime_type = first("mime_type", "media_type")
    payload = first("base64", "data", "file_data", "url", "image_url")
    kind, name = _MEDIA_KINDS[block["type"]], first("filename", "title", "name")
    if fields["type"] == "text" or first("text"):
        return Attachment(kind, mime_type or "text/plain", name, text=first("text") or payload)
    header = _DATA_URL.match(payload)
    declared = _CHARSET.search(header[0] if header else mime_type)
    charset = declared[1] if declared else ""
    if header:
        return Attachment(kind, header[1], name, payload[header.end() :], charset=charset)
    if first("base64", "data", "file_data"):
        return Attachment(kind, mime_type, name, payload, charset=charset)
    return Attachment(kind, mime_type, name or payload[:200] or first("file_id", "id"))


def _normalize_bedrock_block(block: dict[str, Any]) -> dict[str, Any]:
    """Convert one of Bedrock's media blocks to the flat shape that `attachment_in` reads."""
    kind = _block_type(block)
    media = block[kind]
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
    """Render a message as text, with a mark for each attachment, and its tool calls. Reasoning is left out."""
    text = text_of(message)
    marks = [f"[{attachment.label}]" for attachment in attachments_of(message)]
    calls = [f"{call['name']}({to_json(call['args'])})" for call in calls_of(message)]
    return "\n".join(filter(None, (text, *marks, *calls)))


def to_json(value: object) -> str:
    """Serialize a value as JSON, with non-ASCII text as it is and unknown objects as their `str`."""
    return json.dumps(value, ensure_ascii=False, default=str)


def encodable(text: str) -> str:
    """Return the text with lone surrogates replaced, since no HTTP client, tokenizer or database accepts them."""
    return text if text.isascii() else text.encode(errors="replace").decode()
