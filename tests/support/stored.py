"""Looks into a store from outside, for what should no longer be there."""

import sqlite3
from contextlib import closing

from redis.asyncio import Redis


async def contents(store):
    """Every key, field and value of a SQLite or Redis store, as one text."""
    if not store.startswith("redis"):
        with closing(sqlite3.connect(store)) as db:
            tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            return str([db.execute(f"SELECT * FROM {table}").fetchall() for [table] in tables])
    async with Redis.from_url(store, protocol=2) as redis:
        readers = {b"string": redis.get, b"hash": redis.hgetall, b"stream": redis.xrange}
        readers |= {b"zset": lambda key: redis.zrange(key, 0, -1), b"none": redis.exists}
        return str([(k, await readers[await redis.type(k)](k)) for k in await redis.keys()])
