"""Calls tools as the executor does, and stands in for the services behind them."""

import asyncio
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec
import pytest
from aiohttp import web

from gateway.callers import Caller
from gateway.config.tool_settings import McpSettings, ToolSettings
from gateway.tools.base import ToolContext
from gateway.tools.invoke import outcome_of
from gateway.tools.sources import build_sources
from tests.support.model import calls, says

SERVER = str(Path(__file__).with_name("mcp_server.py"))
FILESYSTEM_SERVER = Path(__file__).parents[1] / "node/node_modules/.bin/mcp-server-filesystem"
needs_node = pytest.mark.skipif(
    not (FILESYSTEM_SERVER.exists() and shutil.which("node")),
    reason="needs node, and `npm install` in tests/node",
)
needs_bwrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")


def context(progress=None, caller="alice", run="run_1", call="call_1"):
    """`progress` is a queue that gets each report."""
    report = (progress or asyncio.Queue()).put_nowait
    caller = Caller(caller) if isinstance(caller, str) else caller
    return ToolContext(caller, run, call, lambda *fields: report(fields))


def build(given=(), mcp=None, **settings):
    servers = msgspec.convert(mcp or {}, dict[str, McpSettings])
    return build_sources(msgspec.convert(settings, ToolSettings), servers, given)


class Toolbox:
    def __init__(self, sources):
        self.sources = sources
        self.changed = asyncio.Event()

    @property
    def tools(self):
        return {tool.name: tool for source in self.sources for tool in source.tools}

    async def call(self, name, ctx=None, /, **arguments):
        return outcome_of(await self.tools[name].run(arguments, ctx or context())).content

    async def until_listed(self, name):
        async with asyncio.timeout(20):
            while name not in self.tools:
                self.changed.clear()
                await self.changed.wait()


@asynccontextmanager
async def toolbox(**settings):
    box = Toolbox(build(**settings)[0])
    try:
        await asyncio.gather(*(source.start(box.changed.set) for source in box.sources))
        yield box
    finally:
        await asyncio.gather(*(source.close() for source in box.sources))


@asynccontextmanager
async def service(answer):
    """Yields a URL and its requests. `answer` is JSON, or a handler that returns a response."""
    requests = []

    async def handle(request):
        request.body = await request.json() if request.can_read_body else None
        requests.append(request)
        return await answer(request) if callable(answer) else web.json_response(answer)

    runner = web.ServerRunner(web.Server(handle, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}", requests
    finally:
        await runner.cleanup()


def mcp_answering(tools, result=None, instructions=None):
    """An MCP server that says what an SDK would not let it.

    `tools` may be a function of the cursor. Without a `result`, a call's arguments are its result.
    """

    async def handle(request):
        if not request.body or "id" not in request.body:
            return web.Response(status=202 if request.body else 405)
        params = request.body.get("params") or {}
        reply = {"error": {"code": -32601, "message": "Method not found"}}
        match request.body["method"]:
            case "initialize":
                about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
                about |= {"protocolVersion": "2025-06-18", "instructions": instructions}
                reply = {"result": about}
            case "tools/list":
                page = tools(params.get("cursor")) if callable(tools) else {"tools": tools}
                reply = {"result": page} if page else reply
            case "tools/call":
                reply = {"result": result(params["arguments"]) if result else params["arguments"]}
        return web.json_response({"jsonrpc": "2.0", "id": request.body["id"]} | reply)

    return handle


def told(request):
    """The results in a request to the model."""
    return [m["content"] for m in request.body["messages"] if m["role"] == "tool"]


def offered(request):
    return [tool["function"]["name"] for tool in request.body["tools"]]


async def outcomes(model, gateway, *wanted):
    """What the model is told of these (name, arguments) calls. Approvals are given."""
    model.script(calls(*wanted), says("ok"))
    async with gateway.stream(message="hi") as events:
        async for event in events:
            if event["type"] == "tool_request":
                verdict = {"call": event["call"], "approved": True}
                await gateway.http.post(f"/v1/runs/{event['run']}/resolve", json=verdict)
    return told(model.requests[-1])


def answering(status, text="", **options):
    async def handle(request):
        return web.Response(status=status, text=text, **options)

    return handle
