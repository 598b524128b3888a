"""Kept messages keep their provider fields, and reasoning goes only where the provider allows."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from tests.support.agents import TASK, call, compactor_for, page
from tests.support.model import count, scripted

THOUGHT = "Let me think. " * 80
FORMS = {
    "ollama": {"content": "", "additional_kwargs": {"reasoning_content": THOUGHT}},
    "inline": {"content": f"<think>{THOUGHT}</think>Reading."},
    "anthropic": {"content": [{"type": "thinking", "thinking": THOUGHT, "signature": "SIG"}, "Reading."]},
    "openai": {
        "content": [
            {"type": "reasoning", "id": "rs_1", "reasoning": THOUGHT},
            {"type": "text", "text": "", "id": "msg_1"},
        ]
    },
    "google_genai": {
        "content": [{"type": "thinking", "thinking": THOUGHT, "signature": "SIG"}],
        "additional_kwargs": {"__gemini_function_call_thought_signatures__": {"a": "SIG"}},
    },
}


def thinking_loop(provider, rounds, tokens):
    messages = [HumanMessage(TASK)]
    for n in range(rounds):
        fields = {**FORMS[provider], "response_metadata": {"model_provider": provider}}
        messages += [
            AIMessage(tool_calls=[call("read", f"c{n}")], **fields),
            ToolMessage(page(n, tokens), tool_call_id=f"c{n}"),
        ]
    return messages


def with_reasoning(messages, tools=()):
    return count(messages, tools) + sum(
        len(THOUGHT) // 4 for m in messages if THOUGHT in repr(m) and THOUGHT not in m.text
    )


@pytest.mark.parametrize("provider", FORMS)
def test_kept_messages_keep_every_field(provider):
    messages = thinking_loop(provider, 20, 300)
    _, *kept = compactor_for(scripted(), counter=with_reasoning)[0].maybe_compact(messages).view
    assert 2 <= len(kept) < 20
    assert kept == messages[-len(kept) :]


@pytest.mark.parametrize("provider", FORMS)
def test_old_reasoning_goes_unless_the_provider_needs_it(provider):
    messages = thinking_loop(provider, 6, 20)
    compactor, _ = compactor_for(
        scripted(), counter=with_reasoning, strategy="rules_only", keep_messages=0, keep_tokens=0
    )
    view = compactor.maybe_compact(messages, force=True).view
    thinking = [THOUGHT in repr(message) for message in view[1::2]]
    assert thinking == ([True] * 6 if provider in ("openai", "google_genai") else [False] * 5 + [True])
    assert [message.tool_calls for message in view[1::2]] == [message.tool_calls for message in messages[1::2]]
