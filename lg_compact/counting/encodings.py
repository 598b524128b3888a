"""Measures text with tiktoken, for OpenAI's models.

OpenAI does not publish how it frames messages and tools, so the text is counted and the framing is learned.
tiktoken downloads an encoding on first use with no time limit, so a daemon thread does that and is not waited for
long. Until the encoding is there, the plain estimate counts.
"""

import re
import threading
from collections.abc import Sequence
from concurrent.futures import Future, wait
from functools import cache, cached_property

import tiktoken
from cachetools import LRUCache, cached
from langchain_core.messages import BaseMessage

from lg_compact.core.notices import Notices
from lg_compact.core.tokens.counting import Counter, ToolSchema
from lg_compact.core.tokens.estimate import estimate_text
from lg_compact.counting.estimator import Estimator, FeatureSet

WAIT_SECONDS = 5.0
_OPENAI_NAME = re.compile(r"(openai/|ft:)?(gpt-|chatgpt-|codex-|o\d)")
_OLDER_NAME = re.compile(r"gpt-(3|4($|[-:]))")
_SLICE_CHARS = 50_000  # tiktoken is slow on one endless word, and can overflow its stack
_MAX_CHARS = 10_000_000


def is_openai_name(name: str) -> bool:
    """Tell whether a model's name is that of one of OpenAI's models, which tiktoken can count for."""
    return _OPENAI_NAME.match(name) is not None


class TiktokenCounter:
    """Counts text with tiktoken, and learns the framing of messages from the provider's reports."""

    exact = False

    def __init__(self, model_name: str, fallback: Counter, notices: Notices) -> None:
        self._encoding_name = "cl100k_base" if _OLDER_NAME.search(model_name) else "o200k_base"
        self._fallback, self._notices = fallback, notices
        self._feature_set = load_feature_set(self._encoding_name)

    @property
    def name(self) -> str:
        return self._active_counter().name

    def count(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema] = ()) -> int:
        """Estimate a request's tokens, from tiktoken's count of its text once the encoding has loaded."""
        return self._active_counter().count(messages, tools)

    def observe(
        self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema], reported: int, *, certain: bool = False
    ) -> None:
        """Calibrate the counter that is in use with the provider's count of a request."""
        self._active_counter().observe(messages, tools, reported, certain=certain)

    @cached_property
    def _estimator(self) -> Counter:
        """The estimator whose one text feature is tiktoken's count. It needs the loaded encoding."""
        return Estimator(self._feature_set.result())

    def _active_counter(self) -> Counter:
        """Return the tiktoken estimator once its encoding has loaded. Until then, warn and return the fallback."""
        if self._feature_set.done() and not self._feature_set.exception():
            return self._estimator
        self._notices.add(
            "tiktoken",
            f"tiktoken's encoding {self._encoding_name} could not be loaded; counting with an estimate. "
            "Without internet, set TIKTOKEN_CACHE_DIR to a folder that holds it.",
        )
        return self._fallback


@cache
def load_feature_set(encoding_name: str) -> Future[FeatureSet]:
    """Start loading a tiktoken encoding in a thread, and return a future of its feature set.

    The first call for an encoding waits up to `WAIT_SECONDS` for it. Later ones get the same future, even if it failed.
    """
    loaded: Future[FeatureSet] = Future()

    def load() -> None:
        """Load the encoding, and put its feature set or the error in the future."""
        try:
            loaded.set_result(_feature_set_for(tiktoken.get_encoding(encoding_name)))
        except Exception as error:
            loaded.set_exception(error)

    threading.Thread(target=load, name="lg-compact-tiktoken", daemon=True).start()
    wait([loaded], WAIT_SECONDS)
    return loaded


def _feature_set_for(encoding: tiktoken.Encoding) -> FeatureSet:
    """Return a feature set whose one feature is a text's token count in this encoding."""

    @cached(LRUCache(16_384), key=lambda text: (len(text), hash(text)), lock=threading.Lock())
    def tokens(text: str) -> tuple[int]:
        """Count a text's tokens in slices, or estimate them if it is huge."""
        if len(text) > _MAX_CHARS:
            return (estimate_text(text),)
        slices = (text[start : start + _SLICE_CHARS] for start in range(0, len(text), _SLICE_CHARS))
        return (sum(len(encoding.encode_ordinary(piece)) for piece in slices),)

    return FeatureSet(f"tiktoken {encoding.name}", tokens, [1.0], uncertainty=0.01)
