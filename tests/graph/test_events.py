import json
import logging

import pytest
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from lg_compact import CallbackHook, LoggingHook, Stats
from tests.support.agents import (
    TASK,
    THREAD,
    WAYS,
    compactor_for,
    history,
    of_type,
    readings,
    say,
    streamed,
    warnings_in,
    with_middleware,
)
from tests.support.model import count, scripted

modes = pytest.mark.parametrize("mode", ["sync", "async"])


@modes
@pytest.mark.parametrize("way", WAYS)
def test_events_come_before_the_reply_and_no_summary_is_streamed(way, mode):
    model = scripted(summarize=lambda messages: "SECRET SUMMARY")
    stream = streamed(way(model), history(30), ["custom", "messages"], mode=mode)
    *events, (_, (reply, _)) = stream
    assert reply.content == "Done."
    assert {kind for kind, _ in events} == {"custom"}
    events = json.loads(json.dumps([event for _, event in events]))
    kinds = [event["type"].removeprefix("lg_compact.") for event in events]
    assert kinds == ["started", *["progress"] * len(model.summary_requests), "finished", "usage"]
    assert events[-3]["done"] == events[-3]["total"] == events[-2]["summarizer_calls"]
    assert events[-2]["tokens_after"] == events[-1]["tokens"]


def test_a_summary_on_the_warm_prefix_is_not_streamed_either():
    model = scripted(readings(20), summarize=lambda messages: "SECRET SUMMARY")
    stream = streamed(with_middleware(model), TASK, "messages")
    assert len(model.summary_requests[0]) > 1
    assert not any("SECRET" in message.content for message, _ in stream)


def test_the_meter_is_the_size_of_each_request():
    sizes = []
    model = scripted(readings(15), counter=lambda messages, tools: sizes.append(count(messages, tools)) or sizes[-1])
    events = streamed(with_middleware(model, summarizer="digest"), TASK, "custom")
    assert [meter["tokens"] for meter in of_type(events, "usage")] == sizes


@modes
def test_sync_and_async_hooks_fire_before_the_model_is_called(mode):
    log = []

    async def on_end(event):
        log.append(("end", event["tokens_before"] - event["tokens_after"] == event["tokens_saved"]))

    hook = CallbackHook(on_start=lambda event: log.append(("start", event["strategy"])), on_end=on_end)
    model = scripted([lambda messages: log.append("reply") or "Done."])
    say(with_middleware(model, hooks=[hook]), history(30), mode=mode)
    assert log == [("start", "Ladder"), ("end", True), "reply"]


@modes
def test_a_hook_that_raises_is_a_warning(mode):
    async def broken(event):
        raise RuntimeError("no dashboard")

    hooks = [CallbackHook(on_start=lambda event: 1 / 0, on_end=broken)]
    model = scripted()
    events = streamed(with_middleware(model, hooks=hooks), history(30), "custom", mode=mode)
    assert warnings_in(events) == ["hook_failed", "hook_failed"]
    assert len(model.requests) == 1


def test_the_logging_hook(caplog):
    with caplog.at_level(logging.INFO, "lg_compact"):
        compactor_for(scripted(), hooks=[LoggingHook()])[0].maybe_compact(history(30))
    assert [line.split()[0] for line in caplog.messages] == [
        "Compacting",
        *["Chunk"] * (len(caplog.messages) - 2),
        "Compacted",
    ]


def test_statistics_add_up_and_reset():
    model = scripted()
    compactor, events = compactor_for(model)
    compactor.maybe_compact(history(30))
    compactor.maybe_compact(history(30))
    stats = compactor.stats
    assert (stats.compactions, stats.summarizer_calls) == (2, len(model.summary_requests))
    assert stats.cache_hits == stats.chunks / 2
    assert stats.tokens_saved == sum(event["tokens_saved"] for event in of_type(events, "finished"))
    assert stats.summarizer_input_tokens == sum(map(count, model.summary_requests))
    compactor.reset_stats()
    assert compactor.stats == Stats()


@modes
def test_a_compaction_is_a_named_run_with_its_summaries_inside(mode):
    def runs(run):
        return [run, *(descendant for child in run.child_runs for descendant in runs(child))]

    model, tracer = scripted(), RunCollectorCallbackHandler()
    say(with_middleware(model), history(30), {**THREAD, "callbacks": [tracer]}, mode)
    [compaction] = [run for run in runs(tracer.traced_runs[0]) if run.name == "compaction"]
    assert [run.name for run in compaction.child_runs] == ["summarize"] * len(model.summary_requests)
