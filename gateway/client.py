"""The Python client: a run's typed events, with no gap or repeat however often the line drops."""

import asyncio
import random
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from time import monotonic
from typing import Any, Self, TypedDict, Unpack
from urllib.parse import quote, urlsplit

import httpx
import msgspec

from gateway.config.headers import check_key
from gateway.errors import GatewayError
from gateway.events import Done, PublicEvent
from gateway.messages import present
from gateway.streaming.sse import SseParser

_EVENT_LIMIT = 64 * 1024 * 1024
_LONGEST_PAUSE = 5.0
_STEADY = 1.0
"""A connection still heard from after this many seconds has worked, even with no event."""
_decode = msgspec.json.Decoder(PublicEvent).decode


class Unreachable(GatewayError):
    """The gateway gave no answer. A run that had begun may still be going."""

    def __init__(self, url: str, cause: object) -> None:
        super().__init__(503, "unreachable", f"Cannot reach the gateway at {url}: {cause}")


class ListQuery(TypedDict, total=False):
    """With `user`, a key gets the list of one of its end users."""

    limit: int | None
    after: str | None
    user: str | None


class Client:
    """Refusals are raised as `GatewayError`. A run that fails later ends in a `Done` that says so.

    A stream is reopened when it breaks or has been quiet for `silence` seconds (the gateway sends
    a heartbeat every 15), and given up after `retries` attempts in a row that brought nothing.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:3300",
        *,
        api_key: str | None = None,
        retries: int = 12,
        silence: float = 40,
    ) -> None:
        address = urlsplit(url)  # reading its port raises if that is not valid
        if address.scheme not in ("http", "https") or not address.hostname or address.port == 0:
            raise ValueError(f"{url!r} is not a URL like http://127.0.0.1:3300")
        check_key(api_key)
        self._url = url
        self._retries = retries
        self._http = httpx.AsyncClient(
            base_url=url,
            headers={"authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=httpx.Timeout(silence, connect=10),
            # Every open run holds a connection, and a cancel must not queue behind them.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._http.aclose()

    def run(
        self, message: str | None = None, *, idempotency_key: str | None = None, **fields: Any
    ) -> AsyncGenerator[PublicEvent, None]:
        """Start a run and yield its events. `fields` are the rest of the run request."""
        body = present(message=message, **fields)
        headers = {"idempotency-key": idempotency_key or uuid.uuid4().hex}
        return self._follow(self._http.build_request("POST", "v1/runs", json=body, headers=headers))

    def events(self, run: str, *, after: int = 0) -> AsyncGenerator[PublicEvent, None]:
        """Yield the events of an existing run whose `seq` is above `after`."""
        return self._follow(self._resume(run, after), after)

    async def cancel(self, run: str) -> None:
        await self._call("POST", f"{_path('runs', run)}/cancel")

    async def resolve(
        self,
        run: str,
        call: str,
        *,
        approved: bool | None = None,
        reason: str | None = None,
        content: str | None = None,
    ) -> None:
        """Answer a `ToolRequest`: `approved` (a denial may give a `reason`), or `content`."""
        body = present(call=call, approved=approved, reason=reason, content=content)
        await self._call("POST", f"{_path('runs', run)}/resolve", body)

    async def state(self, run: str) -> dict[str, Any]:
        return await self._get(_path("runs", run))

    async def approvals(self, **query: Unpack[ListQuery]) -> dict[str, Any]:
        """A page of a list: `data`, newest first, and the `next` to pass as `after`."""
        return await self._get("v1/approvals", **query)

    async def runs(self, **query: Unpack[ListQuery]) -> dict[str, Any]:
        return await self._get("v1/runs", **query)

    async def conversations(self, **query: Unpack[ListQuery]) -> dict[str, Any]:
        return await self._get("v1/conversations", **query)

    async def conversation(self, name: str, *, user: str | None = None) -> dict[str, Any]:
        return await self._get(_path("conversations", name), user=user)

    async def delete_conversation(self, name: str, *, user: str | None = None) -> None:
        await self._call("DELETE", _path("conversations", name), user=user)

    async def delete_run(self, run: str) -> None:
        await self._call("DELETE", _path("runs", run))

    async def delete_user(self, user: str) -> None:
        """Erase all that is stored for one of this key's end users."""
        await self._call("DELETE", _path("users", user))

    async def _get(self, path: str, **query: Any) -> dict[str, Any]:
        return dict((await self._call("GET", path, **query)).json())

    async def _follow(
        self, request: httpx.Request, after: int = 0
    ) -> AsyncGenerator[PublicEvent, None]:
        run = None
        failures = 0
        while True:
            try:
                async with aclosing(await self._http.send(request, stream=True)) as response:
                    await self._check(response)
                    if response.status_code == 204:  # the cursor is already past `done`
                        return
                    parser, steady_at = SseParser(_EVENT_LIMIT), monotonic() + _STEADY
                    async for chunk in response.aiter_bytes():
                        if monotonic() > steady_at:
                            failures = 0
                        for data in parser.feed(chunk):
                            event: PublicEvent = _decode(data)
                            run, failures, after = event.run, 0, event.seq
                            yield event
                            if isinstance(event, Done):
                                return
                problem: GatewayError = Unreachable(self._url, "the stream ended before the run")
            except httpx.TransportError as error:
                problem = self._unreachable(error)
                if isinstance(error, httpx.ConnectError) and not (run or failures):
                    raise problem from error
            except GatewayError as error:
                # The gateway's own 5xx is final for a new run, but passes for one being resumed.
                passing = request.method == "GET" and error.failure.status >= 500
                is_away = isinstance(error, Unreachable) or error.failure.code == "shutting_down"
                if not (passing or is_away):
                    raise
                problem = error
            if failures >= self._retries:
                raise problem
            await asyncio.sleep(min(0.1 * 2**failures, _LONGEST_PAUSE) * random.uniform(0.5, 1))
            failures += 1
            if run:
                request = self._resume(run, after)

    def _resume(self, run: str, after: int) -> httpx.Request:
        return self._http.build_request("GET", f"{_path('runs', run)}/events?after={after}")

    async def _call(
        self, method: str, path: str, body: object = None, **query: Any
    ) -> httpx.Response:
        try:
            response = await self._http.request(method, path, json=body, params=present(**query))
        except httpx.TransportError as error:
            raise self._unreachable(error) from error
        await self._check(response)
        return response

    async def _check(self, response: httpx.Response) -> None:
        if response.is_success:
            return
        status = response.status_code
        try:
            error = msgspec.json.decode(await response.aread(), type=_ErrorBody).error
        except msgspec.DecodeError:
            if status >= 500:  # a proxy that has lost the gateway
                raise Unreachable(self._url, f"HTTP {status}") from None
            error = _Error("http_error", f"{response.url} answered HTTP {status}.")
        retry_after = response.headers.get("retry-after")
        raise GatewayError(
            status, error.code, error.message, param=error.param, retry_after=retry_after
        )

    def _unreachable(self, error: httpx.TransportError) -> Unreachable:
        return Unreachable(self._url, str(error) or type(error).__name__)


class _Error(msgspec.Struct):
    code: str
    message: str
    param: str | None = None


class _ErrorBody(msgspec.Struct):
    error: _Error


def _path(kind: str, name: str) -> str:
    return f"v1/{kind}/{quote(name, safe='')}"
