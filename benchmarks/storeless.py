"""The `gateway` command with nothing encoded for the store or written to it: the baseline."""

import sys
from unittest.mock import patch

from gateway.cli.main import main
from gateway.store.base import Change


class NoStore:
    async def open(self, node: str) -> None:
        self.node = node

    async def close(self) -> None:
        pass

    async def commit(self, changes: list[Change]) -> list[None]:
        return [None] * len(changes)

    async def get(self, keys: list[str]) -> list[dict[str, bytes]]:
        return [{} for _ in keys]

    async def beat(self) -> set[str]:
        return {self.node}


if __name__ == "__main__":
    with (
        patch("gateway.app.make_store", lambda settings: NoStore()),
        patch("gateway.store.writer.Unsaved.change", lambda unsaved: Change(())),
    ):
        sys.exit(main())
