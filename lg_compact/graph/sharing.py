"""The ledgers that a graph's state cannot keep.

An agent that is a subgraph, as in a swarm or under a supervisor, starts each visit with nothing but the messages.
`create_react_agent` has no key for a ledger at all. Either would summarize the same history again and again. So such
an agent leaves its ledger in a cache, under the name of the conversation, where it and the other agents of the thread
find it. That is the `cache` of the settings, or else one in memory that is common to the process, since each agent
may have a middleware of its own.

A ledger names messages by their content, so one that is stale or lost costs summaries and never gives a wrong view.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from langchain_core.messages import BaseMessage

from lg_compact.core.events import WarningEvent
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Ledger, StoredLedger, UnreadableLedgerError, merge_ledger
from lg_compact.core.history.messages import role_of
from lg_compact.core.history.transcript import content_hash, fingerprint
from lg_compact.engine.assembly import cache_for
from lg_compact.engine.engine import Engine, EngineOwner
from lg_compact.engine.request import Request
from lg_compact.graph.langgraph_internals import graphs_above
from lg_compact.summaries.cache import Cache, ScopedCache
from lg_compact.summaries.stores import MemoryStore

IN_PROCESS = Cache(MemoryStore(), ttl_seconds=None)


class SharedLedger:
    """One call's ledger. Send `request`, and store in the graph what `keep` gives back."""

    def __init__(self, engine: Engine, request: Request, *, always: bool = False) -> None:
        """A graph that is not a subgraph keeps its ledger to itself, unless `always` is set."""
        self._engine, self._given = engine, request
        self._agent = "|".join(graphs_above(request.config))
        self._conversation = _name_of(request) if self._agent or always else None
        self._warnings: list[WarningEvent] = []
        self._adopted: StoredLedger = {}

    def request(self) -> Request:
        """The request, with the best ledger that there is for it. It may block."""
        own, better = self._find()
        return self._request_with(better or own)

    def checked_request(self, hides_nothing: Callable[[Sequence[BaseMessage]], Flow[bool]]) -> Flow[Request]:
        """The same for an agent with later middleware, which may hide from it what another's summaries hold."""
        own, better = self._find()
        if better:
            is_safe = yield from hides_nothing(self._given.messages)
            if is_safe:
                return self._request_with(better)
        return self._request_with(own)

    def keep(self, update: StoredLedger) -> Flow[StoredLedger]:
        """Leave the ledger for the next agent, and give the update for this one's state."""
        if self._conversation is None or not update:
            return update
        update = merge_ledger(self._adopted, update)
        text = json.dumps(merge_ledger(dict(self._given.ledger or {}), update))
        cache = self._cache()
        cache.put(self._key(self._agent), text)
        if self._shares:
            cache.put(self._key(None), text)
        while self._warnings:
            yield from self._engine.reporter.emit(self._given.stream, self._warnings.pop(0))
        return update

    def _find(self) -> tuple[StoredLedger, StoredLedger]:
        """What this agent left, if its state has no ledger, and another's that is better. Either may be empty."""
        if self._conversation is None:
            return {}, {}
        cache = self._cache()
        left = {} if self._given.ledger else _left_in(cache, self._key(self._agent))
        own = dict(self._given.ledger or left)
        latest = _left_in(cache, self._key(None)) if self._shares else {}
        if latest and latest != own and self._is_better(latest, own):
            # Whole, so that it replaces every key in the state. Its last call had another prompt and other tools.
            return left, Ledger.load(latest).but(last_call=None).dump()
        return left, {}

    def _request_with(self, adopted: StoredLedger) -> Request:
        self._adopted = adopted
        return replace(self._given, ledger=adopted) if adopted else self._given

    @property
    def _shares(self) -> bool:
        """Earlier middleware may be hiding something from this agent that another's summaries hold."""
        return self._given.stored is None

    def _key(self, agent: str | None) -> str:
        """Of one agent's ledger, or of the one that any agent left last."""
        return content_hash("ledger", str(self._conversation), repr(agent))

    def _cache(self) -> ScopedCache:
        given = cache_for(self._engine, self._given.config, self._warnings.append)
        if self._engine.settings.cache is not None:
            return given
        return ScopedCache(IN_PROCESS, given.scope, self._given.thread_id, self._warnings.append)

    def _is_better(self, theirs: StoredLedger, own: StoredLedger) -> bool:
        """Whether it summarizes more of these messages, and was not made for a smaller window than ours."""
        request = self._given
        try:
            ledger, our_ledger = Ledger.load(theirs), Ledger.load(own)
        except UnreadableLedgerError:  # ours, which must be left as it is
            return False
        transcript = self._engine.transcripts.read(request.messages, thread=request.thread_id)
        if len(ledger.hidden(transcript)) <= len(our_ledger.hidden(transcript)):
            return False
        window = self._engine.backends.of(request.model).window().tokens
        return ledger.last_call is not None and ledger.last_call.usage.window >= window


class SharingOwner(EngineOwner):
    """An entry point whose ledgers may be in the cache of the process."""

    def clear_cache(self, *, thread_id: str | None = None, scope: str | None = None, expired_only: bool = False) -> int:
        thread = None if thread_id is None else str(thread_id)
        IN_PROCESS.clear(thread_id=thread, scope=scope, expired_only=expired_only)
        return super().clear_cache(thread_id=thread_id, scope=scope, expired_only=expired_only)


def _name_of(request: Request) -> str | None:
    """The thread and its first message. None if nothing tells this conversation from another that opens alike."""
    messages = request.stored or request.messages
    first = next((message for message in messages if role_of(message) != "system"), None)
    if first is None or not (first.id or request.thread_id):
        return None
    return content_hash(request.thread_id, first.id or "", fingerprint(first))


def _left_in(cache: ScopedCache, key: str) -> StoredLedger:
    try:
        stored: StoredLedger = json.loads(cache.get(key) or "{}")
        Ledger.load(stored)
    except (ValueError, UnreadableLedgerError):  # damaged, or left by a later release
        return {}
    return stored
