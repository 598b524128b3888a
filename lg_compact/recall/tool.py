"""The body of the model's `recall` tool. Whatever the model asks, it gets one page and never an exception."""

import re
from collections.abc import Callable
from functools import partial

from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.lines import one_line
from lg_compact.core.tokens.estimate import estimate_text
from lg_compact.recall.hits import best_hits, matches_by_thing
from lg_compact.recall.originals import Originals
from lg_compact.recall.pages import reading_page, search_page
from lg_compact.recall.passages import Passage
from lg_compact.recall.search import Searcher

_REF = re.compile(r"(?<![0-9a-z])m?([0-9a-f]{6})(?![0-9a-z])(?:\s*\+\s*(\d{1,9}))?")
_NAME = re.compile(r"[^\W_]*+[_./-][\w./-]*+")  # a path, a code or an identifier of several parts
_NO_REF = frozenset({"", "none", "null", "n/a"})
_LONGEST_REF = 200
_LONGEST_BARE_REF = 20

# Later hits are seldom the answer, and a page stays in view. So a search does not grow with the window.
_SEARCH_TOKENS = 2000
_TOKENS_PER_FURTHER_THING = 400
_MOST_MATCHES = 500
# More than the largest search page can hold.
_HITS_PER_PAGE = 250

# More than most text has, so that a page is first drawn too large and then shrunk to fit.
_CHARS_PER_TOKEN = 6
# Below this a page would be all tags, and reading would not move on.
_SMALLEST_PAGE_CHARS = 300


def recall(
    searcher: Searcher,
    transcript: Transcript,
    *,
    query: str = "",
    ref: str = "",
    offset: int = 0,
    tokens: int,
    tool_name: str = "recall",
    in_view: Callable[[int], bool] = lambda position: False,
) -> str:
    """Search for `query`, read `ref`, or search inside `ref`, in a page of at most `tokens`.

    `offset` counts characters when reading, and hits when searching. `in_view` says whether the model still sees
    the whole message at a position.
    """
    query, ref, offset = query.strip(), ref[:_LONGEST_REF].strip().lower(), max(0, offset)
    if ref in _NO_REF and len(query) < _LONGEST_BARE_REF and _span(transcript, query.lower()):
        query, ref = "", query.lower()
    span, originals = _span(transcript, ref), Originals(transcript, skip_tools=[tool_name])
    if not query:
        if span:
            return _fitted(partial(reading_page, originals, span, offset, tool_name), tokens)
        if ref in _NO_REF:
            return "Give a query to search the earlier messages, or a ref to read one."
        return f'No message has the ref "{_echoed(ref)}". Copy a ref exactly, or give a query instead.'

    # A small model often makes up a ref to go with a good query.
    notes = "" if span or ref in _NO_REF else "No message has that ref, so all were searched.\n"
    span = span or range(len(transcript))
    search = partial(
        searcher.search, transcript, since=span.start, before=span.stop, limit=_MOST_MATCHES, skip_tools=[tool_name]
    )
    matches = matches_by_thing(query, search)
    hits = best_hits(matches, originals, in_view, limit=min(offset, _MOST_MATCHES * len(matches)) + _HITS_PER_PAGE)
    if not hits:
        return f"{notes}Nothing matches. Try other words, or a name as it was written."
    if offset >= len(hits):
        return "No more matches are listed. Narrow the query, or read on with a ref and its offset and no query."
    notes += _not_found(matches)
    tokens = min(tokens, _SEARCH_TOKENS + _TOKENS_PER_FURTHER_THING * (len(matches) - 1))
    page_tokens = tokens - estimate_text(notes)
    return notes + _fitted(partial(search_page, originals, hits, offset, span), page_tokens)


def _span(transcript: Transcript, ref: str) -> range:
    match = _REF.search(ref)
    if not match or f"m{match[1]}" not in transcript.positions:
        return range(0)
    start, length = transcript.positions[f"m{match[1]}"], max(1, int(match[2] or 1))
    return range(start, min(len(transcript), start + length))


def _not_found(matches: dict[str, list[Passage]]) -> str:
    """Hits for the other things, or for the parts of a name, must not pass for a find."""
    missing = []
    for thing, passages in matches.items():
        is_name = _NAME.fullmatch(thing)
        if not passages or (is_name and not any(passage.exact for passage in passages)):
            missing.append(f'"{_echoed(thing)}"')
    return f"Not found as written: {', '.join(missing)}.\n" if missing else ""


def _echoed(argument: str) -> str:
    """Short, and unable to pass for a tag."""
    return one_line(re.sub(r"[<>]", "", argument), 40)


def _fitted(draw: Callable[[int], str], tokens: int) -> str:
    """About the largest page within `tokens`, from a function of its size in characters."""
    chars = max(_SMALLEST_PAGE_CHARS, _CHARS_PER_TOKEN * tokens)
    while True:
        page = draw(chars)
        size = estimate_text(page)
        if size <= tokens or chars == _SMALLEST_PAGE_CHARS:
            return page
        # A little under, so that the next try is the last.
        chars = max(_SMALLEST_PAGE_CHARS, int(0.98 * min(chars, len(page)) * tokens / size))
