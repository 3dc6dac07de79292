"""How to put one question to each door."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from msgspec.json import decode, encode

from benchmarks.mock.script import Script

Json = dict[str, Any]


@dataclass(frozen=True)
class Question:
    script: Script
    history: list[Json] = field(default_factory=list)
    """In the shape of Chat Completions."""
    image: str = ""
    """A PNG in base64."""
    tools: list[Json] = field(default_factory=list)
    """The client's own: `name`, `description` and `parameters`."""
    extra: Json = field(default_factory=dict)

    @property
    def image_url(self) -> str:
        return "data:image/png;base64," + self.image

    def messages(self, text_type: str, image: Json) -> list[Json]:
        prompt = self.script.prompt
        content = [image, {"type": text_type, "text": prompt}] if self.image else prompt
        return [*self.history, {"role": "user", "content": content}]


@dataclass(frozen=True)
class Door:
    path: str
    body: Callable[[Question], Json]
    headers: dict[str, str] = field(default_factory=dict)
    is_websocket: bool = False

    def request(self, question: Question, port: int) -> bytes:
        body = encode(self.body(question) | question.extra)
        return body if self.is_websocket else http("POST", self.path, port, self.headers, body)


def http(method: str, path: str, port: int, headers: dict[str, str], body: bytes = b"") -> bytes:
    usual = {"host": f"127.0.0.1:{port}", "content-type": "application/json"}
    fields = usual | {"content-length": len(body)} | headers
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode() + body


def with_tools(body: Json, tools: list[Json]) -> Json:
    return {"model": "bench"} | body | ({"tools": tools} if tools else {})


def chat(question: Question) -> Json:
    image = {"type": "image_url", "image_url": {"url": question.image_url}}
    tools = [{"type": "function", "function": tool} for tool in question.tools]
    return with_tools({"messages": question.messages("text", image)}, tools)


def native(question: Question) -> Json:
    if "conversation" in question.extra:
        return {"message": question.script.prompt}
    return chat(question)


def messages(question: Question) -> Json:
    source = {"type": "base64", "media_type": "image/png", "data": question.image}
    given = question.messages("text", {"type": "image", "source": source})
    turns = [as_turn(message) for message in given if message["role"] != "system"]
    system = {"system": given[0]["content"]} if given[0]["role"] == "system" else {}
    tools = [
        {"name": t["name"], "description": t["description"], "input_schema": t["parameters"]}
        for t in question.tools
    ]
    return with_tools({"messages": turns, "max_tokens": 4096, "stream": True} | system, tools)


def as_turn(message: Json) -> Json:
    text = message["content"]
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text}
        return {"role": "user", "content": [result]}
    uses = [
        {"type": "tool_use", "id": id, "name": made["name"], "input": decode(made["arguments"])}
        for id, made in calls_of(message)
    ]
    return (
        {"role": "assistant", "content": [{"type": "text", "text": text}, *uses]}
        if uses
        else message
    )


def as_items(message: Json) -> list[Json]:
    text = message["content"]
    if message["role"] == "tool":
        return [
            {"type": "function_call_output", "call_id": message["tool_call_id"], "output": text}
        ]
    calls = [{"type": "function_call", "call_id": id} | made for id, made in calls_of(message)]
    return [{"role": message["role"], "content": text}, *calls]


def calls_of(message: Json) -> list[tuple[str, Json]]:
    return [(call["id"], call["function"]) for call in message.get("tool_calls", ())]


def responses(question: Question) -> Json:
    image = {"type": "input_image", "image_url": question.image_url}
    tools = [{"type": "function"} | tool for tool in question.tools]
    items = [item for said in question.messages("input_text", image) for item in as_items(said)]
    return with_tools({"input": items, "stream": True}, tools)


def ag_ui(question: Question) -> Json:
    message = {"id": "m", "role": "user", "content": question.script.prompt}
    empty = {"tools": [], "context": [], "state": {}, "forwardedProps": {}}
    return {"threadId": UNIQUE, "runId": UNIQUE, "messages": [message]} | empty


def ai_sdk(question: Question) -> Json:
    parts = [{"type": "text", "text": question.script.prompt}]
    message = {"id": "m", "role": "user", "parts": parts}
    return {"id": UNIQUE, "messages": [message], "trigger": "submit-message"}


UNIQUE = "unique-0000000000000000"
"""The client puts a new id of the same length here each time it sends the request."""

DOORS = {
    "drop-in": Door("/v1/chat/completions", lambda question: chat(question) | {"stream": True}),
    "native": Door("/v1/runs", native),
    "websocket": Door(
        "/v1/ws",
        lambda question: {"type": "start", "ref": UNIQUE} | chat(question),
        is_websocket=True,
    ),
    "non-streamed": Door("/v1/chat/completions", chat),
    "chat": Door("/chat", lambda question: {"message": question.script.prompt}),
    "messages": Door("/v1/messages", messages, {"anthropic-version": "2023-06-01"}),
    "responses": Door("/v1/responses", responses),
    "responses-websocket": Door(
        "/v1/responses",
        lambda question: {"type": "response.create", "stream_id": UNIQUE} | responses(question),
        is_websocket=True,
    ),
    "ag-ui": Door("/v1/ag-ui", ag_ui),
    "ai-sdk": Door("/v1/ai-sdk", ai_sdk),
}
