"""What a provider's error means. No provider package is imported: errors are read by their text, status and causes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from langchain_core.exceptions import ContextOverflowError, IncompleteStreamError, ModelRateLimitError


@dataclass(frozen=True)
class Overflow:
    """A request that did not fit, with whatever the provider said of it."""

    prompt_tokens: int | None = None
    """The provider's count of the prompt alone. Never a bound, a guess, or a sum with the reply."""
    window: int | None = None


def _any_of(*wordings: str) -> re.Pattern[str]:
    return re.compile("|".join(wordings).replace("<N>", r"(\d+(?:,\d{3})*)"), re.IGNORECASE)


_OVERFLOW = _any_of(
    r"context_length_exceeded|exceed_context_size_error|request_too_large",
    r"maximum (?:context|prompt) length|prompt contains at least \d+ input tokens",
    r"input tokens exceed the configured limit",
    r"exceed(?:s|ed)? (?:the )?(?:available |max |model's )?context (?:window|limit|size|length)",
    r"(?:prompt|input) (?:is )?too long",
    r"input token count .{0,20}exceeds the maximum",
    r"context length of only|context length is only|n_keep.{0,20}>= n_ctx|context size has been exceeded",
    r"longer than the (?:maximum model|model's context) length",
)
_WINDOW = _any_of(
    r"maximum (?:context|prompt|model) length (?:is|of) <N>",
    r"configured limit of <N>",
    r"tokens > <N> maximum",
    r"context limit: \d+ \+ \d+ > <N>",
    r"number of tokens allowed \(?<N>",
    r"available context size \(<N>",
    r"context length (?:of|is) only <N>",
    r"n_ctx['\"]?:? \(?<N>",
    r"with <N> maximum context length",
)
_PROMPT_TOKENS = _any_of(
    r"messages resulted in <N>",
    r"too long: <N> tokens",
    r"context limit: <N> \+",
    r"input token count \(<N>\)",
    r"\(<N> in the messages, \d+ in the completion",
    r"request \(<N> tokens\)",
    r"n_prompt_tokens['\"]?: <N>",
    r"(?:prompt|request) (?:contains|has) <N> (?:input )?tokens",
)
_RATE_LIMIT = _any_of(r"rate[ _]limit|tokens per (?:min|day)|too many tokens, please wait|ThrottlingException")
_NO_TOOLS = _any_of(
    r"does(?: not|n't) support (?:tools|tool use|tool calling|function calling)",
    r"tools param requires --jinja",
    r"tool choice requires --enable-auto-tool-choice",
    r"no endpoints found that support tool use",
)
_NO_CACHING = _any_of(r"cache_control|cachePoint|prompt caching")
_STALE_REASONING = _any_of(r"invalid `?signature`? in `?thinking|block is bound to a different conversation")
# httpx, its forks, urllib3 and botocore share these names but no base class.
_DROPPED = frozenset({"RemoteProtocolError", "ReadError", "WriteError", "ProtocolError", "ConnectionClosedError"})
_UNREACHED = frozenset({"TimeoutException", "NetworkError", "TimeoutError", "ConnectionError", "ReadTimeoutError"})
_MAX_CHARS = 10_000  # some servers echo the whole request


def overflow_in(error: BaseException) -> Overflow | None:
    """The overflow that this error or one of its causes reports. A rate limit is never one."""
    chain = list(_causes(error))
    text = _text(error)
    if any(map(_is_rate_limit, chain)):
        return None
    if _OVERFLOW.search(text) or any(isinstance(link, ContextOverflowError) for link in chain):
        return Overflow(_number(_PROMPT_TOKENS, text), _number(_WINDOW, text))
    return None


def is_transient(error: BaseException) -> bool:
    """Whether the same request may succeed a little later."""
    if overflow_in(error) or refuses_tools(error):  # llama.cpp and LM Studio send some of these as 500
        return False
    return is_dropped_connection(error) or any(
        getattr(link, "is_retryable", False) is True
        or _is_rate_limit(link)
        or _is_one_of(link, _UNREACHED)
        or status_of(link) in (408, 500, 502, 503, 504, 529)
        for link in _causes(error)
    )


def is_dropped_connection(error: BaseException) -> bool:
    """Whether the server was reached and hung up before its answer was whole."""
    hung_up = (ConnectionResetError, ConnectionAbortedError, BrokenPipeError, IncompleteStreamError)
    return any(isinstance(link, hung_up) or _is_one_of(link, _DROPPED) for link in _causes(error))


def refuses_tools(error: BaseException) -> bool:
    return _NO_TOOLS.search(_text(error)) is not None


def refuses_caching(error: BaseException) -> bool:
    return _NO_CACHING.search(_text(error)) is not None


def refuses_reasoning(error: BaseException) -> bool:
    """Whether signed reasoning was refused because what precedes it has changed."""
    return _STALE_REASONING.search(_text(error)) is not None


def is_empty_stream(error: BaseException) -> bool:
    """Whether LangChain raised because a stream ended before its first chunk."""
    return isinstance(error, ValueError) and str(error).startswith("No generation")


def status_of(error: BaseException) -> int | None:
    """The HTTP status, wherever the client keeps it."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        found = [response.get("ResponseMetadata", {}).get("HTTPStatusCode")]
    else:
        found = [getattr(error, "status_code", None), getattr(response, "status_code", None)]
    return next((status for status in (*found, getattr(error, "code", None)) if isinstance(status, int)), None)


def _causes(error: BaseException) -> Iterator[BaseException]:
    """The error and what it was raised from. Not what was being handled then: a retry's failure is its own."""
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__


def _text(error: BaseException) -> str:
    """OpenAI's client leaves a body of any shape but its own out of the message."""
    parts = (part for link in _causes(error) for part in (link, getattr(link, "code", ""), getattr(link, "body", "")))
    return "\n".join(str(part)[:_MAX_CHARS] for part in parts)


def _is_rate_limit(error: BaseException) -> bool:
    return isinstance(error, ModelRateLimitError) or status_of(error) == 429 or bool(_RATE_LIMIT.search(_text(error)))


def _is_one_of(error: BaseException, class_names: frozenset[str]) -> bool:
    return any(kind.__name__ in class_names for kind in type(error).__mro__)


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    match = pattern.search(text)
    return (int(match[match.lastindex or 0].replace(",", "")) or None) if match else None
