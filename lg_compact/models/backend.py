"""What is known of one model on one server. Any method or property may block, and many threads share one backend."""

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
from lg_compact.core.tokens.counting import Counter
from lg_compact.core.tokens.prices import Prices
from lg_compact.models import quirks
from lg_compact.models.counters import CountFunction, FunctionCounter, TokenizerCounter
from lg_compact.models.description import Description, describe
from lg_compact.models.encodings import TiktokenCounter, is_openai_name
from lg_compact.models.errors import Overflow, is_empty_stream, overflow_in
from lg_compact.models.estimator import BY_FEATURES, Estimator, by_characters
from lg_compact.models.huggingface import HuggingFaceTokenizer
from lg_compact.models.notices import Notices
from lg_compact.models.prices import prices_of
from lg_compact.models.replies import prompt_tokens, stop_reason
from lg_compact.models.servers.discovery import Discovery

CounterSetting = CountFunction | str | Path
"""A function of messages and tools, a Hugging Face name or folder, `"tiktoken"` or `"estimate"`."""

_T = TypeVar("_T")


@dataclass(frozen=True)
class Window:
    tokens: int
    input_only: bool
    """Whether the limit is on the prompt alone, so that the reply needs no reserve."""
    source: str


class Backend:
    def __init__(
        self,
        description: Description,
        window: int | None = None,
        counter: CounterSetting | None = None,
        chars_per_token: float | None = None,
    ) -> None:
        self.name = description.name
        self.identity = " ".join(
            filter(None, (description.class_name, self.name, description.url, description.sampling))
        )
        """The same in every process, and free of secrets."""
        self.reply_tokens = description.reply_tokens
        self.binds_reasoning = quirks.binds_reasoning(description)
        """Whether signed reasoning goes stale when anything before it changes."""
        self._description, self._window_setting, self._counter_setting = description, window, counter
        self._estimator = Estimator(by_characters(chars_per_token) if chars_per_token else BY_FEATURES)
        self._prefers_estimate = chars_per_token is not None
        self._discovery = Discovery(description)
        self._notices = Notices()
        self._lock = threading.Lock()
        self._counter: Counter | None = None
        self._tools_refused = self._caching_refused = False
        # A limit from an error, and what the server said at the time. It lapses when the server says otherwise.
        self._learned: tuple[int, int | None] = (0, None)

    @property
    def counter(self) -> Counter:
        with self._lock:
            self._counter = self._counter or self._choose_counter()
            return self._counter or self._estimator

    @property
    def self_hosted(self) -> bool:
        """Whether a recognised local server answers at the model's address."""
        return self._discovery.current().server is not None

    @cached_property
    def prices(self) -> Prices:
        """The first use loads the price table. A local model may go by a hosted one's name, but has no list price."""
        return Prices() if self.self_hosted else prices_of(self._description)

    @property
    def supports_tools(self) -> bool:
        said = self._discovery.current().facts.tools
        return not self._tools_refused and (self._description.profile_tools if said is None else said) is not False

    @property
    def sees_images(self) -> bool:
        said = self._discovery.current().facts.images
        return bool(self._description.profile_images if said is None else said)

    def window(self) -> Window:
        """From the settings, else the server, else the profile, unless the provider has stated a smaller one."""
        known = [window for window in (self._declared_window(), self._learned_window()) if window]
        if known:
            return min(known, key=lambda window: (window.tokens, window.input_only))
        problem = self._discovery.current().problem
        raise UnknownWindowError(
            f"The context window of {self.name} is unknown: {problem or 'neither a server nor a profile states it'}. "
            "Pass its size in tokens, as in window=32_768."
        )

    def overflow_in(self, error: BaseException) -> Overflow | None:
        """As the function of that name, but it also knows what an empty stream means on this server."""
        return overflow_in(error) or (Overflow() if is_empty_stream(error) and self._overflows_mutely() else None)

    def learn(self, overflow: Overflow) -> None:
        """Take note of a request that did not fit."""
        self._discovery.expire()
        served, earlier = self._discovery.current().facts.window, self._learned_window()
        if stated := overflow.window or served:
            self._learned = (min(stated, earlier.tokens) if earlier else stated, served)

    def learn_tools_refused(self) -> None:
        self._tools_refused = True

    def learn_caching_refused(self) -> None:
        """A gateway, or a model that later middleware swapped in, does not know the cache marker."""
        self._caching_refused = True
        self._notices.add("caching", f"A request for {self.name} was refused for its cache marker; sending none.")

    def silent_cut(self, counted: int, reply: AIMessage) -> Overflow | None:
        """The overflow behind a reply for which the server read only part of a prompt of `counted` tokens."""
        server, reported = self._discovery.current().server, prompt_tokens(reply)
        if server is None or not server.cuts_silently:
            return None
        if reported is None:
            said_nothing = not (reply.content or calls_of(reply) or reasoning_of(reply) or stop_reason(reply))
            return Overflow() if said_nothing and self._overflows_mutely() else None
        falls_short = reported < counted * (0.98 if self.counter.exact else 0.75)
        if falls_short:
            self._discovery.expire()  # the model may have been loaded anew, with a smaller window
        window = self._discovery.current().facts.window
        # A low report alone proves nothing: some versions leave cached tokens out of it.
        if window and ((falls_short and counted > window) or reported == window):
            return Overflow(window=window)
        return None

    def for_agent(self, model: BaseChatModel) -> BaseChatModel:
        """The model to call: itself, or a copy that sends the whole view and reports its usage."""
        adapted: BaseChatModel = quirks.for_agent(model, self_hosted=self.self_hosted)
        return adapted

    def for_summary(self, model: Runnable[Any, Any], max_tokens: int) -> Runnable[Any, Any]:
        """The model set to write at most `max_tokens` of plain text, with as little reasoning as it allows."""
        finding = self._discovery.current()
        return quirks.for_summary(
            model, max_tokens, finding.server.no_thinking(finding.facts) if finding.server else None
        )

    def cache_settings(
        self, messages: Sequence[BaseMessage], tools: Sequence[Any], settings: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Arguments that have the provider cache the whole request, unless the user has placed markers of their own."""
        return {} if self._caching_refused else quirks.cache_settings(self._description, messages, tools, settings)

    def take_notices(self) -> list[str]:
        return self._notices.take()

    def _declared_window(self) -> Window | None:
        if self._window_setting:
            return Window(self._window_setting, input_only=False, source="settings")
        finding = self._discovery.current()
        if finding.server and finding.facts.window:
            return Window(finding.facts.window, input_only=False, source=finding.server.name)
        if self._description.profile_limit:
            return Window(self._description.profile_limit, input_only=True, source="profile")
        return None

    def _learned_window(self) -> Window | None:
        tokens, served = self._learned
        if tokens and served == self._discovery.current().facts.window:
            return Window(tokens, input_only=False, source="overflow error")
        return None

    def _overflows_mutely(self) -> bool:
        server = self._discovery.current().server
        return server is not None and server.answers_overflow_with_nothing

    def _choose_counter(self) -> Counter | None:
        """`None` while the choice waits on a server that does not answer."""
        setting = self._counter_setting
        if callable(setting):
            return FunctionCounter(setting, self._estimator, self._notices)
        if setting == "estimate" or (setting is None and self._prefers_estimate):
            return self._estimator
        if setting not in (None, "tiktoken"):
            return TokenizerCounter(HuggingFaceTokenizer(setting), self._estimator, self._notices)
        if setting is None:
            finding = self._discovery.current()
            if finding.server and (tokenizer := finding.server.tokenizer()):
                return TokenizerCounter(tokenizer, self._estimator, self._notices)
            if finding.pending:
                return None
            if finding.server or self._description.family != "openai" or not is_openai_name(self.name):
                return self._estimator
        return TiktokenCounter(self.name, self._estimator, self._notices)


class Backends:
    """The backends of one compactor. They are found by what a model is, since middleware may copy it at every call."""

    def __init__(
        self,
        window: int | Mapping[str, int] | None = None,
        counter: CounterSetting | Mapping[str, CounterSetting] | None = None,
        chars_per_token: float | None = None,
    ) -> None:
        self._window, self._counter, self._chars_per_token = window, counter, chars_per_token
        self._lock = threading.Lock()
        self._known: LRUCache[Description, Backend] = LRUCache(64)

    def of(self, model: Runnable[Any, Any] | None, name: str | None = None) -> Backend:
        """Without a model, as for another SDK, the settings alone tell. This never asks a server."""
        description = describe(model, name)
        with self._lock:
            if description not in self._known:
                window = _for_model(self._window, description.name)
                counter = cast(CounterSetting | None, _for_model(self._counter, description.name))
                self._known[description] = Backend(description, window, counter, self._chars_per_token)
            return self._known[description]


def resolve_model(model: str | BaseChatModel, **kwargs: Any) -> BaseChatModel:
    """The model itself, or the one that a name such as `ollama:qwen3` stands for."""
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


def _for_model(setting: _T | Mapping[str, _T] | None, name: str) -> _T | None:
    """A table's entry for this model, which may be named with its provider or without Ollama's `:latest`."""
    if not isinstance(setting, Mapping):
        return setting
    bare = name.removeprefix("models/").removesuffix(":latest")
    table = {key.partition(":")[2]: value for key, value in setting.items()} | dict(setting)
    return next((table[key] for key in (name, bare, f"{bare}:latest", "default") if key in table), None)
