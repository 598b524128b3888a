"""Real models on real servers, which tell the window and the count."""

from itertools import count
from typing import Literal

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import tool
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from lg_compact import CompactionMiddleware, CompactionState
from tests.live.servers import TERSE, TOOL_TEMPLATE, llama_server, ollama_server
from tests.support.agents import THREAD, of_type, streamed, warnings_in

CITIES = ("Oslo", "Lima", "Cairo", "Perth", "Quito", "Hanoi", "Dakar", "Turin", "Osaka", "Accra", "Porto", "Delhi")
# Bans `response`, `record`, `memory` and `said`, or SmolLM2 writes such an element in place of its `<tool_call>`.
NO_OTHER_TAGS = [part for token in (7639, 12757, 18210, 42417) for part in ("--logit-bias", f"{token}-100")]
# It also imitates a result that stands in a tag like that of a call.
PLAIN_RESULTS = ("--chat-template", TOOL_TEMPLATE.replace(r"<tool_response>\n", "").replace(r"\n</tool_response>", ""))
# Left to itself, it repeats a summary's first lines until it is cut off, at three tokens a second.
ONE_LINE = ("--grammar", r"root ::= [A-Z] [^\n]{20,80}")  # for requests without tools


class Calls(BaseCallbackHandler):
    """What the server said of each request."""

    def __init__(self):
        self.prompt_tokens, self.errors = [], []

    def on_llm_end(self, response, tags=(), **kwargs):
        if "nostream" not in tags:
            self.prompt_tokens.append(response.generations[0][0].message.usage_metadata["input_tokens"])

    def on_llm_error(self, error, **kwargs):
        self.errors.append(error)


def guide(city):
    """Prose, because so small a model copies a table for ever when it is asked to summarize one."""
    return (
        f"{city} lies on a wide river, and its old town climbs the hill behind the harbour. Visitors like the covered "
        "market, where traders sell fruit, cloth and copper pots from early morning until the middle of the afternoon. "
        f"The museum of {city} shows maps, boats and the tools of the people who first settled there, and entry is "
        "free on the first day of each month. Trams cross the centre, but most people walk, since the streets are "
        "narrow and the distances are short. Spring is mild and dry, summer is hot, and autumn brings fog and rain "
        "from the sea. The best view is from the bell tower, which has a steep wooden stair and closes at dusk. In "
        "the evening, families gather in the main square to eat grilled fish and listen to the street musicians. "
        f"A day trip from {city} leads to a lake in the mountains, where there are marked paths, a small inn and "
        "rowing boats for hire. The railway station stands outside the walls, and a bus runs from there to the "
        "airport twice an hour. Hotels are cheapest in winter, when some of the smaller restaurants close. The "
        "university is known for its library and its botanical garden, and both are open to the public. Travellers "
        "should carry coins, because many of the stalls and ferries take no cards."
    )


@tool(return_direct=True)
def get_guide(city: Literal[CITIES]) -> str:
    """Get the travel guide for a city."""
    return f"{guide(city)}\n\n{guide('The next town')}"


@wrap_model_call
def must_call_a_tool(request, handler):
    """Left to choose, so small a model soon imitates a call in plain text."""
    return handler(request.override(tool_choice="required"))


def talk(model, tools, question, windows, **settings):
    """Ask about one city after another, until the transcript is so many times the window."""
    agent = create_agent(
        model,
        tools,
        system_prompt="You are a travel assistant.",
        middleware=[CompactionMiddleware(stream_events=True, **settings), *([must_call_a_tool] if tools else [])],
        state_schema=CompactionState,
        checkpointer=InMemorySaver(),
    )
    calls, events = Calls(), []
    for turn in count():
        assert turn < 40
        events += streamed(agent, question(CITIES[turn % len(CITIES)]), "custom", {**THREAD, "callbacks": [calls]})
        meter = of_type(events, "usage")[-1]
        if meter["transcript_tokens"] >= windows * meter["window"]:
            break
    assert not calls.errors
    assert "overflow" not in warnings_in(events)
    return agent.get_state(THREAD).values["messages"], events, calls


@pytest.mark.timeout(1500)  # about ten minutes on one slow core
def test_real_tool_calls_and_real_summaries_for_three_windows():
    with llama_server("360M", window=1536, options=[*TERSE, *NO_OTHER_TAGS, *PLAIN_RESULTS, *ONE_LINE]) as url:
        model = ChatOpenAI(model="smol360M", base_url=url, api_key="none", temperature=0, max_tokens=64)
        # With a cap that is set, old results are summarized and not shortened, and summaries are what this is about.
        question = "Call get_guide for {}.".format
        messages, events, calls = talk(model, [get_guide], question, windows=3, max_tool_result_tokens=260)
    finished = of_type(events, "finished")
    assert sum(message.type == "tool" and message.name == "get_guide" for message in messages) >= 6
    assert sum(event["chunks"] - event["digests"] for event in finished) >= 2
    assert [meter["tokens"] for meter in of_type(events, "usage")] == calls.prompt_tokens


def test_a_chat_of_twice_the_window_is_neither_cut_nor_refused():
    with ollama_server(window=1024) as url:
        model = ChatOllama(model="smol135M", base_url=url, temperature=0, num_predict=24, repeat_penalty=1.5)
        _, events, calls = talk(model, [], lambda city: f"{guide(city)}\nIs it worth a visit?", windows=2)
    meters = of_type(events, "usage")
    assert of_type(events, "finished")
    assert {meter["window"] for meter in meters} == {1024}
    for meter, reported in zip(meters, calls.prompt_tokens, strict=True):
        assert reported <= meter["tokens"] <= 1.02 * reported
