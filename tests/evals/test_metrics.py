"""Each metric passes for the ladder with a good summarizer, and fails for a setup that deserves it."""

from dataclasses import dataclass, field
from itertools import cycle

import pytest
from deepeval import evaluate
from deepeval.errors import MissingTestCaseParamsError
from deepeval.evaluate import DisplayConfig
from deepeval.models import DeepEvalBaseLLM
from deepeval.test_case import LLMTestCase
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from lg_compact import KeepRecent, Ladder, Plan, RulesOnly
from lg_compact.evals import (
    CacheDeterminismMetric,
    ConsolidatedRecallMetric,
    Fact,
    FactRecallMetric,
    KeptConstraintsMetric,
    ProbeMetric,
    PromptReductionMetric,
    Scenario,
    StaleValuesMetric,
    StructuralIntegrityMetric,
    compaction_case,
    metrics_for,
    seeded_scenarios,
)
from lg_compact.evals.structure import structural_flaws
from tests.support.agents import call, history, rounds
from tests.support.model import count, scripted, text

SCENARIOS = seeded_scenarios(tokens=6000)
CODING, UPDATES = SCENARIOS["coding_agent"], SCENARIOS["contradictory_updates"]
PLAN = SCENARIOS["open_plan"]
NOTHING_CARRIED = {"index_tokens": 0, "user_words_tokens": 0}


def repeating(scenario):
    return lambda messages: "\n".join(
        ["Work went on.", *(f"{f.question} {f.answer}" for f in scenario.facts if f.answer in text(messages))]
    )


def case_of(scenario, summarize=None, script=(), window=4096, **settings):
    model = scripted(script, window, summarize=summarize or repeating(scenario))
    return compaction_case(scenario, model, **{"counter": count, **settings})


def measured(metric, case):
    metric.measure(case)
    return metric


@dataclass
class Capricious:
    """Cuts somewhere else each time."""

    kept: object = field(default_factory=lambda: cycle((2, 8)))

    def plan(self, history):
        return Plan(hide_before=len(history.messages) - next(self.kept))


class Vandal:
    """Saves room by blanking the user's own messages."""

    def plan(self, history):
        history.messages[3].content = ""
        return Ladder().plan(history)


@pytest.mark.parametrize(
    ("metric", "scenario", "settings", "reason"),
    [
        (FactRecallMetric, CODING, {"strategy": KeepRecent(4), **NOTHING_CARRIED}, CODING.facts[0].answer),
        (ConsolidatedRecallMetric, CODING, {"strategy": KeepRecent(4), **NOTHING_CARRIED}, CODING.facts[0].answer),
        (
            StaleValuesMetric,
            UPDATES,
            {"strategy": KeepRecent(4), "pins": UPDATES.facts[3].stale, **NOTHING_CARRIED},
            "is in view without",
        ),
        (KeptConstraintsMetric, PLAN, {"strategy": KeepRecent(4), "keep_state": []}, PLAN.constraints[0]),
        (PromptReductionMetric, CODING, {"strategy": RulesOnly(), "window": 32_768}, "tokens became"),
        (StructuralIntegrityMetric, CODING, {"strategy": Vandal()}, "the transcript was changed"),
        (StructuralIntegrityMetric, CODING, {"enabled": False}, "too large for the window"),
        (CacheDeterminismMetric, CODING, {"strategy": Capricious()}, "gave another view"),
        (CacheDeterminismMetric, CODING, {"cache_ttl_seconds": 1e-9}, "called the summarizer again"),
    ],
)
def test_a_metric_fails_only_for_the_setup_that_deserves_it(metric, scenario, settings, reason):
    assert measured(metric(), case_of(scenario)).success
    failed = measured(metric(), case_of(scenario, **settings))
    assert not failed.success
    assert reason in failed.reason


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_default_suite_fails_a_summarizer_that_keeps_nothing(name):
    case = case_of(SCENARIOS[name], "Things happened.")
    assert not all(measured(metric, case).success for metric in metrics_for(SCENARIOS[name]))


def test_a_bare_value_is_not_a_kept_fact():
    def values_only(messages):
        return "\n".join(["Work went on.", *(fact.answer for fact in CODING.facts if fact.answer in text(messages))])

    case = case_of(CODING, values_only, **NOTHING_CARRIED)
    assert all(fact.answer in case.actual_output for fact in CODING.facts)
    assert measured(FactRecallMetric(), case).score == 1 / 9  # the one fact that stands in the task


def test_the_uncompacted_baseline_gets_every_score():
    case = case_of(UPDATES, window=32_768, enabled=False)
    scores = {metric.__name__: metric.measure(case) for metric in metrics_for(UPDATES)}
    assert scores.pop("Prompt reduction") == 0
    assert set(scores.values()) == {1}


def test_a_case_has_its_cost_and_its_waiting():
    summarized, digested = case_of(CODING), case_of(CODING, summarizer="digest")
    assert summarized.token_cost > 6000
    assert summarized.completion_time > digested.completion_time == 0


def test_consolidation_finds_a_summarizer_that_forgets_only_when_it_merges():
    def summarize(messages):
        return "Work went on." if "outgrown its room" in text(messages) else repeating(CODING)(messages)

    case = case_of(CODING, summarize, **NOTHING_CARRIED)
    assert measured(FactRecallMetric(), case).score == 1
    assert not measured(ConsolidatedRecallMetric(), case).success


@pytest.mark.parametrize("name", SCENARIOS)
def test_an_estimate_that_recalibrates_is_not_taken_for_a_cache_miss(name):
    assert measured(CacheDeterminismMetric(), case_of(SCENARIOS[name], counter=None)).score == 1


def test_a_summarizer_that_is_down_is_named_in_the_reason():
    case = case_of(CODING, summarize=PermissionError("no key"))
    assert "digest made by code, because the summarizer failed" in measured(FactRecallMetric(), case).reason


def test_the_users_messages_and_hooks_are_left_as_they_were():
    before, events = [message.model_copy() for message in CODING.messages], []
    case_of(CODING, strategy=Vandal(), hooks=[events.append])
    assert list(CODING.messages) == before
    assert events


@pytest.mark.parametrize(
    ("kept", "flaw"),
    [
        ([1, 2, 3], "the system prompt is missing"),
        ([0, 1, 3], "a tool result has no call"),
        ([0, 1, 2], "a tool call has no result"),
        ([0, 2, 3], "it does not open with a user turn"),
        ([0, 2, 3], "the user's request is missing"),
    ],
)
def test_each_flaw_of_a_naive_trim_is_found(kept, flaw):
    messages = [SystemMessage("Be brief."), *history(1)]
    assert not list(structural_flaws(messages, messages))
    assert flaw in structural_flaws([messages[at] for at in kept], messages)


def test_evaluate_copies_the_metrics_with_their_thresholds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases = [case_of(CODING), case_of(CODING, strategy=KeepRecent(4), **NOTHING_CARRIED)]
    quiet = DisplayConfig(show_indicator=False, print_results=False)
    results = evaluate(cases, [FactRecallMetric(0.95)], display_config=quiet).test_results
    scores = {(data.score, data.threshold, data.success) for result in results for data in result.metrics_data}
    assert scores == {(1, 0.95, True), (1 / 9, 0.95, False)}  # the one fact that stands in the task


def test_a_metric_with_nothing_to_measure_says_so_and_is_not_offered():
    bare = Scenario("bare", history(3))
    case = compaction_case(bare, window=4096)
    assert [metric.__name__ for metric in metrics_for(bare)] == [
        "Prompt reduction",
        "Structural integrity",
        "Cache determinism",
    ]
    with pytest.raises(MissingTestCaseParamsError, match="there are no facts"):
        FactRecallMetric().measure(case)
    with pytest.raises(MissingTestCaseParamsError, match="needs a model"):
        ProbeMetric().measure(case)
    with pytest.raises(TypeError, match=r"compaction_case\(\)"):
        FactRecallMetric().measure(LLMTestCase(input="hello"))
    with pytest.raises(ValueError, match="from 0 to 1"):
        FactRecallMetric(70)


SHELVES = Scenario(
    "shelves",
    [HumanMessage("Count the stock."), *rounds(20)],
    facts=[Fact("Which lot is on shelf1?", "lot7919"), Fact("Which lot is on shelf2?", "lot5831")],
)


def answer_from_view(messages):
    return " ".join(fact.answer for fact in SHELVES.facts if fact.answer in text(messages)) or "I do not know."


def test_the_probe_fails_when_the_view_has_lost_the_answers():
    script = [answer_from_view] * 2
    assert measured(ProbeMetric(), case_of(SHELVES, script=script)).score == 1
    failed = measured(ProbeMetric(), case_of(SHELVES, script=script, strategy=KeepRecent(4), **NOTHING_CARRIED))
    assert failed.score == 0
    assert 'Which lot is on shelf1? "I do not know.", not lot7919' in failed.reason


def test_the_probe_lets_the_model_use_recall_but_runs_no_other_tool():
    asks = AIMessage("", tool_calls=[call("recall", "a", query="shelf1"), call("read", "b", number=2)])
    model = scripted([asks, answer_from_view, *[asks] * 4])
    case = compaction_case(SHELVES, model, counter=count, strategy=KeepRecent(4), **NOTHING_CARRIED)
    assert measured(ProbeMetric(), case).score == 0.5
    assert model.requests[1][-1].text.startswith("This tool is not available")
    assert "on shelf1?" not in text(model.requests[2])


class DeepEvalJudge(DeepEvalBaseLLM):
    def load_model(self):
        return scripted(["Yes.", "no"])

    def generate(self, prompt):
        return self.model.invoke(prompt).text, 0.0

    async def a_generate(self, prompt):
        return self.generate(prompt)

    def get_model_name(self):
        return "scripted"


@pytest.mark.parametrize("judge", [lambda: scripted(["<think>No?</think>**Yes**, it does.", "No."]), DeepEvalJudge])
def test_a_judge_can_accept_other_words_and_refuse_the_same_ones(judge):
    metric = measured(ProbeMetric(judge=judge()), case_of(SHELVES, script=["Lot no. 7919", "Anything but lot5831"]))
    assert metric.score == 0.5
    assert "shelf2" in metric.reason


def test_a_judge_that_gives_no_ruling_is_an_error():
    with pytest.raises(ValueError, match='said "Nothing to add'):
        ProbeMetric(judge=scripted(["Nothing to add."])).measure(case_of(SHELVES))
