"""Decides when writing to a provider's prompt cache is worth its premium.

A write costs a quarter more than plain input, and a read saves nine tenths, so a write pays if it is read one time in
four. It is therefore the default, and stops only once this thread has shown, twice running, that it would not be read.
Whether the next call comes in time depends on what this one answers: a user's message may start a quick run of tool
calls, while a tool result may lead to the reply that the user takes an hour to read. So the two are tracked apart.
"""

from dataclasses import dataclass, replace
from typing import Self

from lg_compact.core.tokens.bill import Charges

_MISSES_BEFORE_STOPPING = 2
# Only a marker can find out whether the cache would be read again, so one is tried this often.
_CALLS_BETWEEN_TRIALS = 10


@dataclass(frozen=True)
class CachePlan:
    """Which parts of a request get a cache marker."""

    system: bool = False
    """The system prompt and tools, which other threads share and a compaction leaves as they are."""
    read: bool = False
    """The end of the thread's last request, which is still cached."""
    write: bool = False
    """The end of this request."""


@dataclass(frozen=True)
class CacheHistory:
    """What a thread's calls have shown about its provider's cache. Each count is of the latest calls in a row."""

    sent_at: float = 0
    """When the last request was sent, in seconds since the epoch."""
    answered_user: bool = False
    """Whether the last request ended with a user's message, and not with a tool result."""
    was_written: bool = False
    """Whether the last request was written to the cache."""
    pauses_after_user: int = 0
    """Requests that ended with a user's message, and whose cache entry expired before the next call."""
    pauses_after_tool: int = 0
    """The same for requests that ended with a tool result."""
    user_paused: bool = False
    """Whether the user's latest message came after the cache had expired."""
    cold_starts: int = 0
    """Calls that read nothing from the cache, not even the system prompt."""
    unread_writes: int = 0
    """Calls that came in time and still read nothing, as when the system prompt holds the time of day."""

    def is_warm(self, now: float, lifetime: float) -> bool:
        """Return whether the thread's last request should still be in the cache."""
        return self.was_written and now - self.sent_at < lifetime

    def plan(self, now: float, lifetime: float, *, answers_user: bool) -> CachePlan:
        """Choose the markers for the agent's next request."""
        # A trial takes two calls: one writes, and the next shows whether that is read.
        if self.unread_writes % _CALLS_BETWEEN_TRIALS >= _MISSES_BEFORE_STOPPING:
            return CachePlan()
        history = self._with_gap(now, lifetime)
        pauses = history.pauses_after_user if answers_user else history.pauses_after_tool
        read, write = self.is_warm(now, lifetime), pauses < _MISSES_BEFORE_STOPPING
        # Other threads may keep the system prompt cached while this one pauses.
        may_be_shared = self.cold_starts <= _MISSES_BEFORE_STOPPING or self.cold_starts % _CALLS_BETWEEN_TRIALS == 0
        return CachePlan(system=read or write or may_be_shared, read=read, write=write)

    def after(
        self, plan: CachePlan, charges: Charges | None, now: float, lifetime: float, *, answers_user: bool
    ) -> Self:
        """Return the history after a request that was sent at `now`. `charges` is the usage that it reported."""
        cold_starts, unread_writes = self.cold_starts, self.unread_writes
        if charges and charges.cached_tokens:
            cold_starts = unread_writes = 0
        elif charges:
            cold_starts += 1
            is_stopped = unread_writes % _CALLS_BETWEEN_TRIALS >= _MISSES_BEFORE_STOPPING
            if is_stopped or (plan.read and charges.written_tokens):
                unread_writes += 1
        has_expired = bool(self.sent_at) and now - self.sent_at >= lifetime
        return replace(
            self._with_gap(now, lifetime),
            sent_at=now,
            answered_user=answers_user,
            was_written=plan.write,
            user_paused=has_expired if answers_user else self.user_paused,
            cold_starts=cold_starts,
            unread_writes=unread_writes,
        )

    def _with_gap(self, now: float, lifetime: float) -> Self:
        """Return the history with its count of pauses raised if the cache has expired by `now`, or else reset."""
        if not self.sent_at:
            return self
        has_expired = now - self.sent_at >= lifetime
        if self.answered_user:
            return replace(self, pauses_after_user=self.pauses_after_user + 1 if has_expired else 0)
        return replace(self, pauses_after_tool=self.pauses_after_tool + 1 if has_expired else 0)
