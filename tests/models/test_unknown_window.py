"""A model whose window nothing states works all the same, and the first refusal teaches its limit."""

import pytest

from lg_compact import Compactor, UnknownWindowError
from tests.support.agents import CALLING_WAYS, TASK, of_type, say, warnings_in
from tests.support.providers import Answer, OpenAI

NO_FIGURES = Answer(400, {"error": {"message": "Your input exceeds the context window of this model."}})


@pytest.mark.parametrize("way", CALLING_WAYS)
def test_requests_pass_as_they_are_and_the_user_is_told_once(start, way):
    provider, events = start(OpenAI, shelves=3, name="mystery"), []
    assert say(way(provider.model(), hooks=[events.append]), TASK)[-1].text == "Done."
    assert [len(request.body["messages"]) for request in provider.answered] == [2, 4, 6, 8]
    assert warnings_in(events) == ["window_unknown"]
    assert "window=32_768" in of_type(events, "warning")[0]["message"]


@pytest.mark.parametrize("states_its_limit", [True, False])
def test_one_refusal_is_enough_to_go_on_within_the_window(start, states_its_limit):
    provider = start(OpenAI, shelves=24, name="mystery")
    if not states_its_limit:
        provider.overflow = lambda size: NO_FIGURES
    assert say(CALLING_WAYS[0](provider.model(), counter=None), TASK)[-1].text == "Done."
    assert len(provider.refused) == 1
    assert len(provider.summary_requests) >= 2
    assert all(TASK in request.prompt for request in provider.requests)


def test_with_neither_a_model_nor_a_window_the_error_gives_the_line_that_fixes_it():
    with pytest.raises(UnknownWindowError, match="window=32_768"):
        Compactor().maybe_compact(["Hi"])
