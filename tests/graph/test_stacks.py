"""Any stack of an app's own steps runs as it does without us, and no model is sent what that app keeps from it.

Each seed draws a stack. The app is run twice, without us on large models and with us on small ones, and compared.
"""

import asyncio
import operator
import random
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.embeddings import Embeddings
from langchain_core.messages import AIMessage, HumanMessage, message_chunk_to_message
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from lg_compact import CompactionMiddleware, add_compaction, context_tools, with_compaction
from tests.support.agents import TASK, THREAD, call, page, reading, tool_loop
from tests.support.model import count, streaming, text

MARK = re.compile(r"(?:code|note|shelf)\d+")
STEPS = 10


@tool
def read(number: int, tokens: int = 300) -> str:
    """Read the record of one shelf."""
    return f"FACT door = code{number}\n{page(number, tokens)}"


@tool("recall")
def no_recall(query: str) -> str:
    """Stands where our tool does, so that the app without us makes the same calls."""
    return ""


@dataclass
class Recording(Embeddings):
    texts: list = field(default_factory=list)

    def embed_documents(self, texts):
        self.texts += texts
        return [[1.0, len(each) % 7] for each in texts]

    def embed_query(self, query):
        return self.embed_documents([query])[0]


@dataclass(frozen=True)
class Outgoing:
    model: str
    messages: list
    step: int


def redact(app, since, request):
    """From its step on, as when a guest takes over the thread."""
    if request.step < since:
        return [request]
    clean = [m.model_copy(update={"content": re.sub(r"code\d+", "[door]", m.text)}) for m in request.messages]
    return [replace(request, messages=clean)]


def filter_staff(app, since, request):
    return [replace(request, messages=[m for m in request.messages if m.name != "staff" or request.step < since])]


def route(app, since, request):
    return [replace(request, model="private") if request.step >= since else request]


def fall_back(app, since, request):
    """Its first choice is down at one step."""
    return [replace(request, model="down"), replace(request, model="spare")] if request.step == since else [request]


def remind(app, since, request):
    return [replace(request, messages=[*request.messages, HumanMessage(f"This is step {request.step}.")])]


def approve(app, since, request):
    if request.step == since:
        interrupt("Send this?")
    return [request]


def meter(app, since, request):
    return [request]


LAYERS = (redact, filter_staff, route, fall_back, remind, approve, meter)


class Layer(AgentMiddleware):
    """One step of the app, as middleware. It tries each request that its function gives, until one is answered."""

    def __init__(self, app, function, since):
        self.app, self.function, self.since = app, function, since

    @property
    def name(self):
        return self.function.__name__

    def choices(self, request):
        self.app.runs[self.name] += 1
        return self.function(self.app, self.since, request)

    def _requests(self, request):
        given = Outgoing(request.model.model_name, request.messages, steps_in(request.state["messages"]))
        return [request.override(model=self.app.models[c.model], messages=c.messages) for c in self.choices(given)]

    def wrap_model_call(self, request, handler):
        return first_answer(map(partial(partial, handler), self._requests(request)))

    async def awrap_model_call(self, request, handler):
        return await afirst_answer(map(partial(partial, handler), self._requests(request)))


def steps_in(messages):
    return sum(message.type == "ai" for message in messages)


def first_answer(attempts):
    for attempt in attempts:
        try:
            return attempt()
        except PermissionError as error:
            failure = error
    raise failure


async def afirst_answer(attempts):
    for attempt in attempts:
        try:
            return await attempt()
        except PermissionError as error:
            failure = error
    raise failure


class App:
    def __init__(self, seed, way, mode, *, compacts):
        draw = random.Random(seed)
        self.way, self.mode, self.compacts = way, mode, compacts
        self.runs, self.embeddings, self.sent = Counter(), Recording(), []
        functions = draw.sample(LAYERS, draw.randint(2, len(LAYERS)))
        self.layers = [Layer(self, function, draw.choice([0, draw.randrange(STEPS)])) for function in functions]
        self.place = draw.randint(0, len(self.layers))
        self.script = [reading(number, draw.choice([300, 500, 2500])) for number in range(STEPS)]
        for step in draw.sample(range(1, STEPS), 3):
            self.script[step] = AIMessage("", tool_calls=[call("recall", f"r{step}", query="door | margin")])
        self.settings = {"counter": count, "embeddings": self.embeddings}
        self.models = {name: self._model(name) for name in ("public", "private", "spare", "down")}
        self.tools = [read, *(context_tools(embeddings=self.embeddings) if compacts else [no_recall])]

    def _model(self, name):
        def answer(request):
            self.sent.append((name, len(self.script), text(request)))
            return PermissionError("down") if name == "down" else self.script.pop(0) if self.script else "Done."

        def summarize(request):
            self.sent.append((name, len(self.script), text(request)))
            return "Work went on. " + " ".join(dict.fromkeys(MARK.findall(text(request))))

        model = streaming([answer] * 99, 2600 if self.compacts else 10**6, model_name=name, summarize=summarize)
        return with_compaction(model, **self.settings) if self.compacts and self.way == "model" else model

    def _requests(self, layers, request):
        if not layers:
            yield request
            return
        for choice in layers[0].choices(request):
            yield from self._requests(layers[1:], choice)

    def _attempts(self, state, send):
        given = Outgoing("public", state["messages"], steps_in(state["messages"]))
        for request in self._requests(self.layers, given):
            yield partial(send, self.models[request.model].bind_tools(self.tools), request.messages)

    def _node(self):
        def send(model, messages):
            if self.mode == "sync":
                return model.invoke(messages)
            return message_chunk_to_message(reduce(operator.add, model.stream(messages)))

        async def asend(model, messages):
            if self.mode == "async":
                return await model.ainvoke(messages)
            return message_chunk_to_message(reduce(operator.add, [chunk async for chunk in model.astream(messages)]))

        def think(state):
            return {"messages": [first_answer(self._attempts(state, send))]}

        async def athink(state):
            return {"messages": [await afirst_answer(self._attempts(state, asend))]}

        return athink if self.mode.startswith("async") else think

    def _graph(self):
        if self.way == "middleware":
            ours = [CompactionMiddleware(**self.settings)] if self.compacts else []
            stack = [*self.layers[: self.place], *ours, *self.layers[self.place :]]
            tools = [read] if self.compacts else self.tools
            return create_agent(self.models["public"], tools, middleware=stack, checkpointer=InMemorySaver())
        if self.way == "subgraph":
            worker = create_agent(self.models["public"], self.tools, middleware=self.layers)
            graph = StateGraph(MessagesState).add_node("think", worker).add_edge(START, "think")
        else:
            graph = tool_loop(MessagesState, self._node(), self.tools)
            graph.add_edge(START, "think").add_edge("tools", "think")
        if self.compacts and self.way != "model":
            add_compaction(graph, before="think", **self.settings)
        return graph.compile(InMemorySaver())

    def run(self):
        """Run to the end, approving all that is asked. Returns the stored messages, but for `recall`'s pages."""
        graph = self._graph()
        given = {"messages": [HumanMessage(TASK), HumanMessage("Our margin is note7.", name="staff")]}
        options = {"stream_mode": "messages" if "stream" in self.mode else "updates"}

        async def drain():
            return [item async for item in graph.astream(given, THREAD, **options)]

        while given:
            asyncio.run(drain()) if self.mode.startswith("async") else list(graph.stream(given, THREAD, **options))
            state = graph.get_state(THREAD)
            given = Command(resume="yes") if state.interrupts else None
        return [(m.type, "" if m.name == "recall" else text([m])) for m in state.values["messages"]]

    def marks(self):
        """What each model was sent at each step."""
        return {(name, step, mark) for name, step, sent in self.sent for mark in MARK.findall(sent)}


MODES = ("sync", "async", "stream", "async stream")


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("way", ["middleware", "node", "subgraph", "model"])
def test_the_app_runs_as_before_and_keeps_from_each_model_what_it_kept(way, seed):
    plain, ours = (App(f"{way}{seed}", way, MODES[seed % 4], compacts=compacts) for compacts in (False, True))
    assert ours.run() == plain.run()
    assert ours.runs == plain.runs
    assert ours.marks() <= plain.marks()
    assert set(MARK.findall(" ".join(ours.embeddings.texts))) <= {mark for _, _, mark in plain.marks()}
    assert not any(model.log.refused for model in ours.models.values())
    assert any("<memory>" in sent for _, _, sent in ours.sent)
