"""A model's rates: from the settings, or else from the table that genai-prices ships."""

import asyncio
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any

from gateway.config.settings import Price
from gateway.upstream.cost import Rates

_MOST_MODELS = 1024
_PERIOD = 1800
"""Some prices change with the time of day, on the half hour."""
_HOUR_OVER_MINUTES = 2 / 1.25


class Prices:
    def __init__(self, given: Mapping[str, Price]) -> None:
        self._given = given
        self._found: dict[tuple[str, str], Rates | None] = {}
        self._until = 0.0

    async def rates(self, base_url: str, model: str) -> Rates | None:
        if (now := time.time()) >= self._until or len(self._found) > _MOST_MODELS:
            self._found, self._until = {}, (now // _PERIOD + 1) * _PERIOD
        found, key = self._found, (base_url, model)
        if key not in found:  # the table is slow to import, and other streams must not wait
            found[key] = self._configured(model) or await asyncio.to_thread(_listed, *key)
        return found[key]

    def _configured(self, model: str) -> Rates | None:
        for pattern, price in self._given.items():
            if fnmatchcase(model, pattern):
                read = price.input if price.cached_input is None else price.cached_input
                write = price.input if price.cache_write is None else price.cache_write
                return Rates(price.input, price.output, read, write, write * _HOUR_OVER_MINUTES)
        return None


def _listed(base_url: str, model: str) -> Rates | None:
    """At an address that the table does not know, as a proxy's, a model has its maker's price."""
    from genai_prices.data import providers

    name = model.lower()
    sellers = [provider for provider in providers if re.match(provider.api_pattern, base_url)]
    if not sellers and ":" not in name:  # with a tag, it is a copy that runs locally
        sellers = [p for p in providers if p.model_match and p.model_match.is_match(name)]
    if not (sellers and (entry := sellers[0].find_model(name, all_providers=providers))):
        return None
    return _rates_above(0, vars(entry.get_prices(datetime.now(UTC))))


def _rates_above(tokens: int, prices: Mapping[str, Any]) -> Rates:
    def rate(name: str, default: float = 0) -> float:
        if (price := prices.get(name)) is None:
            return default
        reached = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= tokens]
        return float(reached[-1] if reached else getattr(price, "base", price))

    starts = {tier.start for price in prices.values() for tier in getattr(price, "tiers", ())}
    above = min((start for start in starts if start > tokens), default=0)
    return Rates(
        input=(fresh := rate("input_mtok")),
        output=rate("output_mtok"),
        cached_input=rate("cache_read_mtok", fresh),
        cache_write=(write := rate("cache_write_mtok", fresh)),
        hour_cache_write=rate("cache_write_1h_mtok", write),
        searches=rate("web_searches_kcount"),
        requests=rate("requests_kcount"),
        dearer_above=above,
        dearer=_rates_above(above, prices) if above else None,
    )
