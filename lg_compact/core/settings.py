"""Every setting, with its range. A wrong one fails at construction."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from langchain_core.embeddings import Embeddings
from langchain_core.runnables import Runnable
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    InstanceOf,
    SkipValidation,
    ValidationError,
    field_validator,
    model_validator,
)

from lg_compact.core.errors import SettingsError
from lg_compact.core.events import Hook
from lg_compact.core.strategies import BY_NAME, Ladder, Strategy

SMALLEST_WINDOW = 256
DEFAULT_TRIGGER = 0.75
DEFAULT_TARGET = 0.55

_Window = Annotated[int, Field(ge=SMALLEST_WINDOW)]
_Counter = Callable[..., int] | str | Path
_ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
_Name = Annotated[str, Field(pattern=r"\S")]
_Tokens = Annotated[int, Field(ge=64)]
# A smaller number is more likely a percentage given by mistake than a number of tokens.
_NoPercentage = Annotated[int, Field(gt=100)]

_SWITCH = "true or false"
_FROM_0 = "a whole number from 0"
_FROM_1 = "a whole number from 1"
_TOKENS = "a number of tokens from 64"
_TOOL_NAME = "a tool name of letters, digits, _ and -, or None"


class Settings(BaseModel):
    """The keyword settings that every entry point takes. Each `description` completes "must be".

    A size that you leave unset follows the window, below its default and above it. A size that you set is kept, and
    shrinks only as far as it must for everything to fit.

    ```python
    shared = Settings(window=32_768, trigger=0.6)
    CompactionMiddleware(settings=shared, background=True)
    ```
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    # The model
    window: _Window | Mapping[str, _Window] | None = Field(
        None, description=f"a number of tokens from {SMALLEST_WINDOW}, or a table of those by model name"
    )
    """Prompt and reply together. Discovered unless given. A table's fallback is under `default`."""
    counter: _Counter | Mapping[str, _Counter] | None = Field(
        None, description="a function (messages, tools) -> int, a tokenizer's name or folder, or a table of those"
    )
    chars_per_token: float | None = Field(None, gt=0, le=20, description="above 0 and at most 20")
    """Replaces the built-in estimate."""
    reply_tokens: int | None = Field(None, ge=0, description=_FROM_0)
    """Reserved for the reply: the model's `max_tokens`, else 2,000."""
    prompt_caching: bool = Field(True, description=_SWITCH)
    """Tell providers with explicit prompt caching that the view is a stable prefix."""

    # When, and how deep
    enabled: bool = Field(True, description=_SWITCH)
    auto_compact: bool = Field(True, description=_SWITCH)
    commands: bool = Field(True, description=_SWITCH)
    trigger: Annotated[float, Field(ge=0.25, le=1)] | _NoPercentage | Literal["cost"] = Field(
        DEFAULT_TRIGGER, description='a share of the window from 0.25 to 1, a number of tokens above 100, or "cost"'
    )
    target: Annotated[float, Field(gt=0, lt=1)] | _NoPercentage | None = Field(
        None,
        description="a share of the window between 0 and 1, or a number of tokens above 100, and below the trigger",
    )
    """The most that may remain: 0.55, and lower with a lower trigger."""
    strategy: SkipValidation[InstanceOf[Strategy[Any]]] = Field(
        Ladder(), description=f"one of {', '.join(BY_NAME)}, or an object with a plan(history) method"
    )
    keep_tokens: int = Field(6000, ge=0, description=_FROM_0)
    keep_messages: int = Field(5, ge=0, description=_FROM_0)
    max_tool_result_tokens: int = Field(4000, ge=0, description=f"{_FROM_0}, where 0 is no cap")
    rounds_per_pass: int = Field(6, ge=0, description=f"{_FROM_0}, where 0 is no cap")
    """For `create_compacting_agent`."""

    # Summaries
    summarizer: InstanceOf[Runnable[Any, Any]] | _Name | None = Field(
        None, description='a chat model, its name, or "digest"'
    )
    """The agent's model unless given. With `digest`, no model is called."""
    summarizer_window: _Window | None = Field(None, description=f"a number of tokens from {SMALLEST_WINDOW}")
    summary_prompt: str = Field("full", description='"full", "compact", or a Jinja template that uses {{ transcript }}')
    chunk_tokens: _Tokens = Field(16_000, description=_TOKENS)
    chunk_overlap_tokens: int = Field(0, ge=0, description=f"{_FROM_0}, and below chunk_tokens")
    max_chunks: int | None = Field(None, ge=1, description=f"{_FROM_1}, or None")
    """The most chunks in one compaction, as long as the view fits without the rest."""
    history_share: float = Field(1.0, gt=0, le=1, description="above 0 and at most 1")
    """How much of the older history one compaction takes, as long as that reaches the target."""
    min_messages: int = Field(3, ge=1, description=_FROM_1)
    """Fewer than this are not worth a summary, as long as the view fits."""
    max_summary_tokens: _Tokens = Field(1500, description=_TOKENS)
    summary_budget_tokens: _Tokens = Field(12_000, description=_TOKENS)
    summary_timeout_seconds: float = Field(900, gt=0, description="above 0")
    """For one summary request. The default lets a slow local model read a chunk and answer."""
    concurrency: int = Field(4, ge=1, le=64, description="from 1 to 64")
    warm_prefix: bool = Field(True, description=_SWITCH)
    """Ask the agent's model for a summary on top of the prompt that it has just read."""
    background: bool = Field(False, description=_SWITCH)
    cache: Any = Field(None, description="a SQLite path, a LangGraph BaseStore, or langgraph.config.get_store")
    cache_scope: str | Callable[..., str] = Field(
        "default", description="a name, or a function from a run's config to one"
    )
    cache_ttl_seconds: float | None = Field(None, gt=0, description="above 0, or None")

    # What code carries over
    index_tokens: int = Field(1000, ge=0, description=_FROM_0)
    user_words_tokens: int = Field(4000, ge=0, description=_FROM_0)
    attachment_memory: bool = Field(True, description=_SWITCH)
    pins: tuple[str, ...] = Field((), description="a list of texts")
    exempt_tools: frozenset[str] = Field(frozenset(), description="a list of tool names")
    keep_state: tuple[str, ...] = Field(("todos", "async_tasks"), description="a list of state keys")
    """Keys of the graph's state that are shown again after each compaction."""

    # Recall and the model's tools
    auto_recall: bool = Field(False, description=_SWITCH)
    auto_recall_tokens: _Tokens = Field(2000, description=_TOKENS)
    embeddings: InstanceOf[Embeddings] | None = Field(None, description="a LangChain Embeddings object")
    recall_tool: _ToolName | None = Field("recall", description=_TOOL_NAME)
    usage_tool: _ToolName | None = Field("get_context_usage", description=_TOOL_NAME)
    compact_tool: _ToolName | None = Field(None, description=_TOOL_NAME)
    """A tool with which the model compacts when it has finished a part of its work."""

    # Events
    stream_events: bool = Field(False, description=_SWITCH)
    """Write events to the graph's custom stream. Hooks get them either way."""
    hooks: tuple[Hook, ...] = Field((), description="a list of functions that take an event")

    @field_validator("strategy", mode="before")
    @classmethod
    def _strategy_by_name(cls, value: object) -> object:
        """Look up a strategy that is given by name, and reject a value that is no strategy object."""
        strategy = BY_NAME.get(value) if isinstance(value, str) else value
        if not isinstance(strategy, Strategy) or isinstance(strategy, type):
            raise ValueError("not a strategy")
        return strategy

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        """Reject settings that contradict each other, such as a target above the trigger."""
        if self.target and self.trigger != "cost":
            same_unit = (self.target < 1) == (self.trigger <= 1)
            if same_unit and self.target >= self.trigger:
                raise self.error("target", self.target)
        if self.chunk_overlap_tokens >= self.chunk_tokens:
            raise self.error("chunk_overlap_tokens", self.chunk_overlap_tokens)
        for name in ("trigger", "target", "reply_tokens"):
            tokens = getattr(self, name)
            if isinstance(self.window, int) and isinstance(tokens, int) and tokens > self.window:
                raise SettingsError(f"`{name}` must be within the window of {self.window:,}, not {tokens:,}.")
        names = [name for name in (self.recall_tool, self.usage_tool, self.compact_tool) if name]
        if len(set(names)) < len(names):
            raise SettingsError("`recall_tool`, `usage_tool` and `compact_tool` must differ.")
        return self

    @classmethod
    def of(cls, values: Mapping[str, Any], base: "Settings | None" = None) -> Self:
        """Validate keyword settings. They override those that were set in `base`.

        Raises:
            SettingsError: naming the setting and its range, or the nearest name to a misspelt one.
        """
        values = {**_explicit_values(base), **values}
        try:
            return cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            if not first["loc"]:
                raise first["ctx"]["error"] from None
            name = str(first["loc"][0])
            raise cls.error(name, values[name]) from None

    @classmethod
    def error(cls, name: str, value: object) -> SettingsError:
        """Return the error for a setting that is unknown, or whose value is out of range."""
        field = cls.model_fields.get(name)
        if field:
            return SettingsError(f"`{name}` must be {field.description}, not {repr(value)[:80]}.")
        nearest = get_close_matches(name, cls.model_fields, n=1, cutoff=0)[0]
        return SettingsError(f"`{name}` is not a setting. Did you mean `{nearest}`?")


def _explicit_values(settings: Settings | None) -> dict[str, Any]:
    """Return only the settings that were set, because those keep their value while a default follows the window.

    Raises `SettingsError` if `settings` is neither a `Settings` nor None.
    """
    if settings is None:
        return {}
    if not isinstance(settings, Settings):
        raise SettingsError(
            f"`settings` must be a Settings object, not {type(settings).__name__}. Unpack a dict with **."
        )
    return {name: getattr(settings, name) for name in settings.model_fields_set}
