"""Holds every use of the model packages' private attributes. It imports none of those packages.

The functions that every model call needs have a fallback. The rest may raise, and their callers then go without an
exact token count or the server's facts.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

# langchain and langchain-core


def default_model(runnable: Any) -> Any:
    """Return the model behind what `init_chat_model` gives for `configurable_fields`, or None."""
    if type(runnable).__name__ != "_ConfigurableModel" or not vars(runnable).get("_default_config", {}).get("model"):
        return None
    return runnable._model()


def listed_profile(model: Any) -> Mapping[str, Any]:
    """Return the profile that the model's package ships, whatever the user has put in its place."""
    return getattr(model, "_resolve_model_profile", dict)() or {}


# langchain-openai and langchain-anthropic


def request_payload(model: Any, messages: Sequence[BaseMessage], /, **arguments: Any) -> dict[str, Any]:
    """Return the request body that the model would send, without sending it."""
    payload: dict[str, Any] = model._get_request_payload(list(messages), **arguments)
    return payload


def anthropic_client(model: Any) -> Any:
    """Return the Anthropic SDK client inside a ChatAnthropic."""
    return model._client


# langchain-google-genai


def uses_vertex(model: Any) -> bool:
    """Tell whether a Gemini model is served by Vertex AI, and not by the Gemini API."""
    return bool(getattr(model, "__dict__", {}).get("_use_vertexai"))


def gemini_request(model: Any, messages: Sequence[BaseMessage], /, **arguments: Any) -> dict[str, Any]:
    """Return the request that the model would send, without sending it."""
    request: dict[str, Any] = model._prepare_request(list(messages), **arguments)
    return request


# langchain-aws and botocore


def as_converse(model: Any) -> Any:
    """Return the ChatBedrockConverse to which a ChatBedrock hands its calls, or else the model itself."""
    return model._as_converse if getattr(model, "beta_use_converse_api", False) else model


def generate_without_callbacks(model: Any, messages: Sequence[BaseMessage], /, **arguments: Any) -> None:
    """Call the model's client directly, skipping LangChain's callbacks, cache and rate limiter."""
    model._generate(list(messages), **arguments)


def aws_credentials(model: Any) -> object:
    """Return the credentials object inside a Bedrock model's boto client, or None."""
    return getattr(getattr(model.client, "_request_signer", None), "_credentials", None)


# langchain-ollama and ollama


def ollama_url(model: Any) -> object:
    """Return the server's address from the HTTP client, which alone knows one from the environment."""
    return getattr(_ollama_http_client(model), "base_url", model.base_url or "")


def ollama_authorization(model: Any) -> object:
    """Return the `Authorization` header that a ChatOllama sends, or None."""
    return getattr(_ollama_http_client(model), "headers", {}).get("authorization")


def ollama_messages(model: Any, messages: Sequence[BaseMessage]) -> object:
    """Convert messages to Ollama's format, as a ChatOllama does for a real request."""
    return model._convert_messages_to_ollama_messages(list(messages))


def send_ollama_request(model: Any, path: str, body: Mapping[str, Any] | None, seconds: float) -> object:
    """GET a path, or POST `body` to it, through a ChatOllama's client, and return the JSON.

    The client's public methods would drop the fields that they don't know.
    """
    return model._client._request_raw("GET" if body is None else "POST", path, json=body, timeout=seconds).json()


def _ollama_http_client(model: Any) -> object:
    """Return the httpx client inside a ChatOllama, or None."""
    return getattr(getattr(model, "_client", None), "_client", None)
