"""A run as one Anthropic message, with its blocks numbered in a row across the rounds."""

from msgspec.json import decode, encode

from gateway.dialects.anthropic import usage
from gateway.dialects.anthropic.blocks import NAME, Block
from gateway.dialects.base import failure_of, finish_of
from gateway.dialects.block_writer import BlockWriter
from gateway.dialects.common_shape import portable_name
from gateway.dialects.failures import anthropic_error
from gateway.events import ClientCall, Done, Event, Frame, Reasoning, Start, Token
from gateway.messages import Json, present

_STOP_REASONS = {"stop": "end_turn", "content_filter": "refusal"}
_FLOWING: dict[str, type[Token] | type[Reasoning]] = {"text": Token, "thinking": Reasoning}
_DELTA = (
    b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,'
    b'"delta":{"type":"%b_delta","%b":%%b}}\n\n'
)


def stopped_at(sequence: str) -> bytes:
    """The frame by which an upstream would say that it met this stop sequence."""
    delta = {"stop_reason": "stop_sequence", "stop_sequence": sequence}
    return encode({"type": "message_delta", "delta": delta})


class MessageWriter(BlockWriter):
    """One block is open at a time. A `Token` or `Reasoning` goes into it, whoever opened it."""

    heartbeat = b'event: ping\ndata: {"type":"ping"}\n\n'

    def __init__(self, *, show_thinking: bool) -> None:
        super().__init__()
        self._show_thinking = show_thinking
        self._message: Json = {}
        self._ending: Json = {}
        self._beside_ending: Json = {}
        self._blocks: list[Block] = []
        self._open: Block | None = None
        self._positions: dict[int, int] = {}
        self._pieces: list[str] = []
        self._template = b""
        self._call = ""
        self._begun = False

    def delta(self, text: str) -> None:
        self._pieces.append(text)
        self.frames.append(self._template % encode(text))

    def take(self, event: Event) -> None:
        if type(event) is Token:
            self._say(Token, {"type": "text", "text": ""}, event.text)
        elif type(event) is Reasoning:
            if self._show_thinking or self.flowing is Reasoning:
                empty = {"type": "thinking", "thinking": "", "signature": ""}
                self._say(Reasoning, empty, event.text)
        elif type(event) is Frame:
            self._forwarded(decode(event.data))
        elif type(event) is ClientCall:
            self._add_to_call(event)
        elif type(event) is Start:
            self._message = {
                "id": f"msg_{event.run.removeprefix('run_')}",
                "type": "message",
                "role": "assistant",
                "model": event.model,
                "content": [],
                "stop_reason": None,
                "stop_sequence": None,
                "usage": usage.from_common({}),
            }
        elif type(event) is Done:
            self._end(event)

    def whole(self) -> Json:
        return self._message | {"content": [block.whole() for block in self._blocks]}

    def _say(self, kind: type, empty: Json, text: str) -> None:
        if self.flowing is not kind:
            self._start_block(empty)
        self.delta(text)

    def _add_to_call(self, event: ClientCall) -> None:
        if event.call != self._call:
            self._call = event.call
            own = {"type": "tool_use", "id": event.call, "name": event.name, "input": {}}
            form = (event.extra or {}).get(NAME, {})
            if portable_name(form.get("name") or "") == event.name:
                own["name"] = form.get("name")
            self._start_block(form | own)
        if event.arguments:
            delta = {"type": "input_json_delta", "partial_json": event.arguments}
            self._add(len(self._blocks) - 1, {"type": "content_block_delta", "delta": delta})

    def _forwarded(self, event: Json) -> None:
        position = self._positions.get(event.get("index", 0))
        match event["type"]:
            case "message_start":
                self._positions = {}
                if not self._begun:
                    self._message |= present(**event["message"])
            case "content_block_start":
                self._positions[event["index"]] = len(self._blocks)
                self._start_block(event["content_block"])
            case "content_block_delta" if position is not None:
                is_late = self._blocks[position] is not self._open
                if not (is_late and event["delta"].get("signature") == ""):
                    self._add(position, event)
            case "content_block_stop" if position == len(self._blocks) - 1:
                self._stop_block()
            case "message_delta":
                self._ending |= present(**event.pop("delta"))
                self._beside_ending = {k: v for k, v in event.items() if k != "type"}

    def _begin(self) -> None:
        if not self._begun:
            self._begun = True
            self.send({"type": "message_start", "message": self._message})

    def _start_block(self, start: Json) -> None:
        self._begin()
        self._stop_block()
        index = len(self._blocks)
        self.send({"type": "content_block_start", "index": index, "content_block": start})
        block = self._open = Block(start)
        self._blocks.append(block)
        self.flowing, self._pieces = _FLOWING.get(block.type), block.pieces
        if self.flowing:
            self._template = _DELTA % (index, block.type.encode(), block.type.encode())

    def _add(self, position: int, event: Json) -> None:
        self._blocks[position].add(event["delta"])
        self.send(event | {"index": position})

    def _stop_block(self) -> None:
        if self._open:
            self.send({"type": "content_block_stop", "index": len(self._blocks) - 1})
        self._open = self.flowing = None

    def _end(self, done: Done) -> None:
        if failure := failure_of(done):
            self.send(anthropic_error(failure))
            return
        if done.refusal:
            self._say(Token, {"type": "text", "text": ""}, done.refusal)
        self._begin()
        self._stop_block()
        delta = {"stop_sequence": None} | self._ending | {"stop_reason": self._stop_reason(done)}
        beside = self._beside_ending | {"usage": usage.from_common(done.usage or {})}
        self.send({"type": "message_delta", "delta": delta} | beside)
        self.send({"type": "message_stop"})
        self._message |= delta | beside

    def _stop_reason(self, done: Done) -> object:
        if done.reason == "stop" and (self._call or done.refusal):
            return "tool_use" if self._call else "refusal"
        stated = str(self._ending.get("stop_reason", "tool_use"))
        if stated != "tool_use" and (finish_of(stated) or "stop") == done.reason:
            return stated
        return _STOP_REASONS.get(done.reason, "max_tokens")
