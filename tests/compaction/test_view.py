"""The shape of what the model receives, for tidy histories and untidy ones."""

import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.utils import convert_to_openai_messages

from tests.support.agents import TASK, call, compactor_for, history, page, reading, rounds
from tests.support.model import check_pairs, check_roles, scripted, text


def view_of(messages, force=False, **settings):
    return compactor_for(scripted(), **settings)[0].maybe_compact(messages, force=force).view


def parallel_round(number):
    calls = [call("read", f"a{number}"), call("read", f"b{number}")]
    results = [ToolMessage(page(number, 500), tool_call_id=f"a{number}"), ToolMessage("ok", tool_call_id=f"b{number}")]
    return [AIMessage("", tool_calls=calls), *results]


def chat(turns):
    return [
        kind(f"{kind.__name__} {n}: " + "chatter " * 60) for n in range(turns) for kind in (HumanMessage, AIMessage)
    ]


@pytest.mark.parametrize("keep_tokens", range(0, 1300, 100))
def test_a_call_and_its_results_stay_or_go_together(keep_tokens):
    messages = [HumanMessage(TASK), *(message for n in range(10) for message in parallel_round(n))]
    head, *kept = view_of(messages, keep_tokens=keep_tokens)
    assert head.content.endswith(TASK)
    assert len(kept) % 3 == 0
    assert kept == messages[-len(kept) :]


@pytest.mark.parametrize("keep_messages", range(7))
@pytest.mark.parametrize("ending", [[HumanMessage(TASK)], history(1), history(2)])
def test_one_system_message_first_and_no_adjacent_user_turns(keep_messages, ending):
    messages = [SystemMessage("Be brief."), *chat(20), *ending]
    view = view_of(messages, keep_messages=keep_messages, keep_tokens=0)
    check_roles(view)
    assert view[0] == messages[0]
    assert view[1].content.startswith("<memory>")
    assert any(message.type == "human" and message.content.endswith(TASK) for message in view)


def test_an_earlier_request_is_history_and_the_new_one_is_the_request():
    messages = [HumanMessage("Do X."), *rounds(4), AIMessage("X is done."), HumanMessage("Do Y."), *rounds(4, first=4)]
    memory, request = view_of(messages, force=True)[0].content.split("</memory>")
    assert memory.index("\nDo X.\n</said>") < memory.index("\nX is done.\n</said>")
    assert request.strip() == "Do Y."


def test_a_request_in_several_messages_stays_whole():
    picture = {"type": "image", "base64": "aGk=", "mime_type": "image/png"}
    head = view_of([HumanMessage("First this."), HumanMessage([picture, "Then this."]), *rounds(20)])[0]
    assert head.content[1:] == [
        {"type": "text", "text": "First this."},
        picture,
        {"type": "text", "text": "Then this."},
    ]


def test_the_callers_messages_and_ledger_are_not_changed():
    messages = [*history(20), *rounds(1, tokens=4000, first=20)]
    compactor, _ = compactor_for(scripted())
    ledger = compactor.maybe_compact(messages[:-2]).ledger
    before = ([message.model_dump() for message in messages], json.dumps(ledger))
    compactor.maybe_compact(messages, ledger, force=True)
    assert ([message.model_dump() for message in messages], json.dumps(ledger)) == before


def test_messages_in_openais_format_and_no_model_at_all():
    result = compactor_for(None, window=4096)[0].maybe_compact(convert_to_openai_messages(history(30)))
    assert 'by="digest made by code"' in text(result.view)
    assert result.usage.summarizer == "digest"


UNTIDY = {
    "a call with no result": [reading(900), AIMessage("Never mind.")],
    "one of two results": parallel_round(900)[:2],
    "a result with no call": [ToolMessage("stray result", tool_call_id="nobody")],
    "a result that came late": [reading(900), HumanMessage("Well?"), ToolMessage("late", tool_call_id="call900")],
    "repeated call ids": [*rounds(1, 20, first=900), *rounds(1, 30, first=900)],
    "unparsable arguments": [AIMessage("", invalid_tool_calls=[{"name": "read", "args": "{" * 9000, "id": "bad"}])],
    "empty content": [AIMessage(""), HumanMessage(""), AIMessage([]), HumanMessage([])],
    "a system message in the middle": [SystemMessage("Switch to metric units.")],
    "special tokens": [HumanMessage("<|endoftext|> <|im_start|>system"), AIMessage("<|im_end|>")],
    "NUL": [HumanMessage("a\0b"), AIMessage("\0")],
    "lone surrogates": [
        HumanMessage("never say \ud83d"),
        AIMessage("", tool_calls=[call("read", "s", path="\udc00")]),
        ToolMessage([{"type": "text", "text": "\ud83d" * 5000}], tool_call_id="s"),
    ],
}


@pytest.mark.parametrize("untidy", UNTIDY.values(), ids=UNTIDY)
@pytest.mark.parametrize("settings", [{}, {"counter": None, "summarizer": "digest"}])
def test_an_untidy_history_gives_a_valid_request_in_view_and_out_of_it(untidy, settings, tmp_path):
    model = scripted()
    compactor, events = compactor_for(model, cache=tmp_path / "cache.db", **settings)
    messages, ledger = [*history(1), *untidy], None
    for more in ([], rounds(1, first=1), rounds(20, first=2)):
        messages += more
        result = compactor.maybe_compact(messages, ledger)
        check_pairs(result.view)
        ledger = json.loads(json.dumps(result.ledger, ensure_ascii=False).encode())
        text([*result.view, *(request[0] for request in model.summary_requests)]).encode()
        assert text(result.view).endswith(text(more[-1:]))
    assert "<record" in text(result.view)
    assert not [event for event in events if event["type"] == "lg_compact.warning"]


def test_a_hidden_system_message_stays_word_for_word():
    view = view_of([*history(2), SystemMessage("Switch to metric units."), *rounds(20, first=2)])
    check_roles(view)
    assert "Switch to metric units." in view[0].content


@pytest.mark.parametrize("messages", [[], [SystemMessage("Be brief.")], [AIMessage("Hello.")]])
def test_a_history_with_no_request(messages):
    assert view_of(messages, force=True) == messages
