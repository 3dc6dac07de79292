"""Your own tools, in your own app: uvicorn examples.fastapi_app:app

The gateway is then at /ai, and its playground at /ai/.
"""

from contextlib import asynccontextmanager

from fastapi import FastAPI

from gateway import Gateway, ToolContext, tool


@tool(read_only=True)
async def find_order(order_id: int, ctx: ToolContext) -> dict:
    """Look up one order.

    Args:
        order_id: The number on the receipt.
    """
    return {"id": order_id, "customer": ctx.caller.id, "status": "shipped"}


gateway = Gateway(tools=[find_order])


@asynccontextmanager
async def lifespan(app):
    async with gateway:  # optional: without it, the gateway starts on its first request
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/ai", gateway)
