"""Reads what a server sent, once the clock has stopped, and checks that all of it came."""

import asyncio
import re
import time
from collections.abc import Iterator
from typing import Any

import msgspec

from benchmarks.mock.script import LAST_WORD, Script

TOKEN = re.compile(r"(\w+)~(\d+)(?:@(\d+))?")


class BenchmarkError(Exception):
    """A server did not do the work, so there is no figure."""


class Reply:
    """The bytes of one answer, each piece with the time it arrived."""

    def __init__(self) -> None:
        self.status = 200
        self.headers: dict[bytes, bytes] = {}
        self.pieces: list[tuple[int, bytes]] = []
        self.begun = asyncio.Event()
        """Set at the first token, or at the end if there is none."""
        self.ended = asyncio.Event()

    def add(self, piece: bytes) -> None:
        self.pieces.append((time.monotonic_ns() // 1000, piece))
        if not self.begun.is_set() and b"~0" in piece:
            self.begun.set()

    def end(self) -> None:
        self.begun.set()
        self.ended.set()

    def texts(self) -> list[tuple[int, str]]:
        """Each piece of the answer's text with its arrival, from an answer that ended well."""
        if self.status != 200:
            raise self._error(f"status {self.status}")
        texts, finished = [], False
        for arrival, data in self._payloads():
            payload = None if data == b"[DONE]" else msgspec.json.decode(data)
            if isinstance(payload, dict) and (payload.get("error") or payload.get("errorText")):
                raise self._error("an error in the stream")
            finished = finished or is_last(payload)
            if text := text_of(payload):
                texts.append((arrival, text))
        if not finished:
            raise self._error("the stream was cut short")
        return texts

    def check(self, script: Script) -> list[tuple[int, int]]:
        """Every token came, once and in order. Gives the arrival and number of those with one."""
        tokens = [(at, found) for at, text in self.texts() for found in TOKEN.finditer(text)]
        words = [script.word] * (script.tokens or len(tokens) - 1)
        words += [] if script.tokens else [LAST_WORD]
        if [(found[1], int(found[2])) for _, found in tokens] != [
            (word, number) for number, word in enumerate(words)
        ]:
            raise self._error(f"wrong tokens: {len(tokens)} came, {len(words)} were sent")
        return [(at, int(found[3])) for at, found in tokens if found[3]]

    def delays_ms(self, script: Script) -> list[float]:
        return [(arrival - sent) / 1000 for arrival, sent in self.check(script)]

    def request_size(self, script: Script) -> int:
        return self.check(script)[0][1]

    def _payloads(self) -> Iterator[tuple[int, bytes]]:
        if self.pieces and b"json" in self.headers.get(b"content-type", b""):
            yield self.pieces[-1][0], b"".join(piece for _, piece in self.pieces)
            return
        rest = b""
        for arrival, piece in self.pieces:
            *lines, rest = (rest + piece).split(b"\n")
            yield from ((arrival, line[5:].strip()) for line in lines if line.startswith(b"data:"))

    def _error(self, problem: str) -> BenchmarkError:
        tail = b"".join(piece for _, piece in self.pieces[-8:])[-400:]
        return BenchmarkError(f"{problem}; the reply ends {tail!r}")


def text_of(payload: Any) -> str | None:
    match payload:
        case {"choices": [{"index": index}, *_]} if index:
            return None
        case (
            {"choices": [{"delta": {"content": text}} | {"message": {"content": text}}, *_]}
            | {"type": "token", "text": text}
            | {"type": "content_block_delta", "delta": {"text": text}}
            | {"type": "response.output_text.delta", "delta": text}
            | {"type": "text-delta" | "TEXT_MESSAGE_CONTENT", "delta": text}
            | {"reply": text}
        ):
            return text
        case {"delta": text} if len(payload) == 1:
            return text
    return None


def is_last(payload: Any) -> bool:
    match payload:
        case (
            None
            | {"type": "done", "reason": "stop" | "length" | "content_filter"}
            | {"type": "message_stop" | "RUN_FINISHED"}
            | {"type": "response.completed" | "response.incomplete"}
            | {"object": "chat.completion"}
            | {"reply": _}
        ):
            return True
    return False
