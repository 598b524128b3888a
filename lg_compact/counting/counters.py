"""Counters that use a real tokenizer, or the user's function. Each serves one thread."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Sequence

from cachetools import LRUCache
from langchain_core.messages import BaseMessage

from lg_compact.core.errors import ServerError
from lg_compact.core.history.messages import is_media
from lg_compact.core.notices import Notices
from lg_compact.core.pause import Pause, rest_after
from lg_compact.core.tokens.counting import Counter, ToolSchema
from lg_compact.core.tokens.estimate import media_tokens
from lg_compact.core.tokens.sizer import estimated
from lg_compact.counting.estimator import request_key
from lg_compact.counting.outliers import OutlierFilter

CountFunction = Callable[[Sequence[BaseMessage], Sequence[ToolSchema]], int]

_MAX_TO_TOKENIZE = 1_500_000  # a larger request fits no window, and tokenizing it takes many seconds
_MIN_REST_SECONDS = 5.0  # a compaction counts dozens of times, and none of those should ask a server that is down


class Tokenizer:
    """A model's chat template and vocabulary."""

    name: str

    def count(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema]) -> int:
        """Count the prompt tokens of a request without media. It may raise any error."""
        raise NotImplementedError

    def adapt(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema], reported: int) -> bool:
        """Try to adjust the tokenizer to match the server's `reported` count of a request. Return whether it does."""
        return False


class _CounterWithFallback:
    """The base of counters that fall back on an estimate. `name` and `exact` describe the latest count."""

    def __init__(self, name: str, fallback: Counter, notices: Notices) -> None:
        self.name, self.exact = name, True
        self._own_name, self._fallback, self._notices = name, fallback, notices

    def _estimate(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema]) -> int:
        """Count a request with the fallback estimate, and mark the latest count as not exact."""
        self.name, self.exact = self._fallback.name, False
        return self._fallback.count(messages, tools)

    def _report_failure(self, error: Exception) -> None:
        """Queue a one-time warning that counting failed with this error, and that an estimate is used."""
        reason = f"{type(error).__name__}: {str(error)[:300]}"
        self._notices.add("counter", f"Counting with the {self._own_name} failed ({reason}); using an estimate.")


class FunctionCounter(_CounterWithFallback):
    """Counts with the user's function, whose result is taken as exact."""

    def __init__(self, function: CountFunction, fallback: Counter, notices: Notices) -> None:
        super().__init__("counter function", fallback, notices)
        self._function = function

    def count(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema] = ()) -> int:
        """Count a request with the user's function. If that raises, warn and return an estimate."""
        try:
            tokens = math.ceil(self._function(list(messages), list(tools)))
        except Exception as error:
            self._report_failure(error)
            return self._estimate(messages, tools)
        self.name, self.exact = self._own_name, True
        return tokens

    def observe(
        self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema], reported: int, *, certain: bool = False
    ) -> None:
        """Calibrate the fallback estimate with the provider's count, if the function failed last time."""
        if not self.exact:
            self._fallback.observe(messages, tools, reported, certain=certain)


class TokenizerCounter(_CounterWithFallback):
    """Counts with a tokenizer, plus an estimate for media. It scales up while the server reports more."""

    def __init__(self, tokenizer: Tokenizer, fallback: Counter, notices: Notices) -> None:
        super().__init__(f"{tokenizer.name} tokenizer", fallback, notices)
        self._tokenizer = tokenizer
        self._lock = threading.Lock()
        self._token_counts: LRUCache[int, int] = LRUCache(256)
        self._last_report: tuple[int, int] | None = None
        self._scale = 1.0
        self._outliers: OutlierFilter[None] = OutlierFilter()
        self._server_down = Pause()

    def count(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema] = ()) -> int:
        """Count a request with the tokenizer, scaled up by past reports and with its media estimated.

        If the tokenizer cannot count it, all is estimated.
        """
        tokens = self._tokenize(messages, tools)
        if tokens is None:
            return self._estimate(messages, tools)
        media, scale = sum(map(media_tokens, messages)), self._scale
        self.name, self.exact = self._own_name, not media and scale == 1
        return math.ceil(tokens * scale) + media

    def observe(
        self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema], reported: int, *, certain: bool = False
    ) -> None:
        """Learn from the provider's count: adapt the tokenizer to it, or else scale later counts up.

        A repeated report is ignored. One with media, or off by a factor of two, calibrates only the fallback. An
        outlier changes the scale only if it is `certain` or confirms the one before.
        """
        report = (request_key(messages, tools), reported)
        if report == self._last_report:
            return
        self._last_report = report
        self._fallback.observe(messages, tools, reported, certain=certain)
        tokens = self._tokenize(messages, tools)
        if not tokens or any(map(media_tokens, messages)) or not tokens / 2 < reported < tokens * 2:
            return
        with contextlib.suppress(ServerError):
            if reported != tokens and self._tokenizer.adapt(messages, tools, reported):
                with self._lock:
                    self._token_counts.clear()
                tokens = reported
        expected = tokens if reported == tokens else tokens * self._scale
        if self._outliers.accept(None, reported, expected, certain=certain):
            self._scale = max(1.0, reported / tokens)  # a smaller report may come from a cut prompt

    def _tokenize(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema]) -> int | None:
        """Count a request without its media. Returns None if it is empty or huge, or the tokenizer fails.

        Counts are cached. A failure queues a warning, and a server that is down is not asked for a while.
        """
        if not messages or estimated(messages) > _MAX_TO_TOKENIZE:
            return None
        key = request_key(messages, tools)
        with self._lock:
            tokens = self._token_counts.get(key)
        if tokens is not None or self._server_down.active:
            return tokens
        began = time.monotonic()
        try:
            tokens = self._tokenizer.count(list(map(_without_media, messages)), tools)
        except Exception as error:
            if isinstance(error, ServerError) and not error.refused:
                self._server_down.start(max(_MIN_REST_SECONDS, rest_after(time.monotonic() - began)))
            self._report_failure(error)
            return None
        with self._lock:
            self._token_counts[key] = tokens
        return tokens


def _without_media(message: BaseMessage) -> BaseMessage:
    if isinstance(message.content, str):
        return message
    return message.model_copy(update={"content": [block for block in message.content if not is_media(block)] or ""})
