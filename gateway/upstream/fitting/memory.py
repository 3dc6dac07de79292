"""What is known about one upstream's models. All of it is bounded, and can be found out again."""

from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import TypeVar

from msgspec import Raw

from gateway.upstream.fitting.lessons import Lesson
from gateway.upstream.fitting.upfront import portable_tools

K = TypeVar("K")
V = TypeVar("V")

_MOST_ENTRIES = 1024
_MOST_LESSONS = 48
_MOST_TOOL_BYTES = 512 * 1024


class Memory:
    def __init__(self) -> None:
        self._lessons: dict[Hashable, tuple[Lesson, ...]] = {}
        self._preambles: dict[int, None] = {}
        self._portable_tools = lru_cache(16)(portable_tools)

    def lessons(self, subject: Hashable) -> tuple[Lesson, ...]:
        return self._lessons.get(subject, ())

    def learn(self, subject: Hashable, lessons: Iterable[Lesson]) -> None:
        known = dict.fromkeys((*self.lessons(subject), *lessons))
        _keep(self._lessons, subject, tuple(known)[-_MOST_LESSONS:])

    def has_seen(self, preamble: int) -> bool:
        return preamble in self._preambles

    def note_preamble(self, preamble: int) -> None:
        _keep(self._preambles, preamble, None)

    def portable_tools(self, listed: bytes) -> tuple[Raw, ...]:
        """An agent sends the same tools with every request."""
        return (self._portable_tools if len(listed) <= _MOST_TOOL_BYTES else portable_tools)(listed)


def _keep(recent: dict[K, V], key: K, value: V) -> None:
    recent.pop(key, None)
    recent[key] = value
    if len(recent) > _MOST_ENTRIES:
        del recent[next(iter(recent))]
