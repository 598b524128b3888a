"""A message's original as one text. Every offset in this package counts characters of that text."""

from collections.abc import Collection, Iterator

from langchain_core.messages import BaseMessage

from lg_compact.core.history.messages import (
    Attachment,
    attachments_of,
    calls_of,
    encodable,
    reasoning_of,
    text_of,
    to_json,
)
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.lines import one_line
from lg_compact.recall.documents import UnreadableAttachmentError, extract_text


def original(transcript: Transcript, position: int) -> str:
    """The message's text, then its documents, its tool calls and its reasoning."""
    return "\n".join(text for _, text in _parts(transcript, position))


def searchable(transcript: Transcript, position: int, skip_tools: Collection[str]) -> Iterator[tuple[int, str]]:
    """The parts of an original with their offsets, except the calls to these tools and their results."""
    if transcript.roles[position] == "tool" and transcript.tool_at(position) in skip_tools:
        return
    offset = 0
    for tool, text in _parts(transcript, position):
        if tool not in skip_tools:
            yield offset, text
        offset += len(text) + 1


def author(transcript: Transcript, position: int) -> str:
    """Who wrote a message, on one line."""
    role = transcript.roles[position]
    return one_line(f"tool {transcript.tool_at(position)}", 70) if role == "tool" else role


def _parts(transcript: Transcript, position: int) -> list[tuple[str | None, str]]:
    """Each part's text, with the tool that it calls."""
    message = transcript.messages[position]
    parts: list[tuple[str | None, str]] = [(None, text_of(message))]
    parts += [(None, text) for text in transcript.derived(position, _documents)]
    parts += [(call["name"], f"{call['name']}({to_json(call['args'])})") for call in calls_of(message)]
    if reasoning := reasoning_of(message):
        parts.append((None, f"[reasoning]\n{reasoning}"))
    return [(tool, text) for tool, text in parts if text]


def _documents(message: BaseMessage) -> list[str]:
    return list(map(_document, attachments_of(message)))


def _document(attachment: Attachment) -> str:
    try:
        return f"[{attachment.label}]\n{extract_text(attachment)}"
    except UnreadableAttachmentError as error:
        return encodable(f"[{attachment.label}: {error}]")
