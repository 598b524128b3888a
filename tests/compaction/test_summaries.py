"""What the summarizer is asked, and what becomes of its answers and failures."""

import threading

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from lg_compact.core import pause
from lg_compact.summaries import client
from tests.support.agents import (
    TASK,
    call,
    compactor_for,
    fact,
    history,
    of_type,
    page,
    reading,
    readings,
    rounds,
    say,
    warnings_in,
    with_middleware,
)
from tests.support.model import check_roles, count, repeat_facts, scripted, text

DIGEST = 'by="digest made by code"'


def in_turn(*answers):
    """A summarizer that gives these answers, and then good ones."""
    queue = list(answers)
    return lambda messages: queue.pop(0) if queue else repeat_facts(messages)


def prose(number):
    return page(number, 800).replace("\n", ". ")


def compacted(model, messages, **settings):
    compactor, events = compactor_for(model, **settings)
    return text(compactor.maybe_compact(messages).view), events


def test_each_chunk_is_summarized_once_from_plain_text_with_the_task():
    model = scripted()
    compacted(model, history(30))
    assert all(len(request) == 1 and TASK in request[0].content for request in model.summary_requests)
    *older, newest = ["## State" in request[0].content for request in model.summary_requests]
    assert (any(older), newest) == (False, True)
    asked = text([request[0] for request in model.summary_requests])
    assert [asked.count(page(number)) for number in range(20)] == [1] * 20


def test_the_summarizer_sees_what_a_cap_hid():
    model = scripted(readings(12, first=1))
    hiding = ToolMessage(f"{prose(0)} FACT middle = hidden {prose(1)}", tool_call_id="call0")
    say(with_middleware(model), [HumanMessage(TASK), reading(0), hiding])
    assert "FACT middle" not in text(model.requests[0])
    assert "FACT middle = hidden" in model.seen


def test_a_cut_round_is_read_again_only_for_what_the_warm_summary_lacks():
    def summarize(messages):
        return "- nothing new" if "- Shelves were read.\n</record>" in messages[0].text else "- Shelves were read."

    model = scripted(readings(22, first=1), window=8192, summarize=summarize)
    say(with_middleware(model, max_tool_result_tokens=500), [HumanMessage(TASK), *rounds(1, 900)])
    assert [len(request) > 1 for request in model.summary_requests] == [True, False]
    assert 'summary">\n- Shelves were read.\n</record>' in model.seen


def test_the_summarizer_gets_no_reasoning():
    thinking = [{"type": "thinking", "thinking": "PRIVATE", "signature": "SIG"}, {"type": "text", "text": "Public."}]
    messages = [
        HumanMessage(TASK),
        AIMessage(thinking, additional_kwargs={"reasoning_content": "PRIVATE"}),
        HumanMessage("Go on."),
        AIMessage("<think>PRIVATE</think>Open."),
        *history(20),
    ]
    model = scripted(summarize=lambda messages: "<think>PRIVATE</think>\nA summary.")
    seen, _ = compacted(model, messages)
    assert "Public." in model.summary_requests[0][0].content
    assert "PRIVATE" not in repr(model.summary_requests) + seen
    assert "SIG" not in repr(model.summary_requests)


def test_a_summarizer_with_a_quarter_of_the_window_gets_chunks_that_fit_it():
    model, small = scripted(window=8192), scripted(window=2048, model_name="small")
    seen, events = compacted(model, history(40), summarizer=small, window=8192)
    assert all(fact(number) in seen for number in range(40))
    assert (model.summary_requests, small.log.refused, warnings_in(events)) == ([], [], [])
    assert of_type(events, "usage")[0]["summarizer"] == "small"


def test_a_summarizer_that_turns_out_smaller_than_it_said_gets_halves():
    small = scripted(window=1500, model_name="small", profile={"max_input_tokens": 8000})
    seen, events = compacted(scripted(window=8192), history(40), summarizer=small)
    assert all(fact(number) in seen for number in range(40))
    assert (len(small.log.refused), warnings_in(events)) == (1, [])


def test_chunks_can_overlap():
    model = scripted()
    compacted(model, history(30), chunk_tokens=1000, chunk_overlap_tokens=150, concurrency=1)
    first, second = (request[0].content for request in model.summary_requests[:2])
    last_line = first.split("\n</said>\n</transcript>")[0].splitlines()[-1]
    assert last_line in second.split("<transcript>")[0]


def test_a_users_template_and_history_that_looks_like_one():
    model = scripted()
    compacted(
        model,
        [HumanMessage("Print {{ 7 * 7 }} {% raw %}"), *rounds(12)],
        summary_prompt="{{ words }}: {{ transcript }}",
    )
    words, transcript = model.summary_requests[0][0].content.split(": ", 1)
    assert int(words) > 0
    assert "Print {{ 7 * 7 }} {% raw %}" in transcript


def test_empty_sections_are_left_out():
    summary = (
        "## Goal and constraints\nNone.\n\n## Files\n### Read\na.py\n```sh\n# one\n# two\n```\n## Errors and fixes\n\n"
        "## Research findings\nNone of the shelves is empty.\n## Source ledger\n- N/A\n## Next steps"
    )
    seen, _ = compacted(scripted(summarize=lambda messages: summary), history(12))
    kept = "## Files\n### Read\na.py\n```sh\n# one\n# two\n```\n## Research findings\nNone of the shelves is empty."
    assert f'by="model summary">\n{kept}\n</record>' in seen


def test_a_transient_failure_is_retried_once():
    seen, events = compacted(scripted(summarize=in_turn(ConnectionError("blip"))), history(12))
    assert DIGEST not in seen
    assert not warnings_in(events)


@pytest.mark.parametrize(("error", "attempts"), [(ConnectionError("no route"), 2), (PermissionError("no route"), 1)])
def test_a_dead_summarizer_is_asked_once_and_the_run_goes_on_with_marked_digests(error, attempts):
    model = scripted(summarize=lambda messages: error)
    seen, events = compacted(model, history(60))
    assert DIGEST in seen
    assert len(model.summary_requests) == attempts
    [warning] = of_type(events, "warning")
    assert f"{type(error).__name__}: no route" in warning["message"]
    assert of_type(events, "finished")[0]["digests"] > 5


def test_a_summarizer_that_fails_slowly_is_rested(monkeypatch):
    now = [0.0]
    for module in (client, pause):
        monkeypatch.setattr(module, "time", type("Clock", (), {"monotonic": lambda: now[0]}))

    def time_out(messages):
        now[0] += 30
        return TimeoutError()

    model = scripted(summarize=time_out)
    compactor, _ = compactor_for(model)
    for wait, asked in ((0, 2), (60, 2), (600, 4)):
        now[0] += wait
        compactor.maybe_compact(history(30))
        assert len(model.summary_requests) == asked


@pytest.mark.parametrize("backlog", [12, 120])
def test_digests_made_during_an_outage_are_replaced_later(backlog):
    model = scripted(summarize=in_turn(PermissionError("down")), window=8192)
    compactor, _ = compactor_for(model)
    first = compactor.maybe_compact(history(backlog), force=True)
    assert DIGEST in text(first.view)
    seen = text(compactor.maybe_compact(history(backlog + 22), first.ledger).view)
    assert DIGEST not in seen
    assert all(fact(number) in seen for number in range(backlog + 22))


BAD_ANSWERS = {
    "empty": "",
    "all reasoning": "<think>Let me see",
    "cut off": AIMessage("The first shel", response_metadata={"finish_reason": "length"}),
}


@pytest.mark.parametrize("answer", BAD_ANSWERS.values(), ids=BAD_ANSWERS)
def test_a_bad_answer_is_retried_then_digested_and_never_cached(answer):
    model = scripted(summarize=in_turn(answer, answer, answer))
    compactor, events = compactor_for(model)
    assert DIGEST in text(compactor.maybe_compact(history(4), force=True).view)
    assert ["## Log" in request[0].content for request in model.summary_requests] == [True, True, False]
    assert warnings_in(events) == ["summarizer_failed"]
    assert DIGEST not in text(compactor.maybe_compact(history(4), force=True).view)


JUNK = {
    "a tool call": AIMessage("Reading on.", tool_calls=[call("read", "x")]),
    "dots": "## Log\n...",
    "a sentinel": "NO_OUTPUT",
    "an error page": "<!DOCTYPE html><html><body><h1>502 Bad Gateway</h1></body></html>",
    "a call as JSON": '{"name": "read", "parameters": {"number": 5}}',
    "a call in tags": "<function=read><parameter=number>5</parameter></function>",
    "the agent going on": "Okay, now let me read shelf 5.",
    "a loop": "- the crate is on the shelf and " * 40,
    "a loop that is cut off": AIMessage("- It is fine.\n" * 60, response_metadata={"finish_reason": "length"}),
}


@pytest.mark.parametrize("answer", JUNK.values(), ids=JUNK)
def test_junk_is_no_summary_and_the_same_request_is_not_sent_again(answer):
    model = scripted(summarize=lambda messages: answer)
    assert DIGEST in text(compactor_for(model)[0].maybe_compact(history(4), force=True).view)
    assert ["## Log" in request[0].content for request in model.summary_requests] == [True, False]


@pytest.mark.parametrize(
    "answer",
    ["Let me sum up:\n- shelf 2 is empty", '- It ran {"name": "read", "arguments": {}} twice', "货架都已检查。"],
)
def test_notes_that_only_resemble_junk_are_kept(answer):
    view = compactor_for(scripted(summarize=answer))[0].maybe_compact(history(4), force=True).view
    assert f'summary">\n{answer}' in text(view)


@pytest.mark.parametrize("settings", [{}, {"warm_prefix": False}, {"summary_prompt": "compact"}])
def test_every_request_asks_for_the_users_language(settings):
    model = scripted(readings(12))
    say(with_middleware(model, **settings), TASK)
    assert {"language that the user writes in" in request[-1].text for request in model.summary_requests} == {True}


def test_a_summary_longer_than_its_input_is_refused_and_not_cached():
    compactor, events = compactor_for(scripted(summarize=in_turn("Verbose. " * 5000)))
    result = compactor.maybe_compact(history(4), force=True)
    assert "Verbose" not in text(result.view)
    assert count(result.view) < count(history(4))
    assert "no shorter" in of_type(events, "warning")[0]["message"]
    assert DIGEST not in text(compactor.maybe_compact(history(4), force=True).view)


@pytest.mark.parametrize("store", ["memory", "sqlite"])
def test_a_slow_summarizer_is_waited_for_and_an_abort_keeps_finished_chunks(store, tmp_path):
    model = scripted(summarize=in_turn("First.", "Second.", KeyboardInterrupt()))
    settings = {"concurrency": 1, "cache": tmp_path / "cache.db" if store == "sqlite" else None}
    compactor, events = compactor_for(model, **settings)
    with pytest.raises(KeyboardInterrupt):
        compactor.maybe_compact(history(30))
    if store == "sqlite":
        compactor, events = compactor_for(model, **settings)
    seen = text(compactor.maybe_compact([*history(30), AIMessage("Done."), HumanMessage("Something new.")]).view)
    assert "First." in seen
    assert "Second." in seen
    assert of_type(events, "finished")[0]["cache_hits"] == 2


@pytest.mark.parametrize("change", [{"summary_prompt": "compact"}, {"summarizer": scripted(model_name="other")}])
def test_the_cache_is_keyed_by_prompt_and_summarizer(change, tmp_path):
    hits = [
        of_type(compacted(scripted(), history(12), cache=tmp_path / "cache.db", **settings)[1], "finished")[0][
            "cache_hits"
        ]
        for settings in ({}, change, {})
    ]
    assert hits[:2] == [0, 0]
    assert hits[2] > 0


def test_an_edit_under_a_merged_entry_costs_one_chunk_where_no_other_request_saw_it():
    def chunk_requests():
        return sum("<said" in request[0].content for request in model.summary_requests)

    model = scripted(summarize=lambda messages: repeat_facts(messages)[:300] + "\nPadding." * 40)
    compactor, _ = compactor_for(model, warm_prefix=False, summary_prompt="compact")
    messages, ledger = history(1), None
    for number in range(1, 60):
        messages += rounds(1, first=number)
        ledger = compactor.maybe_compact(messages, ledger).ledger
    assert ledger["summaries"][0]["chunks"] > 2
    paid = chunk_requests()
    messages[4] = ToolMessage("FACT shelf1 = moved", tool_call_id="call1")
    assert "FACT shelf1 = moved" in text(compactor.maybe_compact(messages, ledger).view)
    assert chunk_requests() == paid + 1


def test_a_backlogs_chunks_run_side_by_side_within_the_limit():
    three, lock, running, peak = threading.Barrier(3, timeout=30), threading.Lock(), [0], [0]

    def summarize(messages):
        with lock:
            running[0] += 1
            peak[0] = max(peak[0], running[0])
            order.append(None)
            turn = len(order)
        if turn in (2, 3, 4):
            three.wait()
        with lock:
            running[0] -= 1
        return "A summary."

    order = []
    _, events = compacted(scripted(summarize=summarize), history(60), concurrency=3)
    assert (peak[0], warnings_in(events)) == (3, [])


def test_a_compaction_can_be_limited_where_the_view_can_wait():
    model = scripted(window=16_000)
    settings = {"chunk_tokens": 1000, "trigger": 0.5, "target": 0.45}
    for limit, messages, fewest, most in (
        ({"max_chunks": 1}, history(40), 1, 1),
        ({"max_chunks": 1}, history(90), 15, 40),
        ({"history_share": 0.7}, history(28), 8, 11),
    ):
        _, events = compacted(model, messages, **settings, **limit)
        assert fewest <= of_type(events, "finished")[0]["chunks"] <= most
        assert of_type(events, "usage")[0]["tokens"] <= 16_000


def test_too_few_messages_are_not_worth_a_summary():
    model = scripted()
    compactor_for(model, min_messages=9)[0].maybe_compact(history(4), force=True)
    assert not model.summary_requests


def test_the_lossless_rules_come_first_and_may_be_enough():
    same = [m for n in range(12) for m in (reading(n), ToolMessage(page(0), tool_call_id=f"call{n}"))]
    model = scripted()
    seen, _ = compacted(model, [HumanMessage(TASK), *same])
    assert (seen.count(page(0)), seen.count("the same as the later result"), model.summary_requests) == (1, 11, [])


class TestWarmPrefix:
    def test_the_request_extends_the_prompt_that_the_model_just_read(self):
        model = scripted(readings(12))
        say(with_middleware(model), TASK)
        [request] = model.summary_requests
        assert request[:-2] in model.requests
        check_roles(request)

    def test_the_request_holds_the_last_reply_and_speaks_of_memory_only_once_there_is_some(self):
        script = [step.model_copy(update={"content": f"On to {n}."}) for n, step in enumerate(readings(22))]
        model = scripted(script)
        say(with_middleware(model), TASK)
        first, second, *_ = model.summary_requests
        number = model.requests.index(first[:-2])
        assert first[-2].content == f"On to {number}."
        assert f"read(number={number}, tokens=300)" in first[-1].content
        assert ["<memory>" in request[-1].content for request in (first, second)] == [False, True]

    def test_facts_echoed_from_earlier_summaries_are_not_kept_twice(self):
        model = scripted(readings(30))
        say(with_middleware(model, index_tokens=0), TASK)
        assert model.seen.count(fact(0)) == 1

    def test_a_tool_call_falls_back_to_the_plain_request_and_twice_ends_the_attempts(self):
        model = scripted(readings(45), summarize=lambda m: reading(0) if len(m) > 1 else repeat_facts(m))
        say(with_middleware(model), TASK)
        assert sum(len(request) > 1 for request in model.summary_requests) == 2
        assert all(fact(number) in model.seen for number in range(45))

    @pytest.mark.parametrize("settings", [{"warm_prefix": False}, {"summary_prompt": "Shorten {{ transcript }}"}])
    def test_it_can_be_off(self, settings):
        model = scripted(readings(12))
        say(with_middleware(model, **settings), TASK)
        assert {len(request) for request in model.summary_requests} == {1}

    def test_no_thread_gets_a_summary_written_on_anothers_prompt(self):
        model = scripted()
        agent = with_middleware(model)
        for owner in ("ann", "bob"):
            model.log.script += readings(12)
            say(agent, f"FACT owner = {owner}")
        assert "owner = ann" not in model.seen


def test_a_summarizer_whose_window_nothing_tells_is_taken_to_be_as_large_as_the_agents():
    unknown = scripted(model_name="unknown", profile={})
    seen, events = compacted(scripted(), history(20), summarizer=unknown)
    assert all(fact(number) in seen for number in range(20))
    assert (bool(unknown.summary_requests), warnings_in(events)) == (True, [])
