"""The gateway inside a FastAPI app, behind a middleware that sees every message, on plain uvicorn.

It takes the flags of `gateway serve` that the benchmark uses.
"""

import argparse

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway import Gateway


class AddsHeader:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_on(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-frame-options", b"deny")]
            await send(message)

        await self.app(scope, receive, send_on)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for name in ("command", "--port", "--store", "--config"):
        parser.add_argument(name)
    parser.add_argument("--tools", action="append")
    flags = parser.parse_args()
    tools = {"modules": flags.tools}
    app = FastAPI()
    app.add_middleware(AddsHeader)
    app.mount("/", Gateway(config=flags.config, store=flags.store, tool_settings=tools))
    uvicorn.run(app, port=int(flags.port), log_level="warning")
