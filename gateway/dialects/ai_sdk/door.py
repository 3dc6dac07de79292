"""What `useChat` posts, as a turn."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import replace

from gateway.commands import Name, Resolution
from gateway.dialects.ai_sdk.writer import UiMessageWriter
from gateway.dialects.front_end.turn import ClientTool, Options, Step, Turn, attachment, said
from gateway.messages import Json, Message
from gateway.streaming.history import denial
from gateway.streaming.jsontext import checked


class _Approval(Struct, gc=False):
    id: str
    approved: bool | None = None
    reason: str | None = None
    arguments: Json | None = None


class _Part(Struct, gc=False, rename="camel"):
    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    tool_call_id: str = ""
    tool_name: str = ""
    state: str = ""
    input: Any = None
    output: Any = None
    data: Any = None
    error_text: str | None = None
    preliminary: bool | None = None
    approval: _Approval | None = None

    def __post_init__(self) -> None:
        if self.type.startswith("tool-"):
            self.type, self.tool_name = "dynamic-tool", self.type.removeprefix("tool-")
        if self.type == "dynamic-tool" and not (self.tool_call_id and self.tool_name):
            raise ValueError("a tool part needs `toolCallId` and its tool's name")
        if self.type == "file" and not self.url:
            raise ValueError("a file part needs `url`")

    def result(self) -> tuple[str, bool] | None:
        if self.state == "output-available" and not self.preliminary:
            return _as_text(self.output), False
        if self.state == "output-error":
            return self.error_text or "Error: The tool failed.", True
        if self.state == "output-denied":
            return denial(self.approval.reason if self.approval else None), True
        return None


class _UiMessage(Struct, gc=False):
    role: Literal["system", "user", "assistant"]
    parts: list[_Part]
    id: str | None = None


class _FunctionTool(Struct, gc=False):
    function: ClientTool


class _Body(Struct, gc=False):
    """`useChat` has no field for tools: apps send them by name, or as an OpenAI list."""

    id: Name
    messages: list[_UiMessage]
    tools: dict[Name, ClientTool] | list[_FunctionTool] | None = None


def parse(body: Json) -> Turn:
    fields = checked(body, _Body)
    last = fields.messages[-1] if fields.messages else None
    continued = last if last and last.role == "assistant" else None
    if isinstance(fields.tools, dict):
        tools = [replace(tool, name=name) for name, tool in fields.tools.items()]
    else:
        tools = [tool.function for tool in fields.tools or ()]
    return Turn(
        chat=fields.id,
        history=[_steps(m.parts) if m.role == "assistant" else _said(m) for m in fields.messages],
        answers=_answers(continued.parts) if continued else [],
        options=checked(body, Options),
        tools=tools,
        writer=UiMessageWriter(continued.id if continued else None),
    )


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else encode(value).decode()


def _said(message: _UiMessage) -> Message:
    parts: list[Json] = []
    for part in message.parts:
        if part.type == "text":
            parts.append({"type": "text", "text": part.text})
        elif part.type == "file":
            parts.append(attachment(part.url, part.media_type.startswith("image"), part.filename))
    return said(message.role, parts)


def _steps(parts: list[_Part]) -> list[Step]:
    steps = [Step()]
    texts: list[str] = []
    for part in (*parts, _Part("step-start")):
        step = steps[-1]
        if part.type == "step-start":
            step.text, texts = "".join(texts), []
            steps.append(Step())
        elif part.type == "text":
            texts.append(part.text)
        elif part.type == "data-steered" and isinstance(part.data, dict):
            step.steered.append(_as_text(part.data.get("text")))
        elif part.type == "dynamic-tool":
            arguments = _as_text(part.input or {})
            step.calls.append((part.tool_call_id, part.tool_name, arguments))
            if result := part.result():
                step.results[part.tool_call_id] = result
    return steps[:-1]


def _answers(parts: list[_Part]) -> list[Resolution]:
    """Those of the last step; the earlier ones have been dealt with."""
    answers: list[Resolution] = []
    for part in parts:
        if part.type == "step-start":
            answers.clear()
        elif part.state == "approval-responded" and (verdict := part.approval):
            approved, edited = bool(verdict.approved), verdict.arguments
            answers.append(Resolution(verdict.id, approved, verdict.reason, arguments=edited))
        elif result := part.result():
            answers.append(Resolution(part.tool_call_id, content=result[0], is_error=result[1]))
    return answers
