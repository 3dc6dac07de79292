"""Your own tools, in your own app: uvicorn examples.fastapi_app:app

The gateway is then at /ai, and its playground at /ai/. /orders/7/status is a route of your own.
"""

from contextlib import asynccontextmanager

from fastapi import FastAPI
from sse_starlette import EventSourceResponse

from gateway import Gateway, ToolContext, tool
from gateway.events import Token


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


@app.get("/orders/{order_id}/status")
async def status(order_id: int):
    events = gateway.run(f"Where is order {order_id}?")
    return EventSourceResponse(event.text async for event in events if isinstance(event, Token))
