"""`gateway chat`. The answer goes to stdout and everything else to stderr, so it can be piped."""

import asyncio
import uuid
from contextlib import suppress

from gateway import events
from gateway.cli.terminal import ENDINGS, RED, Keyboard, Screen
from gateway.client import Client, Unreachable
from gateway.errors import ConfigError, GatewayError

_CANCELLED = 130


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


class _Session:
    def __init__(self, client: Client, model: str | None) -> None:
        self.screen = Screen()
        self._keyboard = Keyboard()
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
            self.screen.note(_explain(error), RED)
        return code

    async def _approve(self, request: events.ToolRequest) -> None:
        async with self._one_question:
            self._keyboard.forget_typing()
            self.screen.show_request(request)
            reply = await self.ask(f"Run {request.name}? [y/N] ")
        approved = (reply or "").lower() in ("y", "yes")
        while True:  # until it lands, or the run's events withdraw the question
            try:
                return await self._client.resolve(request.run, request.call, approved=approved)
            except GatewayError as error:
                if error.failure.status < 500:
                    return self.screen.note(_explain(error), RED)
                await asyncio.sleep(1)


async def _withdraw(*questions: asyncio.Task[None]) -> None:
    for question in questions:
        question.cancel()
    await asyncio.gather(*questions, return_exceptions=True)


def _explain(error: GatewayError) -> str:
    if isinstance(error, Unreachable):
        return f"{error}. Is `gateway serve` running?"
    if error.failure.code == "cancelled":  # before its first event
        return ENDINGS["cancelled"]
    if error.failure.code == "invalid_api_key":
        return "Error: The gateway needs a valid key. Put it in GATEWAY_API_KEY."
    return f"Error: {error}"
