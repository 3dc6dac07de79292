"""The doors of chat front ends: a request starts a run, or answers the one that is waiting."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from msgspec.structs import replace
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.callers import Caller
from gateway.commands import Resolution, RunRequest, Sender
from gateway.dialects import native
from gateway.dialects.ag_ui import door as ag_ui
from gateway.dialects.ai_sdk import door as ai_sdk
from gateway.dialects.ai_sdk.writer import UiMessageWriter
from gateway.dialects.front_end.turn import Turn
from gateway.dialects.front_end.writer import split_id
from gateway.doors.auth import Gate
from gateway.doors.delivery import RunStream
from gateway.doors.endpoint import SSE, Operation, Visit, sender_of
from gateway.errors import GatewayError
from gateway.messages import Json
from gateway.runs.manager import Runs
from gateway.runs.services import Services
from gateway.runs.subscription import Subscription
from gateway.store.run_record import Record

_WIND_DOWN = 2.0
"""How long a new message waits for the run before it to end, and give back its quota."""


class _Stream(RunStream):
    on_abort: Callable[[], Awaitable[None]] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await super().__call__(scope, receive, send)
        if self.on_abort and not (self._writer.finished or self._subscription.ended):
            with suppress(GatewayError):
                await self.on_abort()


class FrontEndDoors:
    def __init__(self, services: Services, runs: Runs, gate: Gate) -> None:
        self._settings = services.settings
        self._runs = runs
        self._gate = gate

    @Operation("POST /v1/ag-ui", "AG-UI", [dict], {SSE: dict})
    async def _ag_ui(self, visit: Visit) -> ASGIApp:
        stream, run = await self._post(visit, "ag-ui", ag_ui.parse)
        if "idempotency-key" not in visit.headers:  # then it has no way back: leaving means stop
            stream.on_abort = partial(self._runs.cancel, visit.caller, run)
        return stream

    @Operation("POST /v1/ai-sdk", "AI SDK UI message stream", [dict], {SSE: dict})
    async def _ai_sdk(self, visit: Visit) -> ASGIApp:
        return (await self._post(visit, "ai-sdk", ai_sdk.parse))[0]

    @Operation("GET /v1/ai-sdk/{id:path}/stream", "Resume an AI SDK chat", gives={SSE: dict})
    async def _resume(self, visit: Visit) -> ASGIApp:
        record = await self._runs.latest(visit.caller, f"ai-sdk:{visit.id}")
        if not record or record.last is not None:
            return Response(status_code=204)
        writer = UiMessageWriter()
        writer.rejoin(record.answers())
        subscription = await self._runs.replay(visit.caller, record.run)
        return RunStream(subscription, writer, native.error_body, self._settings.runs, resumed=True)

    async def _post(
        self, visit: Visit, door: str, parse: Callable[[Json], Turn]
    ) -> tuple[_Stream, str]:
        body, headers, caller = await visit.json(), visit.headers, visit.caller
        sender = sender_of(self._gate, caller, door, headers, headers.get("idempotency-key"), body)
        turn = parse(body)
        alias = f"{door}:{turn.chat}"
        record = await self._runs.latest(caller, alias)
        answers = _asked_for(turn, record) if record else []
        if record and answers:
            subscription = await self._continue(caller, record, turn, answers)
        # A trusted client's results are also plain history. A verdict never is.
        elif any(answer.content is None or not caller.trusted for answer in turn.answers):
            message = "No run of this chat has asked for that answer. Send a new message."
            raise GatewayError(404, "call_not_found", message)
        else:
            request = turn.request(alias, headers, trusted=caller.trusted)
            subscription = await self._start(request, sender, record)
        settings = self._settings.runs
        stream = _Stream(
            subscription, turn.writer, native.error_body, settings, resumed=bool(answers)
        )
        return stream, subscription.run

    async def _start(
        self, request: RunRequest, sender: Sender, earlier: Record | None
    ) -> Subscription:
        """A chat has one run at a time, so the user's new message ends the one before."""
        if not earlier or earlier.last is not None:
            return await self._runs.start(request, sender)
        if not sender.idempotency_key:
            await self._runs.stop(sender.caller, earlier.run, _WIND_DOWN)
            return await self._runs.start(request, sender)
        subscription = await self._runs.start(request, sender)  # it may be joining that very run
        if subscription.run != earlier.run:
            with _closed_on_error(subscription):
                await self._runs.cancel(sender.caller, earlier.run)
        return subscription

    async def _continue(
        self, caller: Caller, record: Record, turn: Turn, answers: list[Resolution]
    ) -> Subscription:
        """An answer that comes twice or too late changes nothing, and is shown what happened."""
        given = record.answers()
        # First, so that the run is never left with neither a request nor a subscriber.
        subscription = await self._runs.replay(caller, record.run)
        with _closed_on_error(subscription):
            for answer in answers:
                if answer.call not in given:
                    given[answer.call] = answer
                    await self._resolve(caller, record.run, answer)
        turn.writer.rejoin(
            given,
            may_pause=record.last is None and not record.is_cancelled,
            seen=_last_request_beside(answers[-1].call, record),
            settled={call for step in turn.last_steps for call in step.results},
        )
        return subscription

    async def _resolve(self, caller: Caller, run: str, answer: Resolution) -> None:
        try:
            await self._runs.resolve(caller, run, answer)
        except GatewayError as error:
            if error.failure.status != 409:
                raise


def _asked_for(turn: Turn, record: Record) -> list[Resolution]:
    """The turn's answers to this run's requests, each of the kind that was asked for."""
    requests, answers = record.requests(), []
    for answer in turn.answers:
        run, call = split_id(answer.call)
        kind = "approval" if answer.content is None else "result"
        if run == record.run and call in requests and requests[call].event.needs == kind:
            answers.append(replace(answer, call=call))
    return answers


def _last_request_beside(call: str, record: Record) -> int:
    """The requests of one round are numbered in a row, and reach a client together."""
    numbers = {id: pending.event.seq for id, pending in record.requests().items()}
    seq, taken = numbers[call], set(numbers.values())
    while seq + 1 in taken:
        seq += 1
    return seq


@contextmanager
def _closed_on_error(subscription: Subscription) -> Iterator[None]:
    try:
        yield
    except BaseException:
        subscription.close()
        raise
