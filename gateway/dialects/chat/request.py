"""A model call as a Chat Completions request."""

from itertools import pairwise

from gateway.config.settings import UpstreamSettings
from gateway.dialects.base import ModelCall
from gateway.messages import Json, Message


def request(asked: ModelCall) -> Json:
    prompt, upstream = asked.prompt, asked.upstream
    messages = [m.native[0] if m.native else m.chat for m in asked.messages]
    if upstream.assistant_fields or upstream.call_fields:
        messages = [_completed(message, upstream) for message in asked.messages]
    given = len(prompt.instructions) + len(prompt.messages)
    if prompt.dialect != "chat" or (len(messages) > given and any(map(_has_media, messages))):
        messages = _with_media_after_results(messages)
    body = {**prompt.options, "model": asked.model, "messages": messages}

    if asked.server_tools:
        body["tools"] = [asked.server_tools, *prompt.tools]
        choice = body.get("tool_choice")
        body["tool_choice"] = choice if choice and asked.first_round else _unforced(choice)
    elif prompt.tools:
        body["tools"] = prompt.tools
        if "tool_choice" in body and not asked.first_round:
            body["tool_choice"] = _unforced(body["tool_choice"])
    else:  # these are refused without tools, and the client may have counted on the gateway's
        body.pop("parallel_tool_calls", None)
        if body.get("tool_choice") in ("auto", "none"):
            del body["tool_choice"]

    if asked.stream:
        body["stream"] = True
        if upstream.stream_usage:
            body["stream_options"] = {**(body.get("stream_options") or {}), "include_usage": True}
    else:
        body.pop("stream_options", None)
    return body


def _has_media(message: Json) -> bool:
    parts = message["role"] == "tool" and message.get("content")
    return isinstance(parts, list) and any(part.get("type") != "text" for part in parts)


def _with_media_after_results(messages: list[Json]) -> list[Json]:
    """A tool message holds only text here, so a result's images follow as the user's."""
    moved: list[Json] = []
    media: list[Json] = []
    for message, following in pairwise([*messages, {"role": ""}]):
        if message["role"] == "tool" and isinstance(parts := message.get("content"), list):
            label = {"type": "text", "text": f"From tool call {message['tool_call_id']}:"}
            if found := [part for part in parts if part.get("type") != "text"]:
                media += [label, *found]
            text = "\n\n".join(part["text"] for part in parts if part.get("type") == "text")
            message = message | {"content": text or "See the next message."}
        moved.append(message)
        if media and following["role"] != "tool":
            moved.append({"role": "user", "content": media})
            media = []
    return moved


def _unforced(choice: object) -> object:
    if isinstance(choice, dict) and isinstance(allowed := choice.get("allowed_tools"), dict):
        return choice | {"allowed_tools": allowed | {"mode": "auto"}}
    return "none" if choice == "none" else "auto"


def _completed(message: Message, upstream: UpstreamSettings) -> Json:
    """Add the stand-ins that a provider demands on calls which its own model did not make."""
    entry = message.native[0] if message.native else message.chat
    if not message.calls:
        return entry
    calls = [upstream.call_fields | call for call in entry["tool_calls"]]
    return upstream.assistant_fields | entry | {"tool_calls": calls}
