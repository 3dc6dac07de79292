"""A model call as a Messages request."""

from gateway.dialects import translation
from gateway.dialects.anthropic.blocks import NAME
from gateway.dialects.base import ModelCall
from gateway.dialects.common_shape import checked_at, text_part
from gateway.dialects.translation import Options, Part, inexpressible
from gateway.messages import NO_PARAMETERS, Json, Message, Prompt, present
from gateway.streaming import history

OPTIONS = frozenset({*Options.__struct_fields__, "stop", "top_k", "thinking", "output_config"})

_JSON_MODE = "Answer with one valid JSON object and nothing else: no prose, and no code fence."
_SYSTEM = ("system", "developer")
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}


def headers(key: str | None) -> dict[str, str]:
    return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})


def tool(function: Json) -> Json:
    return present(
        name=function["name"],
        description=function.get("description") or None,
        input_schema={"type": "object"} | (function.get("parameters") or NO_PARAMETERS),
        strict=function.get("strict") or None,
        cache_control=function.get("cache_control"),
    )


def request(asked: ModelCall) -> Json:
    prompt = asked.prompt
    fields = prompt.native if prompt.dialect == NAME else None
    body: Json = {"max_tokens": asked.upstream.max_tokens}
    body |= translated(prompt) if fields is None else fields
    body |= _history(asked, body.pop("system", []))
    body["model"] = asked.model

    if asked.server_tools:
        body["tools"] = [asked.server_tools, *body.get("tools", ())]
    if choice := body.get("tool_choice"):
        forced = choice["type"] in ("any", "tool")
        if forced and not asked.first_round:
            rest = present(disable_parallel_tool_use=choice.get("disable_parallel_tool_use"))
            body["tool_choice"] = {"type": "auto"} | rest
        elif not (forced or body.get("tools")):  # the client may have counted on the gateway's
            del body["tool_choice"]
    if body.get("thinking", {}).get("type") == "enabled" and _began_without_thinking(
        body["messages"]
    ):
        del body["thinking"]
    if asked.stream:
        body["stream"] = True
    return body


def translated(prompt: Prompt) -> Json:
    given = prompt.options
    options = translation.options_for(NAME, prompt, OPTIONS)
    thinking, output = (
        checked_at(name, given.get(name) or {}, Json) for name in ("thinking", "output_config")
    )
    if thinking.get("type") == "enabled" and "budget_tokens" not in thinking:
        thinking = {"type": "adaptive"}
    if effort := options.effort:
        thinking = thinking or {"type": "disabled" if effort == "none" else "adaptive"}
        if effort != "none":
            output = {"effort": "low" if effort == "minimal" else effort} | output
    shape = translation.format_for(NAME, options) or {"type": "text"}
    if shape["type"] == "json_schema":
        output = output | {"format": {"type": "json_schema", "schema": shape["schema"]}}
    stop, user = given.get("stop"), options.user or given.get("safety_identifier")
    return present(
        system=[text_part(_JSON_MODE)] if shape["type"] == "json_object" else None,
        max_tokens=options.max_completion_tokens or options.max_tokens,
        temperature=options.temperature,
        top_p=options.top_p,
        top_k=given.get("top_k"),
        stop_sequences=[stop] if isinstance(stop, str) else stop or None,
        thinking=thinking or None,
        output_config=output or None,
        cache_control=given.get("cache_control"),
        metadata={"user_id": user} if user else None,
        tools=[tool(function) for function in translation.functions_for(prompt)] or None,
        tool_choice=_tool_choice(options),
    )


def _tool_choice(options: Options) -> Json | None:
    wanted = translation.choice_for(NAME, options) or "auto"
    if isinstance(wanted, str):
        choice: Json = {"type": _CHOICES[wanted]}
    else:
        choice = {"type": "tool", "name": wanted.name}
    if options.parallel_tool_calls is False and wanted != "none":
        return choice | {"disable_parallel_tool_use": True}
    return choice if options.tool_choice else None


def _history(asked: ModelCall, last_instructions: list[Json]) -> Json:
    system: list[Json] = []
    turns: list[Json] = []
    instructions = set(map(id, asked.prompt.instructions))
    after_result = False
    for message in asked.messages:
        role, native = message.chat["role"], message.native
        entry = native[0] if native else _entry(message)
        content = entry["content"]
        if role == "assistant":
            if isinstance(content, list) and not all(map(_can_return, content)):
                entry = entry | {"content": (content := list(filter(_can_return, content)))}
            if content == []:
                continue
        elif role in _SYSTEM and (not native or id(message) in instructions):
            system += _as_blocks(content)
            continue
        if after_result and entry["role"] == "user":  # a round's results make one message
            turns[-1]["content"] += _as_blocks(content)
        else:
            turns.append({**entry, "content": [*content]} if role == "tool" and native else entry)
        after_result = role == "tool"
    system += last_instructions
    is_plain = len(system) == 1 and system[0].keys() == {"type", "text"}
    return present(system=system[0]["text"] if is_plain else system or None, messages=turns)


def _as_blocks(content: str | list[Json]) -> list[Json]:
    if isinstance(content, str):
        return [text_part(content)] if content else []
    return content


def _can_return(block: Json) -> bool:
    """Blank text is refused, and so is thinking that was cut off or is another model's."""
    if block["type"] == "thinking":
        return bool(block.get("signature"))
    return block["type"] != "text" or not (block["text"] == "" or block["text"].isspace())


def _began_without_thinking(turns: list[Json]) -> bool:
    """A turn that is in the midst of its tools cannot switch to a thinking budget."""
    kinds: set[str] = set()
    for turn in reversed(turns):
        found = {block["type"] for block in _as_blocks(turn["content"])}
        if turn["role"] == "user" and "tool_result" not in found:
            break
        kinds |= found
    return "tool_use" in kinds and not kinds & {"thinking", "redacted_thinking"}


def _entry(message: Message) -> Json:
    chat = message.chat
    role, given, mark = chat["role"], translation.content_for(NAME, chat), chat.get("cache_control")
    content = given if isinstance(given, str) else _blocks(given)
    if role == "tool":
        blocks = [_result(message, content)]
    elif role == "user" and isinstance(content, str) and content and not mark:
        return {"role": "user", "content": content}
    else:
        blocks = _as_blocks(content)
    for call in chat.get("tool_calls") or ():
        function = translation.call_for(call)
        arguments = history.arguments_in(function.get("arguments"))
        blocks.append(
            {"type": "tool_use", "id": call["id"], "name": function["name"], "input": arguments}
        )
    if blocks and mark:
        blocks[-1]["cache_control"] = mark
    return {"role": "assistant" if role == "assistant" else "user", "content": blocks}


def _result(message: Message, content: str | list[Json]) -> Json:
    result = {"type": "tool_result", "tool_use_id": message.chat["tool_call_id"]}
    if content:
        result["content"] = content
    if message.is_error:
        result["is_error"] = True
    for block in () if isinstance(content, str) else content:
        if "cache_control" in block:  # a mark belongs on the result itself
            result["cache_control"] = block.pop("cache_control")
    return result


def _blocks(parts: list[Part]) -> list[Json]:
    said = (part for part in parts if part.type != "text" or part.text)
    return [_block(part) | present(cache_control=part.cache_control) for part in said]


def _block(part: Part) -> Json:
    if part.type == "text":
        return text_part(part.text or "")
    if part.type == "image_url" and (image := part.image):
        return {"type": "image", "source": _source(image.url)}
    if part.type == "file" and part.file and (data := part.file.file_data):
        url = data if data.startswith("data:") else f"data:application/pdf;base64,{data}"
        return present(type="document", source=_source(url), title=part.file.filename)
    raise inexpressible("file_id" if part.file else part.type[:100], NAME)


def _source(url: str) -> Json:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    header, _, data = url.partition(",")
    media_type = header.removeprefix("data:").partition(";")[0]
    return {"type": "base64", "media_type": media_type, "data": data}
