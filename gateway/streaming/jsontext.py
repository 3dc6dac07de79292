"""Decoding JSON that others wrote: bounded in depth and in values, and free of lone surrogates."""

import gc
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, TypeVar

import msgspec

from gateway.errors import BadRequest, GatewayError

MAX_DEPTH = 128
MAX_VALUES = 1_000_000
"""Three bytes of JSON can become sixty of memory, so a limit on bytes is not enough."""

T = TypeVar("T")

# Whole pairs and escaped backslashes are matched too, so that they are stepped over.
_SURROGATE = re.compile(
    rb'\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(?P<high>\\ud[89ab]\w\w)(?P<last>(?="))?'
    rb'|(?P<first>(?<="))?(?P<low>\\ud[c-f]\w\w)',
    re.IGNORECASE,
)
_MARKS = b",[{"
_ALL_BUT_MARKS = bytes(set(range(256)) - set(_MARKS + b'"'))
LONG_NUMBER = re.compile(r"[\d.]{16}|\d[eE][+-]?\d\d")
_INDEX = re.compile(rb'index": ?(-?\d+)')


class TooManyValues(ValueError):
    pass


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
        place = b",".join(_INDEX.findall(data)) if more or self._carried else b""
        earlier = self._carried.pop(place, b"")

        def replace(match: re.Match[bytes]) -> bytes:
            if more and match["last"] is not None:
                self._carried[place] = match["high"]
                return b""
            if earlier and match["first"] is not None:
                return earlier + match["low"]
            return rb"\ufffd" if match["high"] or match["low"] else match[0]

        return _SURROGATE.sub(replace, data.decode("utf-8-sig", "replace").encode())


def decode(data: bytes | bytearray, most: int = MAX_VALUES) -> Any:
    """Raises `ValueError` with the cause."""
    is_crowded = len(data) > most and _marks(data) > most
    if is_crowded and has_more_values(data, most):
        raise TooManyValues(f"more than {most} values")
    try:
        try:
            value = msgspec.json.decode(data)
        except msgspec.DecodeError:
            if sum(map(data.count, (b"\\\\", b"\\ud", b"\\uD"))) > most:  # too slow to mend
                raise
            data.decode()  # bytes that are not UTF-8 are refused, not guessed at
            value = msgspec.json.decode(Mender().mend(data, more=False))
    except RecursionError:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep") from None
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    if len(data) > 2 * MAX_DEPTH:
        levels = _levels(value)
        if is_crowded and sum(_marks(text.encode()) for text in _arguments(levels)) > most:
            raise TooManyValues(f"more than {most} values in its calls' arguments")
    return value


def value_in(text: str) -> Any:
    """`None` if the text is not JSON, or is past the bounds."""
    try:
        return decode(text.encode())
    except ValueError:
        return None


def has_more_values(data: bytes | bytearray, most: int) -> bool:
    """Counts what stands outside strings, without building anything."""
    if len(data) <= most:
        return False
    bare = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _ALL_BUT_MARKS)
    bare = bare.replace(b'""', b"")  # most strings; two that stood side by side become one
    return bare.count(b'"') > 2 * most or len(b"".join(bytes(bare).split(b'"')[::2])) > most


def _marks(data: bytes | bytearray) -> int:
    """One comes before each value."""
    return sum(map(data.count, _MARKS))


def _levels(value: Any) -> list[list[Any]]:
    """The values at each depth. The collector's own walk is ten times as fast as a loop."""
    levels = [[value]]
    while len(levels) <= MAX_DEPTH:
        if not (level := gc.get_referents(*levels[-1])):
            return levels
        levels.append(level)
    if any(isinstance(node, dict | list) for node in levels[-1]):
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep")
    return levels


def _arguments(levels: list[list[Any]]) -> Iterator[str]:
    """The arguments of calls are JSON within a string, and are decoded in their turn."""
    for level in levels:
        for node in level:
            if type(node) is dict and type(text := node.get("arguments")) is str:
                yield text


def with_digits(value: T, data: bytes | bytearray, *names: str) -> T:
    """`value`, decoded from `data`, where objects under these names encode to the same numbers.

    They are a call's arguments. A float would round what a tool must get exactly, or refuse.
    """
    if _object_under(names).search(data):
        try:
            _graft(value, _decode_unrounded(data), names)
        except msgspec.DecodeError:
            _graft(value, _decode_unrounded(Mender().mend(data, more=False)), names)
    return value


@cache
def _object_under(names: tuple[str, ...]) -> re.Pattern[bytes]:
    return re.compile(rb'"(?:%b)"\s*:\s*{\s*"' % "|".join(names).encode())


_decode_unrounded = msgspec.json.Decoder(
    float_hook=lambda text: msgspec.Raw(text) if LONG_NUMBER.search(text) else float(text)
).decode


def _graft(value: Any, unrounded: Any, names: tuple[str, ...]) -> None:
    for key in value if type(value) is dict else range(len(value)) if type(value) is list else ():
        if key in names and type(value[key]) is dict:
            value[key] = unrounded[key]
        else:
            _graft(value[key], unrounded[key], names)


def decode_request(data: bytes | bytearray, most: int = MAX_VALUES, *exact: str) -> dict[str, Any]:
    """`exact` names the fields that hold a call's arguments."""
    try:
        body = decode(data, most)
    except TooManyValues as error:
        message = f"The request has {error} (limits.json_values)."
        raise GatewayError(413, "request_too_large", message) from None
    except ValueError as error:
        raise BadRequest(f"The request is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise BadRequest("The request must be a JSON object.")
    return with_digits(body, data, *exact) if exact else body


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
