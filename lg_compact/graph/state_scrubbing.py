"""Takes a text, and what was made from it, out of the values that a checkpoint holds.

Every function here returns the very object that it was given if it changes nothing.
"""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import fields, is_dataclass
from enum import Enum
from itertools import takewhile
from operator import is_
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.types import Send
from pydantic import BaseModel

from lg_compact.core.history.ledger import StoredLedger
from lg_compact.graph.langgraph_internals import DELTA_COUNTERS
from lg_compact.graph.state import HOOK_KEY, LEDGER_KEY
from lg_compact.recall.scrubbing import MARK, Scrubber

# What is not listed goes, so a new field of the ledger cannot keep a text by oversight.
_KEPT_IN_LEDGER = ("version", "scope", "bill", "uncompacted_tokens", "warned", "recall_tool", "corrections", "pins")
# LangGraph and the providers read these, and a short text may occur in them by chance.
_STRUCTURAL_KEYS = frozenset({"role", "tool_call_id", "source", "step", "parents", DELTA_COUNTERS})
_HASH_OR_REF = re.compile(r"[0-9a-f]{16,}|m[0-9a-f]{6,}")
_ROLES = ("user", "human", "assistant", "ai", "system", "developer")

_Visit = Callable[[Any, Any], Any]
"""Takes a value's key, or None, and the value. Returns its replacement."""


def map_ledgers(values: dict[str, Any], change: Callable[[StoredLedger], StoredLedger]) -> dict[str, Any]:
    """Apply `change` to every ledger or update of one, also inside a subgraph's input or a `Send`."""

    def visit(key: Any, value: Any) -> Any:
        """Apply `change` to this value if its key names a ledger, and otherwise look inside it."""
        return _map_ledger(value, change) if _is_ledger_key(key) else _map_children(value, visit)

    changed: dict[str, Any] = visit(None, values)
    return changed


def without_summaries(values: dict[str, Any], kept: Sequence[object]) -> dict[str, Any]:
    """Return the values without what may paraphrase an erased text: stored views, notes and summaries.

    Each log stays up to its first summary that is not in `kept`.
    """

    def stripped(ledger: StoredLedger) -> StoredLedger:
        """Return a ledger with only the fields that are safe to keep, and its leading summaries that are in `kept`."""
        left = {key: ledger[key] for key in _KEPT_IN_LEDGER if key in ledger}
        if "summaries" in ledger:
            left["summaries"] = list(takewhile(kept.__contains__, ledger["summaries"]))
        return ledger if left == ledger else left

    def visit(key: Any, value: Any) -> Any:
        """Empty a stored view, strip a ledger, or look inside any other value."""
        if key == HOOK_KEY and value:
            return []
        return _map_ledger(value, stripped) if _is_ledger_key(key) else _map_children(value, visit)

    changed: dict[str, Any] = visit(None, values)
    return changed


class StateScrubber(Scrubber):
    """Replaces a text in any state, and keeps the state's types and field names."""

    def __init__(self, text: str, channels: Collection[str]) -> None:
        super().__init__(text)
        self.text, self._channels = text, channels

    def state(self, values: dict[str, Any], kept: Sequence[object] | None = None) -> dict[str, Any]:
        """Return a checkpoint's channel values with the text replaced, or the same object if nothing changes.

        Pins and corrections that hold the text are dropped. If `kept` is given, so are the corrections not in it.
        """

        def scrubbed_ledger(ledger: StoredLedger) -> StoredLedger:
            """Return a ledger without the pins and corrections that must go."""
            left = dict(ledger)
            for key in ledger.keys() & {"pins", "corrections"}:
                left[key] = [item for item in ledger[key] if not self.finds(item)]
            if kept is not None and "corrections" in ledger:
                left["corrections"] = [item for item in left["corrections"] if item in kept]
            return ledger if left == ledger else left

        def visit(key: Any, value: Any) -> Any:
            """Return one value of the state with the text replaced, in the way that its type needs."""
            if _is_ledger_key(key) and _holds_ledger(value):
                return _map_ledger(value, scrubbed_ledger)
            if isinstance(value, BaseMessage):
                return self.message(value)
            if isinstance(value, dict):
                return self._scrub_dict(value, visit)
            if isinstance(value, list | tuple) and len(value) == 2 and _is_role(value[0]):
                return _map_children(value, lambda _, item: item if item is value[0] else visit(None, item))
            if isinstance(value, str | bytes) and not isinstance(value, Enum):
                return _if_changed(value, self._scrub_data(value))
            if isinstance(value, int) and str(value) == self._text:  # such as a card number
                return MARK
            return _map_children(value, visit)

        changed: dict[str, Any] = _map_children(values, _skipping_structure(values, visit))
        return changed

    def finds_in_ledger(self, ledger: StoredLedger, *keys: str) -> bool:
        """Tell whether the text stands in a ledger's prose, or in the part of it under these keys."""
        parts = [ledger.get(key) for key in keys or ("summaries", "corrections", "pins", "notes", "edits")]
        return any(map(self.finds, _prose_in(parts)))

    def is_left_in(self, key: str, value: Any) -> bool:
        """Tell whether a key of the state holds the text anywhere, also where `state` would not replace it."""
        if _is_ledger_key(key) and _holds_ledger(value):
            return self.finds_in_ledger(value)
        if isinstance(value, list):
            return any(self.is_left_in("", item) for item in value)
        if isinstance(value, BaseMessage):
            return self.message(value) is not value or self.finds([value.id or "", getattr(value, "tool_call_id", "")])
        return self.finds(value)

    def _scrub_dict(self, value: dict[Any, Any], visit: _Visit) -> dict[Any, Any]:
        """Scrub a dict's values and keys. One that is a message keeps its role and ids."""
        is_message = "content" in value and _is_role(value.get("role", value.get("type")))
        if is_message or value.get("role") == "tool":
            scrubbed = self._scrub_structure(value) | {key: value[key] for key in value.keys() & _STRUCTURAL_KEYS}
            if isinstance(value.get("content"), list):
                scrubbed["content"] = self._scrub_blocks(value["content"])
            return value if scrubbed == value else scrubbed
        changed: dict[Any, Any] = _map_children(value, _skipping_structure(value, visit))
        keys = list(map(self._scrub_key, changed))
        return changed if keys == list(changed) else dict(zip(keys, changed.values(), strict=True))

    def _scrub_key(self, key: Any) -> Any:
        """Return a dict's key with the text replaced, unless the key looks like a field's name rather than data."""
        is_field = not isinstance(key, str) or key in self._channels or (key.isidentifier() and key != self._text)
        return key if is_field else self._scrub_data(key)


def _prose_in(value: object) -> Iterator[str]:
    """Yield the strings in a part of a ledger, but for hashes and refs, which hold any short text by chance."""
    if isinstance(value, str) and not _HASH_OR_REF.fullmatch(value):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _prose_in(item)


def _skipping_structure(values: Mapping[Any, Any], visit: _Visit) -> _Visit:
    """Return `visit`, changed to skip LangGraph's own keys if these values are a checkpoint's metadata."""
    is_metadata = {"source", "step", "parents"} <= values.keys()
    return lambda key, value: value if is_metadata and key in _STRUCTURAL_KEYS else visit(key, value)


def _is_role(value: object) -> bool:
    """Tell whether a value names the role of a user, assistant or system message."""
    return isinstance(value, str) and value in _ROLES


def _is_ledger_key(key: object) -> bool:
    """Tell whether a state key is `compaction`, or the ledger's key for another list of messages."""
    return isinstance(key, str) and (key == LEDGER_KEY or key.startswith(f"{LEDGER_KEY}_"))


def _holds_ledger(value: Any) -> bool:
    """Tell whether a value is a stored ledger, or wraps one."""
    return _map_ledger(value, dict) is not value


def _map_ledger(value: Any, change: Callable[[StoredLedger], StoredLedger]) -> Any:
    """Apply `change` to a ledger, which may be wrapped in an `Overwrite` or in a delta channel's snapshot."""
    if isinstance(value, dict) and isinstance(value.get("version"), int):
        return change(value)
    return _map_children(value, lambda _, item: _map_ledger(item, change))


def _map_children(value: Any, visit: _Visit) -> Any:
    """Return a container of the same type with each child visited. A message counts as having none."""
    if isinstance(value, dict):
        items = [visit(key, item) for key, item in value.items()]
        return value if all(map(is_, items, value.values())) else dict(zip(value, items, strict=True))
    if isinstance(value, list | tuple | set | frozenset | deque):
        items = [visit(None, item) for item in value]
        return value if all(map(is_, items, value)) else getattr(value, "_make", type(value))(items)
    old = {name: getattr(value, name) for name in _field_names(value)}
    new = _map_children(old, visit) if old else old
    if new is old:
        return value
    if isinstance(value, BaseModel):
        return value.model_copy(update=new)
    changed = copy(value)
    for name, item in new.items():
        object.__setattr__(changed, name, item)  # it may be frozen
    return changed


def _field_names(value: object) -> list[str]:
    """Return the attributes to visit in a `Send`, a Pydantic model or a dataclass."""
    if isinstance(value, Send):
        return ["arg"]
    if isinstance(value, BaseModel) and not isinstance(value, BaseMessage):
        return [name for name, _ in value]
    return [field.name for field in fields(value)] if is_dataclass(value) else []


def _if_changed(old: Any, new: Any) -> Any:
    """Return `new`, or the very object `old` if the two are equal."""
    return old if new == old else new
