"""Separates a provider's own words in an error from the echoes in it: the text that it quotes from the request.

A validation error often quotes the message that it refuses, and a user can write anything there, such as another
error. Texts are compared word by word, because each server quotes and escapes in its own way.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

from langchain_core.messages import BaseMessage

_WORD = re.compile(r"[A-Za-z0-9]+")
_ESCAPE = re.compile(r"\\+(?:[nrt]|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2})")
_ELLIPSIS = re.compile(r"\.\.\.|…")
# A provider's own sentence begins here, even if a user has pasted the very same one.
_OWN_MESSAGE_BEGINS = re.compile(r"""(?:\A|\b(?:message|error)['"]: ['"]|operation: )\W*\Z""")
_QUOTATION_BEGINS = re.compile(r"""['"`:=]\W*\Z""")
_LOOK_BACK_CHARS = 40
_SHORTEST_ECHO_WORDS, _SURE_ECHO_WORDS = 2, 8


class SentText:
    """The strings in a request's messages, for finding where an error quotes them."""

    def __init__(self, messages: Sequence[BaseMessage]) -> None:
        parts = [[message.content, getattr(message, "tool_calls", [])] for message in messages]
        self._strings = [_blank_escapes(string) for string in _strings_in(parts)]

    def strip_echoes(self, text: str) -> str:
        """Return an error's text without the request's strings that it quotes, whether whole or cut short."""
        if not self._strings:
            return text
        plain = _blank_escapes(text)
        words = list(_WORD.finditer(plain))
        kept, position, index = [], 0, 0
        while index < len(words):
            length = self._echo_length(plain, words, index)
            if length:
                kept.append(text[position : words[index].start()])
                position = words[index + length - 1].end()
            index += length or 1
        return "".join([*kept, text[position:]])

    def contains(self, phrase: str) -> bool:
        """Tell whether these words follow one another anywhere in the request."""
        pattern = re.compile(r"[\W_]+".join(_WORD.findall(phrase)), re.IGNORECASE)
        return any(map(pattern.search, self._strings))

    def _echo_length(self, text: str, words: list[re.Match[str]], first: int) -> int:
        """Return how many words of the error, from `first` on, repeat one string of the request.

        It is 0 at the start of the provider's own message, and for a short match that is not introduced as a quote.
        """
        first_words = tuple(word[0] for word in words[first : first + _SHORTEST_ECHO_WORDS])
        if first_words not in self._by_first_words:
            return 0
        before = text[max(0, words[first].start() - _LOOK_BACK_CHARS) : words[first].start()]
        if _OWN_MESSAGE_BEGINS.search(before):
            return 0
        length = max(_count_repeated_words(string, text, words[first:]) for string in self._by_first_words[first_words])
        # A short message, such as "too long", may be part of the provider's sentence by chance.
        return length if length >= _SURE_ECHO_WORDS or _QUOTATION_BEGINS.search(before) else 0

    @cached_property
    def _by_first_words(self) -> dict[tuple[str, ...], set[str]]:
        """The request's strings, indexed by their first two words."""
        strings = defaultdict(set)
        for string in self._strings:
            first_words = tuple(word[0] for word in islice(_WORD.finditer(string), _SHORTEST_ECHO_WORDS))
            if len(first_words) == _SHORTEST_ECHO_WORDS:
                strings[first_words].add(string)
        return strings


def _count_repeated_words(string: str, text: str, words: list[re.Match[str]]) -> int:
    """Return how many of these words of `text` repeat `string`, or 0 if they differ before the quote is cut off."""
    count = 0
    for sent, word in zip(_WORD.finditer(string), words, strict=False):
        if sent[0] != word[0]:
            is_cut = word is words[-1] or _ELLIPSIS.search(text, words[count - 1].end(), word.end() + len("..."))
            return count if is_cut else 0
        count += 1
    return count


def _blank_escapes(text: str) -> str:
    """Replace each backslash escape with spaces, so that every other character keeps its position."""
    return _ESCAPE.sub(lambda escape: " " * len(escape[0]), text)


def _strings_in(value: object) -> Iterator[str]:
    """Yield each string in nested dicts and lists, except the values of `type` keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings_in([item for key, item in value.items() if key != "type"])
    elif isinstance(value, list):
        for item in value:
            yield from _strings_in(item)
