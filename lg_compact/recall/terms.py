"""Turn texts and queries into search terms.

FTS5 splits at punctuation, so a path, a code or a snake_case name is a phrase of its parts. It cannot
split scripts that have no spaces, so each of their characters is made a word, and a query asks for pairs.
A term holds only letters, digits and spaces, so no query can be FTS5 syntax.
"""

import re
import unicodedata

from lg_compact.core.history.messages import encodable
from lg_compact.core.memory.lines import ends_of

_MAX_QUERY_CHARS = 4000
_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_RUN = re.compile(rf"([{_UNSPACED}]+)|[^\s,;{_UNSPACED}]+")
_WORD = re.compile(r"[^\W_]+")
_ACCENT = re.compile(r"[\u0300-\u036f]")
_JSON_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")
_AFTER_ESCAPE = re.compile(r"\\[nrt]([^\W_]+)")
_CAMEL_CASE = re.compile(r"(?<![A-Za-z0-9+])[A-Za-z][a-z]++(?:[A-Z][a-z]++)++(?![A-Za-z0-9+])")
_HUMP = re.compile(r"[A-Za-z][a-z]+")
_STOP_WORDS = frozenset(
    """a about after all also am an and any are as at be been before being both but by can could d did do does doing
    for from had has have he her hers him his how i if in into is it its ll m me my of on or our please re s she should
    so some t than that the their them then there these they this those to us ve was we were what when where which
    while who whom whose why will with would you your
    ok okay yes no not thanks thank hello hi""".split()  # noqa: SIM905
)


def fold(text: str) -> str:
    """Normalize a text: fold its case, and remove accents, width variants and JSON's escapes for them."""
    if "\\u" in text:
        text = _JSON_ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", encodable(text))))
    return text.casefold()


def indexed(text: str) -> str:
    """Return what FTS5 is given for a passage: the text, and the words that its tokenizer would miss."""
    humps = _HUMP.findall(" ".join(_CAMEL_CASE.findall(text)))
    folded = fold(" ".join((text, *humps, *_AFTER_ESCAPE.findall(text)))).replace("\0", " ")
    return folded if folded.isascii() else _UNSPACED_RUN.sub(lambda run: f" {' '.join(run[0])} ", folded)


def has_subject(query: str) -> bool:
    """Return whether a query has any word worth searching for, which "ok, thanks" has not."""
    return not _STOP_WORDS.issuperset(terms_of(query))


def terms_of(query: str) -> list[str]:
    """Return the distinct words and phrases to search for. Stop words count only when there is nothing else."""
    terms: list[str] = []
    for run in _RUN.finditer(fold(ends_of(query, _MAX_QUERY_CHARS))):
        words = _WORD.findall(run[0])
        if run[1]:
            characters = "".join(words)
            terms += [" ".join(characters[at : at + 2]) for at in range(max(1, len(characters) - 1))]
        else:
            is_contraction = len(words) == 2 and words[1] in _STOP_WORDS and not {"'", "’"}.isdisjoint(run[0])
            terms += words if is_contraction else [" ".join(words[:16]), *words]
    distinct = list(dict.fromkeys(filter(None, terms)))
    return [term for term in distinct if term not in _STOP_WORDS] or distinct
