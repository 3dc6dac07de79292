"""Writing for protocols whose answer is a row of blocks, each opened, filled and closed."""

from abc import abstractmethod
from collections.abc import Sequence

from msgspec.json import encode

from gateway.dialects.base import Collector, Writer
from gateway.events import ClientCall, Done, Event, Reasoning, Token
from gateway.messages import Json
from gateway.streaming import sse


class BlockWriter(Writer):
    """An event of the type `flowing` adds to the open block, by `delta`. Others go to `take`."""

    def __init__(self) -> None:
        self.flowing: type[Token] | type[Reasoning] | None = None
        self.frames: list[bytes] = []
        self._waits_for = ""
        self._held: list[Event] = []

    @abstractmethod
    def take(self, event: Event) -> None: ...

    @abstractmethod
    def delta(self, text: str) -> None: ...

    @abstractmethod
    def whole(self) -> Json:
        """What has been written, as the body of a response that is not streamed."""

    def send(self, event: Json) -> None:
        self.frames.append(sse.frame(encode(event), event["type"].encode()))

    def write(self, events: Sequence[Event]) -> bytes:
        for event in events:
            if type(event) is self.flowing:
                self.delta(event.text)
            else:
                self._take_in_turn(event)
        written, self.frames = b"".join(self.frames), []
        return written

    def _take_in_turn(self, event: Event) -> None:
        """Only the next call or the end shows that a call is whole, so all else waits for that."""
        if type(event) is Done or (type(event) is ClientCall and event.call != self._waits_for):
            held, self._held = self._held, []
            for earlier in held:
                self.take(earlier)
        if type(event) is ClientCall:
            self._waits_for = event.call
        elif self._waits_for and type(event) is not Done:
            self._held.append(event)
            return
        self.take(event)


class BlockCollector(Collector):
    def __init__(self, writer: BlockWriter) -> None:
        self._writer = writer

    def collect(self, events: Sequence[Event]) -> None:
        self._writer.on_whole = self.on_whole
        self._writer.write(events)

    def result(self) -> bytes:
        return encode(self._writer.whole())
