"""A block whose partner is in an earlier message, when a compaction falls between the two."""

import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from lg_compact.core.cutting.cuts import Pointer
from lg_compact.core.cutting.edits import edited
from lg_compact.core.history.ledger import Edit
from lg_compact.core.history.messages import plain
from lg_compact.core.history.pairing import paired
from tests.support.agents import TASK, call, compactor_for, page, rounds
from tests.support.model import scripted

URL = "https://example.com/tides"
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "spring tide"}}
HIT = {"type": "web_search_result", "url": URL, "title": "Tides", "encrypted_content": "abc"}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [HIT]}
PROGRAM = {**SEARCH, "name": "code_execution", "input": {"code": "read(1)"}}
CALLER = {"type": "code_execution_20250825", "tool_id": "srvtoolu_1"}
DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Six."}}
WEB_CITATION = {"type": "web_search_result_location", "url": URL, "cited_text": "Six.", "encrypted_index": "abc"}
DOCUMENT_CITATION = {"type": "char_location", "cited_text": "Six.", "document_index": 0, "start_char_index": 0}
MCP = {"server_label": "port", "name": "tides", "arguments": "{}"}
APPROVAL = {"type": "mcp_approval_response", "approval_request_id": "mcpr_1", "approve": True}
APPROVED_CALL = {"type": "mcp_call", "id": "mcp_1", "approval_request_id": "mcpr_1", "output": page(1), **MCP}
ANSWER = {"type": "text", "text": "High water is at six."}


def claude(*blocks, **fields):
    return AIMessage(list(blocks), response_metadata={"model_provider": "anthropic"}, **fields)


def gpt(*blocks):
    return AIMessage(list(blocks), response_metadata={"model_provider": "openai"})


# The partner, the messages that depend on it, and a word that only the dependent block has.
CASES = {
    "server result": (claude(SEARCH), [claude(FOUND, ANSWER)], "encrypted_content"),
    "web citation": (claude(SEARCH, FOUND), [claude(ANSWER | {"citations": [WEB_CITATION]})], "encrypted_index"),
    "document citation": (
        HumanMessage([DOCUMENT]),
        [claude(ANSWER | {"citations": [DOCUMENT_CITATION]})],
        "document_index",
    ),
    "call by a program": (
        claude(PROGRAM),
        [
            claude(
                {"type": "tool_use", "id": "call1", "name": "read", "input": {}, "caller": CALLER},
                tool_calls=[call("read", "call1")],
            ),
            ToolMessage("High water is at six.", tool_call_id="call1"),
        ],
        "caller",
    ),
    "approval": (
        gpt({"type": "mcp_approval_request", "id": "mcpr_1", **MCP}),
        [HumanMessage([APPROVAL]), gpt(APPROVED_CALL, ANSWER)],
        "approval_request_id",
    ),
}


def standard(message):
    return message.model_copy(update={"content": message.content_blocks}) if message.type == "ai" else message


def has_field(view, name):
    return f'"{name}":' in json.dumps([message.content for message in view])


@pytest.mark.parametrize("shape", [lambda message: message, standard], ids=["native", "standard"])
@pytest.mark.parametrize(("partner", "later", "field"), CASES.values(), ids=CASES)
def test_a_block_leaves_with_its_partner_in_an_earlier_message(shape, partner, later, field):
    filler = [AIMessage("Noted."), HumanMessage("Now read the shelves."), *rounds(3, 4000, first=2), AIMessage("Done.")]
    filler.append(HumanMessage("When is high water?"))
    messages = list(map(shape, [HumanMessage(TASK), AIMessage("Yes."), partner, *filler, *later]))
    compactor, _ = compactor_for(scripted(window=200_000), keep_tokens=1000, keep_messages=0)
    assert compactor.maybe_compact(messages).view == messages

    view = compactor.maybe_compact(messages, force=True).view

    assert messages[2] not in view
    assert has_field(messages, field)
    assert not has_field(view, field)
    assert "High water is at six." in plain(view[-1])


def test_an_answer_to_what_the_provider_holds_is_sent_as_it_is():
    messages = [HumanMessage([APPROVAL]), gpt(APPROVED_CALL, ANSWER)]
    assert list(paired(messages)) == messages


@pytest.mark.parametrize("shape", [lambda message: message, standard], ids=["native", "standard"])
def test_an_approved_call_does_not_leave_its_approval_behind(shape):
    reply = shape(gpt(APPROVED_CALL, ANSWER))
    assert edited(reply, Edit(chars=100), Pointer("m123abc", "recall")).content == reply.content


@pytest.mark.parametrize(
    ("value", "is_read"),
    [
        ("q83vEjRWeJCrze8SNFZ4kKvN7xI0VniQq83vEjRWeJCrze8SNFZ4kKvN7xI0VniQq83vEjRWeJA=", False),
        ("9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08", True),
        ("/Users/Ada/Projects/warehouse/src/main/java/com/example/ShelfRecordReader", True),
    ],
)
def test_short_ciphertext_in_an_unknown_block_is_told_from_hashes_and_paths(value, is_read):
    assert (value in plain(claude({"type": "hologram", "state": value}))) == is_read
