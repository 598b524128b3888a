"""Lending the view to a node, and putting the originals back wherever the node passes it on.

A node may return what it was given: as `messages + [reply]`, in a handoff, in a `Send`, or as a subgraph's whole
output. Each message of the view stands for a run of the transcript, and the runs cover it. With each replaced by its
run, the node's result is what it would have been without compaction, so no reducer needs to be understood.

Memory stands for messages that the node never saw. A node that leaves it out has dropped only the message that memory
was joined to, and one that picks it out has picked only that.

A message that is not simply itself carries its run in `response_metadata`. That survives copies and checkpoints, so a
subgraph that is resumed with the view of an earlier attempt is mended too.
"""

import copy
import dataclasses
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage, convert_to_messages
from langgraph.types import Send
from pydantic import BaseModel

from lg_compact.core.history.ledger import StoredLedger
from lg_compact.core.history.transcript import fingerprint

_MARK = "lg_compact_view"
# Enough for a list of Commands, each with a list of Sends, each with a state that nests its messages twice more.
_DEEPEST = 8

current_loan: ContextVar["Loan | None"] = ContextVar("lg_compact_loan", default=None)
"""For tools that run inside a wrapped subgraph, whose own state holds only the view."""


class Loan:
    def __init__(
        self, originals: Sequence[BaseMessage], view: Sequence[BaseMessage], ledger: StoredLedger, task: str
    ) -> None:
        """`task` tells our marks from those of a wrapped node further out."""
        self.ledger = ledger
        self.originals, self._task = originals, task
        self.view: list[BaseMessage] = []
        self._stand_ins: list[tuple[BaseMessage, range]] = []
        view = _with_calls_left_open(view, originals)
        for message, run in zip(view, _runs(originals, view), strict=True):
            if len(run) != 1 or originals[run.start] is not message:
                mark = {_MARK: {"task": task, "run": [run.start, run.stop]}}
                message = message.model_copy(update={"response_metadata": message.response_metadata | mark})
                self._stand_ins.append((message, run))
            self.view.append(message)
        self._sources_of_copies: dict[int, BaseMessage] = {}

    def lend_copy(self, index: int) -> BaseMessage:
        """Lend a copy of one message, which may be changed for a while. Unless it stays changed, it is the same one."""
        source = self.view[index]
        self.view[index] = source.model_copy()
        self._sources_of_copies[id(self.view[index])] = source
        return self.view[index]

    @contextmanager
    def lent(self) -> Iterator[list[BaseMessage]]:
        token = current_loan.set(self)
        try:
            yield list(self.view)
        finally:
            current_loan.reset(token)

    def restored(self, value: Any, depth: int = _DEEPEST) -> Any:
        """Any value, with the originals in place of the view. What holds none of the view is returned as it is."""
        if isinstance(value, BaseMessage):
            originals = self._originals_for(value)
            if len(originals) > 1:
                return originals[_place_among(originals, value) or 0]
            return originals[0] if originals else value
        if not depth or isinstance(value, str | type):
            return value
        if type(value) in (list, tuple):
            return self._restored_items(value, depth - 1)
        changes = {}
        for name, old in _fields_of(value):
            new = self.restored(old, depth - 1)
            if new is not old:
                changes[name] = new
        return with_fields(value, changes) if changes else value

    def _restored_items(self, items: Sequence[Any], depth: int) -> Sequence[Any]:
        restored = []
        for item in items:
            message = _as_message(item)
            if message is None:
                restored.append(self.restored(item, depth))
                continue
            originals = self._originals_for(message)
            restored += [item] if are_the_same(originals, [message]) else originals
        restored = self.with_unseen(restored, only_if_all_else_is_kept=True)
        if are_the_same(restored, items):
            return items
        return tuple(restored) if isinstance(items, tuple) else restored

    def with_unseen(self, items: list[Any], *, only_if_all_else_is_kept: bool = False) -> list[Any]:
        """A restored list that has lost memory, with what memory stood for put back.

        A node that drops its first message cannot be told from one that keeps its last few, so this errs towards
        keeping. A list that holds nothing of what followed memory is a new one, and is left alone.
        """
        memories = [(message, run) for message, run in self._stand_ins if len(run) > 1]
        if not memories:
            return items
        memory, run = memories[0]
        places = [self._places.get(_name_of(item), -1) if isinstance(item, BaseMessage) else -1 for item in items]
        later = {place for place in places if place >= run.stop}
        followed = len(self.originals) - run.stop
        if only_if_all_else_is_kept and not 0 < len(later) == followed:
            return items
        is_new = not items or (followed > 0 and not later)
        if is_new or any(place in run for place in places):
            return items
        hidden = self.originals[run.start : run.stop]
        seen = _place_among(hidden, memory)
        unseen = [message for place, message in enumerate(hidden) if place != seen]
        after_earlier = max((index + 1 for index, place in enumerate(places) if 0 <= place < run.start), default=0)
        gap = next((index for index, place in enumerate(places) if place in later), after_earlier)
        return [*items[:gap], *unseen, *items[gap:]]

    def _originals_for(self, message: BaseMessage) -> list[BaseMessage]:
        """An edit to a whole message is the node's own and stays. One to a stand-in would lose text, and does not."""
        if isinstance(message, RemoveMessage):
            is_ours = message.id in self._runs_by_id and all(other.id != message.id for other in self.originals)
            return [] if is_ours else [message]
        source = self._sources_of_copies.get(id(message))
        if source == message:
            message = source
        mark = message.response_metadata.get(_MARK)
        if mark and mark["task"] == self._task:
            return list(self.originals[slice(*mark["run"])])
        # A node that builds the messages anew drops the mark, and keeps the id or else the text.
        run = self._runs_by_id.get(message.id)
        if run is None and self._stand_ins:
            run = self._runs_by_content.get(fingerprint(message))
        return [message] if run is None else list(self.originals[run.start : run.stop])

    @cached_property
    def _places(self) -> dict[object, int]:
        return {_name_of(message): place for place, message in enumerate(self.originals)}

    @cached_property
    def _runs_by_id(self) -> dict[str | None, range]:
        return {message.id: run for message, run in self._stand_ins if message.id}

    @cached_property
    def _runs_by_content(self) -> dict[str, range]:
        """Only of text that we made. A new message may well say what an old one said."""
        return {
            fingerprint(message): run
            for message, run in self._stand_ins
            if all(message.content != original.content for original in self.originals[run.start : run.stop])
        }


def with_fields(holder: Any, changes: Mapping[str, Any]) -> Any:
    """A changed copy of a dict, a dataclass, a Pydantic model or a `Send`."""
    if isinstance(holder, Mapping):
        return {**holder, **changes}
    holder = copy.copy(holder)
    for name, value in changes.items():
        object.__setattr__(holder, name, value)  # frozen ones too
    return holder


def _fields_of(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, BaseModel):
        return list(value)
    if isinstance(value, Send):
        return [("arg", value.arg)]
    if dataclasses.is_dataclass(value):  # `Command` and `Overwrite` among them
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    return []


def _as_message(item: object) -> BaseMessage | None:
    if isinstance(item, BaseMessage):
        return item
    is_dict = isinstance(item, dict) and "content" in item
    is_pair = isinstance(item, tuple) and len(item) == 2 and all(isinstance(part, str) for part in item)
    if is_dict or is_pair:
        with suppress(KeyError, NotImplementedError, TypeError, ValueError):
            return convert_to_messages([item])[0]  # type: ignore[list-item]
    return None


def _with_calls_left_open(view: Sequence[BaseMessage], originals: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    """The view answers every call, for a provider's sake. A node that comes just after one is to answer it."""
    end = len(view)
    if originals and originals[-1].type == "ai":
        while end and view[end - 1].type == "tool":
            end -= 1
    return view[:end]


def _runs(originals: Sequence[BaseMessage], view: Sequence[BaseMessage]) -> list[range]:
    """What each message of the view stands for. What is out of view goes with a stand-in beside it, if there is one."""
    by_name = {_name_of(message): index for index, message in enumerate(originals)}
    by_identity = {id(message): index for index, message in enumerate(originals)}
    starts: list[int] = []
    next_free, follows_stand_in = 0, False
    for message in view:
        index = by_identity.get(id(message), by_name.get(_name_of(message), -1))
        has_place = index >= next_free
        starts.append(index if has_place and follows_stand_in else next_free)
        if has_place:
            next_free = index + 1
        follows_stand_in = id(message) not in by_identity
    return list(map(range, starts, [*starts[1:], len(originals)]))


def _place_among(run: Sequence[BaseMessage], stand_in: BaseMessage) -> int | None:
    """That of the message which a stand-in shows. None for memory that is a message of its own."""
    alike = [place for place in reversed(range(len(run))) if run[place].type == stand_in.type]
    if stand_in.id:
        return next((place for place in alike if run[place].id == stand_in.id), None)
    ends_alike = [place for place in alike if stand_in.text.endswith(run[place].text)]
    return next(iter(ends_alike or alike), None)


def _name_of(message: BaseMessage) -> object:
    """What a message and its shortened copy have in common."""
    return message.id or getattr(message, "tool_call_id", None) or id(message)


def are_the_same(these: Sequence[object], those: Sequence[object]) -> bool:
    return these is those or (len(these) == len(those) and all(map(operator.is_, these, those)))
