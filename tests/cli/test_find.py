"""`--find` follows a phrase through the steps."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.sqlite import SqliteSaver

from tests.cli.samples import saved
from tests.support.agents import TASK, THREAD, call, fact, history, reading, readings, say, with_middleware
from tests.support.model import scripted, text

DATABASE = "agent.sqlite"
ROW = "row 20 of shelf 1: crate"


@pytest.fixture
def agent_of():
    with SqliteSaver.from_conn_string(DATABASE) as saver:

        def made(script, summarize="Shelves were read.", **settings):
            model = scripted(script, window=2048, summarize=summarize)
            return with_middleware(model, checkpointer=saver, **settings), model

        yield made


@pytest.fixture
def find(run):
    return lambda phrase: run("inspect", DATABASE, "-t", "one", "--find", phrase, "--json").json["found"]


def in_view(found):
    """For each step, whether the phrase is said to have been in view."""
    stretches = found["stretches"]
    return [s["state"] in ("message", "memory") for s in stretches for _ in range(s["first"], s["last"] + 1)]


def test_a_phrase_is_taken_out_by_a_compaction_and_brought_back_by_recall(agent_of, find, run):
    recalling = AIMessage("", tool_calls=[call("recall", "back", query="row 20 of shelf 1")])
    agent, model = agent_of([*readings(9), recalling])
    say(agent, TASK)
    found = find(ROW)
    assert in_view(found) == [ROW in text(request) for request in model.requests]
    absent, first, out, back = found["stretches"]
    assert (absent["why"], first["why"]) == ("Not in the conversation.", "In view, in message 5 (tool read).")
    assert f"the compaction at step {out['first']} replaced message 5 with a summary." in out["why"]
    assert back["why"] == "Back in view, in message 21 (tool recall)."
    assert found["recall_finds"]
    shown = run("inspect", DATABASE, "-t", "one", "--find", ROW).out
    assert all(words in shown for words in (f'As sent: "{ROW}"', "Steps 1 to 2 ", out["why"], found["recall"]))


def test_a_phrase_that_a_summary_keeps_is_still_in_view(agent_of, find):
    agent, _ = agent_of(readings(7), summarize=f"{ROW} was fine. The ladder is broken.")
    say(agent, TASK)
    assert find(ROW)["stretches"][-1]["why"].startswith("In view, only in the summary of messages 1 to")
    made_up = find("the ladder is broken")
    assert [stretch["state"] for stretch in made_up["stretches"]] == ["absent", "memory"]
    assert (made_up["recall_finds"], made_up["recall"]) == (False, "No message has it, so recall cannot find it.")


def test_a_phrase_that_was_cut_on_arrival_was_never_in_view(agent_of, find):
    agent, model = agent_of([reading(0, 5000)])
    say(agent, TASK)
    found = find("row 300 of shelf 0")
    assert "row 300 of shelf 0" not in model.seen
    assert found["stretches"][-1]["why"] == "Out of view: message 3 was cut as it arrived."
    assert found["recall_finds"]


def test_a_phrase_that_was_edited_out_is_gone(agent_of, find):
    agent, _ = agent_of([])
    first = say(agent, "The password is tulip.")[0]
    agent.update_state(THREAD, {"messages": [HumanMessage(TASK, id=first.id)]})
    say(agent, "Go on.")
    found = find("tulip")
    assert [stretch["state"] for stretch in found["stretches"]] == ["message", "absent"]
    assert "edited or removed" in found["stretches"][-1]["why"]
    assert not found["recall_finds"]


def test_recall_is_not_promised_to_an_agent_without_it(agent_of, find):
    say(agent_of(readings(1), recall_tool=None)[0], TASK)
    assert find(fact(0))["recall"] == "The agent has no recall tool."


def test_a_phrase_that_the_search_misses_is_still_given_a_ref(run):
    longer_than_a_page = " ".join(f"crate{number}" for number in range(110))
    file = saved([HumanMessage(longer_than_a_page)])
    found = run("replay", file, "-w", 1024, "--find", longer_than_a_page, "--json").json["found"]
    assert not found["recall_finds"]
    assert "returns it, in message 1. The first page of a search for it misses it." in found["recall"]


@pytest.mark.parametrize(
    ("phrase", "matches"),
    [("ÉTÉ  (a+b)", True), ('say "hi" twice', True), ("été .a+b.", False), ("[bold]\x1b[2J", False)],
)
def test_a_phrase_is_plain_text_in_any_case_and_spacing(run, phrase, matches):
    writing = AIMessage("", tool_calls=[call("write", "w", text='say "hi"\ntwice')])
    command = ("replay", saved([HumanMessage("été\n(a+b)"), writing, HumanMessage("Go on.")]), "-w", 4096)
    assert in_view(run(*command, "--find", phrase, "--json").json["found"])[-1] == matches
    assert "\x1b" not in run(*command, "--find", phrase).out


@pytest.mark.parametrize("phrase", [r"C:\new\table.go", "nil { return err", "sed '5i\\ print", "\\" * 60 + "x"])
def test_a_phrase_is_found_in_a_tool_calls_escaped_arguments(run, phrase):
    code = "nil {\r\n\treturn err\nsed '5i\\\n\tprint " + "\\" * 90 + " " + "\\" * 60 + "x"
    writing = AIMessage("", tool_calls=[call("write", "w", path=r"C:\new\table.go", code=code)])
    file = saved([HumanMessage(TASK), writing, HumanMessage("Go on.")])
    found = run("replay", file, "-w", 4096, "--find", phrase, "--json").json["found"]
    assert found["stretches"][-1]["why"] == "In view, in message 2 (assistant)."


@pytest.mark.parametrize("phrase", ["", " \n", "x" * 1001])
def test_an_empty_or_endless_phrase_is_refused(run, phrase):
    result = run("replay", saved(history(1)), "-w", 4096, "--find", phrase)
    assert result.code == 2
    assert "1 to 1,000 characters" in result.err
