"""`gateway chat`. The answer goes to stdout and everything else to stderr, so it can be piped."""

import asyncio
import json
import os
import re
import sys
import threading
import uuid
from concurrent.futures import Future
from contextlib import suppress
from typing import TextIO

from gateway import events
from gateway.client import Client, Unreachable
from gateway.errors import ConfigError, GatewayError

# Control characters other than tab and newline, and the marks that reorder text on screen.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_BOLD, _DIM, _RED, _GREEN, _YELLOW, _CYAN = "1", "2", "31", "32", "33", "36"
_CANCELLED = 130
_ENDINGS = {
    "length": "The answer was cut off at the model's length limit.",
    "content_filter": "The provider's content filter stopped the answer.",
    "max_rounds": "The run used all of its rounds.",
    "cancelled": "Cancelled.",
    "interrupted": "The gateway stopped before the run finished.",
}


def chat(message: str | None, *, url: str, api_key: str | None, model: str | None) -> int:
    """Answer `message`, or hold a conversation if there is none. Returns the exit code."""
    try:
        session = _Session(Client(url, api_key=api_key), model)
    except ValueError as error:
        raise ConfigError(f"check the gateway's URL and key: {error}") from None
    # The runner turns the first Ctrl-C of each `run` into a cancellation, and raises the second.
    with asyncio.Runner() as runner:
        try:
            if message is not None:
                return runner.run(session.turn(message))
            session.screen.note("Ctrl-C stops an answer. Ctrl-D leaves.")
            code = 0
            while (line := runner.run(session.ask("> "))) is not None:
                if line:
                    code = runner.run(session.turn(line))
            return code
        except KeyboardInterrupt:
            return _CANCELLED
        finally:
            with suppress(KeyboardInterrupt):
                runner.run(session.close())


class _Screen:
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
                mark, style = ("✗", _RED) if event.is_error else ("✓", _GREEN)
                outcome = f"{event.name} ({event.duration_ms} ms) {_short(event.content)}"
                self.note(f"{mark} {self._tag(event.call)} {outcome}", style)
            case events.Done():
                self._calls.clear()
                self.end_line()
                if event.refusal:
                    self.note(f"The model refused: {event.refusal}", _YELLOW)
                if event.error:
                    self.note(f"Error: {event.error.message}", _RED)
                elif event.reason in _ENDINGS:
                    self.note(_ENDINGS[event.reason], _YELLOW)
                if event.cost:
                    self.note(f"${event.cost:.{4 if event.cost >= 0.001 else 6}f}")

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


class _Keyboard:
    """Reads lines without blocking events. A read that was abandoned serves the next caller."""

    def __init__(self) -> None:
        self._pending: asyncio.Future[bytes] | None = None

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


class _Session:
    def __init__(self, client: Client, model: str | None) -> None:
        self.screen = _Screen()
        self._keyboard = _Keyboard()
        self._client = client
        self._model = model
        self._conversation = f"chat-{uuid.uuid4().hex}"
        self._one_question = asyncio.Lock()

    async def ask(self, question: str) -> str | None:
        line = None
        self.screen.open_question(question)
        try:
            line = await self._keyboard.line()
        finally:
            self.screen.close_question(answered=line is not None)
        return line

    async def turn(self, message: str) -> int:
        answer = asyncio.create_task(self._answer(message))
        try:
            return await asyncio.shield(answer)
        except asyncio.CancelledError:
            # The conversation knows its run even while the model has yet to accept it.
            while not answer.done():
                with suppress(GatewayError):
                    if run := (await self._client.conversation(self._conversation))["run"]:
                        await self._client.cancel(run)
                await asyncio.wait([answer], timeout=1)
            return _CANCELLED

    async def close(self) -> None:
        self.screen.end_line()
        with suppress(GatewayError, TimeoutError):
            async with asyncio.timeout(2):
                await self._client.delete_conversation(self._conversation)
        await self._client.aclose()

    async def _answer(self, message: str) -> int:
        questions: dict[str, asyncio.Task[None]] = {}
        run = self._client.run(message, model=self._model, conversation=self._conversation)
        code = 1
        try:
            async for event in run:
                match event:
                    case events.ToolRequest():
                        questions[event.call] = asyncio.create_task(self._approve(event))
                    case events.ToolStart() | events.ToolResult() if event.call in questions:
                        await _withdraw(questions.pop(event.call))
                    case events.Done():
                        await _withdraw(*questions.values())
                        code = 0 if event.reason == "stop" else 1
                self.screen.show(event)
        except GatewayError as error:
            await _withdraw(*questions.values())
            self.screen.note(_explain(error), _RED)
        return code

    async def _approve(self, request: events.ToolRequest) -> None:
        async with self._one_question:
            self.screen.note(f"? {_call(request)}", _YELLOW)
            reply = await self.ask(f"Run {request.name}? [y/N] ")
        approved = (reply or "").lower() in ("y", "yes")
        while True:  # until it lands, or the run's events withdraw the question
            try:
                return await self._client.resolve(request.run, request.call, approved=approved)
            except GatewayError as error:
                if error.failure.status < 500:
                    return self.screen.note(_explain(error), _RED)
                await asyncio.sleep(1)


async def _withdraw(*questions: asyncio.Task[None]) -> None:
    for question in questions:
        question.cancel()
    await asyncio.gather(*questions, return_exceptions=True)


def _explain(error: GatewayError) -> str:
    if isinstance(error, Unreachable):
        return f"{error}. Is `gateway serve` running?"
    if error.failure.code == "cancelled":  # before its first event
        return _ENDINGS["cancelled"]
    if error.failure.code == "invalid_api_key":
        return "Error: The gateway needs a valid key. Put it in GATEWAY_API_KEY."
    return f"Error: {error}"


def _call(event: events.ToolStart | events.ToolRequest) -> str:
    return f"{event.name} {json.dumps(event.arguments, ensure_ascii=False)}"


def _short(text: str) -> str:
    return " ".join(text[:120].split()) + ("…" if len(text) > 120 else "")
