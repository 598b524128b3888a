"""Holds what is known of one model on one server: what the user, its server or its provider said. Threads share it.

Any method or property may block. What one thread has inferred is in its `Lessons`.
"""

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

from cachetools import LRUCache
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable

from lg_compact.core.errors import SettingsError, UnknownWindowError
from lg_compact.core.history.messages import calls_of, reasoning_of
from lg_compact.core.notices import Notices
from lg_compact.core.pause import Expiring
from lg_compact.core.settings import SMALLEST_WINDOW
from lg_compact.core.tokens.counting import Counter, ToolSchema
from lg_compact.core.tokens.prices import Prices
from lg_compact.counting.counters import CountFunction, FunctionCounter, Tokenizer, TokenizerCounter
from lg_compact.counting.encodings import TiktokenCounter, is_openai_name
from lg_compact.counting.estimator import BY_FEATURES, Estimator, by_characters
from lg_compact.counting.huggingface import HuggingFaceTokenizer
from lg_compact.providers import quirks
from lg_compact.providers.caching import CacheRules, cache_rules
from lg_compact.providers.deferred import counted_tools
from lg_compact.providers.description import Description, describe, limits_input_only
from lg_compact.providers.endpoints import count_at_provider
from lg_compact.providers.errors import Overflow, is_empty_stream, overflow_in
from lg_compact.providers.limits import media_limits
from lg_compact.providers.prices import listed_window, prices_of
from lg_compact.providers.replies import prompt_tokens, stop_reason
from lg_compact.providers.servers.discovery import Discovery

CounterSetting = CountFunction | str | Path
"""A function of messages and tools, a Hugging Face name or folder, `"tiktoken"` or `"estimate"`."""

_T = TypeVar("_T")

# Providers raise limits and servers are restarted. Finding a limit again costs one refused request.
_STATED_SECONDS = 3600


@dataclass(frozen=True)
class Window:
    """A model's context window in tokens."""

    tokens: int
    input_only: bool
    """Whether the limit is on the prompt alone, so that the reply needs no reserve."""
    is_known: bool = True
    """False for a guess, where neither a setting, a server, a table nor an error has stated it."""


@dataclass(frozen=True)
class _StatedLimit:
    """A limit from a provider's error."""

    window: Window
    served: int | None
    """What the server gave as its window at the time. The limit lapses when it says otherwise."""


class Backend:
    """One model on one server: its window, prices, abilities and token counters."""

    def __init__(
        self,
        description: Description,
        window: int | None = None,
        counter: CounterSetting | None = None,
        chars_per_token: float | None = None,
    ) -> None:
        self.name = description.name
        parts = (description.class_name, self.name, description.url, description.sampling)
        self.identity = " ".join(filter(None, parts))
        """The same in every process, and free of secrets."""
        self.reply_tokens = description.reply_tokens
        self.binds_reasoning = quirks.binds_reasoning(description)
        """Whether signed reasoning goes stale when anything before it changes."""
        self.media_limits = media_limits(description)
        self._meters_cached_tokens = description.family != "anthropic"
        self.has_model = description.model is not None
        self.window_is_given = window is not None
        self._description, self._window_setting, self._counter_setting = description, window, counter
        self._feature_set = by_characters(chars_per_token) if chars_per_token else BY_FEATURES
        self._discovery = Discovery(description)
        self._stated: Expiring[_StatedLimit] = Expiring()
        self._tokenizer: Tokenizer | None = None
        self._lock = threading.Lock()

    @property
    def self_hosted(self) -> bool:
        """Whether a recognised local server answers at the model's address."""
        return self._discovery.current().server is not None

    @property
    def shares_window(self) -> bool:
        """Whether requests that run at the same time must fit in the window together."""
        return self._discovery.current().facts.shares_window

    @property
    def prices(self) -> Prices:
        """The model's list prices, or the usual ratios if it is self-hosted. The first use loads the price table."""
        return Prices() if self.self_hosted else self._list_prices

    @property
    def cache_rules(self) -> CacheRules | None:
        """Where the provider takes cache markers, or None if it takes none."""
        return None if self.self_hosted else cache_rules(self._description)

    @property
    def supports_tools(self) -> bool:
        """Whether the model takes tools. It does unless its server, or else its profile, says otherwise."""
        said = self._discovery.current().facts.tools
        return (self._description.profile_tools if said is None else said) is not False

    @property
    def sees_images(self) -> bool:
        """Whether the model is known to take images."""
        return self._image_support() is True

    @property
    def refuses_images(self) -> bool:
        """Whether the model is known not to take images."""
        return self._image_support() is False

    def _image_support(self) -> bool | None:
        """Return whether the model takes images, by its server or else its profile, or None if neither says."""
        said = self._discovery.current().facts.images
        return self._description.profile_images if said is None else said

    def window(self) -> Window:
        """Return the window from the settings, server, profile or price table, or a smaller one that an error stated.

        Raise `UnknownWindowError` if none of them gives one.
        """
        known = [window for window in (self._declared_window(), self._stated_window()) if window]
        if known:
            return min(known, key=self._tightness)
        problem = self._discovery.current().problem
        raise UnknownWindowError(
            f"The context window of {self.name} is unknown: {problem or 'neither a server nor a profile states it'}. "
            "Pass its size in tokens, as in window=32_768."
        )

    def overflow_in(
        self, error: BaseException, sent: Sequence[BaseMessage], tokens: int = 0, read_before: int = 0
    ) -> Overflow | None:
        """Return the overflow that an error reports, or None. On some servers an empty stream is one.

        `sent` is the refused request, `tokens` our count of it, and `read_before` that of the thread's last one.
        """
        metered = tokens if self._meters_cached_tokens else tokens - read_before
        overflow = overflow_in(error, metered, sent)
        if not overflow and is_empty_stream(error) and self._overflows_without_error():
            return Overflow()
        return overflow

    def learn(self, overflow: Overflow) -> None:
        """Record for an hour the token limit that a refusal stated, or else the server's window, which is asked anew.

        A tighter earlier limit stays. Ignored are limits on bytes or media, tiny ones, and Anthropic's rate limit.
        """
        if overflow.kind in ("bytes", "media"):
            return
        if overflow.kind == "allowance" and not self._meters_cached_tokens:  # a prompt may still grow past it
            return
        self._discovery.expire()
        served = self._discovery.current().facts.window
        tokens = overflow.window or served
        if tokens and tokens >= SMALLEST_WINDOW:
            windows = filter(None, (Window(tokens, overflow.input_only), self._stated_window()))
            self._stated.set(_StatedLimit(min(windows, key=self._tightness), served), _STATED_SECONDS)

    def learn_accepted(self, tokens: int) -> None:
        """Forget a stated limit that is smaller than a prompt which the model has just read."""
        stated = self._stated.get()
        if stated and tokens > stated.window.tokens:
            self._stated.clear()

    def new_estimator(self) -> Estimator:
        """Return an uncalibrated token estimator for one thread."""
        return Estimator(self._feature_set)

    def new_counter(self, estimator: Estimator, notices: Notices) -> Counter | None:
        """Return a counter for one thread, or `None` while the choice waits on a server that does not answer.

        It may ask the server or load a tokenizer, and raises `SettingsError` if a named one does not load.
        """
        setting = self._counter_setting
        if callable(setting):
            return FunctionCounter(setting, estimator, notices)
        if setting == "estimate" or (setting is None and self._feature_set is not BY_FEATURES):
            return estimator
        if setting == "tiktoken":
            return TiktokenCounter(self.name, estimator, notices)
        tokenizer = self._shared_tokenizer(setting)
        if tokenizer:
            return TokenizerCounter(tokenizer, estimator, notices)
        finding = self._discovery.current()
        if finding.pending:
            return None
        if finding.server is None and self._description.family == "openai" and is_openai_name(self.name):
            return TiktokenCounter(self.name, estimator, notices)
        return estimator

    def counted_tools(self, tools: Sequence[ToolSchema], messages: Sequence[BaseMessage]) -> list[ToolSchema]:
        """Return the parts of the tools that this model reads, given the deferred ones that `messages` have loaded."""
        return counted_tools(tools, messages, self._description.family)

    def count_at_provider(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema]) -> int | None:
        """Return a hosted provider's own count of a request, or None if it gives none."""
        return None if self.self_hosted else count_at_provider(self._description, messages, tools)

    def silent_cut(self, counted: int, reply: AIMessage, *, exact: bool = False) -> Overflow | None:
        """Return an overflow if the server silently read only part of a prompt of `counted` tokens, or else None.

        Only servers known to truncate are checked, and on some an empty reply counts. A low report, judged more
        strictly if the count is `exact`, makes it ask the server for its window again.
        """
        server, reported = self._discovery.current().server, prompt_tokens(reply)
        if server is None or not server.cuts_silently:
            return None
        if reported is None:
            said_nothing = not (reply.content or calls_of(reply) or reasoning_of(reply) or stop_reason(reply))
            return Overflow() if said_nothing and self._overflows_without_error() else None
        falls_short = reported < counted * (0.98 if exact else 0.75)
        if falls_short:
            self._discovery.expire()  # the model may have been loaded anew, with a smaller window
        window = self._discovery.current().facts.window
        # A low report alone proves nothing: some versions leave cached tokens out of it.
        if window and ((falls_short and counted > window) or reported == window):
            return Overflow(window=window)
        return None

    def for_agent(self, model: BaseChatModel) -> BaseChatModel:
        """Return the model to call: itself, or a copy that sends the whole view and reports its usage."""
        adapted: BaseChatModel = quirks.for_agent(model, self_hosted=self.self_hosted)
        return adapted

    def for_summary(self, model: Runnable[Any, Any], max_tokens: int) -> Runnable[Any, Any]:
        """Return the model set to write at most `max_tokens` of plain text, with as little reasoning as it allows.

        A model of an unknown integration is returned unchanged, with no limit.
        """
        finding = self._discovery.current()
        server_fields = finding.server.no_thinking(finding.facts) if finding.server else None
        return quirks.for_summary(model, max_tokens, server_fields)

    @cached_property
    def _list_prices(self) -> Prices:
        return prices_of(self._description)

    @cached_property
    def _listed_window(self) -> int | None:
        """The model's window in the price table, or None."""
        return listed_window(self._description)

    def _declared_window(self) -> Window | None:
        """Return the window from the settings, server, profile or price table, or None. Refusals are ignored."""
        if self._window_setting:
            return Window(self._window_setting, input_only=False)
        finding = self._discovery.current()
        if finding.server and finding.facts.window:
            return Window(finding.facts.window, input_only=False)
        known = []
        if self._description.profile_limit:
            known.append(Window(self._description.profile_limit, self._description.profile_is_input_only))
        if finding.facts.window:  # a gateway may serve any model under a name that has a profile
            known.append(self._window_from_listing(finding.facts.window))
        if known or finding.server:
            return min(known, key=lambda window: window.tokens, default=None)
        listed = self._listed_window or (None if finding.problem else self._discovery.ask_for_window())
        return self._window_from_listing(listed) if listed else None

    def _window_from_listing(self, tokens: int) -> Window:
        """Return a window of the size that a table or a gateway lists, marked if it limits the prompt alone."""
        return Window(tokens, limits_input_only(self.name, tokens))

    def _stated_window(self) -> Window | None:
        """Return the limit from a recent refusal, unless the server has changed its window since."""
        stated = self._stated.get()
        if stated and stated.served == self._discovery.current().facts.window:
            return stated.window
        return None

    def _tightness(self, window: Window) -> tuple[int, bool]:
        """Return a sort key that puts first the limit which leaves the least room for the prompt."""
        reply = 0 if window.input_only else min(self.reply_tokens or 0, window.tokens // 2)
        return window.tokens - reply, window.input_only

    def _overflows_without_error(self) -> bool:
        """Tell whether the server answers an overflow with an empty reply instead of an error."""
        server = self._discovery.current().server
        return server is not None and server.answers_overflow_with_nothing

    def _shared_tokenizer(self, source: str | Path | None) -> Tokenizer | None:
        """Return the tokenizer that all threads share: Hugging Face's for `source`, or else the server's, if any.

        The first call loads it, and raises `SettingsError` if `source` does not load.
        """
        with self._lock:
            if self._tokenizer is None and source is not None:
                self._tokenizer = HuggingFaceTokenizer(source)
            elif self._tokenizer is None:
                server = self._discovery.current().server
                self._tokenizer = server.tokenizer() if server else None
            return self._tokenizer


class Backends:
    """The backends of one engine, keyed by a model's description, since middleware may copy it at every call."""

    def __init__(
        self,
        window: int | Mapping[str, int] | None = None,
        counter: CounterSetting | Mapping[str, CounterSetting] | None = None,
        chars_per_token: float | None = None,
    ) -> None:
        self._window, self._counter, self._chars_per_token = window, counter, chars_per_token
        self._lock = threading.Lock()
        self._known: LRUCache[Description, Backend] = LRUCache(64)

    def of(self, model: Runnable[Any, Any] | None) -> Backend:
        """Return a model's backend, without asking a server. For None, as in another SDK, it has only the settings."""
        description = describe(model)
        with self._lock:
            if description not in self._known:
                window = _setting_for_model(self._window, description.name)
                counter = cast(CounterSetting | None, _setting_for_model(self._counter, description.name))
                self._known[description] = Backend(description, window, counter, self._chars_per_token)
            return self._known[description]


def resolve_model(model: str | BaseChatModel, **kwargs: Any) -> BaseChatModel:
    """Return the model itself, or the one that a name such as `ollama:qwen3` stands for.

    Ollama's address defaults to `OLLAMA_BASE_URL`. Raises `SettingsError` if the model cannot be set up.
    """
    if not isinstance(model, str):
        return model
    if (kwargs.get("model_provider") == "ollama" or model.startswith("ollama:")) and os.getenv("OLLAMA_BASE_URL"):
        kwargs.setdefault("base_url", os.environ["OLLAMA_BASE_URL"])
    try:
        resolved: BaseChatModel = init_chat_model(model, **kwargs)
    except ImportError as error:
        raise SettingsError(f"The package for the model {model!r} is missing. {error}") from error
    except ValueError as error:
        raise SettingsError(f"The model {model!r} could not be set up: {error}") from error
    return resolved


def _setting_for_model(setting: _T | Mapping[str, _T] | None, name: str) -> _T | None:
    """Return a setting's value for this model: from a table its own entry, else the "default" one, else None.

    In a table, its name may have a provider's prefix or lack `:latest`.
    """
    if not isinstance(setting, Mapping):
        return setting
    bare = name.removeprefix("models/").removesuffix(":latest")
    table = {key.partition(":")[2]: value for key, value in setting.items()} | dict(setting)
    return next((table[key] for key in (name, bare, f"{bare}:latest", "default") if key in table), None)
