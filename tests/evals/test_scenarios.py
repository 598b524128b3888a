import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, convert_to_openai_messages

from lg_compact.core.tokens.estimate import estimate_message
from lg_compact.evals import Fact, Scenario, seeded_scenarios
from lg_compact.evals.wording import mentions, text_in
from tests.support.agents import call, history
from tests.support.model import check_pairs, check_roles


def test_a_seed_decides_the_fixtures():
    first, again, other = (seeded_scenarios(seed=seed, tokens=4000) for seed in (1, 1, 2))
    assert list(first)[:4] == ["coding_agent", "research", "contradictory_updates", "tool_spam"]
    assert list(first)[4:] == ["task_then_yes", "lifted_rule", "open_plan"]
    for name, scenario in first.items():
        assert scenario.messages == again[name].messages
        assert scenario.facts != other[name].facts


@pytest.mark.parametrize("seed", range(5))
def test_fixtures_are_valid_of_the_size_asked_and_end_with_no_answer_in_sight(seed):
    for scenario in seeded_scenarios(seed=seed, tokens=12_000).values():
        check_pairs(scenario.messages)
        check_roles(scenario.messages)
        assert 12_000 <= sum(map(estimate_message, scenario.messages)) < 13_500
        assert not any(mentions(text_in(scenario.messages[-8:]), fact.answer) for fact in scenario.facts)


def test_facts_are_seeded_into_a_copy_of_a_transcript_and_spare_its_json():
    structured = [AIMessage([], tool_calls=[call("status", "s")]), ToolMessage('{"ok": true}', tool_call_id="s")]
    own = Scenario("own", [HumanMessage("Hello."), *structured, *history(10)[1:]], constraints="Hello")
    seeded = own.with_seeded_facts(30)
    assert len({fact.answer for fact in seeded.facts}) == len({fact.question for fact in seeded.facts}) == 30
    assert seeded.constraints == ("Hello",)
    assert json.loads(seeded.messages[2].content) == {"ok": True}
    assert seeded.messages[-4:] == own.messages[-4:]
    assert "Needed later" not in text_in(own.messages)


def test_openai_messages_are_read():
    assert text_in(Scenario("own", convert_to_openai_messages(history(2))).messages) == text_in(history(2))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Scenario("own", []), "needs a list of messages"),
        (lambda: Scenario("own", "messages.json"), "needs a list of messages"),
        (lambda: Scenario("own", history(2), facts=[Fact("Which?", "lot0000")]), "says 'lot0000'"),
        (lambda: Scenario("own", history(2), facts=[Fact("Which?", "lot7919", stale="lot1")]), "says 'lot1'"),
        (lambda: Scenario("own", history(2), facts=[Fact("Which?", 7919)]), "says 7919. Give it as text"),
        (lambda: Scenario("own", history(2), constraints=[" "]), "says ' '"),
        (lambda: Scenario("own", [HumanMessage("Hello.")]).with_seeded_facts(), "no older reply"),
        (lambda: seeded_scenarios(tokens=10**9), "from 2,000 to 2,000,000"),
    ],
)
def test_bad_input_is_refused_with_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("text", "phrase", "expected"),
    [
        ("The port is 8080.", "8080", True),
        ("The port is 18080", "8080", False),
        ("It fell by 12.5%", "5%", False),
        ("It costs 12,500", "12", False),
        ("NEVER  edit\nvendor/ again", "never edit vendor/", True),
        ("The airport", "port", False),
        ("端口是8080号", "8080", True),
        ("会议在北京举行", "北京", True),
        ('{"text": "first\\nGhent"}', "Ghent", True),
        ("a.c", "a+c", False),
    ],
)
def test_a_value_counts_only_as_a_whole(text, phrase, expected):
    assert mentions(text, phrase) is expected
