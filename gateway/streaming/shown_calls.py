"""Shows calls to the client while the model writes them, leaving out repeats and placeholders."""

from collections.abc import Container, Mapping

from gateway.errors import UpstreamError
from gateway.events import ClientCall, ToolDelta
from gateway.messages import Json
from gateway.streaming.assembler import Call, CallIds, Emit


class _Shown:
    __slots__ = ("count", "id", "name")

    def __init__(self, call: Call) -> None:
        self.id, self.name, self.count = call.id, call.name, 0


class Preview:
    """`tool_delta` events for a UI. `tool_start` or `tool_request` has the last word."""

    def __init__(self, emit: Emit, ids: CallIds, tools: Container[str]) -> None:
        self._emit = emit
        self._ids = ids
        self._tools = tools
        self._shown: dict[Call, _Shown] = {}

    def update(self, call: Call) -> None:
        written = call.written
        # Until then the name may still grow, or the id still come.
        if call.name not in self._tools or not (call.id or written.closed):
            return
        count = len(written.fragments) if written.looks_whole else written.steady
        if count:
            call.id = call.id or self._ids.claim()
            shown = self._shown.get(call) or self._shown.setdefault(call, _Shown(call))
            if count > shown.count:
                fresh = "".join(written.fragments[shown.count : count])
                self._emit(ToolDelta, call.id, call.name, fresh)
                shown.count = count

    def finish(self, calls: list[Call]) -> None:
        for call in calls:
            shown = self._shown.get(call)
            if shown is None or shown.id != call.id:
                self._emit(ToolDelta, call.id, call.name, call.text)
            elif rest := _rest(call, shown):
                self._emit(ToolDelta, call.id, call.name, rest)


class Handover:
    """Calls that a drop-in client will run. It takes the pieces as final, so they must be exact.

    One call streams at a time, because SDKs take the start of one as the end of the last.
    """

    def __init__(
        self,
        emit: Emit,
        tools: Container[str],
        server_tools: Container[str],
        forms: Mapping[str, Json] | None = None,
        mark: str = "",
    ) -> None:
        self._mark = mark
        self._forms = forms or {}
        self._emit = emit
        self._tools = tools
        self._server_tools = server_tools
        self._shown: dict[Call, _Shown] = {}
        self._known: set[Call] = set()
        self._queue: list[Call] = []
        self._current: Call | None = None

    def update(self, call: Call) -> None:
        if call not in self._known:
            self._known.add(call)
            self._queue.append(call)
        while self._queue:
            first = self._queue[0]
            if first.name not in self._server_tools:
                if first.name not in self._tools or not first.id:
                    return
                if len(self._queue) == 1 or not first.written.looks_whole:
                    self._show(first, first.written.steady)
                    return
                self._show(first, len(first.written.fragments))
            del self._queue[0]

    def _show(self, call: Call, count: int) -> None:
        shown = self._shown.get(call) or _Shown(call)
        if count > shown.count:
            fresh = "".join(call.written.fragments[shown.count : count])
            self._send(call, fresh)
            self._shown[call], self._current, shown.count = shown, call, count

    def finish(self, calls: list[Call]) -> None:
        for call, shown in self._shown.items():
            rest = _rest(call, shown) if call.name == shown.name else None
            if rest is None or (rest.strip() and call is not self._current):
                raise UpstreamError(f"The model changed a call of {shown.name} after sending it.")
            if call is self._current:
                self._send(call, rest)
        for call in calls:
            if call not in self._shown:
                self._send(call, call.text)

    def _send(self, call: Call, arguments: str) -> None:
        extra = self._forms.get(call.name, {}) | call.extra
        self._emit(ClientCall, call.id + self._mark, call.name, arguments, extra or None)


def _rest(call: Call, shown: _Shown) -> str | None:
    """What the final arguments have beyond what was shown, or `None` if they differ from it."""
    sent = "".join(call.written.fragments[: shown.count]).lstrip()
    text = call.text.lstrip()
    if text.startswith(sent):
        return text[len(sent) :]
    return "" if text == sent.rstrip() else None
