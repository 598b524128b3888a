"""A call holds lists as long as the thread. Left in a reference cycle, they would be the garbage collector's work."""

import gc

import pytest

from lg_compact.core.context import Context
from tests.support.agents import TASK, WAYS, readings, say
from tests.support.model import scripted


def live_contexts():
    return sum(type(each) is Context for each in gc.get_objects())


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("way", WAYS)
def test_a_finished_call_is_freed_without_the_garbage_collector(way, no_collector):
    model, before = scripted(readings(25), window=8192), live_contexts()
    say(way(model), TASK)
    assert model.summary_requests
    assert live_contexts() <= before
