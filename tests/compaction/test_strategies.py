import pytest
from langchain_core.messages import SystemMessage

from lg_compact import KeepFirstAndLast, KeepRecent, MaskToolResults, Plan, SlidingWindow
from lg_compact.core.strategies import BY_NAME
from tests.support.agents import (
    TASK,
    compactor_for,
    fact,
    history,
    of_type,
    page,
    readings,
    rounds,
    say,
    warnings_in,
    with_middleware,
)
from tests.support.model import check_roles, count, scripted, text


class Fixed:
    def __init__(self, answer):
        self.answer = answer

    def plan(self, history):
        return self.answer(history) if callable(self.answer) else self.answer


def view_with(strategy, messages):
    return compactor_for(scripted(window=16_000), strategy=strategy)[0].maybe_compact(messages, force=True).view


WILD = [
    Fixed(Plan()),
    Fixed(Plan(hide_before=10**9, summarize=True)),
    Fixed(Plan(hide_before=-5, mask=range(-9, 999), keep=range(-9, 999))),
    Fixed(lambda history: Plan(hide_before=len(history.messages) - 1, keep=range(len(history.messages)))),
    Fixed(None),
    Fixed(lambda history: 1 / 0),
]


@pytest.mark.parametrize("strategy", [*BY_NAME, *WILD])
def test_whatever_a_strategy_returns_the_view_fits_and_recall_works(strategy):
    model, events = scripted(readings(50)), []
    transcript = say(with_middleware(model, strategy=strategy, hooks=[events.append]), TASK)
    assert not model.log.refused
    for number, request in enumerate(model.requests[1:]):
        check_roles(request)
        assert (request[1].content.endswith(TASK), request[-1].content) == (True, page(number))
    assert len(of_type(events, "finished")) < 25
    assert fact(0) in compactor_for(model)[0].recall(transcript, query="shelf0")
    assert bool(model.summary_requests) == (strategy in ("ladder", WILD[1]))
    assert ("strategy_failed" in warnings_in(events)) == (strategy in WILD[-2:])


def test_masking_replaces_old_results_by_refs():
    view = view_with(MaskToolResults(keep=2), history(6))
    assert ["result hidden; ref m" in result.content for result in view[2::2]] == [True] * 4 + [False] * 2


@pytest.mark.parametrize(("strategy", "kept"), [(KeepRecent(6), 6), (KeepRecent(5), 6), (SlidingWindow(1000), 6)])
def test_the_newest_rounds_are_kept_and_the_rest_leaves_a_ref(strategy, kept):
    messages = history(10)
    head, *tail = view_with(strategy, messages)
    assert tail == messages[-kept:]
    assert f'+{len(messages) - kept}" by="not summarized"/>' in head.content


def test_the_first_messages_stay_through_later_compactions():
    compactor, _ = compactor_for(scripted(), strategy=KeepFirstAndLast(first=3, last=4))
    messages, ledger = [SystemMessage("Be brief."), *history(1)], None
    for number in range(1, 30):
        messages += rounds(1, first=number)
        result = compactor.maybe_compact(messages, ledger)
        ledger = result.ledger
    assert page(0) in text(result.view)
    assert page(1) not in text(result.view)
    assert count(result.view) <= 3072
    assert len(ledger["summaries"]) == 1


def test_a_strategy_sees_the_callers_own_messages():
    seen, messages = [], history(10)
    view_with(Fixed(lambda history: seen.append(history) or Plan()), messages)
    assert all(ours is theirs for ours, theirs in zip(seen[0].messages, messages, strict=True))
    assert sum(seen[0].tokens) == pytest.approx(count(messages), rel=0.05)
