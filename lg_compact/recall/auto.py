"""Attach the hidden passages that match a new user message, for models that never call a tool.

Only a speaker's name starts at the margin: the further lines of a passage are indented, so no text can
pass for another speaker's.
"""

from collections import defaultdict
from collections.abc import Callable, Collection

from lg_compact.core.history.transcript import Transcript
from lg_compact.core.quoting import quoted
from lg_compact.recall.excerpts import around_match
from lg_compact.recall.originals import author, original, searchable
from lg_compact.recall.passages import Passage
from lg_compact.recall.search import Searcher
from lg_compact.recall.terms import has_subject

_MAX_MATCHES = 100
_MAX_NEIGHBOUR_CHARS = 700
_NEIGHBOUR_SHARES = {-2: 0.2, -1: 0.3, 1: 0.5, 2: 0.3}
"""The share of a match's score that passes to nearby turns: an answer seldom repeats the question's words."""


def matching_passages(
    searcher: Searcher, transcript: Transcript, query: str, before: int, skip_tools: Collection[str] = ()
) -> Callable[[int], str]:
    """Search the messages before `before`. Return a function from a size in characters to a `<recalled>` element.

    That function returns "" if nothing matches or fits, or the query has no word worth searching for.
    """
    if not has_subject(query):
        return lambda budget: ""
    matches = searcher.search(transcript, query, before=before, limit=_MAX_MATCHES, skip_tools=skip_tools)
    scores = _scores_with_neighbours(transcript, matches, min(before, len(transcript)), skip_tools)
    tag_chars = len(quoted("recalled", " ")) - 1
    texts = {position: original(transcript, position) for position in {passage.position for passage in scores}}
    ranked = sorted(scores, key=lambda passage: -scores[passage] / (100 + passage.stop - passage.start) ** 0.3)

    def format_passage(passage: Passage, span: range) -> str:
        """Write part of a passage's message after its author's name, with any further lines indented."""
        text, who = texts[passage.position], author(transcript, passage.position)
        label = who if len(span) == len(text) else f"{who} (part of {transcript.refs[passage.position]})"
        return f"{label}: " + "\n  ".join(text[span.start : span.stop].strip().splitlines())

    def render(budget: int) -> str:
        """Write the best passages that fit in `budget` characters as one element, in the thread's order."""
        room = budget - tag_chars + 1
        chosen: dict[tuple[int, int], str] = {}
        for passage in ranked:
            text = format_passage(passage, range(passage.start, passage.stop))
            if not chosen and len(text) >= room > 160:  # the best match is worth having in part
                text = format_passage(
                    passage, around_match(texts[passage.position], passage, query, room * 3 // 4 - 80)
                )
            if len(text) < room and text not in chosen.values():
                cost = len(quoted("recalled", text)) - tag_chars + 1
                if cost <= room:
                    room -= cost
                    chosen[passage.position, passage.start] = text
        return quoted("recalled", "\n".join(chosen[key] for key in sorted(chosen))) if chosen else ""

    return render


def _scores_with_neighbours(
    transcript: Transcript, matches: list[Passage], before: int, skip_tools: Collection[str]
) -> dict[Passage, float]:
    """Score each match, and pass a share of its score to the short messages around it."""
    scores: dict[Passage, float] = defaultdict(float)
    for match in matches:
        scores[Passage(match.position, match.start, match.stop)] += match.score
        for distance, share in _NEIGHBOUR_SHARES.items():
            position = match.position + distance
            if 0 <= position < before:
                for offset, text in searchable(transcript, position, skip_tools):
                    if offset == 0 and len(text) <= _MAX_NEIGHBOUR_CHARS:
                        scores[Passage(position, 0, len(text))] += share * match.score
    return scores
