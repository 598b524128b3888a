"""Render a message as text for a person, with everything in it that a model could read."""

from langchain_core.messages import BaseMessage

from lg_compact.core.history.messages import (
    Block,
    attachment_in,
    block_text,
    blocks_of,
    calls_of,
    encodable,
    is_media,
    reasoning_of,
    to_json,
)
from lg_compact.recall.documents import UnreadableAttachmentError, extract_text


def readable(message: BaseMessage) -> str:
    """Return the message's reasoning, then its text and attachments in their own order, then its tool calls."""
    reasoning = reasoning_of(message)
    parts = [f"[reasoning]\n{reasoning}\n[end of reasoning]"] if reasoning else []
    parts += map(_readable_block, blocks_of(message))
    parts += [f"{call['name']}({to_json(call['args'])})" for call in calls_of(message)]
    return encodable("\n".join(filter(None, parts)))


def _readable_block(block: Block) -> str:
    """Return a block's text. An attachment gives its label, and its text if that can be extracted."""
    if isinstance(block, str) or not is_media(block):
        return block_text(block)
    attachment = attachment_in(block)
    try:
        return f"[{attachment.label}]\n{extract_text(attachment)}\n[end of {attachment.kind}]"
    except UnreadableAttachmentError:  # an image, a sound, or a file that is not in the message
        return f"[{attachment.label}]"
