"""The ASGI app. It only assembles the parts, and starts and stops them in order."""

import asyncio
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from typing import Any, Self

import httpx
from msgspec.structs import replace
from starlette.types import Receive, Scope, Send

from gateway.config.agents import check_tools
from gateway.config.load import load_settings
from gateway.config.redaction import Redactor
from gateway.config.settings import UpstreamSettings
from gateway.doors.auth import Authenticator, Gate
from gateway.doors.in_process import InProcess
from gateway.doors.routing import Doors
from gateway.doors.shutdown import GracefulExit
from gateway.errors import ConfigError, StoreError
from gateway.observe.monitor import Monitor
from gateway.runs.hooks.calling import Hooks
from gateway.runs.manager import Runs
from gateway.runs.services import Services
from gateway.store import make_store, with_store
from gateway.store.backends.default_file import app_of
from gateway.store.base import Store
from gateway.store.format_1 import to_format_2
from gateway.store.plan import new_node_id
from gateway.store.upgrade import upgrade
from gateway.store.writer import StoreWriter
from gateway.tools.base import Tool
from gateway.tools.modules import HOOK_MARK, load_hooks
from gateway.tools.registry import Registry
from gateway.tools.sources import build_sources
from gateway.upstream.router import Router


class Gateway(InProcess):
    """Run it with uvicorn, mount it in another app, or call its `run`.

    `config` is the path of a `gateway.toml`. Any other keyword is one of its settings, and beats
    both that file and the environment; `tool_settings` is its `[tools]` table. `auth` gets each
    request and returns its `Caller`, a caller's id, or `None` to refuse it. `upstream` stands in
    for every model, as a `gateway.testing.ScriptedModel` does; the default store is then `memory`.
    """

    def __init__(
        self,
        tools: Sequence[Tool | Callable[..., Any]] = (),
        *,
        hooks: Sequence[Callable[..., Any]] = (),
        auth: Authenticator | None = None,
        upstream: httpx.AsyncBaseTransport | None = None,
        config: str | os.PathLike[str] | None = None,
        tool_settings: dict[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        tools, hooks = _functions("tools", tools), _functions("hooks", hooks)
        if not isinstance(upstream, httpx.AsyncBaseTransport | None):
            raise ConfigError("`upstream`: Expected a ScriptedModel. Providers go in `upstreams`.")
        self.settings = load_settings(config, settings | {"tools": tool_settings or {}})
        if upstream and not self.settings.store:  # a test must not open the app's real store
            self.settings = replace(self.settings, store="memory")
        self.settings = with_store(self.settings, app_of(sys._getframe(1), config))
        if self.settings.demo:
            from gateway import demo

            self.settings, upstream = demo.settings_for(self.settings), demo.model()
            tools = [*demo.TOOLS, *tools]
        if upstream:
            only = {"scripted": UpstreamSettings("http://scripted.invalid/v1")}
            self.settings = replace(self.settings, upstreams=only)
        self._transport = upstream
        if not (auth is None or callable(auth)):
            raise ConfigError(f"`auth`: Expected a function, got `{type(auth).__name__}`")
        self._auth = auth
        _refuse_hooks_among(tools)
        sources, named = build_sources(self.settings.tools, self.settings.mcp, tools)
        self._registry = Registry(sources, named, self.settings.tools.max_offered)
        modules = self.settings.tools.modules
        self._hooks = [*hooks, *(hook for entry in modules for hook in load_hooks(entry))]
        self.monitor = Monitor(self.settings, self._registry)
        self._assemble(make_store(self.settings))  # now, so that a bad setting is named at once
        self._started: AsyncExitStack | None = None
        self._closer: asyncio.Task[None]
        self._starting = asyncio.Lock()

    def _assemble(self, store: Store) -> None:
        """The parts that serve one start, in one process."""
        settings, redact = self.settings, Redactor(self.settings)
        self.services = Services(
            node=new_node_id(),
            settings=settings,
            router=Router(settings, redact, self._transport),
            registry=self._registry,
            store=store,
            writer=StoreWriter(store),
            redact=redact,
            observe=self.monitor.observe,
            hooks=Hooks(self._hooks, settings.tools.timeout, redact),
        )
        self.manager = Runs(self.services)
        self.gate = Gate(settings, store, self._auth)
        self.doors = Doors(self.services, self.manager, self.gate, self.monitor)
        self._exit = GracefulExit(self.manager.node.drain, settings.runs.shutdown)
        self._unused_in: int | None = os.getpid()
        """The process that assembled these parts, until it has started them."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._lifespan(receive, send)
            return
        if not self._started:  # a mounted app is told of no start-up
            await self.__aenter__()
        await self.doors(scope, receive, send)

    async def start(self) -> None:
        if self._started:
            if self._closer.get_loop() is not asyncio.get_running_loop():
                raise RuntimeError(
                    "This Gateway is running on another event loop. Call it from there: "
                    "a tool or hook that does must be async."
                )
            return
        async with self._starting, AsyncExitStack() as stack:
            if self._started:
                return
            if self._unused_in != os.getpid():  # used before, or inherited through a fork
                in_memory = self.settings.store == "memory"
                self._assemble(self.services.store if in_memory else make_store(self.settings))
            services, node = self.services, self.manager.node
            self._unused_in = None
            await services.store.open(services.node)
            stack.push_async_callback(services.store.close)
            await upgrade(services.store, {1: to_format_2})
            stack.push_async_callback(services.router.close)
            stack.push_async_callback(services.registry.close)
            await services.registry.start()
            if not any(source.problem for source in services.registry.sources):  # all are known
                check_tools(self.settings.agents, services.registry.tools)
            self.monitor.start(services.node, node.runs)
            stack.push_async_callback(self.monitor.close)
            stack.push_async_callback(services.hooks.finish)
            stack.push_async_callback(node.close)
            await node.start()
            stack.callback(self._exit.uninstall)
            self._started = stack.pop_all()
            self._closer = asyncio.create_task(self._close_when_cancelled(self._started))

    async def _close_when_cancelled(self, started: AsyncExitStack) -> None:
        """By `close`, or by the event loop's end: a mounted app is told of no shutdown either."""
        try:
            async with started:
                await asyncio.Event().wait()
        finally:
            self._started, self._starting = None, asyncio.Lock()

    async def close(self) -> None:
        if self._started:
            await asyncio.sleep(0)  # a task that has not begun would skip its clean-up
            if not self._closer.cancelling():
                self._closer.cancel()
            await asyncio.wait([self._closer])

    async def __aenter__(self) -> Self:
        await self.start()
        self._exit.install()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        try:
            await self.__aenter__()
        except (ConfigError, StoreError) as error:
            await send({"type": "lifespan.startup.failed", "message": str(error)})
            return
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self.close()
        await send({"type": "lifespan.shutdown.complete"})


def _functions(name: str, given: object) -> list[Any]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise ConfigError(f"`{name}`: Expected a list of functions, got `{type(given).__name__}`")
    return list(given)


def _refuse_hooks_among(tools: Sequence[object]) -> None:
    """Given as a tool, a hook would guard nothing."""
    for given in tools:
        if hasattr(getattr(given, "function", given), HOOK_MARK):
            name = getattr(given, "name", None) or getattr(given, "__name__", given)
            raise ConfigError(f"{name} is a hook: give it in `hooks`, not in `tools`.")
