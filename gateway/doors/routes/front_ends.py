"""The doors of chat front ends: a request starts a run, or answers the one that is waiting."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from msgspec.structs import replace
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.callers import Caller
from gateway.commands import Resolution, Sender
from gateway.dialects import native
from gateway.dialects.ag_ui import door as ag_ui
from gateway.dialects.ai_sdk import door as ai_sdk
from gateway.dialects.ai_sdk.writer import UiMessageWriter
from gateway.dialects.base import Writer
from gateway.dialects.front_end.turn import Turn
from gateway.dialects.front_end.writer import split_id
from gateway.doors.delivery import RunStream
from gateway.doors.endpoint import SSE, Operation, Visit
from gateway.doors.routes.base import Routes
from gateway.doors.senders import sender_of
from gateway.errors import GatewayError, NotFound
from gateway.events import ToolResult, ToolStart
from gateway.messages import Json
from gateway.runs.subscription import Subscription
from gateway.store import run_names
from gateway.store.event_log import all_events
from gateway.store.run_record import Record

_WIND_DOWN = 2.0
"""How long a new message waits for the run before it to end, and give back its quota."""
_RUNS_LOOKED_UP = 10
"""How many of a chat's latest runs are searched for results that its client missed."""


class _Stream(RunStream):
    """Calls `on_done` once the client has the run's end, or `on_abort` if the client left.

    A stream that ends at a pause for the user's answer calls neither.
    """

    on_done: Callable[[], Awaitable[object]] | None = None
    on_abort: Callable[[], Awaitable[object]] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await super().__call__(scope, receive, send)
        with suppress(GatewayError):
            if self._subscription.ended:
                if self.on_done:
                    await self.on_done()
            elif self.on_abort and not self._writer.finished:
                await self.on_abort()


class FrontEndRoutes(Routes):
    @Operation("POST /v1/ag-ui", "AG-UI", [dict], {SSE: dict})
    async def _ag_ui(self, visit: Visit) -> ASGIApp:
        stream, run = await self._post(visit, "ag-ui", ag_ui.parse)
        if "idempotency-key" not in visit.headers:  # then it has no way back: leaving means stop
            stream.on_abort = partial(self._runs.cancel, visit.caller, run)
        return stream

    @Operation("POST /v1/ai-sdk", "AI SDK UI message stream", [dict], {SSE: dict})
    async def _ai_sdk(self, visit: Visit) -> ASGIApp:
        stream, run = await self._post(visit, "ai-sdk", ai_sdk.parse)
        stream.on_abort = partial(self._runs.abandon, run)
        return stream

    @Operation("GET /v1/ai-sdk/{id:path}/stream", "Resume an AI SDK chat", gives={SSE: dict})
    async def _resume(self, visit: Visit) -> ASGIApp:
        """A run that went on without its page, as after a supervisor's verdict, is shown once."""
        caller, alias = visit.caller, f"ai-sdk:{visit.id}"
        record = await self._runs.latest(caller, alias)
        if not record or (record.last is not None and not record.requests()):
            return Response(status_code=204)
        if await run_names.was_shown(self._store, caller.account, alias, record.run):
            return Response(status_code=204)
        writer = UiMessageWriter()
        writer.rejoin(record.answers(), may_pause=record.last is None)
        stream = self._rejoined(caller, alias, await self._runs.replay(caller, record.run), writer)
        stream.on_abort = partial(self._runs.abandon, record.run)
        return stream

    def _rejoined(
        self, caller: Caller, alias: str, subscription: Subscription, writer: Writer
    ) -> _Stream:
        stream = _Stream(subscription, writer, native.error_body, self._settings.runs, resumed=True)
        shown = run_names.showing(caller.account, alias, subscription.run)
        stream.on_done = partial(self._store.commit, [shown])
        return stream

    async def _post(
        self, visit: Visit, door: str, parse: Callable[[Json], Turn]
    ) -> tuple[_Stream, str]:
        body = await visit.json("arguments", "editedArgs")
        headers, caller = visit.headers, visit.caller
        key = headers.get("idempotency-key")
        sender = sender_of(self._gate, caller, door, headers, key, body, visit.size)
        turn = parse(body)
        alias = f"{door}:{turn.chat}"
        record = await self._runs.latest(caller, alias)
        answers = _asked_for(turn, record) if record else []
        calls = [answer.call for answer in answers] or _waited_for(turn, record)
        if record and calls:
            subscription = await self._continue(caller, record, turn, answers, calls[-1])
            return self._rejoined(caller, alias, subscription, turn.writer), record.run
        # Results that no run awaits are plain history, from a trusted client. Verdicts never are.
        if any(answer.content is None or not caller.trusted for answer in turn.answers):
            message = "No run of this chat has asked for that answer. Send a new message."
            raise GatewayError(404, "call_not_found", message)
        subscription = await self._start(turn, alias, headers, sender, record)
        stream = _Stream(subscription, turn.writer, native.error_body, self._settings.runs)
        return stream, subscription.run

    async def _start(
        self,
        turn: Turn,
        alias: str,
        headers: dict[str, str],
        sender: Sender,
        earlier: Record | None,
    ) -> Subscription:
        """A chat has one run at a time, so the user's new message ends the one before."""
        caller, going = sender.caller, earlier.run if earlier and earlier.node else None
        request = turn.request(alias, headers, trusted=caller.trusted)
        if going and not sender.idempotency_key:
            await self._runs.stop(caller, going, _WIND_DOWN)
        if caller.trusted and await self._add_missed_results(caller, turn):
            request = turn.request(alias, headers, trusted=True)
        subscription = await self._runs.start(request, sender)  # it may be joining that very run
        if going and sender.idempotency_key and subscription.run != going:
            with _closed_on_error(subscription):
                await self._runs.cancel(caller, going)
        return subscription

    async def _add_missed_results(self, caller: Caller, turn: Turn) -> bool:
        """A call may have run unseen. Told that it had not, the model would make it again."""
        missed = turn.open_calls()
        for run in [*{split_id(id)[0]: None for id in missed}][-_RUNS_LOOKED_UP:]:
            with suppress(NotFound):
                await self._runs.record(caller, run)
                events = await all_events(self._store, run)
                started = {event.call for event in events if type(event) is ToolStart}
                for result in (event for event in events if type(event) is ToolResult):
                    step = missed.get(id := f"{run}:{result.call}")
                    if step and (result.call in started or result.denied):
                        step.results[id] = result.content, result.is_error
        return bool(missed)

    async def _continue(
        self, caller: Caller, record: Record, turn: Turn, answers: list[Resolution], call: str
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
            seen=_last_request_beside(call, record),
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


def _waited_for(turn: Turn, record: Record | None) -> list[str]:
    """A chat that is sent again as it was paused asks only what has become of the run."""
    if not record or any(answer.content is None for answer in turn.answers):
        return []
    ids = (
        split_id(id) for s in turn.last_steps[-1:] for id, _, _ in s.calls if id not in s.results
    )
    return [call for run, call in ids if run == record.run and call in record.requests()]


def _last_request_beside(call: str, record: Record) -> int:
    """The `seq` of the last request of that call's round. A round's are numbered in a row."""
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
