"""A call's arguments against the tool's schema: taken exactly, mended where one meaning is left."""

from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any

import jsonschema_rs
import msgspec

from gateway.messages import Json
from gateway.streaming import jsontext
from gateway.tools.base import ToolError
from gateway.tools.schema_walk import Place, Step, effort, size

# A pattern that needs backtracking gives up after about a millisecond, and the value is refused.
_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
_CHEAP = 300  # steps of validation within which all errors can be worked out
_LEFT_OUT = object()

Path = tuple[Step, ...]


class Schema:
    """Raises `ValueError` if it is not one. With `rounds`, a `number` in it means a float."""

    def __init__(self, schema: Json, rounds: bool = False) -> None:
        self._schema, self._rounds = schema, rounds
        # Offline, since a `$ref` in someone else's schema must not make the gateway fetch a URL.
        self._validator = jsonschema_rs.validator_for(
            schema, offline=True, pattern_options=_PATTERNS
        )

    def read(self, text: str, arguments: Json) -> Json:
        """What the tool is to get for `arguments`, which the model wrote as `text`.

        Raises `ToolError` if they are wrong.
        """
        if jsontext.LONG_NUMBER.search(text):
            arguments = self._rewritten(_decoded(text), self._exact)
        if self._validator.is_valid(arguments):
            return arguments
        arguments = self._rewritten(arguments, self._mended)
        if complaint := self.complaint(arguments):
            raise ToolError(f"Invalid arguments: {complaint}")
        return arguments

    def is_as_written(self, text: str, arguments: Json) -> bool:
        try:
            return self._validator.is_valid(arguments) and self.read(text, arguments) == arguments
        except ToolError:
            return False

    def complaint(self, arguments: Json) -> str | None:
        if self._validator.is_valid(arguments):
            return None
        # The library says yes or no quickly, but explains every alternative of every level.
        needed = effort(self._schema, arguments)
        try:
            if needed <= _CHEAP:
                errors = islice(self._validator.iter_errors(arguments), 5)
                return "; ".join(map(_described, errors))
            if needed <= 5 * (_CHEAP + size(arguments)):
                self._validator.validate(arguments)
        except jsonschema_rs.ValidationError as error:
            return _described(error)
        return "arguments: a nested value does not fit the schema"

    def _rewritten(self, arguments: Json, change: Callable[[Any, Place, Path], Any]) -> Json:
        rewritten: Json = _rewrite(arguments, Place(self._schema, [self._schema]), (), change)
        return rewritten

    def _exact(self, value: Any, place: Place, path: Path) -> Any:
        if not isinstance(value, Decimal):
            return value
        if value == value.to_integral_value() and value.adjusted() < 400:
            return int(value)
        if "string" in place.types and "number" in place.types:  # as for a Python `Decimal`
            return str(value)
        is_float = self._rounds or place.has("format", "float", "double")
        if is_float and "number" in place.types and value.adjusted() < 308:
            return float(value)
        raise ToolError(
            f"Invalid arguments: {_named(path)}: {str(value)[:100]} cannot be passed on exactly. "
            "Give at most 15 significant digits."
        )

    def _mended(self, value: Any, place: Place, path: Path) -> Any:
        """Only what the schema would certainly refuse is changed."""
        if place.takes(value):
            return self._exact(value, place, path)
        if value is None and place.is_field:
            return _LEFT_OUT
        if isinstance(value, str):
            text = value.lower() if value.lower() in ("true", "false") else value
            with suppress(ValueError):
                jsontext.decode(text.encode())  # for its limits
                if place.takes(meant := _decoded(text)):
                    return self._exact(meant, place, path)
        return value


def _rewrite(value: Any, place: Place, path: Path, change: Callable[..., Any]) -> Any:
    if len(path) > jsontext.MAX_DEPTH:
        raise ToolError(f"Invalid arguments: nested more than {jsontext.MAX_DEPTH} levels deep")
    value = change(value, place, path)
    inner = partial(_rewrite, change=change)
    if isinstance(value, list):
        return [inner(item, place.at(n), (*path, n)) for n, item in enumerate(value)]
    if isinstance(value, dict):
        pairs = [(key, inner(item, place.at(key), (*path, key))) for key, item in value.items()]
        return {key: item for key, item in pairs if item is not _LEFT_OUT}
    return value


def _number(text: str) -> float | Decimal:
    """A `Decimal` where a float would be another number, also once it is made an integer."""
    near = float(text)
    try:
        exact = Decimal(text)
    except ArithmeticError:
        raise ToolError(f"Invalid arguments: {text[:100]} is out of range") from None
    return near if abs(near) < 2**53 and Decimal(repr(near)) == exact else exact


def _decoded(text: str) -> Any:
    whole = jsontext.Mender().mend(text.encode(), more=False)
    return msgspec.json.Decoder(float_hook=_number).decode(whole)


def _named(path: Path) -> str:
    return ".".join(map(str, path)) or "arguments"


def _described(error: jsonschema_rs.ValidationError) -> str:
    return f"{_named(tuple(error.instance_path))}: {error.message[:300]}"
