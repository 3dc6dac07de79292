"""What the reader and the writer both know of a message: its blocks."""

from gateway.messages import Json
from gateway.streaming import history

NAME = "anthropic"

STREAMED = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class Block:
    """One content block, added up from its deltas."""

    __slots__ = ("fields", "pieces", "type")

    def __init__(self, start: Json) -> None:
        self.type: str = start["type"]
        self.fields = dict(start)
        self.pieces: list[str] = []

    def add(self, delta: Json) -> None:
        if field := STREAMED.get(delta["type"]):
            self.pieces.append(delta.get(field) or "")
        elif "citation" in delta:
            if not isinstance(self.fields.get("citations"), list):
                self.fields["citations"] = []
            self.fields["citations"].append(delta["citation"])
        else:
            self.fields |= {name: value for name, value in delta.items() if name != "type"}

    def whole(self) -> Json:
        text = "".join(self.pieces)
        if self.type in ("text", "thinking"):
            return self.fields | {self.type: text}
        if text:
            return self.fields | {"input": history.arguments_in(text)}
        return self.fields
