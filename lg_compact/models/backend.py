"""What is known of one model on one server."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableBinding

from lg_compact.core.counting import Counter, ToolSchema
from lg_compact.core.errors import UnknownWindowError
from lg_compact.models.errors import Overflow
from lg_compact.models.estimator import Estimator

CountFunction = Callable[[Sequence[BaseMessage], Sequence[ToolSchema]], int]
CounterSetting = CountFunction | str | Path


@dataclass(frozen=True)
class Window:
    tokens: int
    input_only: bool
    source: str


class _FunctionCounter:
    name = "your counter"
    exact = True

    def __init__(self, function: CountFunction) -> None:
        self._function = function

    def count(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema] = ()) -> int:
        return self._function(list(messages), list(tools))

    def observe(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema], reported: int) -> None:
        return


class Backend:
    def __init__(self, model: Any, name: str, window: int | None, counter: CounterSetting | None) -> None:
        self._profile = getattr(model, "profile", None) or {}
        self._window = window
        self._learned: int | None = None
        self.name = name
        self.identity = f"{type(model).__name__}:{name}"
        self.counter: Counter = _FunctionCounter(counter) if callable(counter) else Estimator()
        self.reply_tokens: int | None = getattr(model, "max_tokens", None)
        self.supports_tools: bool = self._profile.get("tool_calling", True)
        self.sees_images: bool = self._profile.get("image_inputs", False)
        self.binds_reasoning = False

    def window(self) -> Window:
        tokens = self._window or self._profile.get("max_input_tokens")
        if self._learned and (not tokens or self._learned < tokens):
            return Window(self._learned, False, "overflow error")
        if not tokens:
            raise UnknownWindowError(f"The window of {self.name} is unknown. Pass it, as in window=32_000.")
        return Window(tokens, not self._window, "settings" if self._window else "profile")

    def learn(self, overflow: Overflow) -> None:
        self._learned = overflow.window or self._learned

    def silent_cut(self, counted: int, reply: AIMessage) -> Overflow | None:
        return None

    def for_agent(self, model: BaseChatModel) -> BaseChatModel:
        return model

    def for_summary(self, model: Runnable[Any, Any], max_tokens: int) -> Runnable[Any, Any]:
        return model

    def cache_settings(
        self, messages: Sequence[BaseMessage], tools: Sequence[Any], settings: Mapping[str, Any]
    ) -> dict[str, Any]:
        return {}

    def take_notices(self) -> list[str]:
        return []


class Backends:
    def __init__(
        self,
        window: int | Mapping[str, int] | None = None,
        counter: CounterSetting | Mapping[str, CounterSetting] | None = None,
        chars_per_token: float | None = None,
    ) -> None:
        self._window, self._counter = window, counter
        self._known: dict[object, Backend] = {}

    def of(self, model: Runnable[Any, Any] | None, name: str | None = None) -> Backend:
        while isinstance(model, RunnableBinding):
            model = model.bound
        name = name or getattr(model, "model_name", None) or getattr(model, "model", None) or type(model).__name__
        window, counter = (
            setting.get(name, setting.get("default")) if isinstance(setting, Mapping) else setting
            for setting in (self._window, self._counter)
        )
        key = (type(model), name, str(getattr(model, "profile", None)))
        return self._known.setdefault(key, Backend(model, name, window, counter))


def resolve_model(model: str | BaseChatModel, **kwargs: Any) -> BaseChatModel:
    return init_chat_model(model, **kwargs) if isinstance(model, str) else model
