"""Ties the runs that a tool or a hook starts to the run that it works for."""

from collections.abc import Callable

from gateway.store.plan import Plan


class Family:
    """One run's. `above` are its ancestors."""

    __slots__ = ("_cancels", "_is_cancelled", "above", "plan")

    def __init__(self, plan: Plan, above: tuple[Plan, ...] = ()) -> None:
        self.plan = plan
        self.above = above
        self._cancels: tuple[Callable[[], None], ...] = ()
        self._is_cancelled = False

    def adopt(self, child: "Family", cancel: Callable[[], None]) -> None:
        child.above = (*self.above, self.plan)
        self._cancels += (cancel,)
        if self._is_cancelled:
            self.cancel()

    def cancel(self) -> None:
        cancels, self._cancels, self._is_cancelled = self._cancels, (), True
        for cancel in cancels:
            cancel()
