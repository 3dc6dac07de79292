"""The client's methods with no socket: for the app's own code, its tools and its tests."""

from abc import abstractmethod
from functools import partial

import httpx
from msgspec.json import encode
from msgspec.structs import replace
from starlette.types import Receive, Scope, Send

from gateway.callers import LOCAL, Caller
from gateway.client import Events, Methods, decode_event
from gateway.dialects import native
from gateway.doors.auth import OWN_CALLER, Gate
from gateway.doors.routing import Doors
from gateway.doors.senders import sender_of
from gateway.errors import BadRequest, GatewayError
from gateway.events import Token
from gateway.messages import Json
from gateway.runs.manager import Runs
from gateway.runs.services import Services
from gateway.runs.subscription import Subscription
from gateway.streaming.jsontext import decode_request
from gateway.tools.base import ToolError


class _TooDeep(GatewayError, ToolError):
    """If the tool lets it pass, the model is told."""


class InProcess(Methods[Caller]):
    """With no `caller`, a tool or hook acts for its run's, and other code as a keyless client."""

    services: Services
    manager: Runs
    gate: Gate
    doors: Doors

    @abstractmethod
    async def start(self) -> None: ...

    async def _caller(self, given: Caller | None) -> Caller:
        if not isinstance(given, Caller | None):
            raise TypeError(f"`caller` must be a Caller, not {type(given).__name__}.")
        await self.start()
        parent = self.services.family.get(None)
        return given or (parent.plan.caller if parent else LOCAL)

    async def _send(
        self, method: str, url: httpx.URL, body: object, caller: Caller | None
    ) -> httpx.Response:
        """Commands and lists go through their routes, so that they mean the same."""
        own = {OWN_CALLER: await self._caller(caller)}

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            await self.doors({**scope, **own}, receive, send)

        request = httpx.Request(method, httpx.URL("http://localhost").join(url), json=body)
        response = await httpx.ASGITransport(app).handle_async_request(request)
        await response.aread()
        return response

    async def _start_run(self, body: Json, key: str | None, caller: Caller | None) -> Events:
        caller, services = await self._caller(caller), self.services
        parent, limits = services.family.get(None), services.settings.limits
        if parent and len(parent.above) >= limits.run_depth:
            message = f"Runs may start runs {limits.run_depth} deep (limits.run_depth)."
            raise _TooDeep(400, "too_deep", message)
        body = decode_request(encode(body), limits.json_values)  # as the doors get it, and a copy
        sender = sender_of(self.gate, caller, "python", {}, key, body)
        request = native.run_request(body)
        if parent:
            owner, read_only = parent.plan.owner, services.read_only.get(False)
            user = owner.account if owner.parent else None
            request = replace(
                request, parent=parent.plan.id, parents_user=user, read_only=read_only
            )
        subscription = await self.manager.start(request, sender)
        child = self.manager.node.runs.get(subscription.run) if parent else None
        if parent and child:
            parent.adopt(child.family, partial(child.stop, "cancelled"))
        try:
            if failure := await subscription.early_failure(services.settings.runs.heartbeat):
                raise GatewayError.of(failure)
            async for event in _events_of(subscription):
                yield event
        finally:
            subscription.close()
            if child and child.is_going and request.needs_parent:  # its tool is gone, or timed out
                child.stop("cancelled")

    async def _follow_run(self, run: str, after: int, caller: Caller | None) -> Events:
        caller = await self._caller(caller)
        if after < 0:
            raise BadRequest("`after` must be an event's seq.", "after")
        if subscription := await self.manager.subscribe(caller, run, after):
            try:
                async for event in _events_of(subscription):
                    yield event
            finally:
                subscription.close()


async def _events_of(subscription: Subscription) -> Events:
    """An event that holds arguments is copied, so that changing it changes nothing that runs."""
    subscription.introduce()
    while not subscription.ended:
        for event in await subscription.next(3600):
            yield event if type(event) is Token else decode_event(encode(event))
