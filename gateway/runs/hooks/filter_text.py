"""Holds a reply's text back until the filters have seen it, a sentence at a time.

Pieces arrive in a socket's callback, which only queues them. A task does the filtering.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from msgspec.structs import replace

from gateway.engine.seams import CallModel
from gateway.errors import BadRequest, GatewayError, Refuse
from gateway.events import Frame, Reasoning, Token
from gateway.hooks import Context
from gateway.runs.hooks.calling import Hooks
from gateway.streaming.assembler import Assembler, Call
from gateway.streaming.sentences import Sentences
from gateway.upstream.request import ModelRequest

Kind = type[Token | Reasoning]


async def filtering(
    hooks: Hooks,
    context: Context,
    publish: Callable[[int], object],
    call_model: CallModel,
    request: ModelRequest,
    reply: Assembler,
) -> None:
    """Wraps the model seam. The upstream's own frames are never forwarded."""
    options = request.prompt.options
    for name in ("logprobs", "audio", "n", "functions"):
        if options.get(name) and (name != "n" or options[name] > 1):
            raise BadRequest(f"`{name}` is off here, since this gateway filters its answers.", name)
    text = _Filter(hooks, context, publish, reply)
    try:
        await text.around(call_model, replace(request, forward=False))
    finally:
        text.close()


class _Filter:
    def __init__(
        self, hooks: Hooks, context: Context, publish: Callable[[int], object], reply: Assembler
    ) -> None:
        self._hooks = hooks
        self._context = context
        self._publish = publish
        self._reply = reply
        self._on_text, self._on_call = reply.on_text, reply.on_call
        reply.on_text, reply.on_call = self._take, self._take_call
        self._held: dict[Kind, Sentences] = {Reasoning: Sentences(), Token: Sentences()}
        self._passed: dict[Kind, list[str]] = {Reasoning: [], Token: []}
        self._latest: Kind | None = None
        self._refusal = ""
        self._queue: deque[tuple[Kind, str] | Call] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._variables = copy_context()
        self._abort = asyncio.timeout(None)
        self._error: Exception | None = None
        self._is_refused = False

    async def around(self, call_model: CallModel, request: ModelRequest) -> None:
        try:
            async with self._abort:
                try:
                    await call_model(request, self._reply)
                    self._reply.end_text()
                    self._release(Reasoning, Token)
                except GatewayError as error:  # half a sentence may hold half a secret: drop it
                    self._error = self._error or error
                if self._worker:
                    await self._worker
                await self._work()
        except TimeoutError:
            pass
        if self._error:
            raise self._error
        if refusal := self._reply.refusal:
            self._refusal = await self._filtered(refusal)

    def close(self) -> None:
        """Leave in the reply only what has passed."""
        if self._worker:
            self._worker.cancel()
        passed = self._passed
        self._reply.rewrite("".join(passed[Token]), "".join(passed[Reasoning]), self._refusal)

    def _take(self, kind: type, *fields: Any) -> None:
        if kind is Frame:  # the gateway's own, which names the stop sequence that was met
            self._on_text(kind, *fields)
        else:
            self._take_text(kind, *fields)

    def _take_text(self, kind: Kind, text: str) -> None:
        if kind is not self._latest:
            self._latest = kind
            if kind is Token:
                self._release(Reasoning)
                self._wake()
        if sentences := self._held[kind].feed(text):
            self._queue += [(kind, sentence) for sentence in sentences]
            self._wake()

    def _take_call(self, call: Call) -> None:
        """A call is shown, and may start, only once the text before it has passed."""
        self._release(Reasoning, Token)
        if not (self._queue or self._worker):
            self._on_call(call)
        elif not self._queue or self._queue[-1] is not call:
            self._queue.append(call)
            self._wake()

    def _release(self, *kinds: Kind) -> None:
        self._queue += [(kind, rest) for kind in kinds for rest in self._held[kind].rest()]

    def _wake(self) -> None:
        if self._queue and not self._worker:
            self._worker = asyncio.create_task(self._work_aside(), context=self._variables)

    async def _work_aside(self) -> None:
        try:
            await self._work()
            self._worker = None
        except (GatewayError, Refuse) as error:
            self._error, self._is_refused = error, True
            self._abort.reschedule(0)

    async def _work(self) -> None:
        size = 0
        while self._queue and not self._is_refused:
            item: Any = self._queue.popleft()
            if type(item) is Call:
                self._on_call(item)
            elif text := await self._filtered(item[1]):
                self._passed[item[0]].append(text)
                self._on_text(item[0], text)
                size = len(text)
            self._publish(size)

    async def _filtered(self, text: str) -> str:
        hooks = self._hooks
        for hook in hooks.filter_text:
            text = text and await hooks.guard(hook, text, self._context, gives=str)
        return text.encode(errors="replace").decode()  # lone surrogates cannot be sent as JSON
