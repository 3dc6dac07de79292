"""Calling the model: at one upstream, and again or elsewhere while nothing has come of it."""

from collections.abc import Iterable
from typing import Any, Protocol

from msgspec import Raw, Struct

from gateway.config.settings import Limits
from gateway.dialects.base import Dialect, ModelCall, Reader
from gateway.errors import Failure, GatewayError
from gateway.messages import Json, Message, Prompt
from gateway.streaming import history
from gateway.streaming.assembler import Assembler
from gateway.upstream.exchange import Audience, Exchange
from gateway.upstream.router import Attempts, Router, Target


class ServerTools(Protocol):
    def __len__(self) -> int: ...

    def values(self) -> Iterable[Any]: ...

    def declarations(self, dialect: Dialect) -> Raw | None: ...


class ModelRequest(Struct, frozen=True, kw_only=True):
    """What the engine asks, of whichever upstream. `messages` is the whole history.

    With `forward`, an upstream of the prompt's dialect has its frames passed on as they are.
    """

    model: str
    prompt: Prompt
    messages: list[Message]
    server_tools: ServerTools
    first_round: bool
    stream: bool
    forward: bool


class CallWatcher:
    """Hears of each try. Its methods neither block nor raise, and none is called per token."""

    def model_called(self, upstream: str, model: str) -> None: ...

    def model_spoke(self) -> None:
        """The first output of the current model call has come."""

    def model_ended(self, reply: Assembler, failure: Failure | None) -> None: ...


class _Author(Struct, frozen=True):
    target: Target
    reader: Reader

    @property
    def has_own_output(self) -> bool:
        return self.reader.has_own_output

    def signed(self, entry: Json) -> Message:
        connection = self.target.connection
        return Message(entry, connection.dialect.name, self.reader.native(), connection.name)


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
            target, failure = attempts.target, None
            connection = target.connection
            forwards = request.forward and request.prompt.dialect == connection.dialect.name
            reader = connection.dialect.reader(reply, request.prompt if forwards else None)
            reply.begin(_Author(target, reader))
            self.watcher.model_called(connection.name, target.model)
            try:
                exchange = Exchange(reader, self.audience, self.limits, self.watcher.model_spoke)
                asked = _call_for(request, target, forwards)
                await exchange.carry_out(connection, asked, self.client_key)
                reply.finish = reply.finish or "stop"
                return
            except GatewayError as error:
                failure, problem = error.failure, error.with_traceback(None)
            finally:
                self.watcher.model_ended(reply, failure)
            await attempts.failed(problem, repeatable=not reply.has_output)


def _call_for(request: ModelRequest, target: Target, forwards: bool) -> ModelCall:
    prompt, connection, dialect = request.prompt, target.connection, target.connection.dialect
    if prompt.opaque and prompt.dialect != dialect.name:
        raise history.inexpressible(prompt.opaque, dialect.name)
    messages = history.fit(
        request.messages,
        dialect=dialect.name,
        upstream=connection.name,
        is_fallback=target.is_fallback,
        legal_id=dialect.legal_id,
        foreign_id=dialect.foreign_id,
    )
    return ModelCall(
        prompt=prompt,
        model=target.model,
        messages=messages,
        server_tools=request.server_tools.declarations(dialect),
        first_round=request.first_round,
        # Only a call that is purely relayed gains nothing from streaming.
        stream=request.stream or bool(request.server_tools) or not forwards,
        upstream=connection.settings,
    )
