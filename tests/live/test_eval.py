"""`eval` on a thread in a real Postgres, with a real model. So small a model says nothing about the scores."""

import json

import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, MessagesState, StateGraph

from lg_compact.cli import main
from tests.live.postgres import postgres_server
from tests.live.servers import TERSE, llama_server

TURNS = [("user", "Find the code for the door."), ("ai", "It is k7919."), ("user", "Thanks."), ("ai", "Welcome.")]
QUESTIONS = "transcripts: {thread t: [{question: What is the code for the door, answer: k7919}]}"


def test_it_runs_to_the_end_and_a_second_run_sends_nothing(tmp_path, capsys):
    (tmp_path / "questions.yaml").write_text(QUESTIONS)
    with postgres_server() as url, llama_server("135M", window=2048, options=TERSE) as server:
        with PostgresSaver.from_conn_string(url) as saver:
            saver.setup()
            graph = StateGraph(MessagesState).add_node("idle", lambda state: None).add_edge(START, "idle")
            graph.compile(saver).invoke({"messages": TURNS}, {"configurable": {"thread_id": "t"}})
        runs = []
        for _ in range(2):
            with pytest.raises(SystemExit, match=r"^0$"):
                main(["eval", url, "-t", "t", "-m", "smol135M", "--base-url", server, "--dir", str(tmp_path), "--json"])
            runs.append(capsys.readouterr())
    report = json.loads(runs[0].out)
    assert report["window"] == 2048
    assert all(len(setup["answers"]) == 2 for setup in report["setups"])
    assert any(answer["reply"] for answer in report["setups"][0]["answers"])
    assert ["Sent " in run.err for run in runs] == [True, False]
    assert json.loads(runs[1].out) == report
