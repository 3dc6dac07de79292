"""Writes to a client's socket from the run's own task, when that is sure not to wait."""

from collections.abc import Callable

from starlette.types import Message, Send


def writability(send: Send) -> Callable[[], bool] | None:
    """A test of whether `send` would finish without suspending, if that can be known.

    It can for uvicorn's own `send`, which waits only while its socket's buffer is full. Under any
    other server or middleware, each write goes through the connection's task instead.
    """
    owner = getattr(send, "__self__", None)
    match type(owner).__module__.rpartition("uvicorn.protocols.")[2]:
        case "http.httptools_impl" | "http.h11_impl" if flow := getattr(owner, "flow", None):
            return lambda: not flow.write_paused
        case "websockets.websockets_sansio_impl" if event := getattr(owner, "writable", None):
            return lambda: event.is_set()
    return None


def send_now(send: Send, message: Message) -> None:
    """Only after the test from `writability` has passed."""
    for _ in send(message).__await__():
        raise RuntimeError("the server's send() suspended on a writable socket")
