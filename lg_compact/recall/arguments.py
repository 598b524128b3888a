"""Read the arguments that a model sends to the `recall` tool."""

from collections.abc import Mapping
from typing import NamedTuple

_NOT_GIVEN = frozenset({"", "none", "null", "n/a", "false"})
_MAX_NAME_CHARS = 200


class Arguments(NamedTuple):
    """The arguments of one call. Those that were not given are empty."""

    query: str
    grep: str
    by: str
    ref: str
    offset: int


def read_arguments(sent: Mapping[str, object]) -> Arguments:
    """Normalize the arguments that a model sent, and never raise. Small ones send nulls, lists and numbers as text."""
    query, grep = _as_text(sent.get("query")).strip(), _as_text(sent.get("grep"))
    if sent.get("grep") is True:  # taken for a flag
        query, grep = "", query
    # Alone, "null" is worth searching for. Beside a query it says that there is no pattern.
    if not grep.strip() or (query and grep.lower() in _NOT_GIVEN):
        grep = ""
    by, ref = _as_name(sent.get("by")), _as_name(sent.get("ref"))
    return Arguments(query, grep, by, ref, _as_count(sent.get("offset")))


def _as_text(value: object) -> str:
    """Convert an argument to text. A list becomes its items joined by `|`, and None becomes ""."""
    if isinstance(value, list):
        return "|".join(str(item) for item in value if item)
    return str(value or "")


def _as_name(value: object) -> str:
    """Convert an argument to a short name or ref. Placeholders such as "null" and "n/a" become ""."""
    name = _as_text(value)[:_MAX_NAME_CHARS].strip()
    return "" if name.lower() in _NOT_GIVEN else name


def _as_count(value: object) -> int:
    """Read 1164, 1164.0 and "1,164" as 1164, and anything that is no count as 0."""
    try:
        return max(0, int(float(str(value).replace(",", ""))))
    except (ValueError, OverflowError):
        return 0
