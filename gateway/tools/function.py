"""`@tool`: a typed function as a tool."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import MethodType
from typing import Any, Generic, NoReturn, ParamSpec, TypeVar, cast, overload

from gateway.tools.base import ApprovalRule, Tool, ToolContext, ToolError
from gateway.tools.names import check_name
from gateway.tools.output import ToolOutput, as_text
from gateway.tools.signature import Signature
from gateway.tools.threads import Threads

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True, eq=False, kw_only=True)
class FunctionTool(Tool, Generic[P, R]):
    """A tool that can still be called as the function it was made from."""

    function: Callable[P, R]

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "FunctionTool[..., R]":
        """Binds `self`, for `@tool` in a class body."""
        if instance is None or not Signature(self.function).is_unbound:
            return self
        return tool(
            name=self.name, read_only=self.read_only, approval=self.approval, timeout=self.timeout
        )(MethodType(self.function, instance))


@overload
def tool(function: Callable[P, R], /) -> FunctionTool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    read_only: bool = False,
    approval: bool | ApprovalRule = False,
    timeout: float | None = None,
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    read_only: bool = False,
    approval: bool | ApprovalRule = False,
    timeout: float | None = None,
) -> Any:
    """Make a tool of a sync or async function, described by its signature and docstring.

    Args:
        name: What the model calls it. By default, the function's name.
        read_only: It has no side effects, so it may start early and be cancelled.
        approval: A person must approve each call, or each for which this sync or async function
            of `(arguments, ctx)` is true.
        timeout: Seconds that a call may take, instead of `tools.timeout`.
    """

    _check_options(name, read_only, approval, timeout)

    def decorate(function: Callable[P, R]) -> FunctionTool[P, R]:
        signature = Signature(function)
        return FunctionTool(
            name=check_name(function.__name__ if name is None else name),
            description=signature.description,
            parameters=signature.schema,
            run=partial(_run, function, signature),
            read_only=read_only,
            approval=approval,
            timeout=timeout,
            function=function,
        )

    return decorate if function is None else decorate(function)


def _check_options(name: object, read_only: object, approval: object, timeout: object) -> None:
    def refuse(option: str, wanted: str, given: object) -> NoReturn:
        raise TypeError(f"@tool: `{option}` must be {wanted}, not {given!r}.")

    if not isinstance(name, str | None):
        refuse("name", "a string", name)
    if not isinstance(read_only, bool):
        refuse("read_only", "True or False", read_only)
    is_seconds = isinstance(timeout, int | float) and 0 < timeout < math.inf
    if isinstance(timeout, bool) or not (is_seconds or timeout is None):
        refuse("timeout", "a number of seconds above 0", timeout)
    if not isinstance(approval, bool):
        try:
            inspect.signature(cast(ApprovalRule, approval)).bind("arguments", "ctx")
        except (TypeError, ValueError):
            refuse("approval", "True, False or a function of (arguments, ctx)", approval)


def as_tool(given: Tool | Callable[..., Any]) -> Tool:
    return given if isinstance(given, Tool) else tool(given)


async def _run(
    function: Callable[..., Any], signature: Signature, arguments: dict[str, Any], ctx: ToolContext
) -> str | ToolOutput:
    bound = signature.bind(arguments, ctx)
    call = partial(function, *bound.args, **bound.kwargs)
    try:
        result = call() if inspect.iscoroutinefunction(function) else await Threads().run(call)
        if inspect.isawaitable(result):  # also an async function behind a sync decorator
            result = await result
    except SystemExit as stop:  # as argparse and click raise
        if not isinstance(stop.code, int):  # a message, which is for the log
            raise
        raise ToolError(f"The tool exited with status {stop.code}.") from stop
    return result if isinstance(result, ToolOutput) else as_text(result)
