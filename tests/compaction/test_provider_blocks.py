import base64
import random
import re

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from lg_compact.core.cutting.cuts import Pointer
from lg_compact.core.cutting.edits import edited
from lg_compact.core.history.ledger import Edit
from lg_compact.core.history.messages import is_provider_compaction, plain, sealed_tokens, unwrapped
from tests.support.agents import TASK, call, compactor_for, page, reading
from tests.support.model import scripted

POINTER = Pointer("m123abc", "recall")
SECRET = base64.b64encode(random.Random(0).randbytes(90_000)).decode()
HIT = {"type": "web_search_result", "url": "https://example.com/tides", "title": "Tides", "encrypted_content": SECRET}
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "spring tide"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [HIT]}
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SECRET}
ANSWER = {"type": "text", "text": "High water is at six.", "id": "msg_1"}
CLICK = {"type": "computer_call", "id": "cu_1", "call_id": "call0", "action": {"type": "screenshot"}}
LONG = page(1, 30_000)
REPLIES = {
    "web search": ("anthropic", [SEARCH, FOUND, ANSWER]),
    "code interpreter": (
        "openai",
        [THOUGHT, {"type": "code_interpreter_call", "id": "ci_1", "code": LONG, "status": "completed"}, ANSWER],
    ),
    "generated image": ("openai", [THOUGHT, {"type": "image_generation_call", "id": "ig_1", "result": SECRET}, ANSWER]),
    "code execution": (
        "google_genai",
        [
            {"type": "executable_code", "executable_code": "print(tides)", "language": "PYTHON", "id": "1"},
            {"type": "code_execution_result", "code_execution_result": LONG, "outcome": 1, "tool_call_id": ""},
            ANSWER,
        ],
    ),
    "system tool": (
        "bedrock_converse",
        [SEARCH, {"type": "server_tool_result", "tool_use_id": "srvtoolu_1", "content": LONG}, ANSWER],
    ),
    "unknown": ("anthropic", [{"type": "hologram", "payload": SECRET}, ANSWER]),
}


@pytest.fixture(params=[(name, version) for name in REPLIES for version in ("v0", "v1")], ids=" ".join)
def reply(request):
    name, version = request.param
    provider, blocks = REPLIES[name]
    message = AIMessage(blocks, response_metadata={"model_provider": provider})
    return message if version == "v0" else message.model_copy(update={"content": message.content_blocks})


def view_of(messages, window=1_000_000):
    return compactor_for(scripted(window=window))[0].maybe_compact(messages).view


def kinds(message):
    return [unwrapped(block)["type"] for block in message.content]


def test_a_reply_arrives_whole(reply):
    assert view_of([HumanMessage(TASK), reply, HumanMessage("Thanks.")])[1] == reply


def test_a_reader_gets_no_ciphertext(reply):
    assert SECRET[:40] not in plain(reply)
    assert ANSWER["text"] in plain(reply)


def test_blocks_leave_together_and_leave_a_ref(reply):
    short = edited(reply, Edit(chars=400, no_media=True), POINTER)
    assert kinds(short) == ["text", "text"]
    assert POINTER.ref in short.content[0]["text"]
    assert short.content[1]["text"] == ANSWER["text"]


def test_a_search_can_be_recalled_and_its_ciphertext_is_counted():
    reply = AIMessage([SEARCH, FOUND, ANSWER])
    found = compactor_for(scripted())[0].recall([HumanMessage(TASK), reply], query="spring tide")
    assert all(part in found for part in ("spring tide", "Tides", HIT["url"]))
    assert len(SECRET) / 6 < sealed_tokens(reply) < len(SECRET) / 3


def test_the_last_resort_takes_a_search_out_of_the_newest_reply():
    fetched = {**FOUND, "content": [{**HIT, "title": LONG}]}
    cited = {**ANSWER, "citations": [{"type": "web_search_result_location", "encrypted_index": "abc"}]}
    asked = AIMessage([SEARCH, fetched, cited], tool_calls=[call("read", "call0")])
    *_, reply, result = view_of([HumanMessage(TASK), asked, ToolMessage("Read.", tool_call_id="call0")], 8192)
    assert re.search(r"web_search_tool_result not shown; ref m\w+", reply.content[0]["text"])
    assert reply.content[1:] == [{"type": "text", "text": ANSWER["text"]}]
    assert result.content == "Read."


def test_long_text_beside_a_search_is_capped_and_the_search_stays():
    reply = view_of([HumanMessage(TASK), AIMessage([SEARCH, FOUND, page(1, 170_000)]), HumanMessage("Stop.")], 128_000)[
        1
    ]
    assert reply.content[:2] == [SEARCH, FOUND]
    assert "characters cut" in reply.content[2]


@pytest.mark.parametrize(
    "staying",
    [
        pytest.param([{**SEARCH, "id": "srvtoolu_2"}], id="a call answered in the next reply"),
        pytest.param([{**FOUND, "tool_use_id": "srvtoolu_0"}], id="the result of the last reply's call"),
        pytest.param([THOUGHT, CLICK], id="a click and its reasoning"),
        pytest.param([{"type": "compaction", "encrypted_content": SECRET}], id="a compaction block"),
    ],
)
def test_a_block_that_other_messages_need_stays(staying):
    assert edited(AIMessage([SEARCH, FOUND, *staying]), Edit(chars=0), POINTER).content[1:] == staying


def test_a_compaction_block_is_known_and_its_summary_is_readable():
    block = {"type": "compaction", "content": "The tides were read.", "encrypted_content": SECRET}
    assert is_provider_compaction({"type": "non_standard", "value": block})
    assert not is_provider_compaction({**block, "content": None})
    assert plain(AIMessage([block])) == "The tides were read."


@pytest.mark.parametrize("edit", [Edit(chars=300), Edit(rule="mask")], ids=["cut", "masked"])
def test_a_custom_tool_keeps_its_call_and_the_kind_of_its_result(edit):
    item = {"type": "custom_tool_call", "call_id": "call0", "name": "run", "input": LONG}
    asked = AIMessage([item], tool_calls=[call("run", "call0", __arg1=LONG)])
    result = ToolMessage([{"type": "custom_tool_call_output", "output": LONG}], tool_call_id="call0")
    assert edited(asked, Edit(chars=300), POINTER) == asked
    [block] = edited(result, edit, POINTER).content
    assert block["type"] == "custom_tool_call_output"
    assert POINTER.ref in block["output"][:300]


def test_a_screenshot_stays_an_image_and_answers_its_click():
    url = f"data:image/png;base64,{SECRET}"
    shot = ToolMessage(url, tool_call_id="call0", additional_kwargs={"type": "computer_call_output"})
    messages = [HumanMessage(TASK), AIMessage([CLICK]), shot]
    assert view_of(messages) == messages
    assert edited(shot, Edit(rule="mask"), POINTER) == shot
    [blank] = edited(shot, Edit(no_media=True), POINTER).content
    assert base64.b64decode(blank["image_url"].partition(",")[2]).startswith(b"\x89PNG")


def answer(number, content):
    return ToolMessage(content, tool_call_id=f"call{number}")


def test_a_late_result_moves_up_to_its_call():
    task, first, second = HumanMessage(TASK), reading(0), reading(1)
    view = view_of([task, first, second, answer(0, "one"), answer(1, "two")])
    assert view == [task, first, answer(0, "one"), second, answer(1, "two")]


def test_a_late_result_does_not_leave_the_assistant_with_the_last_word():
    view = view_of([HumanMessage(TASK), reading(0), AIMessage("Waiting."), answer(0, "one")])
    assert [message.type for message in view] == ["human", "ai", "tool", "ai", "human"]


def test_two_results_of_one_call_become_one():
    _, _, result = view_of([HumanMessage(TASK), reading(0), answer(0, "aborted"), answer(0, "one")])
    assert result.content.startswith("aborted")
    assert result.content.endswith("one")


def test_a_model_may_use_one_id_in_every_reply():
    messages = [HumanMessage(TASK), reading(0), answer(0, "one"), reading(0), answer(0, "two")]
    assert view_of(messages) == messages
