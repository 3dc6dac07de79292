"""Decoding JSON that others wrote: bounded in depth, and free of lone surrogates."""

import re
from typing import Any, TypeVar

import msgspec

from gateway.errors import BadRequest

MAX_DEPTH = 128

T = TypeVar("T")

# Whole pairs and escaped backslashes are matched too, so that they are stepped over.
_SURROGATE = re.compile(
    rb'\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(?P<high>\\ud[89ab]\w\w)(?P<last>(?="))?'
    rb'|(?P<first>(?<="))?(?P<low>\\ud[c-f]\w\w)',
    re.IGNORECASE,
)
_INDEX = re.compile(rb'index": ?(-?\d+)')


class Mender:
    """Makes JSON decodable that was cut between the two halves of an escaped character.

    A half that ends a string is carried over to the next text with the same indexes, whose string
    begins with the other half. Any other lone half, and any byte that is not UTF-8, becomes
    U+FFFD.
    """

    __slots__ = ("_carried",)

    def __init__(self) -> None:
        self._carried: dict[bytes, bytes] = {}

    def mend(self, data: bytes | bytearray, *, more: bool = True) -> bytes:
        place = b",".join(_INDEX.findall(data))
        earlier = self._carried.pop(place, b"")

        def replace(match: re.Match[bytes]) -> bytes:
            if more and match["last"] is not None:
                self._carried[place] = match["high"]
                return b""
            if earlier and match["first"] is not None:
                return earlier + match["low"]
            return rb"\ufffd" if match["high"] or match["low"] else match[0]

        return _SURROGATE.sub(replace, data.decode("utf-8-sig", "replace").encode())


def decode(data: bytes | bytearray) -> Any:
    """Raises `ValueError` with the cause."""
    try:
        try:
            value = msgspec.json.decode(data)
        except msgspec.DecodeError:
            data.decode()  # bytes that are not UTF-8 are refused, not guessed at
            value = msgspec.json.decode(Mender().mend(data, more=False))
    except RecursionError:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep") from None
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    if len(data) > 2 * MAX_DEPTH:
        _check_depth(value)
    return value


def _check_depth(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise ValueError(f"nested more than {MAX_DEPTH} levels deep")


def decode_request(data: bytes | bytearray) -> dict[str, Any]:
    try:
        body = decode(data)
    except ValueError as error:
        raise BadRequest(f"The request is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise BadRequest("The request must be a JSON object.")
    return body


def checked(body: object, shape: type[T]) -> T:
    """`body` as a `shape`, or a `BadRequest` that names the field at fault."""
    try:
        return msgspec.convert(body, shape)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).rpartition(" - at `$")
        if problem:
            field = place.strip(".`")
            raise BadRequest(f"Invalid `{field}`: {problem[:300]}.", field) from None
        named = re.search(r"field `(.+)`", place)
        raise BadRequest(f"{place[:300]}.", named[1] if named else None) from None
