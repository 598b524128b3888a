"""A long task in a small window: compactions must leave room for several steps, and the task must stay whole."""

from itertools import pairwise

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from tests.support.agents import call, compactor_for, fact, history, of_type, readings, say, with_middleware
from tests.support.model import scripted, text

LONG_TASK = "\n".join(
    f"Rule {number}: crate {number} belongs on the shelf with the same number." for number in range(165)
)


def wordy_summary(messages):
    return "\n".join(f"Shelf {number} was checked against the rules." for number in range(len(text(messages)) // 150))


def work(script, **settings):
    """Run the long task, and return the model with the numbers of the calls that a compaction came before."""
    model, events = scripted(script, window=8192, summarize=wordy_summary), []
    say(with_middleware(model, hooks=[events.append], **settings), LONG_TASK)
    calls, compactions = 0, {}
    for event in events:
        calls += event["type"] == "lg_compact.usage"
        if event["type"] == "lg_compact.finished":
            compactions[calls] = event
    return model, compactions


def test_a_compaction_leaves_room_for_several_steps_beside_a_long_task():
    model, compactions = work(readings(24, tokens=450))

    assert len(compactions) >= 3
    assert all(later - earlier >= 3 for earlier, later in pairwise(compactions))
    assert all(LONG_TASK in text(request) for request in model.requests)
    assert all(fact(number) in text(request) for number, request in enumerate(model.requests[1:]))


def test_a_few_large_results_are_shortened_by_code_and_later_summarized_from_their_originals():
    model, compactions = work(readings(14, tokens=1000))
    by_code = [number for number, event in compactions.items() if not event["summarizer_calls"]]
    summarized = [number for number in compactions if number not in by_code]

    assert by_code
    assert all(later - earlier >= 4 for earlier, later in pairwise(summarized))
    for number in by_code:  # the start of the prompt stays cached, and the newest result is whole
        assert model.requests[number][:2] == model.requests[number - 1][:2]
        assert f"row 50 of shelf {number - 1}:" in text(model.requests[number])
    hidden_result = "row 50 of shelf 4:"
    assert hidden_result not in model.seen
    assert any(hidden_result in text(request) for request in model.summary_requests)


def test_results_are_not_shortened_for_a_model_that_cannot_read_them_again():
    _, compactions = work(readings(8, tokens=1000), recall_tool=None)

    assert compactions
    assert all(event["summarizer_calls"] for event in compactions.values())


@pytest.mark.parametrize(("window", "is_whole"), [(8192, False), (32_768, True)])
def test_a_long_call_gives_way_only_in_a_small_window(window, is_whole):
    content = LONG_TASK[:6000]
    script = [AIMessage("", tool_calls=[call("read", "call0", number=0, note=content)])]
    model = scripted(script, window=window)
    say(with_middleware(model), "Save the rules.")

    assert (model.requests[-1][2].tool_calls[0]["args"].get("note") == content) == is_whole


def test_a_task_of_over_half_the_room_stays_whole_after_a_remark():
    task = LONG_TASK + LONG_TASK[:2500]
    compactor, events = compactor_for(scripted(window=8192))
    messages = [HumanMessage(task), *history(12)[1:], AIMessage("Go on?"), HumanMessage("Yes.")]
    view = compactor.maybe_compact(messages).view

    assert of_type(events, "finished")
    assert task in text(view)
