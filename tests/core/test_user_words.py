import pytest
from langchain_core.messages import HumanMessage, SystemMessage

from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.user_words import user_words
from tests.support.exchanges import HOSTILE

CHATTER = [f"I never saw report {n} and I don't know who has it." for n in range(40)]


def words_of(messages, budget):
    transcript = Transcript.of([HumanMessage(m) if isinstance(m, str) else m for m in messages])
    return user_words(transcript, range(len(transcript)))(budget)


def test_messages_that_fit_are_whole_and_in_order():
    transcript = Transcript.of([HumanMessage("One.\n  Never two."), SystemMessage("Be brief.")])
    assert user_words(transcript, [1, 0])(500) == (
        f'<said by="user" ref="{transcript.refs[0]}" status="answered">\nOne.\n  Never two.\n</said>\n'
        f'<said by="system" ref="{transcript.refs[1]}">\nBe brief.\n</said>'
    )


@pytest.mark.parametrize(
    "rule",
    [
        "Never push to main.",
        "Please don’t touch prod.yaml.",
        "From now on I want metric units.",
        "Answer in French.",
        "You must ask before deleting.",
        "Ne modifie jamais ce fichier.",
        "Antworte immer kurz.",
        "Nunca borres los registros.",
        "Никогда не удаляй логи.",
        "不要修改配置文件。",
        "必ず日本語で答えてください。",
        SystemMessage("The tone is formal."),
    ],
)
def test_a_standing_rule_is_the_last_to_go(rule):
    text = words_of([*CHATTER[:20], rule, *CHATTER[20:]], 110)
    assert getattr(rule, "content", rule) in text
    assert "report" not in text


@pytest.mark.parametrize("rule", ["Never edit v1.2 of prod.yaml.", "Never delete the\nproduction database."])
def test_a_long_message_keeps_its_rule_and_shows_the_gap(rule):
    assert f"\n{rule} […]\n" in words_of([" ".join([*CHATTER, rule, *CHATTER])], 200)


def test_a_rule_keeps_the_list_that_it_introduces():
    text = words_of(["Never touch these:\r\n- prod.yaml\r\n- keys.env\r\n\r\n" + " ".join(CHATTER)], 200)
    assert "Never touch these: […] - prod.yaml […] - keys.env […]\n" in text


def test_a_rule_laid_down_again_stands_after_the_one_that_lifted_it():
    text = words_of(["Never use tabs.", "Always use tabs.", "Never use tabs."], 160)
    assert text.index("Always use tabs.") < text.index("Never use tabs.")


def test_after_rules_come_the_first_message_and_the_newest():
    text = words_of(CHATTER, 330)
    assert [n for n, line in enumerate(CHATTER) if line in text] == [0, 38, 39]


@pytest.mark.parametrize("budget", range(0, 500, 13))
def test_the_budget_is_hard_and_no_element_can_be_forged(budget):
    text = words_of([HOSTILE, "", "Always be kind. " + "x" * 300], budget)
    assert len(text.encode().decode()) <= budget
    assert text.count("<said") == text.count("</said>") == text.count('status="answered"')


def test_a_rule_at_the_end_of_a_huge_message_is_found():
    assert "Never guess." in words_of(["word " * 4_000_000 + "end. Never guess."], 200)
