"""An MCP server on the official SDK. Arguments: stdio|http|sse modern|handshake [SOCKET_FD]."""

import asyncio
import os
import signal
import socket
import sys
from pathlib import Path

import mcp.server.lowlevel.server
import uvicorn
from mcp import MCPError, types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.runner import serve_loop

transport, era, *descriptor = sys.argv[1:]


class Paged(MCPServer):
    async def _handle_list_tools(self, ctx, params):
        tools = (await super()._handle_list_tools(ctx, params)).tools
        tools.append(types.Tool(name="broken", input_schema={"type": "object", "$ref": "#/no"}))
        start = int(params.cursor) if params and params.cursor else 0
        more = str(start + 4) if start + 4 < len(tools) else None
        return types.ListToolsResult(tools=tools[start : start + 4], next_cursor=more)


async def of_its_era(ctx, call_next):
    if era == "handshake" and ctx.method == "server/discover":
        raise MCPError(types.METHOD_NOT_FOUND, "Method not found")
    return await call_next(ctx)


if era == "handshake":  # the SDK has no switch for this
    mcp.server.lowlevel.server.serve_dual_era_loop = serve_loop

server = Paged("test", log_level="CRITICAL", middleware=[of_its_era])
meeting = asyncio.Barrier(20)
cancelled = asyncio.Event()


@server.tool(name="text.echo", annotations=types.ToolAnnotations(read_only_hint=True))
async def echo(text: str, times: int = 1) -> str:
    """Say it back."""
    return text * times


@server.tool()
async def about(ctx: Context) -> dict:
    return {
        "pid": os.getpid(),
        "protocol": ctx.protocol_version,
        "token": ctx.headers["authorization"] if ctx.headers else os.environ["TOKEN"],
        "environment": list(os.environ),
    }


@server.tool()
async def meet() -> int:
    return await meeting.wait()


@server.tool()
async def hang(ctx: Context) -> None:
    try:
        await ctx.report_progress(1, 2, "waiting")
        await asyncio.Event().wait()
    finally:
        cancelled.set()


@server.tool()
async def await_cancellation() -> bool:
    return await cancelled.wait()


@server.tool()
async def fail(protocol: bool) -> None:
    raise MCPError(types.INVALID_PARAMS, "bad cursor") if protocol else ToolError("out of stock")


@server.tool()
async def give(result: dict) -> types.CallToolResult:
    return types.CallToolResult.model_validate(result)


@server.tool()
async def grow(ctx: Context) -> None:
    server.add_tool(lambda: "new", name="grown")
    await (ctx.notify_tools_changed() if era == "modern" else ctx.session.send_tool_list_changed())


@server.tool()
async def charge_and_die(ledger: str) -> None:
    with Path(ledger).open("a") as file:
        file.write("charged\n")
    os.kill(os.getpid(), signal.SIGKILL)


if transport == "stdio":
    print("starting", file=sys.stderr)
    server.run()
else:
    app = server.streamable_http_app() if transport == "http" else server.sse_app(sse_path="/mcp")
    listener = socket.socket(fileno=int(descriptor[0]))
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
