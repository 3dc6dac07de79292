"""A model call as a Responses request."""

from itertools import takewhile
from typing import Any

from msgspec.structs import asdict

from gateway.dialects import translation
from gateway.dialects.base import ModelCall
from gateway.dialects.responses.items import NAME
from gateway.dialects.translation import Named, Options, Part, inexpressible
from gateway.messages import NO_PARAMETERS, Json, Message, Prompt, present

_PASSED_ON = (
    *("metadata", "store", "service_tier", "safety_identifier", "truncation", "moderation"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
)
OPTIONS = frozenset({*Options.__struct_fields__, *_PASSED_ON, "verbosity", "stop"})
"""The gateway itself applies `stop`."""

_REASONING = ("summary", "context", "mode")
_ENCRYPTED = "reasoning.encrypted_content"


def tool(function: Json) -> Json:
    return present(
        type="function",
        name=function["name"],
        description=function.get("description"),
        parameters=function.get("parameters") or NO_PARAMETERS,
        strict=bool(function.get("strict")),  # left out, it would mean true
    )


def request(asked: ModelCall) -> Json:
    prompt, messages = asked.prompt, asked.messages
    fields = prompt.native if prompt.dialect == NAME else None
    body = (translated(prompt) if fields is None else fields) | {"model": asked.model}
    if fields is not None:
        leading = list(takewhile(lambda m: m.is_system and not m.native, messages))
        messages = messages[len(leading) :]
        body |= present(instructions="\n\n".join(message.text for message in leading) or None)
    body["input"] = _input(messages, is_stored=body.get("store") is not False)
    if _ENCRYPTED not in (included := body.get("include", ())):
        body["include"] = [*included, _ENCRYPTED]

    if asked.server_tools:
        body["tools"] = [asked.server_tools, *body.get("tools", ())]
    choice: Any = body.get("tool_choice")
    if not body.get("tools"):  # the client may have counted on the gateway's
        if choice in ("auto", "none"):
            del body["tool_choice"]
    elif choice and choice != "none" and not asked.first_round:
        is_limit = isinstance(choice, dict) and choice["type"] == "allowed_tools"
        body["tool_choice"] = choice | {"mode": "auto"} if is_limit else "auto"
    if asked.stream:
        body["stream"] = True
    else:
        body.pop("stream_options", None)
    return body


def translated(prompt: Prompt) -> Json:
    given = prompt.options
    options = translation.options_for(NAME, prompt, OPTIONS)
    reasoning = {name: (given.get("reasoning") or {}).get(name) for name in _REASONING}
    text = present(format=translation.format_for(NAME, options), verbosity=given.get("verbosity"))
    choice = translation.choice_for(NAME, options)
    return {"store": False} | present(
        **{name: given.get(name) for name in _PASSED_ON},
        max_output_tokens=options.max_completion_tokens or options.max_tokens,
        temperature=options.temperature,
        top_p=options.top_p,
        user=options.user,
        text=text or None,
        reasoning=present(effort=options.effort, **reasoning) or None,
        tools=[tool(function) for function in translation.functions_for(prompt)] or None,
        tool_choice={"type": "function", "name": choice.name}
        if isinstance(choice, Named)
        else choice,
        parallel_tool_calls=options.parallel_tool_calls,
    )


def _input(messages: list[Message], *, is_stored: bool) -> list[Json]:
    items: list[Json] = []
    custom: set[str] = set()
    is_foreign = False
    for message in messages:
        native, role = message.native, message.chat["role"]
        if role == "assistant":
            is_foreign, has_reference = native is None, False
            custom.clear()
            for item in native or ():
                if (kind := item.get("type")) == "custom_tool_call":
                    custom.add(item["call_id"])
                elif kind == "reasoning" and _is_mere_reference(item):
                    has_reference = True
            if native and has_reference and not is_stored:
                native = _without_references(native)
        elif is_foreign and role == "tool" and not message.opaque:
            native = None  # the client may have answered a custom call, which is now a function's
        elif not native and role == "tool" and message.chat["tool_call_id"] in custom:
            native = [_items(message.chat)[0] | {"type": "custom_tool_call_output"}]
        items += _items(message.chat) if native is None else native
    return items


def _without_references(items: list[Json]) -> list[Json]:
    """An id would make the upstream look for the reasoning that came before it."""
    kept = (item for item in items if not _is_mere_reference(item))
    return [{name: value for name, value in item.items() if name != "id"} for item in kept]


def _items(chat: Json) -> list[Json]:
    role, content = chat["role"], _content(chat)
    if role == "tool":
        return [
            {"type": "function_call_output", "call_id": chat["tool_call_id"], "output": content}
        ]
    items = (
        [{"type": "message", "role": role, "content": content}] if content or role == "user" else []
    )
    for call in chat.get("tool_calls") or ():
        function = translation.call_for(call)
        name, arguments = function["name"], function.get("arguments") or "{}"
        items.append(
            {"type": "function_call", "call_id": call["id"], "name": name, "arguments": arguments}
        )
    return items


def _is_mere_reference(item: Json) -> bool:
    """Reasoning that only an upstream which had stored it could make sense of."""
    is_reasoning = item.get("type") == "reasoning"
    return is_reasoning and not (item.get("encrypted_content") or item.get("content"))


def _content(chat: Json) -> str | list[Json]:
    if isinstance(given := translation.content_for(NAME, chat), str):
        return given
    parts = [_part(part) for part in given]
    if chat["role"] != "assistant" and (len(parts) > 1 or any(len(p) > 2 for p in parts)):
        return parts
    if all(part["type"] == "input_text" for part in parts):
        return "".join(part["text"] for part in parts)
    if chat["role"] == "assistant":
        raise inexpressible("media in an assistant message", NAME)
    return parts


def _part(part: Part) -> Json:
    mark = present(prompt_cache_breakpoint=part.prompt_cache_breakpoint)
    if part.type == "text":
        return {"type": "input_text", "text": part.text or ""} | mark
    if part.type == "image_url" and (image := part.image):
        fields = {"image_url": image.url, "detail": image.detail or "auto"}
        return {"type": "input_image"} | fields | mark
    if part.type == "file" and part.file:
        return {"type": "input_file"} | present(**asdict(part.file)) | mark
    raise inexpressible(part.type[:100], NAME)
