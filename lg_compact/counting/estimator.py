"""Estimates token counts for a model whose template or tokenizer is out of reach.

A request is a vector of features, and its size is linear in them. The weights are learned from the provider's
reports by Bayesian regression, so the estimator also knows how unsure it is and adds that as a margin. Text of a
kind that no report has covered keeps its prior weight and its whole margin. A request that extends a reported one
is estimated only for what was added. Each thread has its own, so that its reports change no other's count.
"""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from cachetools import LRUCache
from langchain_core.messages import AIMessage, BaseMessage

from lg_compact.core.history.memo import per_message
from lg_compact.core.history.messages import blocks_of, calls_of, is_reasoning, reasoning_of, to_json
from lg_compact.core.tokens import estimate
from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.counting.outliers import OutlierFilter

Vector = Sequence[float]
_Measure = tuple[Vector, float]
"""The summed features of some messages, and their unevenness: the share of their noise that does not cancel out."""


class _Part(NamedTuple):
    """One measured part of a request."""

    key: int
    """A hash of its text."""
    features: Vector
    size: float
    """Its tokens at the prior weights."""


@dataclass(frozen=True)
class FeatureSet:
    """A way to measure text: its features, their prior weights, and each weight's relative uncertainty."""

    name: str
    features: Callable[[str], Vector]
    weights: Vector
    uncertainty: float

    def size(self, text: str) -> float:
        """Return a text's tokens at the prior weights."""
        return _dot_product(self.weights, self.features(text)) if text else 0

    def of_message(self, message: BaseMessage) -> Vector:
        """Return the features of a message's text, followed by those of its framing."""
        reasoning = self.size(reasoning_of(message))
        # An encrypted or summarized block stands for more than it shows, and only the reply's usage says how much.
        if isinstance(message, AIMessage) and message.usage_metadata and any(map(is_reasoning, blocks_of(message))):
            reasoning = max(reasoning, message.usage_metadata.get("output_token_details", {}).get("reasoning") or 0)
        framing = _Framing(
            messages=1, calls=len(calls_of(message)), reasoning=reasoning, media=estimate.media_tokens(message)
        )
        return [*map(sum, zip(*map(self.features, estimate.texts_in(message)), strict=True)), *framing]

    @cached_property
    def prior(self) -> Vector:
        """The weights before any report: those of text, followed by those of framing."""
        return [*self.weights, *_FRAMING_WEIGHTS]

    @cached_property
    def first_covariance(self) -> Sequence[Vector]:
        """The covariance of the weights before any report."""
        # Text weights err together, by the tokenizer's overall efficiency, and each on its own.
        shared = [*(weight * self.uncertainty * 0.6 for weight in self.weights), *_Framing()]
        own = [*(weight * self.uncertainty for weight in self.weights), *_FRAMING_UNCERTAINTIES]
        covariance = [[a * b for b in shared] for a in shared]
        for index, uncertainty in enumerate(own):
            covariance[index][index] += uncertainty**2
        return covariance

    @cached_property
    def part_for(self) -> Callable[[BaseMessage], _Part]:
        """A memoized function that measures one message. No report changes the result, so all threads share it."""
        return per_message(lambda message: self.part(_message_key(message), self.of_message(message)))

    def part(self, key: int, features: Vector) -> _Part:
        """Return a part of a request with these features, sized at the prior weights."""
        return _Part(key, features, _dot_product(self.prior, features))

    def parts_of(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema]) -> list[_Part]:
        """Measure a request: first its tools and framing, and then each message."""
        schemas = to_json(list(tools)) if tools else ""
        framing = _Framing(request=1, tool_preamble=bool(tools), schemas=self.size(schemas))
        head = self.part(hash(schemas), [*(0 for _ in self.weights), *framing])
        return [head, *map(self.part_for, messages)]


BY_FEATURES = FeatureSet("estimate", estimate.text_features, estimate.WEIGHTS, uncertainty=0.2)


def by_characters(chars_per_token: float) -> FeatureSet:
    """Return the feature set for the `chars_per_token` setting, whose one feature is a text's length."""
    name = f"estimate at {chars_per_token:g} characters a token"
    return FeatureSet(name, features=lambda text: [len(text)], weights=[1 / chars_per_token], uncertainty=0.05)


class _Framing(NamedTuple):
    """What a request costs beyond its text. The last three are in tokens at the prior weights."""

    request: float = 0
    tool_preamble: float = 0
    messages: float = 0
    calls: float = 0
    schemas: float = 0
    reasoning: float = 0  # some providers send it back to the model and some drop it
    media: float = 0


_FRAMING_WEIGHTS = _Framing(3, 30, estimate.MESSAGE_FRAME, estimate.CALL_FRAME, 1, 1, 1)
_FRAMING_UNCERTAINTIES = _Framing(4, 60, 2, 8, 0.15, 0.4, 0.4)
_NOISE = 0.15  # as a share of the uncertainty: how much texts with the same features differ
_DRIFT = 0.0005  # the share of its first uncertainty that a weight regains at each report
_MIN_RATIO, _MAX_RATIO = 0.2, 8.0  # real tokenizers stay within these multiples of the prior; a scripted model may not
_HIDDEN_TOKENS = 5_000  # what a provider may add unseen, such as the prompt of a built-in tool
_MAX_REPORTS = 64  # only the latest matter, but a thread may fork, and its summaries are reported too


@dataclass(frozen=True)
class _Report:
    """A provider's count of a request."""

    key: int
    tokens: int
    added: _Measure
    """What the request holds beyond the longest prefix that was reported before."""
    added_tokens: int


class Estimator:
    """A counter that estimates from features, and learns their weights from one thread's reports."""

    exact = False

    def __init__(self, feature_set: FeatureSet = BY_FEATURES) -> None:
        self.name = feature_set.name
        self._feature_set, self._prior = feature_set, feature_set.prior
        self._lock = threading.Lock()
        self._reports: LRUCache[int, int] = LRUCache(_MAX_REPORTS)
        self._last_report: tuple[int, int] | None = None
        self._outliers: OutlierFilter[_Report] = OutlierFilter()
        self._weights, self._covariance = feature_set.prior, feature_set.first_covariance

    def count(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema] = ()) -> int:
        """Estimate a request's tokens, as the likeliest size plus one standard deviation."""
        expected, deviation = self._predict(self._feature_set.parts_of(messages, tools))
        return math.ceil(expected + deviation)

    def observe(
        self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema], reported: int, *, certain: bool = False
    ) -> None:
        """Learn from the provider's count, unless it is a repeat, implausible or an unconfirmed outlier."""
        parts = self._feature_set.parts_of(messages, tools)
        keys = _prefix_keys(parts)
        with self._lock:
            if self._reports.get(keys[-1]) == reported or (self._last_report == (keys[-1], reported) and not certain):
                return
            self._last_report = (keys[-1], reported)
        whole, _ = self._sum_features(parts)
        least, most = self._plausible_sizes(whole)
        if not least < reported <= most + _HIDDEN_TOKENS:
            return
        with self._lock:
            length, known = self._longest_reported(keys[:-1])
        if reported == known:  # a longer request of the same size is a constant, not a count
            return
        report = _Report(keys[-1], reported, self._sum_features(parts[length:]), reported - known)
        expected, deviation = self._predict(parts)
        with self._lock:
            for accepted in self._outliers.accept(report, reported, expected, deviation, certain=certain):
                self._learn(accepted)

    def _predict(self, parts: Sequence[_Part]) -> tuple[float, float]:
        """Return a request's likeliest size, and its standard deviation."""
        keys = _prefix_keys(parts)
        with self._lock:
            length, known = self._longest_reported(keys)
            weights, covariance = self._weights, self._covariance
        rest, unevenness = self._sum_features(parts[length:])
        least, _ = self._plausible_sizes(rest)
        expected = max(_dot_product(weights, rest), least)
        from_weights = sum(
            amount * _dot_product(row, rest) for amount, row in zip(rest, covariance, strict=True) if amount
        )
        variance = from_weights + self._noise_variance(expected * unevenness)
        return known + expected, math.sqrt(max(0.0, variance))

    def _learn(self, report: _Report) -> None:
        """Store a report, and fit the weights to what it added if that is plausible."""
        self._reports[report.key] = report.tokens
        features, unevenness = report.added
        least, most = self._plausible_sizes(features)
        if least <= report.added_tokens <= most:
            self._fit(features, unevenness, report.added_tokens)

    def _longest_reported(self, keys: Sequence[int]) -> tuple[int, int]:
        """Return the length in parts and the size in tokens of the longest prefix that was reported, or (0, 0)."""
        for length in range(len(keys), 0, -1):
            if keys[length - 1] in self._reports:
                return length, self._reports[keys[length - 1]]
        return 0, 0

    def _fit(self, vector: Vector, unevenness: float, tokens: int) -> None:
        """Update the weights from one measured size, by a step of a Kalman filter.

        It replaces the lists, so that a count in progress keeps weights and a covariance that belong together.
        """
        expected = _dot_product(self._weights, vector)
        spread = [_dot_product(row, vector) for row in self._covariance]
        variance = _dot_product(vector, spread) + self._noise_variance(expected * unevenness) + 4
        self._weights = [
            max(0.0, weight + share * (tokens - expected) / variance)
            for weight, share in zip(self._weights, spread, strict=True)
        ]
        self._covariance = [
            [
                (1 - _DRIFT) * (now - a * b / variance) + _DRIFT * first
                for now, first, b in zip(row, first_row, spread, strict=True)
            ]
            for row, first_row, a in zip(self._covariance, self._feature_set.first_covariance, spread, strict=True)
        ]

    def _noise_variance(self, tokens: float) -> float:
        """Return the variance between texts that have the same features and about this size."""
        return (_NOISE * self._feature_set.uncertainty * tokens) ** 2

    def _plausible_sizes(self, features: Vector) -> tuple[float, float]:
        """Return the fewest and the most tokens that a real tokenizer could give for these features."""
        # The last two are reasoning and media, which may cost next to nothing.
        return _MIN_RATIO * _dot_product(self._prior[:-2], features), _MAX_RATIO * _dot_product(self._prior, features)

    def _sum_features(self, parts: Sequence[_Part]) -> _Measure:
        """Return the summed features of these parts, and the share of their noise that does not cancel out."""
        if not parts:
            return [0] * len(self._prior), 0
        _, vectors, sizes = zip(*parts, strict=True)
        features = list(map(sum, zip(*vectors, strict=True)))
        return features, math.hypot(*sizes) / max(1, sum(sizes))


def request_key(messages: Sequence[BaseMessage], tools: Sequence[ToolSchema]) -> int:
    """Return a hash of a request's text and tools. It holds only within one process."""
    return hash((to_json(list(tools)), *map(_message_key, messages)))


def _prefix_keys(parts: Sequence[_Part]) -> list[int]:
    """Return a hash of each prefix of a request, from its first part alone to the whole."""
    return list(accumulate((part.key for part in parts), lambda before, key: hash((before, key))))


@per_message
def _message_key(message: BaseMessage) -> int:
    """Return a hash of a message's text, reasoning and media size, whatever the shape of its blocks."""
    content = (*estimate.texts_in(message), reasoning_of(message), estimate.media_tokens(message))
    return hash((message.type, message.name, content))


def _dot_product(left: Vector, right: Vector) -> float:
    return float(sum(map(mul, left, right)))
