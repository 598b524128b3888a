"""Reads a model's window from what a gateway or a hosted API says about its models."""

from collections.abc import Iterable, Mapping
from typing import Any

from lg_compact.core.settings import SMALLEST_WINDOW
from lg_compact.providers.description import Description
from lg_compact.providers.servers.endpoint import Endpoint
from lg_compact.providers.servers.ollama import trained_window

# LiteLLM; OpenRouter and Moonshot; Groq; Mistral; a vLLM behind a proxy.
_WINDOW_FIELDS = ("max_input_tokens", "context_length", "context_window", "max_context_length", "max_model_len")


def window_in(cards: Iterable[Mapping[str, Any]], name: str) -> int | None:
    """Return the smallest window that a server's list of models gives for this name, or None if it gives none."""
    by_name: dict[str, list[Mapping[str, Any]]] = {}
    for card in cards:
        by_name.setdefault(card["id"], []).append(card)
    # OpenRouter takes routing hints after a colon, as in `:nitro`, and does not list them.
    own_cards = by_name.get(name) or by_name.get(name.rpartition(":")[0], [])
    stated = (card.get(field) for card in own_cards for field in _WINDOW_FIELDS)
    return min((tokens for tokens in stated if isinstance(tokens, int) and tokens >= SMALLEST_WINDOW), default=None)


def ask_hosted_api(endpoint: Endpoint, description: Description) -> int | None:
    """Return the window that a hosted API lists for the model, or None. Raises `ServerError`."""
    if description.host == "ollama.com":  # its list of models has no windows
        return trained_window(endpoint.ask("/api/show", {"model": description.name}))
    return window_in(endpoint.ask("/v1/models")["data"], description.name)


def ask_litellm(endpoint: Endpoint, description: Description) -> int | None:
    """Return the window in a LiteLLM proxy's `/v1/model/info`, or None. Raises `ServerError`.

    This is for a proxy that is too old to put windows in its list of models.
    """
    deployments = endpoint.ask("/v1/model/info")["data"]
    return window_in(({**each["model_info"], "id": each["model_name"]} for each in deployments), description.name)
