"""One line of JSON for each run."""

import asyncio
import logging
from contextvars import Context

import msgspec
from msgspec import Struct

log = logging.getLogger("gateway")

_GATHER_SECONDS = 0.05


class Line(Struct, gc=False, omit_defaults=True, tag_field="event", tag="run"):
    """Nothing that a user, a model or a tool said has a place here, nor any error's message."""

    time: float
    run: str
    door: str
    caller: str
    model: str
    user: str | None = None
    trace_id: str | None = None
    upstream: str | None = None
    reason: str | None = None
    status: int | None = None
    error: str | None = None
    duration_ms: int | None = None
    first_token_ms: int | None = None
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    dropped: list[str] | None = None
    tools: dict[str, int] | None = None
    tool_errors: int = 0


class RunLog:
    """Lines are written in groups, which costs a busy gateway much less than one by one."""

    def __init__(self) -> None:
        self._lines: list[Line] = []

    def add(self, line: Line) -> None:
        if log.isEnabledFor(logging.INFO):
            if not self._lines:  # in no request's context, since the group is not that request's
                loop = asyncio.get_running_loop()
                loop.call_later(_GATHER_SECONDS, self.flush, context=Context())
            self._lines.append(line)

    def flush(self) -> None:
        lines, self._lines = self._lines, []
        for line in lines:  # `log.info` would walk the stack to find its caller
            text = msgspec.json.encode(line).decode()
            log.handle(log.makeRecord(log.name, logging.INFO, __file__, 0, text, (), None))
