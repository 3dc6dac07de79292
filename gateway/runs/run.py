"""One run's life: it starts, may be told to stop, and ends with exactly one `done`."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from msgspec import UNSET
from msgspec.structs import replace

from gateway.commands import Sender
from gateway.engine.progress import Progress
from gateway.errors import Failure, GatewayError, Refuse, StoreError
from gateway.events import Done, Reason
from gateway.runs import states
from gateway.runs.family import Family
from gateway.runs.hooks.calling import context_of
from gateway.runs.journal import Journal
from gateway.runs.recorder import Recorder
from gateway.runs.requests import Requests
from gateway.runs.seams import engine_for
from gateway.runs.services import Services
from gateway.store import run_changes, run_record
from gateway.store.base import Write
from gateway.store.plan import Plan
from gateway.store.writer import GuardFailed, Unsaved
from gateway.tools.toolset import Toolset

log = logging.getLogger("gateway")

_INTERRUPTED = Failure("interrupted", "The gateway stopped before the run had finished.", 503)
_INTERNAL = Failure("internal_error", "The gateway failed unexpectedly; see its log.", 500)


class Run:
    """A run with `unsaved` is recorded in the store; one without exists only for its client."""

    def __init__(
        self,
        services: Services,
        plan: Plan,
        sender: Sender,
        tools: Toolset,
        unsaved: Unsaved | None,
        progress: Progress | None = None,
    ) -> None:
        self.id = plan.id
        self.plan = plan
        self.size = sender.size
        self.state: states.State = "new"
        self.progress = progress or Progress()
        self.journal = Journal(plan.id, unsaved)
        self.journal.waits_for_readers = not plan.request.detach
        trace = services.observe(plan, sender)
        self.recorder = Recorder(services.writer, self.journal, self.progress, trace, plan.attempt)
        self.requests = Requests(services, plan, self.recorder)
        self.engine = engine_for(services, plan, sender, tools, self.recorder, self.requests)
        self.family = Family(plan)
        self.task: asyncio.Task[None] | None = None
        self.watched_until = 0.0
        """Until when another node is known to have a subscriber."""
        self._services = services
        self._outcome: tuple[Reason, Failure | None] = "interrupted", _INTERRUPTED
        self._grace: asyncio.TimerHandle | None = None

    @property
    def is_going(self) -> bool:
        return self.state in ("new", "running")

    @property
    def is_waiting(self) -> bool:
        return self.is_going and self.requests.is_waiting

    @property
    def has_left(self) -> bool:
        return self.state == "left"

    def begin(self, on_end: Callable[["Run"], None]) -> None:
        self.journal.on_deserted = self.mind_subscribers  # a cycle, which `_live` undoes
        self.task = asyncio.create_task(self._live(on_end))

    def stop(self, reason: Reason, failure: Failure | None = None) -> None:
        """A tool in the midst of a side effect is left to finish, unless the run is interrupted."""
        self._interrupt_engine()
        self._settle(reason, _INTERRUPTED if reason == "interrupted" else failure)
        if reason == "interrupted":
            self.engine.executor.abort()

    def leave(self) -> None:
        """Stop with no `done`: the run is parked, or another node has taken it."""
        self._interrupt_engine()
        self._move("leave")
        self.journal.disown()
        self.engine.executor.abort()

    def hear(self, steering: list[str]) -> None:
        """Takes the stored steering messages that are new, unless it is too late."""
        new = steering[self.progress.steered + len(self.engine.steering) :]
        if new and self.is_going and (unsaved := self.journal.unsaved):
            self.engine.steering += new
            unsaved.writes.append(run_record.hearing(self.id, len(steering)))
            self._services.writer.save_soon(unsaved)

    def _interrupt_engine(self) -> None:
        if self.state == "running" and self.task:
            self.task.cancel()
        self.family.cancel()

    def _settle(self, reason: Reason, failure: Failure | None = None) -> None:
        """The first reason to end is the one that counts."""
        if self.is_going:
            self._outcome = reason, failure
        self._move("stop")

    def _move(self, move: states.Move) -> None:
        self.state = states.after(self.state, move)

    def mind_subscribers(self) -> None:
        """Cancels a run that nobody listens to: after a grace, if its client could come back."""
        if self._grace:
            self._grace.cancel()
        request = self.plan.request
        if self.journal.subscribers or request.detach or self.is_waiting or not self.is_going:
            return
        has_name = self.plan.idempotency or request.conversation or request.alias
        if request.interactive and (self.journal.is_known or has_name):
            grace = self._services.settings.runs.grace + max(self.watched_until - monotonic(), 0)
            self._grace = asyncio.get_running_loop().call_later(grace, self._deserted)
        else:
            self.stop("cancelled")

    def _deserted(self) -> None:
        if not self.journal.subscribers and not self.is_waiting:
            self.stop("cancelled")

    async def _live(self, on_end: Callable[["Run"], None]) -> None:
        done, hooks, family = None, self._services.hooks, self._services.family
        family.set(self.family)
        try:
            if self.state == "new":
                self._move("start")
                await self._converse()
            await self.engine.executor.wind_down()
            if not self.has_left:
                done = await self._end(*self._outcome)
        finally:
            if self._grace:
                self._grace.cancel()
            self.journal.on_deserted = None
            self.recorder.trace.run_ended(done)
            on_end(self)
        if done and hooks.after_run:
            # The run's own family may be cancelled, and would cancel any run that a hook starts.
            family.set(Family(self.plan, self.family.above))
            hooks.tell(hooks.after_run, done, context_of(self.plan))

    async def _converse(self) -> None:
        """The one place where whatever goes wrong in a run becomes its last event."""
        try:
            self._settle(await self.engine.run())
        except asyncio.CancelledError:
            if self.is_going or not self.task:  # not by `stop`: the event loop is closing
                raise
            self.task.uncancel()
        except GuardFailed:
            self._settle("interrupted")
            self.leave()
        except Refuse as refusal:
            self.engine.refuse(str(refusal))
            self.journal.accept()
            self._settle("content_filter")
        except GatewayError as error:
            self._settle("error", error.handled())
        except Exception:
            log.exception("run %s failed", self.id)
            self._settle("error", _INTERNAL)

    async def _end(self, reason: Reason, failure: Failure | None) -> Done | None:
        """Subscribers are told the ending that the store has, or will have."""
        journal, progress, writer = self.journal, self.progress, self._services.writer
        self._move("end")
        self.engine.finish()
        gate = journal.hold()
        done = journal.add_timed(
            Done,
            reason,
            self.engine.answer,
            progress.usage,
            self._noted(failure),
            progress.refusal or UNSET,
            progress.rounds,
            progress.cost,
        )
        unsaved = journal.unsaved or Unsaved()
        unsaved.writes += (closing := self._closing(done))
        try:
            if closing:
                await writer.save(unsaved)
        except GuardFailed:
            self.leave()
            return None
        except StoreError as error:  # what stays unsaved is tried again
            if error.unsure and journal.unsaved:  # only the store can tell how the run ended
                self.leave()
                return done
            done = replace(done, reason="error", error=self._noted(error.failure))
            journal.amend_last(done)
            unsaved.writes[-len(closing) :] = self._closing(done)
            if journal.unsaved:
                with suppress(StoreError):
                    stuck = run_record.marking_stuck(self.id, self._services.node)
                    await self._services.store.commit([stuck])
        self._move("tell")
        journal.release(gate)
        return done

    def _closing(self, done: Done) -> list[Write]:
        settings, node = self._services.settings.runs, self._services.node
        holder = node if self.journal.unsaved else None
        return run_changes.closing(settings, holder, self.plan, self.progress, done)

    def _noted(self, failure: Failure | None) -> Failure | None:
        return failure and replace(failure, after_side_effect=self.progress.had_side_effect)
