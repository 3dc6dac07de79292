"""Token counts and charges, as providers report them."""

from gateway.events import Usage
from gateway.messages import Json

_CHARGES = ("cost", "cost_details", "is_byok", "cost_in_usd_ticks", "server_tool_use")


def detail(usage: Json, group: str, name: str) -> int:
    """A count within a usage's details, which providers leave out or set to null at will."""
    details = usage.get(group)
    count = details.get(name) if isinstance(details, dict) else None
    return count if isinstance(count, int) else 0


def charges(usage: Json) -> Json:
    """What bears on the bill besides tokens, under the same names in every dialect."""
    return {name: usage[name] for name in _CHARGES if usage.get(name) is not None}


def add_usage(total: Usage | None, more: Usage | None) -> Usage | None:
    if not total or not more:
        return total or more
    merged = dict(total)
    for name, value in more.items():
        earlier = merged.get(name)
        if isinstance(value, dict) and isinstance(earlier, dict):
            merged[name] = add_usage(earlier, value)
        elif type(value) in (int, float) and type(earlier) in (int, float):
            merged[name] = earlier + value
        elif value is not None:
            merged[name] = value
    return merged
