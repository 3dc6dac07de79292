"""What a function's signature and docstring tell the model, and the way back to a call."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from types import SimpleNamespace
from typing import Any, get_type_hints

import docstring_parser
from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_json

from gateway.tools.base import ToolContext, ToolError
from gateway.tools.schema import compact
from gateway.tools.schema_walk import effort, size

_EFFORT = 75_000  # a dozen levels of two alternatives; their errors can take 100 MB
_MOST_ERRORS = 2000


class Signature:
    """Raises `TypeError` for a function whose arguments a model could not give."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not inspect.isroutine(inspect.unwrap(function)):
            raise TypeError(f"A tool must be a function or method, not {type(function).__name__}.")
        self._signature = inspect.signature(function)
        self.is_unbound = next(iter(self._signature.parameters), None) == "self"
        try:
            parameters = _resolved(
                function, [*self._signature.parameters.values()][self.is_unbound :]
            )
            self._contexts = [
                p.name for p in parameters if p.annotation in (ToolContext, ToolContext | None)
            ]
            self._adapter = _adapter([p for p in parameters if p.name not in self._contexts])
            schema = self._declared = self._adapter.json_schema()
        except (NameError, TypeError, PydanticUserError) as error:
            cause = str(error).partition(". ")[0].partition("\n")[0]
            raise TypeError(f"Cannot make a tool of {function.__name__}(): {cause}") from error

        docstring = docstring_parser.parse(inspect.getdoc(function) or "")
        for parameter in docstring.params:
            if parameter.description and parameter.arg_name in schema["properties"]:
                described = schema["properties"][parameter.arg_name]
                described.setdefault("description", " ".join(parameter.description.split()))
        self.description = (docstring.description or "").strip()
        self.schema = compact(schema)

    def bind(self, arguments: dict[str, Any], ctx: ToolContext) -> inspect.BoundArguments:
        """Turn JSON into the declared types. Their validators may refuse what the schema allows."""
        # Pydantic tries every member of a union, at every level, and cannot be interrupted.
        is_nested = "$defs" in self._declared
        if is_nested and effort(self._declared, arguments) > _EFFORT + 10 * size(arguments):
            raise ToolError("Invalid arguments: they are nested too deeply. Use fewer levels.")
        try:
            values = self._adapter.validate_json(to_json(arguments))
        except ValidationError as error:
            if error.error_count() > _MOST_ERRORS:  # listing them takes far more memory
                raise ToolError(
                    "Invalid arguments: nested values do not fit their types."
                ) from None
            errors = error.errors(include_url=False, include_input=False)[:5]
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in errors)
            raise ToolError(f"Invalid arguments: {'; '.join(faults)}") from error
        bound = self._signature.bind_partial()
        bound.arguments.update(values, **dict.fromkeys(self._contexts, ctx))
        return bound


def _resolved(function: Callable[..., Any], parameters: list[Parameter]) -> list[Parameter]:
    """The parameters as keywords with real types. The return type need not be importable."""
    if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
        raise TypeError("it yields; return one result, and report with ctx.progress()")
    if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
        raise TypeError("it takes *args or **kwargs; name each parameter")
    written = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    types = get_type_hints(SimpleNamespace(__annotations__=written), namespace, include_extras=True)
    return [p.replace(kind=p.KEYWORD_ONLY, annotation=types.get(p.name, Any)) for p in parameters]


def _adapter(parameters: list[Parameter]) -> TypeAdapter[dict[str, Any]]:
    """Validates a call and returns its arguments. Unlike a model's fields, any name will do."""

    def arguments(**values: Any) -> dict[str, Any]:
        return values

    arguments.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    arguments.__annotations__ = {p.name: p.annotation for p in parameters}
    return TypeAdapter(arguments)  # type: ignore[arg-type]
