"""Estimates tokens from the text alone.

It plans cuts, so it must never change while a process runs. Counters decide whether a request fits.

A text is reduced to a few counts, its `Features`, and the estimate is their weighted sum. The weights here are fixed
and err high. The estimating counter starts from them and fits its own.
"""

import math
import string
import threading
from collections.abc import Iterable
from operator import mul
from typing import NamedTuple

from cachetools import LRUCache, cached
from langchain_core.messages import BaseMessage

from lg_compact.core.history.messages import calls_of, reasoning_of, sealed_tokens, text_of, to_json
from lg_compact.core.tokens.media import media_in


class Features(NamedTuple):
    """What tokenizers charge for. As weights, the tokens that one of each costs."""

    words: float = 0
    long_words: float = 0  # each eight letters in a row
    endless_words: float = 0  # each twenty letters in a row
    clusters: float = 0  # each four consonants in a row, which common words seldom have
    capitals: float = 0
    jumbles: float = 0  # a change of case or between letter and digit inside a word, as in base64 and hashes
    numbers: float = 0
    digits: float = 0
    mark_runs: float = 0
    marks: float = 0
    rules: float = 0  # each `----` or the like
    line_breaks: float = 0
    indents: float = 0
    padding: float = 0  # each eight blanks in a row
    controls: float = 0
    two_byte: float = 0  # accented Latin, Greek, Cyrillic, Hebrew, Arabic
    cjk: float = 0
    three_byte: float = 0  # Indic scripts, Thai, symbols
    four_byte: float = 0  # emoji, rare ideographs


WEIGHTS = Features(
    words=1.0,
    long_words=0.9,
    endless_words=5.5,
    clusters=1.4,
    capitals=0.2,
    jumbles=0.9,
    numbers=0.5,
    digits=0.9,
    mark_runs=0.65,
    marks=0.35,
    rules=0.2,
    line_breaks=0.6,
    indents=0.7,
    padding=0.1,
    controls=1.0,
    two_byte=0.85,
    cjk=1.8,
    three_byte=1.4,
    four_byte=3.0,
)

MESSAGE_FRAME = 5
CALL_FRAME = 10

_SAMPLE_SLICES = 50
_SLICE_CHARS = 2_000


def _translation_table(**members: Iterable[int]) -> bytes:
    """Return a table for `bytes.translate` that turns each member into its keyword, and other bytes into `_`."""
    named = {byte: ord(name) for name, group in members.items() for byte in group}
    return bytes(named.get(byte, ord("_")) for byte in range(256))


_LETTERS = _translation_table(x=string.ascii_letters.encode())
_CONSONANTS = _translation_table(x=b"bcdfghjklmnpqrstvwxz")
_DIGITS = _translation_table(x=string.digits.encode())
_MARKS = _translation_table(x=string.punctuation.encode())
_BLANKS = _translation_table(x=b" \t")
_KINDS = _translation_table(
    c=(*range(9), 11, 12, *range(14, 32), 127),
    a=string.ascii_lowercase.encode(),
    A=string.ascii_uppercase.encode(),
    d=string.digits.encode(),
    n=b"\r\n",
    # The first byte of a UTF-8 character tells its length, and roughly its script.
    t=range(0xC2, 0xE0),
    s=(0xE0, 0xE1, 0xE2, 0xEE),
    k=(*range(0xE3, 0xEE), 0xEF),
    e=range(0xF0, 0xF5),
)


def estimate_text(text: str) -> int:
    """Estimate a text's tokens with the fixed weights."""
    return math.ceil(sum(map(mul, text_features(text), WEIGHTS))) if text else 0


def estimate_message(message: BaseMessage) -> int:
    """Estimate a message's tokens: its framing, text, tool calls, reasoning and media."""
    frame = MESSAGE_FRAME + CALL_FRAME * len(calls_of(message))
    return frame + sum(map(estimate_text, (*texts_in(message), reasoning_of(message)))) + media_tokens(message)


def texts_in(message: BaseMessage) -> list[str]:
    """Return the message's text and each of its tool calls."""
    return [text_of(message), *(f"{call['name']} {to_json(call['args'])}" for call in calls_of(message))]


def media_tokens(message: BaseMessage) -> int:
    """Estimate what no tokenizer of ours can read: attachments, and the ciphertext in a provider's own blocks."""
    return sealed_tokens(message) + sum(medium.tokens + estimate_text(medium.text) for medium in media_in(message))


def text_features(text: str) -> Features:
    """Count what tokenizers charge for in a text, such as words and digits. A very long text is sampled."""
    if len(text) <= _SAMPLE_SLICES * _SLICE_CHARS:
        return _count_features(text)
    starts = (index * (len(text) - _SLICE_CHARS) // (_SAMPLE_SLICES - 1) for index in range(_SAMPLE_SLICES))
    sample = "".join(text[start : start + _SLICE_CHARS] for start in starts)
    return Features(*(count * len(text) / len(sample) for count in _count_features(sample)))


@cached(LRUCache(16_384), key=lambda text: (len(text), hash(text)), lock=threading.Lock())  # holds on to no text
def _count_features(text: str) -> Features:
    """Count the words, digits, punctuation and other `Features` of a whole text, without sampling."""
    data = b"." + text.encode(errors="surrogatepass")  # so that a run at the very start has an edge too
    letters, digits, blanks, kinds = (data.translate(table) for table in (_LETTERS, _DIGITS, _BLANKS, _KINDS))
    marks = b"_" + data[1:].translate(_MARKS)
    rules = sum(map(data.count, (b"----", b"====", b"****", b"####", b"____")))
    return Features(
        words=letters.count(b"_x"),
        long_words=letters.count(b"x" * 8),
        endless_words=letters.count(b"x" * 20),
        clusters=data.translate(_CONSONANTS).count(b"xxxx"),
        capitals=kinds.count(b"A"),
        jumbles=sum(map(kinds.count, (b"aA", b"da", b"dA"))),
        numbers=digits.count(b"_x"),
        digits=digits.count(b"x"),
        mark_runs=marks.count(b"_x"),
        marks=marks.count(b"x") - 4 * rules,
        rules=rules,
        line_breaks=kinds.count(b"n"),
        indents=blanks.count(b"_xx"),
        padding=blanks.count(b"x" * 8),
        controls=kinds.count(b"c"),
        two_byte=kinds.count(b"t"),
        cjk=kinds.count(b"k"),
        three_byte=kinds.count(b"s"),
        four_byte=kinds.count(b"e"),
    )
