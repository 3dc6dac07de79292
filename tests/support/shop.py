"""Tools whose side effects can be counted from outside the gateway's process."""

import asyncio
import os
from pathlib import Path

from gateway import ToolContext, tool


def _note(order):
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        ledger.write(f"{order}\n")


@tool
async def charge(order: str, ctx: ToolContext, slow: bool = False) -> str:
    """Charge for an order. A slow charge goes on until the ledger is unblocked."""
    _note(order)
    ctx.progress("sent to the bank")
    while slow and not Path(os.environ["LEDGER"] + ".unblocked").exists():
        await asyncio.sleep(0.01)
    return f"charged {order}"


@tool(approval=True)
async def refund(order: str) -> str:
    """Refund an order."""
    _note(order)
    return f"refunded {order}"


@tool(read_only=True)
async def look_up(order: str) -> str:
    """Find an order."""
    return f"{order} has shipped"


TOOLS = [charge, refund, look_up]
