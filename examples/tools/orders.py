"""Python tools: gateway serve --tools examples/tools/orders.py"""

from gateway import ToolContext, ToolError, tool

ORDERS = {1001: {"item": "teapot", "status": "shipped"}}


@tool(read_only=True)
async def find_order(order_id: int) -> dict:
    """Look up one order.

    Args:
        order_id: The number on the receipt.
    """
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}.")
    return ORDERS[order_id]


@tool(approval=True, timeout=10)
def refund_order(order_id: int, ctx: ToolContext) -> str:
    """Refund an order in full."""
    ctx.progress("Asking the bank")
    ORDERS[order_id]["status"] = "refunded"
    return f"Refunded order {order_id}."
