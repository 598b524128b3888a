"""A provider that is busy is waited for, and nothing is learned about its window."""

from contextlib import suppress
from threading import Barrier, BrokenBarrierError
from types import SimpleNamespace

import pytest

from lg_compact.providers.errors import BUSY_SECONDS
from lg_compact.summaries import client
from tests.support.agents import compactor_for, history, warnings_in
from tests.support.providers import Answer, LlamaCpp, OpenAI

POOL_IS_FULL = Answer(
    500, {"error": {"code": 500, "message": "Context size has been exceeded.", "type": "server_error"}}
)


def rate_limit(**headers):
    return Answer(429, {"error": {"message": "Slow down."}}, headers)


@pytest.fixture
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr(client, "time", SimpleNamespace(monotonic=client.time.monotonic, sleep=waits.append))
    return waits


def refuse_first_request(provider, answer):
    """Return the list in which the body of every chat request is kept."""
    bodies, chat = [], provider.chat

    def refusing(body):
        bodies.append(body)
        return answer if len(bodies) == 1 else chat(body)

    provider.chat = refusing
    return bodies


@pytest.mark.parametrize(
    ("kind", "answer", "seconds"),
    [
        (OpenAI, rate_limit(**{"Retry-After": "7"}), 7),
        (OpenAI, rate_limit(**{"Retry-After": "Tue, 1 Dec 2026 10:00:00 GMT"}), BUSY_SECONDS),
        (OpenAI, rate_limit(), BUSY_SECONDS),
        (LlamaCpp, POOL_IS_FULL, BUSY_SECONDS),
    ],
)
def test_the_same_summary_request_is_sent_again_after_a_wait(start, waits, kind, answer, seconds):
    provider = start(kind)
    bodies = refuse_first_request(provider, answer)
    compactor, events = compactor_for(provider.model(), window=4096)
    compactor.maybe_compact(history(14))
    assert waits == [seconds]
    assert bodies[0] == bodies[1]
    assert not warnings_in(events)


def test_a_long_wait_is_not_sat_out(start, waits):
    provider = start(OpenAI)
    bodies = refuse_first_request(provider, rate_limit(**{"Retry-After": "900"}))
    compactor, events = compactor_for(provider.model(), window=4096)
    compactor.maybe_compact(history(14))
    assert (waits, len(bodies), warnings_in(events)) == ([], 1, ["summarizer_failed"])


@pytest.mark.parametrize(("slots", "side_by_side"), [(4, False), (2, True)])
def test_summaries_are_asked_for_one_at_a_time_where_slots_share_the_window(start, slots, side_by_side):
    provider = start(LlamaCpp)
    serve, chat = provider.serve, provider.chat
    both_arrived, overlaps = Barrier(2), []

    def meeting(body):
        if provider.answered and not overlaps:  # the first summary is always asked for alone
            with suppress(BrokenBarrierError):
                both_arrived.wait(timeout=30 if side_by_side else 1)
            overlaps.append(not both_arrived.broken)
        return chat(body)

    provider.chat = meeting
    provider.serve = lambda path, body: serve(path, body) | ({"total_slots": slots} if path == "/props" else {})
    compactor_for(provider.model())[0].maybe_compact(history(40))
    assert overlaps[0] is side_by_side
