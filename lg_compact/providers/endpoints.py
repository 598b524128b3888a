"""Asks a hosted provider to count a request. The model's own code writes the request, and its own client sends it."""

import json
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from langchain_core.messages import BaseMessage

from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.providers.client_internals import (
    anthropic_client,
    as_converse,
    gemini_request,
    generate_without_callbacks,
    request_payload,
)
from lg_compact.providers.description import Description, Family

logger = logging.getLogger("lg_compact")

_TIMEOUT_SECONDS = 20  # enough to upload the largest request; a count that takes longer is not worth the wait
# The fields of a request that each endpoint takes. The others do not reach the prompt.
_ANTHROPIC_FIELDS = ("model", "messages", "system", "tools", "thinking", "betas", "context_management", "mcp_servers")
_OPENAI_FIELDS = ("model", "input", "instructions", "tools", "reasoning", "text")
_CONVERSE_FIELDS = ("messages", "system", "toolConfig", "additionalModelRequestFields")
_BEDROCK_REGION = re.compile(r"^(?:[a-z]{2}|us-gov|apac|global)\.")


def count_at_provider(
    description: Description, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema] = ()
) -> int | None:
    """Ask the provider to count the prompt. Returns `None` if it has no such endpoint, or that fails."""
    count = _COUNTERS.get(description.family)
    if count is None:
        return None
    try:
        arguments = description.model.bind_tools(tools).kwargs if tools else {}
        return count(description, list(messages), arguments) or None
    except Exception as error:  # a gateway, a region or a key may lack the endpoint; the count is optional
        logger.debug("%s did not count the request: %r", description.name, error)
        return None


def _select_fields(fields: Sequence[str], request: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the named fields that are set in a request."""
    return {key: request[key] for key in fields if request.get(key)}


def _count_at_anthropic(description: Description, messages: list[BaseMessage], arguments: dict[str, Any]) -> int | None:
    """Count a prompt with Anthropic's `count_tokens` endpoint."""
    model = description.model
    request = _select_fields(_ANTHROPIC_FIELDS, request_payload(model, messages, **arguments))
    client = anthropic_client(model).with_options(timeout=_TIMEOUT_SECONDS, max_retries=0)
    endpoint = client.beta.messages if "betas" in request else client.messages
    return int(endpoint.count_tokens(**request).input_tokens)


def _count_at_openai(description: Description, messages: list[BaseMessage], arguments: dict[str, Any]) -> int | None:
    """Count a prompt with the Responses API's `input_tokens` endpoint. Return None for Chat Completions."""
    # The whole view is counted, as it will be sent, and not just what follows a response that the server holds.
    model = description.model.model_copy(update={"use_previous_response_id": False})
    request = _select_fields(_OPENAI_FIELDS, request_payload(model, messages, **arguments))
    if "input" not in request:  # Chat Completions has no such endpoint
        return None
    client = model.root_client.with_options(timeout=_TIMEOUT_SECONDS, max_retries=0)
    return int(client.responses.input_tokens.count(**request).input_tokens)


def _count_at_gemini(description: Description, messages: list[BaseMessage], arguments: dict[str, Any]) -> int | None:
    """Count a prompt with Gemini's `count_tokens` endpoint."""
    model = description.model
    request = gemini_request(model, messages, **arguments)
    contents, system, tools = request["contents"], request["config"].system_instruction, request["config"].tools
    config: dict[str, Any] = {"http_options": {"timeout": _TIMEOUT_SECONDS * 1000, "retry_options": {"attempts": 1}}}
    if description.cloud == "vertex":
        config |= {"system_instruction": system, "tools": tools}
    else:  # here the client takes only contents, so the rest is counted as text
        texts = [part.text for part in system.parts] if system else []
        texts += [json.dumps(tool.model_dump(mode="json", exclude_none=True)) for tool in tools or ()]
        contents = [*({"role": "user", "parts": [{"text": text}]} for text in texts), *contents]
    return int(model.client.models.count_tokens(model=request["model"], contents=contents, config=config).total_tokens)


class _CapturedRequest(BaseException):
    """Carries a request out of LangChain's code, which logs and wraps any ordinary exception."""


class _BedrockInterceptor:
    """A fake client that captures the request. LangChain's Bedrock models have no method that only builds one."""

    def converse(self, **request: Any) -> NoReturn:
        """Raise `_CapturedRequest` with a Converse request, in the form that `CountTokens` takes."""
        raise _CapturedRequest({"converse": _select_fields(_CONVERSE_FIELDS, request)})

    def invoke_model(self, **request: Any) -> NoReturn:
        """Raise `_CapturedRequest` with an InvokeModel request, in the form that `CountTokens` takes."""
        raise _CapturedRequest({"invokeModel": {"body": request["body"]}})


def _count_at_bedrock(description: Description, messages: list[BaseMessage], arguments: dict[str, Any]) -> int | None:
    """Count a prompt with Bedrock's `CountTokens`, on the request that the model would have sent."""
    model = as_converse(description.model)
    capturing_model = model.model_copy(update={"client": _BedrockInterceptor(), "streaming": False})
    try:
        generate_without_callbacks(capturing_model, messages, **arguments)
    except _CapturedRequest as captured:
        # The endpoint knows models, not the inference profiles that route to them.
        model_id = _BEDROCK_REGION.sub("", description.base_name)
        return int(model.client.count_tokens(modelId=model_id, input=captured.args[0])["inputTokens"])
    return None


_COUNTERS: dict[Family, Callable[[Description, list[BaseMessage], dict[str, Any]], int | None]] = {
    "anthropic": _count_at_anthropic,
    "openai": _count_at_openai,
    "gemini": _count_at_gemini,
    "bedrock": _count_at_bedrock,
}
