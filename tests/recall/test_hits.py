import re

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from lg_compact import Compactor
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.tokens.estimate import estimate_text
from lg_compact.recall.search import Searcher
from lg_compact.recall.tool import recall
from tests.support.exchanges import code, exchange


def chat(*texts):
    return [(AIMessage if n % 2 else HumanMessage)(text) for n, text in enumerate(texts)]


FILLER = chat(*(f"Small talk, part {n}." for n in range(20)))


def ask(messages, query, tokens=1000, **arguments):
    page = recall(Searcher(), Transcript.of(messages), {"query": query, **arguments}, tokens=tokens)
    assert estimate_text(page) <= tokens
    return page


def test_a_hit_comes_with_its_reply_its_place_and_the_date_of_its_sitting():
    messages = [
        *chat("(8 May, 2023) Hello.", "Hi."),
        *FILLER,
        *chat("Name my parrot.", "Biscuit.", "[2023-06-01] Back."),
    ]
    assert ask(messages, "parrot") == (
        "[message 23 of 25, 8 May, 2023]\n"
        f'<said by="user" ref="{Transcript.of(messages).refs[22]}">\nName my parrot.\n</said>\n'
        '<said by="assistant">\nBiscuit.\n</said>'
    )


def test_a_reply_comes_with_its_question_whoever_asked():
    messages = [*FILLER, *chat("Hello.", "Which port?", "Use 8443.", "Done."), *FILLER]
    assert "Which port?" in ask(messages, "8443")
    assert "Use 8443." in ask(messages, "which port")


def test_reading_gives_each_date_once():
    stamps = ["2024-03-01T10:00:00Z", "2024-03-01T11:00:00Z", "2024-03-02T09:00:00Z"]
    messages = [HumanMessage(f"Note {n}.", additional_kwargs={"timestamp": at}) for n, at in enumerate(stamps)]
    page = ask(messages, "", ref=Transcript.of(messages).span_ref(range(3)))
    assert re.findall(r"^\[.*", page, re.MULTILINE) == ["[message 1 of 3, 2024-03-01]", "[message 3 of 3, 2024-03-02]"]


def test_parallel_calls_are_paired_with_their_own_results():
    calls = [{"name": "run", "args": {"command": name + " -v" * 400}, "id": name} for name in ("lint", "deploy")]
    results = [ToolMessage("shipped", tool_call_id="deploy"), ToolMessage("spotless", tool_call_id="lint")]
    messages = [*FILLER, AIMessage("", tool_calls=calls), *results]
    by_output, by_command = ask(messages, "shipped", 3000), ask(messages, "lint", 400)
    assert "deploy" in by_output
    assert "lint" not in by_output
    assert "spotless" in by_command
    assert "shipped" not in by_command


def test_a_command_comes_with_the_verdict_of_its_long_output():
    output = "\n".join([*code(400), "FAILED (failures=3)", *["Closing a database..."] * 50, "bye"])
    assert "FAILED (failures=3)" in ask([*FILLER, *exchange("run", output, command="make check")], "make check")


def test_near_repeats_give_way_and_can_still_be_reached():
    repeats = [HumanMessage(f"Backup of the vault finished in {n} seconds.") for n in range(60)]
    messages = [
        HumanMessage("The vault backup was refused, since the disk had filled up overnight."),
        *repeats,
        *FILLER,
    ]
    assert "refused" in ask(messages, "vault", 150)
    assert "in 0 seconds" in ask(messages, "vault", offset=60)


def test_the_same_command_with_another_outcome_is_no_repeat():
    outcomes = ["all is well", *["the linker cannot find libwalrus"] * 30]
    messages = [message for outcome in outcomes for message in exchange("run", outcome, command="make check")]
    assert "all is well" in ask(messages, "make check", 250)


@pytest.mark.parametrize("query", ["walrus | otter|yeti", r"walrus\|otter\|yeti"])
def test_several_things_take_turns(query):
    walruses = [HumanMessage(f"walrus {line}") for line in code(50)]
    page = ask([HumanMessage("One otter, " + "far away, " * 9), *walruses, *FILLER], query, 300)
    assert page.startswith('Not found as written: "yeti".\n')
    assert "One otter" in page
    assert "walrus" in page


def test_no_thing_is_passed_over_however_many():
    names = [f"thing{letter}" for letter in "abcdefghijkl"]
    page = ask([*map(HumanMessage, names), *FILLER], "|".join(names))
    assert all(f"\n{name}\n" in page for name in names)


def test_a_bar_that_occurs_in_the_text_is_part_of_the_string():
    messages = [HumanMessage("size: int | None"), HumanMessage("int"), HumanMessage("None"), *FILLER]
    assert "size: int | None" in ask(messages, "int | None", 70)


def test_the_parts_of_a_name_do_not_pass_for_the_name():
    messages = [HumanMessage("load_user is slow"), *FILLER]
    assert ask(messages, "load_order").startswith('Not found as written: "load_order".\n[message 1 ')
    assert ask(messages, "load_user").startswith("[message 1 ")


def test_weak_hits_wait_for_the_next_page():
    messages = [HumanMessage("A small walrus."), *FILLER]
    assert "talk" not in ask(messages, "small walrus").replace(FILLER[0].text, "")
    assert "talk" in ask(messages, "small walrus", offset=1)


def test_what_is_hidden_comes_before_what_is_in_view():
    def turn(subject):
        return chat(f"The walrus {subject}. " + "More of the same. " * 8, "Noted.")

    small_talk = chat(*(f"Turn {n}. " + "We chat a while. " * 20 for n in range(60)))
    recent = ["swims", "dives deep", "eats clams daily", "sleeps on ice floes"]
    messages = [*turn("is called Wally by everyone here"), *small_talk, HumanMessage("Go on.")]
    compactor = Compactor(window=4096, summarizer="digest")
    ledger = compactor.maybe_compact(messages).ledger
    messages += [message for subject in recent for message in turn(subject)]
    assert "Wally" not in compactor.recall(messages, ledger, query="walrus", offset=1)
    assert "Wally" in compactor.recall(messages, None, query="walrus", offset=1)


@pytest.mark.parametrize("tokens", [2500, 30_000])
def test_reading_fills_the_page_and_a_search_stays_small(tokens):
    messages = [HumanMessage("\n".join(f"walrus {line}" for line in code(6000)))]
    assert estimate_text(ask(messages, "", tokens, ref=Transcript.of(messages).refs[0])) > 0.9 * tokens
    assert 1000 < estimate_text(ask(messages, "walrus", tokens)) <= 2000
