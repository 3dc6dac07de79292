"""What can be learned about a model: each lesson is one small change to the requests it gets."""

import hashlib
from typing import NamedTuple

from msgspec import Struct
from msgspec.json import encode

from gateway.dialects.chat import DIALECT as CHAT
from gateway.messages import Json
from gateway.upstream.fitting import schemas, upfront
from gateway.upstream.fitting.outgoing import TOKEN_LIMITS, Outgoing, kind_of, with_text

_THINKING = ("thinking", "redacted_thinking")
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class Lesson(Struct, frozen=True):
    def apply(self, request: Outgoing) -> None:
        """Does nothing for a lesson that bears on how the request is written in the first place."""


class Advice(NamedTuple):
    """A lesson to try, and whether it holds for the model's other requests if it works."""

    lesson: Lesson
    is_lasting: bool = True


class UseResponses(Lesson, frozen=True):
    """A request with this many tools goes to the Responses API in place of chat."""

    least_tools: int


class ApplyStops(Lesson, frozen=True):
    """The gateway watches for the stop sequences itself."""

    def apply(self, request: Outgoing) -> None:
        request.put("stop", None)
        request.put("stop_sequences", None)


class NoToolImages(Lesson, frozen=True):
    """Tools' images are left out, or one would end a conversation with a model that cannot see."""


class NoCacheMarks(Lesson, frozen=True):
    """The gateway adds no `cache_control`."""


class Drop(Lesson, frozen=True):
    """Drops a field: if given, only where it has `value` (as JSON) and stands `beside` these."""

    path: str
    value: bytes | None = None
    beside: tuple[str, ...] = ()

    def apply(self, request: Outgoing) -> None:
        is_meant = self.value is None or self.value == encode(request.get(self.path))
        if is_meant and all(name in request.body for name in self.beside):
            request.drop(self.path)


class Rename(Lesson, frozen=True):
    old: str
    new: str

    def apply(self, request: Outgoing) -> None:
        if (value := request.body.pop(self.old, None)) is not None:
            request.body[self.new] = request.body.get(self.new) or value


class NearestEffort(Lesson, frozen=True):
    path: str
    refused: str
    nearest: str

    def apply(self, request: Outgoing) -> None:
        if request.get(self.path) == self.refused:
            request.put(self.path, self.nearest)


class NoEffortWithTools(Lesson, frozen=True):
    def apply(self, request: Outgoing) -> None:
        if request.dialect.name == "chat" and request.body.get("tools"):
            request.drop("reasoning_effort")
            request.body["reasoning_effort"] = "none"


class AdaptiveThinking(Lesson, frozen=True):
    def apply(self, request: Outgoing) -> None:
        if request.get("thinking.type") == "enabled":
            request.put("thinking.type", "adaptive")
            request.drop("thinking.budget_tokens")


class LimitTokens(Lesson, frozen=True):
    most: int

    def apply(self, request: Outgoing) -> None:
        for name in TOKEN_LIMITS:
            if type(limit := request.body.get(name)) is int:
                request.body[name] = min(limit, self.most)


class LimitTools(Lesson, frozen=True):
    most: int

    def apply(self, request: Outgoing) -> None:
        upfront.limit_tools(request, self.most)


class AskForTool(Lesson, frozen=True):
    """A forced choice of tool becomes an instruction."""

    def apply(self, request: Outgoing) -> None:
        get = request.get
        name = get("tool_choice.name") or get("tool_choice.function.name")
        if not (name or get("tool_choice") == "required" or get("tool_choice.type") == "any"):
            return
        request.dropped.append("tool_choice")
        if request.dialect.name == "anthropic":
            request.put("tool_choice.name", None)
            request.put("tool_choice.type", "auto")
        else:
            request.body["tool_choice"] = "auto"
        request.say_last(f"You must now call {f'the tool {name}' if name else 'one of the tools'}.")


class AskForSchema(Lesson, frozen=True):
    """A chat model that can only be held to JSON is told the schema."""

    def apply(self, request: Outgoing) -> None:
        if not (schema := request.get("response_format.json_schema.schema")):
            return
        request.dropped.append("response_format.json_schema")
        request.body["response_format"] = {"type": "json_object"}
        text = f"Answer with JSON that follows this schema: {encode(schema).decode()}"
        first, *rest = request.body["messages"]
        system = {"role": "system", "content": text}
        start = [with_text(first, text)] if first["role"] == "system" else [system, first]
        request.body["messages"] = start + rest


class CloseObjects(Lesson, frozen=True):
    def apply(self, request: Outgoing) -> None:
        def close(tool: Json) -> Json:
            is_enforced = tool.get("strict") and "input_schema" in tool
            return (
                tool | {"input_schema": schemas.closed(tool["input_schema"])}
                if is_enforced
                else tool
            )

        request.change_tools(close)
        upfront.change_output_schema(request, schemas.closed)


class NotStrict(Lesson, frozen=True):
    """Turns `strict` off, since each provider can enforce only its own subset of JSON Schema."""

    def apply(self, request: Outgoing) -> None:
        def loose(tool: Json) -> Json:
            if isinstance(function := tool.get("function"), dict):
                return tool | {"function": loose(function)}
            return tool | {"strict": False} if tool.get("strict") else tool

        request.change_tools(loose)
        for path in ("response_format.json_schema.strict", "text.format.strict"):
            if request.get(path):
                request.put(path, False)
        request.dropped.append("strict")


class DropFromMessages(Lesson, frozen=True):
    kind: str
    name: str

    def apply(self, request: Outgoing) -> None:
        def without(message: Json) -> Json:
            if self.name not in message or kind_of(message) != self.kind:
                return message
            request.dropped.append(f"messages.{self.name}")
            return {name: value for name, value in message.items() if name != self.name}

        request.change_messages(without)


class NoSystemRole(Lesson, frozen=True):
    def apply(self, request: Outgoing) -> None:
        request.change_messages(
            lambda m: upfront.as_reminder(m) if m.get("role") == "system" else m
        )


class PlainIds(Lesson, frozen=True):
    """Call ids in the strictest form that a chat provider asks for."""

    def apply(self, request: Outgoing) -> None:
        def plain(id: str) -> str:
            is_plain = CHAT.foreign_id.fullmatch(id)
            return id if is_plain else hashlib.sha256(id.encode()).hexdigest()[:9]

        def renamed(message: Json) -> Json:
            if calls := message.get("tool_calls"):
                return message | {"tool_calls": [c | {"id": plain(c["id"])} for c in calls]}
            if id := message.get("tool_call_id"):
                return message | {"tool_call_id": plain(id)}
            return message

        request.change_messages(renamed)


class SignCalls(Lesson, frozen=True):
    """The stand-in for the signature of calls that another model made, or a client stripped."""

    def apply(self, request: Outgoing) -> None:
        def signed(message: Json) -> Json:
            if not (calls := message.get("tool_calls")) or calls[0].get("extra_content"):
                return message
            return message | {
                "tool_calls": [calls[0] | {"extra_content": _NO_SIGNATURE}, *calls[1:]]
            }

        request.change_messages(signed)


class EmptyReasoning(Lesson, frozen=True):
    def apply(self, request: Outgoing) -> None:
        def completed(message: Json) -> Json:
            lacks = message.get("role") == "assistant" and not message.get("reasoning_content")
            return message | {"reasoning_content": ""} if lacks else message

        request.change_messages(completed)


class SkipUnboundThinking(Lesson, frozen=True):
    """Has the provider pass over the thinking whose prefix has changed, and keep the rest."""

    def apply(self, request: Outgoing) -> None:
        is_adaptive = request.get("thinking.type") in (None, "adaptive")
        if is_adaptive and any(map(_has_thinking, request.body["messages"])):
            request.put("thinking.type", "adaptive")
            request.put("thinking.block_binding", {"prefix_mismatch_behavior": "drop_block"})
            betas = filter(None, (request.headers.get("anthropic-beta"), _BINDING_BETA))
            request.headers = request.headers | {"anthropic-beta": ",".join(betas)}


class ForgetThinking(Lesson, frozen=True):
    def apply(self, request: Outgoing) -> None:
        def without(message: Json) -> Json:
            if not _has_thinking(message):
                return message
            return message | {
                "content": [b for b in message["content"] if b["type"] not in _THINKING]
            }

        request.change_messages(without)
        request.body["messages"] = [m for m in request.body["messages"] if m["content"]]
        if request.get("thinking.type") == "enabled":  # needs the turn's earlier thinking
            request.drop("thinking")


ABOUT_PAST_ANSWERS = DropFromMessages | PlainIds | SignCalls | EmptyReasoning | ForgetThinking


def _has_thinking(message: Json) -> bool:
    content = message["content"]
    return isinstance(content, list) and any(block["type"] in _THINKING for block in content)
