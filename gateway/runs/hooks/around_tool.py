"""Puts hooks around a tool's own code, inside its approval and its time-out."""

import asyncio
import copy
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from gateway.engine.seams import CallTool
from gateway.hooks import Result
from gateway.messages import Json
from gateway.runs.hooks.calling import Hook, Hooks
from gateway.tools.base import Tool, ToolCall, ToolContext, ToolError
from gateway.tools.invoke import Outcome
from gateway.tools.output import ToolOutput, as_text

log = logging.getLogger("gateway")


async def around_tool(
    hooks: Hooks, call_tool: CallTool, call: ToolCall, context: ToolContext
) -> Outcome:
    """Wraps the tool seam. To the rest of it, the hooks are part of the tool."""
    assert call.tool
    hooked = replace(call.tool, run=_Chain(hooks, call, call.tool).start)
    return await call_tool(replace(call, tool=hooked), context)


class _Chain:
    def __init__(self, hooks: Hooks, call: ToolCall, tool: Tool) -> None:
        self._hooks = hooks
        self._call = call
        self._tool = tool
        self._has_run = self._is_over = False
        self._running: set[asyncio.Task[Any] | None] = set()

    async def start(self, arguments: Json, context: ToolContext) -> Result:
        """The hooks get a copy of the call without its tool, so they can only go through `run`."""
        shown = ToolCall(self._call.id, self._call.name, copy.deepcopy(arguments))
        shown.was_approved = self._call.was_approved
        try:
            return await self._next(self._hooks.around_tool, context, shown)
        finally:
            self._is_over = True
            for task in filter(None, self._running):
                task.cancel()

    async def _for_thread(self, work: Callable[[], Awaitable[Result]]) -> Result:
        """A sync hook outlives a time-out, but what it has started must not."""
        self._running.add(asyncio.current_task())
        try:
            return await work()
        except (KeyboardInterrupt, SystemExit) as error:  # they would stop the event loop
            raise RuntimeError("the tool tried to end the process") from error

    async def _next(self, hooks: list[Hook], context: ToolContext, call: ToolCall) -> Result:
        if self._is_over:
            raise ToolError("The call has ended, so the tool cannot run now.")
        if not hooks:
            return await self._tool.run(await self._permitted(call, context), context)
        rest = partial(self._next, hooks[1:], context)
        loop, loop_thread = asyncio.get_running_loop(), threading.get_ident()

        def run(call: ToolCall) -> Any:
            if threading.get_ident() == loop_thread:
                return rest(call)
            work = self._for_thread(partial(rest, call))
            return asyncio.run_coroutine_threadsafe(work, loop).result()

        result = await hooks[0](call, context, run)
        if inspect.isawaitable(result):  # `return run(call)`, without its `await`
            result = await result
        if result is None:  # most likely a forgotten `return`, which must not pass for a result
            raise TypeError(f"the around_tool hook {hooks[0].name} returned nothing")
        return result if isinstance(result, ToolOutput) else as_text(result)

    async def _permitted(self, call: ToolCall, context: ToolContext) -> Json:
        """The arguments to run with. What was approved runs as it was approved, and once."""
        held, is_repeat = self._call, self._has_run
        self._has_run = True
        if call.name != held.name:
            raise TypeError("an around_tool hook cannot change which tool runs")
        if held.was_approved:
            if is_repeat:
                raise ToolError("The call was approved once, and has run.")
            if call.arguments != held.arguments:
                log.warning("a hook changed an approved call of %s; that is ignored", held.name)
            return held.arguments
        is_changed = call.arguments != held.arguments
        if is_changed and await self._hooks.needs_approval(replace(call, tool=self._tool), context):
            raise ToolError("The call was changed to one that needs approval, so it did not run.")
        return call.arguments
