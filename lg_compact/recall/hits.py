"""Order the matches of a search for the `recall` tool.

The searcher ranks passages by how well they match. A page has room for a few, so this ranks them again by what
they would add: less if the model can already see them, and less if they nearly repeat a better one. A query may
hold several subqueries, and then their hits alternate.
"""

import heapq
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, zip_longest

from lg_compact.recall.originals import Originals
from lg_compact.recall.passages import Passage

# A page has no room for a useful excerpt of more.
_MAX_SUBQUERIES = 8
_SEPARATOR = re.compile(r"\\?\|")  # as in grep, with or without -E
_WORD = re.compile(r"[^\W\d]+")
_IN_VIEW_WEIGHT = 0.5
_REPEAT_WEIGHT = 0.4
# Below this share of the best score, a passage has only the query's commonest words.
_WEAK_SCORE_SHARE = 0.2
# The share of their words that two passages have in common. Numbers are left out: times and line numbers drift.
_MIN_SHARED_WORDS = 0.8
# So much of a command's output tells one run of it from another.
_OUTPUT_CHARS = 500


@dataclass(frozen=True)
class Hit:
    """A matching passage, with its place in the results."""

    passage: Passage
    query: str
    """The subquery that it matches."""
    rank: int
    """Its rank among the hits for that subquery, from 0."""
    is_weak: bool
    """Whether it scores far below the subquery's best hit."""


def matches_by_subquery(query: str, search: Callable[[str], list[Passage]]) -> dict[str, list[Passage]]:
    """Split a query at each `|`, and return the passages that `search` finds for each part.

    A query that occurs just as it is, like `int | None`, is not split.
    """
    whole = search(query)
    subqueries = [subquery.strip() for subquery in _SEPARATOR.split(query) if subquery.strip()]
    if subqueries in ([], [query]) or any(passage.exact for passage in whole):
        return {query: whole}
    if len(subqueries) > _MAX_SUBQUERIES:  # the last ones are searched as one, so that none is passed over
        subqueries[_MAX_SUBQUERIES - 1 :] = [" ".join(subqueries[_MAX_SUBQUERIES - 1 :])]
    return {subquery: search(subquery) for subquery in subqueries}


def best_hits(
    matches: dict[str, list[Passage]], originals: Originals, in_view: Callable[[int], bool], limit: int
) -> list[Hit]:
    """Order the hits: the best for each subquery, then the second best for each, and so on. Weak hits come last.

    It returns at most `limit`. Passages that are `in_view`, and near-duplicates, rank lower.
    """
    strong, weak = [], []
    for subquery, passages in matches.items():
        scores = {
            passage: passage.score * (_IN_VIEW_WEIGHT if in_view(passage.position) else 1) for passage in passages
        }
        bar = _WEAK_SCORE_SHARE * max(scores.values(), default=0.0)
        above = {passage: score for passage, score in scores.items() if score >= bar}
        below = {passage: score for passage, score in scores.items() if score < bar}
        strong.append(_number_hits(subquery, _with_repeats_demoted(above, originals), first_rank=0, is_weak=False))
        weak.append(
            _number_hits(subquery, _with_repeats_demoted(below, originals), first_rank=len(above), is_weak=True)
        )
    turns = chain(zip_longest(*strong), zip_longest(*weak))
    return list(islice((hit for turn in turns for hit in turn if hit), limit))


def _number_hits(subquery: str, passages: Iterator[Passage], *, first_rank: int, is_weak: bool) -> Iterator[Hit]:
    """Wrap passages as hits for a subquery, with ranks counted from `first_rank`."""
    for rank, passage in enumerate(passages, first_rank):
        yield Hit(passage, subquery, rank, is_weak)


def _with_repeats_demoted(scores: dict[Passage, float], originals: Originals) -> Iterator[Passage]:
    """Yield passages best first, near-duplicates later. It is lazy, since comparing all pairs is slow."""
    queue = [(-score, number, False, passage) for number, (passage, score) in enumerate(scores.items())]
    heapq.heapify(queue)
    offered: list[set[str]] = []
    while queue:
        priority, number, is_repeat, passage = heapq.heappop(queue)
        if not is_repeat:
            words = _words_of(passage, originals)
            if any(_are_near_duplicates(words, other) for other in offered):
                heapq.heappush(queue, (_REPEAT_WEIGHT * priority, number, True, passage))
                continue
            offered.append(words)
        yield passage


def _are_near_duplicates(first: set[str], second: set[str]) -> bool:
    shared = len(first & second)
    return shared >= _MIN_SHARED_WORDS * (len(first) + len(second) - shared)


def _words_of(passage: Passage, originals: Originals) -> set[str]:
    """Return the words of a passage and of its calls' results: a command with another outcome is no duplicate."""
    texts = [originals[passage.position][passage.start : passage.stop]]
    for result in originals.results_of(passage.position, range(passage.start, passage.stop)):
        texts.append(originals[result][-_OUTPUT_CHARS:])
    return set(_WORD.findall(" ".join(texts).lower()))
