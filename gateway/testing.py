"""A model that follows a script, for testing an app's tools and hooks with no network.

model = ScriptedModel([call("refund", order_id=7)], "Done.")
gateway = Gateway(tools=[refund], upstream=model)
"""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass

import httpx
import msgspec

from gateway.messages import Json
from gateway.streaming import sse

__all__ = ["ScriptedModel", "call", "reasoning"]


@dataclass(frozen=True)
class _Call:
    name: str
    arguments: Json


@dataclass(frozen=True)
class _Reasoning:
    text: str


Piece = str | _Call | _Reasoning
Round = Piece | Sequence[Piece]


def call(name: str, /, **arguments: object) -> Piece:
    """A tool call, as a piece of a round."""
    return _Call(name, arguments)


def reasoning(text: str) -> Piece:
    return _Reasoning(text)


class ScriptedModel(httpx.AsyncBaseTransport):
    """Answers each model call with its next round: text, or a list of text pieces and calls.

    A round may also be a function of the request. One that is last answers from then on;
    otherwise a call past the script's end fails. `pause` is the seconds between two pieces, and
    `name` is how it lists itself.

    It stands where the network would be, so all above it is the real thing. `requests` has what
    it was sent, as Chat Completions bodies.
    """

    def __init__(
        self, *rounds: Round | Callable[[Json], Round], pause: float = 0, name: str = "scripted"
    ) -> None:
        self._name = name
        self.requests: list[Json] = []
        self._rounds = list(rounds)
        self._pause = pause
        self._calls = 0

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if request.url.path.endswith("/models"):
            return httpx.Response(200, json={"data": [{"id": self._name}]})
        if not request.url.path.endswith("/chat/completions"):
            return _refusal("The scripted model only chats.")
        self.requests.append(body := msgspec.json.decode(request.content))
        self._calls += 1
        if not self._rounds:
            return _refusal(f"The script has no round for model call {self._calls}.")
        is_standing = len(self._rounds) == 1 and callable(self._rounds[0])
        scripted = self._rounds[0] if is_standing else self._rounds.pop(0)
        round = scripted(body) if callable(scripted) else scripted
        pieces = [round] if isinstance(round, Piece) else round
        deltas = list(_deltas(pieces, self._calls))
        usage = {"prompt_tokens": len(request.content) // 4, "completion_tokens": len(deltas)}
        return httpx.Response(200, content=self._stream(body["model"], deltas, usage))

    async def _stream(self, model: str, deltas: list[Json], usage: Json) -> AsyncIterator[bytes]:
        def chunk(delta: Json, finish: str | None = None, **fields: object) -> bytes:
            choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
            return sse.frame(msgspec.json.encode({"model": model, "choices": choices} | fields))

        for delta in deltas:
            yield chunk(delta)
            await asyncio.sleep(self._pause)
        yield chunk({}, "stop", usage=usage) + sse.frame(b"[DONE]")


def _refusal(message: str) -> httpx.Response:
    return httpx.Response(400, json={"error": {"message": message, "code": "script_ended"}})


def _deltas(pieces: Sequence[Piece], number: int) -> Iterator[Json]:
    """Arguments come in fragments, as a real model writes them."""
    index = 0
    for piece in pieces:
        if isinstance(piece, str):
            yield {"content": piece}
        elif isinstance(piece, _Reasoning):
            yield {"reasoning": piece.text}
        else:
            opening = {"id": f"call_{number}_{index}", "function": {"name": piece.name}}
            yield {"tool_calls": [{"index": index} | opening]}
            text = msgspec.json.encode(piece.arguments).decode()
            for fragment in re.findall(f".{{1,{max(4, len(text) // 10)}}}", text):
                yield {"tool_calls": [{"index": index, "function": {"arguments": fragment}}]}
            index += 1
