"""The metrics that need no judge. Each scores from 0 to 1, higher is better, and its reason names what went wrong."""

import asyncio
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from deepeval.errors import MissingTestCaseParamsError
from deepeval.metrics import BaseMetric
from deepeval.test_case import LLMTestCase
from langchain_core.messages import BaseMessage

from lg_compact.core.tokens.estimate import estimate_message
from lg_compact.evals.case import playback_of
from lg_compact.evals.playback import Playback
from lg_compact.evals.scenario import Scenario
from lg_compact.evals.structure import structural_flaws
from lg_compact.evals.wording import mentions, text_in

ScoreAndReason = tuple[float, str]

_MAX_FAILURES_NAMED = 5


class CompactionMetric(BaseMetric):
    """The base of the metrics. Each measures a case that `compaction_case` or `cases_of` made.

    Args:
        threshold: The lowest score that passes, from 0 to 1.

    Raises:
        ValueError: if the threshold is out of range.
    """

    title: ClassVar[str]
    default_threshold: ClassVar[float] = 1.0

    def __init__(self, threshold: float | None = None) -> None:
        if threshold is not None and not 0 <= threshold <= 1:
            raise ValueError(f"`threshold` must be from 0 to 1, not {threshold!r}.")
        self.threshold = self.default_threshold if threshold is None else threshold
        self.include_reason, self.verbose_mode = True, False

    @property
    def __name__(self) -> str:
        return self.title

    def measure(self, test_case: LLMTestCase, *args: Any, **kwargs: Any) -> float:
        """Score a test case, and set `score`, `reason` and `success`."""
        playback = playback_of(test_case)
        score, reason = self._score_and_reason(playback)
        self.score, self.reason = score, " ".join([reason, *playback.compacted.warnings])
        self.is_successful()
        return score

    async def a_measure(self, test_case: LLMTestCase, *args: Any, **kwargs: Any) -> float:
        return await asyncio.to_thread(self.measure, test_case)

    @abstractmethod
    def _score_and_reason(self, playback: Playback) -> ScoreAndReason:
        """Return the metric's score for a playback, and the reason for it."""

    def _score_share(self, failures: Sequence[str], total: int, things: str, outcome: str) -> ScoreAndReason:
        """Score the share of `total` that did not fail. The reason reads "3 of 4 <things> <outcome>".

        Raise `MissingTestCaseParamsError` if `total` is 0.
        """
        if not total:
            raise MissingTestCaseParamsError(f"{self.title} has nothing to measure: there are no {things}.")
        named = "; ".join(list(dict.fromkeys(failures))[:_MAX_FAILURES_NAMED])
        reason = f"{total - len(failures)} of {total} {things} {outcome}."
        return (total - len(failures)) / total, f"{reason} Not so: {named}." if failures else reason


class FactRecallMetric(CompactionMetric):
    """The share of facts whose answer is in view after compaction, with a word to say what it means."""

    title = "Fact recall"
    default_threshold = 0.7

    def _score_and_reason(self, playback: Playback) -> ScoreAndReason:
        text, facts = text_in(self._view_to_search(playback)), playback.scenario.literal_facts
        lost = [fact.answer for fact in facts if not playback.scenario.is_kept(fact, text)]
        return self._score_share(lost, len(facts), "facts", "are in view")

    def _view_to_search(self, playback: Playback) -> Sequence[BaseMessage]:
        """Return the view in which the answers are looked for."""
        return playback.compacted.view


class ConsolidatedRecallMetric(FactRecallMetric):
    """The share of facts still in view after the older summaries are merged, as in a longer conversation."""

    title = "Fact recall after consolidation"

    def _view_to_search(self, playback: Playback) -> Sequence[BaseMessage]:
        return playback.consolidated


class StaleValuesMetric(CompactionMetric):
    """The share of updated facts that do not mislead: an old value may be in view only if the current one is."""

    title = "No stale values"

    def _score_and_reason(self, playback: Playback) -> ScoreAndReason:
        text = text_in(playback.compacted.view)
        updated = [fact for fact in playback.scenario.facts if fact.stale]
        misleading = []
        for fact in updated:
            stale = [value for value in fact.stale if mentions(text, value)]
            if stale and not mentions(text, fact.answer):
                misleading.append(f"{stale[0]} is in view without {fact.answer}")
        return self._score_share(misleading, len(updated), "updated facts", "are free of stale values")


class KeptConstraintsMetric(CompactionMetric):
    """The share of constraints that stand word for word in every request after they were said."""

    title = "Kept constraints"

    def _score_and_reason(self, playback: Playback) -> ScoreAndReason:
        total = len(set(playback.scenario.constraints))
        return self._score_share(playback.lost_constraints, total, "constraints", "were always in view")


class PromptReductionMetric(CompactionMetric):
    """The share of the transcript's tokens that the last view saves. Both are measured by the built-in estimate."""

    title = "Prompt reduction"
    default_threshold = 0.5

    def _score_and_reason(self, playback: Playback) -> ScoreAndReason:
        before, after = (sum(map(estimate_message, part)) for part in (playback.messages, playback.compacted.view))
        return max(0.0, 1 - after / before), f"About {before:,} tokens became {after:,}."


class StructuralIntegrityMetric(CompactionMetric):
    """The share of requests that fit, pair every call with its result, and keep the system prompt and the task."""

    title = "Structural integrity"

    def _score_and_reason(self, playback: Playback) -> ScoreAndReason:
        flawed = []
        for step in playback.steps:
            recorded = playback.recorded[: step.length]
            flaws = list(structural_flaws(step.view, recorded))
            if not step.fits:
                flaws.append("it is too large for the window")
            if step.compacted and playback.messages[: step.length] != recorded:
                flaws.append("the transcript was changed")
            if flaws:
                flawed.append(", ".join(dict.fromkeys(flaws)))
        return self._score_share(flawed, len(playback.steps), "requests", "are sound")


class CacheDeterminismMetric(CompactionMetric):
    """The share of compactions that, done again from the same state, give the same view with no model call."""

    title = "Cache determinism"

    def _score_and_reason(self, playback: Playback) -> ScoreAndReason:
        repeats = playback.repeat_problems
        if not repeats:
            return 1.0, "There was no compaction of lg_compact's to repeat."
        differing = [f"a repeat {problem}" for problem in repeats if problem]
        return self._score_share(differing, len(repeats), "compactions", "repeat exactly from the cache")


def metrics_for(scenario: Scenario) -> list[BaseMetric]:
    """List every metric that needs no judge and has something to measure in this scenario.

    ```python
    assert_test(compaction_case(scenario, model), metrics_for(scenario))
    ```
    """
    metrics: list[BaseMetric] = []
    if scenario.literal_facts:
        metrics += [FactRecallMetric(), ConsolidatedRecallMetric()]
    if any(fact.stale for fact in scenario.facts):
        metrics.append(StaleValuesMetric())
    if scenario.constraints:
        metrics.append(KeptConstraintsMetric())
    return [*metrics, PromptReductionMetric(), StructuralIntegrityMetric(), CacheDeterminismMetric()]
