"""Holds all that one thread has learned about one model.

What a provider states is true for everyone, and belongs to the `Backend`. All the rest is inferred from one thread's
requests, so it may be wrong, and it may quote that thread's text. It is kept here, where no other thread sees it. None
of it is stored and all of it expires: to forget a lesson costs one refused request, and a wrong one that lasted would
cost the thread its window.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cachetools import LRUCache
from langchain_core.messages import BaseMessage

from lg_compact.core.errors import UnknownWindowError
from lg_compact.core.notices import Notices
from lg_compact.core.pause import Expiring, Pause
from lg_compact.core.tokens.counting import Counter, ToolSchema
from lg_compact.core.tokens.sizer import as_read
from lg_compact.counting.estimator import request_key
from lg_compact.providers.backend import Backend, Window
from lg_compact.providers.errors import Overflow
from lg_compact.providers.limits import MediaLimits
from lg_compact.providers.truncation import TruncationDetector

# One refusal is thin evidence. If the guess was right, trying again costs one refusal for this many calls.
_GUESS_CALLS = 30
_GUESS_SECONDS = 600
# A first refusal below this share of the window is likelier a passing fault than a limit, and costly to believe.
_IMPLAUSIBLE_SHARE = 0.125
# Stands for a window that nothing states, so that requests pass as they are until one is refused.
_UNKNOWN_WINDOW = Window(1_000_000, input_only=True, is_known=False)
# For a limit that came with a figure. Finding it again costs more, and it seldom changes.
_FIGURE_SECONDS = 3600
# A server may be restarted with tool support, and a gateway updated. Asking again costs one refused request.
_REFUSAL_SECONDS = 600
_MEDIA_LIMITS = {"image": "images", "document": "documents", "page": "pages"}


@dataclass
class _Guess:
    tokens: int
    calls_left: int = _GUESS_CALLS


class Lessons:
    """One thread's token counter, inferred limits and cooldowns for one model."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.notices = Notices()
        self.summarizer = Pause()
        """Active while the model is down as a summarizer."""
        self.warm_prefix = Pause()
        """Active while it does not answer a summary request that follows the agent's own prompt."""
        self.warm_failures = 0
        self.refused_chunks: set[str] = set()
        """The cache keys of summary requests that it refused for what they say."""
        self.tools = Pause()
        """Active while it is not given our tools, having refused them."""
        self.cache_marker = Pause()
        """Active while it is not sent our cache marker, having refused it."""
        self.is_calibrated = False
        """Whether the counter has been shown a reply of this thread."""
        self.truncation = TruncationDetector()
        self._estimator = backend.new_estimator()
        self._counter: Counter | None = None
        self._provider_counts: LRUCache[int, int | None] = LRUCache(8)
        self._guess: Expiring[_Guess] = Expiring()
        self._silent_limit: Expiring[Window] = Expiring()
        self._media_limits: Expiring[MediaLimits] = Expiring()
        self._largest_accepted = 0
        self._lately_refused = Pause()
        self._lock = threading.Lock()

    @property
    def counter(self) -> Counter:
        """This thread's token counter. It is the estimator for as long as the server has not answered.

        The first use may ask the server or load a tokenizer, and so may block or raise `SettingsError`.
        """
        with self._lock:
            self._counter = self._counter or self.backend.new_counter(self._estimator, self.notices)
            return self._counter or self._estimator

    @property
    def ceiling(self) -> int | None:
        """A guess at the most tokens that a prompt may have, or None unless an unexplained refusal came lately."""
        guess = self._guess.get()
        return guess.tokens if guess else None

    @property
    def media_limits(self) -> MediaLimits:
        """The limits on bytes and attachments: the documented ones, with any that a recent refusal stated."""
        return self._media_limits.get() or self.backend.media_limits

    def window(self) -> Window:
        """Return the window to plan by. Raises `UnknownWindowError` only if there is no model to learn it from.

        An unknown window is otherwise guessed, with a warning. A smaller limit seen from silent truncation wins.
        """
        try:
            window = self.backend.window()
        except UnknownWindowError as error:
            if not self.backend.has_model:
                raise
            window = self._guessed_window(error)
        silent_limit = self._silent_limit.get()
        return silent_limit if silent_limit and silent_limit.tokens < window.tokens else window

    def count_at_provider(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema]) -> int | None:
        """Return the provider's own count of a request, or None if it gives none.

        Each prompt is asked about only once, and the answer calibrates the counter.
        """
        key = request_key(messages, tools)
        with self._lock:
            if key in self._provider_counts:
                return self._provider_counts[key]
        tokens = self.backend.count_at_provider(messages, tools)
        if tokens:
            self.counter.observe(as_read(messages), tools, tokens, certain=True)
        with self._lock:
            self._provider_counts[key] = tokens
        return tokens

    def learn_ceiling(self, tokens: int, refused: int) -> None:
        """Guess that prompts must stay within `tokens`, since one of `refused` tokens did not fit.

        No guess is made if the user set the window, a prompt as large was answered since the last refusal, or this is a
        first refusal far below a known window. The guess expires, and is never below that answered size.
        """
        accepted, self._largest_accepted = self._largest_accepted, 0
        window = self.window()
        is_plausible = (
            self._lately_refused.active or not window.is_known or refused > _IMPLAUSIBLE_SHARE * window.tokens
        )
        self._lately_refused.start(_GUESS_SECONDS)
        if is_plausible and accepted < refused and not self.backend.window_is_given:
            self._guess.set(_Guess(max(tokens, accepted)), _GUESS_SECONDS)

    def learn_accepted(self, tokens: int) -> None:
        """Record that a prompt of this size was answered, which may lift a guessed ceiling."""
        self._largest_accepted = max(self._largest_accepted, tokens)
        guess = self._guess.get()
        if guess:
            guess.calls_left -= 1
            if guess.calls_left <= 0 or tokens > guess.tokens:
                self._guess.clear()

    def learn_tools_refused(self) -> None:
        """Stop sending our tools for a while."""
        self.tools.start(_REFUSAL_SECONDS)

    def learn_marker_refused(self) -> None:
        """Stop sending cache markers for a while, and warn of it."""
        self.cache_marker.start(_REFUSAL_SECONDS)
        message = f"A request for {self.backend.name} was refused for its cache marker; sending none for now."
        self.notices.add("caching", message)

    def learn_silent_limit(self, tokens: int) -> None:
        """Cap this thread's window at `tokens` for an hour, since the provider seems to read no more of a prompt."""
        self._silent_limit.set(Window(tokens, input_only=True), _FIGURE_SECONDS)

    def learn_media_limit(self, overflow: Overflow) -> None:
        """Apply for an hour the limit on bytes or attachments that a refusal stated, if it did."""
        name = "request_bytes" if overflow.kind == "bytes" else _MEDIA_LIMITS.get(overflow.medium or "")
        if name and overflow.most:
            self._media_limits.set(replace(self.media_limits, **{name: overflow.most}), _FIGURE_SECONDS)

    def _guessed_window(self, error: UnknownWindowError) -> Window:
        """Warn that the window is unknown, and return the guessed ceiling, or else a very large window."""
        message = f"{error} Until then, requests are compacted only once the provider has refused one."
        self.notices.add("window", message, code="window_unknown")
        ceiling = self.ceiling
        return replace(_UNKNOWN_WINDOW, tokens=ceiling) if ceiling else _UNKNOWN_WINDOW
