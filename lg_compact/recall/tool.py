"""Answer a call of the `recall` tool. Whatever the model asks, it gets one page and never an exception."""

import re
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial

from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.lines import one_line
from lg_compact.core.tokens.estimate import estimate_text
from lg_compact.recall.arguments import Arguments, read_arguments
from lg_compact.recall.grep import find_lines
from lg_compact.recall.hits import best_hits, matches_by_subquery
from lg_compact.recall.originals import Originals, author, written_by
from lg_compact.recall.pages import grep_page, reading_page, search_page
from lg_compact.recall.passages import Passage
from lg_compact.recall.search import Searcher

_REF = re.compile(r"(?<![0-9a-z])m?([0-9a-f]{6})(?![0-9a-z])(?:\s*\+\s*(\d{1,9}))?")
_NAME = re.compile(r"[^\W_]*+[_./-][\w./-]*+")  # a path, a code or an identifier of several parts
_ALL_SEARCHED = ", so all were searched"
_MAX_AUTHORS = 6
_MAX_BARE_REF_CHARS = 20

# Later hits are seldom the answer, and a page stays in view. So a search does not grow with the window.
_SEARCH_TOKENS = 2000
_TOKENS_PER_FURTHER_SUBQUERY = 400
_MAX_MATCHES = 500
_MAX_MATCHES_TO_FILTER = 10_000
# More than the largest search page can hold.
_HITS_PER_PAGE = 250

# More than most text has, so that a page is first drawn too large and then shrunk to fit.
_CHARS_PER_TOKEN = 6
# Below this a page would be all tags, and reading would not move on.
_MIN_PAGE_CHARS = 300


def recall(
    searcher: Searcher,
    transcript: Transcript,
    sent: Mapping[str, object],
    *,
    tokens: int,
    tool_name: str = "recall",
    in_view: Callable[[int], bool] = lambda position: False,
) -> str:
    """Read `ref`, rank the passages that match `query`, or list the lines that match `grep`, in at most `tokens`.

    `ref` and `by` narrow a search to some messages. `offset` counts characters when reading, and matches when
    searching. `in_view` says whether the model still sees the whole message at a position.
    """
    arguments = read_arguments(sent)
    query, grep, by, ref, offset = arguments
    originals, span = Originals(transcript, skip_tools=[tool_name]), messages_to_read(transcript, arguments)
    if span:
        return _fit_page(partial(reading_page, originals, span, offset, tool_name), tokens)
    if not (query or grep) and ref:
        return f'No message has the ref "{_safe_echo(ref)}". Copy a ref exactly, or give a query instead.'
    if not (query or grep or by):
        return "Give a query to search the earlier messages, or a ref to read one."

    positions, notes = _apply_filters(transcript, ref, by)
    if not (query or grep) and notes:
        return notes.replace(_ALL_SEARCHED, "").strip()
    tokens -= estimate_text(notes)
    if grep or not query:
        return notes + _answer_grep(originals, grep or ".", positions, offset, tokens, tool_name)
    search = partial(_search_positions, searcher, transcript, positions, tool_name)
    return notes + _answer_query(originals, matches_by_subquery(query, search), set(positions), offset, tokens, in_view)


def messages_to_read(transcript: Transcript, arguments: Arguments) -> range:
    """Return the positions that a call asks to read. The range is empty for a search, or for an unknown ref.

    A short query that holds a known ref, with no `grep` or `ref` beside it, asks to read that ref.
    """
    if not (arguments.query or arguments.grep):
        return _positions_of_ref(transcript, arguments.ref)
    may_be_ref = not (arguments.grep or arguments.ref) and len(arguments.query) < _MAX_BARE_REF_CHARS
    return _positions_of_ref(transcript, arguments.query) if may_be_ref else range(0)


def _apply_filters(transcript: Transcript, ref: str, by: str) -> tuple[Sequence[int], str]:
    """Return the positions that `ref` and `by` select, and a note for each filter that matched nothing.

    Such a filter is ignored, because small models make them up.
    """
    span = _positions_of_ref(transcript, ref)
    notes = f"No message has that ref{_ALL_SEARCHED}.\n" if ref and not span else ""
    span = span or range(len(transcript))
    positions = written_by(transcript, by, span) if by else span
    if by and not positions:
        authors = Counter(_safe_echo(author(transcript, position)) for position in span).most_common(_MAX_AUTHORS)
        known = ", ".join(name for name, _ in authors)
        notes += f'No message is by "{_safe_echo(by)}"{_ALL_SEARCHED}. Authors include: {known}.\n'
    return positions or span, notes


def _answer_grep(
    originals: Originals, pattern: str, positions: Sequence[int], offset: int, tokens: int, tool: str
) -> str:
    r"""Lay out the lines that match a pattern from `offset` on, or say that there are none.

    If nothing matches, it tries again with `\|` read as "or".
    """
    wanted = range(offset, offset + _HITS_PER_PAGE)
    matches = find_lines(originals.transcript, pattern, positions, wanted, [tool])
    if not (matches.total or matches.note) and "\\|" in pattern:  # "or", as grep without -E writes it
        matches = find_lines(originals.transcript, pattern.replace("\\|", "|"), positions, wanted, [tool])
    if not matches.lines:
        return matches.note + ("No more lines match." if matches.total else "No line matches.")
    tokens = min(tokens, _SEARCH_TOKENS) - estimate_text(matches.note)
    return matches.note + _fit_page(partial(grep_page, originals, matches, offset), tokens)


def _search_positions(
    searcher: Searcher, transcript: Transcript, positions: Sequence[int], tool: str, query: str
) -> list[Passage]:
    """Return the passages that best match `query` among these ascending positions, skipping any use of `tool`."""
    if not positions:
        return []
    since, before, allowed = positions[0], positions[-1] + 1, set(positions)
    limit = _MAX_MATCHES if len(positions) == before - since else _MAX_MATCHES_TO_FILTER
    found = searcher.search(transcript, query, since=since, before=before, limit=limit, skip_tools=[tool])
    return [passage for passage in found if passage.position in allowed][:_MAX_MATCHES]


def _answer_query(
    originals: Originals,
    matches: dict[str, list[Passage]],
    positions: Container[int],
    offset: int,
    tokens: int,
    in_view: Callable[[int], bool],
) -> str:
    """Lay out the best matches of a query from `offset` on, or say that there are none."""
    hits = best_hits(matches, originals, in_view, limit=min(offset, _MAX_MATCHES * len(matches)) + _HITS_PER_PAGE)
    if not hits:
        return "Nothing matches. Try other words, or a name as it was written."
    if offset >= len(hits):
        return "No more matches are listed. Narrow the query, or read on with a ref and its offset and no query."
    notes = _not_found_note(matches)
    tokens = min(tokens, _SEARCH_TOKENS + _TOKENS_PER_FURTHER_SUBQUERY * (len(matches) - 1)) - estimate_text(notes)
    return notes + _fit_page(partial(search_page, originals, hits, offset, positions), tokens)


def _positions_of_ref(transcript: Transcript, ref: str) -> range:
    """Return the positions that a ref names, or an empty range if it is unknown."""
    match = _REF.search(ref.lower())
    if not match or f"m{match[1]}" not in transcript.positions:
        return range(0)
    start, length = transcript.positions[f"m{match[1]}"], max(1, int(match[2] or 1))
    return range(start, min(len(transcript), start + length))


def _not_found_note(matches: dict[str, list[Passage]]) -> str:
    """Write a line that names the subqueries that were not found, or "" if all were.

    Without it, the model would think that the other subqueries' hits answer these too.
    """
    missing = []
    for subquery, passages in matches.items():
        is_name = _NAME.fullmatch(subquery)
        if not passages or (is_name and not any(passage.exact for passage in passages)):
            missing.append(f'"{_safe_echo(subquery)}"')
    return f"Not found as written: {', '.join(missing)}.\n" if missing else ""


def _safe_echo(argument: str) -> str:
    """Shorten a model's argument for quoting, and remove what could pass for a tag."""
    return one_line(re.sub(r"[<>]", "", argument), 40)


def _fit_page(draw: Callable[[int], str], tokens: int) -> str:
    """Return about the largest page within `tokens`. `draw` writes a page of a given size in characters.

    It never draws below `_MIN_PAGE_CHARS`, so a page may exceed a tiny budget.
    """
    chars = max(_MIN_PAGE_CHARS, _CHARS_PER_TOKEN * tokens)
    while True:
        page = draw(chars)
        size = estimate_text(page)
        if size <= tokens or chars == _MIN_PAGE_CHARS:
            return page
        # A little under, so that the next try is the last.
        chars = max(_MIN_PAGE_CHARS, int(0.98 * min(chars, len(page)) * tokens / size))
