"""What the model's own tools answer, in any framework."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from lg_compact.core.history.ledger import LastCall, Ledger, UnreadableLedgerError
from lg_compact.core.tokens.estimate import estimate_text
from lg_compact.recall.search import Searcher
from lg_compact.recall.tool import recall

RECALL_DESCRIPTION = (
    "Get the original of earlier messages or results that were cut or summarized. "
    "Give a ref to read it, or a query to search; offset pages on."
)
# Written out, since a schema derived at each call costs time and its nullable types cost tokens.
RECALL_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {"query": {"type": "string"}, "ref": {"type": "string"}, "offset": {"type": "integer"}},
}
USAGE_DESCRIPTION = "See how full your context window is."

_DEFAULT_PAGE_TOKENS = 1000
_CHARS_PER_TOKEN = 5
_SMALLEST_PAGE_CHARS = 300


def recall_page(
    searcher: Searcher,
    messages: Sequence[BaseMessage],
    ledger: Mapping[str, Any] | None,
    *,
    tool_name: str,
    thread: str = "",
    query: object = None,
    ref: object = None,
    offset: object = None,
) -> str:
    """One page, small enough that the cap on tool results will not cut it again.

    `query`, `ref` and `offset` are whatever the model sent. Small models send nulls, lists and numbers as text,
    and none of that may end a run.
    """
    query, ref, offset = _as_text(query), _as_text(ref), _as_count(offset)
    transcript = searcher.transcripts.read(messages, thread)
    last = _last_call(ledger)
    tokens = last.page_tokens if last else _DEFAULT_PAGE_TOKENS
    chars = max(_SMALLEST_PAGE_CHARS, _CHARS_PER_TOKEN * tokens)
    while True:
        page = recall(searcher, transcript, query=query, ref=ref, offset=offset, chars=chars, tool_name=tool_name)
        size = estimate_text(page)
        if size <= tokens or chars == _SMALLEST_PAGE_CHARS:
            return page
        chars = max(_SMALLEST_PAGE_CHARS, int(0.95 * len(page) * tokens / size))


def usage_report(ledger: Mapping[str, Any] | None) -> str:
    """The meter as of the request that the model is answering."""
    last = _last_call(ledger)
    return str(last.usage) if last else "Usage is unknown: no request has been measured."


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return " | ".join(str(item) for item in value if item)
    return str(value or "")


def _as_count(value: object) -> int:
    """1164, 1164.0 and "1,164" are all 1164. What is no number counts as the start."""
    try:
        return int(float(str(value).replace(",", "")))
    except (ValueError, OverflowError):
        return 0


def _last_call(ledger: Mapping[str, Any] | None) -> LastCall | None:
    try:
        return Ledger.load(ledger).last_call
    except UnreadableLedgerError:
        return None
