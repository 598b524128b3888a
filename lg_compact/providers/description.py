"""Describes a chat model from its fields, with no I/O and no import of its package."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlsplit

from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from pydantic import SecretStr

from lg_compact.providers import client_internals

Family = Literal["openai", "ollama", "anthropic", "bedrock", "gemini", "other"]
Cloud = Literal["aws", "azure", "vertex"]

_FAMILIES: dict[str, Family] = {
    "langchain_openai.BaseChatOpenAI": "openai",
    "langchain_ollama.ChatOllama": "ollama",
    "langchain_anthropic.ChatAnthropic": "anthropic",
    "langchain_aws.ChatBedrockConverse": "bedrock",
    "langchain_aws.ChatBedrock": "bedrock",
    "langchain_google_genai.ChatGoogleGenerativeAI": "gemini",
}
REPLY_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict", "max_new_tokens")
_SAMPLING = ("temperature", "top_p", "top_k", "seed")
# Ollama loads a model anew when one of these changes.
_LOAD_OPTIONS = ("num_ctx", "num_gpu", "num_thread", "num_batch", "main_gpu", "use_mmap")
_NAME_FIELDS = ("model", "model_name", "model_id", "deployment_name")
_CREDENTIAL_FIELD = re.compile(
    r"api_key|_token$|token_provider|secret|access_key|credentials|default_headers|^project$"
)
# GPT-5 reads 272,000 of its 400,000 tokens. Some of its profiles state that number, and some the whole.
_GPT_5_INPUT_LIMIT = 272_000


@dataclass(frozen=True)
class Description:
    """A chat model's provider, name, address and limits. It is equal for two copies of one model."""

    family: Family
    class_name: str
    name: str
    base_name: str
    """The model behind `name`, which for a Bedrock inference profile may be just an ARN."""
    url: str
    cloud: Cloud | None
    """The cloud that resells the model, with prices and limits of its own."""
    reply_tokens: int | None
    load_options: tuple[tuple[str, Any], ...]
    """The Ollama options, such as `num_ctx`, with which the model is loaded."""
    sampling: str
    """The temperature and other sampling settings, as text."""
    profile_limit: int | None
    profile_is_input_only: bool
    """Whether `profile_limit` leaves the reply out. It seldom does, though LangChain calls it `max_input_tokens`."""
    profile_tools: bool | None
    profile_images: bool | None
    account: int
    """A hash of the credentials, so that one user's text is never sent with another's key."""
    model: Any = field(compare=False, repr=False)

    @property
    def host(self) -> str:
        """The host name of the model's server, or "" if its address is unknown."""
        return urlsplit(self.url).hostname or ""


def describe(runnable: object, name: str | None = None) -> Description:
    """Describe the chat model inside a runnable. `name` overrides the model's own."""
    model, bound = unwrap(runnable)
    family = family_of(model)
    fields = dict(getattr(model, "__dict__", {}))  # not getattr: a configurable model would build itself for each
    profile = fields.get("profile") or {}
    values = _effective_settings(family, fields, bound)
    names = [each for each in (name, *map(values.get, _NAME_FIELDS)) if isinstance(each, str) and each]
    unnamed = "the model" if runnable is None else type(model).__name__
    name = names[0] if names else unnamed
    url = _server_url(family, model, fields)
    profile_limit = profile.get("max_input_tokens") or None
    limits = (source.get(key) for source in (bound, values) for key in REPLY_LIMITS)
    return Description(
        family=family,
        class_name=type(model).__name__,
        name=name,
        base_name=fields.get("base_model_id") or name,
        url=url,
        cloud=_cloud_of(model, url),
        reply_tokens=next((limit for limit in limits if isinstance(limit, int) and limit > 0), None),
        load_options=tuple((key, values[key]) for key in _LOAD_OPTIONS if values.get(key) is not None),
        sampling=",".join(f"{key}={values[key]}" for key in _SAMPLING if values.get(key) is not None),
        profile_limit=profile_limit,
        profile_is_input_only=_is_input_limit(model, name, profile_limit),
        profile_tools=profile.get("tool_calling"),
        profile_images=profile.get("image_inputs"),
        account=_credentials_hash(family, model, fields),
        model=model,
    )


def unwrap(runnable: Any) -> tuple[Any, dict[str, Any]]:
    """Return the model inside bindings, retries and fallbacks, and the arguments bound to it."""
    if isinstance(runnable, RunnableBindingBase):
        model, bound = unwrap(runnable.bound)
        return model, {**bound, **runnable.kwargs}
    if isinstance(runnable, RunnableWithFallbacks):
        return unwrap(runnable.runnable)
    default = client_internals.default_model(runnable)
    return (runnable, {}) if default is None else unwrap(default)


def family_of(model: object) -> Family:
    """Return which LangChain integration the model's class is or extends, or "other"."""
    names = (f"{package_of(kind)}.{kind.__name__}" for kind in type(model).__mro__)
    return next((_FAMILIES[name] for name in names if name in _FAMILIES), "other")


def package_of(kind: type) -> str:
    """Return the top-level package that defines a class, such as `langchain_openai`."""
    return kind.__module__.partition(".")[0]


def _effective_settings(family: Family, fields: dict[str, Any], bound: dict[str, Any]) -> dict[str, Any]:
    """Merge a model's fields, its bound arguments and its free-form overrides, as a request would."""
    if family == "ollama" and bound.get("options") is not None:  # they replace all of the model's own
        return {**bound, "model": bound.get("model", fields["model"]), **bound["options"]}
    values = fields | bound
    for overrides in ("model_kwargs", "extra_body"):
        if isinstance(values.get(overrides), Mapping):
            values |= values[overrides]
    return values


def _cloud_of(model: Any, url: str) -> Cloud | None:
    """Return the cloud that serves the model, judged by its class and address, or None."""
    packages = set(map(package_of, type(model).__mro__))
    host = urlsplit(url).hostname or ""
    if "langchain_aws" in packages or host.startswith("bedrock-"):
        return "aws"
    if "langchain_google_vertexai" in packages or client_internals.uses_vertex(model):
        return "vertex"
    if host.endswith(".azure.com") or any(kind.__name__.startswith("Azure") for kind in type(model).__mro__):
        return "azure"
    return None


def _is_input_limit(model: Any, name: str, limit: int | None) -> bool:
    """Tell whether the profile's limit applies to the prompt alone. One that the user wrote always does."""
    if limit is None:
        return False
    listed = client_internals.listed_profile(model)
    if limit != listed.get("max_input_tokens"):  # the user wrote it, and it means what it says
        return True
    return limits_input_only(name, limit)


def limits_input_only(name: str, limit: int) -> bool:
    """Tell whether a limit from a table of models leaves the reply out. Most state the whole window."""
    return "gemini" in name or limit == _GPT_5_INPUT_LIMIT


def _server_url(family: Family, model: Any, fields: Mapping[str, Any]) -> str:
    """Return the server's address without credentials or query, or "" if it is unknown."""
    if family == "ollama":
        url = client_internals.ollama_url(model)
    elif family == "openai":
        url = getattr(model.root_client or model.root_async_client, "base_url", "")
    else:
        url = next(filter(None, map(fields.get, ("anthropic_api_url", "endpoint_url", "base_url"))), "")
    parts = urlsplit("" if isinstance(url, Mapping) else str(url))
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}" if parts.netloc else ""


def _credentials_hash(family: Family, model: Any, fields: Mapping[str, Any]) -> int:
    """Return a hash of the model's credentials."""
    if family == "ollama":
        return hash(client_internals.ollama_authorization(model))
    credentials = [_hashable_credential(value) for key, value in fields.items() if _CREDENTIAL_FIELD.search(key)]
    if family == "bedrock":  # a client that the user made holds its credentials itself
        credentials.append(_aws_identity(client_internals.aws_credentials(model)))
    return hash(tuple(credentials))


def _aws_identity(credentials: object) -> object:
    """Return the access key of AWS credentials, or else their `id()`.

    It reads their `__dict__`, because reading the attribute may fetch new ones.
    """
    return getattr(credentials, "__dict__", {}).get("access_key") or id(credentials)


def _hashable_credential(credential: object) -> object:
    """Return a credential in a form that can be hashed: a secret as it is, and a token provider by its `id()`."""
    if isinstance(credential, Mapping):
        return tuple((key, _hashable_credential(value)) for key, value in credential.items())
    return credential if isinstance(credential, str | SecretStr) else id(credential)
