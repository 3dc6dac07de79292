"""Server-sent events: bytes in, the data of each event out."""

import re

from gateway.errors import UpstreamError
from gateway.streaming.jsontext import MAX_VALUES, has_more_values

_LF, _CR = b"\n\r"
_BOM = b"\xef\xbb\xbf"
_BYTES_PER_VALUE = 8
"""Log probabilities, the densest of real answers, take about as many."""
_COMMENT = re.compile(rb"^:.*", re.MULTILINE)
_ONE_LINE = re.compile(rb"(?:event: (?!error)[\w.]+\n)?data: ([{\[].*)").fullmatch


class ErrorData(bytes):
    """The data of an event that was named `error`."""


class SseParser:
    """Gives the same events however the bytes are split.

    Bare JSON counts as an event: that is how a server that does not stream answers, and how some
    report a failure in mid-stream.
    """

    __slots__ = ("_after_cr", "_limit", "_unfinished")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._unfinished = bytearray()
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if _CR in chunk or self._after_cr:
            chunk = self._normalise_line_ends(chunk)
        if unfinished := self._unfinished:
            seam = len(unfinished) - 1
            unfinished += chunk
            self._check_size(unfinished)
            if unfinished.find(b"\n\n", seam) < 0:
                return []
            chunk = bytes(unfinished)
            unfinished.clear()

        blocks = chunk.split(b"\n\n")
        if rest := blocks.pop():
            unfinished += rest
        events = []
        for block in blocks:
            if block[:7] == b"data: {" and _LF not in block:
                events.append(block[6:])
            elif line := _ONE_LINE(block):
                events.append(line[1])
            elif data := _data_of(block):
                events.append(data)
        if len(chunk) > MAX_VALUES:
            self._check_values(events)
        return events

    def close(self) -> list[bytes]:
        """Some servers end without the last blank line."""
        return self.feed(b"\n\n") if self._unfinished else []

    def _normalise_line_ends(self, chunk: bytes) -> bytes:
        if not chunk:
            return chunk
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk[-1] == _CR
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _check_size(self, unfinished: bytearray) -> None:
        if len(unfinished) > self._limit and not 0 <= unfinished.find(b"\n\n") <= self._limit:
            raise UpstreamError(
                f"One event is larger than {self._limit} bytes (limits.event_bytes).",
                code="upstream_too_large",
            )

    def _check_values(self, events: list[bytes]) -> None:
        most = max(MAX_VALUES, self._limit // _BYTES_PER_VALUE)
        if any(has_more_values(data, most) for data in events):
            message = f"One event has more than {most} values (limits.event_bytes)."
            raise UpstreamError(message, code="upstream_too_large")


def _data_of(block: bytes) -> bytes:
    block = _COMMENT.sub(b"", block.removeprefix(_BOM)).strip()
    if block.startswith((b"{", b"[")):
        return block.replace(b"\n", b" ")
    lines = []
    failed = False
    for line in block.split(b"\n"):
        field, _, value = line.partition(b":")
        if field == b"data":
            lines.append(value)
        elif field == b"event":
            failed = value.strip() == b"error"
        elif field == b"error":
            failed = True
            lines.append(value)
    # Between the lines of JSON a space means the same, and keeps the data fit to be forwarded.
    data = b" ".join(lines).strip()
    return ErrorData(data or b"unspecified error") if failed else data


def frame(data: bytes, event: bytes | None = None) -> bytes:
    """`data` must be one line, as encoded JSON always is."""
    return b"event: %b\ndata: %b\n\n" % (event, data) if event else b"data: %b\n\n" % data
