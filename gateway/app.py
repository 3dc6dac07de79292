"""The ASGI app. It only assembles the parts, and starts and stops them in order."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import Any, Self

from starlette.types import Receive, Scope, Send

from gateway.config.load import load_settings
from gateway.config.redaction import Redactor
from gateway.doors.auth import Authenticator, Gate
from gateway.doors.routing import Doors
from gateway.doors.shutdown import GracefulExit
from gateway.errors import ConfigError, StoreError
from gateway.observe.monitor import Monitor
from gateway.runs.manager import Runs
from gateway.runs.services import Services
from gateway.store import make_store
from gateway.store.plan import new_node_id
from gateway.store.writer import StoreWriter
from gateway.tools.base import Tool
from gateway.tools.registry import Registry
from gateway.tools.sources import build_sources
from gateway.upstream.router import Router


class Gateway:
    """Run it with uvicorn, or mount it in another app.

    `config` is the path of a `gateway.toml`. Any other keyword is one of its settings, and beats
    both that file and the environment; `tool_settings` is its `[tools]` table. `auth` gets each
    request and returns its `Caller`, a caller's id, or `None` to refuse it.
    """

    def __init__(
        self,
        tools: Sequence[Tool | Callable[..., Any]] = (),
        *,
        auth: Authenticator | None = None,
        config: str | os.PathLike[str] | None = None,
        tool_settings: dict[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        self.settings = load_settings(config, settings | {"tools": tool_settings or {}})
        transport = None
        if self.settings.demo:
            from gateway import demo

            self.settings, transport = demo.settings_for(self.settings), demo.DemoModel()
            tools = [*demo.TOOLS, *tools]
        store, redact = make_store(self.settings), Redactor(self.settings)
        registry = Registry(*build_sources(self.settings.tools, self.settings.mcp, tools))
        self.monitor = Monitor(self.settings, registry)
        self.services = Services(
            node=new_node_id(),
            settings=self.settings,
            router=Router(self.settings, redact, transport),
            registry=registry,
            store=store,
            writer=StoreWriter(store),
            redact=redact,
            observe=self.monitor.observe,
        )
        self.runs = Runs(self.services)
        self.gate = Gate(self.settings, store, auth)
        self.doors = Doors(self.services, self.runs, self.gate, self.monitor)
        self._exit = GracefulExit(self.runs.node.drain, self.settings.runs.shutdown)
        self._started: AsyncExitStack | None = None
        self._starting = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._lifespan(receive, send)
            return
        if not self._started:  # a mounted app is told of no start-up
            await self.start()
            self._exit.install()
        await self.doors(scope, receive, send)

    async def start(self) -> None:
        services, node = self.services, self.runs.node
        async with self._starting, AsyncExitStack() as stack:
            if self._started:
                return
            await services.store.open(services.node)
            stack.push_async_callback(services.store.close)
            stack.push_async_callback(services.router.close)
            stack.push_async_callback(services.registry.close)
            await services.registry.start()
            self.monitor.start(services.node, node.runs)
            stack.push_async_callback(self.monitor.close)
            stack.push_async_callback(node.close)
            await node.start()
            stack.callback(self._exit.uninstall)
            self._started = stack.pop_all()

    async def close(self) -> None:
        if started := self._started:
            await started.aclose()
            self._started = None

    async def __aenter__(self) -> Self:
        await self.start()
        self._exit.install()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        try:
            await self.start()
        except (ConfigError, StoreError) as error:
            await send({"type": "lifespan.startup.failed", "message": str(error)})
            return
        self._exit.install()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self.close()
        await send({"type": "lifespan.shutdown.complete"})
