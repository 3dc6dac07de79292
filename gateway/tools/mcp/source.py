"""One MCP server as a source of tools."""

import asyncio
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import httpx2
from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from gateway.config.tool_settings import McpSettings
from gateway.messages import NO_PARAMETERS
from gateway.tools.base import Tool, ToolContext, ToolError
from gateway.tools.mcp.connection import Connection
from gateway.tools.mcp.results import result_text
from gateway.tools.mcp.transport import Refused
from gateway.tools.names import Names


class McpSource:
    """Its tools stay listed while the server is down, and calls to them say so.

    At start-up it takes names only `after` the server before it in the configuration, so that
    which of the two keeps a name that both use does not depend on which answers first.
    """

    def __init__(
        self, server: str, settings: McpSettings, names: Names, after: "McpSource | None" = None
    ) -> None:
        self.name = f"mcp.{server}"
        self.tools: Sequence[Tool] = ()
        self._server, self._settings, self._names, self._after = server, settings, names, after
        self._connection = Connection(self.name, settings, self._on_listing)
        self._listing: list[types.Tool] = []
        self._changed: Callable[[], None] | None = None
        self._started = asyncio.Event()

    @property
    def problem(self) -> str | None:
        return self._connection.problem

    async def start(self, changed: Callable[[], None]) -> None:
        self._connection.open()
        await self._connection.client()
        if self._after:
            await self._after._started.wait()
        self.tools, self._changed = self._offered(), changed
        self._started.set()

    async def close(self) -> None:
        await self._connection.close()
        self._changed, self._started = None, asyncio.Event()

    def _on_listing(self, listing: list[types.Tool]) -> None:
        if listing != self._listing:
            self._listing = listing
            if self._changed:
                self.tools = self._offered()
                self._changed()

    def _offered(self) -> list[Tool]:
        listed = {tool.name: tool for tool in self._listing if self._is_allowed(tool.name)}
        names = self._names.assign(self._server, listed)
        return [self._tool(names[tool.name], tool) for tool in listed.values()]

    def _is_allowed(self, name: str) -> bool:
        allow = self._settings.allow
        return allow is None or any(fnmatchcase(name, pattern) for pattern in allow)

    def _tool(self, name: str, listed: types.Tool) -> Tool:
        marked = bool(listed.annotations and listed.annotations.read_only_hint)
        read_only = marked and self._settings.approval == "writes"
        return Tool(
            name=name,
            description=listed.description or listed.title or "",
            parameters=NO_PARAMETERS | listed.input_schema,
            run=partial(self._call, listed.name),
            read_only=read_only,
            approval=self._settings.approval != "never" and not read_only,
            timeout=self._settings.timeout,
        )

    async def _call(self, tool: str, arguments: dict[str, Any], ctx: ToolContext) -> str:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            ctx.progress(message, progress, total)

        server = f'The MCP server "{self._server}"'
        for _ in range(2):
            client = await self._connection.client()
            if client is None:
                break
            try:
                result = await client.call_tool(tool, arguments, progress_callback=report)
            except SessionNotFoundError:  # turned away unread, so it is safe to send again
                self._connection.retire(client)
            except ConnectionClosedError as error:
                self._connection.check()
                if isinstance(error.__cause__, httpx2.ConnectError | Refused):
                    break
                raise ToolError(
                    f"{server} was lost during the call, so the outcome is unknown."
                ) from error
            except MCPError as error:
                raise ToolError(f"{server} reported: {error.message}") from error
            else:
                return result_text(result)
        raise ToolError(f"{server} is not available. The call was not made.")
