"""The attempts of SDKs at one request, which they repeat by themselves with no key of their own.

attempts:DIGEST   fields: an `Attempt` under its run's id, or under answered:NUMBER if it had a side
                  effect and got its answer; acted, the run that began the latest side effect;
                  barred:NUMBER, when a retry last took the place of attempts with that number

A first attempt is written only once it begins a side effect, or ends without an answer.
"""

import time
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import replace

from gateway.config.settings import DAY
from gateway.store.base import Below, Change, Equals, Expire, Guard, Set, Store, Unset, Write

_MOST_RETRIES = 20


class Attempt(Struct, frozen=True):
    """`digest` is of the request, and `number` counts the SDK's attempts at it from 0.

    `has_acted` says that a side effect has begun. `rounds` is the run whose stored rounds a retry
    may go on from.
    """

    digest: str
    run: str
    number: int
    node: str
    started: float
    ended: float | None = None
    has_acted: bool = False
    is_answered: bool = False
    rounds: str | None = None

    @property
    def key(self) -> str:
        return f"attempts:{self.digest}"

    @property
    def field(self) -> str:
        return f"answered:{self.number}" if self.is_answered else self.run

    def _saving(self) -> list[Write]:
        return [Set(self.key, self.field, encode(self)), Expire(self.key, DAY)]

    def following(self, seen: "Seen", earlier: "Attempt | None", lapsed: "list[Attempt]") -> Change:
        """Replaces `earlier`. With none, it bars earlier attempts from starting side effects."""
        key, writes, guards = self.key, self._saving(), [seen.unchanged]
        writes += [Unset(key, other.field) for other in lapsed]
        if earlier:
            writes.append(Unset(key, earlier.field))
            guards.append(Equals(key, earlier.field, encode(earlier)))
        else:
            now = b"%d" % (self.started * 1000)
            writes += [Set(key, f"barred:{n}", now) for n in range(self.number)[-_MOST_RETRIES:]]
        return Change(writes, guards)

    def acting(self) -> Change:
        """Must be stored before a side effect starts."""
        writes = [
            *replace(self, has_acted=True)._saving(),
            Set(self.key, "acted", self.run.encode()),
        ]
        is_free = Below(self.key, f"barred:{self.number}", int(self.started * 1000))
        return Change(writes, [is_free], sync=True)

    def withdrawing(self) -> list[Write]:
        """For one that was refused before it ran: the next retry gets what this one inherited."""
        return self.ending(has_acted=self.has_acted, is_answered=False, rounds=self.rounds)

    def ending(self, *, has_acted: bool, is_answered: bool, rounds: str | None) -> list[Write]:
        writes: list[Write] = [Unset(self.key, self.run)] if self.number or has_acted else []
        if is_answered and not has_acted:
            return writes
        ended = replace(
            self, ended=time.time(), has_acted=has_acted, is_answered=is_answered, rounds=rounds
        )
        return writes + ended._saving()


class Seen(NamedTuple):
    """All attempts at one request, whoever's they are, and a guard that none has acted since."""

    attempts: list[Attempt]
    unchanged: Guard


async def alike(store: Store, attempt: Attempt) -> Seen:
    [fields] = await store.get([attempt.key])
    found = [msgspec.json.decode(v, type=Attempt) for v in fields.values() if v.startswith(b"{")]
    return Seen(found, Equals(attempt.key, "acted", fields.get("acted")))
