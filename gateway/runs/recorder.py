"""The engine's sink: events go to the journal and the trace, and checkpoints to the store."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from gateway.engine.progress import Progress
from gateway.errors import GatewayError
from gateway.events import E, ToolResult, ToolStart
from gateway.runs.journal import Journal
from gateway.runs.trace import Trace
from gateway.store.attempts import Attempt
from gateway.store.base import Write
from gateway.store.run_record import progressing
from gateway.store.writer import GuardFailed, StoreWriter


class Recorder:
    __slots__ = ("_attempt", "_starts", "_writer", "add", "journal", "progress", "publish", "trace")

    def __init__(
        self,
        writer: StoreWriter,
        journal: Journal,
        progress: Progress,
        trace: Trace,
        attempt: Attempt | None,
    ) -> None:
        self._writer = writer
        self._starts: dict[str, int] = {}
        self.journal = journal
        self.progress = progress
        self.trace = trace
        self._attempt = attempt
        self.add, self.publish = journal.add, journal.publish

    def emit(self, kind: Callable[..., E], *fields: Any) -> E:
        if kind is ToolResult:
            self._hold_result(fields[0])
        event = self.journal.add_timed(kind, *fields)
        self.publish(sum(len(field) for field in fields if isinstance(field, str)))
        if isinstance(event, ToolStart):
            self._starts[event.call] = event.seq
            self.trace.tool_started(event.call, event.name)
        elif isinstance(event, ToolResult):
            self.trace.tool_ended(event)
        return event

    def _hold_result(self, call: str) -> None:
        """If a call's start may be stored, its result is shown only once that is stored too.

        Otherwise recovery from a crash would give the call a second result.
        """
        journal, start = self.journal, self._starts.pop(call, math.inf)
        if not journal.unsaved or start > journal.unsaved.offered:
            return
        gate = journal.hold()

        def release(saving: asyncio.Future[None]) -> None:
            if isinstance(saving.exception(), GuardFailed):
                journal.disown()
            journal.release(gate)

        self._writer.save(journal.unsaved).add_done_callback(release)

    def checkpoint(self) -> None:
        if unsaved := self.journal.unsaved:
            unsaved.writes.append(progressing(self.journal.run, self.progress))

    async def barrier(self, writes: Sequence[Write] = ()) -> None:
        """Returns once all so far is on disk. A run that is not recorded only proves the store."""
        if unsaved := self.journal.unsaved:
            unsaved.writes += writes
            await self._writer.save(unsaved, sync=True)
        elif self._attempt and not self.progress.had_side_effect:
            try:
                await self._writer.try_once(self._attempt.acting())
            except GuardFailed:
                message = "A retry of the same request has taken its place."
                raise GatewayError(409, "overtaken", message) from None
        else:
            await self._writer.prove()

    @asynccontextmanager
    async def stored_first(self) -> AsyncIterator[list[Write]]:
        """A barrier, with the writes put in its list, that holds back the events added within."""
        gate = self.journal.hold()
        writes: list[Write] = []
        try:
            yield writes
            await self.barrier(writes)
        except GuardFailed:
            self.journal.disown()
            raise
        finally:
            self.journal.release(gate)
