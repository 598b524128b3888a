"""A view meets every rule of a chat template that its conversation meets, and so does a request for a summary.

The rules are what the real templates refuse or silently drop. Each is a test on messages in OpenAI's format.
"""

from functools import cache
from itertools import pairwise

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage, convert_to_openai_messages

from lg_compact.core.strategies import BY_NAME
from tests.support.agents import SYSTEM, TASK, call, compactor_for, page, rounds
from tests.support.model import scripted


def roles(messages):
    return [message["role"] for message in messages]


def alternate(turns):
    return turns == (["user", "assistant"] * len(turns))[: len(turns)]


def body(messages):
    return messages[1:] if messages[0]["role"] == "system" else messages


RULES = {
    "Qwen3, gpt-oss: content is never null": lambda ms: all(m["content"] is not None for m in ms),
    "Qwen3.5, SmolLM3, Mistral, DeepSeek, gpt-oss: no later system message": lambda ms: "system" not in roles(ms)[1:],
    "Qwen3.5, Llama 3: a user message": lambda ms: "user" in roles(ms),
    "Llama 3, gpt-oss: no parallel calls": lambda ms: all(len(m.get("tool_calls", ())) <= 1 for m in ms),
    "Llama 3: no text beside a call": lambda ms: not any(m["content"] and m.get("tool_calls") for m in ms),
    "Gemma 2: no system role, and strict alternation": lambda ms: alternate(roles(ms)),
    "Gemma 3: strict alternation after the system prompt": lambda ms: alternate(roles(body(ms))),
    "Mistral: alternation that skips tool turns": lambda ms: alternate(
        [m["role"] for m in body(ms) if m["role"] != "tool" and not m.get("tool_calls")]
    ),
    "Mistral: no user turn after a result": lambda ms: ("tool", "user") not in pairwise(roles(ms)),
    "Mistral: call ids of nine characters": lambda ms: all(len(m.get("tool_call_id", "123456789")) == 9 for m in ms),
    "gpt-oss: no result without its call": lambda ms: all(
        before["role"] == "tool" or before.get("tool_calls") for before, m in pairwise(ms) if m["role"] == "tool"
    ),
}


def calling(number, width=1, text=""):
    calls = [call("read", f"call{number:03}{n:02}", number=number) for n in range(width)]
    return [AIMessage(text, tool_calls=calls), *(ToolMessage(page(number), tool_call_id=c["id"]) for c in calls)]


def chat():
    return [m for n in range(8) for m in (HumanMessage(page(n)), AIMessage(page(n + 50, 100)))] + [HumanMessage(TASK)]


CONVERSATIONS = {
    "chat": chat(),
    "chat with a system prompt": [SystemMessage(SYSTEM), *chat()],
    "one long task": [SystemMessage(SYSTEM), HumanMessage(TASK), *(m for n in range(10) for m in calling(n))],
    "many tasks": [
        m
        for n in range(5)
        for m in (HumanMessage(f"Check shelf {n}."), *calling(n), *calling(n + 50), AIMessage("It is in order."))
    ],
    "parallel calls": [HumanMessage(TASK), *(m for n in range(5) for m in calling(n, 2, "Reading both."))],
    "interrupted": [HumanMessage(TASK), *rounds(5), HumanMessage("Skip shelf 7."), *rounds(5, first=8)],
}


def replay(messages, strategy):
    """For each model call, the conversation so far and every request that was sent in its place."""
    model = scripted(window=2048)
    compactor, _ = compactor_for(model, strategy=strategy, pins=["Never move a crate."], auto_recall=True)
    ledger, transcript = None, []
    for message in [*messages, AIMessage("Done.")]:
        if message.type == "ai" and transcript[-1].type != "ai":
            result = compactor.maybe_compact(transcript, ledger)
            ledger = result.ledger
            yield list(transcript), [*model.summary_requests, result.view]
            model.summary_requests.clear()
        transcript.append(message)
    assert result.usage.view_messages < len(messages) or result.view != messages


@cache
def calls(strategy):
    return [
        (name, convert_to_openai_messages(whole), convert_to_openai_messages(request))
        for name, messages in CONVERSATIONS.items()
        for whole, requests in replay(messages, strategy)
        for request in requests
    ]


@pytest.mark.parametrize("rule", RULES)
def test_a_compacted_view_meets_the_rule_wherever_its_conversation_does(rule):
    meets = RULES[rule]
    cases = [(strategy, *case) for strategy in BY_NAME for case in calls(strategy) if meets(case[1])]
    assert sum(len(request) < len(whole) for *_, whole, request in cases) > 10
    assert [(strategy, name, roles(request)) for strategy, name, _, request in cases if not meets(request)] == []
