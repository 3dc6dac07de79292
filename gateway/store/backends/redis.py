"""The store in Redis 7 or Valkey."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Any

from hiredis import pack_command
from redis.asyncio import BlockingConnectionPool
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import BusyLoadingError, OutOfMemoryError, RedisError, ResponseError

from gateway.config.redaction import public_url
from gateway.errors import ConfigError, StoreError
from gateway.store.backends import redis_scripts as scripts
from gateway.store.backends.redis_scripts import PREFIX, Command
from gateway.store.base import (
    FORMAT,
    LONGEST,
    NEWEST,
    UPGRADE,
    Change,
    Entry,
    Guard,
    Place,
    check_format,
    failed_guards,
)

_FORMAT, _LEASES = f"{PREFIX}format", f"{PREFIX}leases"
_TIMEOUT = 5
_CONNECTIONS = 32


class RedisStore:
    """How soon a change is on disk is the server's `appendfsync` setting, whatever `sync` says."""

    def __init__(self, url: str, lease: float) -> None:
        self._url = url
        try:
            self._pool = self._new_pool()
            self._pool.make_connection()  # type: ignore[no-untyped-call]  # checks the options
        except (ValueError, TypeError, RedisError):  # their text can quote the password
            example = "redis://:PASSWORD@HOST:6379/0, with the password percent-encoded"
            raise ConfigError(f"`store` is not a Redis URL such as {example}") from None
        self._lease = min(lease, LONGEST)
        self._node = ""

    def _new_pool(self) -> BlockingConnectionPool:
        return BlockingConnectionPool.from_url(
            self._url,
            protocol=2,
            max_connections=_CONNECTIONS,
            socket_timeout=None,  # `_ask` bounds the whole of a call
            retry=Retry(NoBackoff(), 0),
        )

    async def open(self, node: str) -> None:
        self._node = node
        try:
            marking = "EVAL", scripts.MARK_FORMAT, 2, _FORMAT, PREFIX + UPGRADE, FORMAT
            check_format(*await self._ask(marking))
            await self.beat()
        except StoreError as error:
            await self._pool.disconnect()
            name = public_url(self._url)
            raise ConfigError(f"Cannot use the store {name}: {error.cause}") from None

    async def close(self) -> None:
        with suppress(StoreError):  # then the lease runs out
            await self._ask(("HDEL", _LEASES, self._node))
        await self._drop(self._pool)

    async def commit(self, changes: Sequence[Change]) -> list[Guard | None]:
        [places] = await self._ask(scripts.commit(changes))
        return failed_guards(changes, places)

    async def get(self, keys: Sequence[str], only: Sequence[str] = ()) -> list[dict[str, bytes]]:
        if only:
            rows = await self._ask(*(("HMGET", PREFIX + key, *only) for key in keys))
            return [{f: v for f, v in zip(only, r, strict=True) if v is not None} for r in rows]
        hashes = await self._ask(*(("HGETALL", PREFIX + key) for key in keys))
        return [{name.decode(): value for name, value in _pairs(fields)} for fields in hashes]

    async def read(self, cursors: Sequence[tuple[str, int]], limit: int) -> list[list[Entry]]:
        pages = await self._ask(
            *(("XRANGE", PREFIX + key, f"0-{seq + 1}", "+", "COUNT", limit) for key, seq in cursors)
        )
        return [[(int(id[2:]), data) for id, (_, data) in page] for page in pages]

    async def page(self, key: str, after: Place | None, limit: int) -> list[Place]:
        at, _ = after = after or NEWEST
        tied, older = await self._ask(
            ("ZREVRANGEBYSCORE", PREFIX + key, at, at, "WITHSCORES"),
            ("ZREVRANGEBYSCORE", PREFIX + key, f"({at}", "-inf", "WITHSCORES", "LIMIT", 0, limit),
        )
        places = [(int(float(score)), member.decode()) for member, score in _pairs(tied + older)]
        return [place for place in places if place < after][:limit]

    async def walk(self, prefix: str) -> AsyncIterator[dict[str, float | None]]:
        pattern, cursor = re.sub(r"[*?[\]\\]", r"\\\g<0>", PREFIX + prefix) + "*", None
        while cursor != b"0":
            scan = "SCAN", cursor or 0, "MATCH", pattern, "COUNT", 1000, "TYPE", "hash"
            [(cursor, keys)] = await self._ask(scan)
            lives = await self._ask(*(("PTTL", key) for key in keys))
            yield {
                key.decode().removeprefix(PREFIX): None if left == -1 else max(left, 0) / 1000
                for key, left in zip(keys, lives, strict=True)
            }

    async def beat(self) -> set[str]:
        now = time.time()
        live, due = await self._ask(
            ("EVAL", scripts.BEAT, 2, _LEASES, _FORMAT, self._node, self._lease, FORMAT),
            ("ZRANGE", scripts.DUE, 0, now, "BYSCORE", "LIMIT", 0, 5000),
        )
        if due:
            await self._ask(scripts.sweep([index.decode() for index in due], now))
        return {node.decode() for node in live}

    async def _ask(self, *commands: Command) -> list[Any]:
        """Nothing is tried twice: a write that timed out may have been applied."""
        if not commands:
            return []
        pool, connection, replies = self._pool, None, []
        try:
            async with asyncio.timeout(_TIMEOUT):
                connection = await pool.get_connection()  # type: ignore[no-untyped-call]
                packed = [pack_command(c) for c in commands]  # type: ignore[arg-type]
                await connection.send_packed_command(packed)
                for _ in commands:
                    replies.append(await connection.read_response())
            return replies
        except (RedisError, OSError) as error:
            if not isinstance(error, OutOfMemoryError):
                await self._drop(pool)
            cause = str(error) or f"no answer in {_TIMEOUT} seconds"
            if password := pool.connection_kwargs.get("password"):
                cause = cause.replace(password, "[redacted]")
            was_refused = isinstance(error, ResponseError | BusyLoadingError)
            raise StoreError(cause, unsure=bool(connection) and not was_refused) from None
        finally:
            if connection:
                if len(replies) < len(commands) or pool is not self._pool:
                    await connection.disconnect(nowait=True)
                await pool.release(connection)

    async def _drop(self, pool: BlockingConnectionPool) -> None:
        """After a failover, every open connection leads to a server that is demoted or gone."""
        if pool is self._pool:
            self._pool = self._new_pool()
            with suppress(RedisError, OSError):
                async with asyncio.timeout(1):
                    await pool.disconnect(inuse_connections=False)


def _pairs(flat: list[bytes]) -> list[tuple[bytes, bytes]]:
    return list(zip(flat[::2], flat[1::2], strict=True))
