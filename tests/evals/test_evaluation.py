"""Writing questions, grading replies, and drawing conclusions from them."""

import json
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from langchain_core.callbacks import CallbackManager, UsageMetadataCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from lg_compact.core.tokens.bill import Bill, Charges
from lg_compact.evals import Comparison, Evaluation, Fact, FactRecallMetric, Result, Scenario, Setup, cases_of
from lg_compact.evals.asking import ask_together, is_unknown
from lg_compact.evals.grading import Judge
from lg_compact.evals.peers import PeerSetup
from lg_compact.evals.question_file import add_questions, load_questions
from lg_compact.evals.replies import Replies
from lg_compact.evals.results import MOMENTS, Answer
from tests.support.agents import call
from tests.support.model import scripted, text
from tests.support.reader import CODES, conversation, reader

FACTS = [Fact(f"What is the code for {door}?", code) for door, code in CODES.items()]
BUILDING = Scenario("building", conversation(), facts=FACTS)
STORED = Path(__file__).parents[1] / "fixtures" / "eval_v1"


def test_a_summarizer_that_keeps_nothing_ranks_below_the_default_and_is_not_recommended():
    forgetful = Setup("forgetful", summarizer=scripted(summarize="Things happened."), index_tokens=0)
    comparison = Evaluation(reader(), window=4096).compare([BUILDING], [Setup("default"), forgetful])
    assert (comparison["default"].score, comparison["forgetful"].score) == (1, 0)
    assert comparison.verdict(comparison["forgetful"]) == "worse"
    assert comparison.recommendation.code == "CompactionMiddleware()"
    assert [FactRecallMetric().measure(*cases_of(result)) for result in comparison.results] == [1, 0]


def test_questions_come_from_all_of_a_transcript_that_the_model_cannot_read_at_once():
    model = reader(window=2048)
    (scenario,) = Evaluation(model).write_questions([BUILDING.with_facts([])])
    assert [(fact.question, fact.answer) for fact in scenario.facts] == [(f.question, f.answer) for f in FACTS]
    assert [fact.ref for fact in scenario.facts] == list(map(BUILDING.ref_of, FACTS))
    assert not model.log.refused


def test_a_question_is_dropped_unless_it_cites_a_message_and_can_be_answered_from_the_originals():
    ref = BUILDING.ref_of(FACTS[0])
    written = [
        {"ref": ref, "question": "Which code opens door1?", "answer": "k7919"},
        {"ref": ref, "question": "Which code opens the safe?", "answer": "k1"},
        {"ref": "m000000", "question": "Which code opens door2?", "answer": "k15838"},
        {"ref": ref, "question": "Is door1 the one with k7919, or which is?", "answer": "door1"},
    ]
    model = scripted([f"Here you are:\n```json\n{json.dumps(written, indent=1)}\n```", "1. k7919\n2. UNKNOWN"], 16_000)
    (scenario,) = Evaluation(model).write_questions([BUILDING])
    assert scenario.facts == (Fact("Which code opens door1?", "k7919", ref=ref),)


def test_a_setup_that_overflows_is_reported_and_never_recommended():
    idle = PeerSetup("idle", lambda model, window, trigger: [], code="nothing()")
    comparison = Evaluation(reader(window=4096)).compare([BUILDING], [Setup("default"), idle])
    assert comparison["idle"].overflows > 0
    assert comparison["idle"].score == 0
    assert comparison.recommendation.name == "default"


def test_a_recording_that_reuses_an_id_and_ends_in_an_open_call_is_sent_in_a_valid_form():
    asks = AIMessage("", tool_calls=[call("look", "same")])
    messages = [HumanMessage("Look."), asks, ToolMessage("The code for door1 is k7919.", tool_call_id="same"), asks]
    model, scenario = reader(), Scenario("odd", messages, facts=FACTS[:1])
    assert Evaluation(model).compare([scenario], [Setup("whole", enabled=False)])["whole"].score == 1
    assert len({message.tool_call_id for message in model.requests[0] if message.type == "tool"}) == 2


def test_requests_run_side_by_side():
    both = threading.Barrier(2, timeout=60)
    model = reader(before=lambda messages: both.wait())
    scenarios = [Scenario(name, [HumanMessage(name)]) for name in ("one", "two")]
    Evaluation(model, concurrency=2).write_questions(scenarios)
    assert len(model.requests) == 2


def test_no_question_is_sent_with_one_that_shows_its_answer_and_a_skipped_one_is_asked_again():
    facts = [Fact("Who called?", "Ada"), Fact("When did Ada call?", "noon"), Fact("Where?", "Graz")]
    replies = {"1. Who called?\n2. Where?": "**1.** Ada", "1. Where?": "In Graz", "1. When did Ada call?": "1) noon"}
    assert ask_together(facts, replies.__getitem__) == ["Ada", "noon", "In Graz"]


@pytest.mark.parametrize("reply", ["", "UNKNOWN", "**Unknown.** It is not in view", "I don't know", "unknown command"])
def test_a_reply_without_an_answer_is_told_from_an_answer(reply):
    assert is_unknown(reply) is (reply != "unknown command")


def test_a_judge_that_says_yes_to_everything_is_not_believed():
    judge = Judge(lambda prompt: "Yes")
    assert judge.grade([(FACTS[0], "It is k1."), (FACTS[0], "It is k7919.")]) == [False, True]
    assert not judge.is_reliable


def result_with(name, right, cost):
    answers = [
        Answer(BUILDING, fact, moment, "", number < right, number < right)
        for number, fact in enumerate(FACTS)
        for moment in MOMENTS
    ]
    meter = SimpleNamespace(bill=Bill(Charges(fresh_tokens=cost)))
    played = SimpleNamespace(scenario=BUILDING, meter=meter, steps=[], compactions=1, lost_constraints=[])
    return Result(Setup(name), [played], answers)


@pytest.mark.parametrize(
    ("first", "other", "cost", "verdict", "chosen"),
    [
        (3, 8, 100, "within noise", "first"),
        (2, 8, 200, "better", "other"),
        (8, 8, 80, "within noise", "other"),
        (8, 8, 95, "within noise", "first"),
        (8, 7, 10, "within noise", "first"),
        (5, 5, 10, "within noise", "first"),  # too few for any loss to have shown
    ],
)
def test_another_setup_is_recommended_for_a_clear_gain_or_a_saving_with_no_loss(first, other, cost, verdict, chosen):
    comparison = Comparison([result_with("first", first, 100), result_with("other", other, cost)], 4096, "scripted")
    assert comparison.verdict(comparison["other"]) == verdict
    assert comparison.recommendation.name == chosen


def test_answers_come_back_from_the_file_as_they_were(tmp_path):
    facts = [Fact("Which: one?", answer, kind="rule", ref="m1") for answer in ("no", "010", "1e3", "北京\n# x", "~")]
    add_questions(tmp_path / "questions.yaml", "a: b.json", facts)
    add_questions(tmp_path / "questions.yaml", "other", FACTS)
    assert load_questions(tmp_path / "questions.yaml") == {"a: b.json": facts, "other": FACTS}


ONE_QUESTION = {"run.json": [Fact("Who?", "Ada")]}


@pytest.mark.parametrize(
    ("text", "before"),
    [
        ("transcripts:\n  run.json:\n  - question: Who?  # asked by support\n    answer: Ada", ONE_QUESTION),
        ("transcripts:\r\n  run.json:\r\n    # too easy?\r\n    - {question: 'Who?', answer: Ada}\r\n", ONE_QUESTION),
        ("transcripts:\n#  run.json:\n#  - question: Who?\n", {}),
    ],
)
def test_adding_questions_keeps_what_the_user_typed(tmp_path, text, before):
    file = tmp_path / "questions.yaml"
    file.write_bytes(text.encode())
    add_questions(file, "other", FACTS)
    assert file.read_bytes().startswith(text.encode())
    assert load_questions(file) == {**before, "other": FACTS}


@pytest.mark.parametrize(
    "text",
    [
        '{"transcripts": {"run.json": [{"question": "Who?", "answer": "Ada"}]}}',
        "transcripts:\n    run.json:\n    - question: Who?\n      answer: Ada\nversion: 1\n",
        "transcripts:\n  other: []\n  run.json:\n  - question: Who?\n    answer: Ada\n",
    ],
)
def test_questions_are_added_to_a_file_of_any_layout(tmp_path, text):
    file = tmp_path / "questions.yaml"
    file.write_text(text)
    add_questions(file, "other", FACTS)
    assert load_questions(file) == {**ONE_QUESTION, "other": FACTS}
    assert file.read_text().count("other:") == 1


def test_the_first_version_of_the_saved_files_is_read():
    assert load_questions(STORED / "questions.yaml") == {"run.json": [Fact("Who called?", "Ada", ref="m1a2b3c")]}
    model = scripted()
    assert Replies(STORED / "replies.jsonl").attach(model).invoke("Who called?").text == "Ada"
    assert not model.requests


def test_a_model_that_reports_no_usage_resumes_with_the_same_results(tmp_path):
    model, file = reader(reports_usage=False), tmp_path / "replies.jsonl"
    reports, paid = [], []
    for _ in range(2):
        evaluation = Evaluation(model, window=4096, replies=file)
        reports.append(evaluation.compare([BUILDING], [Setup("default")]).as_json())
        paid.append(bool(evaluation.replies.paid))
    assert reports[0] == reports[1]
    assert paid == [True, False]


def test_a_reply_that_a_crash_cut_short_spoils_no_other(tmp_path):
    path, model = tmp_path / "replies.jsonl", scripted(["one", "two", "again"])
    Replies(path).attach(model).invoke("first")
    path.write_bytes(path.read_bytes()[:-9])
    Replies(path).attach(model).invoke("second")
    resumed = Replies(path).attach(model)
    assert [resumed.invoke(prompt).text for prompt in ("second", "first")] == ["two", "again"]
    assert list(map(text, model.requests)) == ["first", "second", "first"]


@pytest.mark.parametrize("holder", [list, CallbackManager])
def test_a_model_keeps_its_own_callbacks(holder):
    handler = UsageMetadataCallbackHandler()
    model = scripted(["one"]).model_copy(update={"callbacks": holder([handler])})
    assert handler in Replies().attach(model).callbacks
