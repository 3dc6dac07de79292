"""The tables of a SQLite store, and what a change does to them."""

import time
from sqlite3 import Connection

from gateway.store.base import (
    FORMAT,
    UPGRADE,
    Add,
    Append,
    Below,
    Change,
    Delete,
    Equals,
    Expire,
    Fewer,
    Guard,
    Index,
    Set,
    Unappend,
    Unindex,
    Unset,
    Write,
)

APPLICATION_ID = 0x53544757
SCHEMA = f"""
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
CREATE TABLE IF NOT EXISTS zeros (filling BLOB);
INSERT OR IGNORE INTO fields SELECT '{UPGRADE}', 'from', CAST(user_version AS BLOB)
    FROM pragma_user_version WHERE user_version BETWEEN 1 AND {FORMAT - 1};
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_DUE = "SELECT key FROM expiries WHERE at <= ?1 ORDER BY at LIMIT 500"
_SET = (
    "INSERT INTO fields VALUES (?1, ?2, ?3)"
    " ON CONFLICT (key, field) DO UPDATE SET value = ?3 WHERE value != ?3"
)
_INDEX = (
    "INSERT INTO members VALUES (?1, ?2, ?3, ?4)"
    " ON CONFLICT (key, member) DO UPDATE SET at = ?3, ends = ?4"
)
_DUE_MEMBERS = "SELECT key, member FROM members WHERE ends <= ?1 LIMIT 500"
_TABLES = ("fields", "entries", "members", "expiries")


def any_expired(db: Connection) -> bool:
    query = f"SELECT EXISTS ({_DUE}) OR EXISTS ({_DUE_MEMBERS})"
    return bool(db.execute(query, (time.time(),)).fetchone()[0])


def remove_some_expired(db: Connection) -> None:
    now = (time.time(),)
    for table in _TABLES:
        db.execute(f"DELETE FROM {table} WHERE key IN ({_DUE})", now)
    db.execute(f"DELETE FROM members WHERE (key, member) IN ({_DUE_MEMBERS})", now)


def apply(db: Connection, change: Change) -> Guard | None:
    for guard in change.guards:
        if not _holds(db, guard):
            return guard
    for write in change.writes:
        _write(db, write)
    return None


def _value(db: Connection, key: str, field: str) -> bytes | None:
    query = "SELECT value FROM fields WHERE key = ? AND field = ?"
    row = db.execute(query, (key, field)).fetchone()
    return row[0] if row else None


def _holds(db: Connection, guard: Guard) -> bool:
    match guard:
        case Equals(key, field, value):
            return _value(db, key, field) == value
        case Below(key, field, limit):
            return int(_value(db, key, field) or 0) < limit
        case Fewer(key, limit):
            query = "SELECT count(*) < ? FROM fields WHERE key = ?"
            return bool(db.execute(query, (limit, key)).fetchone()[0])


def _write(db: Connection, write: Write) -> None:
    execute = db.execute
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
            _write(db, Set(key, field, b"%d" % (int(_value(db, key, field) or 0) + amount)))
        case Index(key, member, at, seconds):
            ends = None if seconds is None else time.time() + seconds
            execute(_INDEX, (key, member, at, ends))
        case Unindex(key, member):
            execute("DELETE FROM members WHERE key = ? AND member = ?", (key, member))
        case Expire(key, None):
            execute("DELETE FROM expiries WHERE key = ?", (key,))
        case Expire(key, seconds) if seconds is not None:
            execute("INSERT OR REPLACE INTO expiries VALUES (?, ?)", (key, time.time() + seconds))
        case Delete(key):
            for table in _TABLES:
                execute(f"DELETE FROM {table} WHERE key = ?", (key,))
