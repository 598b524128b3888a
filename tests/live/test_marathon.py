"""Real models on real servers, with no settings."""

from itertools import count

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import tool
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from lg_compact import CompactionMiddleware, CompactionState
from tests.live.servers import llama_server
from tests.support.agents import THREAD, of_type, streamed, warnings_in

CITIES = ("Oslo", "Lima", "Cairo", "Perth", "Quito", "Hanoi", "Dakar", "Turin", "Osaka", "Accra", "Porto", "Delhi")


class Calls(BaseCallbackHandler):
    """What the server said of each request."""

    def __init__(self):
        self.prompt_tokens, self.errors = [], []

    def on_llm_end(self, response, tags=(), **kwargs):
        if "nostream" not in tags:
            self.prompt_tokens.append(response.generations[0][0].message.usage_metadata["input_tokens"])

    def on_llm_error(self, error, **kwargs):
        self.errors.append(error)


def forecast(city):
    return "\n".join(
        f"Day {day} in {city}: {len(city) + 3 * day} degrees, wind {7 * day % 23} km/h." for day in range(1, 13)
    )


@tool
def get_weather(city: str) -> str:
    """Get the weather forecast for a city."""
    return forecast(city)


def talk(model, tools, question, windows):
    """Ask about one city after another, until the transcript is so many times the window."""
    agent = create_agent(
        model,
        tools,
        system_prompt="You are a weather assistant. Answer in one sentence.",
        middleware=[CompactionMiddleware()],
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


def test_real_tool_calls_and_real_summaries_for_three_windows():
    with llama_server("360M", window=1536, threads=1) as url:
        model = ChatOpenAI(model="smol360M", base_url=url, api_key="none", temperature=0, max_tokens=96)
        messages, events, calls = talk(model, [get_weather], lambda city: f"Call get_weather for {city}.", windows=3)
    finished = of_type(events, "finished")
    print(finished, warnings_in(events), [m.name for m in messages if m.type == "tool"])
    assert sum(message.type == "tool" and message.name == "get_weather" for message in messages) >= 8
    assert sum(event["chunks"] - event["digests"] for event in finished) >= 2
    assert [meter["tokens"] for meter in of_type(events, "usage")] == calls.prompt_tokens


@pytest.mark.parametrize(("server", "most_over"), [("llama", 1), ("ollama", 1.02)])
def test_a_chat_of_twice_the_window_is_neither_cut_nor_refused(server, most_over, request):
    url = request.getfixturevalue(f"{server}_url")
    if server == "llama":
        model = ChatOpenAI(model="smol135M", base_url=url, api_key="none", temperature=0, max_tokens=24)
    else:
        model = ChatOllama(model="smol135M", base_url=url, temperature=0, num_predict=24)
    _, events, calls = talk(model, [], lambda city: f"{forecast(city)}\n{forecast(city[::-1])}\nIs it warm?", windows=2)
    meters = of_type(events, "usage")
    assert of_type(events, "finished")
    assert {meter["window"] for meter in meters} == {2048}
    for meter, reported in zip(meters, calls.prompt_tokens, strict=True):
        assert reported <= meter["tokens"] <= most_over * reported
