from pathlib import Path

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from tests.cli.samples import data_in, saved
from tests.support.agents import TASK, fact, history, page
from tests.support.model import scripted, text


def test_a_long_transcript_stays_in_the_window_where_it_would_have_overflowed(run):
    report = run("replay", saved(history(30)), "--window", 4096, "--json").json
    assert (report["version"], report["messages"], report["summarizer"]) == (1, 61, "digest")
    assert [step["messages"] for step in report["steps"]] == list(range(1, 62, 2))
    assert report["largest_prompt"] == max(step["tokens"] for step in report["steps"]) <= report["limit"] < 4096
    fits, overflows = report["steps"][report["first_overflow_step"] - 2 :][:2]
    assert fits["uncompacted_tokens"] <= report["limit"] < overflows["uncompacted_tokens"]
    assert len(report["compactions"]) > 1
    for event in report["compactions"]:
        assert report["steps"][event["step"] - 1]["tokens"] == event["tokens_after"] < event["tokens_before"]


def test_the_uncompacted_size_is_what_a_large_window_would_count(run):
    file = saved(history(30))
    small, large = (run("replay", file, "--window", size, "--json").json for size in (4096, 100_000))
    assert (large["compactions"], large["first_overflow_step"]) == ([], None)
    counted = [step["tokens"] for step in large["steps"]]
    assert [step["uncompacted_tokens"] for step in small["steps"]] == pytest.approx(counted, rel=0.05)


def test_the_text_has_the_figures_of_the_json(run):
    command = ("replay", saved(history(12)), "--window", 4096)
    report, shown = run(*command, "--json").json, run(*command).out
    assert f"overflows at step {report['first_overflow_step']}\n" in shown
    assert f"{report['largest_prompt']:,} tokens" in shown
    assert f"{report['compactions'][0]['tokens_before']:,}" in shown


def test_a_model_gives_the_window_and_writes_the_summaries_but_no_reply(run, use_model):
    use_model(model := scripted(window=4096))
    report = run("replay", saved(history(20)), "--model", "any", "--json", "--html", "page.html").json
    assert (report["window"], model.requests) == (4096, [])
    assert fact(0) in text(model.summary_requests[0])
    assert any("Work went on." in part and fact(0) in part for part in data_in("page.html")["texts"])


def test_tool_schemas_count_unless_they_alone_fill_the_window(run):
    tools = [{"type": "function", "function": {"name": "read", "description": "Reads a shelf. " * 1000}}]
    bare = run("replay", saved(history(2)), "--window", 32_768, "--json").json
    large, small = (run("replay", saved(history(2), tools=tools), "-w", size, "--json").json for size in (32_768, 2048))
    assert large["steps"][0]["tokens"] > bare["steps"][0]["tokens"] + 3000
    assert (large["tools_left_out"], small["tools_left_out"]) == (0, 1)
    assert "could not start in this window" in small["warnings"][0]


def test_a_system_prompt_that_cannot_fit_is_an_error(run):
    file = saved([SystemMessage("Be brief. " * 2000), HumanMessage("Hi")])
    assert "Shorten the system prompt" in run("replay", file, "--window", 2048).error


@pytest.mark.parametrize(
    "messages",
    [[SystemMessage("a")], [AIMessage("a")], [SystemMessage("a"), AIMessage("b")], history(1)[2:], history(1)[:2]],
)
def test_a_fragment_of_a_conversation_replays(run, messages):
    assert len(run("replay", saved(messages), "--window", 1024, "--json", "--html", "page.html").json["steps"]) == 1


def test_the_page_holds_each_view_and_links_summaries_to_their_originals(run):
    assert run("replay", saved(history(20)), "--window", 4096, "--html", "page.html").err == "Wrote page.html\n"
    data = data_in("page.html")
    assert [message["text"] for message in data["messages"][::2]] == [TASK, *map(page, range(20))]
    run_number, length = data["steps"][-1]["view"]
    memory, *whole = data["runs"][run_number][:length]
    summaries = [part for part in memory["parts"] if len(part) == 3]
    assert [at for _, start, stop in summaries for at in range(start, stop)] + whole == list(range(41))
    assert all(data["texts"][number] for number, _, _ in summaries)


def test_markup_in_a_message_or_a_name_never_reaches_the_page_as_markup(run):
    markup = "</script><!-- <img src=x> {{ 7 * 7 }}"
    run("replay", saved([HumanMessage(markup + "\ud800")], "<img>.json"), "--window", 1024, "--html", "page.html")
    assert "<img" not in Path("page.html").read_text("utf-8")
    assert data_in("page.html")["messages"][0]["text"] == markup + "?"


def test_the_page_never_replaces_the_transcript(run):
    before = Path(file := saved(history(1))).read_bytes()
    assert "would overwrite" in run("replay", file, "--window", 1024, "--html", f"./{file}").error
    assert Path(file).read_bytes() == before


@pytest.mark.parametrize("exists", [False, True])
def test_only_its_owner_can_read_a_report(run, tmp_path, exists):
    report = tmp_path / "report.html"
    if exists:
        report.touch()
        report.chmod(0o666)
    run("replay", saved(history(1)), "-w", 4096, "--html", report)
    assert "shelf" in report.read_text()
    assert report.stat().st_mode & 0o777 == 0o600


def test_the_system_prompt_counts_as_cached_after_a_compaction(run):
    def fresh_tokens(system):
        report = run("replay", saved([SystemMessage(system), *history(30)]), "--window", 8192, "--json").json
        assert len(report["compactions"]) >= 2
        return report["bill"]["fresh_tokens"], report["steps"][0]["tokens"], len(report["compactions"])

    (short, _, _), (long, system_tokens, compactions) = fresh_tokens("Be brief."), fresh_tokens(page(99, 2000))
    assert long - short < system_tokens * (1 + compactions / 2)
