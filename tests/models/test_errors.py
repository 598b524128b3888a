"""What each provider's error means."""

import httpx
import pytest
from langchain_core.exceptions import ContextOverflowError

from lg_compact.providers.errors import (
    Overflow,
    is_dropped_connection,
    is_refused_content,
    is_transient,
    overflow_in,
    refuses_tools,
)
from tests.support.providers import HOSTED, Answer

# Each wording with the size of the prompt and the window, where it states them.
OVERFLOWS = {
    "OpenAI": [
        ("maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens", 9000, 8192),
        ("Your input exceeds the context window of this model", None, None),
    ],
    "Anthropic": [
        ("prompt is too long: 9000 tokens > 8192 maximum", 9000, 8192),
        ("input length and `max_tokens` exceed context limit: 8000 + 1000 > 8192", 8000, 8192),
    ],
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
        ("Input length (9000) exceeds model's maximum context length (8192).", 9000, 8192),
        ("max_tokens must be at least 1, got -808.", None, None),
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
    "SGLang": [
        ("Input length (9000 tokens) exceeds the maximum allowed length (8192 tokens).", 9000, 8192),
        ("The input (9000 tokens) is longer than the model's context length (8192 tokens).", 9000, 8192),
        ("maximum context length of 8192 tokens. You requested 9500: 9000 tokens from the input messages", 9000, 8192),
    ],
    "TGI": [("`inputs` tokens + `max_new_tokens` must be <= 8192. Given: 9000 `inputs` tokens and 20", 9000, 8192)],
    "Kimi": [("Your request exceeded model token limit: 8192 (requested: 9500)", None, 8192)],
    "Cerebras": [("Please reduce the length of the messages. Current length is 9500 while limit is 8192", None, 8192)],
    "Cloudflare": [
        ("input and maximum output tokens (9500) exceeded this model context window limit (8192)", None, 8192)
    ],
    "Z.ai": [("tokens in request more than max tokens allowed", None, None), ("Prompt 超长", None, None)],
    "unlisted": [
        ("Prompt has 9,000 tokens, but the configured context size is 8,192 tokens", 9000, 8192),
        ("total tokens exceeds the model's max of 8192", None, None),
        ("model_context_window_exceeded", None, None),
        ("context window exceeds limit", None, None),
        ("tokens to keep from the initial prompt is greater than the context length", None, None),
        ("The conversation is larger than the 8k tokens that this deployment takes", None, None),
        ("Sequence length 9000 is over the supported maximum", None, None),
    ],
}
INPUT_LIMITS = [
    ("Input tokens exceed the configured limit of 8,192 tokens", None),
    ("The input token count (9000) exceeds the maximum number of tokens allowed (8192)", 9000),
    ("the input token count is 9000 but model only supports up to 8192.", 9000),
    ("Range of input length should be [1, 8192]", None),
    ("Input length 9000 exceeds the maximum allowed input length of 8192 tokens", 9000),
    ("prompt token count of 9000 exceeds the limit of 8192", 9000),
]
TOO_MANY_MEDIA = [
    ("image dimensions exceed max allowed size for many-image requests: 2000 pixels", "image", 20),
    ("You can't include more than 5 documents in a request.", "document", 5),
    ("A maximum of 100 PDF pages may be provided.", "page", 100),
    ("Too much media: 40 document pages + 61 images > 100", None, 100),
    ("too many images and documents: 27 + 0 > 20", "image", 20),
    ("Too many images in request: 51, maximum allowed: 50.", "image", 50),
    ("Exceeded maximum number of images (50) allowed in the request.", "image", 50),
    ("At most 0 image(s) may be provided in one prompt.", "image", 0),
    ("Total number of images exceeds the maximum allowed of 8.", "image", 8),
    ("The document contains 1200 pages which exceeds the supported page limit of 1000.", "page", 1000),
    ("request contains 52 images, exceeding the maximum of 50 allowed per request", "image", 50),
    ("Image count 5 exceeds limit 4 per request.", "image", 4),
    ("too many images; at most 16 are allowed", "image", 16),
    ("Exceeded limit on max data-uri per request: 250", None, 250),
    ("Total image size is 51.2MB, which exceeds the maximum allowed of 50.0MB", "image", None),
]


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
    assert not is_transient(error_of(text, status_code=502))


def test_an_overflow_is_known_by_its_code_or_its_class():
    assert overflow_in(error_of("Please reduce the length", code="context_length_exceeded")) == Overflow()
    assert overflow_in(ContextOverflowError("no room")) == Overflow()


@pytest.mark.parametrize(
    "error",
    [
        error_of("Too many tokens, please wait before trying again."),
        error_of("Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000, Requested 4000"),
        error_of("Request too large on tokens per day (TPD): Limit 6000, Requested 9000", status_code=413),
        error_of("Request too large on tokens per min (TPM): Limit 0, Requested 9000", status_code=429),
        error_of("Request too large on output tokens per minute (OTPM): Limit 1000, Requested 4096"),
        error_of("You exceeded your current quota", status_code=429, code="insufficient_quota"),
        error_of("request_too_large", code="rate_limit_exceeded"),
        error_of("input is too long", response={"ResponseMetadata": {"HTTPStatusCode": 429}}),
    ],
    ids=str,
)
def test_a_limit_that_a_smaller_prompt_would_not_meet_is_no_overflow(error):
    assert overflow_in(error) is None
    assert is_transient(error)


@pytest.mark.parametrize(
    "text",
    [
        "Invalid API key",
        "max_tokens must be at least 1, got -1",
        "max_tokens: 100000 > 64000, which is the maximum allowed",
        "Invalid request: max_tokens is greater than the 4096 tokens that this model writes",
        "Invalid 'tools[0].name': string too long. Expected a string with maximum length 64",
        "Invalid 'tools': array too long. Expected an array with maximum length 128",
        "Monthly token limit exceeded",
        "A maximum of 4 blocks with cache_control may be provided.",
        "Could not process image",
        "context deadline exceeded",
        "Timeout: the request exceeded 60 seconds before its first token",
    ],
)
def test_other_refusals_are_neither_overflows_nor_worth_a_retry(text):
    error = error_of(text, status_code=400)
    assert (overflow_in(error), is_transient(error), refuses_tools(error)) == (None, False, False)
    assert not is_refused_content(error)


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


@pytest.mark.parametrize(("text", "prompt"), INPUT_LIMITS)
def test_a_limit_on_the_input_alone(text, prompt):
    assert overflow_in(error_of(text)) == Overflow(prompt, 8192, input_only=True)


@pytest.mark.parametrize(
    ("text", "status", "input_only"),
    [
        ("Request too large for m on tokens per minute (TPM): Limit 6000, Requested 9000", 413, False),
        ("Request too large for m on tokens per min (TPM): Limit 6000, Requested 6001.", 429, False),
        ("Rate limit reached on input tokens per minute (ITPM): Limit 6000, Used 0, Requested 9000", 429, True),
    ],
)
def test_one_request_above_a_minutes_allowance(text, status, input_only):
    error = error_of(text, status_code=status, code="rate_limit_exceeded")
    assert overflow_in(error) == Overflow(window=6000, kind="allowance", input_only=input_only)
    assert not is_transient(error)


def test_spent_credit_is_no_overflow():
    assert overflow_in(error_of("Prompt tokens limit exceeded: 9000 > 8192", status_code=402)) is None


@pytest.mark.parametrize("kind", HOSTED)
def test_a_proxys_plain_413_is_about_bytes_through_every_client(start, kind):
    page = Answer(413, "<html><h1>413</h1></html>", {"Content-Type": "text/html"})
    with pytest.raises(Exception, match=r"413") as raised:
        start(kind, faults=[page]).model().invoke("Hi")
    assert overflow_in(raised.value) == Overflow(kind="bytes")


def test_bytes_are_never_taken_for_tokens():
    for stated in (
        "Request payload size exceeds the limit: 20971520 bytes.",
        "Exceeded limit on max bytes to request body : 20971520",
        "total message size 30000000 exceeds limit 20971520",
    ):
        assert overflow_in(error_of(stated)) == Overflow(kind="bytes", most=20_971_520)
    assert overflow_in(ContextOverflowError("{'type': 'request_too_large'}")) == Overflow(kind="bytes")
    assert overflow_in(error_of("prompt is too long", status_code=413)) == Overflow()


@pytest.mark.parametrize(("text", "medium", "most"), TOO_MANY_MEDIA)
def test_too_many_media(text, medium, most):
    assert overflow_in(error_of(text)) == Overflow(kind="media", medium=medium, most=most)


@pytest.mark.parametrize(
    ("text", "medium"),
    [
        (
            "messages.0.content.1.image.source.base64: image exceeds 5 MB maximum: 5316852 bytes > 5242880 bytes",
            "image",
        ),
        ("At least one of the image dimensions exceed max allowed size: 8000 pixels", "image"),
        ("The maximum document size is 4.5 MB. Reduce the size of your document", "document"),
    ],
)
def test_one_medium_that_is_too_large(text, medium):
    assert overflow_in(error_of(text)) == Overflow(kind="media", medium=medium, oversize=True)


@pytest.mark.parametrize(
    "error",
    [
        error_of("The response was filtered", code="content_filter"),
        error_of("Invalid prompt: your prompt was flagged as potentially violating our usage policy."),
        error_of("Output blocked by content filtering policy", status_code=500),
        error_of("400", body={"code": "data_inspection_failed"}),
        error_of("failed", type("ModelRefusalError", (Exception,), {})()),
    ],
    ids=str,
)
def test_a_request_refused_for_what_it_says(error):
    assert is_refused_content(error)
    assert (overflow_in(error), is_transient(error)) == (None, False)
