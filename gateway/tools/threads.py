"""Runs blocking tools off the event loop."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


async def in_thread(call: Callable[[], T]) -> T:
    """Run `call` in a daemon thread of its own, which is abandoned on cancellation.

    A thread cannot be stopped. In a pool, stuck calls would use up the workers, which asyncio also
    needs for DNS, and the process would wait for them at exit.
    """
    outcome: Future[T] = Future()

    def work() -> None:
        if not outcome.set_running_or_notify_cancel():
            return
        try:
            outcome.set_result(call())
        except StopIteration:  # an asyncio future refuses it, and would never finish
            outcome.set_exception(RuntimeError("the tool raised StopIteration"))
        except BaseException as error:
            outcome.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(work,), name="tool", daemon=True).start()
    return await asyncio.wrap_future(outcome)
