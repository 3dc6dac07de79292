"""A request as it will go to an upstream, and the edits that rules make to it."""

from collections.abc import Callable
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import decode

from gateway.dialects.base import Dialect
from gateway.dialects.common_shape import text_part
from gateway.messages import Json

HISTORY = ("messages", "input")
TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class Outgoing(Struct):
    """Only the top of `body` is its own: what lies deeper is the run's, and is copied to change.

    A path is a field's name, with dots between the levels.
    """

    dialect: Dialect
    body: Json
    headers: dict[str, str]
    dropped: list[str]
    server_tools: int = 0
    """How many of the tools, from the first, are the gateway's."""

    def get(self, path: str) -> Any:
        value: Any = self.body
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def put(self, path: str, value: object) -> None:
        """`None` removes the field, and an object that this leaves empty."""
        above, _, name = path.rpartition(".")
        holder = dict(self.get(above) or {}) if above else self.body
        if value is None:
            holder.pop(name, None)
        else:
            holder[name] = value
        if above:
            self.put(above, holder or None)

    def drop(self, path: str) -> None:
        if self.get(path) is None:
            self.body.pop(path, None)  # some refuse even a null
        else:
            self.dropped.append(path)
            self.put(path, None)

    def change_messages(self, change: Callable[[Json], Json]) -> None:
        for name in HISTORY:
            if name in self.body:
                self.body[name] = list(map(change, self.body[name]))

    def change_tools(self, change: Callable[[Json], Json]) -> None:
        if tools := self.body.get("tools"):
            self.body["tools"] = [change(decoded(tool)) for tool in tools]

    def say_last(self, text: str) -> None:
        """As the user's last words, where they leave all that may be cached before them alone."""
        name = next(name for name in HISTORY if name in self.body)
        messages = self.body[name]
        if name == "input" or not messages or messages[-1].get("role") != "user":
            self.body[name] = [*messages, {"role": "user", "content": text}]
        else:
            self.body[name] = [*messages[:-1], with_text(messages[-1], text)]


def decoded(tool: Json | Raw) -> Json:
    return decode(tool, type=dict) if isinstance(tool, Raw) else tool


def kind_of(message: Json) -> str:
    return str(message.get("role") or message.get("type"))


def with_text(message: Json, text: str) -> Json:
    content = message.get("content") or ""
    if isinstance(content, list):
        return message | {"content": [*content, text_part(text)]}
    return message | {"content": f"{content}\n\n{text}"}
