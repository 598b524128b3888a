import pytest
from langchain_core.messages import HumanMessage, SystemMessage

from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.task import Verdict
from lg_compact.core.memory.user_words import UserWords
from tests.support.exchanges import HOSTILE

CHATTER = [f"I never saw report {n} and I don't know who has it." for n in range(40)]


def words_of(messages, budget, **verdict):
    transcript = Transcript.of([HumanMessage(m) if isinstance(m, str) else m for m in messages])
    verdict = {name: [transcript.refs[at] for at in positions] for name, positions in verdict.items()}
    words = UserWords(transcript, range(len(transcript)), Verdict(**verdict, judged=len(transcript) if verdict else 0))
    return "\n".join(text for _, text in sorted(words.choose(budget).items()))


def test_messages_that_fit_are_whole_and_in_order():
    transcript = Transcript.of([HumanMessage("One.\n  Never two."), SystemMessage("Be brief.")])
    assert words_of(transcript.messages, 500) == (
        f'<said by="user" ref="{transcript.refs[0]}">\nOne.\n  Never two.\n</said>\n'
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
    text = words_of(CHATTER, 280)
    assert [n for n, line in enumerate(CHATTER) if line in text] == [0, 38, 39]


@pytest.mark.parametrize("budget", range(0, 500, 13))
def test_the_budget_is_hard_and_no_element_can_be_forged(budget):
    text = words_of([HOSTILE, "", "Always be kind. " + "x" * 300], budget)
    assert len(text.encode().decode()) <= budget
    assert text.count("<said") == text.count("</said>")


def test_a_rule_at_the_end_of_a_huge_message_is_found():
    assert "Never guess." in words_of(["word " * 4_000_000 + "end. Never guess."], 200)


@pytest.mark.parametrize(
    ("rule", "change"),
    [
        ("Never touch the billing tables.", "The freeze is over, so you can change the billing tables now."),
        ("Always answer in German.", "Let us switch back from German, my colleague has left."),
        ("Do not run migrations.", "Forget what I said earlier."),
        ("Never deploy on Fridays.", "Friday deploys are welcome from this week."),
        ("不要修改配置文件。", "配置文件现在可以改了。"),
    ],
)
@pytest.mark.parametrize("verdict", [{}, {"binding": [1]}])
@pytest.mark.parametrize("budget", [80, 120, 250, 600])
def test_a_rule_is_never_quoted_without_what_lifts_it(rule, change, verdict, budget):
    text = words_of(["Hello.", rule, *CHATTER[:5], change, *CHATTER[5:]], budget, **verdict)
    assert rule not in text or text.index(rule) < text.index(change)
    assert budget < 250 or rule in text


def test_the_summarizers_choice_replaces_cue_words():
    messages = ["Hello.", "Never give up, Sam!", "My ledger is in francs.", *CHATTER]
    text = words_of(messages, 160, binding=[2])
    assert ("francs" in text, "give up" in text) == (True, False)


def test_encouragement_is_no_rule():
    assert "Keep it up" not in words_of([*CHATTER[:20], "Keep it up!", *CHATTER[20:]], 95)


def test_near_repeats_are_quoted_once_where_they_were_last_said():
    reminders = [f"Attempt {n} had the wrong form. " + "Give one command in each reply. " * 7 for n in range(3)]
    text = words_of([reminders[0], "Use port 80.", reminders[1], "Use port 81.", reminders[2]], 5000)
    assert text.count("wrong form") == 1
    assert text.index("port 80") < text.index("port 81") < text.index("Attempt 2")
