"""The store in a SQLite file, or in memory. One thread does all the work on it."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from gateway.errors import ConfigError, StoreError
from gateway.store.backends import sqlite_tables as tables
from gateway.store.backends.presence import Presence
from gateway.store.backends.sqlite_disk import PRAGMAS, Disk, empty_log, wipe_free_pages
from gateway.store.base import (
    EXPIRY_SECONDS,
    FORMAT,
    NEWEST,
    Change,
    Delete,
    Entry,
    Guard,
    Place,
    Unappend,
    check_format,
    is_taken_when_full,
)

T = TypeVar("T")

_TIDY_SECONDS = 2
"""How often the log is emptied. Each gateway does it, since the one that deleted may have died."""


def _connect(location: str) -> sqlite3.Connection:
    return sqlite3.connect(location, isolation_level=None, check_same_thread=False)


class SqliteStore:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._disk = path and Disk(path)
        self._presence = Presence(path and path.with_name(path.name + "-nodes"))
        self._memory = None if path else _connect(":memory:")  # it outlasts `close`
        self._tidy_at = 0.0

    async def open(self, node: str) -> None:
        self._thread = ThreadPoolExecutor(1, "gateway-store")
        try:
            await self._in_thread(self._open, node)
        except StoreError as error:
            raise ConfigError(f"Cannot use the store {self._path}: {error.cause}") from None

    def _open(self, node: str) -> None:
        if self._path and self._disk:
            for folder in reversed(self._path.parents):
                if not folder.exists():
                    folder.mkdir(mode=0o700, exist_ok=True)
            if not self._path.exists():
                self._path.touch(mode=0o600)  # its journal files take the same mode
            self._disk.release_if_full()
        db = self._db = self._memory or _connect(str(self._path))
        application, version, has_tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if has_tables and application != tables.APPLICATION_ID:
            raise sqlite3.DatabaseError("it is another program's database")
        check_format(version)
        # Of two that switch a new file to WAL together, SQLite fails one instead of making it wait.
        with self._presence.alone():
            db.executescript(PRAGMAS)
            if version < FORMAT:
                db.executescript(tables.SCHEMA)
        self._presence.join(node)
        self._tidy()

    async def close(self) -> None:
        await self._in_thread(self._close)

    def _close(self) -> None:
        self._tidy()
        if not self._memory:
            self._db.close()
        self._presence.leave()

    def _tidy(self) -> None:
        self._tidy_at = time.monotonic() + _TIDY_SECONDS
        if self._disk:
            with suppress(sqlite3.Error):  # if it matters, commits report it
                self._disk.tidy(self._db)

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
        return await self._rows(query, key, *(after or NEWEST), limit)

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
        db, now = self._db, time.monotonic()
        with suppress(sqlite3.OperationalError):  # commits report it; the list must still be had
            while tables.any_expired(db) and time.monotonic() < now + EXPIRY_SECONDS:
                self._remove(lambda: tables.remove_some_expired(db))
        if now >= self._tidy_at:
            self._tidy()
        return self._presence.live_nodes()

    def _commit(self, changes: Sequence[Change]) -> list[Guard | None]:
        db, disk = self._db, self._disk
        removes = is_taken_when_full(changes)
        write = self._remove if removes else self._transact
        if disk and removes:
            disk.has_deleted |= any(
                isinstance(w, Delete | Unappend) for c in changes for w in c.writes
            )
        elif disk and disk.is_full:
            disk.limit_growth(db)
            if disk.is_full:
                raise StoreError("database or disk is full")
        if sync := any(change.sync for change in changes):
            db.execute("PRAGMA synchronous = FULL")
        cursor = db.cursor()
        try:
            return write(lambda: [tables.apply(cursor, change) for change in changes])
        finally:
            cursor.close()
            if sync:
                db.execute("PRAGMA synchronous = NORMAL")

    def _transact(self, work: Callable[[], T], *, again: bool = True) -> T:
        """On a full disk it gives up the reserve, and tries once more."""
        try:
            with self._db as db:
                db.execute("BEGIN IMMEDIATE")
                return work()
        except sqlite3.OperationalError as error:
            if not (again and self._disk and error.sqlite_errorcode == sqlite3.SQLITE_FULL):
                raise
        self._disk.release()
        empty_log(db)
        self._disk.limit_growth(db)
        return self._transact(work, again=False)

    def _remove(self, work: Callable[[], T]) -> T:
        """If the log has no room for all the zeros that replace the text, they follow in steps."""
        try:
            return self._transact(work)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
                raise
        self._db.execute("PRAGMA secure_delete = FAST")
        try:
            outcome = self._transact(work)
            wipe_free_pages(self._db)
            return outcome
        finally:
            self._db.execute("PRAGMA secure_delete = ON")
