"""Adds up what calls have cost, and what they would have cost with the whole transcript in every request."""

from dataclasses import dataclass
from operator import add
from typing import Any, Self

from lg_compact.core.tokens.prices import Prices

_MILLION = 1_000_000


@dataclass(frozen=True)
class Charges:
    """The tokens of some calls, and their price."""

    fresh_tokens: int = 0
    """Input that was not read from the provider's cache."""
    cached_tokens: int = 0
    output_tokens: int = 0
    dollars: float = 0
    """For the calls whose price is known."""
    unpriced_calls: int = 0
    written_tokens: int = 0
    """The fresh tokens that were written to the provider's cache."""

    @classmethod
    def of(
        cls, fresh: int, cached: int, output: int, prices: Prices, written: int | None = None, long_written: int = 0
    ) -> Self:
        """Price one call from its uncached, cached and output tokens.

        `written` is the part of `fresh` that was written to the cache, and `long_written` the part of that with the
        long lifetime. By default all of `fresh` is written, if the provider charges extra for that.
        """
        if written is None:
            written = fresh if prices.write_premium else 0
        if not prices.in_dollars:
            return cls(fresh, cached, output, unpriced_calls=1, written_tokens=written)
        dollars = prices.cost(fresh, cached, output, written, long_written)
        return cls(fresh, cached, output, dollars, written_tokens=written)

    @property
    def prompt_tokens(self) -> int:
        return self.fresh_tokens + self.cached_tokens

    def cost(self, in_dollars: bool) -> float:
        """Return the cost in dollars, or else in fresh input tokens at the usual ratios."""
        if in_dollars:
            return self.dollars
        return _MILLION * Prices().cost(self.fresh_tokens, self.cached_tokens, self.output_tokens)

    def __add__(self, other: "Charges") -> "Charges":
        return Charges(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Bill:
    """The tokens and the cost of an agent's calls and its summaries. `str()` gives them in words.

    ```python
    bill = read_usage(agent, config).bill
    print(bill.cost, bill.cost_without_compaction)
    ```
    """

    agent: Charges = Charges()
    summarizer: Charges = Charges()
    uncompacted: Charges = Charges()
    """An estimate for the agent's same calls on the whole transcript, as if the window had no end."""

    @property
    def total(self) -> Charges:
        """The agent's charges and the summarizer's together."""
        return self.agent + self.summarizer

    @property
    def in_dollars(self) -> bool:
        """Whether every call's price is known. If not, costs are in fresh input tokens."""
        return self.total.dollars > 0 and not self.total.unpriced_calls

    @property
    def cost(self) -> float:
        """The cost of all calls: in dollars if `in_dollars`, and else in fresh input tokens."""
        return self.total.cost(self.in_dollars)

    @property
    def cost_without_compaction(self) -> float:
        """An estimate of the cost had every request held the whole transcript, in the unit of `cost`."""
        return self.uncompacted.cost(self.in_dollars)

    @property
    def summarizer_share(self) -> float:
        """The summarizer's share of the cost."""
        return self.summarizer.cost(self.in_dollars) / self.cost if self.cost else 0

    def facts(self) -> list[tuple[str, str]]:
        """Return the bill's lines, as labels and values."""
        total, with_it, without = self.total, self.cost, self.cost_without_compaction
        tokens = f"{total.fresh_tokens:,} fresh, {total.cached_tokens:,} cached and {total.output_tokens:,} output"
        if total.written_tokens:
            tokens += f"; {total.written_tokens:,} of the fresh were written to the cache"
        if self.in_dollars:
            digits = 2 if with_it >= 1 else 4
            cost = f"${with_it:,.{digits}f}; without compaction, about ${without:,.{digits}f}"
        else:
            cost = "unknown, since the model has no list price"
            if without:
                cost += f"; at usual prices, about {with_it / without:.0%} of the cost without compaction"
        return [("Tokens billed", tokens), ("Cost", cost), ("Summarizer's share", f"{self.summarizer_share:.1%}")]

    def as_json(self) -> dict[str, Any]:
        kinds = ("fresh_tokens", "written_tokens", "cached_tokens", "output_tokens")
        tokens = {name: getattr(self.total, name) for name in kinds}
        costs = ("cost", "cost_without_compaction", "in_dollars", "summarizer_share")
        return tokens | {name: getattr(self, name) for name in costs}

    def __add__(self, other: "Bill") -> "Bill":
        return Bill(self.agent + other.agent, self.summarizer + other.summarizer, self.uncompacted + other.uncompacted)

    def __str__(self) -> str:
        return "\n".join(f"{name}: {value}" for name, value in self.facts())
