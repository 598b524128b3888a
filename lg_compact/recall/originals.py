"""Read a message's original as one text. Every offset in this package counts characters of that text."""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from lg_compact.core.history.dates import dates_of
from lg_compact.core.history.messages import (
    Attachment,
    attachments_of,
    calls_of,
    encodable,
    reasoning_of,
    speaker,
    text_of,
    to_json,
)
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.lines import one_line
from lg_compact.recall.documents import UnreadableAttachmentError, extract_text


class _Part(NamedTuple):
    """One part of an original: its text, a document, a tool call or its reasoning."""

    offset: int
    text: str
    call: Mapping[str, Any] | None
    """The tool call that this text spells out, if any."""


class Originals:
    """A transcript's originals by position, each put together once, and how its calls pair with its results."""

    def __init__(self, transcript: Transcript, skip_tools: Collection[str] = ()) -> None:
        self.transcript = transcript
        self._skip_tools = skip_tools
        self._texts: dict[int, str] = {}

    def __getitem__(self, position: int) -> str:
        """Return the full text of the message at `position`, as `recall` shows it."""
        if position not in self._texts:
            self._texts[position] = original(self.transcript, position)
        return self._texts[position]

    @cached_property
    def dates(self) -> list[str]:
        """The latest date stamp at or before each position, or "" where there is none."""
        return dates_of(self.transcript)

    def call_of(self, result: int) -> tuple[int, range]:
        """Return the position of the message with a result's call, and the call's range there, which may be empty."""
        caller = self.transcript.round_start(result)
        return caller, self._call_ranges(caller).get(self._tool_call_id(result), range(0))

    def results_of(self, position: int, part: range) -> list[int]:
        """Return the positions of the results of the calls in this part of an original."""
        shown = {
            key
            for key, call in self._call_ranges(position).items()
            if call.start < part.stop and part.start < call.stop
        }
        results, roles = [], self.transcript.roles
        for later in range(position + 1, len(roles)):
            if not shown or roles[later] != "tool":
                break
            if self._tool_call_id(later) in shown:
                results.append(later)
        return results

    def _call_ranges(self, position: int) -> dict[str | None, range]:
        """Map the id of each call in a message to its characters in the original."""
        return {
            call["id"]: range(offset, offset + len(text))
            for offset, text, call in _parts_of_original(self.transcript, position)
            if call and call["name"] not in self._skip_tools
        }

    def _tool_call_id(self, position: int) -> str | None:
        return getattr(self.transcript.messages[position], "tool_call_id", None)


def original(transcript: Transcript, position: int) -> str:
    """Return a message's full text as `recall` shows it: its text, documents, tool calls and reasoning."""
    return "\n".join(part.text for part in _parts_of_original(transcript, position))


def searchable(transcript: Transcript, position: int, skip_tools: Collection[str]) -> Iterator[tuple[int, str]]:
    """Yield the parts of an original with their offsets, except the calls to these tools and their results."""
    if transcript.roles[position] == "tool" and transcript.tool_at(position) in skip_tools:
        return
    for offset, text, call in _parts_of_original(transcript, position):
        if call is None or call["name"] not in skip_tools:
            yield offset, text


def author(transcript: Transcript, position: int) -> str:
    """Return who wrote a message, on one line: its role, and its speaker's or its tool's name."""
    name = speaker(transcript.messages[position])
    return one_line(f"tool {transcript.tool_at(position)}" if name == "tool" else name, 70)


def written_by(transcript: Transcript, who: str, positions: range) -> list[int]:
    """Return the positions of the messages by a role, a named speaker or a tool. A tool's include the calls to it.

    `who` may hold several names, in any case, separated by `|`.
    """

    def author_names(position: int) -> set[str]:
        """Return the names that select a message, in lower case: its role, its speaker and the tools that it calls."""
        message, label = transcript.messages[position], author(transcript, position)
        role, _, rest = label.partition(" ")
        tools = [call["name"] or "" for call in calls_of(message)]
        return {name.casefold() for name in (label, role.rstrip(","), rest, message.name or "", *tools)}

    wanted = {name.strip().casefold() for name in who.split("|")} - {""}
    return [position for position in positions if wanted & author_names(position)]


def _parts_of_original(transcript: Transcript, position: int) -> Iterator[_Part]:
    """Yield a message's non-empty text, documents, tool calls and reasoning, each with its offset in the original."""
    message = transcript.messages[position]
    texts: list[tuple[str, Mapping[str, Any] | None]] = [(text_of(message), None)]
    texts += [(text, None) for text in transcript.derived(position, _attachment_texts)]
    texts += [(f"{call['name']}({to_json(call['args'])})", call) for call in calls_of(message)]
    reasoning = reasoning_of(message)
    if reasoning:
        texts.append((f"[reasoning]\n{reasoning}", None))
    offset = 0
    for text, call in texts:
        if text:
            yield _Part(offset, text, call)
            offset += len(text) + 1


def _attachment_texts(message: BaseMessage) -> list[str]:
    return list(map(_attachment_text, attachments_of(message)))


def _attachment_text(attachment: Attachment) -> str:
    """Return an attachment's label, followed by its text or by the reason that it cannot be read."""
    if attachment.kind == "image":
        return encodable(f"[{attachment.label}]")
    try:
        return f"[{attachment.label}]\n{extract_text(attachment)}"
    except UnreadableAttachmentError as error:
        return encodable(f"[{attachment.label}: {error}]")
