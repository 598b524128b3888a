"""What a model's tokens cost."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Prices:
    """The price of a million tokens of each kind.

    The defaults are used where a model's prices are unknown. They are the ratios that most providers charge, and good
    for choosing between plans, but they are not dollars.
    """

    fresh: float = 1.0
    """Input that is neither read from the cache nor written to it."""
    cached: float = 0.1
    output: float = 5.0
    in_dollars: bool = False
    dearer_above: int | None = None
    """The size of prompt past which the provider charges more for the whole request."""
    dearer: "Prices | None" = None
    """The prices past that size."""
    write_premium: float = 0
    """What is added to `fresh` for input that is written to the cache."""
    long_write_premium: float = 0
    """The same for a cache entry that lasts an hour."""

    def cost(self, fresh: int, cached: int, output: int, written: int = 0, long_written: int = 0) -> float:
        """Return the price of one request. `written` is a part of `fresh`, and `long_written` a part of `written`."""
        if self.dearer and self.dearer_above and fresh + cached > self.dearer_above:
            return self.dearer.cost(fresh, cached, output, written, long_written)
        premium = (written - long_written) * self.write_premium + long_written * self.long_write_premium
        return (fresh * self.fresh + cached * self.cached + output * self.output + premium) / 1_000_000
