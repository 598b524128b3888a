import json
import re

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from lg_compact import CompactionError
from tests.support.agents import TASK, call, compactor_for, fact, history, page, reading, rounds, warnings_in
from tests.support.model import count, scripted, text

MIDDLE = "row 77777 of shelf 1: crate in place"
HUGE = f"START\n{page(1, 3000)}\n{MIDDLE}\n{page(2, 3000)}\nEND"
IMAGE = {"type": "image", "base64": "QUJD" * 100_000, "mime_type": "image/png"}


def result(content, call_id="call0"):
    return ToolMessage(content, tool_call_id=call_id)


OVERSIZED = {
    "a result": [HumanMessage(TASK), reading(0), result(HUGE)],
    "a result in blocks": [HumanMessage(TASK), reading(0), result([{"type": "text", "text": HUGE}, "more"])],
    "arguments": [HumanMessage(TASK), AIMessage("", tool_calls=[call("save", "call0", content=HUGE)]), result("ok")],
    "a runaway reply": [HumanMessage(TASK), AIMessage(HUGE), HumanMessage("Stop.")],
    "a request": [HumanMessage(HUGE)],
}


@pytest.mark.parametrize("messages", OVERSIZED.values(), ids=OVERSIZED)
def test_what_is_too_big_keeps_its_head_and_tail_and_leaves_a_ref(messages):
    compactor, _ = compactor_for(scripted())
    view = compactor.maybe_compact(messages).view
    seen = text(view)
    assert count(view) <= 0.55 * 4096
    assert "START" in seen
    assert "END" in seen
    assert MIDDLE not in seen
    assert MIDDLE in compactor.recall(messages, ref=re.search(r"ref (m\w+)", seen)[1], query="77777")


def test_parallel_results_share_a_budget_and_small_ones_stay_whole():
    calls = [call("read", f"call{n}") for n in range(12)]
    results = [result(page(n, 700 if n else 30), f"call{n}") for n in range(12)]
    view = (
        compactor_for(scripted())[0].maybe_compact([HumanMessage(TASK), AIMessage("", tool_calls=calls), *results]).view
    )
    assert count(view[2:]) <= 0.5 * 4096
    assert view[2] == results[0]
    assert all(fact(n) in message.content for n, message in enumerate(view[2:]))


def test_a_round_too_large_even_for_its_refs_leaves_the_thread_usable():
    calls = [call("read", f"call{n}", number=n) for n in range(600)]
    messages = [
        HumanMessage(TASK),
        AIMessage("", tool_calls=calls),
        *(result(page(n, 40), f"call{n}") for n in range(600)),
    ]
    [head] = compactor_for(scripted())[0].maybe_compact(messages).view
    assert head.content.endswith(TASK)
    assert re.search(r"<record ref=.m\w+\+601. by=.digest made by code", head.content)


def test_a_large_request_that_fits_stays_word_for_word_while_results_give_way():
    request = "Check these:\n" + page(99, 3100)
    compactor, events = compactor_for(scripted())
    messages, ledger = [HumanMessage(request)], None
    for number in range(8):
        messages += rounds(1, tokens=700, first=number)
        compacted = compactor.maybe_compact(messages, ledger)
        ledger = compacted.ledger
        assert compacted.view[0].content.endswith(request)
        assert fact(number) in compacted.view[-1].content
        assert count(compacted.view) <= 4096
    assert warnings_in(events) == ["target_missed"]


@pytest.mark.parametrize(("cap", "least", "most"), [(200, 150, 200), (2000, 1700, 2000), (0, 2500, 4000)])
def test_the_cap_on_results_can_be_set_or_lifted(cap, least, most):
    compactor, _ = compactor_for(scripted(), max_tool_result_tokens=cap, trigger=1)
    assert least <= count(compactor.maybe_compact(history(1, tokens=3000)).view[-1:]) - 4 <= most


def test_a_cut_does_not_move_when_the_counter_does():
    factor = [1]
    compactor, _ = compactor_for(scripted(window=16_000), counter=lambda m, t: int(factor[0] * count(m, t)))
    messages = [*history(1, tokens=5000), *rounds(1, tokens=2800, first=1)]
    first = compactor.maybe_compact(messages)
    factor[0] = 1.5
    assert compactor.maybe_compact([*messages, *rounds(1, first=2)], first.ledger).view[:5] == first.view


def test_cut_messages_keep_their_other_fields():
    arguments = {"path": "a.py", "content": HUGE}
    blocks = [
        {"type": "text", "text": "Saving."},
        {"type": "tool_use", "id": "call0", "name": "save", "input": arguments},
    ]
    fields = {"id": "1", "additional_kwargs": {"signature": "abc"}, "response_metadata": {"model_provider": "p"}}
    messages = [
        HumanMessage(TASK),
        AIMessage(blocks, tool_calls=[call("save", "call0", **arguments)], **fields),
        ToolMessage(HUGE, tool_call_id="call0", name="save", status="error", artifact=7, id="2"),
    ]
    _, asked, answered = compactor_for(scripted())[0].maybe_compact(messages).view
    assert {name: getattr(asked, name) for name in fields} == fields
    assert asked.content[1]["input"] == asked.tool_calls[0]["args"] != arguments
    assert asked.tool_calls[0]["args"]["path"] == "a.py"
    assert answered.model_copy(update={"content": HUGE}) == messages[2]


@pytest.mark.parametrize("kind", ["image", "audio", "file"])
@pytest.mark.parametrize("counter", [None, count])
def test_media_counts_as_media_and_is_never_cut_as_text(kind, counter):
    block = {**IMAGE, "type": kind}
    messages = [HumanMessage([block, "What is this?"]), reading(0), result([block, HUGE * 5])]
    compacted = compactor_for(scripted(window=64_000), counter=counter)[0].maybe_compact(messages)
    assert compacted.view[0] == messages[0]
    assert compacted.view[2].content[0] == block


def test_media_that_cannot_fit_is_marked():
    [request] = compactor_for(scripted())[0].maybe_compact([HumanMessage([*[IMAGE] * 20, "Compare."])]).view
    assert "image/png not shown" in request.text
    assert request.text.endswith("Compare.")


@pytest.mark.parametrize(
    "content", ["x" * 100_000_000, "[" * 10_000 + "]" * 10_000], ids=["100 MB", "nested 10,000 deep"]
)
def test_extreme_results_are_capped_and_then_summarized(content):
    model = scripted()
    compactor, _ = compactor_for(model)
    messages = [HumanMessage(TASK), reading(0), result(content)]
    first = compactor.maybe_compact(messages)
    assert count(first.view) < 1100
    assert count(compactor.maybe_compact([*messages, *rounds(12, first=1)], first.ledger).view) < 2300
    assert not model.log.refused


def test_arguments_nested_too_deep_for_python_get_a_clear_error():
    nested = []
    for _ in range(10_000):
        nested = [nested]
    messages = [HumanMessage(TASK), AIMessage("", tool_calls=[call("save", "call0", value=nested)]), result("ok")]
    with pytest.raises(CompactionError, match="nested too deep"):
        compactor_for(scripted())[0].maybe_compact(messages)


def test_a_json_result_stays_json_in_the_view():
    rows = [{"id": n, "name": f"crate {n}"} for n in range(5000)]
    view = compactor_for(scripted())[0].maybe_compact([HumanMessage(TASK), reading(0), result(json.dumps(rows))]).view
    assert json.loads(view[-1].content)[-1] == rows[-1]
