"""A user's mistake as one line, with its cause and its fix."""

import sqlite3

from lg_compact.core.errors import CompactionError, UnknownWindowError


class CommandError(Exception):
    """Its message is all that the user sees."""


EXPECTED = (CommandError, CompactionError, OSError, sqlite3.Error)


def explain(error: BaseException) -> str:
    text = str(error)
    if isinstance(error, UnknownWindowError):
        text = text.replace("window=32_768", "--window 32768")
    elif isinstance(error, OSError) and error.filename:
        text = f"{error.filename}: {error.strerror}. Check the path."
    elif isinstance(error, sqlite3.Error):
        text = f"SQLite cannot use that file: {error}. Check the path."
    return " ".join(text.split())
