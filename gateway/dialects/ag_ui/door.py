"""A `RunAgentInput` as a turn."""

from typing import Any, Literal

from msgspec import Struct

from gateway.commands import Name, Resolution
from gateway.dialects.ag_ui.writer import AgUiWriter
from gateway.dialects.front_end.turn import ClientTool, Options, Step, Turn, attachment, said
from gateway.dialects.front_end.writer import STEERED
from gateway.errors import BadRequest
from gateway.messages import Json, Message
from gateway.streaming.jsontext import checked


class _Source(Struct, gc=False, rename="camel"):
    type: Literal["data", "url"]
    value: str
    mime_type: str = ""


class _Part(Struct, gc=False):
    type: Literal["text", "image", "audio", "video", "document"]
    text: str = ""
    source: _Source | None = None

    def __post_init__(self) -> None:
        if self.type != "text" and not self.source:
            raise ValueError(f"a part of type {self.type} needs `source`")

    def common(self) -> Json:
        if self.type == "text" or not (source := self.source):
            return {"type": "text", "text": self.text}
        prefix = f"data:{source.mime_type};base64," if source.type == "data" else ""
        return attachment(prefix + source.value, self.type == "image")


class _Function(Struct, gc=False):
    name: str
    arguments: str


class _Call(Struct, gc=False):
    id: str
    function: _Function


class _Message(Struct, gc=False, rename="camel"):
    role: Literal["developer", "system", "user", "assistant", "tool", "activity", "reasoning"]
    content: str | list[_Part] | dict[str, Any] | None = None
    id: str = ""
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    error: str | None = None

    def __post_init__(self) -> None:
        if self.role == "tool" and not self.tool_call_id:
            raise ValueError("a tool message needs `toolCallId`")
        is_missing = self.content is None and self.role == "user"
        if is_missing or (isinstance(self.content, dict) and self.role != "activity"):
            raise ValueError("`content` must be text or a list of parts")

    def parts(self) -> list[Json]:
        if isinstance(self.content, list):
            return [part.common() for part in self.content]
        return [{"type": "text", "text": self.content or ""}]

    def text(self) -> str:
        parts = self.parts()
        if any(part["type"] != "text" for part in parts):
            raise BadRequest(f"A message of role {self.role} can only hold text.", "messages")
        return "".join(part["text"] for part in parts)

    def result(self) -> tuple[str, bool]:
        return (f"Error: {self.error}", True) if self.error else (self.text(), False)


class _Context(Struct, gc=False):
    description: str
    value: str


class _Verdict(Struct, gc=False, rename="camel", forbid_unknown_fields=True):
    """`editedArgs` is the protocol's name for what the gateway's own doors call `arguments`."""

    approved: bool | None = None
    reason: str | None = None
    edited_args: Json | None = None
    arguments: Json | None = None


class _Resume(Struct, gc=False, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: _Verdict | None = None

    def __post_init__(self) -> None:
        if self.status == "resolved" and (not self.payload or self.payload.approved is None):
            raise ValueError("a resolved interrupt needs `payload.approved`")

    def resolution(self) -> Resolution:
        verdict = self.payload or _Verdict()
        approved = self.status == "resolved" and verdict.approved
        edited = verdict.edited_args if verdict.arguments is None else verdict.arguments
        return Resolution(self.interrupt_id, approved, verdict.reason, arguments=edited)


class _Input(Struct, gc=False, rename="camel"):
    thread_id: Name
    run_id: Name
    messages: list[_Message]
    tools: list[ClientTool] | None = None
    context: list[_Context] | None = None
    forwarded_props: Options | None = None
    resume: list[_Resume] | None = None


def parse(body: Json) -> Turn:
    fields = checked(body, _Input)
    turn = Turn(
        chat=fields.thread_id,
        history=_history(fields.messages),
        answers=[],
        options=fields.forwarded_props or Options(),
        tools=fields.tools or [],
        context="\n\n".join(f"{c.description}:\n{c.value}" for c in fields.context or ()),
        writer=AgUiWriter(fields.thread_id, fields.run_id),
    )
    for step in turn.last_steps[-1:]:
        turn.answers += [Resolution(id, None, None, *result) for id, result in step.results.items()]
    # The client has to address every interrupt, also where the user has written on after it.
    earlier = (entry for entry in turn.history[:-1] if isinstance(entry, list))
    passed = {call[0] for steps in earlier for step in steps for call in step.calls}
    # Where the user has edited the question instead, the call is gone from the history.
    shown = {call[0] for step in turn.last_steps for call in step.calls}
    passed |= {r.interrupt_id for r in fields.resume or () if r.status == "cancelled"} - shown
    turn.answers += [r.resolution() for r in fields.resume or () if r.interrupt_id not in passed]
    return turn


def _history(messages: list[_Message]) -> list[Message | list[Step]]:
    history: list[Message | list[Step]] = []
    step_of_call: dict[str | None, Step] = {}
    for message in messages:
        if message.role == "assistant":
            if not history or not isinstance(answer := history[-1], list):
                history.append(answer := [])
            calls = message.tool_calls or ()
            step = Step(
                message.text(), [(c.id, c.function.name, c.function.arguments) for c in calls]
            )
            answer.append(step)
            step_of_call |= {call.id: step for call in calls}
        elif message.role == "tool":
            if not (owner := step_of_call.get(id := message.tool_call_id)):
                raise BadRequest(f"No earlier message has the tool call {id!r:.200}.", "messages")
            owner.results[str(id)] = message.result()
        elif STEERED in message.id and history and isinstance(steps := history[-1], list):
            steps[-1].steered.append(message.text())
        elif message.role in ("developer", "system", "user"):
            history.append(said("user" if message.role == "user" else "system", message.parts()))
    return history
