"""Turns a request into the writes that answer it."""

import itertools
import re
import time
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import msgspec

from benchmarks.mock.frames import Chat, Dialect
from benchmarks.mock.script import LAST_WORD, Script, last_script

RECORDINGS = Path(__file__).parents[3] / "shared" / "streams"
TOOL_RESULT = re.compile(rb'"(tool_call_id|tool_use_id|function_call_output)"')
Writes = Iterator[tuple[bytes, float | None]]
"""Bytes to send, and the `time.monotonic()` at which to go on; `None` after the last."""


class Model:
    def __init__(self) -> None:
        self.releases = 0
        self._streams = itertools.count()

    def answer(self, dialect: Dialect, body: bytes) -> Writes:
        script = last_script(body)
        if (script.calls or script.recording) and not TOOL_RESULT.search(body):
            if script.recording:
                return at_once((RECORDINGS / script.recording).read_bytes())
            name = offered_name(script, body)
            if script.argument_bytes:
                return at_once(long_call(name, script.argument_bytes))
            return calls(name, script)
        if script.calls:
            check_results(script, body)
        if script.gap_ms:
            return self._paced(dialect, script)
        note = f"@{len(body)}" if script.tell_size else ""
        return at_once(whole_answer(dialect, script, note))

    def _paced(self, dialect: Dialect, script: Script) -> Writes:
        # Streams are spread evenly over the gap, however fast the server opened them: tokens that
        # arrive together share one wake-up, and so look cheaper.
        gap = script.gap_ms / 1000
        phase = next(self._streams) * 0.618034 % 1 * gap
        due = time.monotonic() // gap * gap + phase
        releases, tokens, opening = self.releases, [], dialect.opening()
        for number in itertools.count():
            released = script.tokens is None and self.releases > releases
            word = LAST_WORD if released else script.word
            stop = "." if script.sentence and (number + 1) % script.sentence == 0 else ""
            tokens.append(f"{word}~{number}@{time.monotonic_ns() // 1000}{stop} ")
            frame, opening = opening + dialect.token(tokens[-1], number), b""
            if released or len(tokens) == script.tokens:
                yield frame + dialect.closing(tokens), None
                return
            due += gap
            yield frame, due


def at_once(frames: bytes) -> Writes:
    yield frames, None


@lru_cache(maxsize=16)
def whole_answer(dialect: Dialect, script: Script, note: str) -> bytes:
    tokens = [f"{script.word}~{number}{note} " for number in range(script.tokens)]
    frames = b"".join(map(dialect.token, tokens, itertools.count()))
    return dialect.opening() + frames + dialect.closing(tokens)


def calls(name: str, script: Script) -> Writes:
    chat, began = Chat(), time.monotonic()
    frames = chat.opening()
    for index, ms in enumerate(script.waits_ms):
        frames += chat.call(index, name) + chat.arguments(index, '{"ms":')
        if script.call_ms:
            yield frames, began + (index + 1) * script.call_ms / 1000
            frames = b""
        frames += chat.arguments(index, f"{ms}}}")
    yield frames + chat.closing([]), None


@lru_cache(maxsize=2)
def long_call(name: str, size: int) -> bytes:
    # Braces and quotes inside the text, as in source code, tempt a reader to parse at each one.
    chat, line = Chat(), 'if (a) { say("b"); }\n'
    lines = size // len(msgspec.json.encode(line)[1:-1])
    text = msgspec.json.encode({"lines": lines, "text": line * lines}).decode()
    frames = b"".join(chat.arguments(0, text[at : at + 4]) for at in range(0, len(text), 4))
    return chat.opening() + chat.call(0, name) + frames + chat.closing([])


def offered_name(script: Script, body: bytes) -> str:
    """A server may put a prefix on a tool's name."""
    for tool in msgspec.json.decode(body).get("tools", []):
        if tool["function"]["name"].endswith(script.tool):
            return tool["function"]["name"]
    raise ValueError(f"the tool {script.tool} was not offered")


def check_results(script: Script, body: bytes) -> None:
    messages = msgspec.json.decode(body)["messages"]
    results = [str(message["content"]) for message in messages if message["role"] == "tool"]
    wrong = [result for result in results if "done" not in result or "Error" in result]
    if wrong or len(results) != script.calls:
        raise ValueError(f"{len(results)} results for {script.calls} calls; wrong: {wrong!s:.300}")
