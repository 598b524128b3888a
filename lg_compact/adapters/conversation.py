"""An SDK's history beside the engine's reading of it.

The engine works on LangChain messages. An adapter splits the history into *units*, one for each such message, and
afterwards builds its request from the units themselves. So nothing that a reading leaves out can be lost.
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
    """One message of the view."""

    message: BaseMessage
    index: int | None
    """Of its unit. None for a message that the engine wrote."""
    edited: bool


@dataclass(frozen=True)
class Conversation(Generic[Unit]):
    units: Sequence[Unit] = ()
    messages: Sequence[BaseMessage] = ()

    def continued(self, units: Sequence[Unit], read: Callable[[Unit], BaseMessage]) -> Self:
        """Read only the units that are new or changed. What the engine has derived from the others stays valid."""
        same = 0
        for old, new in zip(self.units, units, strict=False):
            if old != new:
                break
            same += 1
        # Each message takes its unit's index for an id, which is how `match` knows it in the view.
        added = [read(units[index]).model_copy(update={"id": str(index)}) for index in range(same, len(units))]
        return type(self)(units, [*self.messages[:same], *added])

    def match(self, view: Sequence[BaseMessage]) -> Iterator[Shown]:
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
        """An edited prompt or result: the SDK's own piece for each block that is unchanged, and new text for the rest.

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
        """For each block of an edited reply: None if it is unchanged, its new text, or "" if it is gone."""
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
        """By id, for each call that an edited reply still has: its new arguments, or None if they are unchanged."""
        originals = calls_of(self.messages[shown.index or 0])
        return {call["id"]: None if call in originals else call["args"] for call in calls_of(shown.message)}


def assistant(blocks: Sequence[Block], calls: Sequence[tuple[str, str, object]], **fields: Any) -> AIMessage:
    """A reply, from its blocks and each call's id, name and arguments, which may be any text that a model wrote."""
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
    """A call's arguments as an object, or as their text if they are not one."""
    if not isinstance(arguments, str):
        return arguments or {}
    try:
        value = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        return arguments
    return value if isinstance(value, dict) else arguments
