import asyncio
import io
import signal
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage

from tests.support.agents import call, fact, page
from tests.support.model import ScriptedModel, scripted, text


@pytest.fixture
def chat(run, use_model, monkeypatch):
    def typing(model, lines, *options):
        use_model(model)
        monkeypatch.setattr("sys.stdin", io.StringIO("".join(f"{line}\n" for line in lines)))
        return run("chat", "--model", "any", "--thread", "one", *options)

    return typing


@pytest.fixture
def _in_the_foreground():
    """A process that a shell starts in the background, as CI may, ignores Ctrl-C."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def notes(how_many):
    return [page(number).replace("\n", " ") for number in range(how_many)]


def asks(name, **arguments):
    return AIMessage("", tool_calls=[call(name, "c1", **arguments)])


def test_a_long_chat_compacts_and_resumes_after_a_restart(chat, run):
    first = chat(model := scripted(window=2048), notes(8), "--system", "Be brief.")
    assert (first.out.count("Done.\n"), model.log.refused, first.err) == (8, [], "")
    assert "Compacted " in first.out
    assert "of 2,048 tokens" in first.out
    assert model.requests[-1][0].text == "Be brief."

    second = chat(model := scripted(window=2048), ["/usage", "And now?"])
    assert "Resumed one, with 16 messages" in second.out
    assert second.out.count("Transcript: 16 messages") == 1
    assert (len(model.requests), model.summary_requests) == (1, [])
    assert fact(0) in model.seen
    assert "/usage" not in model.seen
    assert "Summarizer: scripted" in second.out
    assert "Tokens billed" in second.out
    assert run("inspect", "--thread", "one", "--json").json["stored"]["messages"] == 18
    assert "one" in run("cache", "show").out


def test_the_meter_and_notices_can_be_switched_off(chat):
    model = scripted([asks("get_context_usage")], window=2048)
    shown = chat(model, notes(8), "--no-meter", "--no-notices").out
    assert model.summary_requests
    assert shown.splitlines()[1:-1] == ["Done."] * 8


@pytest.mark.usefixtures("_in_the_foreground")
def test_ctrl_c_during_a_compaction_keeps_the_finished_chunks(chat, monkeypatch):
    class Interrupted(ScriptedModel):
        async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
            if "nostream" in run_manager.tags and len(self.summary_requests) == 2 and not interruptions:
                interruptions.append(messages)
                signal.raise_signal(signal.SIGINT)
                await asyncio.Event().wait()
            return await super()._agenerate(messages, stop, run_manager, **kwargs)

    interruptions = []
    for name, value in {"CHUNK_TOKENS": 600, "CONCURRENCY": 1, "KEEP_TOKENS": 0, "KEEP_MESSAGES": 0}.items():
        monkeypatch.setenv(f"LG_COMPACT_{name}", str(value))
    model = Interrupted(window=16_000, profile={"max_input_tokens": 16_000})
    shown = chat(model, [*notes(6), "/compact", "/compact", "And now?"]).out
    assert shown.index("Stopped.") < shown.index("Compacted the prompt")
    summarized = [text(request) for request in model.summary_requests]
    assert len(summarized) == len(set(summarized)) > 2
    assert summarized[2] == text(interruptions[0])
    assert all(fact(number) in model.seen for number in range(6))
    assert "/compact" not in model.seen


def test_commands_of_the_terminal_cost_no_model_call(chat):
    result = chat(model := scripted(), ["/help", "", "/usgae", "/attach", "/attach gone.txt", "/exit", "Unsent"])
    assert model.requests == []
    assert "/compact rules" in result.out
    assert [line.split()[1] for line in result.err.splitlines()] == ["/usgae", "/attach", "gone.txt:"]


def test_a_path_is_a_message_and_not_a_command(chat):
    chat(model := scripted(), ["/etc/hosts is what?"])
    assert model.seen == "/etc/hosts is what?"


def test_attachments_go_with_the_next_message_only(chat):
    Path("a plan.txt").write_text("Paint the café blue.", "utf-16")
    Path("dot.png").write_bytes(b"\x89PNG")
    chat(model := scripted(), ["Look.", '/attach "a plan.txt"', "Read.", "Thanks."], "--attach", "dot.png")
    with_image, with_text, bare = model.requests[-1][::2]
    assert with_image.content[0] == {"type": "image", "base64": "iVBORw==", "mime_type": "image/png"}
    assert "Paint the café blue." in with_text.content
    assert with_text.content.endswith("Read.")
    assert bare.content == "Thanks."


def test_a_reply_is_shown_as_text(chat):
    shown = chat(scripted(["[red]:smile:[/x] \x1b[2J\x1b]0;title\x07"]), ["Hi"]).out
    assert "[red]:smile:[/x] \\x1b[2J\\x1b]0;title\\x07\n" in shown


def test_a_failed_call_ends_the_turn_and_not_the_chat(chat):
    result = chat(model := scripted([ValueError("No key\nwas given")]), ["One", "Two"])
    assert result.err.startswith("Error: scripted failed: ValueError: No key was given. Check")
    assert "Done." in result.out
    assert "One" in model.seen


@pytest.fixture
def use_tool(chat):
    Path("project/docs").mkdir(parents=True)
    Path("project/docs/plan.txt").write_text("\n".join(f"step {number}" for number in range(1, 251)))
    for name in ("outside.txt", "project/.env"):
        Path(name).write_text("classified")
    Path("project/link.txt").symlink_to("../outside.txt")

    def result_of(name, **arguments):
        shown = chat(model := scripted([asks(name, **arguments)], window=32_768), ["Go"], "--folder", "project").out
        assert f"→ {name}(" in shown
        return model.requests[-1][-1].text

    return result_of


def test_the_file_tools_list_read_and_search(use_tool):
    assert use_tool("list_files") == "docs/"
    assert use_tool("read_file", path="docs/plan.txt").endswith(
        "step 200\n[250 lines in all. Go on with first_line=201.]"
    )
    assert use_tool("read_file", path="docs/plan.txt", first_line=250) == "step 250"
    assert use_tool("search_files", text="STEP 249") == "docs/plan.txt:249: step 249"
    assert use_tool("read_file", path="gone.txt") == "gone.txt: No such file or directory."


def test_the_file_tools_stay_inside_the_folder(use_tool, tmp_path):
    for path in ("../outside.txt", str(tmp_path / "outside.txt"), "link.txt", ".env", "a\0"):
        assert "hidden or outside the folder" in use_tool("read_file", path=path)
    assert "hidden or outside the folder" in use_tool("list_files", path="..")
    assert use_tool("search_files", text="classified") == "Nothing found."
