"""A counting endpoint is sent what the model would be sent, through each real client."""

import base64
import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool

from lg_compact.providers.description import describe
from lg_compact.providers.endpoints import count_at_provider
from tests.support.agents import read
from tests.support.providers import Answer, Anthropic, Bedrock, BedrockInvoke, Gemini, Ollama, OpenAI, Responses

TOOLS = [convert_to_openai_tool(read)]
MESSAGES = [
    SystemMessage("Be brief."),
    HumanMessage("What is on shelf one?"),
    AIMessage("", tool_calls=[{"name": "read", "args": {"number": 1}, "id": "call_1"}]),
    ToolMessage("Tea and rope.", tool_call_id="call_1"),
]
ENDPOINTS = {
    Anthropic: "/v1/messages/count_tokens",
    Responses: "/v1/responses/input_tokens",
    Gemini: "/v1beta/models/gemini-3.5-flash:countTokens",
    Bedrock: "/model/anthropic.claude-sonnet-5-5/count-tokens",
    BedrockInvoke: "/model/anthropic.claude-sonnet-5-5/count-tokens",
}


def counting(provider):
    """Have the provider count every request as 321 tokens. Returns the bodies that it receives."""
    bodies = []

    def serve(path, body):
        bodies.append(body)
        return {"input_tokens": 321, "inputTokens": 321, "totalTokens": 321}

    provider.serve = serve
    return bodies


@pytest.mark.parametrize("kind", ENDPOINTS)
def test_the_whole_request_is_counted(start, kind):
    bodies = counting(provider := start(kind))
    assert count_at_provider(describe(provider.model()), MESSAGES, TOOLS) == 321
    assert provider.paths == [ENDPOINTS[kind]]
    sent = json.dumps(bodies[0])
    if kind is BedrockInvoke:
        sent = base64.b64decode(bodies[0]["input"]["invokeModel"]["body"]).decode()
    for part in ("Be brief.", "shelf one", "Tea and rope.", read.description):
        assert part in sent


@pytest.mark.parametrize("kind", ENDPOINTS)
def test_so_is_a_bare_one(start, kind):
    counting(provider := start(kind))
    assert count_at_provider(describe(provider.model()), [HumanMessage("Hi")]) == 321


def test_claudes_betas_and_thinking_are_counted_with_it(start):
    bodies = counting(provider := start(Anthropic))
    model = provider.model(betas=["context-management-2025-06-27"], context_management={"edits": []})
    assert count_at_provider(describe(model), MESSAGES) == 321
    assert bodies[0].keys() >= {"thinking", "context_management"}


@pytest.mark.parametrize("kind", ENDPOINTS)
@pytest.mark.parametrize("answer", [Answer(404, {}), Answer(429, {}), Answer(200, {})], ids=lambda each: each.status)
def test_an_endpoint_that_fails_is_asked_once_and_gives_nothing(start, kind, answer):
    provider = start(kind, serve=lambda path, body: answer)
    assert count_at_provider(describe(provider.model(max_retries=3)), MESSAGES, TOOLS) is None
    assert len(provider.paths) == 1


@pytest.mark.parametrize("kind", [OpenAI, Ollama])
def test_a_provider_without_one_is_not_asked(start, kind):
    provider = start(kind)
    assert count_at_provider(describe(provider.model()), MESSAGES, TOOLS) is None
    assert not provider.paths
