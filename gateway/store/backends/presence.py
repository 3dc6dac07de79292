"""Which processes have a SQLite store open.

Each holds a lock on a file of its own. The system drops the lock the moment a process dies, so a
restart can close the last one's runs at once, while a gateway beside it is left alone.
"""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from filelock import FileLock, Timeout


class Presence:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._node = ""
        self._lock: FileLock | None = None

    def join(self, node: str) -> None:
        self._node = node
        if self._folder:
            with self.alone():
                self._lock = FileLock(self._folder / node, mode=0o600)
                self._lock.acquire()

    def leave(self) -> None:
        if self._lock and self._folder:
            self._lock.release()
            (self._folder / self._node).unlink(missing_ok=True)

    def live_nodes(self) -> set[str]:
        live = {self._node}
        if not self._folder:
            return live
        for path in self._folder.glob("node_*"):
            if path.name != self._node:
                try:
                    with self.alone(), FileLock(path, timeout=0, mode=0o600):
                        pass
                    path.unlink(missing_ok=True)
                except Timeout:
                    live.add(path.name)
        return live

    def alone(self) -> AbstractContextManager[object]:
        """One process at a time holds this, so that a join and a probe never meet."""
        if not self._folder:
            return nullcontext()
        self._folder.mkdir(mode=0o700, exist_ok=True)
        return FileLock(self._folder / "roster", timeout=5, mode=0o600).acquire(poll_interval=0.002)
