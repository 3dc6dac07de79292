"""One call's arguments, as they arrive in fragments.

Fragments that join to a JSON object are taken as they are. Only when they do not are the known
kinds of damage undone: a placeholder, a resend, growing snapshots and double encoding.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from gateway.messages import Json
from gateway.streaming import jsontext

_STRUCTURE = re.compile(r'\\.?|["{}]', re.DOTALL)
_MOST_IN_A_ROW = 10_000
_SPACE = re.compile(r"\s*")


class Arguments:
    """`steady` counts the leading fragments that any final reading must begin with.

    `closed` says that the object's last brace has come, and `suspect` that what came may not be
    one plain object. The fragment that closes it is not steady: a later snapshot may reopen it.
    """

    def __init__(self) -> None:
        self.fragments: list[str] = []
        self.size = self.steady = self._depth = 0
        self.closed = self.suspect = self._quoted = self._escaped = self._has_key = False

    def add(self, fragment: str) -> None:
        if not self.suspect and not fragment.isspace():
            if self._depth:
                self.suspect = len(fragment) >= self.size and fragment.startswith(self.joined())
            else:
                self.suspect = self.closed or not opens(fragment)
        self.fragments.append(fragment)
        self.size += len(fragment)
        if not self.suspect and not self.closed:
            self._scan(fragment)
            if self._depth and not self.suspect:
                self.steady = len(self.fragments)

    @property
    def looks_whole(self) -> bool:
        """One closed object, and not an empty one, which may be a placeholder."""
        return self.closed and self._has_key and not self.suspect

    def joined(self) -> str:
        return "".join(self.fragments)

    def _scan(self, fragment: str) -> None:
        start, self._escaped = int(self._escaped), False
        for mark in _STRUCTURE.findall(fragment, start):
            if mark == '"':
                self._quoted, self._has_key = not self._quoted, True
            elif mark == "\\":
                self._escaped = True
            elif not self._quoted and len(mark) == 1:
                self.suspect |= self.closed
                self._depth += 1 if mark == "{" else -1
                self.closed |= not self._depth

    def read(self) -> tuple[str, Json] | None:
        """The arguments as text and as an object, or `None` if they are beyond repair."""
        for text in self._readings():
            value = jsontext.value_in(text)
            if isinstance(value, str):
                text, value = value, jsontext.value_in(value)
            if isinstance(value, dict):
                return text, value
            if text.strip() in ("", "null"):
                return "{}", {}
        return None

    def _readings(self) -> Iterator[str]:
        joined = self.joined()
        yield joined
        values = split_values(joined)
        while len(values) > 1 and values[0][2] in ({}, None, ""):
            del values[0]
        if values and all(value == values[0][2] for _, _, value in values):
            yield values[0][1]
        yield self._last_snapshot()

    def is_restated_by(self, fragment: str) -> bool:
        return _restates(fragment, self.fragments, self.size)

    def _last_snapshot(self) -> str:
        parts: list[str] = []
        size = 0
        for fragment in self.fragments:
            if _restates(fragment, parts, size):
                parts, size = [], 0
            parts.append(fragment)
            size += len(fragment)
        return "".join(parts)


def _restates(fragment: str, parts: list[str], size: int) -> bool:
    """Whether the fragment says all that the parts did, and perhaps more."""
    if 2 * len(fragment) < size - len("null") or not fragment.lstrip(' \n"').startswith("{"):
        return False
    earlier, fragment = "".join(parts).strip(), fragment.lstrip()
    if earlier in ("{}", "null") or fragment.startswith(earlier):
        return True
    # It may have been closed off so that it parses. A value that has grown is another value.
    reopened = earlier.rstrip("}] \n")
    return fragment.startswith(reopened) and fragment[len(reopened) :].lstrip().startswith(",")


def opens(fragment: str) -> bool:
    return fragment.lstrip().startswith("{")


def split_values(text: str) -> list[tuple[int, str, Any]]:
    """Offset, text and value of each JSON value in a row; none if anything else is there."""
    if jsontext.has_more_values(text.encode(), jsontext.MAX_VALUES):
        return []
    decoder = json.JSONDecoder()
    values: list[tuple[int, str, Any]] = []
    end = 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            return []
        if len(values) == _MOST_IN_A_ROW:
            return []
        values.append((start, text[start:end], value))
    return values
