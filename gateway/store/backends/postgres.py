"""The store in Postgres. Each call is one statement, so a node that freezes holds no lock."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from importlib.resources import files
from time import monotonic
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import asyncpg

from gateway.config.redaction import public_url
from gateway.errors import ConfigError, StoreError
from gateway.store.backends.postgres_steps import NAME_BYTES, columns, shortened
from gateway.store.base import (
    EXPIRY_SECONDS,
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

_TIMEOUT = 5
_SET_UP_TIMEOUT = 600
_CONNECTIONS = 8
_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
_NOT_A_URL = (
    "`store` is not a Postgres URL such as postgresql://USER:PASSWORD@HOST:5432/DATABASE,"
    " with the password percent-encoded"
)
_READ_COMMITTED = (
    "SELECT set_config(name, 'read committed', false) FROM pg_settings"
    " WHERE name = 'default_transaction_isolation' AND setting != 'read committed'"
)
_TABLES = (
    "SELECT relname FROM pg_namespace n LEFT JOIN pg_class ON relnamespace = n.oid"
    " WHERE nspname = $1"
)


class PostgresStore:
    """How soon a change is on disk is the server's `synchronous_commit`, whatever `sync` says."""

    def __init__(self, url: str, lease: float) -> None:
        try:
            parts = urlsplit(url)
        except ValueError:
            raise ConfigError(_NOT_A_URL) from None
        # Or a piece of the password would be taken for the host, and shown.
        if url.count("@") > ("@" in parts.netloc):
            raise ConfigError(_NOT_A_URL)
        options = dict(parse_qsl(parts.query))
        self._schema = options.pop("schema", "gateway")
        if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", self._schema):
            raise ConfigError("In `store`, `schema` must be small letters, digits and underscores")
        self._url = f"{url.partition('?')[0]}?{urlencode(options)}"
        self._password = unquote(parts.password or "") or options.get("password")
        self._lease = min(lease, LONGEST)
        self._node = ""

    async def open(self, node: str) -> None:
        self._node = node
        self._pool = await asyncpg.create_pool(
            self._url,
            min_size=0,
            max_size=_CONNECTIONS,
            timeout=_TIMEOUT,
            init=lambda connection: connection.execute(_READ_COMMITTED),
            reset=lambda connection: asyncio.sleep(0),  # there is nothing to reset
        )
        try:
            async with self._connection(_SET_UP_TIMEOUT) as connection:
                await self._set_up(connection)
            await self.beat()
        except (StoreError, ValueError, OverflowError) as error:
            self._pool.terminate()
            if not isinstance(error, StoreError):  # its text can quote the password
                raise ConfigError(_NOT_A_URL) from None
            name = public_url(self._url)
            raise ConfigError(f"Cannot use the store {name}: {error.cause}") from None

    async def _set_up(self, connection: asyncpg.Connection) -> None:
        schema = self._schema
        await connection.execute(
            f'BEGIN; SET LOCAL search_path = "{schema}";'
            "SET LOCAL idle_in_transaction_session_timeout = 10000;"
            f"SELECT pg_advisory_xact_lock(hashtextextended('gateway store {schema}', 0))"
        )
        tables = {name for (name,) in await connection.fetch(_TABLES, schema)}
        version = 0
        if "store_format" in tables:
            check_format(version := await connection.fetchval("SELECT version FROM store_format"))
        elif any(tables):
            raise StoreError(f"the schema {schema} is another program's; add ?schema=NAME")
        elif not tables:  # `IF NOT EXISTS` would ask for the right to create it even so
            await connection.execute(f'CREATE SCHEMA "{schema}"')
        if version < FORMAT:
            await connection.execute(files(__package__).joinpath("postgres.sql").read_text("utf-8"))
            await connection.execute(
                f"INSERT INTO fields SELECT '{UPGRADE}', 'from', version::text::bytea"
                " FROM store_format ON CONFLICT DO NOTHING;"
                f"DELETE FROM store_format; INSERT INTO store_format VALUES ({FORMAT})"
            )
        await connection.execute("COMMIT")

    async def close(self) -> None:
        with suppress(StoreError):  # then the lease runs out
            await self._call("beat", self._node, 0)
        self._pool.terminate()

    async def commit(self, changes: Sequence[Change]) -> list[Guard | None]:
        [(places,)] = await self._call("commit_changes", *columns(changes))
        return failed_guards(changes, places)

    async def get(self, keys: Sequence[str], only: Sequence[str] = ()) -> list[dict[str, bytes]]:
        found: list[dict[str, bytes]] = [{} for _ in keys]
        rows = await self._call("get_fields", [*map(shortened, keys)], [*map(shortened, only)])
        for place, field, value in rows:
            found[place - 1][field.decode()] = value
        return found

    async def read(self, cursors: Sequence[tuple[str, int]], limit: int) -> list[list[Entry]]:
        pages: list[list[Entry]] = [[] for _ in cursors]
        keys, afters = [shortened(key) for key, _ in cursors], [after for _, after in cursors]
        for place, seq, data in await self._call("read_logs", keys, afters, limit):
            pages[place - 1].append((seq, data))
        return pages

    async def page(self, key: str, after: Place | None, limit: int) -> list[Place]:
        at, member = after or NEWEST
        rows = await self._call("read_index", shortened(key), at, shortened(member), limit)
        return [(at, member.decode()) for at, member in rows]

    async def walk(self, prefix: str) -> AsyncIterator[dict[str, float | None]]:
        start = head = prefix.encode()[:NAME_BYTES]
        while (rows := await self._call("read_keys", start)) and rows[0][0].startswith(head):
            keys = {key.decode(): left for key, left in rows}
            yield {key: left for key, left in keys.items() if key.startswith(prefix)}
            start = shortened(rows[-1][0].decode()) + b"\0"

    async def beat(self) -> set[str]:
        [(live,)] = await self._call("beat", self._node, self._lease)
        deadline, has_more = monotonic() + EXPIRY_SECONDS, True
        while has_more and monotonic() < deadline:
            [(has_more,)] = await self._call("remove_some_expired")
        return set(live)

    async def _call(self, function: str, *arguments: object) -> list[Any]:
        slots = ", ".join(f"${place + 1}" for place in range(len(arguments)))
        query = f'SELECT * FROM "{self._schema}".{function}({slots})'
        async with self._connection(_TIMEOUT) as connection:
            return list(await connection.fetch(query, *arguments))

    @asynccontextmanager
    async def _connection(self, seconds: float) -> AsyncIterator[asyncpg.Connection]:
        """Nothing is tried twice: a write that timed out may have been applied."""
        connection = None
        try:
            async with asyncio.timeout(seconds), self._pool.acquire() as connection:
                try:
                    yield connection
                except BaseException:
                    with suppress(asyncpg.InterfaceError):  # it has gone already
                        connection.terminate()  # or the pool would wait for a server that is stuck
                    raise
        except asyncpg.ClientConfigurationError:  # the URL is first read here
            raise
        except _FAILURES as error:
            await self._pool.expire_connections()  # after a failover, all lead to the old server
            cause = str(error).partition("\n")[0] or f"no answer in {_TIMEOUT} seconds"
            if self._password:
                cause = cause.replace(self._password, "[redacted]")
            was_refused = getattr(error, "severity_en", None) == "ERROR"
            raise StoreError(cause, unsure=bool(connection) and not was_refused) from None
