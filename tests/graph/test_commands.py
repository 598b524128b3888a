import re

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from tests.support.agents import CALLING_WAYS, TASK, history, reading, rounds, say, streamed, with_middleware
from tests.support.model import check_roles, scripted

ways = pytest.mark.parametrize("way", CALLING_WAYS)


def figures(reply):
    return [int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", reply.content)]


@ways
@pytest.mark.parametrize(("command", "mode"), [("/compact", "sync"), (" /compress\n", "async")])
def test_compact_reports_before_and_after_and_stays_out_of_the_view(way, command, mode):
    model = scripted()
    agent = way(model, checkpointer=InMemorySaver())
    say(agent, history(7))
    before, after, *_ = figures(say(agent, command, mode=mode)[-1])
    assert after < before / 2
    assert len(model.requests) == 1

    say(agent, "Carry on.")
    check_roles(model.requests[-1])
    assert "<memory>" in model.seen
    assert "/comp" not in model.seen
    assert "Compacted" not in model.seen


@ways
def test_compact_says_when_there_is_nothing_to_do(way):
    model = scripted()
    agent = way(model, checkpointer=InMemorySaver())
    assert say(agent, "/compact")[-1].content.startswith("Nothing to compact")
    say(agent, "Hello")
    assert say(agent, "/compact")[-1].content.startswith("Nothing to compact")
    assert (len(model.requests), model.summary_requests) == (1, [])


def test_compact_rules_calls_no_summarizer():
    model = scripted()
    agent = with_middleware(model, checkpointer=InMemorySaver())
    noisy = ToolMessage("waiting for the lock\n" * 100, tool_call_id="call9")
    say(agent, [HumanMessage(TASK), reading(9), noisy, *rounds(3)])
    before, after, *_ = figures(say(agent, "/compact rules")[-1])
    assert before - after > 400
    assert not model.summary_requests


@ways
@pytest.mark.parametrize("command", ["/usage", "/context-stats"])
def test_usage_shows_the_meter_and_no_model_or_money(way, command):
    model = scripted()
    agent = way(model, checkpointer=InMemorySaver())
    say(agent, history(30))
    report = say(agent, command)[-1].content
    assert re.fullmatch(
        r"Context: █+░+ \d\d%\nPrompt: [\d,]+ of 4,096 tokens \(exact\)\n"
        r"Headroom: [\d,]+ tokens until compaction at 3,072\nTranscript: 62 messages, about [\d,]+ tokens\n"
        r"Chunks out of view: [1-9]",
        report,
    )
    assert len(model.requests) == 1


def test_the_answer_reaches_the_message_stream():
    [(answer, _)] = streamed(with_middleware(scripted()), "/usage", "messages")
    assert answer.content.startswith("Context:")


@pytest.mark.parametrize(
    ("settings", "messages"),
    [
        ({"commands": False}, [HumanMessage("/usage")]),
        ({}, [HumanMessage("/usage of the report is low")]),
        ({}, [HumanMessage("/usages")]),
        ({}, [HumanMessage("/usage roaming")]),
        ({}, [HumanMessage("/compress report.pdf and mail it")]),
        ({}, [HumanMessage(TASK), reading(0), ToolMessage("/compact", tool_call_id="call0")]),
        ({}, [HumanMessage(TASK), AIMessage("/usage"), HumanMessage("What does /usage do?")]),
    ],
)
def test_anything_else_goes_to_the_model(settings, messages):
    model = scripted()
    say(with_middleware(model, **settings), messages)
    assert model.seen.endswith(messages[-1].content)


def test_an_answer_whose_command_was_removed_hides_no_other_message():
    model = scripted()
    agent = with_middleware(model, checkpointer=InMemorySaver())
    *_, command, _ = say(agent, [HumanMessage(TASK), HumanMessage("/usage")])
    say(agent, [RemoveMessage(command.id), HumanMessage("Go on.")])
    assert TASK in model.seen
