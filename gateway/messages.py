"""What a model is asked. The Chat Completions shape is the common one that dialects map to."""

from collections.abc import Collection
from typing import Any

from msgspec import Struct

Json = dict[str, Any]

NO_PARAMETERS: Json = {"type": "object", "properties": {}}
MOST_TOOLS = 128  # that providers take in one request


def present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


class Message(Struct, frozen=True, gc=False, omit_defaults=True):
    """One message of a history.

    `chat` is what any upstream can be told. `native` is the same message as `dialect` wrote it,
    with signatures, cache marks and all; it goes only to an upstream of that dialect and, where a
    model wrote it, only to its `author`. `opaque` names a part that `chat` cannot express and that
    the answer depends on: such a message is refused wherever `native` cannot go.
    """

    chat: Json
    dialect: str = "chat"
    native: list[Json] | None = None
    author: str = ""
    opaque: str | None = None
    is_error: bool = False
    run: str | None = None
    """For an answer that a client sent back: the run that gave it, if the client can tell."""

    @property
    def role(self) -> str:
        role: str = self.chat["role"]
        return role

    @property
    def is_system(self) -> bool:
        return self.chat["role"] in ("system", "developer")

    @property
    def calls(self) -> list[Json]:
        return self.chat.get("tool_calls") or []

    @property
    def text(self) -> str:
        content = self.chat.get("content") or ""
        if isinstance(content, str):
            return content
        return "".join(part.get("text") or "" for part in content)


class WebSearch(Struct, frozen=True):
    """A provider's own search, as a request offers it: its name as a hint, and its sites."""

    hint: str
    forced: bool = False
    allowed: str = ""
    blocked: str = ""


class Prompt(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A client's request for an answer.

    `instructions` come before `messages` but are not history. `tools` are the client's own and
    `options` is every other field, both in the common shape. `native`, `headers` and `opaque` are
    to the request what they are to a `Message`. `hints` names what else only `dialect` can be
    told, which others do without. `call_forms` has the client's tools that are no plain
    functions, each with the fields by which its door gives a call of it the right form.
    """

    model: str = ""
    instructions: list[Message] = []
    messages: list[Message]
    tools: list[Json] = []
    options: Json = {}
    dialect: str = "chat"
    native: Json | None = None
    headers: dict[str, str] = {}
    opaque: str | None = None
    hints: list[str] = []
    call_forms: dict[str, Json] = {}
    web_search: WebSearch | None = None

    @property
    def is_structured(self) -> bool:
        shape = self.options.get("response_format")
        return isinstance(shape, dict) and shape.get("type") in ("json_schema", "json_object")

    @property
    def tool_names(self) -> Collection[str]:
        if not (self.tools or self.call_forms):
            return ()
        functions = (tool["function"]["name"] for tool in self.tools if tool.get("function"))
        return {*functions, *self.call_forms}
