"""Parse a transcript file, keeping the line of each JSON object for errors and notes."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from lg_compact.cli.errors import CommandError
from lg_compact.cli.terminal import brief

Fields = dict[str, Any]

FORMAT_HINT = "A transcript is a list of messages, or a request, run, thread state or log that holds one."

_MAX_BYTES = 200_000_000
_MAX_NOTES = 20  # a screenful
_BLANK = re.compile(r"\s*")
_STRING_OR_BRACE = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{}]')


class UnreadableError(ValueError):
    """An item of the file cannot be read as a message."""

    def __init__(self, cause: str, item: object = None) -> None:
        super().__init__(cause)
        self.item = item


@contextmanager
def reading(item: object) -> Iterator[None]:
    """Turn any error caused by an unexpected shape into an `UnreadableError` about this item."""
    try:
        yield
    except UnreadableError as error:
        raise UnreadableError(str(error), item if error.item is None else error.item) from None
    except KeyError as error:
        raise UnreadableError(f"this message lacks `{error.args[0]}`", item) from None
    except (ValueError, TypeError, AttributeError, IndexError, RecursionError):
        raise UnreadableError("this message's content or tool calls have an unknown shape", item) from None


class _Object(Fields):
    """A JSON object numbered in the order of closing braces, from which its line can be found."""

    ordinal: int


class Source:
    """A parsed transcript file, with the notes made while reading it."""

    def __init__(self, path: Path) -> None:
        self._text = _read_text(path)
        self._objects = 0
        self._counts: Counter[str] = Counter()
        self._first_items: dict[str, object] = {}
        try:
            self._values = dict(self._parse_values())
        except json.JSONDecodeError as error:
            found = brief(self._text[error.pos : error.pos + 80].partition("\n")[0], 20)
            place = f"at `{found}`" if found else "where it ends"
            raise CommandError(
                f"{path}, line {error.lineno}: not valid JSON {place} ({error.msg}). {FORMAT_HINT}"
            ) from None
        except (RecursionError, ValueError):
            raise CommandError(
                f"{path}: its JSON is nested too deep or holds a number with too many digits. {FORMAT_HINT}"
            ) from None

    @property
    def values(self) -> list[Any]:
        """The file's top-level values: one for JSON, and many for JSON Lines."""
        return list(self._values.values())

    def note(self, what: str, item: object) -> None:
        """Record that an item was left out or not understood."""
        self._counts[what] += 1
        self._first_items.setdefault(what, item)

    def notes(self) -> list[str]:
        """Return a line for each of the first 20 kinds of note, with its count and first line, and one for the rest."""
        counts = list(self._counts.items())
        notes = []
        for what, count in counts[:_MAX_NOTES]:
            more = f" and {count - 1:,} more" if count > 1 else ""
            notes.append(f"line {self.line_of(self._first_items[what])}{more}: {what}.")
        rest = sum(count for _, count in counts[_MAX_NOTES:])
        if rest:
            notes.append(f"{rest:,} more of other kinds.")
        return notes

    def line_of(self, item: object) -> int:
        """Return the line where an object begins, or for any other item the top-level value that holds it.

        Return 1 if the item cannot be found.
        """
        if isinstance(item, _Object):
            start = self._object_starts[item.ordinal]
        else:
            start = next((start for start, value in self._values.items() if _is_or_contains(value, item)), 0)
        return self._text.count("\n", 0, start) + 1

    def _parse_values(self) -> Iterator[tuple[int, Any]]:
        """Yield each top-level JSON value of the file, with its offset."""
        decoder = json.JSONDecoder(object_hook=self._number_object)
        end = 0
        while True:
            blank = _BLANK.match(self._text, end)
            start = blank.end() if blank else end
            if start == len(self._text):
                return
            value, end = decoder.raw_decode(self._text, start)
            yield start, value

    def _number_object(self, fields: Fields) -> _Object:
        """Give a parsed JSON object the next ordinal, from which its line can be found."""
        numbered = _Object(fields)
        numbered.ordinal = self._objects
        self._objects += 1
        return numbered

    @cached_property
    def _object_starts(self) -> list[int]:
        """The offset of each object, in closing order. `json` keeps no positions, so they are found only on demand."""
        opened, closed = [], []
        for token in _STRING_OR_BRACE.finditer(self._text):
            if token[0] == "{":
                opened.append(token.start())
            elif token[0] == "}":
                closed.append(opened.pop())
        return closed


def _is_or_contains(value: object, item: object) -> bool:
    """Tell whether a value is this very item, or a list that holds it."""
    return value is item or (isinstance(value, list) and any(each is item for each in value))


def _read_text(path: Path) -> str:
    """Read a JSON file in any Unicode encoding. Raise `CommandError` if it is too large or is not text."""
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1) if path.stat().st_size <= _MAX_BYTES else None
    if data is None or len(data) > _MAX_BYTES:
        raise CommandError(f"{path} is larger than {_MAX_BYTES:,} bytes. Replay a part of it.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise CommandError(f"{path}, line {line}: not Unicode text. Save the transcript as UTF-8 JSON.") from None
