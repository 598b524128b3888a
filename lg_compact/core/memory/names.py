"""Spotting what a paraphrase would ruin: paths, URLs, ids, identifiers and error lines.

Every pattern here runs in linear time.
"""

import re

_LONGEST_NAME = 200
# Alphabets only: Chinese and Japanese put no space between a name and the sentence around it.
_LETTER = r"0-9A-Za-z_\u00c0-\u052f"
_CANDIDATE = re.compile(rf"https?://[!#-&*-;=?-Z_a-z~]++|[A-Za-z]:\\[{_LETTER}.\\-]++|[#~]?[{_LETTER}./@-]++")
_CLOSING_TAG = re.compile(r"</[\w:-]{1,60}>")
_WORD = re.compile(r"[a-z]{3,}")
_NOT_A_WORD = re.compile(r"[\d_/@\\]|\w\.[A-Za-z]|[a-z][A-Z]")
_SMALL_NUMBER = re.compile(r"#?\d{1,4}[a-z]{0,2}|\d{1,2}[./-]\d{1,2}")
_ERROR = re.compile(
    r"(?:Error|Exception|\berror|\b[Ff]atal|\bpanic)\]?(?:: ?\S|\[\w)|\b(?:ERROR|FATAL|FAILED)\b|^FAIL\b"
    r"|^\w{1,40}Error$|\b[1-9]\d{0,5} failed|\b(?:[Ff]ailed to|timed out|[Pp]ermission denied"
    r"|command not found|No such file)"
)
_HANDLES_ERROR = re.compile(r"\b(?:except|raise|catch|throw|class|def|if|return)\b|(?:^|\s)(?:#|//) ")


def names_in(text: str) -> list[str]:
    """The distinct names in the text, in order of appearance."""
    candidates = dict.fromkeys(_CANDIDATE.findall(_CLOSING_TAG.sub(" ", text)))
    trimmed = (candidate.rstrip(".,;:-").lstrip("-@") for candidate in candidates if not _is_word(candidate))
    return list(dict.fromkeys(filter(_is_name, trimmed)))


def words_in(text: str) -> list[str]:
    """The words that a text and its names are made of, in lower case."""
    return _WORD.findall(text.lower())


def reports_error(line: str) -> bool:
    """Whether the line tells of a failure, rather than being code that deals with one."""
    found = _ERROR.search(line)
    return found is not None and not _HANDLES_ERROR.search(line, 0, found.start())


def _is_word(text: str) -> bool:
    return text.isalpha() and text.islower()


def _is_name(text: str) -> bool:
    return (
        4 <= len(text) <= _LONGEST_NAME
        and _NOT_A_WORD.search(text) is not None
        and not _SMALL_NUMBER.fullmatch(text)
        and any(map(str.isalnum, text))
    )
