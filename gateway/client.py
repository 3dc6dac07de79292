"""The Python client: a run's typed events, with no gap or repeat however often the line drops."""

import asyncio
import random
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from time import monotonic
from typing import Any, Generic, Never, Self, TypedDict, TypeVar, Unpack
from urllib.parse import quote, urlsplit

import httpx
import msgspec

from gateway.config.headers import check_key
from gateway.errors import GatewayError
from gateway.events import Done, PublicEvent
from gateway.messages import Json, present
from gateway.streaming.sse import SseParser

_EVENT_LIMIT = 64 * 1024 * 1024
_LONGEST_PAUSE = 5.0
_STEADY = 1.0
"""A connection still heard from after this many seconds has worked, even with no event."""

C = TypeVar("C")
Events = AsyncGenerator[PublicEvent, None]
decode_event: Callable[[bytes], PublicEvent] = msgspec.json.Decoder(PublicEvent).decode


class Unreachable(GatewayError):
    """The gateway gave no answer. A run that had begun may still be going."""

    def __init__(self, url: str, cause: object) -> None:
        super().__init__(503, "unreachable", f"Cannot reach the gateway at {url}: {cause}")


class ListQuery(TypedDict, total=False):
    """With `user`, a key gets the list of one of its end users."""

    limit: int | None
    after: str | None
    user: str | None


class Methods(ABC, Generic[C]):
    """What a `Client` does over HTTP, and a `Gateway` with no socket, for the `caller` it names.

    Refusals are raised as `GatewayError`. A run that fails later ends in a `Done` that says so.
    """

    def run(
        self,
        message: str | None = None,
        *,
        idempotency_key: str | None = None,
        caller: C | None = None,
        **fields: Any,
    ) -> Events:
        """Start a run and yield its events. `fields` are the rest of the run request."""
        return self._start_run(present(message=message, **fields), idempotency_key, caller)

    def events(self, run: str, *, after: int = 0, caller: C | None = None) -> Events:
        """Yield the events of an existing run whose `seq` is above `after`."""
        return self._follow_run(run, after, caller)

    async def cancel(self, run: str, *, caller: C | None = None) -> None:
        await self._call("POST", f"{_path('runs', run)}/cancel", caller)

    async def resolve(
        self,
        run: str,
        call: str,
        *,
        approved: bool | None = None,
        arguments: Json | None = None,
        reason: str | None = None,
        content: str | None = None,
        is_error: bool | None = None,
        caller: C | None = None,
    ) -> None:
        """Answer a `ToolRequest` with `approved`, or with `content`.

        An approval may give other `arguments`, and a denial a `reason`. `is_error` marks `content`
        as a failure.
        """
        answer = present(approved=approved, arguments=arguments, reason=reason)
        answer |= present(content=content, is_error=is_error)
        await self._call("POST", f"{_path('runs', run)}/resolve", caller, {"call": call} | answer)

    async def steer(self, run: str, message: str, *, caller: C | None = None) -> None:
        """Add a message to a run that is going. Raises `run_ended` if it comes too late."""
        await self._call("POST", f"{_path('runs', run)}/steer", caller, {"message": message})

    async def state(self, run: str, *, caller: C | None = None) -> Json:
        return await self._call("GET", _path("runs", run), caller)

    async def approvals(self, *, caller: C | None = None, **query: Unpack[ListQuery]) -> Json:
        """A page of a list: `data`, newest first, and the `next` to pass as `after`."""
        return await self._call("GET", "v1/approvals", caller, **query)

    async def runs(self, *, caller: C | None = None, **query: Unpack[ListQuery]) -> Json:
        return await self._call("GET", "v1/runs", caller, **query)

    async def conversations(self, *, caller: C | None = None, **query: Unpack[ListQuery]) -> Json:
        return await self._call("GET", "v1/conversations", caller, **query)

    async def conversation(
        self, name: str, *, user: str | None = None, caller: C | None = None
    ) -> Json:
        return await self._call("GET", _path("conversations", name), caller, user=user)

    async def delete_conversation(
        self, name: str, *, user: str | None = None, caller: C | None = None
    ) -> None:
        await self._call("DELETE", _path("conversations", name), caller, user=user)

    async def delete_run(self, run: str, *, caller: C | None = None) -> None:
        await self._call("DELETE", _path("runs", run), caller)

    async def delete_user(self, user: str, *, caller: C | None = None) -> None:
        """Erase all that is stored for one of this key's end users."""
        await self._call("DELETE", _path("users", user), caller)

    async def _call(
        self, method: str, path: str, caller: C | None, body: object = None, **query: Any
    ) -> Json:
        response = await self._send(method, httpx.URL(path, params=present(**query)), body, caller)
        await _check(response)
        return dict(response.json()) if response.content else {}

    @abstractmethod
    async def _send(
        self, method: str, url: httpx.URL, body: object, caller: C | None
    ) -> httpx.Response: ...

    @abstractmethod
    def _start_run(self, body: Json, key: str | None, caller: C | None) -> Events: ...

    @abstractmethod
    def _follow_run(self, run: str, after: int, caller: C | None) -> Events: ...


class Client(Methods[Never]):
    """Its key says who the caller is.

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

    async def _send(
        self, method: str, url: httpx.URL, body: object, caller: None
    ) -> httpx.Response:
        _check_no_caller(caller)
        try:
            return await self._http.request(method, url, json=body)
        except httpx.TransportError as error:
            raise self._unreachable(error) from error

    def _start_run(self, body: Json, key: str | None, caller: None) -> Events:
        _check_no_caller(caller)
        headers = {"idempotency-key": key or uuid.uuid4().hex}
        return self._follow(self._http.build_request("POST", "v1/runs", json=body, headers=headers))

    def _follow_run(self, run: str, after: int, caller: None) -> Events:
        _check_no_caller(caller)
        return self._follow(self._resume(run, after), after)

    async def _follow(self, request: httpx.Request, after: int = 0) -> Events:
        run = None
        failures = 0
        while True:
            try:
                async with aclosing(await self._http.send(request, stream=True)) as response:
                    await _check(response)
                    if response.status_code == 204:  # the cursor is already past `done`
                        return
                    parser, steady_at = SseParser(_EVENT_LIMIT), monotonic() + _STEADY
                    async for chunk in response.aiter_bytes():
                        if monotonic() > steady_at:
                            failures = 0
                        for data in parser.feed(chunk):
                            event = decode_event(data)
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

    def _unreachable(self, error: httpx.TransportError) -> Unreachable:
        return Unreachable(self._url, str(error) or type(error).__name__)


def _check_no_caller(caller: object) -> None:
    if caller is not None:
        raise TypeError("A Client acts for the holder of its `api_key`, and takes no `caller`.")


async def _check(response: httpx.Response) -> None:
    if response.is_success:
        return
    status = response.status_code
    try:
        error = msgspec.json.decode(await response.aread(), type=_ErrorBody).error
    except msgspec.DecodeError:
        if status >= 500:  # a proxy that has lost the gateway
            raise Unreachable(str(response.url.join("/")), f"HTTP {status}") from None
        error = _Error("http_error", f"{response.url} answered HTTP {status}.")
    retry_after = response.headers.get("retry-after")
    raise GatewayError(
        status, error.code, error.message, param=error.param, retry_after=retry_after
    )


class _Error(msgspec.Struct):
    code: str
    message: str
    param: str | None = None


class _ErrorBody(msgspec.Struct):
    error: _Error


def _path(kind: str, name: str) -> str:
    return f"v1/{kind}/{quote(name, safe='')}"
