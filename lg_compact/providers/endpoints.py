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
    generate_unseen,
    request_payload,
)
from lg_compact.providers.description import Description, Family

logger = logging.getLogger("lg_compact")

_SECONDS = 20  # enough to upload the largest request; a count that takes longer is not worth the wait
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
    except Exception as error:  # a gateway, a region or a key may lack the endpoint, and the request itself can tell
        logger.debug("%s did not count the request: %r", description.name, error)
        return None


def _only(fields: Sequence[str], request: Mapping[str, Any]) -> dict[str, Any]:
    return {key: request[key] for key in fields if request.get(key)}


def _anthropic(description: Description, messages: list[BaseMessage], arguments: dict[str, Any]) -> int | None:
    model = description.model
    request = _only(_ANTHROPIC_FIELDS, request_payload(model, messages, **arguments))
    client = anthropic_client(model).with_options(timeout=_SECONDS, max_retries=0)
    endpoint = client.beta.messages if "betas" in request else client.messages
    return int(endpoint.count_tokens(**request).input_tokens)


def _openai(description: Description, messages: list[BaseMessage], arguments: dict[str, Any]) -> int | None:
    # The whole view is counted, as it will be sent, and not just what follows a response that the server holds.
    model = description.model.model_copy(update={"use_previous_response_id": False})
    request = _only(_OPENAI_FIELDS, request_payload(model, messages, **arguments))
    if "input" not in request:  # Chat Completions has no such endpoint
        return None
    client = model.root_client.with_options(timeout=_SECONDS, max_retries=0)
    return int(client.responses.input_tokens.count(**request).input_tokens)


def _gemini(description: Description, messages: list[BaseMessage], arguments: dict[str, Any]) -> int | None:
    model = description.model
    request = gemini_request(model, messages, **arguments)
    contents, system, tools = request["contents"], request["config"].system_instruction, request["config"].tools
    config: dict[str, Any] = {"http_options": {"timeout": _SECONDS * 1000, "retry_options": {"attempts": 1}}}
    if description.cloud == "vertex":
        config |= {"system_instruction": system, "tools": tools}
    else:  # here the client takes only contents, so the rest is counted as text
        texts = [part.text for part in system.parts] if system else []
        texts += [json.dumps(tool.model_dump(mode="json", exclude_none=True)) for tool in tools or ()]
        contents = [*({"role": "user", "parts": [{"text": text}]} for text in texts), *contents]
    return int(model.client.models.count_tokens(model=request["model"], contents=contents, config=config).total_tokens)


class _Written(BaseException):
    """Carries a request out of LangChain's code, which logs and wraps any ordinary exception."""


class _BedrockInterceptor:
    """A fake client that captures the request. LangChain's Bedrock models have no method that only builds one."""

    def converse(self, **request: Any) -> NoReturn:
        raise _Written({"converse": _only(_CONVERSE_FIELDS, request)})

    def invoke_model(self, **request: Any) -> NoReturn:
        raise _Written({"invokeModel": {"body": request["body"]}})


def _bedrock(description: Description, messages: list[BaseMessage], arguments: dict[str, Any]) -> int | None:
    model = as_converse(description.model)
    writer = model.model_copy(update={"client": _BedrockInterceptor(), "streaming": False})
    try:
        generate_unseen(writer, messages, **arguments)
    except _Written as written:
        # The endpoint knows models, not the inference profiles that route to them.
        model_id = _BEDROCK_REGION.sub("", description.base_name)
        return int(model.client.count_tokens(modelId=model_id, input=written.args[0])["inputTokens"])
    return None


_COUNTERS: dict[Family, Callable[[Description, list[BaseMessage], dict[str, Any]], int | None]] = {
    "anthropic": _anthropic,
    "openai": _openai,
    "gemini": _gemini,
    "bedrock": _bedrock,
}
