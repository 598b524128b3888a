"""All that we use of the model packages beyond their public interface. It imports none of them.

What every call needs has a fallback. The rest may raise, and its callers then do without the count that it was for.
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
    return model._client


# langchain-google-genai


def uses_vertex(model: Any) -> bool:
    return bool(getattr(model, "__dict__", {}).get("_use_vertexai"))


def gemini_request(model: Any, messages: Sequence[BaseMessage], /, **arguments: Any) -> dict[str, Any]:
    """Return the request that the model would send, without sending it."""
    request: dict[str, Any] = model._prepare_request(list(messages), **arguments)
    return request


# langchain-aws and botocore


def as_converse(model: Any) -> Any:
    """Return the model that a `ChatBedrock` hands its calls to, if it does."""
    return model._as_converse if getattr(model, "beta_use_converse_api", False) else model


def generate_unseen(model: Any, messages: Sequence[BaseMessage], /, **arguments: Any) -> None:
    """Call the model's client, past callbacks, caches and rate limiters."""
    model._generate(list(messages), **arguments)


def aws_credentials(model: Any) -> object:
    return getattr(getattr(model.client, "_request_signer", None), "_credentials", None)


# langchain-ollama and ollama


def ollama_url(model: Any) -> object:
    """Return the server's address from the HTTP client, which alone knows one from the environment."""
    return getattr(_ollama_http_client(model), "base_url", model.base_url or "")


def ollama_authorization(model: Any) -> object:
    return getattr(_ollama_http_client(model), "headers", {}).get("authorization")


def ollama_messages(model: Any, messages: Sequence[BaseMessage]) -> object:
    return model._convert_messages_to_ollama_messages(list(messages))


def ask_ollama(model: Any, path: str, body: Mapping[str, Any] | None, seconds: float) -> object:
    """Send a raw request, since the client's public methods drop the fields that they don't know."""
    return model._client._request_raw("GET" if body is None else "POST", path, json=body, timeout=seconds).json()


def _ollama_http_client(model: Any) -> object:
    return getattr(getattr(model, "_client", None), "_client", None)
