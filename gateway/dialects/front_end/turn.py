"""A front end's request: a new message, or the answers that a run is waiting for."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import asdict, replace

from gateway.callers import Positive
from gateway.commands import Name, Resolution, RunRequest
from gateway.dialects.drop_in import GatewayFields, drop_in_request
from gateway.dialects.front_end.writer import SUPERSEDED, FrontEndWriter, split_id
from gateway.errors import BadRequest
from gateway.messages import NO_PARAMETERS, Json, Message, Prompt, present
from gateway.streaming import history
from gateway.streaming.assembler import Call

_NO_RESULT = "Error: The user moved on before this call had a result."


class Options(GatewayFields, gc=False):
    """Apps put fields of their own beside these, so no others are passed on."""

    model: Name | None = None
    system: str | None = None
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: Positive | None = None
    reasoning_effort: str | None = None
    tool_choice: str | dict[str, Any] | None = None
    response_format: dict[str, Any] | None = None


class ClientTool(Struct, gc=False):
    name: str = ""
    description: str = ""
    parameters: dict[str, Any] | None = None

    def declaration(self) -> Json:
        if not self.name:
            raise BadRequest("Each of the `tools` needs a `name`.", "tools")
        parameters = self.parameters or NO_PARAMETERS
        return {"type": "function", "function": asdict(self) | {"parameters": parameters}}


class Step(Struct):
    """What the model said in one round, as the client has it. Call ids are the client's."""

    text: str = ""
    calls: list[tuple[str, str, str]] = []
    """Each with its id, name and arguments."""
    results: dict[str, tuple[str, bool]] = {}
    """By call: the content, and whether it is an error."""
    steered: list[str] = []
    """What the user said after it, within the same run."""


class Turn(Struct, kw_only=True):
    """In `history`, a list is one whole answer. `answers` name their calls by the client's ids."""

    chat: str
    history: list[Message | list[Step]]
    answers: list[Resolution]
    options: Options
    tools: list[ClientTool]
    context: str = ""
    writer: FrontEndWriter

    @property
    def last_steps(self) -> list[Step]:
        return last if self.history and isinstance(last := self.history[-1], list) else []

    def open_calls(self) -> dict[str, Step]:
        """Those for which the client has no result, each with its step."""
        steps = (step for entry in self.history if isinstance(entry, list) for step in entry)
        return {id: step for step in steps for id, _, _ in step.calls if id not in step.results}

    def request(self, alias: str, headers: Mapping[str, str], *, trusted: bool) -> RunRequest:
        """An end user's account of the tools is dropped, and the gateway's own is put back."""
        messages = []
        for entry in self.history:
            if isinstance(entry, Message):
                messages.append(entry)
            else:
                messages += _whole(entry) if trusted else _text_only(entry)
        if not messages:
            raise BadRequest("`messages` has nothing to answer.", "messages")

        def prompt_of(options: Json) -> Prompt:
            told = [("system", options.pop("system", ""))]
            told.append(("system" if trusted else "user", self.context))
            return Prompt(
                model=options.pop("model", ""),
                instructions=[Message({"role": r, "content": text}) for r, text in told if text],
                messages=messages,
                tools=[tool.declaration() for tool in self.tools],
                options=options,
            )

        request = drop_in_request(present(**asdict(self.options)), headers, prompt_of, stream=True)
        return replace(request, drop_in=False, interactive=True, remember=not trusted, alias=alias)


def _whole(steps: list[Step]) -> list[Message]:
    messages = []
    for step in steps:
        entry: Json = {"role": "assistant", "content": step.text or None}
        made = [c for c in step.calls if step.results.get(c[0], ("",))[0] != SUPERSEDED]
        if step.text or made:
            messages.append(Message(entry))
        for shown_id, name, arguments in made:
            content, is_error = step.results.get(shown_id, (_NO_RESULT, True))
            call = Call()
            call.id, call.name = split_id(shown_id)[1], name
            call.arguments = history.arguments_in(arguments)
            call.text = encode(call.arguments).decode()
            entry.setdefault("tool_calls", []).append(history.call_entry(call))
            result = {"role": "tool", "tool_call_id": call.id, "content": content}
            messages.append(Message(result, is_error=is_error))
        messages += [Message({"role": "user", "content": text}) for text in step.steered]
    return messages


def _text_only(steps: list[Step]) -> list[Message]:
    text = "".join(step.text for step in steps)
    run = next((split_id(id)[0] for step in steps for id, _, _ in step.calls), None)
    if run is None and any(step.steered for step in steps):
        return _whole(steps)  # which has no calls
    return [Message({"role": "assistant", "content": text}, run=run)] if text or run else []


def said(role: str, parts: list[Json]) -> Message:
    is_plain = len(parts) <= 1 and all(part["type"] == "text" for part in parts)
    content = "".join(part["text"] for part in parts) if is_plain else parts
    return Message({"role": role, "content": content})


def attachment(url: str, is_image: bool, filename: str | None = None) -> Json:
    if is_image:
        return {"type": "image_url", "image_url": {"url": url}}
    if not url.startswith("data:"):
        raise BadRequest("A file that is not an image must be sent inline, not by URL.", "messages")
    return {"type": "file", "file": {"filename": filename or "file", "file_data": url}}
