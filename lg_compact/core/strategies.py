"""Defines the strategies, which decide what a compaction takes out of the view.

A strategy only proposes. The engine moves cuts to the edges of rounds, keeps the current request and the newest
round, leaves a ref for whatever goes, and takes more if the proposal does not reach the target.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar, runtime_checkable

from lg_compact.core.errors import SettingsError

Message_co = TypeVar("Message_co", covariant=True)
Message_contra = TypeVar("Message_contra", contravariant=True)


@dataclass(frozen=True)
class History(Generic[Message_co]):
    """The whole conversation, as a strategy sees it. The sequences share their positions."""

    messages: Sequence[Message_co]
    """The framework's own message objects."""
    roles: Sequence[str]
    """`system`, `user`, `assistant` or `tool`."""
    tokens: Sequence[int]
    """The estimated size of each message in the view: 0 for those already out of it."""
    start: int
    """The first position still in view, leading system messages aside."""
    recent: int
    """Where the newest messages begin, by the `keep_tokens` and `keep_messages` settings."""
    target: int
    """How many tokens of messages may remain."""


@dataclass(frozen=True)
class Plan:
    """What a strategy proposes to hide, keep and mask, by position in the history."""

    hide_before: int = 0
    """Earlier messages leave the view."""
    summarize: bool = False
    """Whether the summarizer writes what replaces them. Without it, no model is called."""
    keep: Collection[int] = ()
    """Hidden messages to go on quoting word for word."""
    mask: Collection[int] = ()
    """Tool results to replace by a ref."""
    tidy: bool = False
    """Apply the lossless rules first, and hide nothing if they reach the target."""


@runtime_checkable
class Strategy(Protocol[Message_contra]):
    """Decides which messages a compaction hides. Any object with a `plan` method is one.

    Example:
        ```python
        class KeepLastTen:
            def plan(self, history: History[BaseMessage]) -> Plan:
                return Plan(hide_before=max(0, len(history.messages) - 10), summarize=True)


        CompactionMiddleware(strategy=KeepLastTen())
        ```
    """

    def plan(self, history: History[Message_contra]) -> Plan:
        """Return what to hide, keep and mask in this history."""


def name_of(strategy: Strategy[Any]) -> str:
    """Return a strategy's name as events report it, which is the name of its class."""
    return type(strategy).__name__


@dataclass(frozen=True)
class _Validated:
    """The base of strategies whose fields must be whole numbers from 0, or None."""

    def __post_init__(self) -> None:
        """Raise `SettingsError` if a field is neither None nor a whole number from 0."""
        for name, value in vars(self).items():
            if value is not None and (not isinstance(value, int) or value < 0):
                raise SettingsError(f"{type(self).__name__}: `{name}` must be a whole number from 0, not {value!r}.")


@dataclass(frozen=True)
class Ladder:
    """Apply the lossless rules, then summarize all but the newest messages. This is the default strategy."""

    def plan(self, history: History[object]) -> Plan:
        return Plan(hide_before=history.recent, summarize=True, tidy=True)


@dataclass(frozen=True)
class RulesOnly:
    """Remove repeated results, old reasoning and terminal noise.

    No model is called. Use it as `strategy=RulesOnly()`.
    """

    def plan(self, history: History[object]) -> Plan:
        return Plan(tidy=True)


@dataclass(frozen=True)
class MaskToolResults(_Validated):
    """Replace all but the newest `keep` tool results by their refs.

    No model is called. Use it as `strategy=MaskToolResults(keep=5)`.

    Raises:
        SettingsError: if `keep` is not a whole number from 0.
    """

    keep: int = 3

    def plan(self, history: History[object]) -> Plan:
        results = [at for at in range(history.start, len(history.roles)) if history.roles[at] == "tool"]
        return Plan(mask=results[: max(0, len(results) - self.keep)])


@dataclass(frozen=True)
class KeepRecent(_Validated):
    """Keep the newest `messages` messages.

    No model is called. Use it as `strategy=KeepRecent(messages=20)`.

    Raises:
        SettingsError: if `messages` is not a whole number from 0.
    """

    messages: int = 10

    def plan(self, history: History[object]) -> Plan:
        return Plan(hide_before=len(history.messages) - self.messages)


@dataclass(frozen=True)
class SlidingWindow(_Validated):
    """Keep the newest messages that fit in `tokens`, which is the target unless given.

    No model is called. Use it as `strategy=SlidingWindow(tokens=8000)`.

    Raises:
        SettingsError: if `tokens` is neither None nor a whole number from 0.
    """

    tokens: int | None = None

    def plan(self, history: History[object]) -> Plan:
        room = history.target if self.tokens is None else self.tokens
        start = len(history.messages)
        for position in reversed(range(history.start, start)):
            room -= history.tokens[position]
            if room < 0:
                break
            if history.roles[position] != "tool":
                start = position
        return Plan(hide_before=start)


@dataclass(frozen=True)
class KeepFirstAndLast(_Validated):
    """Keep the `first` messages after the system prompt, quoted, and the `last` ones.

    No model is called. Use it as `strategy=KeepFirstAndLast(first=1, last=20)`.

    Raises:
        SettingsError: if either is not a whole number from 0.
    """

    first: int = 2
    last: int = 10

    def plan(self, history: History[object]) -> Plan:
        opening = next((at for at, role in enumerate(history.roles) if role != "system"), 0)
        return Plan(hide_before=len(history.messages) - self.last, keep=range(opening, opening + self.first))


BY_NAME: dict[str, Strategy[Any]] = {
    "ladder": Ladder(),
    "rules_only": RulesOnly(),
    "mask_tool_results": MaskToolResults(),
    "keep_recent": KeepRecent(),
    "sliding_window": SlidingWindow(),
    "keep_first_and_last": KeepFirstAndLast(),
}
