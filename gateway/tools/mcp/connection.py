"""Keeps one server connected, and its list of tools current."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import anyio
import httpx2
from mcp import Client, MCPError, types
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError, SessionNotFoundError
from msgspec.structs import replace

from gateway.config.tool_settings import McpSettings
from gateway.tools.mcp.tolerance import tolerate
from gateway.tools.mcp.transport import Refused, open_transport
from gateway.version import __version__

logger = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_PATIENCE = 120.0  # `npx` and `uvx` may first have to download the server
_POLL_INTERVAL = 30.0  # for a server that goes away or changes its tools unannounced
_MAX_PAGES = 1000
_LOST = (ConnectionClosedError, RequestTimeoutError, SessionNotFoundError)


class Listing(NamedTuple):
    """Its tools are sorted by name: a model's prompt cache is lost when their order changes."""

    tools: list[types.Tool]
    instructions: str = ""


class Connection:
    """The SDK's client must be entered and left by one task, so a supervisor owns it."""

    def __init__(self, name: str, settings: McpSettings, listed: Callable[[Listing], None]) -> None:
        self.problem: str | None = "it has not answered yet"
        self._name, self._settings, self._listed = name, settings, listed
        self._client: Client | None = None
        self._supervisor: tuple[asyncio.Task[None], anyio.CancelScope] | None = None

    def open(self) -> None:
        self._attempted = asyncio.Event()
        self._wanted = asyncio.Event()
        self._stale = asyncio.Event()
        # Task.cancel() would break through the SDK's clean-up and leave the process running.
        scope = anyio.CancelScope()
        self._supervisor = asyncio.create_task(self._supervise(scope), name=self._name), scope

    async def close(self) -> None:
        if self._supervisor:
            task, scope = self._supervisor
            scope.cancel()
            await task

    async def client(self) -> Client | None:
        """If the server is down, try it now instead of after the pause."""
        if self._client is None:
            self._attempted.clear()
            self._wanted.set()
            with anyio.move_on_after(self._settings.start_timeout):
                await self._attempted.wait()
        return self._client

    def check(self) -> None:
        """List the tools again. If that fails, the connection is replaced."""
        self._stale.set()

    def retire(self, client: Client | None) -> None:
        """Give no more calls to a client that is known to be dead."""
        if self._client is client:
            self._client = None
            self.check()

    async def _supervise(self, scope: anyio.CancelScope) -> None:
        pause = _FIRST_PAUSE
        with scope:
            while True:
                began = anyio.current_time()
                try:
                    await self._serve_either_way()
                except Exception as error:  # whatever a server does, the gateway stays up
                    self._fail(error)
                if anyio.current_time() - began > _LONGEST_PAUSE:
                    pause = _FIRST_PAUSE
                await anyio.sleep(_FIRST_PAUSE)
                with anyio.move_on_after(pause - _FIRST_PAUSE):
                    await self._wanted.wait()
                pause = min(pause * 2, _LONGEST_PAUSE)

    def _fail(self, error: Exception) -> None:
        if self.problem is not None:  # else it was up, and waiting calls may have the next attempt
            self._end_attempt()
        check = "`command`, `args` and `env`" if self._settings.command else "`url` and `headers`"
        problem = f"{_cause(error)}; check its {check}"
        if problem != self.problem:
            logger.warning("%s is down and will be retried: %s", self._name, problem)
        self.problem = problem

    async def _serve_either_way(self) -> None:
        """A URL that turns the newer transport away may speak the older one."""
        try:
            await self._serve(self._settings)
        except Exception as error:
            is_turned_away = self.problem and isinstance(_root_error(error), MCPError)
            if not (is_turned_away and self._settings.url and self._settings.transport == "http"):
                raise
            try:
                await self._serve(replace(self._settings, transport="sse"))
            except Exception:
                if self.problem:  # it never connected, so report the first refusal
                    raise error from error.__cause__
                raise

    async def _serve(self, settings: McpSettings) -> None:
        client = Client(
            open_transport(settings, ended=lambda: self.retire(self._client)),
            client_info=types.Implementation(name="streaming-tool-gateway", version=__version__),
            message_handler=self._on_message,
            middleware=[tolerate],
            cache=None,
            validate_tool_results=False,  # the call has happened, and the model should hear of it
        )
        # A server may answer nothing else for as long as one call takes.
        patience = max(_PATIENCE, self._settings.start_timeout, self._settings.timeout or 0)
        with anyio.fail_after(patience) as silence:
            async with client, anyio.create_task_group() as tasks:
                tasks.start_soon(self._listen, client)
                try:
                    while True:
                        self._stale.clear()
                        self._listed(Listing(await _list_tools(client), client.instructions or ""))
                        silence.deadline = anyio.current_time() + _POLL_INTERVAL + patience
                        self._client, self.problem = client, None
                        self._end_attempt()
                        with anyio.move_on_after(_POLL_INTERVAL):
                            await self._stale.wait()
                finally:
                    self._client = None

    def _end_attempt(self) -> None:
        self._wanted.clear()
        self._attempted.set()

    async def _on_message(self, message: object) -> None:
        """Before protocol 2026-07-28, a server announces changes unasked."""
        if isinstance(message, types.ToolListChangedNotification):
            self.check()

    async def _listen(self, client: Client) -> None:
        """Newer servers announce changes only to a subscriber. If that fails, polling remains."""
        offer = client.server_capabilities.tools
        with suppress(ListenNotSupportedError, MCPError):
            while offer and offer.list_changed:
                with suppress(SubscriptionLost):
                    async with client.listen(tools_list_changed=True) as changes:
                        self.check()
                        async for _ in changes:
                            self.check()
                self.check()
                await anyio.sleep(5)


async def _list_tools(client: Client) -> list[types.Tool]:
    """As far as the pages lead: a cursor that is refused or goes round ends the list."""
    tools: dict[str, types.Tool] = {}
    cursor, seen = None, set[str | None]()
    while cursor not in seen and len(seen) < _MAX_PAGES:
        seen.add(cursor)
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            has_none = error.code == types.METHOD_NOT_FOUND and not client.server_capabilities.tools
            if has_none or (cursor and not isinstance(error, _LOST)):
                break
            raise
        for tool in page.tools:
            tools.setdefault(tool.name, tool)
        cursor = page.next_cursor or None
    return [tools[name] for name in sorted(tools)]


def _root_error(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error.__cause__ if isinstance(error.__cause__, Refused) else error


def _cause(error: BaseException) -> str:
    error = _root_error(error)
    if isinstance(error, httpx2.HTTPError) and not isinstance(error, Refused):
        return type(error).__name__  # its text may quote the URL or a header
    return str(error) or type(error).__name__
