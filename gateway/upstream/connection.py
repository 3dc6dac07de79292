"""HTTP to one upstream."""

import asyncio
from collections.abc import AsyncIterator, Hashable, Mapping
from contextlib import aclosing
from functools import lru_cache
from typing import Any

import aiohttp
import httpx
from cachetools import LRUCache

from gateway.config.redaction import public_url
from gateway.config.settings import MIB, UpstreamSettings
from gateway.dialects import UPSTREAMS
from gateway.errors import UpstreamError
from gateway.upstream.pool import SOURCE, Pool
from gateway.upstream.refusals import refusal
from gateway.upstream.watchdog import Watchdog
from gateway.version import USER_AGENT

NETWORK_ERRORS = (httpx.TransportError, aiohttp.ClientError, OSError)

_TIMEOUTS = {"timeout": {"connect": 10}}
_ERROR_BYTES = 64 * 1024


class Connection:
    """Requests go straight to the httpx transport: the client above it would add only cookies,
    redirects and a log line with the URL, none of which a model call should have.
    """

    def __init__(
        self, name: str, settings: UpstreamSettings, transport: httpx.AsyncBaseTransport | None
    ) -> None:
        self.name = name
        self.settings = settings
        self.dialect = UPSTREAMS[settings.dialect]
        self.cooling_until = 0.0
        self.watchdog = Watchdog(settings.timeout)
        # What fitting requests to this upstream has found out. It can all be found out again.
        self.lessons = LRUCache[Hashable, tuple[Any, ...]](1024)
        self.preambles = LRUCache[int, bool](1024)
        self.tool_lists = LRUCache[bytes, Any](4 * MIB, lambda tools: 1000 + sum(map(len, tools)))
        self._base = httpx.URL(settings.base_url).copy_merge_params(settings.query)
        self._transport = transport or Pool(self._base)
        self._url = lru_cache(8)(self._url_of)
        self._usual_headers = self._headers(settings.api_key, {})

    def __str__(self) -> str:
        return f"Upstream {self.name!r} ({public_url(self.settings.base_url)})"

    async def open(
        self,
        path: str,
        body: bytes | None,
        client_key: str | None = None,
        headers: Mapping[str, str] = {},
    ) -> tuple[httpx.AsyncByteStream, aiohttp.ClientResponse | None]:
        """The body of a successful response, which the caller closes, and its source."""
        forwarded = client_key if self.settings.forward_key else None
        request = httpx.Request(
            "GET" if body is None else "POST",
            self._url(path),
            stream=httpx.ByteStream(body or b""),  # leaves Host and Content-Length to aiohttp
            extensions=_TIMEOUTS,
        )
        request.headers = (
            self._headers(forwarded or self.settings.api_key, headers)
            if forwarded or headers
            else self._usual_headers
        )
        request.read()  # or the body would be sent as a stream of unknown length
        try:
            response = await self._transport.handle_async_request(request)
        except NETWORK_ERRORS as error:
            raise UpstreamError(
                "No connection to the upstream. Check that it is running, "
                "and its address (LLM_BASE_URL or base_url).",
                private=str(error) or type(error).__name__,
                code="upstream_unreachable",
                transient=True,
            ) from None
        assert isinstance(response.stream, httpx.AsyncByteStream)
        if not response.is_success:
            raise refusal(response, await _error_body(response.stream))
        if fault := _unreadable(response.headers):
            await response.stream.aclose()
            raise UpstreamError(fault)
        return response.stream, response.extensions.get(SOURCE)

    async def fetch(
        self,
        path: str,
        body: bytes | None,
        client_key: str | None,
        headers: Mapping[str, str] = {},
        *,
        limit: int,
        timeout: float,
    ) -> bytes:
        """A whole response."""
        try:
            async with asyncio.timeout(timeout):
                stream, _ = await self.open(path, body, client_key, headers)
                content = await _read(stream, limit)
        except TimeoutError:
            raise UpstreamError(f"No answer in {timeout:g} s.", 504, "upstream_timeout") from None
        except NETWORK_ERRORS as error:
            raise broken_off(error) from None
        if len(content) > limit:
            raise UpstreamError(f"The answer is over {limit} bytes.", code="upstream_too_large")
        return content

    def _headers(self, key: str | None, more: Mapping[str, str]) -> httpx.Headers:
        return httpx.Headers(
            {
                "content-type": "application/json",
                "accept-encoding": "identity",
                "user-agent": USER_AGENT,
                **self.dialect.headers(key),
                **more,
                **{name.lower(): value for name, value in self.settings.headers.items()},
            }
        )

    def _url_of(self, target: str) -> httpx.URL:
        path, _, query = target.partition("?")
        url = self._base.copy_with(path=self._base.path.rstrip("/") + path)
        return url.copy_merge_params(query)

    async def close(self) -> None:
        self.watchdog.close()
        await self._transport.aclose()


def broken_off(error: Exception) -> UpstreamError:
    message = f"The connection broke before the answer was complete ({type(error).__name__})."
    return UpstreamError(message, code="upstream_disconnected", transient=True)


async def _read(stream: httpx.AsyncByteStream, limit: int) -> bytes:
    """Stops once past `limit`."""
    content = bytearray()
    chunks: AsyncIterator[bytes] = aiter(stream)
    async with aclosing(stream):
        while len(content) <= limit and (chunk := await anext(chunks, None)) is not None:
            content += chunk
    return bytes(content)


def _unreadable(headers: httpx.Headers) -> str | None:
    for name, value in headers.raw:
        match name.lower():
            case b"content-encoding" if value != b"identity":
                return "The upstream compressed its answer unasked. Check any proxy on the way."
            case b"content-type" if value.startswith(b"text/html"):
                return "The upstream sent a web page. Check its address (LLM_BASE_URL or base_url)."
    return None


async def _error_body(stream: httpx.AsyncByteStream) -> bytes:
    try:
        async with asyncio.timeout(5):
            return await _read(stream, _ERROR_BYTES)
    except NETWORK_ERRORS:
        return b""
