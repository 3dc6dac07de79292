"""Calling the model: at one upstream, and again or elsewhere while nothing has come of it."""

from collections.abc import Sequence

from msgspec import Struct

from gateway.config.settings import Limits
from gateway.dialects.base import Reader
from gateway.dialects.failures import MALFORMED_CALL
from gateway.dialects.text_stages import stages_for
from gateway.errors import Failure, GatewayError, UpstreamError
from gateway.events import Usage
from gateway.messages import Json, Message
from gateway.streaming.assembler import Assembler
from gateway.upstream.attempts import Attempts
from gateway.upstream.cost import Rates, cost_of
from gateway.upstream.exchange import Audience, Exchange
from gateway.upstream.fitting.fitter import Fitter
from gateway.upstream.fitting.writing import reads_calls
from gateway.upstream.request import ModelRequest, Written
from gateway.upstream.router import Router, Target


class CallWatcher:
    """Hears of each try. Its methods neither block nor raise, and none is called per token."""

    def model_called(self, upstream: str, model: str) -> None: ...

    def hints_dropped(self, names: Sequence[str]) -> None: ...

    def model_spoke(self) -> None:
        """The first output of the current model call has come."""

    def model_ended(self, reply: Assembler, failure: Failure | None) -> None: ...


class _Author(Struct, frozen=True):
    upstream: str
    model: str
    dialect: str
    reader: Reader
    rates: Rates | None

    @property
    def forwards(self) -> bool:
        return self.reader.door is not None

    @property
    def has_own_output(self) -> bool:
        return self.reader.has_own_output

    def cost(self, usage: Usage | None) -> float | None:
        return cost_of(usage, self.rates)

    def signed(self, entry: Json) -> Message:
        reply = self.reader.reply
        native = None if reply.is_stopped else self.reader.native()
        if native and reply.was_rewritten:  # the upstream's own form has the text as it first was
            native = self.reader.reworded(native)
        return Message(entry, self.dialect, native, self.upstream)


class Model(Struct, frozen=True):
    """One run's way to the upstreams."""

    router: Router
    limits: Limits
    client_key: str | None
    audience: Audience
    watcher: CallWatcher

    async def __call__(self, request: ModelRequest, reply: Assembler) -> None:
        attempts = Attempts(self.router, self.router.targets(request.model), self.client_key)
        while True:
            try:
                return await self.ask(attempts.target, request, reply)
            except GatewayError as error:
                problem = error.with_traceback(None)
            # A model may botch its call after long thought. The client then sees it think again.
            only_thought = problem.failure.code == MALFORMED_CALL and not (
                reply.has_text or reply.calls
            )
            await attempts.failed(problem, repeatable=only_thought or not reply.has_output)

    async def ask(self, target: Target, request: ModelRequest, reply: Assembler) -> None:
        """At one upstream, in the nearest form that it will take."""
        fitter, size = Fitter(request, target), reply.size
        while True:
            try:
                return await self._send(target, fitter.written, request, reply)
            except UpstreamError as error:
                if reply.has_output or not fitter.adapt(error.failure):
                    raise
            finally:
                if reply.finish or reply.size > size:  # it was taken, however it ended
                    fitter.remember()
                    self.watcher.hints_dropped(fitter.written.dropped)

    async def _send(
        self, target: Target, written: Written, request: ModelRequest, reply: Assembler
    ) -> None:
        connection, prompt = target.connection, request.prompt
        rates, failure = await self.router.rates(target), None
        reader = written.dialect.reader(reply, prompt if written.forwards else None)
        has_others = target.is_fallback or bool(connection.settings.fallbacks)
        reader.may_move = has_others or written.dialect is not connection.dialect
        stages = []
        if not written.forwards:
            reader.wants_json = prompt.is_structured
            is_at_home = request.forward and prompt.dialect == connection.dialect.name
            stages = stages_for(
                reply, prompt, reads_tags=not is_at_home, reads_calls=reads_calls(request, target)
            )
        author = _Author(connection.name, target.model, written.dialect.name, reader, rates)
        reply.begin(author, stages)
        self.watcher.model_called(connection.name, target.model)
        try:
            exchange = Exchange(reader, self.audience, self.limits, self.watcher.model_spoke)
            await exchange.carry_out(connection, written, self.client_key)
            reply.finish = reply.finish or "stop"
        except GatewayError as error:
            failure = error.failure
            raise
        finally:
            reply.cost = cost_of(reply.usage, rates)
            self.watcher.model_ended(reply, failure)
