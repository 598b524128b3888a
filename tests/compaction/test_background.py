import threading

import pytest
from langchain_core.tools import tool

from tests.support.agents import TASK, fact, of_type, page, readings, streamed, with_middleware
from tests.support.model import repeat_facts, scripted


@tool
def read(number: int, tokens: int) -> str:
    """Read one shelf, slowly enough for background work to finish."""
    for thread in threading.enumerate():
        if thread.name == "lg_compact":
            thread.join()
    return page(number, tokens)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_compactions_find_their_summaries_ready_and_no_token_is_streamed(mode):
    threads = []

    def summarize(messages):
        threads.append(threading.current_thread())
        return f"SECRET {repeat_facts(messages)}\n" + "Padding. " * 15

    model = scripted(readings(70), window=8192, summarize=summarize)
    stream = streamed(with_middleware(model, [read], background=True), TASK, ["custom", "messages"], mode=mode)
    finished = of_type([event for kind, event in stream if kind == "custom"], "finished")
    assert len(finished) >= 3
    assert all(thread.daemon and thread.name == "lg_compact" for thread in threads)
    assert sum(event["summarizer_calls"] for event in finished) >= len(model.summary_requests) - 1
    warm = [request for request in model.summary_requests if len(request) > 1]
    assert len(warm) >= len(finished)
    assert all(request[:-2] in model.requests for request in warm)
    assert all(fact(number) in model.seen for number in range(70))
    assert not any("SECRET" in item[0].content for kind, item in stream if kind == "messages")


def test_a_failure_in_the_background_is_reported_by_the_compaction_that_needed_it():
    model = scripted(readings(12), summarize=lambda messages: PermissionError("no key"))
    events = streamed(with_middleware(model, [read], background=True), TASK, "custom")
    assert "no key" in of_type(events, "warning")[0]["message"]
    assert len(model.summary_requests) <= len({request[0].content for request in model.summary_requests}) + 1
