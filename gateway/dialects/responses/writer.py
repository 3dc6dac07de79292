"""A run as one response, with its items and events numbered in a row across the rounds."""

import time

from msgspec.json import decode, encode

from gateway.dialects.base import failure_of
from gateway.dialects.block_writer import BlockWriter
from gateway.dialects.failures import openai_error
from gateway.dialects.free_text import FreeText
from gateway.dialects.responses import tools, usage
from gateway.dialects.responses.items import (
    NAME,
    PROSE,
    PROSE_OF_DELTA,
    REFUSAL,
    SUMMARY,
    TEXT,
    Prose,
    item_id,
    marked_id,
    response_id,
)
from gateway.events import ClientCall, Done, Event, Frame, Reasoning, Start, Token, ToolResult
from gateway.messages import Json
from gateway.streaming import history, marks, sse

_EMPTY: dict[str, Json] = {
    "message": {"role": "assistant", "status": "in_progress"},
    "function_call": {"arguments": "", "status": "in_progress"},
    "custom_tool_call": {"input": "", "status": "in_progress"},
    "tool_search_call": {"arguments": {}, "status": "in_progress"},
}
_STREAMED = {"function_call": "arguments", "custom_tool_call": "input"}
_OWN_FIELDS = frozenset(
    {"id", "object", "created_at", "status", "error", "output", "usage", "incomplete_details"}
    | {"instructions", "tools", "tool_choice", "previous_response_id", "store"}
)


class _Item:
    """`pieces` make its open part or its arguments; `source` is the part's index upstream."""

    __slots__ = ("fields", "index", "pieces", "prose", "source")

    def __init__(self, index: int, fields: Json) -> None:
        self.index = index
        self.fields = fields
        self.prose: Prose | None = None
        self.source = 0
        self.pieces: list[str] = []

    @property
    def place(self) -> Json:
        place = {"item_id": self.fields["id"], "output_index": self.index}
        if self.prose:
            place[self.prose.index_name] = len(self.fields[self.prose.holder])
        return place

    def text_event(self, stage: str, **fields: object) -> Json:
        assert self.prose
        event = {"type": f"{self.prose.text_events}.{stage}"} | self.place
        return event | ({"logprobs": []} if self.prose is TEXT else {}) | fields


class ResponseWriter(BlockWriter):
    """Open items go by the label that their reader gave them; the writer's own has none.

    A `Token` or `Reasoning` goes into the part that was begun last, whoever began it.
    """

    def __init__(self, echoed: Json) -> None:
        super().__init__()
        self._response = echoed
        self._output: list[Json] = []
        self._open: dict[str, _Item] = {}
        self._ids: set[str] = set()
        self._sequence = -1
        self._pieces: list[str] = []
        self._template = b""
        self._call = ""
        self._free_text = FreeText()
        self._has_refused = False
        self._hiding: str | None = None
        """The run, once its items must name it, as when it has done something unseen."""
        self._cut_details: object = None
        self.was_steered = False

    def send(self, event: Json) -> None:
        self._sequence += 1
        super().send(event | {"sequence_number": self._sequence})

    def delta(self, text: str) -> None:
        self._sequence += 1
        self._pieces.append(text)
        self.frames.append(self._template % (encode(text), self._sequence))

    def take(self, event: Event) -> None:
        if type(event) is Token:
            self._say(TEXT, event.text)
        elif type(event) is Reasoning:
            self._say(SUMMARY, event.text)
        elif type(event) is Frame:
            self._forwarded(event.run, event.label, decode(event.data))
        elif type(event) is ClientCall:
            self._add_to_call(event)
        elif type(event) is ToolResult:
            if not self._hiding:  # what follows needs an item of its own, to carry the mark
                self.flowing = None
            self._hiding = event.run
        elif type(event) is Start:
            self._response |= {
                "id": response_id(event.run),
                "object": "response",
                "created_at": int(time.time()),
                "model": event.model,
                "status": "in_progress",
                **dict.fromkeys(("error", "incomplete_details", "usage")),
            }
            self.send({"type": "response.created", "response": self.whole()})
            self.send({"type": "response.in_progress", "response": self.whole()})
        elif type(event) is Done:
            self._end(event)
            if self.on_whole:
                self.on_whole(self.whole())

    def whole(self) -> Json:
        return self._response | {"output": self._output}

    def _say(self, prose: Prose, text: str) -> None:
        if not prose.event or self.flowing is not prose.event:
            self._begin_part(self._add_item("", {"type": prose.item}), prose, 0)
        self.delta(text)

    def _add_to_call(self, event: ClientCall) -> None:
        if event.call != self._call:
            self._hiding = self._hiding or marks.split(event.call)[1]
            form = {"type": "function_call"} | (event.extra or {}).get(NAME, {})
            if tools.called(form) != event.name:
                form["name"] = event.name
            self._add_item("", form | {"call_id": event.call} | _EMPTY.get(form["type"], {}))
            self._call, self._free_text = event.call, FreeText()
        item = self._open[""]
        is_text = item.fields["type"] == "custom_tool_call"
        self._add_input(item, self._free_text.feed(event.arguments) if is_text else event.arguments)

    def _add_input(self, item: _Item, piece: str) -> None:
        item.pieces.append(piece)
        if piece and (field := _STREAMED.get(kind := item.fields["type"])):
            self.send({"type": f"response.{kind}_{field}.delta", "delta": piece} | item.place)

    def _end_call(self, item: _Item) -> None:
        fields, kind = item.fields, item.fields["type"]
        if kind == "custom_tool_call":
            self._add_input(item, self._free_text.rest())
        written = "".join(item.pieces)
        if field := _STREAMED.get(kind):
            fields[field] = written
            summed_up = {"name": fields["name"], field: written}
            self.send({"type": f"response.{kind}_{field}.done"} | summed_up | item.place)
        elif kind == "tool_search_call":
            fields["arguments"] = history.arguments_in(written)

    def _forwarded(self, run: str, label: str, event: Json) -> None:
        kind, item = event["type"], self._open.get(label)
        if kind == "round.end":
            fields = event["response"]
            self._close_forwarded(fields.get("status") or "completed")
            self._response |= {k: v for k, v in fields.items() if k not in _OWN_FIELDS}
            self._cut_details = fields.get("incomplete_details")
        elif kind == "response.output_item.added":
            if event.get("may_move") and self._response["store"]:  # so a reference finds our copy
                self._hiding = run
            self._add_item(label, event["item"])
        elif not item:
            return
        elif kind == "response.output_item.done":
            self._close_item(label, event["item"])
        elif kind == "part.begin":
            self._begin_part(item, PROSE[event["kind"]], event["index"])
        elif kind == "part.end":
            if item.prose is PROSE[event["part"]["type"]] and item.source == event["index"]:
                self._end_part(item, event["part"])
        elif kind in PROSE_OF_DELTA:
            item.pieces.append(event["delta"])
            self.send(item.text_event("delta") | event | item.place)
        else:
            self.send(event | item.place)

    def _add_item(self, label: str, fields: Json) -> _Item:
        self._close_item("")
        self._close_item(label)
        kind, id, index = fields["type"], fields.get("id"), len(self._output)
        if not id or id in self._ids:
            id = item_id(kind, self._response["id"], index)
        self._ids.add(id)
        fields = _EMPTY.get(kind, {}) | fields
        fields["id"] = marked_id(id, self._hiding) if self._hiding else id
        if kind in ("message", "reasoning"):
            fields |= {"content": []} | ({"summary": []} if kind == "reasoning" else {})
        item = self._open[label] = _Item(index, fields)
        self._output.append(fields)
        self.flowing = None
        self.send({"type": "response.output_item.added", "output_index": index, "item": fields})
        return item

    def _begin_part(self, item: _Item, prose: Prose, source: int) -> None:
        if item.prose is not prose or item.source != source:
            self._end_part(item)
            item.prose, item.source, item.pieces = prose, source, []
            part = _part(prose, "")
            self.send({"type": f"{prose.part_events}.added", "part": part} | item.place)
        self._has_refused |= prose is REFUSAL
        self.flowing, self._pieces = prose.event, item.pieces
        event = item.text_event("delta")
        start = encode(event)[:-1].replace(b"%", b"%%")
        rest = b',"delta":%b,"sequence_number":%d}'
        self._template = sse.frame(start + rest, event["type"].encode())

    def _end_part(self, item: _Item, given: Json | None = None) -> None:
        if not (prose := item.prose):
            return
        text = "".join(item.pieces)
        part = _part(prose, text) | (given or {}) | {prose.field: text}
        summed_up = {name: part[name] for name in (prose.field, "logprobs") if part.get(name)}
        self.send(item.text_event("done", **summed_up))
        self.send({"type": f"{prose.part_events}.done", "part": part} | item.place)
        item.fields[prose.holder].append(part)
        item.prose = None
        if item.pieces is self._pieces:
            self.flowing = None

    def _close_item(self, label: str, given: Json | None = None, status: str = "completed") -> None:
        if not (item := self._open.pop(label, None)):
            return
        self._end_part(item)
        fields = item.fields
        if not label and fields["type"] in tools.CALLS:
            self._end_call(item)
        if "status" in fields:
            fields["status"] = status
        own = {"id": fields["id"]}
        if fields["type"] == "message" and any(
            part.get("text", "").startswith("\n") for part in fields["content"]
        ):
            own["content"] = fields["content"]  # the upstream's lacks the blank line after a round
        fields |= (given or {}) | own
        self.send({"type": "response.output_item.done", "output_index": item.index, "item": fields})

    def _close_forwarded(self, status: str) -> None:
        for label in [label for label in self._open if label]:
            self._close_item(label, status=status)

    def _end(self, done: Done) -> None:
        response = self._response
        response["usage"] = usage.from_common(done.usage) if done.usage else None
        if failure := failure_of(done):
            # The documented event has these fields at its top, but the SDK raises only for `error`.
            body = openai_error(failure)
            body["error"]["code"] = str(body["error"]["code"] or failure.code)  # always text here
            self.send(body["error"] | body | {"type": "error"})
            response |= {"status": "failed"} | body
        else:
            if done.refusal and not self._has_refused:
                self._say(REFUSAL, done.refusal)
            is_whole = done.reason == "stop" and not self.was_steered
            status = response["status"] = "completed" if is_whole else "incomplete"
            self._close_forwarded(status)
            self._close_item("", status=status)
            if self.was_steered:
                response["incomplete_details"] = {"reason": "steered"}
            elif not is_whole:
                reason = done.reason if done.reason == "content_filter" else "max_output_tokens"
                response["incomplete_details"] = self._cut_details or {"reason": reason}
        self.send({"type": f"response.{response['status']}", "response": self.whole()})


def _part(prose: Prose, text: str) -> Json:
    part: Json = {"type": prose.name, prose.field: text}
    return part | {"annotations": [], "logprobs": []} if prose is TEXT else part
