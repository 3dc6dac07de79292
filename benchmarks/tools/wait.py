"""The tool that every peer that runs tools also has."""

import asyncio

from gateway import tool


@tool(read_only=True)
async def wait(ms: int) -> str:
    """Sleep for `ms` milliseconds."""
    await asyncio.sleep(ms / 1000)
    return "done"
