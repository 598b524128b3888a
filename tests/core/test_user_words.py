"""Which of the user's messages are quoted once they outgrow their room."""

import re

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from tests.support.agents import compactor_for, page
from tests.support.exchanges import HOSTILE
from tests.support.model import scripted, text

CHATTER = [f"I never saw report {n} and I don't know who has it." for n in range(60)]
RULE = "Stay out of the billing tables."


def quoted_after(*batches, keep=None):
    """The user's words in memory, with a compaction after each batch. The summarizer keeps what holds `keep`."""

    def summarize(messages):
        refs = re.findall(rf'<said ref="(m\w+)">\n.*{keep}', text(messages))
        return "## Log\n- They talked.\n## State\nGoal: talk" + (f"\nKeep: {' '.join(refs)}" if keep else "")

    compactor, _ = compactor_for(scripted(window=8192, summarize=summarize), keep_tokens=0, keep_messages=0)
    messages, ledger = [], None
    for batch in batches:
        for turn in batch:
            messages += [HumanMessage(turn) if isinstance(turn, str) else turn, AIMessage(page(0, 80))]
        result = compactor.maybe_compact([*messages, HumanMessage("So?")], ledger, force=True)
        ledger = result.ledger
    return re.findall(r'<said by="(?:user|system)" ref="\w+">\n(.*?)\n</said>', text(result.view), re.DOTALL)


def test_messages_that_fit_are_whole_and_in_order():
    assert quoted_after(["One.\n  Two.", SystemMessage("Be brief."), "Three."]) == [
        "One.\n  Two.",
        "Be brief.",
        "Three.",
    ]


def test_without_a_verdict_the_first_and_the_newest_stay_and_no_wording_is_special():
    numbers = [CHATTER.index(words) for words in quoted_after([*CHATTER[:10], "Never push.", *CHATTER[10:]])]
    gap = next(at for at, number in enumerate(numbers) if number != at)
    assert gap > 0
    assert numbers[gap:] == list(range(numbers[gap], 60))


def test_the_summarizer_keeps_an_old_rule_and_small_talk_leaves():
    quoted = quoted_after([*CHATTER[:2], RULE], *(CHATTER[at : at + 5] for at in range(2, 22, 5)), keep="billing")
    assert quoted[0] == RULE
    assert len(quoted) < 10


@pytest.mark.parametrize("later", [0, 20, 33, 36, 39, 55])
def test_a_recent_rule_is_never_quoted_without_what_lifts_it(later):
    quoted = quoted_after([*CHATTER[:5], RULE, "Go wild.", *CHATTER[5 : 5 + later]])
    assert RULE not in quoted or "Go wild." in quoted
    assert later > 20 or RULE in quoted


def test_pastes_do_not_push_out_an_older_short_task():
    task = "Now rename Foo to Bar everywhere."
    logs = [f"The {name} log:\n{page(0, 700)}" for name in ("build", "server", "client")]
    assert task in quoted_after([f"Review this.\n{page(1, 400)}", task, "ok", logs[0], "faster", *logs[1:], "go on"])


def test_a_repeated_message_is_quoted_once_where_it_was_last_said():
    reminders = [f"Attempt {n} had the wrong form. " + "Give one command in each reply. " * 7 for n in range(3)]
    quoted = quoted_after([reminders[0], "Use port 80.", reminders[1], "Use port 81.", reminders[2]])
    assert quoted == ["Use port 80.", "Use port 81.", reminders[2]]


def test_a_message_that_only_opens_with_a_reminder_is_the_users():
    turns = [f"<reminder>{n} files changed.</reminder>{words}" for n, words in enumerate(["", "\nSweep.", ""])]
    assert quoted_after(turns) == turns[1:]


def test_no_element_can_be_forged():
    assert len(quoted_after([HOSTILE, *CHATTER[:5]])) == 6
