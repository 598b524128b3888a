"""Which messages each summary stands for.

The ledger names only a consolidated summary's whole range. Its parts go to the archive, so that the ledger stays
bounded and an edit still costs only the chunk that it touched.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from lg_compact.core.context import Archive
from lg_compact.core.history.ledger import Placed, Summary
from lg_compact.core.history.transcript import Transcript, content_hash

_PARTS = TypeAdapter(list[Summary])


def archive_parts(archive: Archive, merged: Summary, parts: Sequence[Summary]) -> None:
    archive.put(_key(merged), _PARTS.dump_json(list(parts)).decode())


def place(
    transcript: Transcript, archive: Archive, summaries: Iterable[Summary], usable: Callable[[Summary], bool]
) -> list[Placed]:
    """Find the usable summaries that still match, in order. One that does not gives way to its parts."""
    placed: list[Placed] = []
    pending, opened = list(summaries)[::-1], set()
    while pending:
        summary = pending.pop()
        start = placed[-1][0].stop if placed else transcript.start
        if usable(summary) and (span := _find(transcript, summary, start)):
            placed.append((span, summary))
        elif (key := _key(summary)) not in opened:
            opened.add(key)
            with suppress(ValidationError):
                pending += _PARTS.validate_json(archive.get(key) or "[]")[::-1]
    return placed


def gaps(placed: Sequence[Placed], whole: range) -> list[range]:
    starts = [whole.start, *(span.stop for span, _ in placed)]
    stops = [*(span.start for span, _ in placed), whole.stop]
    return [gap for gap in map(range, starts, stops) if gap]


def _find(transcript: Transcript, summary: Summary, start: int) -> range | None:
    with suppress(ValueError):
        while True:
            start = transcript.identities.index(summary.first, start)
            if span := summary.span_at(transcript, start):
                return span
            start += 1
    return None


def _key(summary: Summary) -> str:
    return content_hash("parts", summary.hash, summary.text)
