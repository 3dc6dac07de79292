"""Reads a Chat Completions response, streamed or whole."""

import re
from typing import Any, Literal

import msgspec
from msgspec import Struct

from gateway.dialects import free_text
from gateway.dialects.base import Reader, text_of
from gateway.dialects.chat.merging import finalised, has_content, merge
from gateway.dialects.failures import reported_error
from gateway.messages import Json, Prompt
from gateway.streaming import history
from gateway.streaming.assembler import Assembler
from gateway.streaming.jsontext import with_digits


class _PlainFunction(Struct, gc=False):
    arguments: str
    name: str | None = None


class _PlainCall(Struct, gc=False, forbid_unknown_fields=True):
    index: int
    function: _PlainFunction
    id: str | None = None
    type: str | None = None


class _PlainDelta(Struct, gc=False):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    refusal: Literal[""] | None = None
    tool_calls: list[_PlainCall] | None = None
    annotations: tuple[()] | None = None
    function_call: None = None
    reasoning_details: list[Json] | None = None
    extra_content: None = None


class _PlainChoice(Struct, gc=False):
    delta: _PlainDelta
    index: Literal[0]
    finish_reason: None = None
    error: None = None


class _PlainChunk(Struct, gc=False):
    """The chunk that nearly every token comes in. Anything else fails to decode as this."""

    choices: tuple[_PlainChoice]
    object: Literal["chat.completion.chunk"]  # SDKs skip a chunk that says otherwise
    id: str = ""
    usage: None = None
    error: None = None


_decode_plain = msgspec.json.Decoder(_PlainChunk).decode

_FAILED = re.compile("error|abort|insufficient|malformed")
_ECHOED = re.compile("reason|think|thought|signature|encrypted|extra_content")


class ChatReader(Reader):
    def __init__(self, reply: Assembler, door: Prompt | None) -> None:
        super().__init__(reply, door)
        self._echo: Json = {}
        self._reasoning_field = ""
        self._free_text: list[str] = []
        """The indexes of calls that are text, whose arguments the gateway has to close."""

    def read(self, data: bytes) -> bool:
        try:
            chunk = _decode_plain(data)
        except msgspec.ValidationError:  # also for `[DONE]`, which begins like a list
            if data != b"[DONE]":
                return self._read_any(data)
            self._close_free_text()
            self.ended = True
            return True
        delta = chunk.choices[0].delta
        if delta.tool_calls:
            has_words = delta.content or delta.reasoning_content or delta.reasoning
            if self.reply.calls and not (has_words or delta.reasoning_details):
                for call in delta.tool_calls:
                    name, fragment = call.function.name or "", call.function.arguments
                    self.reply.add_call(str(call.index), call.id or "", name, fragment)
                return True
        elif delta.reasoning is None and delta.reasoning_content is None:
            if delta.content and not delta.reasoning_details:
                self.reply.add_text(delta.content, data if self.door else None, chunk.id)
                return True
        elif self._reasoning_field and not delta.content:
            text = delta.reasoning_content or delta.reasoning
            if text:
                if delta.reasoning_content is not None:
                    self._reasoning_field = "reasoning_content"
                if delta.reasoning_details:
                    merge(self._echo, {"reasoning_details": delta.reasoning_details})
                self.reply.add_reasoning(text, data if self.door else None, chunk.id)
                return True
        return self._read_any(data)

    def _read_any(self, data: bytes) -> bool:
        """Takes what the gateway owns out of the chunk, and forwards the rest."""
        chunk = with_digits(msgspec.json.decode(data), data, "arguments")
        if not isinstance(chunk, dict):
            if chunk and isinstance(chunk, list):
                raise reported_error(chunk)
            return False
        usage = chunk.pop("usage", None)
        progress = self._read_usage(usage or _nested_usage(chunk))
        choices = chunk["choices"] = _objects(chunk.get("choices"))
        only_calls = False
        for choice in choices:
            if isinstance(choice.get("message"), dict) and _lacks_delta(choice):
                self._take_as_delta(choice)
            if not isinstance(choice.get("delta"), dict):
                choice["delta"] = {}
            progress |= any(choice["delta"].values()) or bool(choice.get("finish_reason"))
            if choice.get("index"):
                self.reply.has_other_output = True
            else:
                only_calls = self._read_choice(choice) and len(choices) == 1

        failed = chunk.pop("error", None) or (chunk.get("object") == "error" and chunk)
        if usage and choices:  # sent unasked, which the writer then does too, with the total
            chunk["usage"] = {}
        if self.door and ("usage" in chunk or not (only_calls and self.reply.has_other_output)):
            self.reply.forward(msgspec.json.encode(chunk))
            self.reply.has_other_output |= only_calls
        for choice in choices:
            failed = failed or choice.get("error")
        if failed:
            raise reported_error(failed)
        return progress

    def _take_as_delta(self, choice: Json) -> None:
        """A whole answer, or a closing summary of which only the part not yet streamed is news."""
        delta, reply = choice.pop("message"), self.reply
        for position, call in enumerate(_objects(delta.get("tool_calls"))):
            call["index"] = position
        if not choice.get("index"):
            streamed = {"content": reply.has_text, "tool_calls": reply.calls}
            streamed |= dict.fromkeys(("reasoning", "reasoning_content"), reply.reasoning)
            delta = {name: value for name, value in delta.items() if not streamed.get(name)}
            reply.add_finish("stop", alone=False)
        choice["delta"] = delta

    def _read_usage(self, usage: object) -> bool:
        if not isinstance(usage, dict) or not usage:
            return False
        for name in ("prompt_tokens", "completion_tokens"):
            if type(usage.get(name)) is not int:
                usage[name] = (self.reply.usage or {}).get(name, 0)
        if type(usage.get("total_tokens")) is not int:
            usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
        changed, self.reply.usage = usage != self.reply.usage, usage
        return changed

    def _read_choice(self, choice: Json) -> bool:
        """Returns whether the choice held pieces of calls and nothing else."""
        delta, reply = choice["delta"], self.reply
        calls = _objects(delta.pop("tool_calls", None))
        wants_legacy = self.door and "functions" in self.door.options
        if not wants_legacy and isinstance(legacy := delta.pop("function_call", None), dict):
            calls = calls or [{"function": legacy}]
        has_more = has_content(delta)
        if has_more or "reasoning_content" in delta:
            self._read_content(delta)
            reply.has_other_output |= has_more
        for call in calls:
            if isinstance(call.get("custom"), dict) and not call.get("function"):
                self._read_free_text(call)
            else:
                self._read_call(call)

        if finish := text_of(choice.pop("finish_reason", None)).lower():
            self._close_free_text()
            if _FAILED.search(finish):
                choice.setdefault("error", {"message": f"The model stopped with {finish!r}."})
            reply.add_finish(self.finish_for(finish), alone=not (calls or has_more))
        return bool(calls) and not has_more and not finish

    def _read_content(self, delta: Json) -> None:
        silent = b"" if self.door else None
        reasoning = ""
        for name, value in delta.items():
            if value is None or not _ECHOED.search(name):
                continue
            if name in ("reasoning_content", "reasoning") and isinstance(value, str):
                reasoning = reasoning or value
                if name == "reasoning_content" or not self._reasoning_field:
                    self._reasoning_field = name
            elif value:
                merge(self._echo, {name: value})
        reasoning = reasoning or "".join(
            text_of(detail.get("text") or detail.get("summary"))
            for detail in _objects(delta.get("reasoning_details"))
        )
        if isinstance(content := delta.get("content"), list | dict):
            parts = _objects(content)
            delta["content"] = _joined([part for part in parts if "thinking" not in part])
            if thinking := "".join(_joined(part.get("thinking")) for part in parts):
                reasoning = delta["reasoning_content"] = thinking
                self._reasoning_field = "content"
        self.reply.add_reasoning(reasoning, silent)
        self.reply.add_text(text_of(delta.get("content")), silent)
        self.reply.add_refusal(text_of(delta.get("refusal")))

    def _read_call(self, entry: Json) -> None:
        function = entry.pop("function", None)
        if not isinstance(function, dict):
            function = entry
        arguments = function.pop("arguments", None)
        if arguments is not None and not isinstance(arguments, str):
            arguments = msgspec.json.encode(arguments).decode()
        index, id = entry.pop("index", None), entry.pop("id", None)
        call = self.reply.add_call(
            None if index is None else str(index),
            str(id or ""),
            text_of(function.pop("name", None)),
            arguments or "",
        )
        entry.pop("type", None)
        if call and entry:
            call.extra.update({name: value for name, value in entry.items() if value})

    def _read_free_text(self, entry: Json) -> None:
        index, custom = str(entry.get("index")), entry["custom"]
        fragment = free_text.escaped(text_of(custom.get("input")))
        if index not in self._free_text:
            self._free_text.append(index)
            fragment = free_text.OPENING + fragment
        id, name = text_of(entry.get("id")), text_of(custom.get("name"))
        if call := self.reply.add_call(index, id, name):
            call.extra["type"] = "custom"
        self.reply.add_call(index, fragment=fragment)

    def _close_free_text(self) -> None:
        while self._free_text:
            self.reply.add_call(self._free_text.pop(0), fragment=free_text.CLOSING)

    def native(self) -> list[Json] | None:
        reply = self.reply
        has_calls_with_more = any(call.extra or reply.reasoning for call in reply.calls)
        if not (self._echo or self._reasoning_field or has_calls_with_more):
            return None
        entry = history.reply_entry(reply) | finalised(self._echo)
        if self._reasoning_field == "content":
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": reply.reasoning}]}
            entry["content"] = [thinking, {"type": "text", "text": reply.text}][
                : 1 + bool(reply.text)
            ]
        elif self._reasoning_field:
            entry[self._reasoning_field] = reply.reasoning
        elif reply.reasoning and not self._echo:  # it came in tags, and is wanted back in them
            entry["content"] = f"<think>{reply.reasoning}</think>\n\n{reply.text}"
        for call, call_entry in zip(reply.calls, entry.get("tool_calls", ()), strict=True):
            call_entry.update(call.extra)
            if call_entry["type"] == "custom":
                name, text = call_entry.pop("function")["name"], (call.arguments or {}).get("input")
                call_entry["custom"] = {"name": name, "input": text or ""}
        return [entry]


def _lacks_delta(choice: Json) -> bool:
    """Some providers put a blank delta beside a whole message."""
    delta = choice.get("delta")
    if isinstance(delta, dict) and choice.get("finish_reason"):
        return not has_content(delta)
    return not delta


def _nested_usage(chunk: Json) -> object:
    """Some providers put it under a key of their own, or inside the choice."""
    for holder in (*chunk.values(), *_objects(chunk.get("choices"))):
        if type(holder) is dict and "usage" in holder:
            return holder["usage"]
    return None


def _objects(value: Any) -> list[Json]:
    if type(value) is list:
        return [item for item in value if type(item) is dict]
    return [value] if type(value) is dict else []


def _joined(parts: object) -> str:
    return text_of(parts) or "".join(text_of(part.get("text")) for part in _objects(parts))
