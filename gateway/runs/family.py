"""Ties the runs that a tool or a hook starts to the run that it works for."""

from collections.abc import Callable

from gateway.callers import Caller


class Family:
    """One run's. `depth` counts its ancestors."""

    __slots__ = ("_cancels", "_is_cancelled", "caller", "depth", "run")

    def __init__(self, run: str, caller: Caller, depth: int = 0) -> None:
        self.run = run
        self.caller = caller
        self.depth = depth
        self._cancels: tuple[Callable[[], None], ...] = ()
        self._is_cancelled = False

    def adopt(self, child: "Family", cancel: Callable[[], None]) -> None:
        child.depth = self.depth + 1
        self._cancels += (cancel,)
        if self._is_cancelled:
            self.cancel()

    def cancel(self) -> None:
        cancels, self._cancels, self._is_cancelled = self._cancels, (), True
        for cancel in cancels:
            cancel()
