"""Keeps ledgers in the cache, for callers that have no lasting place for one.

Those are a model from `with_compaction`, a subgraph, a `pre_model_hook`, and the adapters for other SDKs. A ledger is
filed under the content of its conversation, up to the newest reply. So a conversation needs no id, a fork starts from
the ledger that it shares, and nobody finds a ledger without holding its text.

A ledger names messages by their content, so one that is stale or lost costs summaries and never gives a wrong view.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

from lg_compact.core.context import Archive
from lg_compact.core.events import WarningEvent
from lg_compact.core.history.ledger import Ledger, StoredLedger, UnreadableLedgerError
from lg_compact.core.history.transcript import Transcript, content_hash
from lg_compact.core.tokens.bill import Bill
from lg_compact.engine.engine import IN_PROCESS, Engine
from lg_compact.engine.request import Request
from lg_compact.summaries.cache import ScopedCache

_KEY_VERSION = "2"
# These are most of a ledger and change only at a compaction, so they are stored once.
_BULKY_FIELDS = ("summaries", "notes")
REPLIES_TO_LOOK_BACK = 16


class CachedLedgers:
    """The cached ledgers of one request's conversation. Every method may block."""

    def __init__(
        self, engine: Engine, request: Request, transcript: Transcript, warn: Callable[[WarningEvent], None]
    ) -> None:
        self._request, self._transcript = request, transcript
        backend = engine.backends.of(request.model)
        self._lessons = engine.lessons(request, backend)
        # An app may build its agent anew for each request, so without a cache of its own the process keeps them.
        is_shared = engine.settings.cache is None
        cache = IN_PROCESS if is_shared else engine.cache
        self._archive = ScopedCache(cache, engine.scope_of(request.config), request.thread_id, warn)
        owner = engine.fingerprint if is_shared else ""
        self._thread_id = request.thread_id if request.has_lasting_id else ""
        self._name = content_hash(self._thread_id, request.ledger_name or "", backend.identity, owner)

    def best(self) -> Mapping[str, Any] | None:
        """Return the ledger to go on from: the caller's, this agent's last, or a better one of another agent.

        Returns None if there is none. An unreadable one is returned as it is, for `open_call` to report.
        """
        held = self._request.ledger
        try:
            if held and self._is_up_to_date(Ledger.load(held)):
                return held
            own = held or self.find()
            return self._better_team_ledger(Ledger.load(own)) or own
        except UnreadableLedgerError:  # `open_call` reports it
            return held or self.find()

    def find(self) -> StoredLedger | None:
        """Return the ledger that this agent last cached for this conversation, or None.

        Without a thread id, another run's ledger comes with its bill reset, and only if its summaries still match.
        """
        ends = [*islice(self._reply_ends(), REPLIES_TO_LOOK_BACK), self._transcript.start + 1]
        found = next(filter(None, (load_filed(self._archive, self._cache_key(end)) for end in ends)), None)
        if found and not self._thread_id and self._is_another_run(Ledger.load_or_empty(found)):
            ledger = Ledger.load(found).replace(bill=Bill(), uncompacted_tokens=0)
            return ledger.dump() if ledger.matches(self._transcript) else None
        return found

    def keep(self, ledger: StoredLedger) -> None:
        """Store the ledger for this agent's next call and, if it has summaries, for the thread's other agents."""
        bulk = json.dumps({name: ledger[name] for name in _BULKY_FIELDS if name in ledger})
        bulk_key = content_hash("ledger bulk", self._request.thread_id, bulk)
        if self._archive.get(bulk_key) is None:
            self._archive.put(bulk_key, bulk)
        rest = {name: value for name, value in ledger.items() if name not in _BULKY_FIELDS}
        entry = json.dumps({**rest, "bulk": bulk_key})
        self._archive.put(self._cache_key(next(self._reply_ends(), self._transcript.start + 1)), entry)
        team_key = self._team_key()
        if team_key and ledger.get("summaries"):
            self._archive.put(team_key, entry)

    def _reply_ends(self) -> Iterator[int]:
        """Yield the position after each reply, the newest first."""
        roles = self._transcript.roles
        return (start + 1 for start in reversed(self._transcript.round_starts) if roles[start] == "assistant")

    def _cache_key(self, end: int) -> str:
        """Return the cache key for the conversation up to position `end`."""
        # Without the system prompt, which may be written anew for each run.
        conversation = self._transcript.span_hash(range(self._transcript.start, end))
        return content_hash("ledger", _KEY_VERSION, self._name, conversation)

    def _team_key(self) -> str | None:
        """Return the cache key that all agents of this graph's conversation share, or None if it has none."""
        transcript, request = self._transcript, self._request
        if "checkpoint_ns" not in request.config.get("configurable", {}) or transcript.start == len(transcript):
            return None
        first_id = transcript.messages[transcript.start].id
        if not (first_id or request.thread_id):  # it cannot be told from another that begins the same way
            return None
        conversation = content_hash(request.thread_id, first_id or "", transcript.identities[transcript.start])
        return content_hash("ledger", conversation, "None")  # as in ledger version 2, whose entries it finds

    def _is_up_to_date(self, ledger: Ledger) -> bool:
        """Tell whether no other agent has replied since the ledger's last call. One with corrections always counts."""
        position = self._transcript.positions.get(ledger.last_call.after) if ledger.last_call else None
        is_current = position is not None and self._transcript.roles[position:].count("assistant") <= 1
        return is_current or bool(ledger.corrections)

    def _is_another_run(self, ledger: Ledger) -> bool:
        """Tell whether the ledger is from another run that began with the same messages, and not an earlier step."""
        last, transcript = ledger.last_call, self._transcript
        return last is not None and transcript.positions.get(last.after, len(transcript)) >= len(transcript) - 1

    def _better_team_ledger(self, own: Ledger) -> StoredLedger | None:
        """Return another agent's ledger if it summarizes more than `own` does and suits our window, or else None."""
        team_key = self._team_key()
        theirs = Ledger.load_or_empty(load_filed(self._archive, team_key) if team_key else None)
        if not theirs.last_call or len(theirs.hidden(self._transcript)) <= len(own.hidden(self._transcript)):
            return None
        if not self._request.thread_id and not theirs.last_call.count_in(self._transcript):
            return None  # it belongs to another conversation that began the same way
        if theirs.last_call.usage.window < self._lessons.window().tokens:
            return None
        return theirs.replace(last_call=None).dump()  # that call had another prompt and other tools


def load_filed(archive: Archive, key: str) -> StoredLedger | None:
    """Return the ledger under this key, or None if it is missing or damaged."""
    try:
        entry = json.loads(archive.get(key) or "{}")
        bulk = archive.get(entry.pop("bulk")) if "bulk" in entry else "{}"
        return {**entry, **json.loads(bulk)} if entry and bulk else None
    except (ValueError, TypeError):
        return None
