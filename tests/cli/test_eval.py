import json
import os
import re
import signal
import subprocess
import sys
import threading
from importlib.metadata import version
from pathlib import Path

import pytest
from langchain_core.messages import convert_to_openai_messages
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from packaging.version import Version

from lg_compact.core.tokens.prices import Prices
from lg_compact.evals.meter import tokens_in
from tests.support.model import text
from tests.support.reader import CODES, conversation, reader

EVAL = ("eval", "run.json", "--model", "any", "--window", 4096)
QUESTIONS = Path("lg-compact-eval/questions.yaml")


@pytest.fixture(autouse=True)
def _transcript(_new_user):
    Path("run.json").write_text(json.dumps(convert_to_openai_messages(conversation())))
    Path("recent.yaml").write_text("strategy: {name: keep_recent, messages: 2}\nindex_tokens: 0")


def by_name(report):
    return {setup["name"]: setup for setup in report["setups"]}


def sent(model):
    return [text(request) for request in (*model.requests, *model.summary_requests)]


def test_it_ranks_the_setups_and_a_second_run_pays_nothing(run, use_model):
    use_model(model := reader())
    first = run(*EVAL, "--settings", "recent.yaml", "--json")
    setups = by_name(first.json)
    assert list(setups) == ["default", 'trigger="cost"', "digests", "recent.yaml", "LangChain", "no compaction"]
    assert setups["default"]["from_view"] == setups["no compaction"]["from_view"] == {"end": 8, "compacted": 8}
    recent = setups["recent.yaml"]
    assert recent["against_first"] == "worse"
    assert recent["with_search"] == {"end": 8, "compacted": 8}
    assert recent["search_calls"] == 16 - sum(recent["from_view"].values())
    assert setups["LangChain"]["compactions"] > 0
    assert setups["LangChain"]["with_search"] is None
    assert first.err.index("Expect to send") < first.err.index("Playing")
    assert "model-labelled" in QUESTIONS.read_text()

    paid = len(sent(model))
    assert f"Sent {paid} requests" in first.err
    again = run(*EVAL, "--settings", "recent.yaml", "--fail-under", 0.9)
    assert len(sent(model)) == paid
    assert "No request will be sent" in again.err
    assert "tokens" not in again.err
    assert again.code == 1
    assert "recent.yaml scored" in again.err
    lost = next(answer for answer in recent["answers"] if not answer["from_view"])
    assert f"run.json {lost['ref']}: {lost['question']} {lost['answer']}\n" in again.out
    assert "recent.yaml (found by search)" in again.out
    assert again.out.splitlines()[-1].strip() == first.json["recommendation"]["code"]
    assert run(*EVAL, "--fail-under", 0.9).code == 0


def test_the_tables_explain_their_cells_and_the_baseline(run, use_model):
    use_model(reader())
    Path("run.json").write_text(json.dumps(convert_to_openai_messages(conversation()[:5])))
    shown = run(*EVAL).out
    answers, costs = (
        [re.split(" {2,}", line.strip()) for line in part.splitlines()] for part in shown.split("\n\n")[1:3]
    )
    assert answers[:3] == [
        ["From view", "With recall"],
        ["From view", "just after", "With recall", "just after", "Against"],
        ["Setup", "at the end", "compacting", "at the end", "compacting", "default"],
    ]
    assert answers[3] == ["default", *["2 of 2"] * 4, "-"]
    assert costs[1][:2] == ["Setup", "Window"]
    assert [costs[2][:2], costs[6][:2]] == [["default", "4,096"], ["no compaction", "16,000"]]
    assert "when that fits in the model's own window of 16,000 (not the 4,096 under test)" in shown


def test_the_estimate_is_close_and_leaves_out_saved_replies(run, use_model):
    def figures(pattern, said):
        return [int(figure.replace(",", "")) for figure in re.search(pattern, said).groups()]

    use_model(reader(counter=tokens_in))
    Path("early.yaml").write_text("trigger: 0.5")
    paid = []
    for more in ([], ["--settings", "early.yaml"]):
        said = run(*EVAL, "--count", 8, *more).err
        expected = figures(r"Expect to send about (\d+) requests: ([\d,]+) input", said)
        paid.append(figures(r"Sent (\d+) requests: ([\d,]+) input", said))
        assert expected == pytest.approx(paid[-1], rel=0.3)
    assert paid[1][1] < paid[0][1] / 2


def test_the_estimate_calls_no_model_and_saves_nothing(run, use_model, monkeypatch):
    use_model(model := reader())
    monkeypatch.setattr("lg_compact.providers.backend.prices_of", lambda _: Prices(in_dollars=True))
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda *_, **__: False)
    Path("run.json").write_text(json.dumps(convert_to_openai_messages(conversation()[:5])))
    declined = run(*EVAL)
    assert declined.code == 1
    assert re.search(r"Expect to send .*\(\$.*\n.*adds a search.*\(\$", declined.err)
    assert not sent(model)
    assert not list(QUESTIONS.parent.iterdir())


def test_ctrl_c_saves_what_is_under_way_and_the_next_run_goes_on(run, use_model):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with it ignored
    requests, lock = [], threading.Lock()

    def interrupt_once(messages):
        with lock:
            requests.append(text(messages))
            if len(requests) == 6:
                os.kill(os.getpid(), signal.SIGINT)

    use_model(reader(before=interrupt_once))
    stopped = run(*EVAL)
    assert (stopped.code, stopped.out) == (130, "")
    assert "run the same command" in stopped.err
    paid = list(requests)
    assert by_name(run(*EVAL, "--json").json)["default"]["score"] == 1
    assert len(requests) > len(paid)
    assert not set(paid) & set(requests[len(paid) :])


def test_edited_questions_are_used_and_stay_text_in_the_page(run, use_model):
    use_model(model := reader())
    question = "<script>alert(1)</script> What is the code for door2?"
    Path("mine.yaml").write_text(
        f"version: 1\ntranscripts:\n  run.json:\n  - {{kind: rule, question: '{question}', answer: {CODES['door2']}}}"
    )
    report = run(*EVAL, "--questions", "mine.yaml", "--html", "page.html", "--json").json
    assert (report["questions"], by_name(report)["default"]["rules_kept"]) == (1, 1)
    assert not any("JSON object" in request for request in sent(model))
    page = Path("page.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert "<script" not in page


def test_with_no_model_and_no_deepeval_it_gives_what_it_can_and_says_what_is_missing():
    code = "import sys; sys.modules['deepeval'] = None; from lg_compact.cli import main; main(sys.argv[1:])"
    done = subprocess.run(
        [sys.executable, "-c", code, "eval", "run.json", "-w", "4096"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[2].split() == ["Setup", "Cost", "Compactions", "Largest", "prompt"]
    assert re.search('no "no compaction" row: the .* tokens of run.json .* window of 4,096', done.stdout)
    assert "Missing: the model's answers" in done.stdout
    assert not QUESTIONS.parent.exists()


def test_with_no_file_it_plays_the_seeded_scenarios(run):
    report = run("eval", "--window", 1500, "--json").json
    default = by_name(report)["default"]
    assert len({answer["transcript"] for answer in default["answers"]}) == 7
    assert 0 < default["score"] < 1
    assert default["waiting_seconds"] is None


@pytest.mark.skipif(Version(version("langgraph-checkpoint")) < Version("4.0.1"), reason="cannot be read safely")
def test_it_reads_a_stored_thread(run, use_model):
    with SqliteSaver.from_conn_string("threads.db") as saver:
        graph = StateGraph(MessagesState).add_node("idle", lambda state: None).add_edge(START, "idle").compile(saver)
        graph.invoke({"messages": conversation()}, {"configurable": {"thread_id": "t"}})
    assert "--thread" in run("eval", "threads.db").error
    use_model(reader())
    report = run("eval", "threads.db", "--thread", "t", "--model", "any", "--json").json
    assert (report["window"], report["questions"]) == (16_000, 8)
    assert "never made default compact" in report["notes"][-1]
    assert report["recommendation"]["code"] == "CompactionMiddleware()"


def test_it_warns_of_a_system_prompt_that_the_window_cannot_hold(run):
    messages = [{"role": "system", "content": "Be kind to all. " * 1000}, {"role": "user", "content": "Hello."}]
    Path("run.json").write_text(json.dumps([*messages, {"role": "assistant", "content": "Hi."}]))
    assert "default made 1 request too large for the window" in run("eval", "run.json", "-w", 4096).out


def test_a_provider_that_fails_is_explained(run, use_model):
    def refuse(messages):
        raise PermissionError("no key")

    use_model(reader(before=refuse))
    failed = run(*EVAL)
    assert failed.code == 1
    assert "Error: scripted failed: PermissionError: no key" in failed.err


@pytest.mark.parametrize(
    ("questions", "arguments", "cause"),
    [
        ("", ["run.json"], "needs a window"),
        ("", ["run.json", "-w", 4096, "--fail-under", 0.5], "needs answers to count"),
        ("", ["run.json", "-w", 4096, "--thread", "t"], "need a SQLite checkpointer"),
        ("", ["run.json", "-w", 4096, "--html", "run.json"], "would overwrite"),
        ("transcripts: [", ["run.json", "-w", 4096], "not valid YAML"),
        ("transcripts: {run.json: [{question: Why}]}", ["run.json", "-w", 4096], "question 1, answer"),
        ("transcripts: {run.json: [{question: Why, answer: x, ref: m0}]}", ["run.json", "-w", 4096], "no message 'm0'"),
    ],
)
def test_a_mistake_is_one_line_with_its_cause(run, questions, arguments, cause):
    Path("mine.yaml").write_text(questions)
    assert cause in run("eval", *arguments, "--questions", "mine.yaml").error
