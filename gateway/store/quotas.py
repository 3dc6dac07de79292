"""Callers' limits, counted in the store so that they hold across nodes.

recent:ACCOUNT       the requests of the last minute, each with its time
running:ACCOUNT      the runs that are going, each with its node
spent:ACCOUNT:DAY    what was used on one UTC day: tokens, and usd in billionths
"""

import math
import time
from collections.abc import Iterator

from gateway.callers import Caller, Quota
from gateway.config.settings import DAY
from gateway.errors import GatewayError
from gateway.store.base import (
    Add,
    Below,
    Change,
    Delete,
    Expire,
    Fewer,
    Guard,
    Set,
    Store,
    Unset,
    Write,
)

_BILLION = 10**9


def _quotas(caller: Caller) -> Iterator[tuple[str, Quota]]:
    for holder in caller.lineage:
        if holder.quota:
            yield holder.account, holder.quota


def _spent(account: str, at: float) -> str:
    return f"spent:{account}:{at // DAY:.0f}"


def _billionths(usd: float) -> int:
    return max(round(usd * _BILLION), 1)


def is_limited(caller: Caller) -> bool:
    return any(holder.quota for holder in caller.lineage)


async def admit(store: Store, caller: Caller, run: str, node: str) -> None:
    """Count a request, or refuse it with 429. Follow it with the writes of `release`."""
    now = time.time()
    guards: list[Guard] = []
    writes: list[Write] = []
    for account, quota in _quotas(caller):
        if quota.tokens_per_day:
            guards.append(Below(_spent(account, now), "tokens", quota.tokens_per_day))
        if quota.usd_per_day:
            guards.append(Below(_spent(account, now), "usd", _billionths(quota.usd_per_day)))
        if quota.requests_per_minute:
            guards.append(Fewer(key := f"recent:{account}", quota.requests_per_minute))
            writes += [Set(key, run, b"%f" % now), Expire(key, 60)]
        if quota.concurrent_runs:
            guards.append(Fewer(key := f"running:{account}", quota.concurrent_runs))
            writes.append(Set(key, run, node.encode()))
    # Counts are cleared of what has lapsed only when they stand in the way.
    while failed := (await store.commit([Change(writes, guards)]))[0]:
        if isinstance(failed, Below):
            is_usd = failed.field == "usd"
            limit = f"${failed.limit / _BILLION:g}" if is_usd else f"{failed.limit} tokens"
            raise _exceeded(f"{limit} a day", DAY - now % DAY)
        assert isinstance(failed, Fewer)
        await store.commit([Change(await _lapsed(store, failed, now))])


async def _lapsed(store: Store, full: Fewer, now: float) -> list[Write]:
    """Clears a count of old requests or of dead nodes' runs. Raises 429 if it is still full."""
    [counted] = await store.get([full.key])
    if full.key.startswith("recent:"):
        lapsed = [run for run, at in counted.items() if float(at) <= now - 60]
        oldest = min(map(float, counted.values()), default=now)
        error = _exceeded(f"{full.limit} requests a minute", oldest + 60 - now)
    else:
        live = await store.beat()
        lapsed = [run for run, node in counted.items() if node.decode() not in live]
        error = _exceeded(f"{full.limit} runs at once", 1)
    if len(counted) - len(lapsed) >= full.limit:
        raise error
    return [Unset(full.key, run) for run in lapsed]


def release(caller: Caller, run: str, tokens: int = 0, usd: float = 0) -> list[Write]:
    writes: list[Write] = []
    for account, quota in _quotas(caller):
        if quota.concurrent_runs:
            writes.append(Unset(f"running:{account}", run))
        key = _spent(account, time.time())
        if quota.tokens_per_day and tokens > 0:
            writes += [Add(key, "tokens", min(tokens, 2**40)), Expire(key, DAY)]
        if quota.usd_per_day and usd > 0:
            writes += [Add(key, "usd", _billionths(min(usd, 1e6))), Expire(key, DAY)]
    return writes


def erasing(account: str) -> list[Write]:
    days = [_spent(account, time.time() - ago) for ago in (0, DAY)]
    return [Delete(key) for key in (f"recent:{account}", f"running:{account}", *days)]


def _exceeded(limit: str, wait: float) -> GatewayError:
    message = f"This caller is at its limit of {limit}."
    return GatewayError(
        429, "rate_limit_exceeded", message, retry_after=str(max(math.ceil(wait), 1))
    )
