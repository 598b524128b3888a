"""The work that the user asked for stays in view, whatever follows it."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware, TodoListMiddleware
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from lg_compact import CompactionMiddleware, CompactionState, pin
from tests.support.agents import (
    CALLING_WAYS,
    THREAD,
    call,
    compactor_for,
    history,
    page,
    read,
    readings,
    rounds,
    say,
    warnings_in,
    with_middleware,
)
from tests.support.fuzzing import seeded
from tests.support.model import check_roles, count, scripted, text

WINDOW = 8192
REMINDER = "Attempt {} had the wrong form. " + "Give exactly one command in each reply. " * 8


def spec(name, lines=120):
    return f"Build the {name} to this layout.\n" + "\n".join(
        f"Bay {n} of the {name} faces door {n % 7}." for n in range(lines)
    )


def forgetful(script=(), summary="Things happened."):
    return scripted(script, window=WINDOW, summarize=lambda messages: summary)


FOLLOW_UPS = {
    "yes": [("Here is my plan. Shall I begin?", "yes")],
    "continue, often": [("That part is done.", "continue")] * 5,
    "a remark": [("I have read some.", "The east door sticks, by the way.")],
    "reminders": [("Two commands.", REMINDER.format(n)) for n in range(4)],
    "a paste": [("Please paste the log.", page(500, 900))],
    "a long answer": [("What does the log say?", page(500, 900))],
}


@pytest.mark.parametrize("follow_ups", FOLLOW_UPS.values(), ids=FOLLOW_UPS)
@pytest.mark.parametrize("settings", [{}, {"summarizer": "digest"}])
def test_the_task_stays_whole_and_is_never_called_answered(follow_ups, settings):
    model = forgetful(readings(3))
    agent = with_middleware(model, checkpointer=InMemorySaver(), **settings)
    words = spec("depot")
    for number, (reply, answer) in enumerate(follow_ups):
        model.log.script += [reply]
        say(agent, words)
        model.log.script += readings(24 // len(follow_ups), first=100 * (number + 1))
        words = answer
    model.log.script += readings(20, first=900)
    say(agent, words)
    assert "<record" in model.seen
    assert all(spec("depot") in text(request) for request in model.requests)
    assert not re.search("status=", model.seen)
    assert model.requests[-1][1].content.rpartition("</record>")[2].count("had the wrong form") <= 1
    for request in model.requests:
        check_roles(request)


def digested(messages):
    return text(compactor_for(forgetful(), summarizer="digest")[0].maybe_compact(messages, force=True).view)


BETWEEN = st.one_of(
    st.builds("The {} door sticks. ".format, st.text("abcdef", min_size=3, max_size=6)),
    st.builds(
        lambda n, times: f"Aisle {'abcdefgh'[n]} was repainted last week. " * times,
        st.integers(0, 7),
        st.integers(1, 12),
    ),
    st.builds(REMINDER.format, st.integers(1, 9)),
    st.builds("<system-reminder>{} files changed.</system-reminder>".format, st.integers(1, 99)),
    st.sampled_from(["yes", "continue"]),
)
JOBS = st.lists(st.tuples(st.integers(0, 190), st.lists(BETWEEN, max_size=5)), min_size=2, max_size=3)


def judging(open_name):
    """A summarizer that keeps the open task, and calls the others finished."""

    def summarize(messages):
        offered = re.findall(r'<said ref="(m\w+)">\nBuild the (\w+)', text(messages))
        keep = [ref for ref, name in offered if name == open_name[0]]
        finished = [ref for ref, name in offered if name != open_name[0]]
        return f"## Log\n- Read.\n## State\nGoal: build\nKeep: {' '.join(keep)}\nFinished: {' '.join(finished)}"

    return summarize


@seeded(12)
@given(JOBS, st.sampled_from(["down", "no verdict", "verdict"]))
def test_the_open_task_is_in_every_request_whatever_its_size(jobs, summarizer):
    open_name = [""]
    summarize = {"down": PermissionError("down"), "no verdict": "Things happened.", "verdict": judging(open_name)}
    compactor, _ = compactor_for(scripted(window=WINDOW, summarize=summarize[summarizer]))
    messages, ledger = [], None
    for name, (lines, between) in zip(("depot", "annex", "shed"), jobs, strict=False):
        open_name[0], task = name, spec(name, lines)
        for words in (task, *between):
            messages += [HumanMessage(words), *rounds(2, 900, first=len(messages))]
            result = compactor.maybe_compact(messages, ledger)
            assert task.strip() in text(result.view)
            messages, ledger = [*messages, AIMessage("So far, so good.")], result.ledger


def test_without_a_verdict_the_first_task_outlasts_any_number_of_remarks():
    turns = [
        "Good morning.",
        "Sweep aisle nine.",
        *(page(number, 60).replace("crate", "x" * number) for number in range(40)),
    ]
    seen = digested([message for turn in turns for message in (HumanMessage(turn), AIMessage(page(0, 200)))][:-1])
    assert seen.index("\nSweep aisle nine.\n</said>") < seen.index("The user said more here")


def test_an_approved_plan_stays_whole_while_the_work_goes_on():
    plan = "".join(f"{number}. Empty bay {number} and count it.\n" for number in range(1, 9)) + "May I start?"
    messages = [HumanMessage("How would you clear the depot?"), AIMessage(plan), HumanMessage("ok")]
    for number in range(6):
        messages += [*rounds(4, first=4 * number), AIMessage(f"Bay {number} is empty."), HumanMessage("ok")]
    assert f"\n{plan}\n</said>" in digested([*messages, *rounds(4, first=50)])


@pytest.mark.parametrize("decision", ["respond", "reject"])
def test_an_answer_at_an_interrupt_is_quoted_as_the_users(decision):
    model = forgetful(readings(1) + [AIMessage("", tool_calls=[call("look", f"l{n}", number=n)]) for n in range(30)])
    look = read.model_copy(update={"name": "look"})
    review = HumanInTheLoopMiddleware({"read": {"allowed_decisions": [decision]}})
    middleware = [review, CompactionMiddleware(counter=count)]
    agent = create_agent(model, [read, look], middleware=middleware, checkpointer=InMemorySaver())
    say(agent, "Tidy up.")
    messages = agent.invoke(Command(resume={"decisions": [{"type": decision, "message": "Skip bay four."}]}), THREAD)
    if "lc_source" not in messages["messages"][2].additional_kwargs:
        pytest.skip("This LangChain does not mark a decision.")
    assert re.search(
        r'read\(number=0.*\n</said>\n<said by="user, asked by read" ref="\w+">\n.*Skip bay four', model.seen
    )


def test_a_request_from_several_speakers_says_who_said_what():
    votes = [HumanMessage("Oak.", name="north"), HumanMessage("Pine.", name="east")]
    [request, *_] = compactor_for(forgetful())[0].maybe_compact([*votes, *rounds(9)], force=True).view
    assert request.content.endswith("user north:\n\nOak.\n\nuser east:\n\nPine.")
    assert request.name is None


@pytest.mark.parametrize("later", [[], [AIMessage("Half done."), HumanMessage("Go on.")]])
def test_the_tasks_picture_stays_after_a_yes(later):
    picture = {"type": "image", "base64": "cGl4ZWxz", "mime_type": "image/png"}
    task = HumanMessage([{"type": "text", "text": "Lay out the depot like this."}, picture])
    messages = [task, AIMessage("To scale?"), HumanMessage("yes"), *rounds(9), *later]
    view = compactor_for(forgetful(), keep_tokens=0, keep_messages=0)[0].maybe_compact(messages, force=True).view
    assert view[0].content.count(picture) == 1
    assert "not retained" not in text(view)
    check_roles(view)


def test_speakers_keep_their_names():
    votes = [HumanMessage("Oak.", name="north"), AIMessage("Noted."), HumanMessage("Oak.", name="east")]
    seen = digested([*votes, AIMessage("Noted."), HumanMessage("Order it."), *rounds(9)])
    assert re.findall(r'<said by="user (\w+)" ref="\w+">\nOak.', seen) == ["north", "east"]


@pytest.mark.parametrize("is_finished", [False, True])
def test_a_task_gives_way_to_a_small_one_only_when_the_summarizer_says_it_is_finished(is_finished):
    def summarize(messages):
        refs = re.findall(r'<said ref="(m\w+)">\nBuild', text(messages))
        return f"## Log\n- Built.\n## State\nGoal: sweep\nKeep: none\nFinished: {' '.join(refs * is_finished)}"

    messages = [
        HumanMessage(spec("depot")),
        *rounds(9),
        AIMessage("Built."),
        HumanMessage("Now sweep."),
        *rounds(9, first=9),
    ]
    compactor, _ = compactor_for(scripted(window=WINDOW, summarize=summarize))
    memory, request = compactor.maybe_compact(messages, force=True).view[0].content.split("</memory>")
    assert (spec("depot") in memory) is not is_finished
    assert request.strip() == "Now sweep."


def test_the_summarizer_is_told_the_task_and_not_the_last_reminder():
    messages = [HumanMessage("Find the leak in aisle nine.")]
    for number in range(4):
        messages += [*rounds(12, first=12 * number), AIMessage("Two commands."), HumanMessage(REMINDER.format(number))]
    model = forgetful()
    compactor_for(model)[0].maybe_compact(messages)
    asked = [
        re.search(r"<request>(.*?)</request>", request[0].content, re.DOTALL) for request in model.summary_requests[1:]
    ]
    assert len(asked) >= 2
    assert all(found[1].strip() == "Find the leak in aisle nine." for found in asked)


@pytest.mark.parametrize("where", ["after", "before", "first"])
def test_what_other_middleware_adds_to_each_call_displaces_nothing(where):
    class Remind(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            note = HumanMessage(f"This is call {len(request.messages)}.")
            at = {"after": len(request.messages), "before": max(0, len(request.messages) - 2), "first": 0}[where]
            return handler(request.override(messages=[*request.messages[:at], note, *request.messages[at:]]))

    model, events = forgetful(readings(16, 1200)), []
    ours = CompactionMiddleware(counter=count, hooks=[events.append])
    say(create_agent(model, [read], middleware=[Remind(), ours]), spec("depot"))
    for number, request in enumerate(model.requests[1:]):
        assert spec("depot") in text(request)
        assert page(number, 1200) in text(request)
        assert text(request).count("This is call") == 1
    assert {event["reason"] for event in events if "reason" in event} == {"trigger"}


@pytest.mark.parametrize("reply_tokens", [100, 700, 1200])
def test_the_reply_that_the_user_answers_stays_with_the_answer(reply_tokens):
    proposal = f"{page(77, reply_tokens)}\nShall I\n1. repaint, or\n2. demolish?"
    model = forgetful(readings(30, first=100))
    say(with_middleware(model), [*history(20), AIMessage(proposal), HumanMessage("The second.")])
    assert all(text(request).index(proposal) < text(request).index("The second.") for request in model.requests)


def test_an_old_short_answer_is_quoted_with_its_question():
    messages = [*history(2), AIMessage("Oak or pine?"), HumanMessage("Pine."), *rounds(9, first=2)]
    messages += [AIMessage("Ordered."), HumanMessage("Now the doors, please."), *rounds(9, first=20)]
    seen = text(compactor_for(forgetful())[0].maybe_compact(messages, force=True).view)
    assert seen.index("Oak or pine?") < seen.index("Pine.")


class WithBerth(CompactionState):
    berth: dict


@pytest.mark.parametrize("settings", [{}, {"summarizer": "digest"}])
def test_the_open_plan_and_chosen_state_come_back_after_each_compaction(settings):
    todos = [{"content": "Oil the hinges", "status": "completed"}, {"content": "Label the bays", "status": "pending"}]
    model = forgetful([AIMessage("", tool_calls=[call("write_todos", "t", todos=todos)]), *readings(50)])
    ours = CompactionMiddleware(counter=count, keep_state=["todos", "berth"], **settings)
    agent = create_agent(model, [read], middleware=[TodoListMiddleware(), ours], state_schema=WithBerth)
    agent.invoke({"messages": ["Tidy up."], "berth": {"number": 41}})
    assert all("Label the bays" in text(request) for request in model.requests[1:])
    assert '<kept_state key="todos">\n- [pending] Label the bays\n- [completed] Oil the hinges\n' in model.seen
    assert '<kept_state key="berth">\n{"number": 41}' in model.seen


def test_a_pin_on_a_hidden_message_takes_effect_at_the_next_call_and_so_does_its_removal():
    model, messages = forgetful(), history(30)
    compactor, _ = compactor_for(model)
    ledger = compactor.maybe_compact(messages).ledger
    paid = len(model.summary_requests)
    pinned = compactor.maybe_compact([*messages[:4], pin(messages[4]), *messages[5:]], ledger)
    assert page(1) in text(pinned.view)
    assert page(1) not in text(compactor.maybe_compact(messages, pinned.ledger).view)
    assert len(model.summary_requests) == paid


@pytest.mark.parametrize("way", CALLING_WAYS)
@pytest.mark.parametrize("words", ["tides", "keep the tide figures\nand {{ the }} moon"])
def test_the_words_after_compact_go_to_the_summarizer_and_not_to_the_agent(way, words):
    model = forgetful()
    agent = way(model, checkpointer=InMemorySaver())
    say(agent, history(9))
    assert say(agent, f"/compact {words}")[-1].content.startswith("Compacted")
    assert words in model.summary_requests[-1][-1].content
    say(agent, "Go on.")
    assert len(model.requests) == 2
    assert words not in model.seen


@pytest.mark.parametrize("way", [with_middleware, CALLING_WAYS[2]])
def test_the_model_can_compact_when_it_has_finished_a_part(way):
    done = AIMessage("", tool_calls=[call("wrap_up", "w", keep="the lot numbers")])
    model, events = forgetful([*readings(9), done, *readings(2, first=9)]), []
    say(way(model, compact_tool="wrap_up", hooks=[events.append]), "Check the shelves.")
    assert [event["reason"] for event in events if event["type"] == "lg_compact.finished"] == ["forced"]
    assert "the lot numbers" in model.summary_requests[0][-1].content
    assert page(0) in text(model.requests[9])
    assert page(0) not in text(model.requests[10])


def test_withholding_part_of_the_request_is_said():
    compactor, events = compactor_for(forgetful())
    compactor.maybe_compact([HumanMessage(page(1, 20_000))])
    assert "request_cut" in warnings_in(events)


def test_text_that_middleware_appends_to_a_short_message_does_not_make_it_the_task():
    class Append(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            newest = next(message for message in reversed(request.messages) if message.type == "human")
            longer = newest.model_copy(update={"content": f"{newest.content}\n{page(7, 700)}"})
            return handler(request.override(messages=[longer if m is newest else m for m in request.messages]))

    model = forgetful([*readings(3), "That part is done.", *readings(30, first=3)])
    middleware = [Append(), CompactionMiddleware(counter=count)]
    agent = create_agent(model, [read], middleware=middleware, checkpointer=InMemorySaver())
    say(agent, spec("depot"))
    say(agent, "continue")
    assert all(spec("depot") in text(request) for request in model.requests)


def test_a_task_that_the_summarizer_keeps_outlasts_a_long_message():
    def summarize(messages):
        refs = re.findall(r'<said ref="(m\w+)">\nBuild', text(messages))
        return f"## Log\n- Read.\n## State\nGoal: depot\nKeep: {' '.join(refs)}\nFinished: none"

    messages = [
        HumanMessage(spec("depot")),
        *rounds(4),
        AIMessage("I need the log."),
        HumanMessage(page(9, 900)),
        *rounds(20, first=10),
    ]
    compactor, _ = compactor_for(scripted(window=WINDOW, summarize=summarize))
    assert spec("depot") in text(compactor.maybe_compact(messages, force=True).view)


def test_the_summarizer_is_told_a_short_new_request_that_a_yes_has_followed():
    messages = [
        HumanMessage(spec("depot")),
        *rounds(2),
        AIMessage("Built."),
        HumanMessage("Now sweep."),
        AIMessage("All of it?"),
        HumanMessage("yes"),
    ]
    model = forgetful()
    compactor_for(model)[0].maybe_compact([*messages, *rounds(50, first=2)])
    assert "Now sweep.\n\nyes\n</request>" in model.summary_requests[-1][0].content


def test_an_applications_own_todos_are_shown_only_on_request():
    class WithTodos(CompactionState):
        todos: list

    for settings, is_shown in (({}, False), ({"keep_state": ["todos"]}, True)):
        middleware = [CompactionMiddleware(counter=count, **settings)]
        agent = create_agent(model := forgetful(), [read], middleware=middleware, state_schema=WithTodos)
        agent.invoke({"messages": history(30), "todos": ["a private errand"]})
        assert ("private errand" in model.seen) is is_shown
