"""What a comparison found: each setup's figures, which differences are real, and which setup to use."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from lg_compact.core.tokens.bill import Bill
from lg_compact.evals.playback import Playback
from lg_compact.evals.scenario import Fact, Scenario
from lg_compact.evals.setups import AnySetup

Moment = Literal["end", "compacted"]
"""When a question is asked: where the conversation ends, or just after one more compaction there."""
MOMENTS: tuple[Moment, ...] = ("end", "compacted")
Verdict = Literal["better", "worse", "within noise"]

VERSION = 1

_SIGNIFICANCE = 0.05
# With fewer right answers than this, even losing them all would be within the noise.
_FEWEST_TO_TELL = 6
_WORTH_SAVING = 0.1


@dataclass(frozen=True)
class Answer:
    """How one question fared under one setup at one moment."""

    scenario: Scenario
    fact: Fact
    moment: Moment
    reply: str
    from_view: bool
    """Whether the reply was right. Without a model, whether the answer stands in the view."""
    with_search: bool
    """Whether it was right, or the model said that it did not know and then found the answer with a tool."""
    calls: int = 0


@dataclass(frozen=True)
class Result:
    """The figures of one setup, summed over the scenarios."""

    setup: AnySetup
    playbacks: Sequence[Playback] = ()
    answers: Sequence[Answer] = ()
    failure: str = ""
    """Why the setup could not get through a scenario. It then has no figures."""

    @property
    def name(self) -> str:
        return self.setup.name

    @property
    def score(self) -> float | None:
        """The share of right answers from the view, over both moments. `None` if nothing was asked."""
        return sum(answer.from_view for answer in self.answers) / len(self.answers) if self.answers else None

    @property
    def can_search(self) -> bool:
        """Whether the setup gives the model a tool that reaches what has left the view."""
        return any(playback.end.can_search for playback in self.playbacks)

    @property
    def calls(self) -> int:
        """How many tool calls the model made to search for answers."""
        return sum(answer.calls for answer in self.answers)

    @property
    def rules(self) -> tuple[int, int]:
        """How many rules were kept, and how many there are.

        A constraint must stand in every request. A question about a rule must be answered from both views.
        """
        asked = [answer for answer in self.answers if answer.fact.kind == "rule"]
        total = len({(answer.scenario, answer.fact) for answer in asked})
        lost = len({(answer.scenario, answer.fact) for answer in asked if not answer.from_view})
        for playback in self.playbacks:
            total += len(set(playback.scenario.constraints))
            lost += len(playback.lost_constraints)
        return total - lost, total

    @property
    def bill(self) -> Bill:
        """What the conversations would have cost, summaries included and questions left out."""
        return sum((playback.meter.bill for playback in self.playbacks), Bill())

    @property
    def waiting(self) -> float:
        """The seconds that the agent would have waited for summaries."""
        return sum(playback.meter.waiting for playback in self.playbacks)

    @property
    def compactions(self) -> int:
        """How many of the agent's requests did not simply extend the one before."""
        return sum(playback.compactions for playback in self.playbacks)

    @property
    def largest_prompt(self) -> int:
        """The tokens of the largest request."""
        return max((step.tokens for playback in self.playbacks for step in playback.steps), default=0)

    @property
    def overflows(self) -> int:
        """How many of the agent's requests were too large for the window."""
        answered = (step for played in self.playbacks for step in played.steps if step.length < len(played.messages))
        return sum(not step.fits for step in answered)

    @property
    def warnings(self) -> list[str]:
        """The warnings that the setup gave, each once."""
        return list(dict.fromkeys(text for playback in self.playbacks for text in playback.compacted.warnings))

    @property
    def lost(self) -> list[Answer]:
        """For each question that a view failed to answer, the answer that fared worst."""
        worst: dict[tuple[Scenario, Fact], Answer] = {}
        for answer in self.answers:
            known = worst.get((answer.scenario, answer.fact))
            if not answer.from_view and (known is None or known.with_search):
                worst[answer.scenario, answer.fact] = answer
        return list(worst.values())

    @property
    def points(self) -> dict[tuple[Scenario, Fact], int]:
        """Each question's right answers, from 0 to 4: from the view and with search, at each moment."""
        points = dict.fromkeys(((answer.scenario, answer.fact) for answer in self.answers), 0)
        for answer in self.answers:
            points[answer.scenario, answer.fact] += answer.from_view + answer.with_search
        return points

    def from_view(self, moment: Moment) -> int:
        """Count the right answers from the view at this moment."""
        return sum(answer.from_view for answer in self.answers if answer.moment == moment)

    def with_search(self, moment: Moment) -> int:
        """Count the right answers at this moment, from the view or after a search."""
        return sum(answer.with_search for answer in self.answers if answer.moment == moment)

    def against(self, other: "Result") -> Verdict:
        """Tell whether this setup answers better or worse than another, by a two-sided sign test at 5%."""
        theirs = other.points
        differences = [points - theirs[key] for key, points in self.points.items() if key in theirs]
        wins, losses = sum(each > 0 for each in differences), sum(each < 0 for each in differences)
        as_uneven = sum(math.comb(wins + losses, fewer) for fewer in range(min(wins, losses) + 1))
        if 2 * as_uneven / 2 ** (wins + losses) > _SIGNIFICANCE:
            return "within noise"
        return "better" if wins > losses else "worse"


@dataclass(frozen=True)
class Recommendation:
    """The setup to use, as a line of code, and why."""

    name: str
    code: str
    reason: str


@dataclass(frozen=True)
class Comparison:
    """The result of each setup. The first is the one that the others are compared with."""

    results: Sequence[Result]
    window: int
    model: str | None
    """The name of the model that answered. Without one, answers were only looked for in the view."""
    notes: Sequence[str] = ()
    """What is missing from the figures, or limits their meaning."""

    def __getitem__(self, name: str) -> Result:
        return {result.name: result for result in self.results}[name]

    @property
    def questions(self) -> int:
        """How many questions each setup was asked."""
        return max(len(result.points) for result in self.results)

    @property
    def in_dollars(self) -> bool:
        """Whether every price is known. If not, costs are in fresh input tokens."""
        return all(result.bill.in_dollars for result in self.results if not result.failure)

    def cost(self, result: Result) -> float:
        """Return a setup's cost: in dollars if `in_dollars`, and else in fresh input tokens."""
        return result.bill.total.cost(self.in_dollars)

    def verdict(self, result: Result) -> Verdict | None:
        """Compare a setup's answers with the first setup's. Return None for the first, or if either has no answers."""
        first = self.results[0]
        return result.against(first) if result is not first and result.answers and first.answers else None

    @property
    def recommendation(self) -> Recommendation:
        """The first setup, unless another answers clearly more, or loses nothing and costs a tenth less.

        A baseline, or a setup that overflows or keeps fewer rules, never replaces it. Cost counts only with a model and
        enough right answers.
        """
        first = self.results[0]
        usable = [each for each in self.results if each.setup.code and not (each.failure or each.overflows)]
        better = [each for each in usable if self.verdict(each) == "better" and each.rules >= first.rules]
        cheaper = [each for each in usable if self._saves_without_loss(each)]
        if better:
            chosen = max(better, key=lambda each: (sum(each.points.values()), -self.cost(each)))
            reason = f"It answers more than {first.name}, by more than noise would explain."
        elif not self.questions:
            chosen, reason = first, "No questions were asked, so nothing shows that another setup is safe."
        elif sum(map(bool, first.points.values())) < _FEWEST_TO_TELL:
            chosen, reason = first, "Too few questions were answered to show that another setup is safe."
        elif cheaper:
            chosen = min(cheaper, key=self.cost)
            saving = 1 - self.cost(chosen) / self.cost(first)
            reason = f"It answered as many of these {self.questions} questions as {first.name}, for {saving:.0%} less."
        else:
            chosen, reason = first, "No other setup answers clearly more, or as many for a tenth less."
        return Recommendation(chosen.name, chosen.setup.code, reason)

    def as_json(self) -> dict[str, Any]:
        """Return every figure and answer as plain JSON."""
        return {
            "version": VERSION,
            "window": self.window,
            "model": self.model,
            "questions": self.questions,
            "in_dollars": self.in_dollars,
            "setups": list(map(self._result_as_json, self.results)),
            "recommendation": vars(self.recommendation),
            "notes": list(self.notes),
        }

    def _saves_without_loss(self, result: Result) -> bool:
        """Tell whether a setup costs at least a tenth less than the first, with as many answers and rules kept.

        Return False if there is no model, or neither setup compacted.
        """
        first = self.results[0]
        # Without a model there are no summaries, and where nothing was compacted every setup is the same.
        if not (self.model and first.compactions + result.compactions):
            return False
        loses_nothing = result.rules >= first.rules and all(
            result.from_view(moment) >= first.from_view(moment)
            and result.with_search(moment) >= first.with_search(moment)
            for moment in MOMENTS
        )
        return loses_nothing and self.cost(result) <= (1 - _WORTH_SAVING) * self.cost(first)

    def _result_as_json(self, result: Result) -> dict[str, Any]:
        if result.failure:
            return {"name": result.name, "failure": result.failure}
        searched = self.model and result.answers and result.can_search
        return {
            "name": result.name,
            "failure": None,
            "score": result.score,
            "from_view": {moment: result.from_view(moment) for moment in MOMENTS} if result.answers else None,
            "with_search": {moment: result.with_search(moment) for moment in MOMENTS} if searched else None,
            "search_calls": result.calls if searched else None,
            "against_first": self.verdict(result),
            "rules_kept": result.rules[0],
            "rules": result.rules[1],
            "cost": self.cost(result),
            "waiting_seconds": result.waiting if self.model else None,
            "compactions": result.compactions,
            "largest_prompt": result.largest_prompt,
            "overflows": result.overflows,
            "warnings": result.warnings,
            "answers": list(map(_answer_as_json, result.answers)),
        }


def _answer_as_json(answer: Answer) -> dict[str, Any]:
    scenario, fact = answer.scenario, answer.fact
    asked = {"transcript": scenario.name, "ref": scenario.ref_of(fact), "kind": fact.kind, "question": fact.question}
    outcome = {name: getattr(answer, name) for name in ("moment", "reply", "from_view", "with_search", "calls")}
    return {**asked, "answer": fact.answer, **outcome}
