"""The terminal of `gateway chat`: events as lines of text, and lines from the keyboard."""

import asyncio
import json
import os
import re
import sys
import threading
from concurrent.futures import Future
from typing import TextIO

from gateway import events

# Control characters other than tab and newline, and the marks that reorder text on screen.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_BOLD, _DIM, RED, _GREEN, _YELLOW, _CYAN = "1", "2", "31", "32", "33", "36"
ENDINGS = {
    "length": "The answer was cut off at the model's length limit.",
    "content_filter": "The provider's content filter stopped the answer.",
    "max_rounds": "The run used all of its rounds.",
    "cancelled": "Cancelled.",
    "interrupted": "The gateway stopped before the run finished.",
}


class Screen:
    """Keeps streamed text, whole lines and an open question from running into each other."""

    def __init__(self) -> None:
        self._unfinished: tuple[TextIO, str] | None = None
        self._question = ""
        self._calls: dict[str, int] = {}

    def show(self, event: events.PublicEvent) -> None:
        match event:
            case events.Token():
                self._write(event.text, sys.stdout, "")
            case events.Reasoning():
                self._write(event.text, sys.stderr, _DIM)
            case events.ToolStart():
                self.note(f"→ {self._tag(event.call)} {_short(_call(event))}", _CYAN)
            case events.ToolProgress():
                count = "/".join(f"{n:g}" for n in (event.progress, event.total) if n is not None)
                self.note(f"  {self._tag(event.call)} {_short(event.message or '')} {count}")
            case events.ToolResult(superseded=True):
                self.note(f"  {self._tag(event.call)} dropped: the model changed its arguments")
            case events.ToolResult():
                mark, style = ("✗", RED) if event.is_error else ("✓", _GREEN)
                outcome = f"{event.name} ({event.duration_ms} ms) {_short(event.content)}"
                self.note(f"{mark} {self._tag(event.call)} {outcome}", style)
            case events.Done():
                self._calls.clear()
                self.end_line()
                if event.refusal:
                    self.note(f"The model refused: {event.refusal}", _YELLOW)
                if event.error:
                    self.note(f"Error: {event.error.message}", RED)
                elif event.reason in ENDINGS:
                    self.note(ENDINGS[event.reason], _YELLOW)
                if event.cost:
                    self.note(f"${event.cost:.{4 if event.cost >= 0.001 else 6}f}")

    def show_request(self, request: events.ToolRequest) -> None:
        self.note(f"? {_call(request)}", _YELLOW)

    def note(self, text: str, style: str = _DIM) -> None:
        """Write one line. An open question is repeated below it."""
        self.end_line()
        self._write(text.replace("\n", " ") + "\n", sys.stderr, style)
        self._write(self._question, sys.stderr, _BOLD)

    def open_question(self, question: str) -> None:
        self.end_line()
        self._question = question
        self._write(question, sys.stderr, _BOLD)

    def close_question(self, answered: bool) -> None:
        self._question = ""
        if answered and sys.stdin.isatty():
            self._unfinished = None  # the terminal echoed the newline
        self.end_line()

    def end_line(self) -> None:
        if self._unfinished:
            _emit("\n", self._unfinished[0])
            self._unfinished = None

    def _tag(self, call: str) -> str:
        """Tells apart the lines of calls that run at the same time."""
        return f"[{self._calls.setdefault(call, len(self._calls) + 1)}]"

    def _write(self, text: str, stream: TextIO, style: str) -> None:
        text = _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r", ""))
        if not text:
            return
        if self._unfinished != (stream, style):
            self.end_line()
        self._unfinished = None if text.endswith("\n") else (stream, style)
        _emit(f"\x1b[{style}m{text}\x1b[0m" if style and stream.isatty() else text, stream)


def _emit(text: str, stream: TextIO) -> None:
    try:
        stream.buffer.write(text.encode(stream.encoding, "replace"))
        stream.flush()
    except BrokenPipeError:  # `| head` has read enough, but the run should still end tidily
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class Keyboard:
    """Reads lines without blocking events. A read that was abandoned serves the next caller."""

    def __init__(self) -> None:
        self._pending: asyncio.Future[bytes] | None = None

    def forget_typing(self) -> None:
        """What a person typed before a question is no answer to it. A pipe's lines are."""
        if not sys.stdin.isatty():
            return
        if sys.platform != "win32":
            import termios

            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        if self._pending and self._pending.done():
            self._pending = None

    async def line(self) -> str | None:
        if not self._pending:
            result: Future[bytes] = Future()
            threading.Thread(target=self._read, args=[result], daemon=True).start()
            self._pending = asyncio.wrap_future(result)
        line = await asyncio.shield(self._pending)
        self._pending = None
        return line.decode(sys.stdin.encoding, "replace").strip() if line else None

    @staticmethod
    def _read(result: Future[bytes]) -> None:
        # Unbuffered: a daemon thread that holds stdin's buffer lock aborts Python on exit.
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
            result.set_result(stdin.readline())


def _call(event: events.ToolStart | events.ToolRequest) -> str:
    return f"{event.name} {json.dumps(event.arguments, ensure_ascii=False)}"


def _short(text: str) -> str:
    return " ".join(text[:120].split()) + ("…" if len(text) > 120 else "")
