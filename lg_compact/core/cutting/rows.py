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
"""Among fewer, nothing is rare."""

_MAX_COLUMNS = 40  # more totals than a notice has room for
_MAX_CATEGORIES = 12
_MAX_NAMED = 6
_RARE = 0.05
_FENCE = 3  # Tukey's "far out": so many interquartile ranges beyond a quartile
_LONGEST_NAME = 40
_LONGEST_JUDGED = 200
_LARGEST_NUMBER = 1e18  # sums of larger ones may overflow a float
_DIGIT = re.compile(r"\d")
_NOT_A_QUANTITY = re.compile(r"(?i:(?:^|[\W_])(?:id|year|zip|code|index|line|port|time|timestamp|at))$|[a-z]Id$|^$")


@dataclass(frozen=True)
class Survey:
    """What a cut says of all the rows, and which rows it should show."""

    totals: list[str]
    odd: list[int]
    """Indexes of rows: one for each oddity, then a second for each, and so on."""


def survey(rows: Sequence[Any]) -> Survey:
    """Compute each column's totals, and find the rows with rare, missing or outlying values."""
    records = list(map(_fields, rows))
    names = Counter(chain.from_iterable(records))
    totals: list[str] = []
    oddities: list[list[int]] = []
    for name in islice(names, _MAX_COLUMNS):
        total, odd = _column(name, [record.get(name) for record in records])
        if total:
            totals.append(f"{name[:_LONGEST_NAME] or 'index'}: {total}")
        oddities += odd
    oddities.sort(key=len)
    return Survey(totals, list(dict.fromkeys(round_robin(oddities))))


def _fields(row: Any) -> Mapping[str, Any]:
    """Return a row's values by name, with those of the objects directly inside it."""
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


def _column(name: str, values: Sequence[Any]) -> tuple[str, list[list[int]]]:
    """Summarize a column, and find its unusual rows.

    The summary is a short text, such as the count of each value or the range of the numbers. The rows are given by
    index, in one list for each reason, such as a rare value or an error.
    """
    places: dict[str, list[int]] = defaultdict(list)
    for at, value in enumerate(values):
        places[_label(value)].append(at)
    numbers = {at: value for at, value in enumerate(values) if _is_number(value)}
    others = [at for at in range(len(values)) if at not in numbers]
    # A code with a leading zero, or an amount such as "1,200", would be missing from a range or a sum.
    is_numeric = len(numbers) > len(others) and not any(_DIGIT.search(_label(values[at])) for at in others)
    rare = _RARE * len(values)
    if len(places) <= min(_MAX_CATEGORIES, len(values) // 3):
        commonest = sorted(places, key=lambda label: -len(places[label]))
        total = ", ".join(f"{label[:_LONGEST_NAME]} x{len(places[label])}" for label in commonest[:_MAX_NAMED])
        if len(places) > _MAX_NAMED:
            total += f" and {len(places) - _MAX_NAMED} more"
        if not others and len(places) > _MAX_NAMED:
            total = _range(name, numbers.values())
        return total, [rows for label, rows in places.items() if len(rows) <= rare or _is_error(label)]
    empty = places.get("empty", [])
    if is_numeric:
        total = _range(name, numbers.values())
        if len(others) > len(empty):
            total += f", no number x{len(others) - len(empty)}"
        odd = [others, *_outliers(numbers)]
    else:
        filled = [at for label, rows in places.items() if label != "empty" for at in rows]
        troubled = [rows[0] for label, rows in places.items() if _is_error(label)]
        distinct = len(places) - bool(empty)
        total = f"{distinct} distinct" if distinct < len(filled) else ""
        odd = [empty, filled, troubled]
    if empty:
        total = ", ".join(filter(None, (total, f"empty x{len(empty)}")))
    return total, [rows for rows in odd if 0 < len(rows) <= rare]


def _label(value: Any) -> str:
    if value is None or value in ("", []):
        return "empty"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)


def _is_error(label: str) -> bool:
    return mentions_error(label[:_LONGEST_JUDGED])


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < _LARGEST_NUMBER


def _range(name: str, numbers: Iterable[float]) -> str:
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
    reach = _FENCE * (upper - lower)
    most = max(1, int(_RARE * len(rising)))
    low = [at for at in rising[:most] if numbers[at] < lower - reach]
    high = [at for at in reversed(rising[-most:]) if numbers[at] > upper + reach]
    return [low, high]
