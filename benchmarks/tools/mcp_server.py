"""A stdio MCP server on the official SDK."""

import asyncio

from mcp.server import MCPServer

server = MCPServer("benchmark", log_level="WARNING")


@server.tool()
async def nap(ms: int) -> str:
    """Sleep for `ms` milliseconds."""
    await asyncio.sleep(ms / 1000)
    return "done"


if __name__ == "__main__":
    server.run()
