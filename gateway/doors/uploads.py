"""What clients have begun to send and not finished: one budget for all, and a deadline for each."""

import asyncio
import gc
from collections.abc import Callable
from time import monotonic

from gateway.config.settings import Limits
from gateway.errors import GatewayError

_SLOWEST = 1024
"""Bytes a second. An upload that falls `limits.upload_timeout` behind this pace is given up."""


class Uploads:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.budget = max(limits.upload_bytes, 2 * limits.body_bytes)
        self.held = 0
        self.holders: set[Upload] = set()
        self._garbage = 0

    def make_room(self) -> None:
        """Gives up whoever has held most for longest, so that slow uploads lock nobody out."""
        now, longest = monotonic(), self.limits.upload_timeout
        while self.held > self.budget:
            worst = max(self.holders, key=lambda one: one.held * min(now - one.began, longest))
            message = "Too much is being uploaded at once (limits.upload_bytes). Try again."
            worst.give_up(GatewayError(503, "overloaded", message, retry_after="1"))

    def leave_to_collector(self, size: int) -> None:
        """The collector counts objects, not bytes, so a few large ones would never wake it."""
        self._garbage += size
        if self._garbage > self.budget // 4:
            self._garbage = 0
            gc.collect()


class Upload:
    """One share of the budget. `refuse` is called if it is given up, and never after `end`.

    `patience` is in seconds. With none, there is no deadline.
    """

    __slots__ = ("_deadline", "_patience", "_refuse", "_timer", "_uploads", "began", "held")

    def __init__(
        self, uploads: Uploads, refuse: Callable[[GatewayError], None], patience: float = 0
    ) -> None:
        self._uploads = uploads
        self._refuse = refuse
        self._patience = patience
        self.held = 0
        self.began = monotonic()
        self._deadline = self.began + patience
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(patience, self._check) if patience else None

    def advance(self, size: int) -> None:
        self._deadline = min(self._deadline + size / _SLOWEST, monotonic() + self._patience)

    def hold(self, size: int) -> None:
        self.advance(size)
        self.held += size
        self._uploads.held += size
        self._uploads.holders.add(self)
        self._uploads.make_room()

    def end(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._uploads.held -= self.held
        self._uploads.holders.discard(self)
        self.held = 0

    def give_up(self, error: GatewayError) -> None:
        self.end()
        self._refuse(error)

    def _check(self) -> None:
        if (left := self._deadline - monotonic()) > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._check)
        else:
            message = "The request stalled, or came too slowly (limits.upload_timeout)."
            self.give_up(GatewayError(408, "request_timeout", message))
