"""Estimate what an evaluation will ask of its model, and add up what it did ask."""

import math
from collections.abc import Sequence

from langchain_core.messages import AIMessage

from lg_compact.core.tokens.bill import Charges
from lg_compact.core.tokens.prices import Prices
from lg_compact.evals.asking import BATCH
from lg_compact.evals.evaluation import Evaluation, size_of
from lg_compact.evals.results import MOMENTS
from lg_compact.evals.scenario import Scenario
from lg_compact.evals.setups import AnySetup, Setup
from lg_compact.providers.replies import charges_for

# Shares of the window.
_USUAL_VIEW = 0.5
_SUMMARY_REQUEST = 0.75
_FREED_BY_COMPACTION = 0.35

_SUMMARY_TOKENS = 800
_QUESTION_TOKENS = 60
_ANSWER_TOKENS = 20
_SHARE_SEARCHED = 0.25
_REQUESTS_PER_SEARCH = 2.5


def expected_spending(
    evaluation: Evaluation, scenarios: Sequence[Scenario], setups: Sequence[AnySetup], to_write: int
) -> Charges:
    """Estimate the tokens and the price of a first run, with nothing cached and no hidden reasoning.

    `to_write` is the number of questions that will be written for each scenario that has none.
    """
    window = evaluation.window
    read = written = dollars = 0.0

    def add(requests: float, prompt: float, reply: float) -> None:
        nonlocal read, written, dollars
        read += requests * prompt
        written += requests * reply
        dollars += requests * Charges.of(round(prompt), 0, round(reply), evaluation.prices, written=0).dollars

    for scenario in scenarios:
        size, questions = size_of(scenario), len(scenario.facts) or to_write
        batches = math.ceil(questions / BATCH)
        if not scenario.facts:
            add(2, size, questions * _QUESTION_TOKENS)
        for setup in setups:
            settings = setup.settings if isinstance(setup, Setup) else None
            compacts = settings is None or settings.enabled
            view = min(size, _USUAL_VIEW * window) if compacts else size
            if compacts and not (settings and settings.summarizer == "digest"):
                summaries = 1 + max(0, size - _SUMMARY_REQUEST * window) / (_FREED_BY_COMPACTION * window)
                add(summaries, min(size, _SUMMARY_REQUEST * window), _SUMMARY_TOKENS)
            add(batches * (len(MOMENTS) if compacts else 1), view, min(questions, BATCH) * _ANSWER_TOKENS)
            if compacts and settings:
                add(len(MOMENTS) * questions * _SHARE_SEARCHED * _REQUESTS_PER_SEARCH, view, _QUESTION_TOKENS)
            add(batches, min(questions, BATCH) * _QUESTION_TOKENS, BATCH)
    return Charges(_roughly(read), 0, _roughly(written), dollars)


def spending_on(replies: Sequence[AIMessage], prices: Prices) -> Charges:
    """Add up the usage that these replies report."""
    return sum((charges_for(reply, prices) or Charges() for reply in replies), Charges())


def in_words(charges: Charges) -> str:
    """Describe tokens, and their price if it is known."""
    tokens = f"{charges.prompt_tokens:,} input and {charges.output_tokens:,} output tokens"
    return f"{tokens} (${max(0.01, charges.dollars):,.2f})" if charges.dollars else tokens


def _roughly(number: float) -> int:
    """Round to two significant digits."""
    return int(float(f"{number:.2g}"))
