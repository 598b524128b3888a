"""Open the model that a command names, and explain its server's failures."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from traceback import walk_tb
from typing import Any

from langchain_core.language_models import BaseChatModel

from lg_compact.cli.errors import CommandError
from lg_compact.cli.terminal import brief
from lg_compact.core.errors import CompactionError
from lg_compact.providers.backend import Backends, resolve_model
from lg_compact.providers.description import describe
from lg_compact.providers.errors import is_transient, status_of
from lg_compact.providers.servers.discovery import Discovery

_FIXES: dict[int | None, str] = {
    400: "Check that the model takes what was sent, such as images or tools.",
    401: "Check the provider's API key in your environment.",
    403: "Check that your API key may use this model.",
    404: "Check the names in --model and --base-url.",
}


def open_model(name: str, base_url: str | None, settings: Mapping[str, Any]) -> BaseChatModel:
    """Create the model and, where its server can be asked about it, check that it answers.

    Raise `CommandError` or `CompactionError` if either fails. With `base_url`, a bare name is taken as OpenAI's API.
    """
    options: dict[str, Any] = {}
    if base_url:
        if not base_url.startswith(("http://", "https://")):
            raise CommandError(f"--base-url must begin with http:// or https://, not {brief(base_url, 12)!r}.")
        options["base_url"] = base_url
        if not name.startswith(("ollama:", "openai:", "anthropic:")):
            name = f"openai:{name}"
        if name.startswith("openai:"):
            options["api_key"] = os.getenv("OPENAI_API_KEY") or "unused"  # the client insists on one
    window = settings.get("window")
    if name.startswith("ollama:") and isinstance(window, int):
        options["num_ctx"] = window  # or Ollama would load it with a default of its own
    try:
        model = resolve_model(name, **options)
    except CompactionError as error:
        if ":" not in name and isinstance(error.__cause__, ValueError) and "infer" in str(error):
            raise CommandError(f"Name the provider too, such as ollama:{name}, or give --base-url.") from None
        raise
    except Exception as error:  # each provider has its own error for a missing key
        raise CommandError(f"The model {name} could not be set up: {brief(error, 300)}") from error
    finding = Discovery(describe(model)).current()
    if finding.pending:
        status = 404 if "answered 404" in finding.problem else None
        raise CommandError(_diagnosis(model, finding.problem, status, transient=True))
    return model


def optional_model(name: str | None, base_url: str | None, settings: Mapping[str, Any]) -> BaseChatModel | None:
    """Open the model that `--model` names, or return None if it was not given.

    Raise `CommandError` if `base_url` is given without a name.
    """
    if base_url and not name:
        raise CommandError("--base-url says where a model is. Name the model with --model.")
    return open_model(name, base_url, settings) if name else None


def window_of(model: BaseChatModel, settings: Mapping[str, Any]) -> int:
    """Return the window in tokens, from the `window` setting or the model, which may mean asking its server.

    Raise `UnknownWindowError` if neither is known.
    """
    return Backends(settings.get("window")).of(model).window().tokens


@contextmanager
def explaining_model_errors(model: BaseChatModel) -> Iterator[None]:
    """Turn an error raised inside a model call into a `CommandError`. Any other error keeps its traceback."""
    try:
        yield
    except Exception as error:
        callers = (frame.f_locals.get("self") for frame, _ in walk_tb(error.__traceback__))
        if not any(isinstance(caller, BaseChatModel) for caller in callers):
            raise
        problem = f"{type(error).__name__}: {error}"
        raise CommandError(_diagnosis(model, problem, status_of(error), transient=is_transient(error))) from error


def _diagnosis(model: BaseChatModel, problem: str, status: int | None, *, transient: bool) -> str:
    """Return a message that says what went wrong with the model's server, and what to try."""
    description = describe(model)
    if status == 404 and description.family == "ollama":
        return f"Ollama has no model {description.name}. Get it with: ollama pull {description.name}"
    if transient and status not in _FIXES:
        fix = "Try again." if status else "Check that the server is running, and its address in --base-url."
    else:
        fix = _FIXES.get(status, "Check the model's name, and the provider's API key in your environment.")
    return f"{description.name} failed: {brief(problem, 300).rstrip('.')}. {fix}"
