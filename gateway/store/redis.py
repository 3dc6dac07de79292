"""The store in Redis 7 or Valkey: fields are hashes, logs are streams, and a commit is a script."""

import asyncio
import math
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from gateway.config.redaction import public_url
from gateway.errors import ConfigError, StoreError
from gateway.store.base import (
    FORMAT,
    Add,
    Append,
    Below,
    Change,
    Delete,
    Entry,
    Equals,
    Expire,
    Fewer,
    Guard,
    Set,
    Unset,
    Write,
)

Argument = str | bytes | int

_PREFIX = "gateway:"
_FORMAT, _LEASES = f"{_PREFIX}format", f"{_PREFIX}leases"
_TIMEOUT = 5
_CONNECTIONS = 32
_LONGEST = 1e10  # seconds; the server refuses an expiry that would overflow

# With a `#!lua` line, a full server refuses a script before it starts, never halfway through.
_UNLESS_FULL, _EVEN_IF_FULL = "#!lua", "#!lua flags=allow-oom"

_COMMIT = """
local at = 1
local function take(count)
  at = at + count
  return unpack(ARGV, at - count, at - 1)
end

local function holds(test, key, field, value)
  if test == 'fewer' then return redis.call('HLEN', key) < tonumber(value) end
  local found = redis.call('HGET', key, field)
  if test == 'below' then return tonumber(found or 0) < tonumber(value) end
  return found == (test == 'equals' and value)
end

local refusals = {}
while at <= #ARGV do
  local refusal = 0
  for place = 1, tonumber(take(1)) do
    if not holds(take(4)) and refusal == 0 then refusal = place end
  end
  for _ = 1, tonumber(take(1)) do
    local command = {take(tonumber(take(1)))}
    local reply = refusal == 0 and redis.pcall(unpack(command))
    local failed = type(reply) == 'table' and reply.err
    if failed and not string.find(failed, 'XADD is equal or smaller') then return reply end
  end
  refusals[#refusals + 1] = refusal
end
return refusals
"""

_BEAT = """
local time = redis.call('TIME')
local now, node, lease = time[1] + time[2] / 1e6, ARGV[1], tonumber(ARGV[2])
-- A node that could not reach the server gives the others, who perhaps could not either, time too.
local was_away = tonumber(redis.call('HGET', KEYS[1], node) or 1e12) - now < lease / 2
redis.call('HSET', KEYS[1], node, now + lease)
redis.call('SETNX', KEYS[2], ARGV[3])
local leases, live = redis.call('HGETALL', KEYS[1]), {}
for at = 1, #leases, 2 do
  local other, ends = leases[at], tonumber(leases[at + 1])
  if was_away then
    ends = math.max(ends, now + lease)
    redis.call('HSET', KEYS[1], other, ends)
  end
  if ends > now then live[#live + 1] = other else redis.call('HDEL', KEYS[1], other) end
end
return live
"""


class RedisStore:
    """How soon a change is on disk is the server's `appendfsync` setting, whatever `sync` says."""

    def __init__(self, url: str, lease: float) -> None:
        try:
            pool = BlockingConnectionPool.from_url(
                url,
                protocol=2,
                max_connections=_CONNECTIONS,
                socket_timeout=None,  # `_ask` bounds the whole of a call
                retry=Retry(NoBackoff(), 0),  # a write that timed out may have been applied
            )
            pool.make_connection()  # type: ignore[no-untyped-call]  # checks the URL's options
        except (ValueError, TypeError, RedisError):  # their text can quote the password
            example = "redis://:PASSWORD@HOST:6379/0, with the password percent-encoded"
            raise ConfigError(f"`store` is not a Redis URL such as {example}") from None
        self._redis = Redis.from_pool(pool)
        self._name = public_url(url)
        self._password = pool.connection_kwargs.get("password")
        self._lease = min(lease, _LONGEST)
        self._node = ""
        self._commit = self._redis.register_script(_UNLESS_FULL + _COMMIT)
        self._remove = self._redis.register_script(_EVEN_IF_FULL + _COMMIT)
        self._beat = self._redis.register_script(_EVEN_IF_FULL + _BEAT)

    async def open(self, node: str) -> None:
        self._node = node
        try:
            version = await self._ask(self._redis.get(_FORMAT)) or b"0"
            if not version.isdigit() or int(version) > FORMAT:
                shown = version[:20].decode(errors="replace")
                raise StoreError(f"its format, {shown}, is from a later release")
            await self.beat()
        except StoreError as error:
            await self._redis.aclose()
            raise ConfigError(f"Cannot use the store {self._name}: {error.cause}") from None

    async def close(self) -> None:
        with suppress(StoreError):  # then the lease runs out
            await self._ask(self._redis.hdel(_LEASES, self._node))
        with suppress(StoreError):
            await self._ask(self._redis.aclose())

    async def commit(self, changes: Sequence[Change]) -> list[Guard | None]:
        frees_room = all(isinstance(w, Delete | Unset) for c in changes for w in c.writes)
        script = self._remove if frees_room else self._commit
        places = await self._ask(script(args=list(_arguments(changes))))
        return [c.guards[at - 1] if at else None for c, at in zip(changes, places, strict=True)]

    async def get(self, keys: Sequence[str]) -> list[dict[str, bytes]]:
        pipeline = self._redis.pipeline(transaction=False)
        for key in keys:
            pipeline.hgetall(_PREFIX + key)
        hashes = await self._ask(pipeline.execute())
        return [{name.decode(): value for name, value in fields.items()} for fields in hashes]

    async def read(self, cursors: Sequence[tuple[str, int]], limit: int) -> list[list[Entry]]:
        pipeline = self._redis.pipeline(transaction=False)
        for key, after in cursors:
            pipeline.xrange(_PREFIX + key, f"0-{after + 1}", count=limit)
        pages = await self._ask(pipeline.execute())
        return [[(int(id[2:]), fields[b"data"]) for id, fields in page] for page in pages]

    async def beat(self) -> set[str]:
        live = await self._ask(self._beat([_LEASES, _FORMAT], [self._node, self._lease, FORMAT]))
        return {node.decode() for node in live}

    async def _ask(self, call: Awaitable[Any]) -> Any:
        try:
            async with asyncio.timeout(_TIMEOUT):
                return await call
        except (RedisError, OSError) as error:
            cause = str(error) or f"no answer in {_TIMEOUT} seconds"
            if self._password:
                cause = cause.replace(self._password, "[redacted]")
            raise StoreError(cause) from None


def _arguments(changes: Sequence[Change]) -> Iterator[Argument]:
    for change in changes:
        yield len(change.guards)
        for guard in change.guards:
            yield from _test(guard)
        yield len(change.writes)
        for command in map(_command, change.writes):
            yield len(command)
            yield from command


def _test(guard: Guard) -> tuple[str, str, str, Argument]:
    key = _PREFIX + guard.key
    match guard:
        case Equals(_, field, value):
            return "absent" if value is None else "equals", key, field, value or b""
        case Below(_, field, limit):
            return "below", key, field, limit
        case Fewer(_, limit):
            return "fewer", key, "", limit


def _command(write: Write) -> tuple[Argument, ...]:
    key = _PREFIX + write.key
    match write:
        case Append(_, seq, data):
            return "XADD", key, f"0-{seq}", "data", data
        case Set(_, field, value):
            return "HSET", key, field, value
        case Unset(_, field):
            return "HDEL", key, field
        case Add(_, field, amount):
            return "HINCRBY", key, field, amount
        case Expire(_, seconds):
            if seconds is None:
                return "PERSIST", key
            return "PEXPIRE", key, math.ceil(min(seconds, _LONGEST) * 1000)
        case Delete():
            return "DEL", key
