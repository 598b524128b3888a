import re
from pathlib import Path

from langchain_core.messages import AIMessage

from lg_compact.cli.demo_agent import ScriptedReader
from tests.support.agents import call
from tests.support.model import scripted


def figures(name, shown):
    line = re.search(f"^{name}  .*", shown, re.MULTILINE)[0]
    return [int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", line)]


def test_the_scripted_agent_reads_past_its_window_and_recalls_a_hidden_line(run):
    result = run("demo", "--window", 8192)
    assert result.code == 0
    assert result.out.startswith("A scripted agent, not a language model")
    assert figures("Transcript", result.out)[0] > 6 * 8192 > 6 * figures("Model calls", result.out)[1]
    whole, pages = figures("Checkpoint", result.out)
    assert whole == pages > 50
    assert figures("Compactions", result.out)[0] == result.out.count("Compacted ") > 3
    assert "matches the file; recall returned the line, which was out of view" in result.out


def test_a_folder_is_read_but_for_its_binary_and_hidden_files(run):
    Path("a.bin").write_bytes(b"\xff\0")
    Path("b.txt").write_text("short")
    Path("c.txt").write_text("The [bold]boiler[/bold] was serviced on a Tuesday in March.\n")
    Path(".env").write_text("A line that must stay unread.\n")
    result = run("demo", ".")
    assert (result.code, figures("Read", result.out)[0]) == (0, 2)
    assert re.search(r"Answer +The \[bold\]boiler\[/bold\] was serviced on a Tuesday in March.", result.out)
    assert "still in view" in result.out


def test_a_folder_without_text_is_an_error(run):
    assert "has no text file" in run("demo", ".").error


def test_a_wrong_answer_fails_the_demo(run, use_model):
    use_model(scripted([AIMessage("", tool_calls=[call("read_page", "c1", number=1)])]))
    result = run("demo", "--model", "any", "--characters", 100)
    assert result.code == 1
    assert "does not match the file; recall did not return" in result.out


def test_a_model_that_reads_nothing_ends_the_demo(run, use_model):
    use_model(scripted())
    assert "read no page" in run("demo", "--model", "any").error


def test_a_real_models_run_is_short_whatever_its_window(run, use_model, monkeypatch):
    use_model(ScriptedReader(profile={"max_input_tokens": 1_000_000}))
    monkeypatch.setenv("LG_COMPACT_SUMMARIZER", "digest")
    shown = run("demo", "--model", "any").out
    assert "the window of 8,192" in shown
    assert figures("Transcript", shown)[0] < 50_000
