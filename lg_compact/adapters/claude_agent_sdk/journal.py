"""Record what the hooks see of a session, since only the CLI has its history.

Each event is one cache entry, so a session resumed in another process still has its journal. Entries that the cache has
evicted are skipped.
"""

import json
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from lg_compact.core.context import Archive
from lg_compact.core.history.transcript import content_hash

VERSION = 1


class Journal:
    """One session's prompts, tool calls and replies, with named values such as its ledger."""

    def __init__(self, session: str) -> None:
        self.lock = threading.RLock()
        """The hooks of parallel tool calls run at the same time."""
        self._session, self._entries_read = session, 0
        self._messages: list[BaseMessage] = []

    def messages(self, archive: Archive) -> list[BaseMessage]:
        """Return the session's messages, reading from the cache only the entries that are new."""
        with self.lock:
            length = int(self.get(archive, "length") or 0)
            if length < self._entries_read:  # the cache was cleared
                self._messages, self._entries_read = [], 0
            for number in range(self._entries_read, length):
                self._messages += _entry_to_messages(json.loads(self.get(archive, str(number)) or "{}"))
            self._entries_read = length
            return list(self._messages)

    def append(self, archive: Archive, **entry: Any) -> None:
        """Add a `prompt`, a `reply`, or a `call` with its `result`."""
        with self.lock:
            self.messages(archive)
            self.put(archive, str(self._entries_read), json.dumps(entry))
            self.put(archive, "length", str(self._entries_read + 1))

    def get(self, archive: Archive, name: str) -> str | None:
        """Return the text that this session has stored under `name`, or None."""
        return archive.get(self._cache_key(name))

    def put(self, archive: Archive, name: str, text: str) -> None:
        """Store a text for this session under `name`."""
        archive.put(self._cache_key(name), text)

    def _cache_key(self, name: str) -> str:
        return content_hash("claude journal", str(VERSION), self._session, name)


def _entry_to_messages(entry: Mapping[str, Any]) -> Iterator[BaseMessage]:
    """Yield the messages of a journal entry: a prompt, a reply, or a tool call and its result."""
    if "prompt" in entry:
        yield HumanMessage(entry["prompt"])
    elif "reply" in entry:
        yield AIMessage(entry["reply"])
    elif "call" in entry:
        call = entry["call"]
        yield AIMessage("", tool_calls=[call])
        status = "error" if entry.get("failed") else "success"
        yield ToolMessage(entry["result"], tool_call_id=call["id"], name=call["name"], status=status)
