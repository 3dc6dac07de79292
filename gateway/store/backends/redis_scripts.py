"""The Lua that a Redis store runs, and how a commit is put to it. Every key goes through KEYS.

Fields are a hash and a log is a stream. An index is a sorted set by time, with a second one,
`ends:KEY`, by when each member leaves. `ends` has the indexes by when their next one does.
"""

import math
import time
from collections.abc import Sequence

from gateway.store.base import (
    LONGEST,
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
    is_taken_when_full,
)

Argument = str | bytes | int | float
Command = tuple[Argument, ...]

PREFIX = "gateway:"
DUE, ENDS = f"{PREFIX}ends", f"{PREFIX}ends:"

# With a `#!lua` line, a full server refuses a script before it starts, never halfway through.
_UNLESS_FULL, _EVEN_IF_FULL = "#!lua", "#!lua flags=allow-oom"

_COMMIT = """
local at = 1
local function take(count)
  at = at + count
  return unpack(ARGV, at - count, at - 1)
end

local function holds(test, number, field, value)
  local key = KEYS[tonumber(number)]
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
    command[2] = KEYS[tonumber(command[2])]
    local is_due = refusal == 0
    if command[1] == 'FORGET' then  -- an index that has nothing left to expire
      is_due = is_due and redis.call('EXISTS', table.remove(command)) == 0
      command[1] = 'ZREM'
    end
    local reply = is_due and redis.pcall(unpack(command))
    local failed = type(reply) == 'table' and reply.err
    if failed and not string.find(failed, 'XADD is equal or smaller') then return reply end
  end
  refusals[#refusals + 1] = refusal
end
return refusals
"""

MARK_FORMAT = f"""{_EVEN_IF_FULL}
local found = tonumber(redis.call('GET', KEYS[1]) or ARGV[1])
if found < tonumber(ARGV[1]) then
  redis.call('HSETNX', KEYS[2], 'from', found)
  redis.call('SET', KEYS[1], ARGV[1])
end
return found
"""

BEAT = f"""{_EVEN_IF_FULL}
local time = redis.call('TIME')
local now, node, lease = time[1] + time[2] / 1e6, ARGV[1], tonumber(ARGV[2])
-- A node that could not reach the server gives the others, who perhaps could not either, time too.
local was_away = tonumber(redis.call('HGET', KEYS[1], node) or 1e12) - now < lease / 2
redis.call('HSET', KEYS[1], node, now + lease)
redis.call('SETNX', KEYS[2], ARGV[3])
local leases, live = redis.call('HGETALL', KEYS[1]), {{}}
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

_SWEEP = f"""{_EVEN_IF_FULL}
local now, budget = ARGV[1], 20000
for at = 2, #KEYS, 2 do
  local index, ends = KEYS[at], KEYS[at + 1]
  for _, member in ipairs(redis.call('ZRANGE', ends, 0, now, 'BYSCORE', 'LIMIT', 0, budget)) do
    redis.call('ZREM', index, member)
    redis.call('ZREM', ends, member)
    budget = budget - 1
  end
  local next = redis.call('ZRANGE', ends, 0, 0, 'WITHSCORES')[2]
  if next then redis.call('ZADD', KEYS[1], next, index) else redis.call('ZREM', KEYS[1], index) end
end
"""


def sweep(indexes: list[str], now: float) -> Command:
    pairs = [key for index in indexes for key in (index, ENDS + index.removeprefix(PREFIX))]
    return "EVAL", _SWEEP, 1 + len(pairs), DUE, *pairs, now


def commit(changes: Sequence[Change]) -> Command:
    """Its reply has, for each change, the place from 1 of the guard that refused it, or 0."""
    keys: dict[Argument, int] = {}
    arguments: list[Argument] = []
    for change in changes:
        arguments.append(len(change.guards))
        for test, key, field, value in map(_test, change.guards):
            arguments += test, keys.setdefault(key, len(keys) + 1), field, value
        commands = [command for write in change.writes for command in _commands(write)]
        arguments.append(len(commands))
        for name, target, *rest in commands:
            arguments += 2 + len(rest), name, keys.setdefault(target, len(keys) + 1), *rest
    flags = _EVEN_IF_FULL if is_taken_when_full(changes) else _UNLESS_FULL
    return "EVAL", flags + _COMMIT, len(keys), *keys, *arguments


def _test(guard: Guard) -> tuple[str, str, str, Argument]:
    key = PREFIX + guard.key
    match guard:
        case Equals(_, field, value):
            return "absent" if value is None else "equals", key, field, value or b""
        case Below(_, field, limit):
            return "below", key, field, limit
        case Fewer(_, limit):
            return "fewer", key, "", limit


def _commands(write: Write) -> list[Command]:
    key = PREFIX + write.key
    match write:
        case Set(_, field, value):
            return [("HSET", key, field, value)]
        case Append(_, seq, data):
            return [("XADD", key, f"0-{seq}", "data", data)]
        case Unappend(_, seq):
            return [("XDEL", key, f"0-{seq}")]
        case Unset(_, field):
            return [("HDEL", key, field)]
        case Add(_, field, amount):
            return [("HINCRBY", key, field, amount)]
        case Expire(_, seconds):
            if seconds is None:
                return [("PERSIST", key)]
            return [("PEXPIRE", key, math.ceil(min(seconds, LONGEST) * 1000))]
        case Index(name, member, at, seconds):
            if seconds is None:
                return [("ZADD", key, at, member), ("ZREM", ENDS + name, member)]
            ends = time.time() + seconds
            return [
                ("ZADD", key, at, member),
                ("ZADD", ENDS + name, ends, member),
                ("ZADD", DUE, "LT", ends, key),
            ]
        case Unindex(name, member):
            forget = "FORGET", DUE, key, ENDS + name
            return [("ZREM", key, member), ("ZREM", ENDS + name, member), forget]
        case Delete(name):
            return [("UNLINK", key), ("UNLINK", ENDS + name), ("ZREM", DUE, key)]
