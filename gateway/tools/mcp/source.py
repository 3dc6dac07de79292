"""One MCP server as a source of tools."""

from functools import partial
from typing import Any

import httpx2
from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from gateway.config.tool_settings import McpSettings
from gateway.messages import Json
from gateway.tools.arguments import Schema
from gateway.tools.base import Tool, ToolContext, ToolError
from gateway.tools.listed import ListedSource
from gateway.tools.mcp.connection import Connection, Listing
from gateway.tools.mcp.results import output_of
from gateway.tools.mcp.transport import Refused
from gateway.tools.names import Names
from gateway.tools.output import ToolOutput
from gateway.tools.schema import modern

_MAX_INSTRUCTIONS = 20_000


class McpSource(ListedSource):
    """Its tools stay listed while the server is down, and calls to them say so."""

    def __init__(
        self, server: str, settings: McpSettings, names: Names, after: ListedSource | None
    ) -> None:
        super().__init__("mcp", server, settings.allow, names, after)
        self._settings = settings
        self._connection = Connection(self.name, settings, self._on_listing)
        self._listing = Listing([])

    @property
    def problem(self) -> str | None:
        return self._connection.problem

    async def _open(self) -> None:
        self._connection.open()
        await self._connection.client()

    async def _close(self) -> None:
        await self._connection.close()

    def _on_listing(self, listing: Listing) -> None:
        if listing != self._listing:
            self._listing = listing
            self._relist()

    @property
    def _instructions(self) -> str:
        text = self._listing.instructions.strip()[:_MAX_INSTRUCTIONS]
        return text and f'The MCP server "{self._own_name}" says of its tools:\n{text}'

    def _offered(self) -> list[Tool]:
        names = self._named(tool.name for tool in self._listing.tools)
        return [self._tool(names[t.name], t) for t in self._listing.tools if t.name in names]

    def _tool(self, name: str, listed: types.Tool) -> Tool:
        marked = bool(listed.annotations and listed.annotations.read_only_hint)
        read_only = marked and self._settings.approval == "writes"
        return Tool(
            name=name,
            description=listed.description or "",
            parameters=_usable(listed.input_schema),
            run=partial(self._call, listed.name),
            read_only=read_only,
            approval=self._settings.approval != "never" and not read_only,
            timeout=self._settings.timeout,
            instructions=self._instructions,
        )

    async def _call(self, tool: str, arguments: dict[str, Any], ctx: ToolContext) -> ToolOutput:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            ctx.progress(message, progress, total)

        server = f'The MCP server "{self._own_name}"'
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
                return output_of(result)
        raise ToolError(f"{server} is not available. The call was not made.")


def _usable(schema: Json) -> Json:
    """As the server wrote it, unless that is in a form that the validator does not read."""
    try:
        Schema(schema)
    except ValueError:
        return modern(schema)
    return schema
