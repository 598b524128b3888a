"""Looks up a model's list prices and window in the table that genai-prices ships. Nothing is fetched."""

import re
from typing import TYPE_CHECKING, Any

from lg_compact.core.tokens.prices import Prices
from lg_compact.providers.description import Description, package_of

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice, PriceCalculation

_CLOUDS = {"aws": "aws", "azure": "azure", "vertex": "google"}
# Nobody can host these, so whatever address serves one passes its maker's prices on.
_CLOSED_MODEL = re.compile(r"claude-|gemini-|gpt-\d|o\d\b")
_DEFAULT_RATIOS = Prices()


def prices_of(description: Description) -> Prices:
    """Return the prices in dollars, or the usual ratios for a model that is self-hosted or not in the table."""
    entry = _find_table_entry(description)
    if entry is None or not _rate_at(entry.model_price.input_mtok, 0):
        return Prices()
    return _prices_above(0, entry.model_price, has_cache=_has_prompt_cache(description, entry))


def listed_window(description: Description) -> int | None:
    """Return the model's context window from the price table, or None if it is not listed.

    An open-weights model is found only under a listed seller, since any other host may give it a smaller window.
    """
    entry = _find_table_entry(description)
    return entry.model.context_window if entry else None


def _find_table_entry(description: Description) -> "PriceCalculation | None":
    """Return the model's entry in the price table, or None if it has none. Ollama's models never have one."""
    if description.family == "ollama":
        return None
    from genai_prices import Usage, calc_price  # its table takes a third of a second to load

    for name, seller in _candidate_listings(description):
        try:
            entry: PriceCalculation = calc_price(Usage(), name, **seller)
        except LookupError:
            continue
        return entry
    return None


def _candidate_listings(description: Description) -> list[tuple[str, dict[str, Any]]]:
    """Return the names and sellers under which the table may have the model, the most exact first."""
    name = description.base_name.lower()
    # As in `models/gemini-2.5-pro`, a gateway's `anthropic/claude-opus-5`, and an ARN.
    last_part = name.rpartition("/")[2]
    sellers: list[dict[str, Any]] = []
    if description.cloud:
        sellers.append({"provider_id": _CLOUDS[description.cloud]})
    if description.url:
        sellers.append({"provider_api_url": description.url})
    elif description.family == "other":  # an integration is named after its provider, as `langchain_groq` is
        sellers.append({"provider_id": package_of(type(description.model)).removeprefix("langchain_")})
    listings = [(each, seller) for seller in sellers for each in (name, last_part)]
    closed = _CLOSED_MODEL.match(last_part.rpartition("anthropic.")[2])
    if closed:
        listings.append((closed.string, {}))
    return listings


def _has_prompt_cache(description: Description, entry: "PriceCalculation") -> bool:
    """Tell whether the model has a prompt cache, by its profile or else by its provider's other prices."""
    profile = getattr(description.model, "__dict__", {}).get("profile")
    if profile:
        return any((profile.get("cache") or {}).values())
    return any(getattr(model.prices, "cache_read_mtok", None) for model in entry.provider.models)


def _prices_above(size: int, listed: "ModelPrice", *, has_cache: bool) -> Prices:
    """Return the prices of a prompt of more than `size` tokens, and those of the tiers above."""
    plain = _rate_at(listed.input_mtok, size)
    written = _rate_at(listed.cache_write_mtok, size)
    long_written = _rate_at(getattr(listed, "cache_write_1h_mtok", None), size) or written  # older tables lack it
    unlisted_cached = plain * _DEFAULT_RATIOS.cached if has_cache else plain
    next_tier = min((tier.start for tier in _tiers(listed.input_mtok) if tier.start > size), default=None)
    return Prices(
        fresh=plain,
        write_premium=max(0, written - plain),
        long_write_premium=max(0, long_written - plain),
        cached=_rate_at(listed.cache_read_mtok, size) or unlisted_cached,
        output=_rate_at(listed.output_mtok, size) or plain * _DEFAULT_RATIOS.output,
        in_dollars=True,
        dearer_above=next_tier,
        dearer=_prices_above(next_tier, listed, has_cache=has_cache) if next_tier else None,
    )


def _rate_at(price: Any, size: int) -> float:
    """Return the price per million tokens for a prompt of `size`. `price` is a number, has tiers, or is None for 0."""
    rate = getattr(price, "base", price)
    for tier in _tiers(price):
        if tier.start <= size:
            rate = tier.price
    return float(rate or 0)


def _tiers(price: Any) -> list[Any]:
    """Return the tiers of a listed price, or an empty list if it is flat."""
    return getattr(price, "tiers", [])
