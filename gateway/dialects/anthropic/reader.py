"""Reads a Messages response, streamed or whole."""

from typing import Literal

import msgspec
from msgspec import Struct, convert
from msgspec.json import encode

from gateway.dialects.anthropic import usage
from gateway.dialects.anthropic.blocks import NAME, STREAMED, Block
from gateway.dialects.base import Reader
from gateway.dialects.failures import reported_error
from gateway.messages import Json, Prompt, present
from gateway.streaming import history
from gateway.streaming.assembler import Assembler, Call
from gateway.streaming.jsontext import with_digits


class _PlainDelta(Struct, gc=False, forbid_unknown_fields=True):
    type: Literal["text_delta", "thinking_delta", "input_json_delta"]
    text: str = ""
    thinking: str = ""
    partial_json: str = ""


class _PlainEvent(Struct, gc=False, forbid_unknown_fields=True):
    """The event that nearly every token comes in. Anything else fails to decode as this."""

    type: Literal["content_block_delta"]
    index: int
    delta: _PlainDelta


class _Content(Struct, gc=False):
    """A block or a delta."""

    type: str
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    id: str | None = None
    name: str | None = None


class _Event(Struct, gc=False):
    """An event, or a whole message."""

    type: str = ""
    index: int = 0
    message: Json | str | None = None
    content: list[Json] | None = None
    content_block: Json = {}
    delta: Json = {}
    usage: Json | None = None


_decode_plain = msgspec.json.Decoder(_PlainEvent).decode
_ENDING = ("stop_reason", "stop_sequence", "stop_details", "container")


class MessageReader(Reader):
    def __init__(self, reply: Assembler, door: Prompt | None) -> None:
        super().__init__(reply, door)
        self._blocks: list[Block] = []
        self._by_index: dict[int, Block] = {}
        self._calls: dict[Block, Call] = {}
        self._usage: Json = {}
        self._latest_index: int | None = None
        self._latest = Block({"type": ""})

    def read(self, data: bytes) -> bool:
        try:
            event = _decode_plain(data)
        except msgspec.ValidationError:
            return self._read_any(with_digits(msgspec.json.decode(data), data, "input"))
        delta, block = event.delta, self._latest
        if event.index == self._latest_index:
            if delta.text and block.type == "text":
                block.pieces.append(delta.text)
                self.reply.add_text(delta.text)
                return True
            if delta.thinking and block.type == "thinking":
                block.pieces.append(delta.thinking)
                self.reply.add_reasoning(delta.thinking)
                return True
            if block.type == "tool_use":
                self.reply.add_call(block, fragment=delta.partial_json)
                return True
        return self._read_any(msgspec.json.decode(data))

    def _read_any(self, raw: Json) -> bool:
        event = convert(raw, _Event)
        if event.type == "error" or raw.get("error"):
            raise reported_error(raw)
        match event.type:
            case "message_start" if isinstance(event.message, dict):
                self._begin(event.message)
            case "content_block_start":
                self._open(event.index, event.content_block)
            case "content_block_delta":
                self._add(event.index, raw, event.delta)
            case "content_block_stop":
                if self._by_index.get(event.index) not in self._calls:
                    self._forward(raw)
            case "message_delta":
                self._count(event.usage)
                if reason := event.delta.get("stop_reason"):
                    self.reply.add_finish(self.finish_for(str(reason)))
                self._forward(raw | {"delta": event.delta})
            case "message_stop":
                self.ended = True
            case "message":
                self._begin(raw)
                ending = {name: raw[name] for name in _ENDING if name in raw}
                self._read_any({"type": "message_delta", "delta": ending})
                self.ended = True
            case _:
                return False
        return True

    def _begin(self, message: Json) -> None:
        fields = convert(message, _Event)
        self._count(fields.usage)
        envelope = {name: value for name, value in message.items() if name not in _ENDING}
        self._forward({"type": "message_start", "message": envelope | {"content": []}})
        for index, block in enumerate(fields.content or ()):
            self._open(index, block)

    def _open(self, index: int, start: Json) -> None:
        """A block may come with its content, which is then read as its first delta."""
        fields = convert(start, _Content)
        block = self._latest = self._by_index[index] = Block(start)
        self._latest_index = index
        self._blocks.append(block)
        if block.type == "tool_use":
            if call := self.reply.add_call(block, fields.id or "", fields.name or ""):
                self._calls[block] = call
                if self.door:
                    call.extra[NAME] = start
            if start.get("input"):
                self.reply.add_call(block, fragment=encode(start["input"]).decode())
            return
        is_prose = block.type in ("text", "thinking")
        self.has_own_output |= not is_prose and block.type != "redacted_thinking"
        empty = start | {block.type: ""} if is_prose else start
        self._forward({"type": "content_block_start", "index": index, "content_block": empty})
        self.reply.has_other_output |= bool(self.door)
        if is_prose and (text := start.get(block.type)):
            delta = {"type": f"{block.type}_delta", block.type: text}
            self._add(index, {"type": "content_block_delta", "delta": delta}, delta)

    def _add(self, index: int, raw: Json, delta: Json) -> None:
        fields = convert(delta, _Content)
        if index not in self._by_index:
            if (kind := STREAMED.get(fields.type)) not in ("text", "thinking"):
                return
            self._open(index, {"type": kind})
        block = self._by_index[index]
        if block.type == "tool_use":
            self.reply.add_call(block, fragment=fields.partial_json or "")
            return
        block.add(delta)
        silent = b"" if self.door else None
        if block.type == "text":
            self.reply.add_text(fields.text or "", silent)
        elif block.type == "thinking":
            self.reply.add_reasoning(fields.thinking or "", silent)
        self._forward(raw | {"index": index})

    def _count(self, counts: Json | None) -> None:
        if counts:
            self._usage |= present(**counts)
            self.reply.usage = usage.to_common(self._usage, keep_rest=bool(self.door))

    def _forward(self, event: Json) -> None:
        if self.door:
            self.reply.forward(encode(event))

    def native(self) -> list[Json] | None:
        content = []
        for block in self._blocks:
            if call := self._calls.get(block):
                function = history.call_entry(call)["function"]
                name, given = function["name"], history.arguments_in(function["arguments"])
                content.append(block.fields | {"id": call.id, "name": name, "input": given})
            elif block.type != "tool_use":
                content.append(block.whole())
        if len(self._calls) != len(self.reply.calls):  # a call without a block of its own
            return None
        plain = all(
            block["type"] in ("text", "tool_use") and not block.get("citations")
            for block in content
        )
        return None if plain and not self.door else [{"role": "assistant", "content": content}]
