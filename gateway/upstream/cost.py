"""What one model call cost, in US dollars."""

from msgspec import Struct

from gateway.events import Usage
from gateway.streaming.usage import detail

_TICKS_PER_DOLLAR = 1e10
_MOST_DOLLARS = 1e6


class Rates(Struct, frozen=True):
    """Dollars for a million tokens, or for a thousand searches or requests.

    A prompt of more than `dearer_above` tokens is charged at the `dearer` rates throughout.
    """

    input: float
    output: float
    cached_input: float
    cache_write: float
    hour_cache_write: float
    searches: float = 0
    requests: float = 0
    dearer_above: int = 0
    dearer: "Rates | None" = None


def cost_of(usage: Usage | None, rates: Rates | None) -> float | None:
    """The provider's own figure if it gives one."""
    if not usage:
        return None
    if (cost := _stated(usage)) is None and rates:
        cost = _calculated(usage, rates)
    return None if cost is None else round(cost, 10)


def _stated(usage: Usage) -> float | None:
    cost = usage.get("cost", usage.get("estimated_cost"))
    if isinstance(cost, dict):
        cost = cost.get("total_cost")
    elif cost is None and type(ticks := usage.get("cost_in_usd_ticks")) is int:
        cost = ticks / _TICKS_PER_DOLLAR
    if (cost := _dollars(cost)) is not None and usage.get("is_byok"):
        # With the customer's own key, a router states only its fee there.
        details = usage.get("cost_details")
        passed_on = details.get("upstream_inference_cost") if isinstance(details, dict) else None
        cost += _dollars(passed_on) or _dollars(usage.get("market_cost")) or 0
    return cost


def _dollars(value: object) -> float | None:
    return value if isinstance(value, int | float) and 0 <= value < _MOST_DOLLARS else None


def _calculated(usage: Usage, rates: Rates) -> float:
    prompt = _count(usage, "prompt_tokens")
    while rates.dearer and prompt > rates.dearer_above:
        rates = rates.dearer
    # Some providers count reasoning in the total alone.
    output = max(_count(usage, "completion_tokens"), _count(usage, "total_tokens") - prompt)
    details = usage.get("prompt_tokens_details")
    counts = usage | details if isinstance(details, dict) else usage
    read = _count(counts, "cached_tokens") or _count(counts, "prompt_cache_hit_tokens")
    written = _count(counts, "cache_write_tokens") or _count(counts, "cache_creation_input_tokens")
    for_an_hour = min(_count(counts, "cache_write_1h_tokens"), written)
    tokens = (
        max(prompt - read - written, 0) * rates.input
        + read * rates.cached_input
        + (written - for_an_hour) * rates.cache_write
        + for_an_hour * rates.hour_cache_write
        + output * rates.output
    )
    searches = max(detail(usage, "server_tool_use", "web_search_requests"), 0)
    return tokens / 1e6 + (searches * rates.searches + rates.requests) / 1e3


def _count(counts: Usage, name: str) -> int:
    count = counts.get(name)
    return count if type(count) is int and 0 < count < 2**32 else 0
