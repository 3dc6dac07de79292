"""Reads a Responses response, streamed or whole.

Servers leave out indexes, deltas or closing events. What is forwarded has none of these gaps: an
item is added before anything about it, and a part is announced before its deltas.
"""

import re
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct, convert
from msgspec.json import encode

from gateway.dialects import free_text
from gateway.dialects.base import Reader, text_of
from gateway.dialects.failures import reported_error
from gateway.dialects.responses import tools, usage
from gateway.dialects.responses.items import NAME, PROSE, PROSE_OF_DELTA, REFUSAL, TEXT, Prose
from gateway.messages import Json, Prompt
from gateway.streaming import history
from gateway.streaming.assembler import Assembler, Call
from gateway.streaming.jsontext import with_digits


class _Event(Struct, gc=False):
    type: str = ""
    item_id: str | None = None
    output_index: int | None = None
    content_index: int | None = None
    summary_index: int | None = None


class _PlainDelta(_Event, gc=False, forbid_unknown_fields=True):
    """The event that nearly every token comes in."""

    delta: str = ""
    logprobs: tuple[()] | None = None
    sequence_number: int = 0
    obfuscation: str = ""


class _ItemFields(Struct, gc=False):
    type: str
    id: str | None = None
    call_id: str | None = None
    name: str | None = None


class _Response(Struct, gc=False):
    status: str | None = None
    output: list[Json] | None = None
    usage: Json | None = None
    incomplete_details: Json | None = None


class _Item:
    __slots__ = ("call", "fields", "is_call", "is_done", "label", "streamed")

    def __init__(self, label: str, fields: Json) -> None:
        self.label = label
        self.fields = fields
        self.is_call = self.is_done = False
        self.call: Call | None = None
        self.streamed: set[tuple[str, int]] = set()


_decode_plain = msgspec.json.Decoder(_PlainDelta).decode
_ARGUMENTS = "response.function_call_arguments"
_FREE_TEXT = "response.custom_tool_call_input.delta"
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_SUMMED_UP = {f"{prose.text_events}.done": prose for prose in PROSE.values()}
_EVENT_NAME = re.compile(r"response\.[\w.-]+", re.ASCII)


class ResponseReader(Reader):
    def __init__(self, reply: Assembler, door: Prompt | None) -> None:
        super().__init__(reply, door)
        self._items: list[_Item] = []
        self._known: dict[str | int, _Item] = {}
        self._part: tuple[_Item, Prose, int] | None = None
        self._place: object = None
        self._add: Callable[..., None] = reply.add_text
        self._has_remarked = False

    def read(self, data: bytes) -> bool:
        try:
            event = _decode_plain(data)
        except msgspec.ValidationError:
            return self._read_any(with_digits(msgspec.json.decode(data), data, "arguments"))
        if event.delta:
            place = event.type, event.output_index, event.content_index, event.summary_index
            if (place, event.item_id) == self._place:
                self._add(event.delta)
                return True
            if event.type == f"{_ARGUMENTS}.delta":
                self._add_arguments(self._find(event), event.delta)
                return True
        return self._read_any(msgspec.json.decode(data))

    def _read_any(self, raw: Json) -> bool:
        event = convert(raw, _Event)
        kind = event.type
        if kind == "error" or raw.get("error"):
            raise reported_error(raw)
        if prose := PROSE_OF_DELTA.get(kind):
            self._read_delta(event, prose, raw)
        elif kind == f"{_ARGUMENTS}.delta":
            self._add_arguments(self._find(event), text_of(raw.get("delta")))
        elif kind == f"{_ARGUMENTS}.done":
            self._complete_arguments(self._find(event), raw | {"type": "function_call"})
        elif kind == _FREE_TEXT and (item := self._find(event)) and item.is_call:
            self._add_arguments(item, free_text.escaped(text_of(raw.get("delta"))))
        elif kind == "response.output_item.added":
            self._add_item(raw.get("item"), event.output_index)
        elif kind == "response.output_item.done":
            self._finish_item(raw.get("item"), event.output_index)
        elif prose := _SUMMED_UP.get(kind):
            self._catch_up(self._holder(event, prose), prose, _index(event, prose), raw)
        elif kind.endswith("_part.done"):
            self._finish_part(event, convert(raw.get("part"), Json))
        elif kind in _ENDINGS:
            self._end({"status": kind.partition(".")[2]} | convert(raw.get("response"), Json))
        elif not kind and "output" in raw:
            self._end(raw)
        elif not _EVENT_NAME.fullmatch(kind):
            return False
        elif "response" not in raw and not kind.endswith("_part.added"):
            self._forward(self._find(event), raw)
        return True

    def _find(self, event: _Event) -> _Item | None:
        if item := self._known.get(event.item_id or ""):
            return item
        if event.output_index is not None:
            return self._known.get(event.output_index)
        return self._items[-1] if self._items else None

    def _holder(self, event: _Event, prose: Prose) -> _Item:
        item = self._find(event)
        if item and item.fields["type"] == prose.item:
            return item
        return self._add_item({"type": prose.item, "id": event.item_id}, event.output_index)

    def _add_item(self, raw: Any, index: int | None) -> _Item:
        fields = convert(raw, _ItemFields)
        item = _Item(str(len(self._items)), raw)
        self._items.append(item)
        self._known |= {
            key: item for key in (index, fields.call_id, fields.id) if key not in (None, "")
        }
        self._part = self._place = None
        item.is_call = fields.type == "function_call" or self._is_the_clients(raw)
        if item.is_call:
            self._name_call(item, raw)
            if fields.type == "custom_tool_call":
                self._add_arguments(item, free_text.OPENING)
        else:
            self.has_own_output |= fields.type not in ("message", "reasoning")
            self._forward(
                item, {"type": "response.output_item.added", "item": raw, "may_move": self.may_move}
            )
        return item

    def _is_the_clients(self, raw: Json) -> bool:
        """Providers report calls of their own tools in some of the same kinds of item."""
        is_call = raw["type"] in tools.CALLS and bool(raw.get("call_id"))
        return is_call and raw.get("execution") != "server" and self.reply.offers(tools.called(raw))

    def _name_call(self, item: _Item, raw: Json) -> None:
        if not (item.call and item.call.name):
            name = tools.called(raw)
            if not (raw.get("namespace") or self.reply.offers(name)):  # as written, to be mended
                name = text_of(raw.get("name")) or name
            item.call = self.reply.add_call(item, raw.get("call_id") or "", name)
        # A plain call of a tool that is more than a function gets its form from the request.
        is_plain = raw["type"] == "function_call" and not raw.get("namespace")
        is_as_declared = self.door and tools.called(raw) not in self.door.call_forms
        if item.call and (is_as_declared or not is_plain):
            item.call.extra[NAME] = raw

    def _finish_item(self, raw: Any, index: int | None) -> None:
        fields = convert(raw, _ItemFields)
        item = self._known.get(fields.id or "") or self._known.get(fields.call_id or "")
        if not item and index is not None:
            item = self._known.get(index)
        if not item or item.fields["type"] != fields.type:
            item = self._add_item(raw, index)
        if item.is_done:
            return
        if item.is_call:
            self._name_call(item, raw)
            self._complete_arguments(item, raw)
        elif fields.type in ("message", "reasoning") and not (item.streamed and self.door):
            self._read_unsaid(item, raw)
        item.fields, item.is_done = raw, True
        self._part = self._place = None
        self._forward(item, {"type": "response.output_item.done", "item": raw})

    def _read_unsaid(self, item: _Item, raw: Json) -> None:
        """The history keeps the whole item, so a filter must see what only its end holds."""
        streamed = {holder for holder, _ in item.streamed}
        for holder in ("summary", "content"):
            parts = None if holder in streamed else raw.get(holder)
            for position, part in enumerate(convert(parts or [], list[Json])):
                prose = PROSE.get(text_of(part.get("type")))
                if prose and not (
                    streamed and text_of(part.get(prose.field)) in self.reply.reasoning
                ):
                    self._close_part(item, prose, position, part)

    def _add_arguments(self, item: _Item | None, fragment: str) -> None:
        if item and item.is_call:
            self._part = self._place = None
            item.call = self.reply.add_call(item, fragment=fragment)

    def _complete_arguments(self, item: _Item | None, raw: Json) -> None:
        sent = item.call.written.joined() if item and item.call else ""
        if rest := tools.arguments_of(raw).removeprefix(sent):
            self._add_arguments(item, rest)

    def _read_delta(self, event: _Event, prose: Prose, raw: Json) -> None:
        if text := text_of(raw.get("delta")):
            self._say(item := self._holder(event, prose), prose, _index(event, prose), raw, text)
            if prose is not REFUSAL:
                place = event.type, event.output_index, event.content_index, event.summary_index
                self._place = place, event.item_id
                self._add = self._taker(item, prose)

    def _say(self, item: _Item, prose: Prose, index: int, raw: Json, text: str) -> None:
        if self._part != (item, prose, index):
            self._part, self._place = (item, prose, index), None
            self._part_from_commentary(item, prose)
            item.streamed.add((prose.holder, index))
            self._forward(item, {"type": "part.begin", "kind": prose.name, "index": index})
        silent = b"" if self.door else None
        if prose is REFUSAL:
            self.reply.add_refusal(text)
        else:
            self._taker(item, prose)(text, silent)
        self._forward(item, raw | {"type": f"{prose.text_events}.delta", "delta": text})

    def _taker(self, item: _Item, prose: Prose) -> Callable[..., None]:
        is_answer = prose is TEXT and not (self.wants_json and _is_commentary(item))
        return self.reply.add_text if is_answer else self.reply.add_reasoning

    def _part_from_commentary(self, item: _Item, prose: Prose) -> None:
        """In one text, a message would run on from the remark before it."""
        if prose is TEXT and not (self.door or self.wants_json or item.streamed):
            if self._has_remarked:
                self.reply.add_text("\n\n")
            self._has_remarked = _is_commentary(item)

    def _catch_up(self, item: _Item, prose: Prose, index: int, whole: Json) -> None:
        text = text_of(whole.get(prose.field))
        if text and (prose.holder, index) not in item.streamed and not item.is_done:
            self._say(item, prose, index, {}, text)

    def _finish_part(self, event: _Event, part: Json) -> None:
        if prose := PROSE.get(text_of(part.get("type"))):
            self._close_part(self._holder(event, prose), prose, _index(event, prose), part)

    def _close_part(self, item: _Item, prose: Prose, index: int, part: Json) -> None:
        self._catch_up(item, prose, index, part)
        self._part = self._place = None
        self._forward(item, {"type": "part.end", "part": part, "index": index})

    def _end(self, raw: Json) -> None:
        response = convert(raw, _Response)
        if response.usage:
            self.reply.usage = usage.to_common(response.usage, keep_rest=bool(self.door))
        if raw.get("error") or response.status not in (None, "completed", "incomplete"):
            raise reported_error(raw.get("error") or f"The response is {response.status}.")
        # The last event repeats the output, at times under other ids, or with items missing.
        nothing_came = not self._items
        for item in response.output or ():
            if nothing_came or text_of(item.get("id") or item.get("call_id")) in self._known:
                self._finish_item(item, None)
            if nothing_came:
                self._known.clear()
        if response.status == "incomplete":
            filtered = (response.incomplete_details or {}).get("reason") == "content_filter"
            self.reply.add_finish("content_filter" if filtered else "length")
        self.ended = True
        if self.door:
            self.reply.forward(encode({"type": "round.end", "response": raw | {"output": []}}))

    def _forward(self, item: _Item | None, event: Json) -> None:
        if self.door and item and not item.is_call:
            self.reply.has_other_output = True
            self.reply.forward(encode(event), item.label)

    def native(self) -> list[Json] | None:
        items = []
        for item in self._items:
            if item.call:
                items.append(_settled(item.fields, item.call))
            elif item.fields["type"] == "message" and not item.is_done:
                return None
            elif item.is_done and not item.is_call:
                items.append(item.fields)
        return items if sum(bool(i.call) for i in self._items) == len(self.reply.calls) else None

    def reworded(self, native: list[Json]) -> list[Json] | None:
        ids = {call.id for call in self.reply.calls}
        made = [item for item in native if item.get("call_id") in ids]
        if all(item["type"] == "function_call" and not item.get("namespace") for item in made):
            return None
        said = {"type": "message", "role": "assistant", "content": self.reply.text}
        # An id would make the upstream look for the reasoning that came before it.
        calls = [{name: value for name, value in item.items() if name != "id"} for item in made]
        return [said, *calls] if self.reply.text else calls


def _settled(item: Json, call: Call) -> Json:
    item = item | {"call_id": call.id}
    if item["type"] != "function_call":
        return item
    function = history.call_entry(call)["function"]
    if tools.called(item) == function["name"]:  # perhaps with its namespace folded in
        function["name"] = item["name"]
    return item | dict(function)


def _is_commentary(item: _Item) -> bool:
    return item.fields.get("phase") == "commentary"


def _index(event: _Event, prose: Prose) -> int:
    return getattr(event, prose.index_name) or 0
