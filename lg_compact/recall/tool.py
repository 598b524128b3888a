"""The body of the model's `recall` tool.

Whatever the model passes, it gets text of at most `chars` characters and never an exception. Originals come
quoted, with their author, and a last line says how to go on.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.lines import one_line
from lg_compact.core.quoting import quoted
from lg_compact.recall.excerpts import around_match
from lg_compact.recall.originals import author, original
from lg_compact.recall.search import Passage, Searcher
from lg_compact.recall.terms import terms_of

_REF = re.compile(r"(?<![0-9a-z])m?([0-9a-f]{6})(?![0-9a-z])(?:\s*\+\s*(\d{1,9}))?")
_NO_REF = frozenset({"", "none", "null", "n/a"})
_EXCERPT_WIDTHS = (700, 500, 350, 250, 160, 100, 60)
_MORE_MATCHES = "[Read on with a ref and its offset. More matches: the same query with offset={}]"
_PASSAGES_A_PAGE = 6


def recall(
    searcher: Searcher,
    transcript: Transcript,
    *,
    query: str = "",
    ref: str = "",
    offset: int = 0,
    chars: int,
    tool_name: str = "recall",
) -> str:
    """Search for `query`, read `ref`, or search inside `ref`.

    `offset` counts characters when reading, and passages when searching.
    """
    query, ref, offset = query.strip(), ref[:200].strip().lower(), max(0, offset)
    if ref in _NO_REF and len(query) < 20 and _span(transcript, query.lower()):
        query, ref = "", query.lower()
    span = range(len(transcript)) if ref in _NO_REF else _span(transcript, ref)
    if not query and ref in _NO_REF:
        answer = "Give a query to search the earlier messages, or a ref to read one."
    elif query:
        # A small model often makes up a ref to go with a good query.
        note = "" if span or ref in _NO_REF else "No message has that ref, so all were searched.\n"
        within = span or range(len(transcript))
        answer = note + _search(searcher, transcript, query, within, offset, chars - len(note), tool_name)
    elif span:
        answer = _read(transcript, span, offset, chars, tool_name)
    else:
        shown = one_line(re.sub(r"[<>]", "", ref), 40)
        answer = f'No message has the ref "{shown}". Copy a ref exactly, or give a query instead.'
    return answer if len(answer) <= chars else ""


def _span(transcript: Transcript, ref: str) -> range:
    match = _REF.search(ref)
    if not match or (start := transcript.positions.get(f"m{match[1]}")) is None:
        return range(0)
    return range(start, min(len(transcript), start + max(1, int(match[2] or 1))))


def _read(transcript: Transcript, span: range, offset: int, chars: int, tool_name: str) -> str:
    """One page. The next page's ref starts at the message where this one stops, so no page rereads the span."""

    def onward(position: int, at: int) -> str:
        rest = range(position, span.stop)
        ref = transcript.span_ref(rest) if len(rest) > 1 else transcript.refs[position]
        return f'[More: {tool_name}(ref="{ref}", offset={at})]'

    reserved = len(onward(span.start, 10**10))
    room = chars - reserved
    page: list[str] = []
    for position in span:
        text = original(transcript, position)
        if offset and offset >= len(text):
            offset -= len(text)
            continue
        rest, said = text[offset : offset + chars], partial(_said, transcript, position)
        if len(whole := said(rest)) < room + reserved * (position == span[-1]):
            page.append(whole)
            room, offset = room - len(whole) - 1, 0
            continue
        # A message that could be whole on the next page is not split for the sake of a few words.
        if part := "" if page and room < chars // 3 else _fitting(rest, room - 1, said):
            page.append(said(part))
        return "\n".join([*page, onward(position, offset + len(part))]) if page else ""
    return "\n".join(page) or "That offset is past the end."


def _fitting(text: str, room: int, wrap: Callable[[str], str]) -> str:
    """The longest start of the text that fits once wrapped, up to a line's end where one is near."""
    while text and (excess := len(wrap(text)) - room) > 0:
        text = text[: max(0, len(text) - max(1, excess // 3))]  # quoting can triple a text's length
    return text[: text.rfind("\n", len(text) * 3 // 4) + 1] or text


def _search(
    searcher: Searcher, transcript: Transcript, query: str, span: range, offset: int, chars: int, tool_name: str
) -> str:
    limit = min(offset, 10_000) + _PASSAGES_A_PAGE + 1
    found = searcher.search(transcript, query, since=span.start, before=span.stop, limit=limit, skip_tools=[tool_name])
    if not found:
        return "Nothing matches. Try other words, or a name as it was written."
    if offset >= len(found):
        return "No more matches. To read on in a message, give its ref and offset without a query."
    room, terms = chars - len(_MORE_MATCHES.format(limit)), terms_of(query)
    page: list[str] = []
    shown: list[tuple[int, range]] = []
    for passage in found[offset : offset + _PASSAGES_A_PAGE]:
        # Only the first passage of a page is narrowed to fit. The others can wait for the next page.
        excerpts = _excerpts(transcript, passage, terms)
        fitting = (pair for pair in islice(excerpts, 1 if page else None) if len(pair[1]) < room)
        if not (excerpt := next(fitting, None)):
            break
        part, element = excerpt
        if not any(position == passage.position and part[len(part) // 2] in seen for position, seen in shown if part):
            page.append(element)
            shown.append((passage.position, part))
            room -= len(element) + 1
        offset += 1
    if page and offset < len(found):
        page.append(_MORE_MATCHES.format(offset))
    return "\n".join(page)


def _excerpts(transcript: Transcript, passage: Passage, terms: list[str]) -> Iterator[tuple[range, str]]:
    """Ever narrower quotations around the match."""
    text = original(transcript, passage.position)
    for width in _EXCERPT_WIDTHS:
        part = around_match(text, passage, terms, width)
        place = "" if len(part) == len(text) else str(part.start)
        yield part, _said(transcript, passage.position, text[part.start : part.stop], offset=place)


def _said(transcript: Transcript, position: int, text: str, **attributes: str) -> str:
    return quoted("said", text, by=author(transcript, position), ref=transcript.refs[position], **attributes)
