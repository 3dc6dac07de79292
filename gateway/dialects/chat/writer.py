"""A run as one Chat Completion: one id and one finish reason, however many rounds it took."""

import re
import time
from collections.abc import Container, Sequence

from msgspec import DecodeError, Struct
from msgspec.json import Decoder, decode, encode

from gateway.dialects.base import Collector, Writer, failure_of
from gateway.dialects.chat.merging import finalised, has_content, merge
from gateway.dialects.failures import openai_error
from gateway.dialects.free_text import FreeText
from gateway.events import ClientCall, Done, Event, Frame, Reasoning, Start, Token
from gateway.messages import Json

_ROLE = re.compile(rb'"role": ?"assistant", ?|, ?"role": ?"assistant"')
_MAX_CHOICES = 128
_OWN = frozenset({"id", "object", "created", "model", "choices"})
"""What the last chunk has anyway."""
_ENVELOPE = ("id", "created", "model", "system_fingerprint")


class _Chunks:
    """Events as chunk objects."""

    def __init__(self) -> None:
        self.envelope: Json = {}
        self.opened: dict[int, None] = {}
        self._calls: dict[str, Json] = {}
        self._call_finish = ""
        self._free_text: FreeText | None = None
        self.has_unasked_usage = False
        self._forwarded_refusal = False
        # Fields from chunks with nothing to say wait for the last chunk.
        self._late: Json = {}
        self._late_in_choice: Json = {}
        self._annotations: list[object] = []  # SDKs cannot join them across chunks

    def of(self, event: Event) -> list[Json]:
        if type(event) is Frame:
            return self._forwarded(decode(event.data))
        if type(event) is Token:
            return [self.chunk({"content": event.text})]
        if type(event) is Reasoning:
            return [self.chunk({"reasoning_content": event.text})]
        if type(event) is ClientCall:
            ending = [] if event.call in self._calls else self._end_call()
            return [*ending, self.chunk({"tool_calls": [self._call_delta(event)]})]
        if type(event) is Start:
            self.envelope = {
                "id": f"chatcmpl-{event.run}",
                "object": "chat.completion.chunk",
                "created": int(time.time()),
                "model": event.model,
            }
        elif type(event) is Done:
            return self._ending(event)
        return []

    def chunk(self, delta: Json, index: int = 0) -> Json:
        if index not in self.opened:
            self.opened[index] = None
            delta = {"role": "assistant"} | delta
        return self.envelope | {
            "choices": [{"index": index, "delta": delta, "finish_reason": None}]
        }

    def _forwarded(self, chunk: Json) -> list[Json]:
        if not self.opened:
            self.envelope |= {name: chunk[name] for name in _ENVELOPE if chunk.get(name)}
        self.has_unasked_usage |= chunk.pop("usage", None) is not None
        choices = chunk["choices"]
        for choice in choices:
            if not choice.get("index") and isinstance(choice["delta"].get("annotations"), list):
                self._annotations += choice["delta"].pop("annotations")
        if not any(map(_says_something, choices)):
            _keep_given(chunk, _OWN, self._late)
            for choice in choices:
                _keep_given(choice, ("delta",), self._late_in_choice)
            return []
        earlier: list[Json] = []
        for choice in choices:
            index = choice["index"] = choice["index"] if type(choice.get("index")) is int else 0
            # SDKs expect the choices to begin in order.
            for other in range(min(index, _MAX_CHOICES)):
                if other not in self.opened:
                    earlier.append(self.chunk({}, other))
            delta = choice["delta"]
            choice.setdefault("finish_reason", None)
            if index in self.opened:
                delta.pop("role", None)  # SDKs would join the repeats into one long role
            else:
                self.opened[index] = None
                delta["role"] = "assistant"
            if not index:
                self._forwarded_refusal |= bool(delta.get("refusal"))
                for name in ("function_call", "tool_calls"):
                    self._call_finish = name if delta.get(name) else self._call_finish
        return [*earlier, chunk | self.envelope]

    def _call_delta(self, event: ClientCall) -> Json:
        self._call_finish = "tool_calls"
        body: Json = {}
        delta: Json = {}
        if event.call not in self._calls:
            self._calls[event.call] = {}
            delta, body = {"id": event.call, "type": "function"}, {"name": event.name}
            self._free_text = FreeText() if (event.extra or {}).get("type") == "custom" else None
        if self._free_text:
            delta["custom"] = body | {"input": self._free_text.feed(event.arguments)}
        else:
            delta["function"] = {"arguments": event.arguments} | body
        sent = self._calls[event.call]
        fresh = {name: value for name, value in (event.extra or {}).items() if name not in sent}
        sent |= fresh
        return {"index": len(self._calls) - 1} | delta | fresh

    def _end_call(self) -> list[Json]:
        rest = self._free_text.rest() if self._free_text else ""
        delta = {"index": len(self._calls) - 1, "custom": {"input": rest}}
        return [self.chunk({"tool_calls": [delta]})] if rest else []

    def _ending(self, done: Done) -> list[Json]:
        chunks = self._end_call()
        owed = done.refusal and not self._forwarded_refusal
        chunks += [self.chunk({"refusal": done.refusal})] if owed else []
        finish = {"stop": self._call_finish or "stop", "max_rounds": "length"}
        last = self._late | self.chunk(
            {"annotations": self._annotations} if self._annotations else {}
        )
        last["choices"] = [self._late_in_choice | last["choices"][0]]
        last["choices"][0]["finish_reason"] = finish.get(done.reason, done.reason)
        return [*chunks, last]


def _keep_given(fields: Json, but: Container[str], kept: Json) -> None:
    for name, value in fields.items():
        if value and name not in but:
            kept[name] = value


def _says_something(choice: Json) -> bool:
    return bool(choice.get("index") or choice.get("logprobs")) or has_content(choice["delta"])


class ChunkWriter(Writer):
    def __init__(self, include_usage: bool) -> None:
        self._include_usage = include_usage
        self._chunks = _Chunks()
        self._id: object = None
        self._token_frame = b""

    def write(self, events: Sequence[Event]) -> bytes:
        frames = []
        for event in events:
            if type(event) is Frame and event.label and self._id:
                data = event.data
                if event.label != self._id:
                    data = data.replace(encode(event.label), encode(self._id), 1)
                if data.find(b'"role"') >= 0:
                    data = _ROLE.sub(b"", data)
                frames.append(data)
            elif type(event) is Token and self._id:
                frames.append(self._token(event.text))
            elif type(event) is Done:
                frames += self._ending(event)
            else:
                frames += map(encode, self._chunks.of(event))
                if 0 in self._chunks.opened:
                    self._id = self._chunks.envelope["id"]
        return b"data: %b\n\n" % b"\n\ndata: ".join(frames) if frames else b""

    def _token(self, text: str) -> bytes:
        if not self._token_frame:
            template = encode(self._chunks.chunk({"content": 0})).replace(b"%", b"%%")
            self._token_frame = template.replace(b'"content":0', b'"content":%b')
        return self._token_frame % encode(text)

    def _ending(self, done: Done) -> list[bytes]:
        if failure := failure_of(done):
            return [encode(openai_error(failure))]
        chunks = self._chunks.of(done)
        if self._include_usage and done.usage:
            chunks.append(self._chunks.envelope | {"choices": [], "usage": done.usage})
        elif self._chunks.has_unasked_usage and done.usage:
            chunks[-1]["usage"] = done.usage
        return [*map(encode, chunks), b"[DONE]"]


class _OnlyText(Struct, gc=False, forbid_unknown_fields=True):
    content: str
    role: str | None = None


class _TextChoice(Struct, gc=False):
    delta: _OnlyText
    logprobs: None = None


class _TextChunk(Struct, gc=False):
    choices: tuple[_TextChoice]


_decode_text = Decoder(_TextChunk).decode


def _mere_text(event: Event) -> str | None:
    if type(event) is Frame and event.label:
        try:
            return _decode_text(event.data).choices[0].delta.content
        except (DecodeError, ValueError):
            return None
    return event.text if type(event) is Token else None


class CompletionCollector(Collector):
    def __init__(self) -> None:
        self._chunks = _Chunks()
        self._fields: Json = {}
        self._choices: dict[int, Json] = {}

    def collect(self, events: Sequence[Event]) -> None:
        for event in events:
            content = self._choices[0]["delta"].get("content") if 0 in self._choices else None
            if content and (text := _mere_text(event)):
                content.write(text)
                continue
            for chunk in self._chunks.of(event):
                for choice in chunk.pop("choices"):
                    merge(self._choices.setdefault(choice["index"], {}), choice)
                self._fields |= chunk
            if type(event) is Done and event.usage:
                self._fields["usage"] = event.usage

    def result(self) -> bytes:
        choices = [finalised(choice) for _, choice in sorted(self._choices.items())]
        for choice in choices:
            message = choice["message"] = {"content": None} | choice.pop("delta")
            for call in message.get("tool_calls") or ():
                if isinstance(call, dict):
                    call.pop("index", None)
            if not message.keys() & {"tool_calls", "function_call", "refusal", "audio"}:
                message["content"] = message["content"] or ""
        return encode(self._fields | {"object": "chat.completion", "choices": choices})
