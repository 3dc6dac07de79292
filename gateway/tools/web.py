"""The HTTP client that the weather, search and HTTP tools share."""

import asyncio
import logging
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, NamedTuple, TypeVar

import httpx
import msgspec

from gateway.tools.base import ToolError
from gateway.version import USER_AGENT

T = TypeVar("T")


class Reply(NamedTuple):
    service: str
    status: int
    text: str

    def check(self) -> None:
        if 300 <= self.status < 400:
            raise ToolError(f"{self.service} answered with a redirect, which is not followed.")
        if self.status >= 400:
            raise ToolError(f"{self.service} answered {self.status}: {self.text[:1000]}")

    def read(self, shape: type[T]) -> T:
        self.check()
        try:
            return msgspec.json.decode(self.text, type=shape)
        except msgspec.DecodeError as error:
            raise ToolError(f"{self.service} gave an unexpected answer: {error}") from error


class Web:
    """Follows no redirect and keeps no cookie. Its errors name the service, never the URL."""

    def __init__(self) -> None:
        self._client: httpx.AsyncClient | None = None
        self._opening = asyncio.Lock()

    async def fetch(
        self, service: str, method: str, url: str, *, max_bytes: int = 4_000_000, **request: Any
    ) -> Reply:
        """Reading stops once `max_bytes` have come. The tool's time-out bounds the wait."""
        async with self._opening:
            self._client = self._client or await asyncio.to_thread(_open_client)
        body = bytearray()
        try:
            async with self._client.stream(method, url, **request) as response:
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) >= max_bytes:
                        break
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise ToolError(f"{service} could not be reached.") from error
        except httpx.InvalidURL as error:
            raise ToolError(f"{service} was not asked: the URL is too long or invalid.") from error
        except httpx.RequestError as error:
            raise ToolError(
                f"{service} broke off ({type(error).__name__}), so the outcome is unknown."
            ) from error
        text = body.decode(response.encoding or "utf-8", "replace")
        return Reply(service, response.status_code, text)

    async def close(self) -> None:
        if client := self._client:
            self._client, self._opening = None, asyncio.Lock()
            await client.aclose()


def _open_client() -> httpx.AsyncClient:
    """Loading the certificates takes long enough to delay start-up or stall streams."""
    logging.getLogger("httpx").setLevel(logging.WARNING)  # it logs URLs, which may hold keys
    return httpx.AsyncClient(
        headers={"User-Agent": USER_AGENT},
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        timeout=httpx.Timeout(None, connect=10),
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
    )
