"""Compaction works on the call that a model is really given, and on no other."""

import operator
from functools import reduce
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware, ModelFallbackMiddleware
from langchain.agents.middleware import wrap_model_call as around
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from lg_compact import (
    CompactionMiddleware,
    ContextFitError,
    add_compaction,
    context_tools,
    correct_memory,
    read_memory,
    with_compaction,
)
from tests.support.agents import (
    TASK,
    THREAD,
    call,
    fact,
    history,
    of_type,
    page,
    read,
    reading,
    readings,
    say,
    tool_loop,
    warnings_in,
)
from tests.support.model import ScriptedModel, count, scripted, streaming, text
from tests.support.providers import Anthropic

orders = pytest.mark.parametrize("order", [list, reversed], ids=["ours outside", "ours inside"])


def beside(model, other, order=list, tools=(read,), **settings):
    events = []
    ours = CompactionMiddleware(counter=count, hooks=[events.append], **settings)
    return create_agent(model, tools, middleware=list(order([ours, other])), checkpointer=InMemorySaver()), events


def rewriting(change):
    return around(lambda request, handler: handler(request.override(messages=change(request.messages))))


def replacing(old, new):
    return rewriting(lambda messages: [m.model_copy(update={"content": m.text.replace(old, new)}) for m in messages])


def one_node(node, **settings):
    events = []
    graph = StateGraph(MessagesState).add_node("agent", node).add_edge(START, "agent")
    compactor = add_compaction(graph, before="agent", counter=count, hooks=[events.append], **settings)
    return graph.compile(InMemorySaver()), compactor, events


@orders
def test_a_cut_never_splits_what_a_redactor_would_have_found(order):
    key = "\n".join(["BEGIN KEY", *(f"keyline{n} {n * 7919}" for n in range(400)), "END KEY"])
    model = scripted()
    result = ToolMessage(f"{key}\n{page(0, 5000)}", tool_call_id="call0")
    say(beside(model, replacing(key, "[key]"), order)[0], [HumanMessage(TASK), reading(0), result])
    assert "[key]" in model.seen
    assert "keyline" not in model.seen


@orders
def test_recall_returns_the_redacted_text(order):
    model = scripted([AIMessage("", tool_calls=[call("recall", "r", query="shelf2")])], summarize="Nothing to note.")
    hide_in_readings = rewriting(
        lambda messages: [
            m.model_copy(update={"content": m.text.replace("lot", "[lot]")}) if m.name == "read" else m
            for m in messages
        ]
    )
    say(beside(model, hide_in_readings, order)[0], history(30))
    assert fact(2).replace("lot", "[lot]") in model.requests[1][-1].text
    assert fact(2) not in model.seen


@pytest.mark.parametrize("app", [replacing("lot", "[lot]"), rewriting(lambda messages: messages[:1] + messages[3:])])
def test_memory_that_was_made_from_redacted_messages_can_be_read_and_corrected(app):
    model = scripted()
    agent, _ = beside(model, app)
    say(agent, history(30))
    memory, paid = read_memory(agent, THREAD), len(model.summary_requests)
    assert memory.text in model.seen
    correct_memory(agent, THREAD, next(iter(memory.summaries)), "The first shelves were moved.")
    say(agent, "More.")
    assert "The first shelves were moved." in model.seen
    assert len(model.summary_requests) == paid


def test_recall_does_not_return_a_newest_message_that_is_filtered_out():
    model = scripted([AIMessage("", tool_calls=[call("recall", "r", query="margin")])])
    agent, _ = beside(model, rewriting(lambda messages: [m for m in messages if m.name != "staff"]))
    say(agent, [HumanMessage("What is your margin?"), HumanMessage("Our margin is 41%.", name="staff")])
    assert len(model.requests) == 2
    assert "41%" not in model.seen


@pytest.mark.parametrize("way", ["middleware", "with_compaction"])
def test_a_router_that_is_a_chat_model_chooses_by_the_whole_thread(way):
    class Router(BaseChatModel):
        choices: dict

        @property
        def _llm_type(self):
            return "router"

        def bind_tools(self, tools, **settings):
            return self.bind(tools=list(map(convert_to_openai_tool, tools)))

        def _generate(self, messages, stop=None, run_manager=None, **options):
            chosen = self.choices["private" if "row 9 of shelf 0:" in text(messages) else "public"]
            return ChatResult(generations=[ChatGeneration(message=chosen.invoke(messages, **options))])

    public, private = scripted(readings(1)), scripted(readings(24, first=1), model_name="private")
    router = Router(choices={"public": public, "private": private})
    if way == "middleware":
        say(create_agent(router, [read], middleware=[CompactionMiddleware(counter=count)]), TASK)
    else:
        say(create_agent(with_compaction(router, counter=count), [read]), TASK)
    assert (len(public.requests), len(public.summary_requests), len(private.requests)) == (1, 0, 25)
    assert "<memory>" in private.seen


@orders
def test_summaries_carry_the_settings_of_the_call(order):
    class Noting(ScriptedModel):
        def bind_tools(self, tools, tool_choice=None, **settings):
            return super().bind_tools(tools).bind(**settings)

        def _generate(self, messages, stop=None, run_manager=None, **options):
            tenants.append(options.get("user"))
            return super()._generate(messages, stop, run_manager, **options)

    tenants, model = [], Noting(window=4096, profile={"max_input_tokens": 4096})
    as_tenant = around(lambda request, handler: handler(request.override(model_settings={"user": "acme"})))
    say(beside(model, as_tenant, order)[0], history(30))
    assert model.summary_requests
    assert set(tenants) == {"acme"}


@orders
def test_the_model_that_answers_is_the_one_in_the_meter(order):
    down, spare = scripted([ConnectionError()]), scripted(window=9000, model_name="spare")
    agent, _ = beside(down, ModelFallbackMiddleware(spare), order)
    say(agent, TASK)
    usage = agent.get_state(THREAD).values["compaction"]["last_call"]["usage"]
    assert (usage["model"], usage["window"]) == ("spare", 9000)


ADDITIONS = {
    "a reminder": lambda messages: [*messages, HumanMessage(f"Step {len(messages)}.")],
    "text in the task": lambda messages: [
        messages[0].model_copy(update={"content": f"{messages[0].text} Step {len(messages)}."}),
        *messages[1:],
    ],
}


@orders
@pytest.mark.parametrize("addition", ADDITIONS)
def test_what_is_added_for_one_call_is_sent_and_voids_no_summary(addition, order):
    model = scripted(readings(24))
    agent, events = beside(model, rewriting(ADDITIONS[addition]), order)
    say(agent, TASK)
    assert [text(request).count("Step ") for request in model.requests] == [1] * 25
    assert "Step 49." in model.seen
    assert {event["reason"] for event in of_type(events, "started")} == {"trigger"}


@orders
def test_results_that_are_cleared_as_they_age_void_no_summary(order):
    model = scripted(readings(40), window=3000)
    agent, events = beside(model, ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=1500, keep=5)]), order)
    say(agent, TASK)
    assert {event["reason"] for event in of_type(events, "started")} == {"trigger"}


def test_results_that_are_redacted_and_then_cleared_void_no_summary():
    events, model = [], scripted(readings(40), window=3000)
    clearing = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=1500, keep=5)])
    middleware = [CompactionMiddleware(counter=count, hooks=[events.append]), replacing("lot", "[lot]"), clearing]
    say(create_agent(model, [read], middleware=middleware), TASK)
    assert {event["reason"] for event in of_type(events, "started")} == {"trigger"}


def test_a_changing_note_before_messages_that_are_built_anew_voids_no_summary():
    def node(state):
        note = {"role": "user", "content": f"The thread has {len(state['messages'])} messages."}
        return {"messages": [model.invoke([note, *convert_to_openai_messages(state["messages"])])]}

    model = scripted()
    agent, _, events = one_node(node)
    say(agent, history(30))
    say(agent, "More.")
    assert "The thread has 63 messages." in model.seen
    assert len(of_type(events, "started")) == 1


def test_the_state_is_not_shown_beside_redacted_messages_unless_it_is_named():
    class Planning(MessagesState):
        todos: list

    def seen(**settings):
        model = scripted()
        middleware = [CompactionMiddleware(counter=count, **settings), replacing("lot", "[lot]")]
        agent = create_agent(model, middleware=middleware, state_schema=Planning)
        agent.invoke({"messages": history(30), "todos": [{"content": "Move lot99", "status": "pending"}]})
        return model.seen

    assert "lot99" not in seen()
    assert "lot99" in seen(keep_state=["todos"])


@orders
def test_a_guards_call_is_untouched_and_leaves_the_ledger_alone(order):
    @around
    def consulting(request, handler):
        guard.invoke([SystemMessage("Is this allowed?"), *request.messages])
        return handler(request)

    guard, model = scripted(window=100_000, model_name="guard"), scripted(readings(3, first=30))
    agent, events = beside(model, consulting, order, window=4096)
    transcript = say(agent, history(30))
    assert text(guard.requests[-1][1:]) == text(transcript[:-1])
    assert not guard.summary_requests
    assert {event["model"] for event in of_type(events, "usage")} == {"scripted"}


def test_another_conversation_in_a_wrapped_subgraph_fits_too():
    @tool
    def delegate() -> str:
        """Have a helper read the shelves."""
        return say(create_agent(helper, [read]), "Read them all.", {"recursion_limit": 99})[-1].text

    model, helper = (
        scripted([AIMessage("", tool_calls=[call("delegate", "d")])]),
        scripted(readings(25), model_name="b"),
    )
    agent, _, _ = one_node(create_agent(model, [delegate]))
    assert say(agent, TASK)[-2].text == "Done."
    assert not helper.log.refused
    assert fact(0) in helper.seen
    assert not agent.get_state(THREAD).values["compaction"].get("summaries")


def test_a_small_second_model_in_a_node_does_not_shrink_the_first_ones_view():
    def node(state):
        reply = large.invoke(state["messages"])
        small.invoke([*state["messages"], reply, HumanMessage("Was that right?")])
        return {"messages": [reply]}

    large, small = scripted(window=100_000), scripted(model_name="small")
    agent, _, _ = one_node(node)
    say(agent, history(30))
    say(agent, "More.")
    assert "<memory>" in small.seen
    assert "<memory>" not in large.seen


def test_a_nodes_large_guard_is_sent_the_whole_thread():
    def node(state):
        guard.invoke([SystemMessage("Is this allowed?"), *state["messages"]])
        return {"messages": [model.invoke(state["messages"])]}

    guard, model = scripted(window=100_000, model_name="guard"), scripted()
    agent, _, _ = one_node(node)
    say(agent, history(30))
    transcript = say(agent, "More.")
    assert text(guard.requests[-1][1:]) == text(transcript[:-1])
    assert "<memory>" in model.seen


def test_a_node_and_its_tools_find_the_real_messages():
    def node(state):
        found.extend(state["messages"])
        return {"messages": [scripted().invoke(state["messages"])]}

    found, messages = [], history(30, tokens=2000)
    say(one_node(node)[0], messages)
    assert text(found) == text(messages)


def test_a_node_that_calls_no_chat_model_is_told_once():
    agent, _, events = one_node(lambda state: {"messages": [AIMessage("Noted.")]})
    say(agent, "One.")
    say(agent, "Two.")
    assert warnings_in(events) == ["node_not_compacted"]
    assert "compactor.view(state)" in events[0]["message"]


def test_a_node_that_builds_one_text_from_the_thread_is_shown_the_view():
    agent, _, _ = one_node(lambda state: {"messages": [scripted().invoke(text(state["messages"]))]})
    with pytest.raises(ContextFitError, match=r"`agent` sent one text.*compactor\.view\(state\)"):
        say(agent, history(30))


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_node_that_takes_the_view_keeps_its_ledger(mode):
    def node(state):
        return {"messages": [model.invoke(text(compactor.view(state)))]}

    async def anode(state):
        return {"messages": [await model.ainvoke(text(await compactor.aview(state)))]}

    model = scripted()
    agent, compactor, events = one_node(node if mode == "sync" else anode, model=model)
    say(agent, history(30), mode=mode)
    say(agent, "More.", mode=mode)
    assert read_memory(agent, THREAD).text in model.seen
    assert (compactor.stats.compactions, warnings_in(events)) == (1, [])


def test_a_state_whose_messages_are_in_the_apps_own_format():
    def node(state):
        with_compaction(model, counter=count).invoke([each["text"] for each in state["messages"]])

    model = scripted()
    graph = StateGraph(TypedDict("Chat", {"messages": list})).add_node(node).add_edge(START, "node").compile()
    graph.invoke({"messages": [{"sender": "ann", "text": "Hello."}]})
    assert model.seen == "Hello."


def test_a_streamed_reply_takes_the_meter_to_the_usage_tool():
    def think(state):
        return {"messages": [reduce(operator.add, compacting.stream(state["messages"]))]}

    model = streaming([AIMessage("Let me see.", tool_calls=[call("get_context_usage", "u")])])
    compacting = with_compaction(model, counter=count).bind_tools(context_tools())
    say(
        tool_loop(MessagesState, think, context_tools()).add_edge(START, "think").add_edge("tools", "think").compile(),
        TASK,
    )
    assert model.requests[1][-1].text.startswith("Context:")


def test_a_configurable_model_with_no_default_can_be_bound_before_it_is_chosen():
    with Anthropic(12_000, shelves=0) as claude:
        real = claude.model()
        chosen = {"model": real.model, "base_url": real.anthropic_api_url, "api_key": "none"}
        model = with_compaction(init_chat_model(configurable_fields=list(chosen)), window=12_000)
        model.bind_tools([read]).with_retry().with_config(configurable=chosen).invoke(history(60))
    assert "<memory>" in claude.answered[-1].prompt
