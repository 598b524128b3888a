"""Finds out which server a model talks to, and keeps what it says for a short while.

An unknown address is asked for the standard list of models, and for more only if that list shows which server it is.
A known hosted API is asked nothing, unless there is no other way to learn the window.
"""

import threading
import time
from dataclasses import dataclass, field, replace

from lg_compact.core.errors import ServerError
from lg_compact.core.pause import Expiring, rest_after
from lg_compact.providers.description import Description
from lg_compact.providers.servers.base import Facts, Server
from lg_compact.providers.servers.compatible import LlamaCpp, LmStudio, SgLang, Vllm
from lg_compact.providers.servers.endpoint import Endpoint, OllamaEndpoint, OpenAIEndpoint
from lg_compact.providers.servers.listings import ask_hosted_api, ask_litellm, window_in
from lg_compact.providers.servers.ollama import Ollama

FRESH_SECONDS = 60.0
RETRY_SECONDS = 1.0
_LISTING_SECONDS = 3600.0
_QUERY_ERRORS = (ServerError, LookupError, TypeError, AttributeError)
_HOSTED_WITHOUT_WINDOWS = (
    *("openai.com", "openai.azure.com", "services.ai.azure.com", "cognitiveservices.azure.com", "anthropic.com"),
    *("googleapis.com", "api.aws"),
)
_HOSTED = (
    *_HOSTED_WITHOUT_WINDOWS,
    *("ollama.com", "openrouter.ai", "groq.com", "x.ai", "mistral.ai", "deepseek.com"),
    *("together.ai", "together.xyz", "fireworks.ai", "cerebras.ai", "perplexity.ai", "cohere.ai", "moonshot.ai"),
    *("deepinfra.com", "sambanova.ai", "api.nvidia.com", "huggingface.co", "aliyuncs.com", "z.ai", "langchain.com"),
)
_SERVER_BY_OWNER: dict[str, type[Server]] = {
    "llamacpp": LlamaCpp,
    "vllm": Vllm,
    "sglang": SgLang,
    "organization_owner": LmStudio,
    "library": Ollama,
}


@dataclass(frozen=True)
class Finding:
    """Which server answered at a model's address, and what it said."""

    server: Server | None = None
    facts: Facts = field(default_factory=Facts)
    problem: str = ""
    """Why the latest query failed, if it did. `server` and `facts` then keep their earlier values."""
    pending: bool = False
    """Whether that failure may be temporary, so that the server is asked again soon."""


class Discovery:
    """Identifies one model's server, and caches what it says."""

    def __init__(self, description: Description) -> None:
        self._description = description
        self._lock = threading.Lock()
        self._finding = Finding()
        self._listed_window: Expiring[int] = Expiring()
        self._fresh_until = 0.0 if _may_be_self_hosted(description) else float("inf")

    def current(self) -> Finding:
        """Return the latest finding, asking the server again if it is stale. It may block.

        A failed query is not raised, but given as the finding's `problem`.
        """
        with self._lock:
            started = time.monotonic()
            if started >= self._fresh_until:
                self._fresh_until = self._refresh(started)
            return self._finding

    def expire(self) -> None:
        """Make the next `current` ask the server again, unless it is one that is never asked, such as a hosted API."""
        if _may_be_self_hosted(self._description):
            self._fresh_until = 0.0

    def ask_for_window(self) -> int | None:
        """Ask a hosted API or a gateway for the window that it lists. Return None if it lists none or that fails.

        The answer is kept for an hour, and a passing failure for a minute.
        """
        description = self._description
        if not _can_query_server(description) or _is_under_domain(description, _HOSTED_WITHOUT_WINDOWS):
            return None
        ask = ask_hosted_api if _is_under_domain(description, _HOSTED) else ask_litellm
        with self._lock:
            if self._listed_window.get() is None:
                try:
                    self._listed_window.set(ask(_endpoint_for(description), description) or 0, _LISTING_SECONDS)
                except _QUERY_ERRORS as error:
                    self._listed_window.set(0, _LISTING_SECONDS if getattr(error, "refused", True) else FRESH_SECONDS)
            return self._listed_window.get() or None

    def _refresh(self, started: float) -> float:
        """Query the server and update the finding, or note the failure. Return the monotonic time of its expiry."""
        server = None
        try:
            found = self._finding if self._finding.server else _identify_server(self._description)
            server = found.server
            self._finding = Finding(server, server.facts()) if server else found
        except _QUERY_ERRORS as error:
            problem = str(error)
            if not isinstance(error, ServerError):
                problem = f"its server's answer was unexpected ({error!r})"
            pending = server is not None or not getattr(error, "refused", True)
            self._finding = replace(self._finding, problem=problem, pending=pending)
            if pending:
                return time.monotonic() + max(RETRY_SECONDS, rest_after(time.monotonic() - started))
        return time.monotonic() + FRESH_SECONDS


def _may_be_self_hosted(description: Description) -> bool:
    """Tell whether the model's server can be queried, and is not a known hosted API."""
    return _can_query_server(description) and not _is_under_domain(description, _HOSTED)


def _is_under_domain(description: Description, domains: tuple[str, ...]) -> bool:
    """Tell whether the model's host is one of these domains, or a subdomain of one."""
    return any(f".{description.host}".endswith(f".{domain}") for domain in domains)


def _can_query_server(description: Description) -> bool:
    """Tell whether the server is Ollama, or is OpenAI-compatible and has a sync client. Azure and Bedrock are not."""
    if not description.host or description.host.startswith("bedrock-"):
        return False
    if description.family == "openai":  # Azure's addresses are per deployment; an async-only key leaves no client
        return not description.class_name.startswith("Azure") and description.model.root_client is not None
    return description.family == "ollama"


def _endpoint_for(description: Description) -> Endpoint:
    """Return an `Endpoint` that reaches the model's server through the model's own client."""
    kind = OllamaEndpoint if description.family == "ollama" else OpenAIEndpoint
    return kind(description.url, description.model)


def _identify_server(description: Description) -> Finding:
    """Find which kind of server is at the model's address. For a gateway, return only the window that it lists.

    It may query the server, and raise `ServerError`.
    """
    endpoint = _endpoint_for(description)
    if description.family == "ollama":
        return Finding(Ollama(endpoint, description))
    cards = endpoint.ask("/v1/models")["data"] or []
    owners = [card.get("owned_by") for card in cards]
    kind = next((_SERVER_BY_OWNER[owner] for owner in owners if owner in _SERVER_BY_OWNER), None)
    if kind:
        return Finding(kind(endpoint, description))
    window = window_in(cards, description.name)
    if not window and cards and all(":" in card["id"] for card in cards):  # Ollama's `user/model:tag`
        endpoint.ask("/api/version")  # a gateway with such names refuses this
        return Finding(Ollama(endpoint, description))
    return Finding(facts=Facts(window))
