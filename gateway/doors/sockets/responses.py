"""`/v1/responses` as a WebSocket. Each response is a run.

A lane is the responses with one `stream_id`: they go in turn, and different lanes at the same time.
Steering ends a response early, and its input starts a successor.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from starlette.types import Receive

from gateway.commands import RunRequest, Sender
from gateway.dialects import responses
from gateway.dialects.failures import openai_error
from gateway.dialects.responses import socket
from gateway.dialects.responses.items import response_id
from gateway.dialects.responses.socket import Create, Steer
from gateway.dialects.responses.writer import ResponseWriter
from gateway.doors.senders import sender_of
from gateway.doors.sockets.base import Socket, too_many
from gateway.doors.sockets.held_responses import HeldResponses, Past
from gateway.errors import BadRequest, Failure, GatewayError
from gateway.events import Done, Event, Start
from gateway.messages import Json
from gateway.runs.run import Run
from gateway.streaming.jsontext import checked

_MOST_STEERS = 100


class _Response(NamedTuple):
    run: Run
    writer: ResponseWriter
    lane: str | None


class ResponsesSocket(Socket):
    error_body = staticmethod(openai_error)
    echoed = ("stream_id",)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._held = HeldResponses(self.sockets.memory)
        self._lanes: dict[str | None, asyncio.Task[None]] = {}
        self._going: dict[str, _Response] = {}
        self._ended: deque[str] = deque(maxlen=100)
        self._steers: list[Steer] = []
        self._waiting_bytes = 0

    async def serve(self, receive: Receive) -> None:
        try:
            await super().serve(receive)
        finally:
            self._held.clear()

    def refusal(self, failure: Failure, about: Json) -> Json:
        return socket.error_event(failure) | about

    async def obey(self, command: Json, size: int) -> None:
        match command.get("type"):
            case "response.create":
                self._enqueue(checked(command, Create).stream_id, command, size)
            case "response.steer":
                await self._steer(command)
            case _:
                raise BadRequest("`type` must be response.create or response.steer.", "type")

    def _enqueue(self, lane: str | None, command: Json, size: int) -> None:
        self.check_room()
        if before := self._lanes.get(lane):
            waiting = msgspec.json.encode(command)  # decoded, it could be twenty times the size
            if self._waiting_bytes + len(waiting) > self.limits.body_bytes:
                raise too_many("Too much is waiting on this socket (limits.body_bytes).")
            self._waiting_bytes += len(waiting)
            task = self._lanes[lane] = self.spawn(self._create_after(before, waiting))
        else:
            task = self._lanes[lane] = self.spawn(self._create(command, size))
        task.add_done_callback(lambda _: self._lanes.get(lane) is task and self._lanes.pop(lane))

    async def _create_after(self, before: asyncio.Task[None], command: bytes) -> None:
        await asyncio.wait([before])
        self._waiting_bytes -= len(command)
        await self._create(msgspec.json.decode(command), len(command))

    async def _create(self, command: Json, size: int) -> None:
        """One response, and the successors that steering gives it."""
        create, is_successor = checked(command, Create), False
        own = ("type", "stream_id", "generate", "input")
        settings = {name: value for name, value in command.items() if name not in own}
        while True:
            steers = self._take_steers(create.previous_response_id)
            try:
                steered = await self._respond(create, settings, steers, size)
            except GatewayError as error:
                failure = error.handled()
                lane = {"stream_id": create.stream_id} if create.stream_id else {}
                for steer in steers:
                    event = steer.failed("successor_creation_failed", failure.message)
                    await self.write(event | lane)
                if not is_successor:
                    await self.write(self.refusal(failure, lane))
                return
            if not steered:
                return
            create, is_successor = Create(create.stream_id, previous_response_id=steered), True

    async def _respond(
        self, create: Create, settings: Json, steers: list[Steer], size: int
    ) -> str | None:
        """Raises only before `response.created`. Returns the response's id if it is to go on."""
        previous, lane = create.previous_response_id, create.stream_id
        past = self._held.find(previous) if previous else None
        items = (past.items if past else []) + socket.steered(create.input, steers)
        # A request that only prepares may leave all its input to the next one.
        given = items or ("…" if create.only_prepares else [])
        body = settings | {"previous_response_id": previous, "input": given, "stream": True}
        request, writer = responses.DOOR.parse(body, self.headers)
        assert isinstance(writer, ResponseWriter)
        sender = sender_of(self.gate, self.caller, "responses-websocket", self.headers, None, body)
        # What the handshake said of an SDK's retries holds for none of its requests.
        sender = replace(sender, attempt=None, size=size, earlier=past.history if past else [])
        request = replace(request, previous=past.stored) if past else request
        if not create.only_prepares:
            return await self._generate(request, sender, writer, lane)

        plan, _ = await self.runs.plan(request, sender)
        self._held.add(lane, response_id(plan.id), Past(request.previous, sender.earlier, items))
        events: list[Event] = [
            Start(plan.id, 1, plan.model),
            Done(plan.id, 2, "stop", "", None, None),
        ]
        await self.send(socket.texts_of(writer.write(events), socket.ending_for(lane)))
        return None

    async def _generate(
        self, request: RunRequest, sender: Sender, writer: ResponseWriter, lane: str | None
    ) -> str | None:
        subscription = await self.runs.start(request, sender)
        run, id = self.runs.node.runs[subscription.run], response_id(subscription.run)
        response, ending = _Response(run, writer, lane), socket.ending_for(lane)
        if request.keep:
            writer.on_whole = partial(self.runs.complete, sender.caller, run.id)

        def encode(events: Sequence[Event]) -> list[bytes]:
            if run.engine.winds_up and type(done := events[-1]) is Done and done.reason == "stop":
                is_unanswered = any(last.role == "tool" for last in run.progress.messages[-1:])
                writer.was_steered = is_unanswered and not run.progress.handed_over
            return socket.texts_of(writer.write(events), ending)

        with closing(subscription):
            if failure := await subscription.early_failure(self.sockets.settings.runs.heartbeat):
                raise GatewayError.of(failure)
            self._going[id] = response
            try:
                await self.relay(subscription, encode)
            finally:
                del self._going[id]
                self._ended.append(id)
        return await self._conclude(id, response)

    async def _conclude(self, id: str, response: _Response) -> str | None:
        run, whole = response.run, response.writer.whole()
        if whole["status"] == "failed":
            for steer in self._take_steers(id):
                await self._tell(response, steer.failed("response_not_active", "It has failed."))
            return None
        if not run.plan.request.keep:
            history = run.plan.history + run.progress.messages
            self._held.add(response.lane, id, Past(history=history))
        steers = [steer for steer in self._steers if steer.response == id]
        if not run.progress.handed_over:
            return id if steers else None
        for steer in steers:
            await self._tell(response, steer.pending(whole["output"]))
        return None

    async def _steer(self, command: Json) -> None:
        given = {name: command.get(name) for name in ("previous_response_id", "input")}
        try:
            steer = Steer.of(command)
        except GatewayError as error:
            message = error.handled().message
            return await self.write(socket.steer_failed(given, "invalid_input", message))
        if not (response := self._going.get(steer.response)):
            code = "already_completed" if steer.response in self._ended else "not_found"
            message = "No such response is in progress on this socket."
            return await self.write(socket.steer_failed(given, f"response_{code}", message))
        steers = [*self._steers, steer]
        if len(steers) > _MOST_STEERS or len(msgspec.json.encode(steers)) > self.limits.body_bytes:
            message = "Too much steering is waiting on this socket."
            event = socket.steer_failed(given, "too_many_pending_steers", message)
            return await self._tell(response, event)
        self._steers = steers
        response.run.engine.winds_up = True
        return await self._tell(response, steer.event("accepted"))

    def _take_steers(self, response: str | None) -> list[Steer]:
        taken = [steer for steer in self._steers if steer.response == response]
        self._steers = [steer for steer in self._steers if steer.response != response]
        return taken

    async def _tell(self, response: _Response, event: Json) -> None:
        """In the response's own lane and sequence."""
        response.writer.send(event)
        await self.send(
            socket.texts_of(response.writer.write(()), socket.ending_for(response.lane))
        )
