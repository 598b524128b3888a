"""What a chat model is, read from its fields with no I/O and no import of its package."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlsplit

from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

Family = Literal["openai", "ollama", "anthropic", "bedrock", "gemini", "other"]

_FAMILIES: dict[str, Family] = {
    "langchain_openai.BaseChatOpenAI": "openai",
    "langchain_ollama.ChatOllama": "ollama",
    "langchain_anthropic.ChatAnthropic": "anthropic",
    "langchain_aws.ChatBedrockConverse": "bedrock",
    "langchain_google_genai.ChatGoogleGenerativeAI": "gemini",
}
REPLY_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict", "max_new_tokens")
_SAMPLING = ("temperature", "top_p", "top_k", "seed")
# Ollama loads a model anew when one of these changes.
_LOAD_OPTIONS = ("num_ctx", "num_gpu", "num_thread", "num_batch", "main_gpu", "use_mmap")


@dataclass(frozen=True)
class Description:
    """Equal for two copies of one model."""

    family: Family
    class_name: str
    name: str
    url: str
    reply_tokens: int | None
    load_options: tuple[tuple[str, Any], ...]
    sampling: str
    profile_limit: int | None
    profile_tools: bool | None
    profile_images: bool | None
    account: int
    """A hash of the credentials, so that one user's text is never sent with another's key."""
    model: Any = field(compare=False, repr=False)


def describe(runnable: object, name: str | None = None) -> Description:
    model, bound = unwrap(runnable)
    family = family_of(model)
    fields = dict(getattr(model, "__dict__", {}))  # not getattr: a configurable model would build itself for each
    profile = fields.get("profile") or {}
    if family == "ollama" and bound.get("options") is not None:  # they replace all of the model's own
        values = {**bound, "model": bound.get("model", model.model), **bound["options"]}
    else:
        values = fields | bound
        for overrides in ("model_kwargs", "extra_body"):
            values |= values[overrides] if isinstance(values.get(overrides), Mapping) else {}
    names = (name, *map(values.get, ("model", "model_name", "model_id")))
    limits = (source.get(key) for source in (bound, values) for key in REPLY_LIMITS)
    return Description(
        family=family,
        class_name=type(model).__name__,
        name=next(
            (each for each in names if isinstance(each, str) and each),
            type(model).__name__ if runnable is not None else "the model",
        ),
        url=_url(family, model, fields),
        reply_tokens=next((limit for limit in limits if isinstance(limit, int) and limit > 0), None),
        load_options=tuple((key, values[key]) for key in _LOAD_OPTIONS if values.get(key) is not None),
        sampling=",".join(f"{key}={values[key]}" for key in _SAMPLING if values.get(key) is not None),
        profile_limit=profile.get("max_input_tokens") or None,
        profile_tools=profile.get("tool_calling"),
        profile_images=profile.get("image_inputs"),
        account=_account(family, model),
        model=model,
    )


def unwrap(runnable: Any) -> tuple[Any, dict[str, Any]]:
    """The model inside bindings, retries and fallbacks, and the arguments bound to it."""
    if isinstance(runnable, RunnableBindingBase):
        model, bound = unwrap(runnable.bound)
        return model, {**bound, **runnable.kwargs}
    if isinstance(runnable, RunnableWithFallbacks):
        return unwrap(runnable.runnable)
    if type(runnable).__name__ == "_ConfigurableModel" and runnable._default_config.get("model"):
        return unwrap(runnable._model())
    return runnable, {}


def family_of(model: object) -> Family:
    names = (f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(model).__mro__)
    return next((_FAMILIES[name] for name in names if name in _FAMILIES), "other")


def _url(family: Family, model: Any, fields: Mapping[str, Any]) -> str:
    """The server's address, without credentials or query."""
    if family == "ollama":
        url = model._client._client.base_url
    elif family == "openai":
        url = getattr(model.root_client or model.root_async_client, "base_url", "")
    else:
        url = next(filter(None, map(fields.get, ("anthropic_api_url", "endpoint_url", "base_url"))), "")
    parts = urlsplit("" if isinstance(url, Mapping) else str(url))
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}" if parts.netloc else ""


def _account(family: Family, model: Any) -> int:
    if family == "ollama":
        return hash(model._client._client.headers.get("authorization"))
    return hash(model.openai_api_key) if family == "openai" else 0
