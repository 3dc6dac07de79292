"""All that a door can do with runs. It means the same on every door and every node."""

import asyncio
import time
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from gateway.callers import Caller
from gateway.commands import Resolution, RunRequest, Sender
from gateway.engine.progress import Progress
from gateway.engine.round import next_request
from gateway.engine.spending import estimated_input
from gateway.errors import BadRequest, GatewayError, NotFound, StoreError
from gateway.events import Done, ToolRequest
from gateway.messages import Json
from gateway.runs.follower import Follower, Poller
from gateway.runs.node import TICK, Node
from gateway.runs.seams import configure
from gateway.runs.services import Services
from gateway.runs.starter import Starter
from gateway.runs.steering import steer
from gateway.runs.subscription import Subscription
from gateway.store import responses, run_lists, run_names, run_record
from gateway.store.base import Set
from gateway.store.event_log import all_events
from gateway.store.plan import Plan
from gateway.store.run_record import Record
from gateway.tools.base import ToolError
from gateway.upstream.counting import upstream_count


class RunState(msgspec.Struct, frozen=True):
    """`seq` is that of the latest event, and `pending` are the requests not yet answered."""

    id: str
    status: run_lists.Status
    model: str
    conversation: str | None
    seq: int
    pending: list[ToolRequest]
    done: Done | None


class Runs:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._store = services.store
        self.node = Node(services)
        self._starter = Starter(services, self.node)
        self.plan = self._starter.plan
        self._poller = Poller(services.store, self.node)

    async def start(self, request: RunRequest, sender: Sender) -> Subscription:
        run = await self._starter.prepare(request, sender)
        if isinstance(run, str):
            if run not in self.node.recorded:
                await Record.load(self._store, run)
            return self._subscription(run, 0)
        subscription = Subscription(run.id, 0, run.journal, self._follower())
        run.journal.publish()
        self.node.begin(run)
        return subscription

    async def count_tokens(self, request: RunRequest, sender: Sender) -> int:
        """How many the first model call of such a run would be sent."""
        services = self._services
        plan, tools = await self.plan(request, sender)
        first = await next_request(configure(services, plan, tools), Progress(round=1))
        if services.hooks.before_model:  # nothing goes to an upstream that these have not seen
            return estimated_input(first)
        counted = await upstream_count(services.router, first, sender.upstream_key)
        return counted or estimated_input(first)

    def complete(self, caller: Caller, id: str, body: Json) -> None:
        """Adds to a stored response the body that its client got."""
        responses.complete(self._services.writer, caller.account, id, body)

    async def subscribe(self, caller: Caller, id: str, after: int) -> Subscription | None:
        """`None` if the run has ended and nothing comes after `after`."""
        if run := self.node.recorded.get(id):
            _check_access(caller, run.plan)
            if after > run.journal.seq:
                raise BadRequest(f"The run has no event {after} yet.", "after")
            if id not in self.node.runs and after == run.journal.seq:
                return None
            if after <= run.journal.published:
                return self._subscription(id, after)
        last = (await self.record(caller, id)).last
        return None if last is not None and after >= last else self._subscription(id, after)

    async def replay(self, caller: Caller, id: str) -> Subscription:
        """From the run's first event."""
        subscription = await self.subscribe(caller, id, 0)
        assert subscription
        return subscription

    def _subscription(self, id: str, after: int) -> Subscription:
        run = self.node.recorded.get(id)
        # A reader from another node may have seen in the store what is still held back here.
        is_live = run and not run.has_left and after <= run.journal.published
        return Subscription(id, after, run.journal if run and is_live else None, self._follower())

    def _follower(self) -> Follower:
        return Follower(self._store, self._poller, self.node)

    async def record(self, caller: Caller, id: str) -> Record:
        record = await Record.load(self._store, id)
        _check_access(caller, record.plan())
        return record

    async def latest(self, caller: Caller, alias: str) -> Record | None:
        run = await run_names.latest_under(self._store, caller.account, alias)
        with suppress(NotFound):
            return await self.record(caller, run) if run else None
        return None

    async def describe(self, caller: Caller, id: str) -> RunState:
        record = await self.record(caller, id)
        plan, done, pending = record.plan(), None, [each.event for each in record.unanswered()]
        if (run := self.node.runs.get(id)) and record.last is None:
            seq = run.journal.published
        else:
            events = await all_events(self._store, id, (record.last or 1) - 1)
            seq = events[-1].seq if events else 0
            done = events[-1] if events and type(events[-1]) is Done else None
        return RunState(
            id=id,
            status="done" if done else "waiting" if pending else "running",
            model=plan.model,
            conversation=plan.request.conversation,
            seq=seq,
            pending=[] if done else pending,
            done=done,
        )

    async def cancel(self, caller: Caller, id: str) -> None:
        """Cancelling a run that has ended does nothing."""
        if (run := self.node.runs.get(id)) and not run.has_left:
            _check_access(caller, run.plan)
            if not run.is_waiting:
                run.stop("cancelled")
                return
        await self.cancel_record(await self.record(caller, id))

    async def abandon(self, id: str) -> None:
        """For a client whose leaving may mean either stop or reload."""
        if run := self.node.runs.get(id):
            run.journal.is_abandoned = not run.journal.subscribers

    async def cancel_record(self, record: Record) -> None:
        await self._command(record, run_record.cancelling(record.run), [*record.requests()])

    async def stop(self, caller: Caller, id: str, patience: float) -> None:
        """Cancel a run, and wait up to so many seconds for its end to be stored."""
        await self.cancel(caller, id)
        deadline = time.monotonic() + patience
        while (await Record.load(self._store, id)).node and time.monotonic() < deadline:
            await asyncio.sleep(TICK / 5)

    async def resolve(self, caller: Caller, id: str, resolution: Resolution) -> None:
        """The call may be named RUN:CALL, as a front end's page has it."""
        resolution = replace(resolution, call=resolution.call.removeprefix(f"{id}:"))
        record, call = await self.record(caller, id), resolution.call
        if not (pending := record.requests().get(call)):
            message = f"The run has no `tool_request` for the call {call!r}."
            raise GatewayError(404, "call_not_found", message, param="call")
        _check_answer(caller, pending.event, resolution)
        if resolution.approved:
            self._check_listed(pending.event.name)
        if resolution.arguments is not None:
            resolution = replace(resolution, arguments=self._edited(pending.event, resolution))

        answers = record.answers()
        if not answers.get(call) and (call in answers or pending.deadline <= time.time()):
            raise GatewayError(409, "request_expired", "The request has expired.")
        if call not in answers and (record.last is not None or record.is_cancelled):
            raise GatewayError(409, "run_ended", "The run has ended.")
        if not await self._command(record, run_record.answering(id, call, resolution), [call]):
            raise GatewayError(409, "already_resolved", "The call has already been resolved.")

    def _check_listed(self, tool: str) -> None:
        """After a restart its source may be late, and the approval would be spent for nothing."""
        if self._services.registry.is_late(tool):
            message = f"The tool {tool} is not available yet. Approve the call again later."
            raise GatewayError(503, "tool_unavailable", message, retry_after="1")

    def _edited(self, request: ToolRequest, resolution: Resolution) -> Json:
        registered = self._services.registry.tools.get(request.name)
        if not (resolution.approved and registered):
            message = "`arguments` go with `approved: true`, for one of the gateway's tools."
            raise BadRequest(message, "arguments")
        text = msgspec.json.encode(resolution.arguments)  # which has all of a long number's digits
        if complaint := registered.schema.complaint(rounded := msgspec.json.decode(text)):
            raise BadRequest(f"Invalid `arguments`: {complaint}", "arguments")
        try:
            return registered.schema.read(text.decode(), rounded)
        except ToolError as error:
            raise BadRequest(str(error), "arguments") from None

    async def steer(self, caller: Caller, id: str, message: str) -> None:
        patience = 3 * self._services.settings.runs.lease  # its node may have to be found dead
        await steer(self._store, self.node, await self.record(caller, id), message, patience)

    async def _command(self, record: Record, command: Set, settled: list[str]) -> bool:
        """Writes to an open run, and sees that it is heeded. False if another did so first.

        `settled` are the calls that then leave the list of approvals.
        """
        id = record.run
        unlisted = run_lists.unlisting_requests(record.plan().caller, id, settled)
        while record.node:
            change = run_record.commanding(id, record.node, command)
            change = replace(change, writes=[*change.writes, *unlisted])
            [failed] = await self._store.commit([change])
            if not failed:
                with suppress(StoreError):  # only sooner than the chores would
                    await self.node.look(id)
            if failed != run_record.held_by(id, record.node):
                return not failed
            record = await Record.load(self._store, id)
        return False


def _check_answer(caller: Caller, request: ToolRequest, answer: Resolution) -> None:
    """An approval takes a verdict. A result takes `content`, or a denial."""
    is_denial = answer.approved is False and answer.content is None
    if request.needs == "approval":
        if not caller.approve:
            raise GatewayError(403, "forbidden", "This caller may not approve or deny calls.")
        if answer.approved is None or answer.content is not None:
            raise BadRequest("This call needs `approved`, and not `content`.", "approved")
    elif not (is_denial or (answer.content is not None and answer.approved is None)):
        raise BadRequest("This call needs `content`, and not `approved`.", "content")


def _check_access(caller: Caller, plan: Plan) -> None:
    if plan.request.drop_in or not caller.owns(plan.caller.account):
        raise NotFound("run", plan.id)
