"""Calls that wait on the client: for its approval, or for a result."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import msgspec

from gateway.commands import Resolution
from gateway.events import Needs, ToolRequest
from gateway.messages import Json
from gateway.store import run_changes
from gateway.store.base import Change, Equals, Set
from gateway.store.run_record import EXPIRED, Pending, Record
from gateway.store.writer import Refused

if TYPE_CHECKING:
    from gateway.runs.run import Run


class Requests:
    """The store decides which answer counts, so that it is the same one on every node."""

    def __init__(self, run: "Run") -> None:
        self._run = run
        self._open: dict[str, tuple[float, asyncio.Future[Resolution | None]]] = {}

    @property
    def is_waiting(self) -> bool:
        return any(not answer.done() for _, answer in self._open.values())

    def was_sent(self, call: str) -> bool:
        return call in self._open

    def expect(self, call: str, deadline: float | None = None) -> None:
        deadline = deadline or time.time() + self._run.services.settings.runs.request_timeout
        self._open[call] = deadline, asyncio.get_running_loop().create_future()

    async def send(self, calls: Sequence[tuple[str, str, Json, Needs]]) -> None:
        """Stores all that is needed to go on after a restart, and then tells the client."""
        run = self._run
        key = f"run:{run.id}"
        async with run.stored_first() as writes:
            writes.append(Set(key, "plan", msgspec.json.encode(run.plan)))
            for call in calls:
                event = run.journal.add(ToolRequest, *call)
                assert isinstance(event, ToolRequest)
                pending = Pending(event, self._open[event.call][0])
                writes.append(Set(key, f"request:{event.call}", msgspec.json.encode(pending)))

    def take(self, answers: Mapping[str, Resolution | None]) -> None:
        for call, resolution in answers.items():
            if call in self._open and not (answer := self._open[call][1]).done():
                answer.set_result(resolution)
        self._run.mind_subscribers()

    async def answer(self, call: str) -> Resolution | None:
        """`None` if the request expired."""
        deadline, answer = self._open[call]
        if not answer.done():
            await asyncio.wait([answer], timeout=deadline - time.time())
        if not answer.done():
            run, store, field = self._run, self._run.services.store, f"answer:{call}"
            key, held = f"run:{run.id}", run_changes.held_by(run.id, run.services.node)
            expiry = Change([Set(key, field, EXPIRED)], [held, Equals(key, field, None)])
            if await store.commit([expiry]) == [held]:
                raise Refused(held)
            self.take((await Record.load(store, run.id)).answers())
        return answer.result()
