"""A conversation's model calls in order, whether they were really made or are replayed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, ClassVar

from lg_compact.cli.terminal import counted, how_counted
from lg_compact.cli.views import Frame, Prefix, Views
from lg_compact.core.history.ledger import Ledger
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.tokens.bill import Bill, Charges
from lg_compact.core.tokens.estimate import estimate_message
from lg_compact.core.tokens.prices import Prices
from lg_compact.core.usage import Usage


@dataclass(frozen=True)
class Step:
    """One request to the model."""

    frame: Frame
    usage: Usage
    uncompacted: int
    """The estimated size of the same request with the whole transcript in it."""
    fixed: int
    """The estimated tokens that no message of the view accounts for. See `Timeline.fixed_label`."""
    compacted: bool
    tokens_before: int | None = None
    """What the compaction started from, where that is known."""
    doubtful: bool = False
    """The real request is known to have differed from this one."""

    @property
    def limit(self) -> int:
        """The most tokens that the request may take: the engine's limit, capped at the window.

        The engine's limit can pass the window, to let the provider judge a doubtful estimate.
        """
        return min(self.usage.limit, self.usage.window)


@dataclass
class Timeline:
    """The steps of one conversation, with what the terminal and the report say about them."""

    label: ClassVar[str]
    """What kind of steps these are."""
    caveat: ClassVar[str]
    """How far they can be trusted."""
    fixed_label: ClassVar[str]
    """What a request holds beside the messages of its view."""

    transcript: Transcript
    """The transcript after the last step. So is the ledger."""
    ledger: Ledger = field(default_factory=Ledger)
    views: Views = field(default_factory=Views)
    steps: list[Step] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    prices: Prices = field(default_factory=Prices)
    summarizer: Charges = field(default_factory=Charges)

    @property
    def first_overflow(self) -> int | None:
        """The first step, from 1, at which the whole transcript would have left no room for the reply, or None."""
        return next((number for number, step in enumerate(self.steps, 1) if step.uncompacted > step.limit), None)

    def size_warnings(self) -> Iterator[str]:
        """Yield one warning if any request is larger than the window even after compaction."""
        over = [number for number, step in enumerate(self.steps, 1) if step.usage.tokens > step.usage.window]
        if over:
            usage = self.steps[over[0] - 1].usage
            yield (
                f"{len(over):,} of {counted(len(self.steps), 'prompt')} {'is' if len(over) == 1 else 'are'} estimated "
                f"to be above the window of {usage.window:,} tokens, starting at step {over[0]:,} with "
                f"{usage.tokens:,}. The system prompt, the tools and the user's request are sent whole in case the "
                "estimate is too high, so a provider may refuse them. Shorten them, or use a larger window."
            )

    def facts(self) -> list[tuple[str, str]]:
        """Return the timeline's main figures, as labels and values."""
        last = self.steps[-1].usage
        sizes = [step.usage.tokens for step in self.steps]
        whole = [step.uncompacted for step in self.steps]
        compactions = sum(step.compacted for step in self.steps)
        without = f"overflows at step {self.first_overflow:,}" if self.first_overflow else "fits throughout"
        return [
            ("Transcript", f"{counted(len(self.transcript), 'message')}, {counted(len(sizes), 'model call')}"),
            ("Window", f"{last.window:,} tokens, with {self.steps[-1].limit:,} for the prompt"),
            ("Compactions", f"{compactions:,}; uncompacted, it {without}"),
            ("Largest prompt", f"{max(sizes):,} tokens; uncompacted, {max(whole):,}"),
            ("All prompts", f"{sum(sizes):,} tokens; uncompacted, {sum(whole):,}"),
            ("Summarizer", last.summarizer),
            ("Counts", how_counted(last.exact, last.counter)),
            *self.bill.facts(),
        ]

    @property
    def bill(self) -> Bill:
        """What a provider with a prefix cache would charge for these steps, by our own counts."""
        bill = Bill(summarizer=self.summarizer)
        for before, step in zip([None, *self.steps], self.steps, strict=False):
            reply = self.transcript.messages[step.frame.transcript.length : step.frame.transcript.length + 1]
            output = sum(map(estimate_message, reply))
            cached = self._unchanged_tokens(before, step) if before else 0
            whole_cached = min(before.uncompacted, step.uncompacted) if before else 0
            agent = Charges.of(step.usage.tokens - cached, cached, output, self.prices)
            uncompacted = Charges.of(step.uncompacted - whole_cached, whole_cached, output, self.prices)
            bill += Bill(agent, uncompacted=uncompacted)
        return bill

    def _unchanged_tokens(self, before: Step, step: Step) -> int:
        """Estimate the tokens at the start of a request that are the same as in the request before."""
        if not step.compacted:
            return min(before.usage.tokens, step.usage.tokens)
        old, new = self.views.entries(before.frame), self.views.entries(step.frame)
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))))
        start = Frame(step.frame.transcript, Prefix(step.frame.view.run, shared))
        share = self.views.estimates(start).view / max(1, self.views.estimates(step.frame).view)
        return step.fixed + round(share * (step.usage.tokens - step.fixed))

    def sizes(self) -> list[dict[str, Any]]:
        """Return the size of each step, for `--json`."""
        return [
            {
                "messages": step.frame.transcript.length,
                "tokens": step.usage.tokens,
                "uncompacted_tokens": step.uncompacted,
            }
            for step in self.steps
        ]
