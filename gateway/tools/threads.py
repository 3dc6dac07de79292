"""Runs users' blocking code off the event loop."""

import asyncio
import contextvars
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


class Threads:
    """Daemon threads, as many as there are calls. An idle one waits `linger` seconds for more.

    A thread cannot be stopped, so a cancelled call is abandoned. In a bounded pool, stuck calls
    would use up the workers, and the process would wait for them at exit.
    """

    def __init__(self, linger: float = 0) -> None:
        self._linger = linger
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]]]
        self._calls = queue.SimpleQueue()
        self._idle: list[None] = []  # a counter: a list's append and pop need no lock

    async def run(self, call: Callable[[], T]) -> T:
        outcome, context = asyncio.get_running_loop().create_future(), contextvars.copy_context()
        if not self._take_idle():
            threading.Thread(target=self._work, name="gateway-call", daemon=True).start()
        self._calls.put((lambda: context.run(call), outcome))
        result: T
        result, error = await outcome
        if error:
            raise error
        return result

    def _take_idle(self) -> bool:
        try:
            self._idle.pop()
        except IndexError:
            return False
        return True

    def _work(self) -> None:
        self._carry_out(*self._calls.get())
        while True:
            try:
                self._carry_out(*self._calls.get(timeout=self._linger))
            except queue.Empty:
                if self._take_idle():  # otherwise a call has counted on this thread
                    return

    def _carry_out(self, call: Callable[[], Any], outcome: asyncio.Future[Any]) -> None:
        ended: tuple[Any, BaseException | None]
        try:
            ended = None if outcome.done() else call(), None
        except BaseException as error:
            ended = None, error
        self._idle.append(None)
        with suppress(RuntimeError):  # the event loop has closed meanwhile
            outcome.get_loop().call_soon_threadsafe(_settle, outcome, ended)


def _settle(outcome: asyncio.Future[T], ended: T) -> None:
    if not outcome.done():
        outcome.set_result(ended)
