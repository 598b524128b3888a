"""Find what a paraphrase would ruin: paths, URLs, ids, identifiers and error lines.

Every pattern here runs in linear time.
"""

import re

_MAX_NAME_CHARS = 200
# Alphabets only: Chinese and Japanese put no space between a name and the sentence around it.
_LETTER = r"0-9A-Za-z_\u00c0-\u052f"
_CANDIDATE = re.compile(rf"https?://[!#-&*-;=?-Z_a-z~]++|[A-Za-z]:\\[{_LETTER}.\\-]++|[#~]?[{_LETTER}./@-]++")
_CLOSING_TAG = re.compile(r"</[\w:-]{1,60}>")
_NOT_A_WORD = re.compile(r"[\d_/@\\]|\w\.[A-Za-z]|[a-z][A-Z]")
# Counts, line numbers, durations, abbreviations, a pattern's ranges, git's file modes, and what every Python file has.
_TRIVIAL_NAME = re.compile(
    r"#?\d{1,4}[a-z]{0,2}|\d{1,4}-\w{0,8}(?<!\d{5})|\d{1,2}[./]\d{1,2}|\d+\.\d+[a-z]{1,2}|\w\.\w|__(?:init|name|main)__|self\.\w{1,2}|[_\W]*\w{1,2}[_\W]*"
    r"|\w+\.\.+\w+|/dev/null|\w:\\[nrt]\w*|[\d-]{10}T\d\d|(?:a-z|A-Z|0-9|_)+|100644|100755"
)
# A method of a variable with a name this short is the same in any program.
_SHORT_RECEIVER = re.compile(r"^[a-z]{1,2}\.(?=[A-Za-z_]\w*$)(?!\w{1,3}$)|^\.(?=\w+\.)")
_DIFF_SIDE = re.compile(r"^[ab]/(?=.*[./])")
_SED_SCRIPT = re.compile(r"[\d$]{0,6}[sy]/")
# From a host or a named folder, with a file's extension, or with at least two folders, none of them a lone letter.
_PATH = re.compile(
    r"(?:[a-z\d-]++\.)++[a-z]{2,}/.+|.*[^/]\.[A-Za-z]\w{0,7}|(?:~|\.\.?|bin|src|lib|docs|tests|scripts)/.+"
    r"|/?(?:[^/]{2,}+/){2,}+[^/]{2,}|/[^/]{2,}+/[^/]{2,}|[\d/]+"
)
_ERROR = re.compile(
    r"(?:Error|Exception|\berror|\b[Ff]atal|\bpanic)\]?(?:: ?\S|\[\w)|\b(?:ERROR|FATAL|FAILED)\b|^FAIL\b"
    r"|^\w{1,40}Error$|\b[1-9]\d{0,5} failed|\b(?:[Ff]ailed to|timed out|[Pp]ermission denied"
    r"|command not found|No such file)"
)
_HANDLES_ERROR = re.compile(r"\b(?:except|raise|catch|throw|class|def|if|return)\b|(?:^|\s)(?:#|//) ")


def names_in(text: str) -> list[str]:
    """Return the distinct paths, URLs, ids and identifiers in a text, in order of appearance."""
    names = []
    for candidate in dict.fromkeys(_CANDIDATE.findall(_CLOSING_TAG.sub(" ", text))):
        if not _is_lowercase_word(candidate):
            names += _split_candidate(candidate.rstrip(".,;:-").lstrip("-@"))
    return list(dict.fromkeys(filter(_is_name, names)))


def _split_candidate(candidate: str) -> list[str]:
    """Split a candidate at its slashes, as in "and/or" or a `sed` script, unless it is a path or a URL."""
    if "/" not in candidate or "://" in candidate:
        return [_SHORT_RECEIVER.sub("", candidate)]
    path = _DIFF_SIDE.sub("", candidate).rstrip("/")
    if _SED_SCRIPT.match(candidate) or not _PATH.fullmatch(path):
        return [piece.strip(".-") for piece in candidate.split("/")]
    return [path]


def reports_error(line: str) -> bool:
    """Return whether a line reports a failure, and is not just code that handles one."""
    found = _ERROR.search(line)
    return found is not None and not _HANDLES_ERROR.search(line, 0, found.start())


def _is_lowercase_word(text: str) -> bool:
    return text.isalpha() and text.islower()


def _is_name(text: str) -> bool:
    """Return whether a text is a distinctive path, id or identifier, and not a plain word or a small number."""
    return (
        4 <= len(text) <= _MAX_NAME_CHARS
        and _NOT_A_WORD.search(text) is not None
        and not _TRIVIAL_NAME.fullmatch(text)
        and any(map(str.isalnum, text))
    )
