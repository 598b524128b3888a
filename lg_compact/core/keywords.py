"""The settings as keywords, so that editors complete them and type checkers check them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from langchain_core.embeddings import Embeddings
from langchain_core.runnables import Runnable
from typing_extensions import TypedDict

from lg_compact.core.events import Hook
from lg_compact.core.strategies import Strategy

_Counter = Callable[..., int] | str | Path


class Keywords(TypedDict, total=False):
    """Each field of `Settings` but `summarizer`, for which other SDKs' adapters take their own models too."""

    window: int | Mapping[str, int] | None
    counter: _Counter | Mapping[str, _Counter] | None
    chars_per_token: float | None
    reply_tokens: int | None
    prompt_caching: bool

    enabled: bool
    auto_compact: bool
    commands: bool
    trigger: float | Literal["cost"]
    target: float | None
    strategy: Strategy[Any] | str
    keep_tokens: int
    keep_messages: int
    max_tool_result_tokens: int
    rounds_per_pass: int

    summarizer_window: int | None
    summary_prompt: str
    chunk_tokens: int
    chunk_overlap_tokens: int
    max_chunks: int | None
    history_share: float
    min_messages: int
    max_summary_tokens: int
    summary_budget_tokens: int
    summary_timeout_seconds: float
    concurrency: int
    warm_prefix: bool
    background: bool
    cache: Any
    cache_scope: str | Callable[..., str]
    cache_ttl_seconds: float | None

    index_tokens: int
    user_words_tokens: int
    attachment_memory: bool
    pins: Sequence[str]
    exempt_tools: Collection[str]
    keep_state: Sequence[str]

    auto_recall: bool
    auto_recall_tokens: int
    embeddings: Embeddings | None
    recall_tool: str | None
    usage_tool: str | None
    compact_tool: str | None

    stream_events: bool
    hooks: Sequence[Hook]


class SettingsKeywords(Keywords, total=False):
    """Every field of `Settings`, as keyword arguments."""

    summarizer: Runnable[Any, Any] | str | None
