"""Sends JSON requests to the server that a model already talks to, through that model's own client.

So its credentials, headers, proxy and certificates apply, and no other host is ever asked.
"""

import json
from collections.abc import Mapping
from typing import Any

from lg_compact.core.errors import ServerError
from lg_compact.core.history.messages import encodable, to_json
from lg_compact.providers.client_internals import send_ollama_request
from lg_compact.providers.errors import status_of

QUICK_SECONDS = 20.0
LOADING_SECONDS = 600.0  # for requests that make the server load the model


class Endpoint:
    """A server's JSON API. Paths start at its root, above any `/v1`."""

    def __init__(self, url: str) -> None:
        self.root = url.removesuffix("/v1")

    def ask(self, path: str, body: Mapping[str, Any] | None = None, seconds: float = QUICK_SECONDS) -> dict[str, Any]:
        """Send a GET, or a POST where there is a body, and return the JSON object. Raises `ServerError`."""
        try:
            answer = self._send(path, body and json.loads(encodable(to_json(body))), seconds)
        except Exception as error:  # each client has its own kinds
            status = status_of(error)
            if status is None:
                raise ServerError(f"{self.root} could not be reached ({error})", refused=False) from error
            message = f"{self.root}{path} answered {status} ({str(error)[:300]})"
            raise ServerError(message, refused=status not in (408, 429, 502, 503, 504)) from error
        if not isinstance(answer, dict) or "error" in answer:  # LM Studio answers 200 on a path that it lacks
            raise ServerError(f"{self.root}{path} answered {str(answer)[:300]!r}", refused=True)
        return answer

    def _send(self, path: str, body: Mapping[str, Any] | None, seconds: float) -> object:
        """Send one request with a timeout of `seconds`, and return its decoded JSON. Each client implements this."""
        raise NotImplementedError


class OpenAIEndpoint(Endpoint):
    """A server that is reached through a ChatOpenAI's client."""

    def __init__(self, url: str, model: Any) -> None:
        super().__init__(url)
        self._url, self._client = url, model.root_client

    def _send(self, path: str, body: Mapping[str, Any] | None, seconds: float) -> object:
        """GET a path, or POST `body` to it, through the OpenAI client and without retries."""
        url = self._url + path.removeprefix("/v1") if path.startswith("/v1/") else self.root + path
        options = {"timeout": seconds, "max_retries": 0}
        if body is None:
            return self._client.get(url, cast_to=object, options=options)
        return self._client.post(url, cast_to=object, options=options, body=body)


class OllamaEndpoint(Endpoint):
    """A server that is reached through a ChatOllama's client."""

    def __init__(self, url: str, model: Any) -> None:
        super().__init__(url)
        self._model = model

    def _send(self, path: str, body: Mapping[str, Any] | None, seconds: float) -> object:
        """GET a path, or POST `body` to it, through the Ollama client."""
        return send_ollama_request(self._model, path, body, seconds)
