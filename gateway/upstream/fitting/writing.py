"""Writes one request for one upstream."""

import re
from collections.abc import Sequence

from msgspec.json import encode

from gateway.dialects import UPSTREAMS, hints
from gateway.dialects.base import Dialect, ModelCall
from gateway.dialects.translation import inexpressible
from gateway.messages import MOST_TOOLS, Message
from gateway.upstream.fitting import caching, history, upfront
from gateway.upstream.fitting.lessons import (
    ApplyStops,
    Lesson,
    NoCacheMarks,
    NoToolImages,
    UseResponses,
)
from gateway.upstream.fitting.outgoing import Outgoing
from gateway.upstream.request import ModelRequest, Written
from gateway.upstream.router import Target

_CHAT_ID = re.compile(".{1,40}")


def reads_calls(request: ModelRequest, target: Target) -> bool:
    """Whether the reply's text is to be searched for calls."""
    return target.connection.settings.text_tool_calls and request.may_call


def relayed(request: ModelRequest, target: Target) -> Written:
    """As the client wrote it."""
    dialect, forwards = target.connection.dialect, not reads_calls(request, target)
    call = _call(request, target, dialect, request.messages, dialect.legal_id, forwards)
    body = encode(dialect.request(call))
    return Written(dialect, body, request.prompt.headers, call.stream, forwards)


def fitted(
    request: ModelRequest, target: Target, lessons: Sequence[Lesson]
) -> tuple[Outgoing, Written]:
    prompt, connection = request.prompt, target.connection
    dialect, own_tools = connection.dialect, len(request.server_tools)
    tools = own_tools + len(prompt.tools)
    for lesson in lessons:
        if type(lesson) is UseResponses and tools >= lesson.least_tools:
            dialect = UPSTREAMS["responses"]
    at_home, stops = prompt.dialect == dialect.name, prompt.options.get("stop")
    lacks_stops = dialect.name == "responses"
    if stops and (lacks_stops or (dialect.name == "anthropic" and upfront.has_blank(stops))):
        lessons = (*lessons, ApplyStops())
    reads_text = (stops and ApplyStops() in lessons) or reads_calls(request, target)
    forwards = request.forward and at_home and not reads_text

    messages, dropped = request.messages, hints.dropped(prompt, dialect)
    if lessons and NoToolImages() in lessons:
        messages = list(map(upfront.without_tool_images, messages))
        dropped += ["images"] if messages != request.messages else []
    messages = upfront.one_system_message(messages, dialect.name)
    call = _call(request, target, dialect, messages, dialect.legal_id or _CHAT_ID, forwards)
    headers = prompt.headers if at_home else {}
    outgoing = Outgoing(dialect, dialect.request(call), headers, dropped, own_tools)
    if listed := outgoing.body.get("tools"):
        outgoing.body["tools"] = upfront.portable_tools(connection, encode(listed))
        if dialect.name == "chat":
            upfront.limit_tools(outgoing, max(MOST_TOOLS, len(prompt.tools)))
    upfront.fit_fields(outgoing)
    for lesson in lessons:
        lesson.apply(outgoing)

    may_mark = dialect.name == "anthropic" and connection.settings.cache_marks
    if may_mark and NoCacheMarks() not in lessons:
        body, preamble = caching.marked_body(outgoing, request, connection.preambles)
    else:
        body, preamble = encode(outgoing.body), None
    names = hints.header_safe(outgoing.dropped)
    return outgoing, Written(
        dialect, body, outgoing.headers, call.stream, forwards, names, preamble
    )


def _call(
    request: ModelRequest,
    target: Target,
    dialect: Dialect,
    messages: list[Message],
    legal_id: re.Pattern[str] | None,
    forwards: bool,
) -> ModelCall:
    prompt = request.prompt
    if prompt.opaque and prompt.dialect != dialect.name:
        raise inexpressible(prompt.opaque, dialect.name)
    messages = history.fit(
        messages,
        dialect=dialect.name,
        upstream=target.connection.name,
        is_fallback=target.is_fallback,
        legal_id=legal_id,
        foreign_id=dialect.foreign_id,
    )
    return ModelCall(
        prompt=prompt,
        model=target.model,
        messages=messages,
        server_tools=request.server_tools.declarations(dialect),
        first_round=request.first_round,
        # Only a call that is purely relayed gains nothing from streaming.
        stream=request.stream or bool(request.server_tools) or not forwards,
        upstream=target.connection.settings,
    )
