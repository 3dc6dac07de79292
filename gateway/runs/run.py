"""One run's life: it starts, may be told to stop, and ends with exactly one `done`."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from contextvars import copy_context
from time import monotonic

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from gateway.commands import Sender
from gateway.engine.executor import Executor
from gateway.engine.loop import converse
from gateway.errors import Failure, GatewayError, StoreError
from gateway.events import Done, Reason, Token
from gateway.messages import Message
from gateway.runs.journal import Journal
from gateway.runs.requests import Requests
from gateway.runs.services import Services
from gateway.runs.trace import Trace
from gateway.store import run_changes
from gateway.store.base import Set, Write
from gateway.store.plan import Plan, Progress
from gateway.store.writer import Refused, Unsaved
from gateway.streaming import history
from gateway.streaming.assembler import Call, CallIds
from gateway.tools.registry import Toolset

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
    ) -> None:
        self.id = plan.id
        self.services = services
        self.plan = plan
        self.sender = sender
        self.tools = tools
        self.client_tools = plan.request.prompt.tool_names if plan.request.prompt.tools else ()
        self.max_rounds = plan.request.max_rounds or services.settings.max_rounds
        self.progress = Progress()
        self.call_ids = CallIds()
        self.journal = Journal(plan.id, unsaved, self.mind_subscribers)
        self.journal.unhurried = not plan.request.detach
        self.task: asyncio.Task[None] | None = None
        self.context = copy_context()
        """The request's. A pooled connection calls back in that of whichever request opened it."""
        self.trace = Trace()
        self.watched_until = 0.0
        """Until when another node is known to have a subscriber."""
        self._executor: Executor | None = None
        self._requests: Requests | None = None
        self._stopping: tuple[Reason, Failure | None] | None = None
        self._conversing = False
        self.has_left = False
        self._grace: asyncio.TimerHandle | None = None

    @property
    def executor(self) -> Executor:
        self._executor = self._executor or Executor(self)
        return self._executor

    @property
    def requests(self) -> Requests:
        self._requests = self._requests or Requests(self)
        return self._requests

    @property
    def is_waiting(self) -> bool:
        return bool(self._requests and self._requests.is_waiting and not self._stopping)

    def begin(self, on_end: Callable[["Run"], None], unfinished: list[Call]) -> None:
        self.trace = self.services.observe(self.plan, self.sender)
        self.task = asyncio.create_task(self._live(on_end, unfinished), context=self.context)

    def stop(self, reason: Reason, failure: Failure | None = None) -> None:
        """A tool in the midst of a side effect is left to finish, unless the run is interrupted."""
        if not self._stopping:
            self._stopping = reason, _INTERRUPTED if reason == "interrupted" else failure
        if self._conversing and self.task:
            self._conversing = False
            self.task.cancel()
        if reason == "interrupted" and self._executor:
            self._executor.abort()

    def leave(self) -> None:
        """Stop with no `done`: the run is parked, or another node has taken it."""
        self.has_left = True
        self.journal.disown()
        self.stop("interrupted")

    def mind_subscribers(self) -> None:
        """Cancel a run that nobody is listening to, after the grace where one could come back."""
        if self._grace:
            self._grace.cancel()
        request = self.plan.request
        if self.journal.subscribers or self._stopping or request.detach or self.is_waiting:
            return
        has_name = self.plan.idempotency or request.conversation or request.alias
        if request.interactive and (self.journal.is_known or has_name):
            grace = self.services.settings.runs.grace + max(self.watched_until - monotonic(), 0)
            self._grace = asyncio.get_running_loop().call_later(grace, self._deserted)
        else:
            self.stop("cancelled")

    def _deserted(self) -> None:
        if not self.journal.subscribers and not self.is_waiting:
            self.stop("cancelled")

    def say(self, text: str) -> None:
        """Add the gateway's own words to the reply."""
        text = f"\n\n{text}" if self.progress.text else text
        self.progress.text += text
        self.journal.add(Token, text)

    def checkpoint(self) -> None:
        if unsaved := self.journal.unsaved:
            unsaved.writes.append(
                Set(f"run:{self.id}", "progress", msgspec.json.encode(self.progress))
            )

    async def barrier(self, writes: Sequence[Write] = ()) -> None:
        """Returns once all so far is on disk. A run that is not recorded only proves the store."""
        if unsaved := self.journal.unsaved:
            unsaved.writes += writes
            await self.services.writer.save(unsaved, sync=True)
        else:
            await self.services.writer.prove()

    @asynccontextmanager
    async def stored_first(self) -> AsyncIterator[list[Write]]:
        """A barrier, with the writes put in its list, that holds back the events added within."""
        gate = self.journal.hold()
        writes: list[Write] = []
        try:
            yield writes
            await self.barrier(writes)
        except Refused:
            self.journal.disown()
            raise
        finally:
            self.journal.release(gate)

    async def _live(self, on_end: Callable[["Run"], None], unfinished: list[Call]) -> None:
        done = None
        try:
            reason, failure = self._stopping = self._stopping or await self._converse(unfinished)
            if self._executor:
                await self._executor.wind_down()
            if not self.has_left:
                done = await self._end(reason, failure)
        finally:
            if self._grace:
                self._grace.cancel()
            self.journal.on_deserted = self._executor = self._requests = None
            self.trace.run_ended(done)
            on_end(self)

    async def _converse(self, unfinished: list[Call]) -> tuple[Reason, Failure | None]:
        """The one place where whatever goes wrong in a run becomes its last event."""
        self._conversing = True
        try:
            return await converse(self, unfinished), None
        except asyncio.CancelledError:
            if not (self._stopping and self.task):
                raise
            self.task.uncancel()
            return self._stopping
        except Refused:
            self._conversing = False
            self.leave()
            return "interrupted", None
        except GatewayError as error:
            return "error", error.failure
        except Exception:
            log.exception("run %s failed", self.id)
            return "error", _INTERNAL
        finally:
            self._conversing = False

    async def _end(self, reason: Reason, failure: Failure | None) -> Done | None:
        journal, progress = self.journal, self.progress
        self._complete_history()
        if failure and progress.had_side_effect:
            failure = replace(failure, after_side_effect=True)
        gate = journal.hold()
        fields = (reason, progress.text, progress.usage, failure, progress.refusal or UNSET)
        done = journal.add(Done, *fields)
        assert isinstance(done, Done)
        writes = run_changes.closing(
            self.services, self.plan, progress, done, bool(journal.unsaved)
        )
        if writes:
            unsaved = journal.unsaved or Unsaved()
            unsaved.writes += writes
            try:
                await self.services.writer.save(unsaved)
            except StoreError as error:  # the writes stay in the unsaved, and are tried again
                failure = replace(error.failure, after_side_effect=progress.had_side_effect)
                done = replace(done, reason="error", error=failure)
                journal.amend_last(done)
            except Refused:
                journal.disown()
                return None
        journal.release(gate)
        return done

    def _complete_history(self) -> None:
        """Leave what the run has added fit to be sent to a provider, however it ended."""
        progress, results = self.progress, {}
        if self._executor:
            self._executor.close_open_calls()
            results = self._executor.results
        history.add_results(progress.messages, results, progress.handed_over)
        noted = sum(len(message.text) for message in progress.messages if message.role != "tool")
        if rest := progress.text[noted:].lstrip():
            progress.messages.append(Message({"role": "assistant", "content": rest}))
