"""Calls and results as a history has them, and keeping each call paired with its result."""

import re
from collections.abc import Container, Iterable, Mapping
from itertools import groupby

import msgspec

from gateway.events import ToolResult
from gateway.messages import Json, Message
from gateway.streaming import jsontext
from gateway.streaming.assembler import Assembler, Call

NOT_RUN = "Error: The run ended before this call was made."
_QUOTED_CHARS = 2000
_MEDIA_CHARS = 4000
"""What an image or a file counts for: the length of its base64 says little about its cost."""


def denial(reason: str | None) -> str:
    return "Error: The user denied this call." + (f" Reason: {reason}" if reason else "")


def reason_in(error: str) -> str | None:
    """Why a call was not run: as given to `denial`, or else the error itself."""
    return error.removeprefix(denial(None)).removeprefix(" Reason: ") or None


def function_call(id: str, name: str, arguments: str) -> Json:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def call_entry(call: Call) -> Json:
    """A call as history. Providers refuse broken arguments and odd names, even in the past."""
    name = re.sub(r"[^\w.:/-]", "_", call.name, flags=re.ASCII)[:128] or "unnamed"
    text = call.text
    if call.arguments is None:
        text = msgspec.json.encode(_quoted(text)).decode()
    return function_call(call.id, name, text)


def call_of(entry: Json) -> Call:
    call = Call()
    call.id, call.name = entry["id"], entry["function"]["name"]
    call.text = entry["function"].get("arguments") or "{}"
    call.arguments = arguments_in(call.text)
    return call


def arguments_in(text: str | None) -> Json:
    """A past call's arguments as an object, even if they were broken."""
    value = jsontext.value_in(text := text or "{}")
    return value if isinstance(value, dict) else _quoted(text)


def _quoted(broken: str) -> Json:
    return {"invalid_json": broken[:_QUOTED_CHARS]}


def reply_entry(reply: Assembler) -> Json:
    entry: Json = {"role": "assistant", "content": reply.text or reply.refusal or None}
    if reply.calls:
        entry["tool_calls"] = [call_entry(call) for call in reply.calls]
    return entry


def add_results(
    messages: list[Message], results: Mapping[str, ToolResult], handed_over: Container[str] = ()
) -> None:
    """Answer the last message's calls in their order, except those that the client will."""
    for call in messages[-1].calls if messages else ():
        if call["id"] not in handed_over:
            result = results.get(call["id"])
            content = _told(result) if result else NOT_RUN
            entry = {"role": "tool", "tool_call_id": call["id"], "content": content}
            messages.append(Message(entry, is_error=not result or result.is_error))


def _told(result: ToolResult) -> str | list[Json]:
    if not result.images:
        return result.content
    images = ({"type": "image_url", "image_url": {"url": url}} for url in result.images)
    return [{"type": "text", "text": result.content}, *images]


def unpaired_call(messages: list[Message]) -> str | None:
    """The id of a call with no result right after it, or of a result with no call."""
    unanswered: set[str] = set()
    for message in messages:
        if message.role == "tool":
            if (call := str(message.chat["tool_call_id"])) not in unanswered:
                return call
            unanswered.remove(call)
        elif unanswered:
            break
        else:
            unanswered = {call["id"] for call in message.calls}
    return min(unanswered, default=None)


def paired(messages: list[Message]) -> list[Message]:
    """With a result for each call that lacks one, and without the results that have no call."""
    whole: list[Message] = []
    unanswered: list[str] = []
    for message in (*messages, None):
        if message and message.role == "tool":
            if (call := message.chat["tool_call_id"]) in unanswered:
                unanswered.remove(call)
                whole.append(message)
            continue
        for call in unanswered:
            entry = {"role": "tool", "tool_call_id": call, "content": NOT_RUN}
            whole.append(Message(entry, is_error=True))
        if message:
            whole.append(message)
            unanswered = [call["id"] for call in message.calls]
    return in_call_order(whole)


def in_call_order(messages: list[Message]) -> list[Message]:
    """With each round's results in the order of its calls."""
    ordered: list[Message] = []
    for is_result, group in groupby(messages, lambda message: message.role == "tool"):
        if is_result and ordered:
            places = {call["id"]: place for place, call in enumerate(ordered[-1].calls)}
            ordered += sorted(group, key=lambda m: places.get(m.chat["tool_call_id"], len(places)))
        else:
            ordered += group
    return ordered


def size(messages: Iterable[Message]) -> int:
    """In characters, as a measure of what the model has to read."""
    total = 0
    for message in messages:
        total += 1 + len(message.text) + (len(str(message.calls)) if message.calls else 0)
        if isinstance(parts := message.chat.get("content"), list):
            total += _MEDIA_CHARS * sum("text" not in part for part in parts)
    return total
