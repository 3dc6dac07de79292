"""The connections to one upstream: aiohttp's, since httpx's own cost several times more."""

import asyncio
import urllib.request

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

SOURCE = "aiohttp_response"
"""Among a response's extensions: the one of aiohttp's that it is read from."""


class Pool(AiohttpTransport):
    def __init__(self, url: httpx.URL) -> None:
        self._tls = httpx.create_ssl_context() if url.scheme == "https" else None
        self._arrived: dict[object, aiohttp.ClientResponse] = {}
        host = url.host
        is_direct = host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(host)
        address = None if is_direct else urllib.request.getproxies().get(url.scheme)
        proxy = httpx.Proxy(address) if address else None
        super().__init__(client=self._session, verify=self._tls or False, proxy=proxy)

    def _session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls or True),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=64 * 1024,
            raise_for_status=self._note,  # it is given every response, whatever the status
        )

    async def _note(self, response: aiohttp.ClientResponse) -> None:
        self._arrived[asyncio.current_task()] = response

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        try:
            response = await super().handle_async_request(request)
        finally:
            source = self._arrived.pop(asyncio.current_task(), None)
        response.extensions[SOURCE] = source
        return response
