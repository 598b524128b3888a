"""Decide without a judge whether a text says something."""

import re
from collections.abc import Iterable, Iterator

from langchain_core.messages import BaseMessage

from lg_compact.core.history.messages import plain

_NEARBY_CHARS = 100
_STEM_CHARS = 4
# A word stands alone, and is no part of a path or an identifier. Chinese and Japanese are read two letters at a time.
_WORD = re.compile(r"(?<![\w/.-])([^\W\d_]{3,})(?![\w/-]|\.\w)|(?=([\u3040-\u30ff\u3400-\u9fff]{2}))")
_FILLER = re.compile(
    "the|and|for|are|was|were|has|had|have|did|does|not|now|that|this|with|from|into|what|which|who|whom|where|when|"
    "how|why|you|its"
)


def text_in(messages: Iterable[BaseMessage]) -> str:
    """Join the plain text of the messages, tool calls included."""
    return "\n".join(map(plain, messages))


def mentions(text: str, phrase: str) -> bool:
    """Tell whether the text holds the phrase, whatever its case and spacing, and not inside a longer word or number."""
    text = normalized(text)
    return normalized(phrase) in text and _whole_phrase_pattern(phrase).search(text) is not None


def words_beside(text: str, phrase: str) -> set[str]:
    """Collect the stems of the words that stand near the phrase, on the same line."""
    return {stem for surroundings in _surroundings(text, phrase) for stem in stems(surroundings)}


def stems(text: str) -> set[str]:
    """Collect the first letters of each word that carries meaning."""
    words = (match[1] or match[2] for match in _WORD.finditer(text.casefold()))
    return {word[:_STEM_CHARS] for word in words if not _FILLER.fullmatch(word)}


def normalized(text: str) -> str:
    """Remove differences of case and spacing, and the escaping that quoting adds."""
    return " ".join(text.replace("&lt;", "<").casefold().split())


def _surroundings(text: str, phrase: str) -> Iterator[str]:
    """Yield the text before and after each mention of the phrase, within its line."""
    pattern = _whole_phrase_pattern(phrase)
    for line in map(normalized, text.splitlines()):
        for match in pattern.finditer(line):
            yield line[max(0, match.start() - _NEARBY_CHARS) : match.start()]
            yield line[match.end() : match.end() + _NEARBY_CHARS]


def _whole_phrase_pattern(phrase: str) -> re.Pattern[str]:
    """Compile a pattern that matches the normalized phrase, but not inside a longer word or number."""
    # Latin letters only, as Chinese and Japanese put no space around a word. JSON writes a line break as `\n`.
    phrase = normalized(phrase)
    before = r"(?:(?<![a-z0-9])(?<!\d[.,])|(?<=\\[nt]))" if re.match("[a-z0-9]", phrase) else ""
    after = r"(?![a-z0-9]|(?<=\d)[.,]\d)" if re.match("[a-z0-9]", phrase[-1:]) else ""
    return re.compile(before + re.escape(phrase) + after)
