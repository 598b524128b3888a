"""Finding out which server a model talks to, and keeping what it says for a short while.

A known hosted API is never asked. Any other address is asked for the standard list of models, and for nothing more
unless that list shows which server it is.
"""

import threading
import time
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from lg_compact.core.errors import ServerError
from lg_compact.core.pause import rest_after
from lg_compact.providers.description import Description
from lg_compact.providers.servers.base import Facts, Server
from lg_compact.providers.servers.compatible import LlamaCpp, LmStudio, SgLang, Vllm
from lg_compact.providers.servers.endpoint import OllamaEndpoint, OpenAIEndpoint
from lg_compact.providers.servers.ollama import Ollama

FRESH_SECONDS = 60.0
RETRY_SECONDS = 1.0
_HOSTED = (
    *("openai.com", "openai.azure.com", "services.ai.azure.com", "cognitiveservices.azure.com", "anthropic.com"),
    *("googleapis.com", "api.aws", "ollama.com", "openrouter.ai", "groq.com", "x.ai", "mistral.ai", "deepseek.com"),
    *("together.ai", "together.xyz", "fireworks.ai", "cerebras.ai", "perplexity.ai", "cohere.ai", "moonshot.ai"),
    *("deepinfra.com", "sambanova.ai", "api.nvidia.com", "huggingface.co", "aliyuncs.com", "z.ai", "langchain.com"),
)
_BY_OWNER: dict[str, type[Server]] = {
    "llamacpp": LlamaCpp,
    "vllm": Vllm,
    "sglang": SgLang,
    "organization_owner": LmStudio,
    "library": Ollama,
}


@dataclass(frozen=True)
class Finding:
    server: Server | None = None
    facts: Facts = field(default_factory=Facts)
    problem: str = ""
    """Why the server could not be asked just now. What it said before still stands."""
    pending: bool = False
    """Whether asking again soon may tell more."""


class Discovery:
    def __init__(self, description: Description) -> None:
        self._description = description
        self._lock = threading.Lock()
        self._finding = Finding()
        self._fresh_until = 0.0 if _may_ask(description) else float("inf")

    def current(self) -> Finding:
        with self._lock:
            started = time.monotonic()
            if started >= self._fresh_until:
                self._fresh_until = self._ask(started)
            return self._finding

    def expire(self) -> None:
        if _may_ask(self._description):
            self._fresh_until = 0.0

    def _ask(self, started: float) -> float:
        """Renew the finding, and return the time until which it holds."""
        server = None
        try:
            server = self._finding.server or _identify(self._description)
            self._finding = Finding(server, server.facts() if server else Facts())
        except (ServerError, LookupError, TypeError, AttributeError) as error:
            problem = str(error)
            if not isinstance(error, ServerError):
                problem = f"its server's answer was unexpected ({error!r})"
            pending = server is not None or not getattr(error, "refused", True)
            self._finding = replace(self._finding, problem=problem, pending=pending)
            if pending:
                return time.monotonic() + max(RETRY_SECONDS, rest_after(time.monotonic() - started))
        return time.monotonic() + FRESH_SECONDS


def _may_ask(description: Description) -> bool:
    host = urlsplit(description.url).hostname or ""
    if not host or host.startswith("bedrock-") or any(f".{host}".endswith(f".{domain}") for domain in _HOSTED):
        return False
    if description.family == "openai":  # Azure's addresses are per deployment; an async-only key leaves no client
        return not description.class_name.startswith("Azure") and description.model.root_client is not None
    return description.family == "ollama"


def _identify(description: Description) -> Server | None:
    if description.family == "ollama":
        return Ollama(OllamaEndpoint(description.url, description.model), description)
    endpoint = OpenAIEndpoint(description.url, description.model)
    cards = endpoint.ask("/v1/models")["data"] or []
    owners = [card.get("owned_by") for card in cards]
    kind = next((_BY_OWNER[owner] for owner in owners if owner in _BY_OWNER), None)
    if kind is None and cards and all(":" in card["id"] for card in cards):  # Ollama's `user/model:tag`
        endpoint.ask("/api/version")  # a gateway with such names refuses this
        kind = Ollama
    return kind(endpoint, description) if kind else None
