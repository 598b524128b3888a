"""What each provider's error means."""

import httpx
import pytest
from langchain_core.exceptions import ContextOverflowError

from lg_compact.models.errors import Overflow, is_dropped_connection, is_transient, overflow_in, refuses_tools

# Each wording with the size of the prompt and the window, where it states them.
OVERFLOWS = {
    "OpenAI": [
        ("maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens", 9000, 8192),
        ("Input tokens exceed the configured limit of 272,000 tokens", None, 272_000),
        ("Your input exceeds the context window of this model", None, None),
    ],
    "Anthropic": [
        ("prompt is too long: 9000 tokens > 8192 maximum", 9000, 8192),
        ("input length and `max_tokens` exceed context limit: 8000 + 1000 > 8192", 8000, 8192),
        ("413 {'type': 'request_too_large'}", None, None),
    ],
    "Gemini": [("The input token count (9000) exceeds the maximum number of tokens allowed (8192)", 9000, 8192)],
    "Bedrock": [("Input is too long for requested model", None, None)],
    "vLLM": [
        ("maximum context length is 8192 tokens. However, you requested 9500 tokens", None, 8192),
        (
            "maximum context length is 8192 tokens. However, you requested 9500 tokens "
            "(9000 in the messages, 500 in the completion)",
            9000,
            8192,
        ),
        ("maximum context length is 8192 tokens and your prompt contains at least 8193 input tokens", None, 8192),
        ("your prompt contains at least 8193 input tokens", None, None),
    ],
    "llama.cpp": [("request (9000 tokens) exceeds the available context size (8192 tokens)", 9000, 8192)],
    "LM Studio": [
        ("the model is loaded with context length of only 8192 tokens", None, 8192),
        ("Cannot truncate prompt with n_keep (9000) >= n_ctx (8192)", None, 8192),
        ("Context size has been exceeded.", None, None),
    ],
    "Ollama": [
        ("the input length exceeds the context length", None, None),
        ("prompt too long; exceeded max context length by 808 tokens", None, None),
    ],
    "Mistral": [
        (
            "Prompt contains 9000 tokens and 0 draft tokens, too large for model with 8192 maximum context length",
            9000,
            8192,
        )
    ],
    "OpenRouter": [
        ("This endpoint's maximum context length is 8192 tokens. However, you requested about 9500", None, 8192)
    ],
    "xAI": [("This model's maximum prompt length is 8192 but the request contains 9000 tokens.", 9000, 8192)],
}


def error_of(text, cause=None, **attributes):
    error = RuntimeError(text)
    error.__cause__ = cause
    vars(error).update(attributes)
    return error


@pytest.mark.parametrize(
    ("text", "prompt", "window"),
    [pytest.param(*case, id=provider) for provider, cases in OVERFLOWS.items() for case in cases],
)
def test_an_overflow_is_read_from_the_message_the_body_or_a_cause(text, prompt, window):
    for error in (error_of(text), error_of("400", body={"error": text}), error_of("failed", error_of(text))):
        assert overflow_in(error) == Overflow(prompt, window)
    assert not is_transient(error_of(text, status_code=500))


def test_an_overflow_is_known_by_its_code_or_its_class():
    assert overflow_in(error_of("Please reduce the length", code="context_length_exceeded")) == Overflow()
    assert overflow_in(ContextOverflowError("no room")) == Overflow()


@pytest.mark.parametrize(
    "error",
    [
        error_of("Too many tokens, please wait before trying again."),
        error_of("Request too large for model on tokens per minute (TPM): Limit 6000", status_code=413),
        error_of("Request too large for gpt-4o on tokens per min (TPM): Limit 30000", status_code=429),
        error_of("request_too_large", code="rate_limit_exceeded"),
        error_of("input is too long", response={"ResponseMetadata": {"HTTPStatusCode": 429}}),
    ],
    ids=str,
)
def test_a_rate_limit_is_never_an_overflow(error):
    assert overflow_in(error) is None
    assert is_transient(error)


@pytest.mark.parametrize(
    "text", ["Invalid API key", "max_tokens: 100000 > 64000, which is the maximum allowed", "string too long"]
)
def test_other_refusals_are_neither_overflows_nor_worth_a_retry(text):
    error = error_of(text, status_code=400)
    assert (overflow_in(error), is_transient(error), refuses_tools(error)) == (None, False, False)


def test_a_failure_while_an_overflow_is_handled_is_its_own():
    error = error_of("Invalid API key")
    error.__context__ = ContextOverflowError("prompt is too long")
    assert overflow_in(error) is None


@pytest.mark.parametrize(
    ("cause", "dropped"),
    [
        (httpx.RemoteProtocolError("Server disconnected"), True),
        (httpx.ReadError(""), True),
        (ConnectionResetError(), True),
        (httpx.ConnectError("refused"), False),
        (httpx.ReadTimeout("slow"), False),
    ],
    ids=repr,
)
def test_only_a_server_that_hung_up_counts_as_a_dropped_connection(cause, dropped):
    assert is_dropped_connection(error_of("Connection error.", cause)) is dropped
    assert is_transient(error_of("Connection error.", cause))


@pytest.mark.parametrize(
    "text",
    [
        "library/gemma2:latest does not support tools",
        "tools param requires --jinja flag",
        '"auto" tool choice requires --enable-auto-tool-choice',
        "No endpoints found that support tool use",
        "This model doesn't support tool use.",
    ],
)
def test_a_refusal_of_tools(text):
    assert refuses_tools(error_of(text))
    assert not is_transient(error_of(text, status_code=500))
