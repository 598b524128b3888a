"""Classifies a provider's errors: an overflow, a transient failure, or a refusal of something in the request.

No provider package is imported. An error is read by its status, code, text and class name, and by those of its causes.
To recognise a new provider's wording, add it to `wordings.py`. A new exception class goes into the sets below.

Where a function takes `sent`, that is the refused request's messages. Text that the error quotes from them is ignored.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Literal

from langchain_core.messages import BaseMessage

from lg_compact.providers import wordings
from lg_compact.providers.echoes import SentText
from lg_compact.providers.limits import MANY_IMAGES
from lg_compact.providers.wordings import number_in

MediumKind = Literal["image", "document", "page"]

BUSY_SECONDS = 2.0


@dataclass(frozen=True)
class Overflow:
    """A refusal of a request as too large, with any figures that the provider gave."""

    prompt_tokens: int | None = None
    """The provider's count of the prompt alone. Never a bound, a guess, or a sum with the reply."""
    window: int | None = None
    """The most tokens that a request may have. Neither this nor `prompt_tokens` is set for bytes or media."""
    kind: Literal["tokens", "allowance", "bytes", "media"] = "tokens"
    """What there was too much of. An allowance is an account's tokens per minute, which this one request exceeds."""
    input_only: bool = False
    """Whether `window` limits the prompt alone, so that the reply needs no room in it."""
    medium: MediumKind | None = None
    most: int | None = None
    """The most bytes, or the most of `medium`, that a request may have."""
    oversize: bool = False
    """Whether one image or document is too large by itself, so that it has to go however few there are."""


# Classes are known by name. HTTP clients share these names but no base class, and older LangChain lacks its own.
_DROPPED_CLASSES = frozenset(
    {
        *("RemoteProtocolError", "ReadError", "WriteError", "ProtocolError", "ConnectionClosedError"),
        *("ConnectionResetError", "ConnectionAbortedError", "BrokenPipeError", "IncompleteStreamError"),
    }
)
_UNREACHABLE_CLASSES = frozenset(
    {"TimeoutException", "NetworkError", "TimeoutError", "ConnectionError", "ReadTimeoutError"}
)
_OVERFLOW_CLASSES = frozenset({"ContextOverflowError", "ContextWindowExceededError"})
_RATE_LIMIT_CLASSES = frozenset({"ModelRateLimitError"})
_REFUSAL_CLASSES = frozenset(
    {"ModelRefusalError", "OpenAIRefusalError", "ContentFilterFinishReasonError", "ContentFilterError"}
)

_ACCOUNT_STATUSES = frozenset({HTTPStatus.UNAUTHORIZED, HTTPStatus.PAYMENT_REQUIRED})
_TRANSIENT_STATUSES = frozenset({408, 500, 502, 503, 504, 529})
_OVERLOADED_STATUSES = frozenset({503, 529})
_MEDIUM_BY_WORD: dict[str, MediumKind] = {
    "image": "image",
    "page": "page",
    **dict.fromkeys(("document", "file", "pdf"), "document"),
}
_MAX_CHARS = 10_000  # some servers echo the whole request
_NOTHING_SENT = SentText(())


def overflow_in(error: BaseException, metered: int = 0, sent: Sequence[BaseMessage] = ()) -> Overflow | None:
    """Return the overflow that this error or one of its causes reports, or None if it reports none.

    A billing error is no overflow, nor is a rate limit that waiting would cure. `metered` is how many of the
    request's tokens count against the account's tokens per minute, for providers whose error does not say.
    """
    request = SentText(sent)
    text = _error_text(error, request)
    # A stated limit applies to every thread, so ignore any that also appears in the request: a user may have typed it.
    trusted_text = wordings.STATED_LIMIT.sub(lambda match: "" if request.contains(match[0]) else match[0], text)
    statuses = {status_of(link) for link in _cause_chain(error)}
    if _is_rate_limit(error, request):
        return _allowance_overflow(trusted_text, metered)
    if statuses & _ACCOUNT_STATUSES or _is_shared_window_full(error):
        return None
    if wordings.TOO_MANY_TOKENS.search(text):
        return _token_overflow(trusted_text)
    media = _media_overflow(text)
    if media:
        return media
    if wordings.GENERIC_TOO_MANY_TOKENS.search(text) and not wordings.OTHER_LIMIT.search(text):
        return _token_overflow(trusted_text)
    if HTTPStatus.REQUEST_ENTITY_TOO_LARGE in statuses or wordings.TOO_MANY_BYTES.search(text):
        return Overflow(kind="bytes", most=number_in(text, wordings.MAX_BYTES))
    # Check the class last. LangChain also raises it for too many bytes, and for words quoted from the request.
    if _has_class_named(error, _OVERFLOW_CLASSES) and not wordings.TOO_MANY_TOKENS.search(_error_text(error)):
        return _token_overflow(trusted_text)
    return None


def _token_overflow(text: str) -> Overflow:
    """Build an overflow from the token counts and limits in an error's text."""
    prompt_tokens = number_in(text, wordings.PROMPT_TOKENS) or None
    input_limit = number_in(text, wordings.INPUT_LIMIT)
    if input_limit:
        return Overflow(prompt_tokens, input_limit, input_only=True)
    return Overflow(prompt_tokens, number_in(text, wordings.TOTAL_LIMIT) or None)


def _allowance_overflow(text: str, metered: int) -> Overflow | None:
    """Return an overflow if this one request exceeds the tokens per minute that the error states, or else None.

    `metered` is the request's size in tokens, for an error whose `text` does not give it.
    """
    allowance = number_in(text, wordings.ALLOWANCE)
    # This is the rate limiter's estimate of prompt and reply together, so it is not kept as `prompt_tokens`.
    requested = number_in(text, wordings.REQUESTED) or metered
    if not allowance or requested <= allowance:
        return None
    return Overflow(window=allowance, kind="allowance", input_only=bool(wordings.INPUT_ALLOWANCE.search(text)))


def _media_overflow(text: str) -> Overflow | None:
    """Return the overflow if an error's text is about too many or too large attachments, or else None."""
    if wordings.MANY_IMAGES.search(text):  # it states a size in pixels, which holds only past this many images
        return Overflow(kind="media", medium="image", most=MANY_IMAGES)
    too_many = wordings.TOO_MANY_MEDIA.search(text)
    if too_many:
        return Overflow(kind="media", medium=_medium_in(too_many[0]), most=number_in(text, wordings.MAX_MEDIA))
    oversize = wordings.OVERSIZE_MEDIUM.search(text)
    if oversize:
        return Overflow(kind="media", medium=_medium_in(oversize[0]), oversize=True)
    return None


def _medium_in(phrase: str) -> MediumKind | None:
    """Return the kind of attachment that a phrase from an error names, or None."""
    phrase = phrase.lower()
    return next((medium for word, medium in _MEDIUM_BY_WORD.items() if word in phrase), None)


def is_transient(error: BaseException) -> bool:
    """Tell whether the same request may succeed a little later."""
    if overflow_in(error) or refuses_tools(error) or is_refused_content(error):  # some servers send these as 500
        return False
    if is_dropped_connection(error) or _is_rate_limit(error) or _has_class_named(error, _UNREACHABLE_CLASSES):
        return True
    return any(
        getattr(link, "is_retryable", False) is True or status_of(link) in _TRANSIENT_STATUSES
        for link in _cause_chain(error)
    )


def seconds_to_wait(error: BaseException) -> float:
    """Return the delay before a retry: the `Retry-After` header, else a short one if the provider is busy, else 0."""
    for link in _cause_chain(error):
        headers = getattr(getattr(link, "response", None), "headers", None) or {}
        with suppress(ValueError):  # the header is missing, or is a date
            return max(0, float(headers.get("retry-after", "")))
    is_overloaded = any(status_of(link) in _OVERLOADED_STATUSES for link in _cause_chain(error))
    return BUSY_SECONDS if is_overloaded or _is_rate_limit(error) or _is_shared_window_full(error) else 0


def is_dropped_connection(error: BaseException) -> bool:
    """Tell whether the server was reached and hung up before its answer was whole."""
    return _has_class_named(error, _DROPPED_CLASSES)


def is_refused_content(error: BaseException) -> bool:
    """Tell whether a content filter or a usage policy refused the request."""
    return _has_class_named(error, _REFUSAL_CLASSES) or wordings.REFUSED_CONTENT.search(_error_text(error)) is not None


def refuses_tools(error: BaseException, sent: Sequence[BaseMessage] = ()) -> bool:
    """Tell whether the error says that the model or its server does not support tools."""
    return wordings.NO_TOOLS.search(_error_text(error, SentText(sent))) is not None


def refuses_caching(error: BaseException, sent: Sequence[BaseMessage] = ()) -> bool:
    """Tell whether the error is about a marker for the prompt cache."""
    return wordings.NO_CACHING.search(_error_text(error, SentText(sent))) is not None


def refuses_reasoning(error: BaseException, sent: Sequence[BaseMessage] = ()) -> bool:
    """Tell whether signed reasoning was refused because what precedes it has changed."""
    return wordings.STALE_REASONING.search(_error_text(error, SentText(sent))) is not None


def is_empty_stream(error: BaseException) -> bool:
    """Tell whether LangChain raised because a stream ended before its first chunk."""
    return isinstance(error, ValueError) and str(error).startswith("No generation")


def status_of(error: BaseException) -> int | None:
    """Return an error's HTTP status, wherever its client library keeps it, or None if it has none."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        found = [response.get("ResponseMetadata", {}).get("HTTPStatusCode")]
    else:
        found = [getattr(error, "status_code", None), getattr(response, "status_code", None)]
    return next((status for status in (*found, getattr(error, "code", None)) if isinstance(status, int)), None)


def _cause_chain(error: BaseException) -> Iterator[BaseException]:
    """Yield the error and its explicit causes. An error that was merely being handled at the time is left out."""
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__


def _error_text(error: BaseException, request: SentText = _NOTHING_SENT) -> str:
    """Return the message, code and body of the error and its causes, without what they quote from `request`.

    The body is included because OpenAI's client leaves an unusual one out of the message.
    """
    parts = (
        part for link in _cause_chain(error) for part in (link, getattr(link, "code", ""), getattr(link, "body", ""))
    )
    return "\n".join(request.strip_echoes(str(part)[:_MAX_CHARS]) for part in parts)


def _is_rate_limit(error: BaseException, request: SentText = _NOTHING_SENT) -> bool:
    """Tell whether the error reports a rate limit, by its status, its class or its text."""
    if any(status_of(link) == HTTPStatus.TOO_MANY_REQUESTS for link in _cause_chain(error)):
        return True
    return (
        _has_class_named(error, _RATE_LIMIT_CLASSES)
        or wordings.RATE_LIMIT.search(_error_text(error, request)) is not None
    )


def _is_shared_window_full(error: BaseException) -> bool:
    """Tell whether concurrent requests have together overfilled llama.cpp's window."""
    is_server_error = any(status_of(link) == HTTPStatus.INTERNAL_SERVER_ERROR for link in _cause_chain(error))
    return is_server_error and wordings.SHARED_WINDOW_IS_FULL.search(_error_text(error)) is not None


def _has_class_named(error: BaseException, class_names: frozenset[str]) -> bool:
    """Tell whether the error or one of its causes has a class or base class with one of these names."""
    return any(kind.__name__ in class_names for link in _cause_chain(error) for kind in type(link).__mro__)
