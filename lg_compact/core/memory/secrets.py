"""Mask the values of credentials in text that code copies into memory.

A value is recognized by the name in front of it or by a well-known prefix. `recall` still returns the original.
"""

import re

MASK = "[secret]"

_NAME = (
    r"(?:pass(?:word|wd|phrase)|(?<![a-z])(?:pwd|pass)|secret|token|credentials?|(?:api|access|secret|private)[_-]?key)"
)
_SECRET_NAME = re.compile(rf"(?:{_NAME}|authorization|cookie|verification_?code|cvv)$", re.IGNORECASE)
_QUOTED_VALUE = r"""(?<=["'])[^"'\n]{4,200}+(?=["'])"""
_BARE_VALUE = r"""[^\s"',;&()\[\]{}<>$]{4,}+(?![(\[])"""
# With spaces around it, `=` may be code that computes the value, so a digit or a quote is needed too.
_ASSIGNED = r"""(?:["']? ?[:=] ?["']|=|["']?: | = (?=\S{0,40}\d))"""
_LABEL = rf"{_NAME}{_ASSIGNED}|--{_NAME} |\b(?:bearer|basic) (?=\S{{0,40}}[\d=])"
_LABELLED = re.compile(rf"({_LABEL})(?:{_QUOTED_VALUE}|{_BARE_VALUE})", re.IGNORECASE)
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
    return _LABELLED.sub(rf"\1{MASK}", text)


def is_secret_name(key: str) -> bool:
    """Tell whether a field of this name holds a credential."""
    return _SECRET_NAME.search(key) is not None
