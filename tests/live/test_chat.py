"""The command as its own process, on real Ollama and real Postgres."""

import json
import subprocess
import sys

import httpx
import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver

from tests.live.postgres import postgres_server
from tests.support.agents import TASK, fact, prebuilt, readings, say, with_add_compaction
from tests.support.model import scripted


@pytest.fixture
def run(tmp_path):
    def command(*arguments, typed=()):
        command = [sys.executable, "-m", "lg_compact.cli", *arguments]
        return subprocess.run(
            command, input="\n".join(typed), cwd=tmp_path, capture_output=True, text=True, timeout=600
        )

    return command


@pytest.fixture
def terse_model(ollama_url):
    """SmolLM2 can ramble for minutes."""
    recipe = {"model": "terse", "from": "smol135M", "parameters": {"num_predict": 24, "seed": 1}, "stream": False}
    with httpx.Client(base_url=ollama_url, trust_env=False, timeout=60) as ollama:
        ollama.post("/api/create", json=recipe).raise_for_status()
        yield "ollama:terse"
        ollama.request("DELETE", "/api/delete", json={"model": "terse"})


def test_a_chat_on_ollama_compacts_answers_usage_and_resumes(run, ollama_url, terse_model):
    chat = ("chat", "--model", terse_model, "--base-url", ollama_url, "-w", "1024", "--db", "chat.sqlite", "-t", "one")
    notes = [f"Note {day}. " + f"On day {day} the baker made {day * 7} loaves of rye. " * 10 for day in range(1, 7)]
    first = run(*chat, typed=[*notes, "/usage"])
    assert (first.returncode, first.stderr) == (0, "")
    assert "Compacted " in first.stdout
    assert "of 1,024 tokens (exact)" in first.stdout
    assert "Counter: Ollama tokenizer" in first.stdout

    second = run(*chat, typed=["What did the baker make?"])
    assert "Resumed one, with 12 messages" in second.stdout
    stored = json.loads(run("inspect", "chat.sqlite", "-t", "one", "--json").stdout)["stored"]
    assert (stored["messages"], stored["summaries"][0]["author"]) == (14, "model")


def test_a_model_that_ollama_lacks(run, ollama_url):
    done = run("chat", "--model", "ollama:absent", "--base-url", ollama_url, "--db", "chat.sqlite")
    assert done.stderr == "Error: Ollama has no model absent. Get it with: ollama pull absent\n"


def test_threads_in_postgres_are_inspected_by_a_user_who_may_only_read(run):
    with postgres_server() as url:
        assert "has no LangGraph checkpoints" in run("inspect", url).stderr
        with PostgresSaver.from_conn_string(url) as saver:
            saver.setup()
            for name, way in (("deltas", prebuilt), ("plain", with_add_compaction)):
                agent = way(scripted(readings(12), window=2048), checkpointer=saver)
                say(agent, TASK, {"configurable": {"thread_id": name}})
        with psycopg.connect(url) as database:
            database.execute("create user reader in role pg_read_all_data")
        for name in ("deltas", "plain"):
            done = run("inspect", url.replace("postgres@", "reader@"), "--thread", name, "--replay", "--json")
            assert done.returncode == 0, done.stderr
            report = json.loads(done.stdout)
            assert report["stored"]["messages"] == report["replay"]["messages"] == 26
            assert fact(0) in report["stored"]["summaries"][0]["text"]
