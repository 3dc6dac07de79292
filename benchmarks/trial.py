"""One measurement of one target: the ways to load it, and the meter."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import TypeVar

from benchmarks.clients import Client, http_client, websocket_client
from benchmarks.doors import DOORS, Question
from benchmarks.mock.script import Script
from benchmarks.processes import Server
from benchmarks.replies import Reply
from benchmarks.targets import Rig, Target

T = TypeVar("T")
Figures = dict[str, float]


@dataclass(frozen=True)
class Trial:
    target: Target
    server: Server
    rig: Rig
    quick: bool

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def request(self, question: Question | Script) -> bytes:
        question = question if isinstance(question, Question) else Question(question)
        return self.target.request(question, self.rig, self.server.port)

    def connect(self) -> AbstractAsyncContextManager[Client]:
        door, port = DOORS.get(self.target.door), self.server.port
        return (
            websocket_client(port, door.path) if door and door.is_websocket else http_client(port)
        )

    async def send(
        self, requests: list[bytes], clients: int = 1, seconds: float = 600
    ) -> list[Reply]:
        """Each client takes the next request once it is answered, while there is time left."""
        left, replies, deadline = iter(requests), [], time.monotonic() + seconds

        async def keep_asking() -> None:
            async with self.connect() as client:
                for request in left:
                    replies.append(reply := client.send(request))
                    await reply.ended.wait()
                    if reply.status != 200 or time.monotonic() > deadline:
                        break

        async with asyncio.TaskGroup() as tasks:
            for _ in range(clients):
                tasks.create_task(keep_asking())
        return replies

    async def ask(
        self, script: Script, count: int = 1, clients: int = 1, seconds: float = 600
    ) -> None:
        for reply in await self.send([self.request(script)] * count, clients, seconds):
            reply.check(script)

    async def metered(self, work: Awaitable[T]) -> tuple[T, float]:
        """The result of `work`, and the server's CPU in µs, with what it put off until after."""
        await self._idle()
        before = self.server.cpu_us()
        result = await work
        await self._idle()
        return result, self.server.cpu_us() - before

    async def _idle(self) -> None:
        """Waits, for 2 s at most, until the server uses under a twentieth of its core."""
        for _ in range(20):
            before = self.server.cpu_us()
            await asyncio.sleep(0.1)
            if self.server.cpu_us() - before < 5000:
                return


@dataclass(frozen=True)
class Workload:
    name: str
    measure: Callable[[Trial], Awaitable[Figures]]
    targets: list[Target]
    baseline: str = ""
    """The target that ratios are against; if none, the best peer."""
    fresh: bool = False
    """A new process each time, since memory that earlier work freed would hide growth."""
    warm_up: Callable[[Trial], Awaitable[None]] | None = None
    """Run once for each target and process."""
    most_seconds: int = 180
    oftener: int = 1
    """Multiplies `--repeat`, where one measurement varies by more than the margin to its goal."""
