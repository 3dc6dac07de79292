"""Real servers for tests: any ASGI app in this process, or `gateway serve` in its own."""

import asyncio
import json
import os
import re
import socket
import sys
from contextlib import aclosing, asynccontextmanager, nullcontext
from pathlib import Path

import httpx
import httpx2
import pytest
import uvicorn
import websockets

from gateway import Gateway
from gateway.doors import protocols

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"


def shared_files(pattern):
    """Parameters for the files in ../shared, or one that skips where they are absent."""
    absent = pytest.mark.skip(reason=f"../shared/{pattern} is absent")
    found = [pytest.param(path, id=path.stem) for path in sorted(SHARED.glob(pattern))]
    return found or [pytest.param(None, marks=absent)]


async def events_of(response):
    """The JSON of each SSE event, as it arrives."""
    unfinished = b""
    async for data in response.aiter_bytes():
        *lines, unfinished = (unfinished + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data: {"):
                yield json.loads(line[6:])


async def until(events, kind):
    """Reads up to and including the next event of this type."""
    seen = []
    async for event in events:
        seen.append(event)
        if event["type"] == kind:
            return seen
    raise AssertionError(f"no {kind} event in {seen}")


def only(events, kind):
    return [event for event in events if event["type"] == kind]


class Running:
    """A gateway that is listening, with clients for it."""

    def __init__(self, url, key=None):
        self.url = url
        self.key = key
        self.headers = {"authorization": f"Bearer {key}"} if key else {}
        limits = httpx.Limits(max_connections=None)
        self.http = httpx.AsyncClient(
            base_url=url, headers=self.headers, timeout=60, limits=limits, verify=False
        )
        # An SDK's own client closes itself when collected, which fails in a later test's loop.
        self.sdk_http = httpx2.AsyncClient(verify=False)

    async def aclose(self):
        await self.http.aclose()
        await self.sdk_http.aclose()

    @asynccontextmanager
    async def stream(self, path="/v1/runs", headers=None, **body):
        """Events as they come. With no body, it is a GET."""
        method = "POST" if body else "GET"
        async with self.http.stream(method, path, json=body or None, headers=headers) as response:
            assert response.status_code == 200, await response.aread()
            yield events_of(response)

    async def run(self, message="hi", headers=None, **fields):
        """All the events of one run."""
        fields = fields if "messages" in fields else fields | {"message": message}
        async with self.stream(headers=headers, **fields) as events:
            return [event async for event in events]

    async def replay(self, run, after=0):
        async with self.stream(f"/v1/runs/{run}/events?after={after}") as events:
            return [event async for event in events]

    def socket(self, query="", **options):
        options.setdefault("additional_headers", self.headers)
        url = f"ws{self.url.removeprefix('http')}/v1/ws{query}"
        return websockets.connect(url, max_size=None, **options)

    def openai(self, **options):
        from openai import AsyncOpenAI

        options = {"api_key": self.key or "none", "max_retries": 0} | options
        return AsyncOpenAI(base_url=f"{self.url}/v1", http_client=self.sdk_http, **options)


async def frames_of(socket):
    async for frame in socket:
        yield json.loads(frame)


async def stray_tasks(gateway):
    """What an in-process gateway is still doing, besides its chores, once it should be idle."""
    await gateway.http.get("/healthz")
    await gateway.app.services.writer.finish()
    running = (task.get_coro().cr_code for task in asyncio.all_tasks())
    ours = (c.co_qualname for c in running if c.co_filename.startswith(str(ROOT / "gateway")))
    strays = [
        name
        for name in ours
        if name not in ("Node._every", "Gateway._close_when_cancelled", "Poller._poll")
    ]
    return strays + list(gateway.app.manager.node.runs)


class _Server(uvicorn.Server):
    def capture_signals(self):
        return nullcontext()

    async def main_loop(self):
        self.ready.set()
        await self.stop.wait()


@asynccontextmanager
async def serving(app, key=None):
    """`app` under uvicorn, in the test's own event loop. A gateway is served as by its command."""
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    options = {"log_config": None, "access_log": False, "timeout_graceful_shutdown": 1}
    if isinstance(app, Gateway):
        options |= {"http": protocols.Http, "ws": protocols.WebSocket, "proxy_headers": False}
    config = uvicorn.Config(app, **options)
    server = _Server(config)
    server.ready, server.stop = asyncio.Event(), asyncio.Event()
    running = Running(f"http://127.0.0.1:{listener.getsockname()[1]}", key)
    running.app = app
    task = asyncio.create_task(server.serve([listener]))
    task.add_done_callback(lambda _: server.ready.set())
    await server.ready.wait()
    assert server.started
    try:
        yield running
    finally:
        await running.aclose()
        server.stop.set()
        await task


async def spawn(*arguments, env=None, cwd=None, **options):
    """`gateway ARGUMENTS` as a process."""
    command = (sys.executable, "-m", "gateway", *map(str, arguments))
    environment = os.environ | (env or {})
    return await asyncio.create_subprocess_exec(*command, env=environment, cwd=cwd, **options)


@asynccontextmanager
async def serving_process(*flags, env=None, cwd=None, key=None, stderr=None):
    """`gateway serve` on a free port unless `flags` name one. Has `.process` and `.banner`."""
    arguments = ("serve", "--port", "0", *flags)
    process = await spawn(*arguments, env=env, cwd=cwd, stdout=-1, stderr=stderr)
    try:
        banner = (await process.stdout.readuntil(b"\naccess ")).decode()
        running = Running(re.search(r"http://\S+", banner)[0], key)
        running.process, running.banner = process, banner
        async with aclosing(running):
            yield running
    finally:
        if process.returncode is None:
            process.send_signal(2)
        await process.wait()
