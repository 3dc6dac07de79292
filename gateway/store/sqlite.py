"""The store in a SQLite file, or in memory. One thread does all the work on it."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from gateway.errors import ConfigError, StoreError
from gateway.store.base import (
    FORMAT,
    UPGRADE,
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
    Index,
    Place,
    Set,
    Unappend,
    Unindex,
    Unset,
    Write,
    check_format,
)
from gateway.store.presence import Presence

T = TypeVar("T")

_APPLICATION_ID = 0x53544757
_PRAGMAS = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA temp_store = MEMORY;
PRAGMA journal_size_limit = 16777216;
PRAGMA secure_delete = ON;
"""
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS fields (key TEXT, field TEXT, value BLOB, PRIMARY KEY (key, field));
CREATE TABLE IF NOT EXISTS entries (key TEXT, seq INTEGER, data BLOB, PRIMARY KEY (key, seq));
CREATE TABLE IF NOT EXISTS expiries (key TEXT PRIMARY KEY, at REAL) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS expiries_at ON expiries (at);
CREATE TABLE IF NOT EXISTS members (
    key TEXT, member TEXT, at INTEGER, ends REAL, PRIMARY KEY (key, member)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS members_at ON members (key, at, member);
CREATE INDEX IF NOT EXISTS members_ends ON members (ends) WHERE ends IS NOT NULL;
INSERT OR IGNORE INTO fields SELECT '{UPGRADE}', 'from', CAST(user_version AS BLOB)
    FROM pragma_user_version WHERE user_version BETWEEN 1 AND {FORMAT - 1};
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_DUE = "SELECT key FROM expiries WHERE at <= ? ORDER BY at LIMIT 20000"
_SET = (
    "INSERT INTO fields VALUES (?1, ?2, ?3)"
    " ON CONFLICT (key, field) DO UPDATE SET value = ?3 WHERE value != ?3"
)
_DUE_MEMBERS = "SELECT key, member FROM members WHERE ends <= ? LIMIT 20000"
_TABLES = ("fields", "entries", "members", "expiries")


class SqliteStore:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "gateway-store")
        self._presence = Presence(path and path.with_name(path.name + "-nodes"))
        self._db: sqlite3.Connection

    async def open(self, node: str) -> None:
        try:
            await self._in_thread(self._open, node)
        except StoreError as error:
            raise ConfigError(f"Cannot use the store {self._path}: {error.cause}") from None

    def _open(self, node: str) -> None:
        if self._path:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._path.exists():
                self._path.touch(mode=0o600)  # its journal files take the same mode
        db = self._db = sqlite3.connect(self._path or ":memory:", isolation_level=None)
        application, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != _APPLICATION_ID:
            raise sqlite3.DatabaseError("it is another program's database")
        check_format(version)
        # Of two that switch a new file to WAL together, SQLite fails one instead of making it wait.
        with self._presence.alone():
            db.executescript(_PRAGMAS)
            if version < FORMAT:
                db.executescript(_SCHEMA)
        self._presence.join(node)

    async def close(self) -> None:
        await self._in_thread(self._db.close)
        await self._in_thread(self._presence.leave)

    async def commit(self, changes: Sequence[Change]) -> list[Guard | None]:
        return await self._in_thread(self._commit, changes)

    async def get(self, keys: Sequence[str], only: Sequence[str] = ()) -> list[dict[str, bytes]]:
        query = "SELECT field, value FROM fields WHERE key = ?"
        if only:
            query += f" AND field IN ({','.join('?' * len(only))})"
        return await self._in_thread(
            lambda: [dict(self._db.execute(query, (key, *only))) for key in keys]
        )

    async def read(self, cursors: Sequence[tuple[str, int]], limit: int) -> list[list[Entry]]:
        query = "SELECT seq, data FROM entries WHERE key = ? AND seq > ? ORDER BY seq LIMIT ?"
        return await self._in_thread(
            lambda: [self._db.execute(query, (*cursor, limit)).fetchall() for cursor in cursors]
        )

    async def page(self, key: str, after: Place | None, limit: int) -> list[Place]:
        query = (
            "SELECT at, member FROM members WHERE key = ? AND (at, member) < (?, ?)"
            " ORDER BY at DESC, member DESC LIMIT ?"
        )
        return await self._rows(query, key, *(after or (2**53, "")), limit)

    async def walk(self, prefix: str) -> AsyncIterator[dict[str, float | None]]:
        query = (
            "SELECT key, max(at - ?, 0) FROM fields LEFT JOIN expiries USING (key)"
            " WHERE key >= ? GROUP BY key ORDER BY key LIMIT 500"
        )
        start = prefix
        while True:
            rows = await self._rows(query, time.time(), start)
            if not (found := {key: left for key, left in rows if key.startswith(prefix)}):
                return
            yield found
            start = rows[-1][0] + "\0"

    async def _rows(self, query: str, *values: object) -> list[Any]:
        return await self._in_thread(lambda: self._db.execute(query, values).fetchall())

    async def beat(self) -> set[str]:
        return await self._in_thread(self._beat)

    async def _in_thread(self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)
        except (sqlite3.Error, OSError) as error:
            unsure = getattr(error, "sqlite_errorname", "") == "SQLITE_IOERR_FSYNC"
            raise StoreError(error, unsure=unsure) from None

    def _beat(self) -> set[str]:
        now = (time.time(),)
        if self._db.execute(_DUE, now).fetchone():
            with self._db as db:
                db.execute("BEGIN IMMEDIATE")
                for table in _TABLES:
                    db.execute(f"DELETE FROM {table} WHERE key IN ({_DUE})", now)
        if self._db.execute(_DUE_MEMBERS, now).fetchone():
            self._db.execute(f"DELETE FROM members WHERE (key, member) IN ({_DUE_MEMBERS})", now)
        return self._presence.live_nodes()

    def _commit(self, changes: Sequence[Change]) -> list[Guard | None]:
        db = self._db
        if sync := any(change.sync for change in changes):
            db.execute("PRAGMA synchronous = FULL")
        try:
            with db:
                db.execute("BEGIN IMMEDIATE")
                return [self._apply(change) for change in changes]
        finally:
            if sync:
                db.execute("PRAGMA synchronous = NORMAL")

    def _apply(self, change: Change) -> Guard | None:
        for guard in change.guards:
            if not self._holds(guard):
                return guard
        for write in change.writes:
            self._write(write)
        return None

    def _value(self, key: str, field: str) -> bytes | None:
        query = "SELECT value FROM fields WHERE key = ? AND field = ?"
        row = self._db.execute(query, (key, field)).fetchone()
        return row[0] if row else None

    def _holds(self, guard: Guard) -> bool:
        match guard:
            case Equals(key, field, value):
                return self._value(key, field) == value
            case Below(key, field, limit):
                return int(self._value(key, field) or 0) < limit
            case Fewer(key, limit):
                query = "SELECT count(*) < ? FROM fields WHERE key = ?"
                return bool(self._db.execute(query, (limit, key)).fetchone()[0])

    def _write(self, write: Write) -> None:
        execute = self._db.execute
        match write:
            case Append(key, seq, data):
                execute("INSERT OR IGNORE INTO entries VALUES (?, ?, ?)", (key, seq, data))
            case Set(key, field, value):
                execute(_SET, (key, field, value))
            case Unappend(key, seq):
                execute("DELETE FROM entries WHERE key = ? AND seq = ?", (key, seq))
            case Unset(key, field):
                execute("DELETE FROM fields WHERE key = ? AND field = ?", (key, field))
            case Add(key, field, amount):
                self._write(Set(key, field, b"%d" % (int(self._value(key, field) or 0) + amount)))
            case Index(key, member, at, seconds):
                ends = None if seconds is None else time.time() + seconds
                execute("REPLACE INTO members VALUES (?, ?, ?, ?)", (key, member, at, ends))
            case Unindex(key, member):
                execute("DELETE FROM members WHERE key = ? AND member = ?", (key, member))
            case Expire(key, None):
                execute("DELETE FROM expiries WHERE key = ?", (key,))
            case Expire(key, seconds) if seconds is not None:
                execute(
                    "INSERT OR REPLACE INTO expiries VALUES (?, ?)", (key, time.time() + seconds)
                )
            case Delete(key):
                for table in _TABLES:
                    execute(f"DELETE FROM {table} WHERE key = ?", (key,))
