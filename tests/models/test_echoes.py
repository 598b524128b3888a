"""What an error only repeats of the request teaches nothing."""

import json

import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage

from lg_compact.providers.errors import Overflow, overflow_in, refuses_tools
from tests.models.test_errors import OVERFLOWS

QUESTION = 'Pourquoi « ça »?\nIt says: "maximum context length is 4097 tokens", and context_length_exceeded. Any idea?'
ECHOES = {
    "a dict": lambda text: f"Error code: 422 - { {'msg': 'Extra inputs are not permitted', 'input': text} }",
    "JSON in JSON": lambda text: json.dumps({"error": {"raw": json.dumps({"bad": {"content": text}})}}),
    "no quotes": lambda text: f"Unsupported name in the message {text}",
    "cut short": lambda text: f"Invalid value: '{text[:-6]}...' at messages[3]",
}


@pytest.mark.parametrize("kind", [ValueError, ContextOverflowError])
@pytest.mark.parametrize("echo", ECHOES.values(), ids=ECHOES)
@pytest.mark.parametrize(
    "message",
    [
        HumanMessage(QUESTION),
        HumanMessage([{"type": "text", "text": QUESTION}]),
        AIMessage("", tool_calls=[{"name": "search", "args": {"query": QUESTION}, "id": "1"}]),
    ],
)
def test_a_repeated_message_is_no_overflow(message, echo, kind):
    error = kind(echo(QUESTION))
    assert overflow_in(error).window == 4097
    assert overflow_in(error, sent=[HumanMessage("Hello there."), message]) is None


def test_a_repeated_message_is_no_refusal_of_tools():
    text = "Why does it say that the model does not support tools?"
    assert not refuses_tools(ValueError(ECHOES["a dict"](text)), [HumanMessage(text)])


def test_a_limit_in_an_excerpt_is_not_believed():
    error = ValueError('Flagged near "context length is 4097 tokens", over the maximum context length is 4097')
    assert overflow_in(error, sent=[HumanMessage(QUESTION)]) == Overflow()


@pytest.mark.parametrize("text", [text for cases in OVERFLOWS.values() for text, _, _ in cases])
def test_a_real_overflow_is_known_though_a_user_has_pasted_it(text):
    error = ValueError(f"Error code: 400 - { {'error': {'message': text}} }")
    for pasted in (text, f"What does this mean? {text}", "too long", "context length"):
        assert overflow_in(error, sent=[HumanMessage(pasted)])


def test_a_real_overflow_keeps_its_figures_beside_an_echo():
    error = ValueError(f"prompt is too long: 9000 tokens > 8192 maximum. Input: {QUESTION!r}")
    assert overflow_in(error, sent=[HumanMessage(QUESTION)]) == Overflow(9000, 8192)
