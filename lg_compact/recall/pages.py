"""Lay out a page of originals, read in order or found by a search.

Originals come quoted, with their author. Outside the quotation marks, a heading gives their place in the thread and
their date, and a last line says how to go on. A page has at most `chars` characters.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from itertools import groupby

from lg_compact.core.quoting import quoted
from lg_compact.recall.grep import Line, Matches
from lg_compact.recall.hits import Hit
from lg_compact.recall.neighbours import Piece, excerpt_of, neighbours_of
from lg_compact.recall.originals import Originals, author

# Characters of a hit, by its rank. The best gets room for a whole function, and the rest for a turn of a chat.
_WIDTHS = (1400, 800, 600, 400)
_MIN_WIDTH = 60
_GAP_MARK = "\n[… on at offset {} …]\n"
# A gap that is shorter than this is cheaper filled than marked.
_MIN_GAP_CHARS = 60
_MORE_LINES = "[More: the same call with offset={}]"
_MORE_MATCHES = "[More matches: the same query with offset={}. To read on, give a ref and its offset.]"


def reading_page(originals: Originals, span: range, offset: int, tool_name: str, chars: int) -> str:
    """Lay out the originals in `span` from `offset` on. The last line gives the call that reads the next page.

    Returns "" if nothing fits, and a notice if `offset` is past the end.
    """
    transcript = originals.transcript

    def next_page_hint(position: int, at: int) -> str:
        """Write the `recall` call that reads on from offset `at` of the message at `position`."""
        rest = range(position, span.stop)
        ref = transcript.span_ref(rest) if len(rest) > 1 else transcript.refs[position]
        return f'[More: {tool_name}(ref="{ref}", offset={at})]'

    def quote_message(position: int, text: str) -> str:
        """Quote a message's text, under a heading if it opens the page or a new date."""
        element = quoted("said", text, by=author(transcript, position), ref=transcript.refs[position])
        if page and originals.dates[position] == originals.dates[position - 1]:
            return element
        return f"{_heading(originals, position)}\n{element}"

    reserved = len(next_page_hint(span.start, 10**10))
    room = chars - reserved
    page: list[str] = []
    for position in span:
        text = originals[position]
        if offset and offset >= len(text):
            offset -= len(text)
            continue
        rest = text[offset : offset + chars]
        whole = quote_message(position, rest)
        if position == span[-1] and len(whole) < room + reserved:
            return "\n".join([*page, whole])
        if len(whole) < room:
            page.append(whole)
            room -= len(whole) + 1
            offset = 0
            continue
        # A message that could be whole on the next page is not split for the sake of a few words.
        can_wait = page and room < chars // 3 and len(whole) < chars - reserved
        part = "" if can_wait else _longest_fitting_prefix(rest, room - 1, partial(quote_message, position))
        if part:
            page.append(quote_message(position, part))
        return "\n".join([*page, next_page_hint(position, offset + len(part))]) if page else ""
    return "That offset is past the end."


def _longest_fitting_prefix(text: str, room: int, wrap: Callable[[str], str]) -> str:
    """Return about the longest start of `text` whose `wrap` fits in `room`, up to a line's end where one is near."""
    while text:
        excess = len(wrap(text)) - room
        if excess <= 0:
            break
        text = text[: max(0, len(text) - max(1, excess // 3))]  # quoting can triple a text's length
    return text[: text.rfind("\n", len(text) * 3 // 4) + 1] or text


def grep_page(originals: Originals, matches: Matches, offset: int, chars: int) -> str:
    """Lay out as many matching lines as fit. The first of them is number `offset` of all that match.

    `matches` must hold a line. If even the first does not fit, it is cut.
    """
    transcript = originals.transcript
    count = f"[matches: {matches.total:,}; messages: {len(matches.positions):,}; @N is the offset of a line]"

    def render_lines(lines: Sequence[Line]) -> str:
        """Write the page for these lines: the count, the lines grouped by message, and how to get more."""
        parts = [count]
        for position, group in groupby(lines, lambda line: line.position):
            text = "\n".join(f"@{line.offset} {line.text}" for line in group)
            attributes = {"by": author(transcript, position), "ref": transcript.refs[position]}
            parts.append(quoted("said", text, **attributes, date=originals.dates[position]))
        shown = offset + len(lines)
        return "\n".join([*parts, _MORE_LINES.format(shown)] if shown < matches.total else parts)

    fitting = bisect_right(
        range(1, len(matches.lines) + 1), chars, key=lambda lines: len(render_lines(matches.lines[:lines]))
    )
    if fitting:
        return render_lines(matches.lines[:fitting])
    first = matches.lines[0]
    return render_lines(
        [
            first._replace(
                text=_longest_fitting_prefix(first.text, chars, lambda text: render_lines([first._replace(text=text)]))
            )
        ]
    )


def search_page(originals: Originals, hits: Sequence[Hit], offset: int, span: Container[int], chars: int) -> str:
    """Lay out as many hits from `offset` on as fit, in the thread's order. Neighbours come only from `span`.

    Weak hits start a page of their own. The last line says how to get more, and the page is "" if no hit fits.
    """
    room = chars - len(_MORE_MATCHES.format(len(hits))) - 1
    subqueries = len({hit.query for hit in hits})
    pieces: list[Piece] = []
    first = offset
    for hit in hits[first:]:
        if hit.is_weak and not hits[first].is_weak:
            break
        # Half of each subquery's share leaves the other half for neighbours and tags.
        width = min(_WIDTHS[min(hit.rank, len(_WIDTHS) - 1)], room // subqueries // 2)
        ways = _layouts(hit, originals, span, width, is_needed=hit.rank == 0 or offset == first)
        fitting = next((added for added in ways if len(_render_pieces(originals, pieces + added)) <= room), None)
        if fitting is None:
            break
        pieces += fitting
        offset += 1
    page = _render_pieces(originals, pieces)
    return f"{page}\n{_MORE_MATCHES.format(offset)}" if page and offset < len(hits) else page


def _layouts(
    hit: Hit, originals: Originals, span: Container[int], width: int, *, is_needed: bool
) -> Iterator[list[Piece]]:
    """Yield ways to show a hit, largest first: with its neighbours, then, if `is_needed`, alone and ever narrower.

    Only neighbours at positions in `span` are shown. `width` is the size of the first excerpt in characters.
    """
    width = max(width, _MIN_WIDTH)
    excerpt = excerpt_of(hit, originals, width)
    neighbours = neighbours_of(excerpt, hit.query, originals, width * 2 // 3)
    yield [excerpt, *(piece for piece in neighbours if piece.position in span)]
    while is_needed and width >= _MIN_WIDTH:
        yield [excerpt_of(hit, originals, width)]
        width = width * 2 // 3


def _render_pieces(originals: Originals, pieces: list[Piece]) -> str:
    """Quote the pieces by message, in the thread's order, with a heading before each run of adjacent messages."""
    transcript, dates = originals.transcript, originals.dates
    shown = _merge_by_position(pieces)
    lines = []
    for position, parts in shown.items():
        text = originals[position]
        is_whole = len(parts[0]) == len(text)
        opens_run = position - 1 not in shown or dates[position - 1] != dates[position]
        if opens_run:
            lines.append(_heading(originals, position))
        attributes = {"by": author(transcript, position)}
        # A ref costs as much as a short turn, and a whole message in a run can be reached from the first one's.
        if opens_run or not is_whole:
            attributes["ref"] = transcript.refs[position]
        if not is_whole:
            attributes |= {"offset": str(parts[0].start), "of": str(len(text))}
        body = text[parts[0].start : parts[0].stop]
        for part in parts[1:]:
            body = body.rstrip("\n") + _GAP_MARK.format(part.start) + text[part.start : part.stop]
        lines.append(quoted("said", body, **attributes))
    return "\n".join(lines)


def _merge_by_position(pieces: list[Piece]) -> dict[int, list[range]]:
    """Group pieces by message, in order, and merge those that overlap or nearly touch."""
    joined: dict[int, list[range]] = defaultdict(list)
    for position, part in sorted(pieces, key=lambda piece: (piece.position, piece.part.start)):
        parts = joined[position]
        if parts and part.start < parts[-1].stop + _MIN_GAP_CHARS:
            parts[-1] = range(parts[-1].start, max(parts[-1].stop, part.stop))
        else:
            parts.append(part)
    return joined


def _heading(originals: Originals, position: int) -> str:
    """Write the line that gives a message's place and date, such as `[message 3 of 40, 2024-05-01]`."""
    place, date = f"message {position + 1} of {len(originals.transcript)}", originals.dates[position]
    return f"[{place}, {date}]" if date else f"[{place}]"
