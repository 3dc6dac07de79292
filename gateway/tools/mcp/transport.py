"""Opens the pipe or HTTP connection to a server."""

import logging
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TextIO, cast

import anyio
import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from gateway.config.tool_settings import McpSettings

Streams = tuple[Any, Any]

_MAX_EVENT_BYTES = 32 * 2**20  # the SDK's 1 MiB is less than a screenshot


@asynccontextmanager
async def open_transport(
    settings: McpSettings, ended: Callable[[], None]
) -> AsyncIterator[Streams]:
    """Calls `ended` when the server hangs up, which the SDK only reveals to the next request."""
    sender, receiver = anyio.create_memory_object_stream[Any]()

    async def forward(messages: Any) -> None:
        with sender, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in messages:
                await sender.send(message)
        ended()

    async with _connect(settings) as (read, write), receiver, anyio.create_task_group() as tasks:
        tasks.start_soon(forward, read)
        yield receiver, write
        tasks.cancel_scope.cancel()


@asynccontextmanager
async def _connect(settings: McpSettings) -> AsyncIterator[Streams]:
    if settings.command:
        command, *args = map(_at_home, (settings.command, *settings.args))
        cwd = settings.cwd and _at_home(settings.cwd)
        program = StdioServerParameters(command=command, args=args, env=settings.env, cwd=cwd)
        # A child needs a real file, and notebooks and test runners replace sys.stderr.
        async with stdio_client(program, errlog=cast(TextIO, sys.__stderr__)) as streams:
            yield streams
        return
    assert settings.url
    logging.getLogger("httpx2").setLevel(logging.WARNING)  # it logs URLs, which may hold keys
    http = await anyio.to_thread.run_sync(_http_client, settings)  # loading certificates is slow
    if settings.transport == "sse":
        async with sse_client(
            settings.url,
            httpx_client_factory=lambda headers=None, timeout=None, auth=None: http,
            max_sse_event_size=_MAX_EVENT_BYTES,
        ) as streams:
            yield streams
        return
    remote = streamable_http_client(
        settings.url,
        http_client=http,
        max_sse_event_size=_MAX_EVENT_BYTES,
        keep_open_on_network_error=True,  # one broken call must not end the others
    )
    async with http, remote as streams:
        yield streams


def _at_home(word: str) -> str:
    """No shell starts the server, but people write `~` as they would for one."""
    return str(Path.home()) + word[1:] if word.partition("/")[0] == "~" else word


def _http_client(settings: McpSettings) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        headers=settings.headers,
        timeout=httpx2.Timeout(None, connect=10),
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32),
        event_hooks={"response": [_name_refusal]},
    )


class Refused(httpx2.RequestError):
    """The server did not accept the credentials, so it did nothing."""


async def _name_refusal(response: httpx2.Response) -> None:
    """The SDK would report only that "the server returned an error response"."""
    if response.status_code in (401, 403):
        raise Refused(f"it answered {response.status_code}")
