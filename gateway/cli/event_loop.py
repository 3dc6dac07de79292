"""The event loop of `gateway serve`."""

import asyncio
import logging
import sys
from typing import Any

if sys.platform == "win32":
    from asyncio import SelectorEventLoop as Loop
else:
    from uvloop import Loop

log = logging.getLogger("gateway")


class EventLoop(Loop):
    """asyncio lets any task stop the loop by `sys.exit()`, also one that a tool has started.

    That task has failed by then, so whoever awaits it is told. Signals have their own handlers.
    """

    def run_until_complete(self, future: Any) -> Any:
        main = asyncio.ensure_future(future, loop=self)
        while True:
            try:
                return super().run_until_complete(main)
            except (SystemExit, KeyboardInterrupt) as error:
                if main.done():
                    raise
                log.warning("a task raised %s; the gateway goes on", type(error).__name__)
