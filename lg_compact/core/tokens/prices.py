"""What a model's tokens cost."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Prices:
    """The price of a million tokens of each kind.

    The defaults stand in where a model's prices are unknown. They are the ratios that most providers charge, and good
    for choosing between plans, but they are not dollars.
    """

    fresh: float = 1.0
    """Input that is read for the first time, with any surcharge for writing it to the cache."""
    cached: float = 0.1
    output: float = 5.0
    in_dollars: bool = False
    dearer_above: int | None = None
    """The size of prompt past which the provider charges more for the whole request."""
    dearer: "Prices | None" = None
    """The prices past that size."""

    def cost(self, fresh: int, cached: int, output: int) -> float:
        """The price of one request."""
        if self.dearer and self.dearer_above and fresh + cached > self.dearer_above:
            return self.dearer.cost(fresh, cached, output)
        return (fresh * self.fresh + cached * self.cached + output * self.output) / 1_000_000
