"""Finds the messages that each entry of the log summarizes.

The ledger names only a merged entry's whole range. Its parts go to the archive, so that the ledger stays bounded and
an edit still costs only the parts that were made from what it touched.
"""

from collections.abc import Callable, Iterable, Sequence

from pydantic import TypeAdapter, ValidationError

from lg_compact.core.context import Archive
from lg_compact.core.history.ledger import Placed, Summary, end_of_log
from lg_compact.core.history.transcript import Transcript, content_hash

_PARTS = TypeAdapter(list[Summary])


def archive_parts(archive: Archive, merged: Summary, parts: Sequence[Summary]) -> None:
    """Store the entries that were merged into `merged`, so that they can be reused after an edit."""
    archive.put(_archive_key(merged), _PARTS.dump_json(list(parts), exclude_defaults=True).decode())


def place(
    transcript: Transcript,
    archive: Archive,
    summaries: Iterable[Summary],
    usable: Callable[[Summary], bool] = lambda _: True,
) -> list[Placed]:
    """Match summaries to the transcript, and return those that are still valid and `usable`, each with its span.

    A merged summary that is not is replaced by its archived parts, which are checked in the same way.
    """
    placed: list[Placed] = []
    pending = list(summaries)[::-1]
    opened: set[str] = set()
    follows_an_edit = False
    while pending:
        summary = pending.pop()
        span = summary.find(transcript, end_of_log(transcript, placed))
        # A version 1 summary does not say what its summarizer saw, which may have been all that came before.
        may_be_tainted = follows_an_edit and summary.saw is None
        if span and usable(summary) and not may_be_tainted:
            placed.append((span, summary))
            continue
        parts = [] if _archive_key(summary) in opened else _archived_parts(archive, summary)
        opened.add(_archive_key(summary))
        pending += parts[::-1]
        follows_an_edit = follows_an_edit or not (span or parts)
    return placed


def gaps(placed: Sequence[Placed], whole: range) -> list[range]:
    """Return the ranges of `whole` that no entry covers."""
    starts = [whole.start, *(span.stop for span, _ in placed)]
    stops = [*(span.start for span, _ in placed), whole.stop]
    return [gap for gap in map(range, starts, stops) if gap]


def _archived_parts(archive: Archive, merged: Summary) -> list[Summary]:
    """Return the archived entries that were merged into this one, or []."""
    try:
        return _PARTS.validate_json(archive.get(_archive_key(merged)) or "[]")
    except ValidationError:
        return []


def _archive_key(summary: Summary) -> str:
    """Return the key under which a merged entry's parts are archived."""
    return content_hash("parts", summary.hash, summary.text)
