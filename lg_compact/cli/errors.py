"""Report a user's mistake in one line: what happened, then what to do."""

import sqlite3

from lg_compact.core.errors import CompactionError, UnknownWindowError


class CommandError(Exception):
    """An error that is shown as its message alone, with no traceback."""


EXPECTED = (CommandError, CompactionError, OSError, sqlite3.Error)


def explain(error: BaseException) -> str:
    """Return an expected error as one line, in the command line's own terms."""
    text = str(error)
    if isinstance(error, UnknownWindowError):
        text = text.replace("window=32_768", "--window 32768")
    elif isinstance(error, OSError) and error.filename:
        text = f"{error.filename}: {error.strerror}. Check the path."
    elif isinstance(error, sqlite3.Error):
        text = f"SQLite cannot use that file: {error}. Check the path."
    return " ".join(text.split())
