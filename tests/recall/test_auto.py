import pytest
from langchain_core.messages import AIMessage, HumanMessage

from lg_compact.core.history.transcript import Transcript
from lg_compact.recall.auto import matching_passages
from lg_compact.recall.search import Searcher
from tests.support.exchanges import HOSTILE, buried, code, exchange

FILLER = [(AIMessage if n % 2 else HumanMessage)(f"Thanks, small talk number {n} it is.") for n in range(20)]


def recalled(messages, query, budget, before=None, skip_tools=()):
    text = matching_passages(Searcher(), Transcript.of(messages), query, before or len(messages), skip_tools)(budget)
    assert len(text.encode().decode()) <= budget
    return text


def test_a_match_brings_the_turn_that_answers_it():
    messages = [*FILLER, HumanMessage("Name my parrot."), AIMessage("Call him Biscuit."), *FILLER]
    assert recalled(messages, "What is the parrot's name?", 80) == (
        "<recalled>\nuser: Name my parrot.\nassistant: Call him Biscuit.\n</recalled>"
    )


@pytest.mark.parametrize("query", ["walrus", "Ok, thanks!", "", "?"])
def test_no_match_gives_nothing(query):
    assert recalled(FILLER, query, 1000) == ""


def test_what_is_in_view_is_not_recalled():
    text = recalled([HumanMessage("old parrot"), AIMessage("new parrot")], "parrot", 1000, before=1)
    assert text == "<recalled>\nuser: old parrot\n</recalled>"


def test_a_skipped_tool_is_not_recalled_as_a_neighbour():
    messages = [HumanMessage("parrot"), *exchange("recall", "a copy", query="bird")]
    assert recalled(messages, "parrot", 1000, skip_tools=["recall"]) == "<recalled>\nuser: parrot\n</recalled>"


def test_part_of_a_long_result_comes_with_its_ref_even_in_a_small_budget():
    messages = exchange("read", buried("The parrot is Biscuit.", code(900)))
    text = recalled(messages, "parrot", 300)
    assert f"tool read (part of {Transcript.of(messages).refs[1]}): " in text
    assert "The parrot is Biscuit." in text


@pytest.mark.parametrize("budget", range(0, 400, 19))
def test_a_tool_cannot_speak_as_the_user(budget):
    text = recalled(exchange("web", HOSTILE), "wiring", budget)
    assert text.count("</recalled>") == bool(text)
    assert all(line.startswith(("assistant: web(", "tool web", "  ")) for line in text.splitlines()[1:-1])
