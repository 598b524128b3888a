"""Choose the most informative lines of a text.

A line is a short piece of the original with no line break in it. Whatever is chosen keeps its order and the headings
above it, so a line never comes to stand under another speaker's name.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lg_compact.core.history.messages import encodable
from lg_compact.core.memory.names import names_in, reports_error

MAX_LINE_CHARS = 320
_BLOB = re.compile(r"(?<![A-Za-z0-9+/=])(?=[a-z/+=]{0,20}[A-Z0-9])[A-Za-z0-9+/=]{72,}+")
_SENTENCE_END = re.compile(r"(?<=[^\s.][^\s.][.!?])(?<!\bMr\.)(?<!\b[DM][rs]\.)\s++(?![a-z])|(?<=[。！？])")
_WORD = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]{1,2}|[^\W\d_]{3,}+")
_PLAIN_WORD = re.compile(r"(?<!\S)[^\W\d_]++[,.:;!?]?(?!\S)|[\u3040-\u9fff]{2}")
_CODE_MARK = re.compile(r"[=(){}\[\]<>_|\\]")
_COMMENT = re.compile(r"[-+\s\d:]{0,16}(?:#|//|/\*|\"\"\"|\'\'\')")
_OPENS_SENTENCE = re.compile(r"[-*•\s]{0,8}[^a-z\W]")
_UNGUESSABLE = re.compile(r"[\d/@]")
_NUMBER = re.compile(r"\d++")
_KEY_WORD = re.compile(
    r"\b(?:decid\w*|decision|chose|agreed|because|cause[ds]?|found|fixed|passed|succe\w*|result|total|created"
    r"|confirmed|must|never|always|important|remember|deadline|due|todo|next|warning|instead)\b",
    re.IGNORECASE,
)


class Heading(NamedTuple):
    """A heading, with a number that tells it from others of the same wording."""

    number: int
    text: str


@dataclass(frozen=True)
class Line:
    """A line that may be chosen, with its score from `score_lines`."""

    text: str
    worth: float
    headings: tuple[Heading, ...] = ()
    """The headings that it stands under, outermost first."""


def ends_of(text: str, limit: int) -> str:
    """Return the text if it is within `limit` characters, or else its start and its end joined by a line break."""
    return text if len(text) <= limit else f"{text[: limit // 2]}\n{text[len(text) - limit // 2 + 1 :]}"


def one_line(text: str, limit: int) -> str:
    """Collapse the text's whitespace, and cut it to `limit` characters with an ellipsis."""
    flat = " ".join(encodable(text[: 4 * limit]).replace("\0", " ").split())
    return flat if len(flat) <= limit and len(text) <= 4 * limit else f"{flat[: limit - 1]}…"


def sentences(text: str) -> list[str]:
    """Split a text at the ends of its sentences."""
    return [sentence.strip() for sentence in _SENTENCE_END.split(text) if sentence.strip()]


def split_lines(text: str) -> Iterator[str]:
    """Yield the text's lines, long ones by sentence, without encoded data."""
    for line in _BLOB.sub(_without_blob, encodable(text).replace("\0", " ")).splitlines():
        for part in sentences(line) if len(line) > MAX_LINE_CHARS // 2 else [line.strip()]:
            yield from (part[span.start : span.stop].strip() for span in spans_of(part, MAX_LINE_CHARS))


def _without_blob(match: re.Match[str]) -> str:
    """Replace a run of encoded data with a line break, unless it is a long path."""
    blob = match[0]
    is_path = blob.count("/") * 14 > len(blob)  # base64 has only one slash in 64 characters
    return blob if is_path else "\n"


def spans_of(text: str, size: int) -> Iterator[range]:
    """Split a text into ranges of at most `size` characters, breaking at a line, sentence, comma or word if it can."""
    start = 0
    while start < len(text):
        stop = min(len(text), start + size)
        if stop < len(text):
            breaks = ((text.rfind(mark, start + size // 3, stop), mark) for mark in ("\n", ". ", "。", ", ", " "))
            stop = next((at + len(mark) for at, mark in breaks if at >= 0), stop)
        yield range(start, stop)
        start = stop


def score_lines(lines: Sequence[str]) -> list[float]:
    """Score how informative each line is, given the lines around it. An ordinary sentence scores about 1."""
    words = [set(_WORD.findall(line.lower())) for line in lines]
    spread = Counter(word for found in words for word in found)
    prose = list(map(_prose_score, lines))
    prose_share, sizer = sum(prose) / max(1, len(lines)), math.log(max(2, len(lines)))
    forms: Counter[str] = Counter()
    worths = []
    for line, found, sentence in zip(lines, words, prose, strict=True):
        rarity = sum(1 - math.log(spread[word]) / sizer for word in found) / (len(found) + 2)
        exact, stands_out = _specificity_score(line), 1 - prose_share
        telling = 0.6 + 1.5 * exact + stands_out * (rarity + exact) + 0.5 * bool(_KEY_WORD.search(line))
        worth = 0.5 * rarity + 0.5 * exact + sentence * telling + 2.5 * reports_error(line)
        form = _NUMBER.sub("0", line)
        forms[form] += 1
        worths.append(worth / math.sqrt(forms[form] * max(1, len(line) / 120)))
    return worths


def _prose_score(line: str) -> float:
    """Return 1 for a whole sentence, less for a fragment or a comment in code, and 0 for code and data."""
    words = len(_PLAIN_WORD.findall(line))
    if words < 3 or words <= 2 * len(_CODE_MARK.findall(line)):
        return 0.0
    if _COMMENT.match(line):
        return 0.3
    return 0.5 + 0.25 * bool(_OPENS_SENTENCE.match(line)) + 0.25 * line.rstrip().endswith((".", "!", "。", "！"))


def _specificity_score(line: str) -> float:
    """Score up to 1 for values that nobody could guess. Codes, paths and amounts count more than identifiers."""
    names = sum(0.45 if _UNGUESSABLE.search(name) else 0.15 for name in names_in(line))
    return min(1.0, names + 0.25 * bool(_NUMBER.search(line.lstrip("0123456789"))))


def choose_lines(lines: Sequence[Line]) -> Callable[[int], str]:
    """Return a function that renders the best lines within a number of characters. Of equals, the later one wins."""
    ranked = sorted((n for n, line in enumerate(lines) if line.worth > 0), key=lambda n: (-lines[n].worth, -n))

    def render(budget: int) -> str:
        """Join the best lines that fit in `budget` characters, in their own order and under their headings."""
        room = budget + 1  # the last line needs no line break
        shown_headings: set[Heading] = set()
        chosen = []
        for number in ranked:
            line = lines[number]
            if len(line.text) < room:
                new_headings = [heading.text for heading in line.headings if heading not in shown_headings]
                cost = sum(len(text) + 1 for text in [*new_headings, line.text])
                if cost <= room:
                    room -= cost
                    shown_headings.update(line.headings)
                    chosen.append(number)
        return "\n".join(_with_headings([lines[number] for number in sorted(chosen)]))

    return render


def _with_headings(lines: list[Line]) -> Iterator[str]:
    """Yield each line's text, preceded by its headings where they differ from the previous line's."""
    above: tuple[Heading, ...] = ()
    for line in lines:
        if [text for _, text in line.headings] != [text for _, text in above]:
            yield from (heading.text for heading in line.headings if heading not in above)
        yield line.text
        above = line.headings
