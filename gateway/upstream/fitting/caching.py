"""Marks for a prompt cache that holds only what is marked, and charges extra for writing it.

A prefix is therefore marked only where a later request can read it.
"""

import re
from collections.abc import Container
from typing import Any

from msgspec import Raw
from msgspec.json import encode
from msgspec.structs import replace

from gateway.dialects.common_shape import text_part
from gateway.messages import Json
from gateway.upstream.fitting.outgoing import Outgoing, decoded
from gateway.upstream.request import ModelRequest

_MARK = {"cache_control": {"type": "ephemeral"}}
_OPENING = b'"cache_control":{'
_ANY_MARK = re.compile(re.escape(_OPENING) + rb'[^{}]*"ephemeral"')
_LEAST_BYTES = 1500
"""No model caches under 512 tokens."""


def marked_body(
    outgoing: Outgoing, request: ModelRequest, seen: Container[int]
) -> tuple[bytes, int | None]:
    """The encoded body, and what `_mark` returns. `outgoing` is left as it is.

    What comes before any mark is most of a long history, and is encoded only once.
    """
    messages, preamble = outgoing.body["messages"], None
    start = max(_last_request_end(messages), 0)
    past, body = encode(messages[:start]), outgoing.body | {"messages": messages[start:]}
    if _is_worth_marking(encode(body), past):
        preamble = _mark(replace(outgoing, body=body), request, seen)
    if start:
        body["messages"].insert(0, Raw(memoryview(past)[1:-1]))
    return encode(body), preamble


def _last_request_end(messages: list[Json]) -> int:
    answers = (n for n in range(len(messages) - 1, 0, -1) if messages[n]["role"] == "assistant")
    return next(answers, 0) - 1


def _is_worth_marking(*parts: bytes) -> bool:
    """A client that sets marks knows best, and there is room for only four."""
    # `rfind` says no several times as fast as `in` or the pattern.
    has_marks = any(part.rfind(_OPENING) >= 0 and _ANY_MARK.search(part) for part in parts)
    return sum(map(len, parts)) >= _LEAST_BYTES and not has_marks


def _mark(outgoing: Outgoing, request: ModelRequest, seen: Container[int]) -> int | None:
    """For a lone question, returns a hash of its preamble: the tools and the system prompt.

    That is marked only if the upstream has `seen` it before.
    """
    body, preamble = outgoing.body, None
    answers = (m.role == "assistant" and not m.calls for m in request.messages)
    goes_on = request.goes_on or bool(request.prompt.tools) or any(answers)
    if request.first_round and not goes_on:
        preamble = hash(encode([body["model"], body.get("tools"), body.get("system")]))
    if preamble is None or preamble in seen:
        _mark_preamble(body)
    # The next round is not forced, and a change of choice loses the cached messages.
    is_forced = outgoing.get("tool_choice.type") in ("any", "tool")
    _mark_history(body, goes_on=goes_on and not (is_forced or "tool_choice" in outgoing.dropped))
    return preamble


def _mark_preamble(body: Json) -> None:
    """The tools get a mark of their own, since they outlast a system prompt that changes."""
    tools: list[Json | Raw] = body.get("tools") or []
    if tools and not (last := decoded(tools[-1])).get("defer_loading"):
        body["tools"] = [*tools[:-1], last | _MARK]
    if system := body.get("system"):
        body["system"] = _marked(system)


def _mark_history(body: Json, *, goes_on: bool) -> None:
    """One mark goes where the last request ended, to read what that one cached: a mark looks only
    20 blocks back. Another goes at the end, if the history `goes_on`.
    """
    messages = body["messages"]
    ends = [_last_request_end(messages), len(messages) - 1 if goes_on else -1]
    for n in ends:
        if n >= 0:
            messages[n] = messages[n] | {"content": _marked(messages[n]["content"])}


def _marked(content: Any) -> Any:
    blocks = [text_part(content)] if isinstance(content, str) else content
    if not blocks or "thinking" in (last := blocks[-1])["type"] or last.get("text") == "":
        return content
    return [*blocks[:-1], last | _MARK]
