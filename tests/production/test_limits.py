"""Extreme tool results, through a whole agent with a checkpointer, in a process whose memory is capped."""

import json

import pytest

from tests.production.workers import export_under_a_memory_cap, workers

RESULTS = {
    "100 MB of JSON": ("[", '{"id": 12345, "name": "crate in place"}, ', 2_450_000, '"the last crate"]', ""),
    "JSON nested 10,000 deep": ("", '{"a": ', 10_000, '"the last crate"', "}"),
}


@pytest.mark.parametrize("recipe", RESULTS.values(), ids=RESULTS)
def test_it_is_cut_then_summarized_and_stays_whole_in_the_transcript(recipe):
    with workers(1) as pool:
        shown, last_view, is_whole = pool.submit(export_under_a_memory_cap, recipe, 1_000_000_000).result()
    assert json.loads(shown)["excerpt"].startswith(recipe[0] + recipe[1])
    assert '"excerpt"' not in last_view.partition("</memory>")[2] != ""
    assert is_whole
