"""How long a search takes over a million tokens.

The text is made up, with word frequencies that follow Zipf's law, and is counted by the built-in estimate.
"""

import itertools
import random
import statistics
import time
from collections.abc import Callable
from functools import partial

from langchain_core.messages import AIMessage, HumanMessage

from bench.part import Job, Options, Part, Row, Table
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.tokens.estimate import estimate_text
from lg_compact.recall.search import Searcher

TOKENS = 1_000_000
WORDS_A_MESSAGE = {"short messages": 20, "long messages": 1500}


def _jobs(options: Options) -> list[Job]:
    """For each size of message: the first search, which indexes, and then 100 of 1 to 200 words."""
    pick = random.Random(options.seed)
    syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
    vocabulary = ["".join(pick.choices(syllables, k=pick.randint(2, 3))) for _ in range(30_000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(vocabulary) + 1)))

    def words(count: int) -> str:
        return " ".join(pick.choices(vocabulary, cum_weights=weights, k=count))

    return [partial(_measure, name, words, options.size(TOKENS, quick=10_000)) for name in WORDS_A_MESSAGE]


def _measure(name: str, words: Callable[[int], str], least_tokens: int) -> list[Row]:
    texts, tokens = [], 0
    while tokens < least_tokens:
        texts.append(words(WORDS_A_MESSAGE[name]))
        tokens += estimate_text(texts[-1])
    transcript = Transcript.of([(AIMessage if n % 2 else HumanMessage)(text) for n, text in enumerate(texts)])
    searcher = Searcher()

    def milliseconds(query: str) -> float:
        started = time.perf_counter()
        searcher.search(transcript, query)
        return round(1000 * (time.perf_counter() - started), 1)

    indexing = milliseconds(words(1))
    times = [milliseconds(words(length)) for length in (1, 3, 8, 30, 200) for _ in range(20)]
    row = {
        "text": name,
        "tokens": tokens,
        "messages": len(texts),
        "indexing_ms": indexing,
        "median_ms": round(statistics.median(times), 1),
        "slowest_ms": max(times),
    }
    return [row]


SEARCH = Part(
    "search",
    "Search",
    _jobs,
    [
        Table(
            "`recall` by query. The first search builds the index.",
            {"text": "", "tokens": "Tokens", "messages": "Messages", "indexing_ms": "First search, ms"}
            | {"median_ms": "Median, ms", "slowest_ms": "Slowest, ms"},
        )
    ],
    model="none",
    timed=True,
)
