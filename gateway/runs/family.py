"""Ties the runs that a tool or a hook starts to the run that it works for."""

from collections.abc import Callable

from gateway.store.plan import Plan


class Family:
    """One run's. `depth` counts its ancestors."""

    __slots__ = ("_cancels", "_is_cancelled", "depth", "plan")

    def __init__(self, plan: Plan, depth: int = 0) -> None:
        self.plan = plan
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
