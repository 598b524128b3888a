"""Rank the lines of a table in CSV, TSV, Markdown, aligned columns or JSON Lines: the header, then unusual rows.

It also handles a list of rows as Python prints it, which LangChain's SQL tools return. Each row then counts as a line.
"""

import ast
import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from lg_compact.core.cutting.lines import Ranking
from lg_compact.core.cutting.rows import MIN_ROWS, survey

_BARS, _SPACES = "|│", " "
_DELIMITERS = "\t" + _BARS + ",;" + _SPACES
_BETWEEN_COLUMNS = re.compile(r" {2,}")
_MIN_REGULAR_SHARE = 0.8  # a title, a footer and a few broken rows may take up the rest
_MAX_HEADER_LINE = 10  # a title and tags may come before the header
_LINES_TRIED = 100
_MAX_BROKEN_ROWS = 10  # rows of the wrong width that are shown before the odd ones
_COLUMN_NAME = re.compile(r"(?:[^\W\d]|[#%(_*`]).{0,59}|")
_TIME = re.compile(r"\d:\d\d")
_HORIZONTAL_RULE = re.compile(r"[-+|:= \u2500-\u257f]+")
_BEFORE_PRINTED_ROW = re.compile(r"(?<=\), )(?=\()|(?<=\}, )(?=\{)")
_MAX_PRINTED_CHARS = 1_000_000  # Python's parser is slow
# No leading zeros: those are codes.
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,17})(\.\d+)?")


def rank_table(lines: Sequence[str]) -> Ranking | None:
    """Rank a table's untruncated lines: the header, then broken and unusual rows. Return None for any other text.

    A table of fewer than `MIN_ROWS` rows also gives None.
    """
    for delimiter in _DELIMITERS:
        try:
            header = _find_header(lines[:_LINES_TRIED], delimiter)
            if header is not None:
                return _rank_delimited(lines, delimiter, header)
        except csv.Error:
            continue
    return None


def rank_json_lines(lines: Sequence[str]) -> Ranking | None:
    """Rank the untruncated lines of JSON Lines, unusual rows first. Return None for any other text.

    Fewer than `MIN_ROWS` objects also give None.
    """
    objects = [at for at, line in enumerate(lines) if line.startswith("{")]
    if len(objects) < max(MIN_ROWS, _MIN_REGULAR_SHARE * len(lines)):
        return None
    try:
        rows = {at: json.loads(lines[at]) for at in objects}
        return _rank_rows(rows, [])
    except (ValueError, RecursionError):
        return None


def split_printed_rows(text: str) -> list[str]:
    """Split a printed Python list of tuples or dicts into its rows. Return nothing for any other text.

    A list of fewer than `MIN_ROWS` rows, or of over a million characters, also gives nothing.
    """
    is_list = text.startswith(("[(", "[{'")) and len(text) <= _MAX_PRINTED_CHARS
    pieces = _BEFORE_PRINTED_ROW.split(text) if is_list else []
    return pieces if len(pieces) >= MIN_ROWS else []


def rank_printed_rows(pieces: Sequence[str]) -> Ranking | None:
    """Rank the pieces from `split_printed_rows`, unusual rows first. Return None if they cannot be parsed."""
    try:
        rows = [_literal_value(ast.parse(piece.strip("[], \n"), mode="eval").body) for piece in pieces]
        return _rank_rows(dict(enumerate(rows)), [])
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # the last is the parser's stack overflowing
        return None


def _literal_value(node: ast.expr | None) -> Any:
    """Convert a parsed literal to its value without evaluating it. Anything else, such as a date, stays text."""
    match node:
        case ast.Tuple(elts=cells):
            return list(map(_literal_value, cells))
        case ast.Dict(keys=keys, values=values):
            return {str(_literal_value(key)): _literal_value(value) for key, value in zip(keys, values, strict=True)}
        case ast.Constant(value=value):
            return value
        case ast.Call(func=ast.Name(id="Decimal"), args=[ast.Constant(value=str(digits))]):
            return _number_or_text(digits)
    return node and _number_or_text(ast.unparse(node))


def _rank_delimited(lines: Sequence[str], delimiter: str, header: int) -> Ranking | None:
    """Rank a table whose header is at line `header`. Return None if too few rows are as wide as the header."""
    records = dict(_parse_records(lines, delimiter))
    names = records.get(header, [])
    below = {at: cells for at, cells in records.items() if at > header}
    rows = {
        at: dict(zip(names, map(_number_or_text, cells), strict=True))
        for at, cells in below.items()
        if len(cells) == len(names)
    }
    if len(rows) < max(MIN_ROWS, _MIN_REGULAR_SHARE * len(below)):
        return None
    broken = [at for at in below if at not in rows]
    return _rank_rows(rows, [header, *broken[:_MAX_BROKEN_ROWS]], len(broken))


def _rank_rows(rows: dict[int, Any], first: list[int], broken: int = 0) -> Ranking:
    """Rank the lines in `first` and then the unusual rows, with the column totals as facts.

    `rows` maps a line to its parsed row. `broken` counts the lines that were left out for their width.
    """
    places = list(rows)
    found = survey(list(rows.values()))
    count = f"{len(rows):,} rows in all" + (f", not counting {broken:,} of another width" if broken else "")
    return Ranking([*first, *(places[row] for row in found.odd)], facts=[count, *found.totals])


def _find_header(lines: Sequence[str], delimiter: str) -> int | None:
    """Return the index of the first line with the usual number of cells, or None unless they look like column names.

    It is also None if the lines are not regular enough for a table, or that line is not among the first ten.
    """
    records = dict(_parse_records(lines, delimiter))
    widths = Counter(map(len, records.values()))
    width = max(widths, key=widths.__getitem__, default=0)
    # Indented code and prose would pass for two columns.
    if width < (3 if delimiter == _SPACES else 2) or widths[width] < _MIN_REGULAR_SHARE * len(records):
        return None
    at, names = next((at, cells) for at, cells in records.items() if len(cells) == width)
    are_names = all(_COLUMN_NAME.fullmatch(name) and not _TIME.search(name) for name in names)
    return at if at < _MAX_HEADER_LINE and are_names and len(set(names)) == width else None


def _parse_records(lines: Sequence[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the index of each record's first line, with its cells. A quoted cell may run over several lines."""
    if delimiter == _SPACES:
        # Not stripped on the left: pandas gives its index no name.
        tabbed = (_BETWEEN_COLUMNS.sub("\t", line.rstrip()) for line in lines)
        reader = csv.reader(tabbed, delimiter="\t", quoting=csv.QUOTE_NONE)
    elif delimiter in _BARS:
        bare = (line.strip().removeprefix(delimiter).removesuffix(delimiter) for line in lines)
        reader = csv.reader(bare, delimiter=delimiter, quoting=csv.QUOTE_NONE, escapechar="\\")
    else:
        reader = csv.reader(lines, delimiter=delimiter)
    at = 0
    for cells in reader:
        if cells and not _HORIZONTAL_RULE.fullmatch(lines[at]):
            yield at, [cell.strip().lstrip("\ufeff") for cell in cells]
        at = reader.line_num


def _number_or_text(cell: str) -> str | float:
    """Convert a cell to a number if it is a plain one, and otherwise return it as it is."""
    number = _NUMBER.fullmatch(cell)
    if number is None:
        return cell
    return float(cell) if number[1] else int(cell)
