"""What the model's own tools answer, in any framework."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from lg_compact.core.history.ledger import Edit, Ledger
from lg_compact.core.history.transcript import Transcript
from lg_compact.recall.search import Searcher
from lg_compact.recall.tool import recall

RECALL_DESCRIPTION = (
    "Get the original of earlier messages or results that were cut or summarized. "
    "query finds keywords or an exact string; look for several things at once with a | b. "
    "ref reads a message, ref+N reads N from there; offset pages on."
)
# Written out, since a schema derived at each call costs time and its nullable types cost tokens.
RECALL_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {"query": {"type": "string"}, "ref": {"type": "string"}, "offset": {"type": "integer"}},
}
USAGE_DESCRIPTION = "See how full your context window is."

# Before any request has been measured the window is unknown, and this fits a small one.
_DEFAULT_PAGE_TOKENS = 1000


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
    transcript = searcher.transcripts.read(messages, thread)
    loaded = Ledger.load_or_empty(ledger)
    return recall(
        searcher,
        transcript,
        query=_as_text(query),
        ref=_as_text(ref),
        offset=_as_count(offset),
        tokens=loaded.last_call.page_tokens if loaded.last_call else _DEFAULT_PAGE_TOKENS,
        tool_name=tool_name,
        in_view=_whole_in_view(loaded, transcript),
    )


def usage_report(ledger: Mapping[str, Any] | None) -> str:
    """The meter as of the request that the model is answering."""
    last = Ledger.load_or_empty(ledger).last_call
    return str(last.usage) if last else "Usage is unknown: no request has been measured."


def _whole_in_view(ledger: Ledger, transcript: Transcript) -> Callable[[int], bool]:
    hidden = ledger.hidden(transcript)

    def is_whole(position: int) -> bool:
        edit = ledger.edit_of(transcript.refs[position])
        return position not in hidden and edit.but(recalled="") == Edit()

    return is_whole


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
