"""Whether a text says something, decided without a judge."""

import re
from collections.abc import Iterable

from langchain_core.messages import BaseMessage

from lg_compact.core.history.messages import plain


def text_in(messages: Iterable[BaseMessage]) -> str:
    return "\n".join(map(plain, messages))


def mentions(text: str, phrase: str) -> bool:
    """Whether the phrase stands in the text, whatever its case and spacing, and not inside a longer word or number."""
    # Latin letters only, as Chinese and Japanese put no space around a word. JSON writes a line break as `\n`.
    phrase = _normal(phrase)
    before = r"(?:(?<![a-z0-9])(?<!\d[.,])|(?<=\\[nt]))" if re.match("[a-z0-9]", phrase) else ""
    after = r"(?![a-z0-9]|(?<=\d)[.,]\d)" if re.match("[a-z0-9]", phrase[-1:]) else ""
    text = _normal(text)
    return phrase in text and re.search(before + re.escape(phrase) + after, text) is not None


def _normal(text: str) -> str:
    return " ".join(text.replace("&lt;", "<").casefold().split())  # quoting escapes some tags
