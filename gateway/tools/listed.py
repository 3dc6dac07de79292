"""What MCP and OpenAPI sources share: their tools are known only once a listing is read."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase

from gateway.tools.base import Tool
from gateway.tools.names import Names


class ListedSource(ABC):
    """`after` is the source before this one in the configuration. At start-up that one names its
    tools first, so a clash of names ends the same way whichever server answers sooner.
    """

    def __init__(
        self,
        table: str,
        name: str,
        allow: list[str] | None,
        names: Names,
        after: "ListedSource | None",
    ) -> None:
        self.name = f"{table}.{name}"
        self.tools: Sequence[Tool] = ()
        self.skipped: Sequence[str] = ()
        self._own_name, self._allow, self._names, self._after = name, allow, names, after
        self._changed: Callable[[], None] | None = None
        self._started = asyncio.Event()

    @property
    @abstractmethod
    def problem(self) -> str | None: ...

    @abstractmethod
    async def _open(self) -> None:
        """Return once there is a listing or a `problem`. Call `_relist` for each listing."""

    @abstractmethod
    async def _close(self) -> None: ...

    @abstractmethod
    def _offered(self) -> list[Tool]: ...

    async def start(self, changed: Callable[[], None]) -> None:
        await self._open()
        if self._after:
            await self._after._started.wait()
        self.tools, self._changed = self._offered(), changed
        self._started.set()

    async def close(self) -> None:
        await self._close()
        self._changed, self._started = None, asyncio.Event()

    def _relist(self) -> None:
        if self._changed:
            self.tools = self._offered()
            self._changed()

    def _allows(self, name: str) -> bool:
        return self._allow is None or any(fnmatchcase(name, pattern) for pattern in self._allow)

    def _named(self, listed: Iterable[str]) -> dict[str, str]:
        """The model's name for each tool that is allowed."""
        return self._names.assign(self._own_name, filter(self._allows, listed))
