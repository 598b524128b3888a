"""Reading, correcting, erasing and carrying over what a stored thread remembers."""

import asyncio
import re

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.sqlite import SqliteStore
from langgraph.types import Command

import lg_compact
from lg_compact import CompactionError, CompactionMiddleware, carry_over, correct_memory, erase, read_memory
from tests.production.erasures import SECRET, paraphrase, with_the_secret
from tests.support.agents import TASK, THREAD, WAYS, call, fact, history, read, readings, say, with_middleware
from tests.support.model import count, repeat_facts, scripted, text

NEW = {"configurable": {"thread_id": "two"}}
CORRECTION = "Shelf 0 is in fact empty."


def wordy(messages):
    return f"## Log\n{repeat_facts(messages)[-200:]}\n" + "- all in place\n" * 30 + "## State\nNext: more shelves"


def started(way=with_middleware, messages=None, summarize=wordy, **settings):
    model = scripted(summarize=summarize)
    agent = way(model, **{"checkpointer": InMemorySaver(), **settings})
    say(agent, messages or history(20))
    return model, agent


def in_mode(mode, name):
    if mode == "sync":
        return getattr(lg_compact, name)
    return lambda *arguments: asyncio.run(getattr(lg_compact, f"a{name}")(*arguments))


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("way", WAYS)
def test_memory_is_read_as_sent_and_a_correction_outlasts_merges_and_a_move(way, mode):
    model, agent = started(way)
    memory = in_mode(mode, "read_memory")(agent, THREAD)
    assert memory.text in model.seen
    assert memory.state == "Next: more shelves"
    ref, wrong = next(iter(memory.summaries.items()))

    assert in_mode(mode, "correct_memory")(agent, THREAD, ref, CORRECTION).summaries[ref] == CORRECTION
    assert agent.get_state(THREAD).next == ()
    before = len(model.requests)
    model.log.script += readings(60, first=20)
    say(agent, "Go on.")
    assert wrong not in text(model.requests[before])
    assert all(text(request).count(CORRECTION) == 1 for request in model.requests[before:])
    assert any("outgrown its room" in text(request) for request in model.summary_requests)

    paid, last = len(model.summary_requests), model.seen
    in_mode(mode, "carry_over")(agent, THREAD, NEW)
    say(agent, "Where were we?", NEW)
    assert model.seen.startswith(last)
    assert len(model.summary_requests) == paid


@pytest.mark.parametrize("way", WAYS)
def test_a_thread_that_was_just_carried_over_can_be_corrected_and_carried_again(way):
    model, agent = started(way)
    carry_over(agent, THREAD, NEW)
    correct_memory(agent, NEW, "state", CORRECTION)
    carry_over(agent, NEW, third := {"configurable": {"thread_id": "three"}})
    assert agent.get_state(NEW).next == agent.get_state(third).next == ()
    say(agent, "Well?", third)
    assert (CORRECTION in model.seen, len(model.requests)) == (True, 2)


def test_a_thread_that_waits_for_approval_is_left_alone():
    model = scripted(readings(1, first=50), summarize=wordy)
    middleware = [CompactionMiddleware(counter=count), HumanInTheLoopMiddleware({"read": True})]
    agent = create_agent(model, [read], middleware=middleware, checkpointer=InMemorySaver())
    agent.invoke({"messages": history(20)}, THREAD)
    for act, arguments in ((correct_memory, ("state", CORRECTION)), (erase, ("shelf",)), (carry_over, (NEW,))):
        with pytest.raises(CompactionError, match="in the middle of a run"):
            act(agent, THREAD, *arguments)
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert (fact(50) in model.seen, len(model.requests)) == (True, 2)


def test_the_state_can_be_replaced_and_a_correction_withdrawn():
    model, agent = started()
    ref = next(iter(read_memory(agent, THREAD).summaries))
    correct_memory(agent, THREAD, ref, CORRECTION)
    correct_memory(agent, THREAD, "state", "Next: go home")
    say(agent, "Well?")
    assert (CORRECTION in model.seen, "go home" in model.seen, "more shelves" in model.seen) == (True, True, False)
    correct_memory(agent, THREAD, ref, "")
    say(agent, "And now?")
    assert CORRECTION not in model.seen


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda agent: correct_memory(agent, THREAD, "m000000+3", "x"), r"no summary 'm000000\+3'. It has m"),
        (lambda agent: correct_memory(agent, THREAD, "state", "word " * 3000), "corrections would take about"),
        (lambda agent: read_memory(agent, NEW), "'two' holds nothing"),
        (lambda agent: read_memory(agent, {}), "needs a checkpointer, and"),
        (lambda agent: carry_over(agent, THREAD, THREAD), "has begun already"),
        (lambda agent: carry_over(agent, NEW, THREAD), "is empty"),
        (lambda agent: erase(agent, THREAD, " a"), "at least 3 characters"),
    ],
)
def test_a_wrong_call_says_why_and_changes_nothing(act, message):
    _, agent = started()
    before = agent.get_state(THREAD).config
    with pytest.raises(CompactionError, match=message):
        act(agent)
    assert agent.get_state(THREAD).config == before


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("way", WAYS)
def test_an_erased_text_and_all_that_was_made_from_it_is_never_sent_again(way, mode, tmp_path):
    model, agent = started(way, with_the_secret(), paraphrase, cache=tmp_path / "cache.db")
    model.log.script += [AIMessage("", tool_calls=[call("recall", "r", query="shelf3")])]
    say(agent, "Look it up.")
    assert "four-four" in model.seen

    erased = in_mode(mode, "erase")(agent, THREAD, SECRET)
    assert (erased.messages, erased.other_keys) == (3, ())
    assert min(erased.ledger, erased.cache) > 0
    assert not re.search("44z1|four-four", repr(list(agent.checkpointer.list(THREAD))))
    assert not re.search(b"44z1|four-four", (tmp_path / "cache.db").read_bytes())

    model.requests.clear()
    model.summary_requests.clear()
    model.log.script += [AIMessage("", tool_calls=[call("recall", "s", query="same")])]
    say(agent, "Go on.")
    assert not re.search("44z1|four-four", repr([model.requests, model.summary_requests]))
    assert TASK in model.seen
    assert fact(19) in model.seen


@pytest.mark.parametrize("through", ["a command", "a correction"])
def test_what_the_summarizer_was_told_on_the_side_is_erased_too(through):
    model, agent = started(summarize=paraphrase)
    if through == "a correction":
        correct_memory(agent, THREAD, next(iter(read_memory(agent, THREAD).summaries)), f"The code is {SECRET}.")
    model.log.script += readings(12 if through == "a correction" else 3, first=20)
    say(agent, "Go on.")
    if through == "a command":
        say(agent, f"/compact remember {SECRET}")
    assert "four-four" in read_memory(agent, THREAD).text
    erase(agent, THREAD, SECRET)
    say(agent, "Go on.")
    assert not re.search("44z1|four-four", model.seen)


def test_a_page_of_recall_goes_when_a_message_that_it_quotes_is_edited():
    looking = AIMessage("", tool_calls=[call("recall", "r", query="vault")])
    model, agent = started(
        messages=[HumanMessage("Hello."), AIMessage("The vault opens with 44z1.", id="told"), *history(20)],
        summarize=paraphrase,
    )
    model.log.script += [looking]
    say(agent, "Look it up.")
    assert "44z1" in model.requests[-1][-1].content
    agent.update_state(THREAD, {"messages": [AIMessage("The vault is shut.", id="told")]})
    model.requests.clear()
    model.summary_requests.clear()
    model.log.script += readings(20, first=20)
    say(agent, "Go on.")
    assert not re.search("44z1|four-four", "".join(map(text, [*model.requests, *model.summary_requests])))


@pytest.mark.parametrize("way", WAYS)
def test_search_tables_are_counted_and_a_text_that_is_not_there_changes_nothing(way):
    model, agent = started(way, with_the_secret())
    model.log.script += [AIMessage("", tool_calls=[call("recall", "r", query="shelf3")])]
    say(agent, "Look it up.")
    before = agent.get_state(THREAD).config
    erased = erase(agent, THREAD, "no such text")
    assert (erased.messages, erased.ledger, erased.cache, erased.search, erased.other_keys) == (0, 0, 0, 0, ())
    assert agent.get_state(THREAD).config == before
    assert erase(agent, THREAD, "44z1").search > 0


def test_another_agents_broken_cache_is_named_and_stops_no_erasing(tmp_path):
    with SqliteStore.from_conn_string(":memory:") as store:
        other = CompactionMiddleware(cache=store)
    _, agent = started(messages=with_the_secret(), summarize=paraphrase, cache=tmp_path / "cache.db")

    erased = erase(agent, THREAD, SECRET)
    del other

    assert "closed database" in str(erased)
    assert not re.search(b"44z1|four-four", (tmp_path / "cache.db").read_bytes())
