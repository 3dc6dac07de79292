"""The tables of a SQLite store, and what a change does to them."""

import time
from sqlite3 import Connection, Cursor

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


def apply(db: Cursor, change: Change) -> Guard | None:
    for guard in change.guards:
        if not _holds(db, guard):
            return guard
    for write in change.writes:
        _write(db, write)
    return None


def _value(db: Cursor, key: str, field: str) -> bytes | None:
    query = "SELECT value FROM fields WHERE key = ? AND field = ?"
    row = db.execute(query, (key, field)).fetchone()
    return row[0] if row else None


def _holds(db: Cursor, guard: Guard) -> bool:
    if isinstance(guard, Equals):
        return _value(db, guard.key, guard.field) == guard.value
    if isinstance(guard, Below):
        return int(_value(db, guard.key, guard.field) or 0) < guard.limit
    query = "SELECT count(*) < ? FROM fields WHERE key = ?"
    return bool(db.execute(query, (guard.limit, guard.key)).fetchone()[0])


def _write(db: Cursor, write: Write) -> None:
    """The commonest come first. A `match` would cost about as much as the statement itself."""
    key = write.key
    if type(write) is Set:
        db.execute(_SET, (key, write.field, write.value))
    elif type(write) is Unset:
        db.execute("DELETE FROM fields WHERE key = ? AND field = ?", (key, write.field))
    elif type(write) is Append:
        db.execute("INSERT OR IGNORE INTO entries VALUES (?, ?, ?)", (key, write.seq, write.data))
    elif type(write) is Index:
        ends = None if write.seconds is None else time.time() + write.seconds
        db.execute(_INDEX, (key, write.member, write.at, ends))
    elif type(write) is Expire:
        if write.seconds is None:
            db.execute("DELETE FROM expiries WHERE key = ?", (key,))
        else:
            db.execute("REPLACE INTO expiries VALUES (?, ?)", (key, time.time() + write.seconds))
    elif type(write) is Add:
        total = int(_value(db, key, write.field) or 0) + write.amount
        db.execute(_SET, (key, write.field, b"%d" % total))
    elif type(write) is Unappend:
        db.execute("DELETE FROM entries WHERE key = ? AND seq = ?", (key, write.seq))
    elif type(write) is Unindex:
        db.execute("DELETE FROM members WHERE key = ? AND member = ?", (key, write.member))
    elif type(write) is Delete:
        for table in _TABLES:
            db.execute(f"DELETE FROM {table} WHERE key = ?", (key,))
