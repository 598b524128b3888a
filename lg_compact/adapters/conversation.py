"""Map between an SDK's history and the LangChain messages that the engine works on.

An adapter splits the history into *units*, one for each message. It builds its request from the units themselves, so
fields that the conversion leaves out are never lost.
"""

import json
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from lg_compact.core.history.messages import (
    Block,
    block_text,
    blocks_of,
    calls_of,
    is_provider_block,
    is_reasoning,
    is_text,
)

Unit = TypeVar("Unit")
Piece = TypeVar("Piece")


@dataclass(frozen=True)
class ViewEntry:
    """One message of the view, with the unit that it came from."""

    message: BaseMessage
    index: int | None
    """The index of its unit, or None for a message that the engine added."""
    edited: bool
    """Whether its content or tool calls differ from the original's."""


@dataclass(frozen=True)
class Conversation(Generic[Unit]):
    """An SDK's history as units, with the LangChain message for each."""

    units: Sequence[Unit] = ()
    messages: Sequence[BaseMessage] = ()

    def with_units(self, units: Sequence[Unit], convert: Callable[[Unit], BaseMessage]) -> Self:
        """Return the conversation for these units, converting only those that are new or changed."""
        same = 0
        for old, new in zip(self.units, units, strict=False):
            if old != new:
                break
            same += 1
        # Each message takes its unit's index for an id, which is how `match_view` finds it in the view.
        added = [convert(units[index]).model_copy(update={"id": str(index)}) for index in range(same, len(units))]
        return type(self)(units, [*self.messages[:same], *added])

    def match_view(self, view: Sequence[BaseMessage]) -> Iterator[ViewEntry]:
        """Yield each message of the view with the index of its unit, and whether compaction edited it."""
        for message in view:
            if not (message.id or "").isdecimal():
                yield ViewEntry(message, None, edited=True)
                continue
            index = int(str(message.id))
            original = self.messages[index]
            edited = message.content != original.content or calls_of(message) != calls_of(original)
            yield ViewEntry(message, index, edited)

    def edited_content(
        self, entry: ViewEntry, content_pieces: Callable[[Unit], Sequence[Piece]], text_piece: Callable[[str], Piece]
    ) -> list[Piece]:
        """Return an edited prompt or result as the SDK's pieces, reusing the original for each unchanged block.

        `content_pieces` gives one piece for each block of a unit's message. `text_piece` makes a piece of new text.
        """
        first = last = entry.index or 0
        # The view may join a run of user messages into the last of them.
        while first and all(isinstance(message, HumanMessage) for message in self.messages[first - 1 : first + 1]):
            first -= 1
        originals = [
            pair
            for index in range(first, last + 1)
            for pair in zip(blocks_of(self.messages[index]), content_pieces(self.units[index]), strict=False)
        ]
        return [
            next((piece for original, piece in originals if original == block), None) or text_piece(block_text(block))
            for block in blocks_of(entry.message)
        ]

    def block_edits(self, entry: ViewEntry) -> list[str | None]:
        """Return, for each block of an edited reply, None if it is unchanged, its new text, or "" if it is gone."""
        remaining = deque(blocks_of(entry.message))
        changes: list[str | None] = []
        has_notice = False
        for original in blocks_of(self.messages[entry.index or 0]):
            # One notice stands for all of the provider's own blocks that were removed.
            has_no_replacement = is_reasoning(original) or (has_notice and is_provider_block(original))
            if remaining and remaining[0] == original:
                remaining.popleft()
                changes.append(None)
            elif has_no_replacement or not remaining or not is_text(remaining[0]):
                changes.append("")
            else:
                has_notice = has_notice or is_provider_block(original)
                changes.append(block_text(remaining.popleft()))
        return changes

    def argument_edits(self, entry: ViewEntry) -> dict[str, Any]:
        """Map the id of each call in an edited reply to its cut arguments, or to None if they are unchanged."""
        originals = calls_of(self.messages[entry.index or 0])
        return {call["id"]: None if call in originals else call["args"] for call in calls_of(entry.message)}


def build_ai_message(blocks: Sequence[Block], calls: Sequence[tuple[str, str, object]], **fields: Any) -> AIMessage:
    """Build a reply from content blocks and `(id, name, arguments)` calls. Invalid JSON makes an invalid call."""
    tool_calls = [
        {"id": call_id, "name": name, "args": parse_arguments(arguments)} for call_id, name, arguments in calls
    ]
    return AIMessage(
        list(blocks),
        tool_calls=[call for call in tool_calls if isinstance(call["args"], dict)],
        invalid_tool_calls=[call for call in tool_calls if isinstance(call["args"], str)],
        **fields,
    )


def text_block(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def parse_arguments(arguments: object) -> object:
    """Return a call's arguments as a dict, or as their text if they are no JSON object."""
    if not isinstance(arguments, str):
        return arguments or {}
    try:
        value = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        return arguments
    return value if isinstance(value, dict) else arguments
