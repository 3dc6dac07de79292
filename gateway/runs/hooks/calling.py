"""The app's hooks and approval rules, and what becomes of one that is slow or fails."""

import asyncio
import copy
import inspect
import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import msgspec

from gateway.config.redaction import Redactor
from gateway.errors import ConfigError, GatewayError, Refuse
from gateway.hooks import Context
from gateway.store.plan import Plan
from gateway.tools.base import ToolCall, ToolContext
from gateway.tools.invoke import for_the_log
from gateway.tools.modules import HOOK_MARK
from gateway.tools.threads import Threads

log = logging.getLogger("gateway")

_PARAMETERS = {
    "before_model": ("request", "ctx"),
    "around_tool": ("call", "ctx", "run"),
    "filter_text": ("text", "ctx"),
    "on_request": ("event", "ctx"),
    "after_run": ("done", "ctx"),
}


class Hook(NamedTuple):
    name: str
    function: Callable[..., Any]
    threads: Threads | None
    """For a sync one, so that it cannot stall other runs."""

    @classmethod
    def of(cls, function: Callable[..., Any], linger: float = 0) -> "Hook":
        name = getattr(function, "__name__", type(function).__name__)
        return cls(
            name, function, None if inspect.iscoroutinefunction(function) else Threads(linger)
        )

    async def __call__(self, *arguments: object) -> Any:
        if not self.threads:
            return await self.function(*arguments)
        result = await self.threads.run(partial(self.function, *arguments))
        return await result if inspect.isawaitable(result) else result


class HookFailed(GatewayError):
    def __init__(self) -> None:
        super().__init__(500, "hook_failed", "The app's own code failed; see the gateway's log.")


class Hooks:
    """Each list is in the order given. `timeout` bounds one call of a hook."""

    def __init__(self, given: Iterable[Callable[..., Any]], timeout: float, redact: Redactor):
        found: dict[str, list[Hook]] = {kind: [] for kind in _PARAMETERS}
        for function in dict.fromkeys(given):
            hook = Hook.of(function, linger=5)
            found[_kind_of(hook)].append(hook)
        self.before_model, self.around_tool = found["before_model"], found["around_tool"]
        self.filter_text = found["filter_text"]
        self.on_request, self.after_run = found["on_request"], found["after_run"]
        self._timeout = timeout
        self._redact = redact
        self._telling: set[asyncio.Task[Any]] = set()

    async def guard(self, hook: Hook, *arguments: object, gives: type | None = None) -> Any:
        """Raises `Refuse` as the hook did, and `HookFailed` for whatever else goes wrong."""
        task = asyncio.current_task()
        assert task
        try:
            async with asyncio.timeout(self._timeout):
                result = await hook(*arguments)
            if gives and not isinstance(result, gives):
                raise TypeError(f"it must return {gives.__name__}, not {type(result).__name__}")
        except BaseException as error:  # even KeyboardInterrupt, which would stop the event loop
            if isinstance(error, Refuse | GeneratorExit):
                raise
            if not task.cancelling():
                log.error("%s raised %s", hook.name, for_the_log(error, self._redact))
                raise HookFailed from None
        if task.cancelling():  # also if the hook has swallowed that
            raise asyncio.CancelledError
        return result

    async def needs_approval(self, call: ToolCall, context: ToolContext) -> bool:
        """A rule that fails, or answers with anything but a bool, leaves it to a person."""
        rule = call.tool.approval if call.tool else True
        if isinstance(rule, bool):
            return rule
        hook = Hook.of(rule)._replace(name=f"the approval rule of {call.name}")
        try:
            return bool(await self.guard(hook, copy.deepcopy(call.arguments), context, gives=bool))
        except HookFailed:
            return True

    def tell(self, hooks: list[Hook], event: object, context: Context) -> None:
        """For hooks that only listen. They get a copy, and nothing waits for them but `finish`."""
        own = msgspec.json.decode(msgspec.json.encode(event), type=type(event))
        self._telling.add(task := asyncio.create_task(self._tell(hooks, own, context)))
        task.add_done_callback(self._telling.discard)

    async def _tell(self, hooks: list[Hook], event: object, context: Context) -> None:
        for hook in hooks:
            try:
                await self.guard(hook, event, context)
            except Refuse:
                log.error("%s raised Refuse, but it is too late to refuse", hook.name)
            except HookFailed:
                pass

    @property
    def are_at_work(self) -> bool:
        return bool(self._telling)

    async def finish(self) -> None:
        while self._telling:
            await asyncio.wait(self._telling)


def context_of(plan: Plan) -> Context:
    return Context(plan.caller, plan.id, plan.request.conversation, plan.model)


def _kind_of(hook: Hook) -> str:
    function = hook.function
    kind: str = getattr(function, HOOK_MARK, "")
    if kind not in _PARAMETERS:
        marks = ", ".join(f"@hooks.{kind}" for kind in _PARAMETERS)
        raise ConfigError(f"The hook {hook.name} needs one of {marks}.")
    try:
        inspect.signature(function).bind(*_PARAMETERS[kind])
    except TypeError:
        wanted = ", ".join(_PARAMETERS[kind])
        raise ConfigError(f"The {kind} hook {hook.name} must take ({wanted}).") from None
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError(f"The {kind} hook {hook.name} must return, not yield.")
    return kind
