"""Lets runs finish before the server hears of SIGTERM.

uvicorn closes WebSockets at once and tells the app only after every response has ended, so the
gateway puts itself ahead of whichever handler is installed.
"""

import asyncio
import inspect
import signal
import threading
from collections.abc import Awaitable, Callable
from types import FrameType

_LAST_WRITES = 0.1


class GracefulExit:
    def __init__(self, drain: Callable[[float], Awaitable[None]], seconds: float) -> None:
        """After Ctrl-C or a second signal, `drain` gets no time."""
        self._drain = drain
        self._seconds = seconds
        self._tasks: list[asyncio.Task[None]] = []
        self._handlers: dict[int, Callable[[int, FrameType | None], object]] = {}

    def install(self) -> None:
        self._loop = asyncio.get_running_loop()
        if threading.current_thread() is threading.main_thread() and not self._handlers:
            for number in (signal.SIGTERM, signal.SIGINT):
                # Only a server's handler is wrapped: a bound method, unlike Python's defaults.
                if inspect.ismethod(handler := signal.getsignal(number)):
                    self._handlers[number] = handler
                    signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self._loop.call_soon_threadsafe(self._begin, number)

    def _begin(self, number: int) -> None:
        hurry = bool(self._tasks) or number == signal.SIGINT
        self._tasks.append(self._loop.create_task(self._drain_then_pass_on(number, hurry)))

    async def _drain_then_pass_on(self, number: int, hurry: bool) -> None:
        try:
            await self._drain(0 if hurry else self._seconds)
            await asyncio.sleep(_LAST_WRITES)
        finally:
            self._handlers[number](number, None)

    def uninstall(self) -> None:
        for number, handler in self._handlers.items():
            if signal.getsignal(number) == self._on_signal:
                signal.signal(number, handler)
