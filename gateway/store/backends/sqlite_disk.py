"""Keeps a SQLite file able to delete, and deleted text off the disk.

Even a deletion is written to the log (the WAL) first, and the log can only be emptied if the file
has room for what is in it. So the file may not grow into the last of the disk, and a reserve file
holds some room back from other programs, to be given up when the disk is full.
"""

import os
import shutil
import sqlite3
from pathlib import Path

_RESERVE = 4 << 20
"""Bytes: more than the log holds before it is copied into the file."""
_PLENTY = 2 << 30
"""A disk with this much free needs no reserve yet."""
_LITTLE = 128 << 10
"""With less room than this for new data, the store counts as full."""
_SMALL = 16 << 20
"""A file up to this size is written afresh in a moment."""

PRAGMAS = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA temp_store = MEMORY;
PRAGMA wal_autocheckpoint = 750;
PRAGMA journal_size_limit = 4194304;
PRAGMA secure_delete = ON;
"""


class Disk:
    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._reserve = path.with_name(path.name + "-reserve")
        self.is_full = self.has_deleted = False

    def release(self) -> None:
        self._reserve.unlink(missing_ok=True)

    def release_if_full(self) -> None:
        if self._free() < 2 * _LITTLE:
            self.release()

    def _free(self) -> int:
        return shutil.disk_usage(self._path).free

    def _lacking(self) -> int:
        """Of the reserve. A crash may have left only a part of it."""
        try:
            return max(_RESERVE - self._reserve.stat().st_size, 0)
        except FileNotFoundError:
            return _RESERVE

    def _make_reserve(self) -> None:
        if (lacking := self._lacking()) and lacking + 2 * _LITTLE <= self._free() < _PLENTY:
            try:
                self._reserve.touch(mode=0o600)
                self._reserve.write_bytes(os.urandom(_RESERVE // 16) * 16)  # it must not compress
            except OSError:  # a quota, say
                self.release()

    def limit_growth(self, db: sqlite3.Connection) -> None:
        """To half of the room, since a new page is in the log and in the file at once."""
        self.release_if_full()
        room = self._free() - 4 * _LITTLE - self._lacking()
        most = max(room, 0) // 2 + self._path.stat().st_size
        size, used = db.execute(
            "SELECT page_size, page_count - freelist_count"
            " FROM pragma_page_size, pragma_page_count, pragma_freelist_count"
        ).fetchone()
        [pages] = db.execute(f"PRAGMA max_page_count = {min(most // size, 2**30)}").fetchone()
        self.is_full = (pages - used) * size < _LITTLE

    def tidy(self, db: sqlite3.Connection) -> None:
        self.release_if_full()
        empty_log(db)
        self._make_reserve()
        self.limit_growth(db)
        # SQLite zeroes a deleted row, but not a copy that it left when it once moved the row.
        if self.has_deleted and self._path.stat().st_size <= min(_SMALL, self._free() // 2):
            db.execute("VACUUM")
            self.has_deleted = False
            empty_log(db)


def empty_log(db: sqlite3.Connection) -> None:
    """It holds pages as they were before a deletion. A long reader puts this off, not the store."""
    db.execute("PRAGMA busy_timeout = 200")
    try:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        db.execute("PRAGMA busy_timeout = 5000")


def wipe_free_pages(db: sqlite3.Connection) -> None:
    """Fill them with zeros, a few at a time, and free them again. Needs `secure_delete` off."""
    [size] = db.execute("PRAGMA page_size").fetchone()
    [pages] = db.execute("PRAGMA page_count").fetchone()
    db.execute(f"PRAGMA max_page_count = {pages + 8}")  # the last row may not fit exactly
    try:
        while free := db.execute("PRAGMA freelist_count").fetchone()[0]:
            zeros = max(min(free - 4, 128) * size, size * 2 // 3)
            db.execute("INSERT INTO zeros VALUES (zeroblob(?))", (zeros,))
            empty_log(db)
    finally:
        db.execute("DELETE FROM zeros")
