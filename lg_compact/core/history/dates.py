"""Finds when each message was written, as far as the conversation itself says.

A date counts only where it stamps a message: in its metadata, set apart at the start of its text, or after words
such as "today is". One that is merely mentioned says nothing of when it was said. Many chats stamp only the first
message of a sitting, so a stamp holds until the next one.
"""

import re
from datetime import UTC, datetime

from langchain_core.messages import BaseMessage

from lg_compact.core.history.messages import role_of, text_of
from lg_compact.core.history.transcript import Transcript

# Ollama and OpenAI's Responses API fill `created_at`. Applications mostly choose `timestamp`.
_METADATA_KEYS = ("timestamp", "created_at")
# A stamp stands near the top. The bound also keeps every pattern here quick.
_OPENING_CHARS = 300

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}"
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:\.\d{1,9})?)?(?: ?[ap]m)?(?: ?(?:(?-i:[A-Z]{1,4})\b|[+-]\d\d:?\d\d))?"
_FORMS = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}",
    r"\d{1,2}[-/.]\d{1,2}[-/.]\d{4}",
    r"\d{1,2}/\d{1,2}/\d\d",
    r"\d{4}年\d{1,2}月\d{1,2}日",
    rf"{_DAY} (?:of )?{_MONTH},? \d{{4}}",
    rf"{_MONTH} {_DAY},? \d{{4}}",
)
_DATE = rf"(?P<date>(?:{_WEEKDAY},? )?(?:{'|'.join(_FORMS)}))(?!\d)"
_MOMENT = rf"(?:{_TIME},? (?:on )?)?{_DATE}(?: \({_WEEKDAY}\))?(?:(?:T|,? (?:at )?){_TIME})?+"
# A pasted log opens just like a stamped message, but goes on with a level.
_NO_LOG_LEVEL = r"(?!\W{0,4}(?-i:TRACE|DEBUG|INFO|WARN|ERROR|FATAL|CRITICAL))"
_SET_APART = re.compile(rf"[\s#*(\[]{{0,8}}{_MOMENT}(?:[)\]*:]| [-–—|] | ?\r?\n){_NO_LOG_LEVEL}", re.IGNORECASE)
_TODAY = r"\b(?:today|today's date|current (?:date|time|date and time))(?: is|:) "
_ANNOUNCED = re.compile(rf"(?:{_TODAY}|\A\W{{0,4}}(?:date|sent|timestamp): ){_MOMENT}", re.IGNORECASE)


def dates_of(transcript: Transcript) -> list[str]:
    """Return, for each position, the latest date stamp at or before it, or "" if there is none yet."""
    dates, latest = [], ""
    for position in range(len(transcript)):
        latest = transcript.derived(position, stamp_of) or latest
        dates.append(latest)
    return dates


def stamp_of(message: BaseMessage) -> str:
    """Return the date with which a message is stamped, or "" if it has none.

    A date in the text stays as written, since 3/4/2025 has two readings.
    """
    for metadata in (message.additional_kwargs, message.response_metadata):
        for key in _METADATA_KEYS:
            day = _iso_date(metadata.get(key))
            if day:
                return day
    if role_of(message) == "tool":  # the dates in a result are those of its data
        return ""
    opening = text_of(message)[:_OPENING_CHARS]
    match = _SET_APART.match(opening) or _ANNOUNCED.search(opening)
    return match["date"] if match else ""


def _iso_date(value: object) -> str:
    """Return the ISO date of a datetime, an ISO string or seconds since 1970, or "" for anything else."""
    try:
        if isinstance(value, str):
            value = datetime.fromisoformat(value)
        elif isinstance(value, int | float) and value > 0:
            value = datetime.fromtimestamp(value, UTC)
    except (ValueError, OverflowError, OSError):
        return ""
    return value.date().isoformat() if isinstance(value, datetime) else ""
