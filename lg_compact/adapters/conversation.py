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
class Shown:
    """One message of the view, with the unit that it came from."""

    message: BaseMessage
    index: int | None
    """The index of its unit, or None for a message that the engine added."""
    edited: bool


@dataclass(frozen=True)
class Conversation(Generic[Unit]):
    """An SDK's history as units, with the LangChain message for each."""

    units: Sequence[Unit] = ()
    messages: Sequence[BaseMessage] = ()

    def continued(self, units: Sequence[Unit], read: Callable[[Unit], BaseMessage]) -> Self:
        """Return the conversation for these units, converting only those that are new or changed."""
        same = 0
        for old, new in zip(self.units, units, strict=False):
            if old != new:
                break
            same += 1
        # Each message takes its unit's index for an id, which is how `match` knows it in the view.
        added = [read(units[index]).model_copy(update={"id": str(index)}) for index in range(same, len(units))]
        return type(self)(units, [*self.messages[:same], *added])

    def match(self, view: Sequence[BaseMessage]) -> Iterator[Shown]:
        """Pair each message of the view with its unit."""
        for message in view:
            if not (message.id or "").isdecimal():
                yield Shown(message, None, edited=True)
                continue
            index = int(str(message.id))
            original = self.messages[index]
            yield Shown(message, index, (message.content, calls_of(message)) != (original.content, calls_of(original)))

    def content(
        self, shown: Shown, pieces_of: Callable[[Unit], Sequence[Piece]], text_piece: Callable[[str], Piece]
    ) -> list[Piece]:
        """Return an edited prompt or result as the SDK's pieces, reusing the original for each unchanged block.

        `pieces_of` gives one piece for each block that was read from a unit.
        """
        first = last = shown.index or 0
        # The view may join a run of user messages into the last of them.
        while first and all(isinstance(message, HumanMessage) for message in self.messages[first - 1 : first + 1]):
            first -= 1
        known = [
            pair
            for index in range(first, last + 1)
            for pair in zip(blocks_of(self.messages[index]), pieces_of(self.units[index]), strict=False)
        ]
        return [
            next((piece for original, piece in known if original == block), None) or text_piece(block_text(block))
            for block in blocks_of(shown.message)
        ]

    def changes(self, shown: Shown) -> list[str | None]:
        """Return, for each block of an edited reply, None if it is unchanged, its new text, or "" if it is gone."""
        left = deque(blocks_of(shown.message))
        changes: list[str | None] = []
        has_notice = False
        for original in blocks_of(self.messages[shown.index or 0]):
            # One notice stands for all of the provider's own blocks that have left.
            leaves_no_trace = is_reasoning(original) or (has_notice and is_provider_block(original))
            if left and left[0] == original:
                left.popleft()
                changes.append(None)
            elif leaves_no_trace or not left or not is_text(left[0]):
                changes.append("")
            else:
                has_notice = has_notice or is_provider_block(original)
                changes.append(block_text(left.popleft()))
        return changes

    def arguments(self, shown: Shown) -> dict[str, Any]:
        """Return the new arguments of each call in an edited reply, by id. None means unchanged."""
        originals = calls_of(self.messages[shown.index or 0])
        return {call["id"]: None if call in originals else call["args"] for call in calls_of(shown.message)}


def assistant(blocks: Sequence[Block], calls: Sequence[tuple[str, str, object]], **fields: Any) -> AIMessage:
    """Build a reply from its blocks and its calls. A call is an id, a name and arguments, which may be invalid JSON."""
    read = [{"id": call_id, "name": name, "args": parsed(arguments)} for call_id, name, arguments in calls]
    return AIMessage(
        list(blocks),
        tool_calls=[call for call in read if isinstance(call["args"], dict)],
        invalid_tool_calls=[call for call in read if isinstance(call["args"], str)],
        **fields,
    )


def text_block(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def parsed(arguments: object) -> object:
    """Return a call's arguments as a dict, or as their text if they are no JSON object."""
    if not isinstance(arguments, str):
        return arguments or {}
    try:
        value = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        return arguments
    return value if isinstance(value, dict) else arguments
