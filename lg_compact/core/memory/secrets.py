"""Mask the values of credentials in text that code copies into memory.

A value is recognized by the name or the option in front of it, or by a well-known prefix.
`recall` still returns the original.
"""

import re
from collections.abc import Iterable

MASK = "[secret]"

_NAME = (
    r"(?:pass(?:word|wd|phrase)|(?<![a-z])(?:pwd|pass)|secret|token|credentials?|(?:api|access|secret|private)[_-]?key)"
)
_SECRET_NAME = re.compile(rf"(?:{_NAME}|authorization|cookie|verification_?code|cvv)$", re.IGNORECASE)
_QUOTED_VALUE = r"""(?<=["'])[^"'\n]{4,200}+(?=["'])"""
_BARE_VALUE = r"""[^\s"',;&()\[\]{}<>$]{4,}+(?![(\[])"""
# With spaces around it, `=` may be code that computes the value, so a digit or a quote is needed too.
_ASSIGNED = r"""(?:["']? ?[:=] ?["']|=|["']?: | = (?=\S{0,40}\d))"""
# On a command line a space is enough: `--db-password VALUE`, `config set api_key VALUE`.
_ARGUMENT = rf"""(?:--|\bset(?:env|x)? )[\w.:/-]{{0,60}}{_NAME} (?:to )?["']?"""
_LABEL = rf"{_NAME}{_ASSIGNED}|{_ARGUMENT}|\b(?:bearer|basic) (?=\S{{0,40}}[\d=])"
_LABELLED = re.compile(rf"({_LABEL})(?:{_QUOTED_VALUE}|{_BARE_VALUE})", re.IGNORECASE)
# A short option holds a password only for some programs: `mkdir -p` and `ssh -p` take none.
_OTHER_ARGUMENTS = r"[^\n;|&]{0,200}?"
_AFTER_OPTION = re.compile(
    rf"(\b(?:mysql|mariadb)\w{{0,8}}{_OTHER_ARGUMENTS} -p|\bsshpass -p ?|\bredis-cli{_OTHER_ARGUMENTS} -a ?"
    rf"|\b(?:login|mongo\w{{0,8}}){_OTHER_ARGUMENTS} -p ?"
    r"""| (?:-[a-zA-Z]{0,4}[uU] ?|--(?:proxy-)?user[ =]|--auth[ =])["']?[A-Za-z][\w.@+-]{0,80}:(?!//))"""
    r"""(?:'[^'\n]{1,200}'|"[^"\n]{1,200}"|[^\s"']++)"""
)
_IN_URL = re.compile(r"(://[^\s/:@]{0,100}:)[^\s/@]{1,200}(?=@)")
_PREFIXED = re.compile(
    r"\b(?:(?:[sr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|AIza)(?=[\w-]{0,60}\d)[\w-]{16,}+"
    r"|A[KS]IA[A-Z0-9]{16}\b|eyJ[\w-]{10,}+\.[\w.-]{10,}+)"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\w\s+/=]*+"
)


def without_secrets(text: str) -> str:
    """Return the text with the value of each password, key and token masked."""
    text = _PREFIXED.sub(MASK, text)
    text = _IN_URL.sub(rf"\1{MASK}", text)
    text = _AFTER_OPTION.sub(rf"\1{MASK}", text)
    return _LABELLED.sub(rf"\1{MASK}", text)


def masked_fields(fields: Iterable[tuple[str, object]]) -> list[tuple[str, object]]:
    """Mask the fields that hold a credential, by their own name or as in `name="DB_PASSWORD", value=...`."""
    pairs = list(fields)
    masked = []
    for at, (key, value) in enumerate(pairs):
        nearby = pairs[max(0, at - 2) : at + 3] if key.lower().endswith("value") else []
        names = [key, *(text for _, text in nearby if isinstance(text, str) and len(text) <= 100 and " " not in text)]
        masked.append((key, MASK if any(map(_SECRET_NAME.search, names)) else value))
    return masked
