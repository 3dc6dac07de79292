"""Streams that stay open until the mock model is told to end them."""

import asyncio
from contextlib import AsyncExitStack

from benchmarks.clients import http_client
from benchmarks.doors import http
from benchmarks.mock.script import Script
from benchmarks.replies import BenchmarkError, Reply
from benchmarks.trial import Trial

RUNS_PER_WEBSOCKET = 50
OPENING_AT_ONCE = 50


class Streams(AsyncExitStack):
    def __init__(self, trial: Trial, gap_ms: int = 5000, sentence: int = 0) -> None:
        super().__init__()
        self.trial, self.script = trial, Script(tokens=None, gap_ms=gap_ms, sentence=sentence)
        self.replies: list[Reply] = []

    async def open(self, count: int) -> None:
        """Returns once `count` more streams have each had a token."""
        request = self.trial.request(self.script)
        per_socket = RUNS_PER_WEBSOCKET if self.trial.target.door == "websocket" else 1
        for number in range(count):
            if number % per_socket == 0:
                client = await self.enter_async_context(self.trial.connect())
            self.replies.append(client.send(request))
            if number >= OPENING_AT_ONCE:
                await self._begun(self.replies[-OPENING_AT_ONCE])
        for reply in self.replies:
            await self._begun(reply)

    async def _begun(self, reply: Reply) -> None:
        try:
            async with asyncio.timeout(30):
                await reply.begun.wait()
        except TimeoutError:
            raise BenchmarkError(f"no token in 30 s, with {len(self.replies)} streams") from None

    async def release(self) -> list[float]:
        """Ends the streams, checks that none was dropped, and gives every token's delay in ms."""
        early = sum(reply.ended.is_set() for reply in self.replies)
        port = self.trial.rig.mock_port
        async with http_client(port) as mock:
            await mock.send(http("POST", "/release", port, {})).ended.wait()
        for reply in self.replies:
            await reply.ended.wait()
        try:
            return [delay for reply in self.replies for delay in reply.delays_ms(self.script)]
        except BenchmarkError as error:
            raise BenchmarkError(f"{early} of {len(self.replies)} ended early: {error}") from None
