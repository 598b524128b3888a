import re
from functools import partial

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from lg_compact import CompactionMiddleware, SettingsError, context_tools
from tests.support.agents import (
    SETTINGS,
    TASK,
    WAYS,
    call,
    compactor_for,
    fact,
    history,
    page,
    prebuilt,
    read,
    reading,
    say,
    streamed,
    warnings_in,
    with_middleware,
)
from tests.support.model import scripted, text


def asking(name="recall", **arguments):
    return AIMessage("", tool_calls=[call(name, f"ask{hash(str(arguments))}", **arguments)])


def forgetful(script):
    return scripted(script, summarize=lambda messages: "Shelves were read.")


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("way", WAYS)
def test_recall_finds_what_the_summary_dropped(way, mode):
    model = forgetful([asking(query="shelf3 lot")])
    say(way(model), history(40), mode=mode)
    assert fact(3) not in text(model.requests[0])
    assert fact(3) in model.requests[1][-1].content


def test_the_ref_of_a_summary_leads_to_its_originals():
    model = forgetful([lambda request: asking(ref=re.search(r'<record ref="(.*?)"', text(request))[1])])
    say(with_middleware(model), history(40))
    assert page(0) in model.requests[1][-1].content


def test_following_the_notices_reads_a_cut_result_to_its_end():
    def read_on(request):
        onward = re.findall(r"""ref=['"](m\w+)['"], offset=(\d+)""", request[-1].content)
        pages.append(request[-1].content)
        return asking(ref=onward[-1][0], offset=int(onward[-1][1])) if onward else "Done."

    pages = []
    say(with_middleware(scripted([reading(1, tokens=3000), *[read_on] * 30])), TASK)
    assert all("characters cut" not in later for later in pages[1:])
    assert {line for line in page(1, 3000).splitlines() if line not in "\n".join(pages[:1] + pages[1:])} == set()


@pytest.mark.parametrize("way", WAYS)
def test_the_model_can_ask_for_its_usage(way):
    model = scripted([asking("get_context_usage")])
    meter = streamed(way(model), TASK, "custom")[0]
    assert f"Prompt: {meter['tokens']} of 4,096 tokens" in model.requests[1][-1].content


@pytest.mark.parametrize(
    "arguments", [{}, {"ref": None, "offset": "x", "q": 1}, {"query": 7, "offset": -5}, {"ref": "m0"}]
)
def test_odd_arguments_get_an_answer(arguments):
    model = scripted([asking(**arguments)])
    say(with_middleware(model), TASK)
    assert model.requests[1][-1].status == "success"


@pytest.mark.parametrize("way", [with_middleware, prebuilt])
def test_the_tools_can_be_renamed_or_left_out(way):
    model = scripted([reading(1, tokens=3000)])
    say(way(model, recall_tool="look_back", usage_tool=None), TASK)
    assert sorted(model.log.tools[0]) == ["look_back", "read"]
    assert "look_back(ref=" in model.seen


def test_without_the_tool_no_ref_tells_the_model_to_call_it():
    compactor, _ = compactor_for(scripted())
    messages = [*history(30), reading(99), ToolMessage(page(99, 6000), tool_call_id="call99")]
    seen = text(compactor.maybe_compact(messages).view)
    assert "recall" not in seen
    assert fact(99) in compactor.recall(messages, ref=re.search(r"cut; ref (m\w+)", seen)[1])
    assert "recall(ref=" in text(compactor_for(scripted(), tools=context_tools())[0].maybe_compact(messages).view)


@tool("recall")
def recall_product(product: str) -> str:
    """Recall a faulty product."""
    return f"{product} is recalled."


def from_a_middleware(model, tools, ours_is_first):
    """An agent whose tools another middleware supplies."""
    supplier = AgentMiddleware()
    supplier.tools = tools
    ours = CompactionMiddleware(**SETTINGS)
    return create_agent(model, middleware=[ours, supplier] if ours_is_first else [supplier, ours])


FROM_A_MIDDLEWARE = [partial(from_a_middleware, ours_is_first=first) for first in (True, False)]


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("way", [with_middleware, prebuilt, *FROM_A_MIDDLEWARE])
def test_an_apps_own_recall_keeps_its_name_and_ours_takes_another(way, mode):
    theirs = AIMessage("", tool_calls=[call("recall", "theirs", product="Kettle")])
    model = scripted([theirs, asking("context_recall", query="shelf3")], summarize=lambda _: "Shelves were read.")
    transcript = say(way(model, tools=[read, recall_product]), history(30), mode=mode)
    assert transcript[-4].content == "Kettle is recalled."
    assert fact(3) in model.requests[-1][-1].content
    assert sorted(model.log.tools[-1]) == ["context_recall", "get_context_usage", "read", "recall"]
    assert "Call context_recall with" in model.seen


def test_a_list_of_tools_with_two_of_one_name_is_an_error():
    with pytest.raises(SettingsError, match=r"already named `recall`.*recall_tool="):
        compactor_for(scripted(), tools=[recall_product, *context_tools()])


@pytest.mark.parametrize("way", [with_middleware, prebuilt])
@pytest.mark.parametrize("known", [True, False])
def test_a_model_without_tool_support_runs_without_ours_after_one_notice(way, known):
    model = scripted(
        [] if known else [ValueError("smol does not support tools (status code: 400)")],
        profile={"max_input_tokens": 4096, "tool_calling": not known},
    )
    agent = way(model, tools=[], checkpointer=InMemorySaver())
    events = streamed(agent, history(30), "custom") + streamed(agent, "Again.", "custom")
    assert warnings_in(events) == ["no_tool_support"]
    assert model.log.tools[-2:] == [[], []]
    assert "recall" not in model.seen


def test_auto_recall_attaches_passages_to_the_turn_and_leaves_them_there():
    model = forgetful([])
    agent = with_middleware(model, checkpointer=InMemorySaver(), auto_recall=True, trigger=1)
    say(agent, history(40))
    transcript = say(agent, question := "Which lot is on shelf3?")
    asked = model.requests[-1][-1].content
    assert fact(3) in asked
    assert asked.endswith(question)
    assert transcript[-2] == HumanMessage(question, id=transcript[-2].id)
    say(agent, "Thanks.")
    assert model.seen.startswith(text(model.requests[-2]))
