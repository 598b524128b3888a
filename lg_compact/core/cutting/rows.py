"""Describe the rows of a table or a JSON array: totals for each column, and the unusual rows."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from lg_compact.core.cutting.lines import round_robin
from lg_compact.core.cutting.logs import mentions_error

MIN_ROWS = 20
"""The fewest rows worth a survey. Among fewer, no value counts as rare."""

_MAX_COLUMNS = 40  # more totals than a notice has room for
_MAX_CATEGORIES = 12
_MAX_CATEGORIES_LISTED = 6
_RARE_SHARE = 0.05
_OUTLIER_FENCE = 3  # Tukey's "far out": so many interquartile ranges beyond a quartile
_MAX_NAME_CHARS = 40
_MAX_CHARS_SCANNED = 200
_MAX_NUMBER = 1e18  # sums of larger ones may overflow a float
_DIGIT = re.compile(r"\d")
_NOT_A_QUANTITY = re.compile(r"(?i:(?:^|[\W_])(?:id|year|zip|code|index|line|port|time|timestamp|at))$|[a-z]Id$|^$")


@dataclass(frozen=True)
class Survey:
    """The totals of a table's columns, and its unusual rows."""

    totals: list[str]
    odd: list[int]
    """The indexes of the unusual rows: one for each reason, then a second for each, and so on."""


def survey(rows: Sequence[Any]) -> Survey:
    """Compute each column's totals, and find the rows with rare, missing or outlying values."""
    records = list(map(_flat_fields, rows))
    names = Counter(chain.from_iterable(records))
    totals: list[str] = []
    oddities: list[list[int]] = []
    for name in islice(names, _MAX_COLUMNS):
        total, odd = _survey_column(name, [record.get(name) for record in records])
        if total:
            totals.append(f"{name[:_MAX_NAME_CHARS] or 'index'}: {total}")
        oddities += odd
    oddities.sort(key=len)
    return Survey(totals, list(dict.fromkeys(round_robin(oddities))))


def _flat_fields(row: Any) -> Mapping[str, Any]:
    """Return a row's values by column name. Nested objects are flattened one level, as `outer.inner`."""
    if isinstance(row, list):
        return {f"column {at + 1}": value for at, value in enumerate(row[:_MAX_COLUMNS])}
    if not isinstance(row, dict):
        return {"values": row}
    fields = {}
    for name, value in row.items():
        if isinstance(value, dict):
            fields.update({f"{name}.{inner}": item for inner, item in value.items()})
        else:
            fields[str(name)] = value
    return fields


def _survey_column(name: str, values: Sequence[Any]) -> tuple[str, list[list[int]]]:
    """Summarize a column, and find its unusual rows.

    The summary is a short text, such as the count of each value or the range of the numbers. The rows are given by
    index, in one list for each reason, such as a rare value or an error.
    """
    places: dict[str, list[int]] = defaultdict(list)
    for at, value in enumerate(values):
        places[_category_of(value)].append(at)
    numbers = {at: value for at, value in enumerate(values) if _is_summable_number(value)}
    others = [at for at in range(len(values)) if at not in numbers]
    # A code with a leading zero, or an amount such as "1,200", would be missing from a range or a sum.
    is_numeric = len(numbers) > len(others) and not any(_DIGIT.search(_category_of(values[at])) for at in others)
    rare = _RARE_SHARE * len(values)
    if len(places) <= min(_MAX_CATEGORIES, len(values) // 3):
        commonest = sorted(places, key=lambda label: -len(places[label]))
        listed = commonest[:_MAX_CATEGORIES_LISTED]
        total = ", ".join(f"{label[:_MAX_NAME_CHARS]} x{len(places[label])}" for label in listed)
        if len(places) > _MAX_CATEGORIES_LISTED:
            total += f" and {len(places) - _MAX_CATEGORIES_LISTED} more"
        if not others and len(places) > _MAX_CATEGORIES_LISTED:
            total = _describe_range(name, numbers.values())
        return total, [rows for label, rows in places.items() if len(rows) <= rare or _is_error_value(label)]
    empty = places.get("empty", [])
    if is_numeric:
        total = _describe_range(name, numbers.values())
        if len(others) > len(empty):
            total += f", no number x{len(others) - len(empty)}"
        odd = [others, *_outliers(numbers)]
    else:
        filled = [at for label, rows in places.items() if label != "empty" for at in rows]
        troubled = [rows[0] for label, rows in places.items() if _is_error_value(label)]
        distinct = len(places) - bool(empty)
        total = f"{distinct} distinct" if distinct < len(filled) else ""
        odd = [empty, filled, troubled]
    if empty:
        total = ", ".join(filter(None, (total, f"empty x{len(empty)}")))
    return total, [rows for rows in odd if 0 < len(rows) <= rare]


def _category_of(value: Any) -> str:
    """Return the text under which a cell's value is counted. None, "" and [] all count as "empty"."""
    if value is None or value in ("", []):
        return "empty"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)


def _is_error_value(label: str) -> bool:
    """Return whether the start of a cell's text mentions an error."""
    return mentions_error(label[:_MAX_CHARS_SCANNED])


def _is_summable_number(value: Any) -> bool:
    """Return whether a value is an int or a float that is small enough to be summed. A bool is not."""
    return type(value) in (int, float) and abs(value) < _MAX_NUMBER


def _describe_range(name: str, numbers: Iterable[float]) -> str:
    """Describe numbers by their range, and by their sum unless the column's name suggests an id or a time."""
    values = list(numbers)
    extent = f"{min(values)} to {max(values)}"
    if _NOT_A_QUANTITY.search(name):
        return extent
    total = sum(values)
    # Twelve digits hide the error of adding floats.
    return f"{extent}, sum {total if isinstance(total, int) else format(math.fsum(values), '.12g')}"


def _outliers(numbers: Mapping[int, float]) -> list[list[int]]:
    """Return the rows that are far below the rest and those far above, the farthest first."""
    rising = sorted(numbers, key=numbers.__getitem__)
    lower, upper = numbers[rising[len(rising) // 4]], numbers[rising[3 * len(rising) // 4]]
    reach = _OUTLIER_FENCE * (upper - lower)
    most = max(1, int(_RARE_SHARE * len(rising)))
    low = [at for at in rising[:most] if numbers[at] < lower - reach]
    high = [at for at in reversed(rising[-most:]) if numbers[at] > upper + reach]
    return [low, high]
