"""Reads a provider's refusal, and proposes the lessons that may cure it, the nearest first.

A refusal may be about the model, or only about one caller's request. A lesson that loses anything
is kept for other callers only if the refusal is clearly about the model.
"""

import re
from collections.abc import Iterator

from msgspec.json import encode

from gateway.errors import TOO_LONG, Failure
from gateway.upstream.fitting import lessons
from gateway.upstream.fitting.field_advice import NOT_TAKEN, about_a_field
from gateway.upstream.fitting.lessons import Advice
from gateway.upstream.fitting.outgoing import HISTORY, TOKEN_LIMITS, Outgoing

_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_PROSE = {*HISTORY, "system", "instructions", "tools", "response_format", "text"}
_OTHER_API = re.compile(r"(use|in|the) /?(v1/responses|responses api)")
_MOST_TOOLS = re.compile(r"tools\W[^\d]*?max\w* (?:length|number of \w+ is|of) (\d{1,4})\b")
_MOST_TOKENS = re.compile(
    r"(?:at most|equal to|>|\[1,|maximum (?:value )?(?:of|is)) \W?(\d{3,7})\b"
)
_NO_SCHEMAS = re.compile(
    r"not support\w* (the )?\W?(response.format|structured|json_schema)|response_format type"
    r"|(json_schema|structured.outputs?)\W* (is |are )?not support"
)
_ROOM = (
    r"(?P<prompt>\d{1,9}) \+ \d+ > (?P<window>\d{1,9})",
    r"\d+ > (?P<window>\d{1,9}) - (?P<prompt>\d{1,9})",
    r"length is (?P<window>\d{1,9}) tokens.*\((?P<prompt>\d{1,9}) (in the messages|of text)",
)
_LEAST_ROOM = 1024
_PASSING = (408, 429, 502, 503, 504, 529)


def advice_for(failure: Failure, request: Outgoing, *, crossed: bool) -> list[Advice]:
    """`crossed` says that the client wrote its request for another dialect."""
    said = _CAMEL_HUMP.sub("_", f"{failure.message} ({failure.code.replace('_', ' ')})").lower()
    if failure.code == TOO_LONG:
        return list(_room_to_answer(said))
    found = [*_api(said, request)]
    if failure.status not in _PASSING:  # some servers refuse an image with 404 or 500
        found += _images(said)
    if failure.status in (400, 422):
        found += _history(said, request)
        found += _limits(said, request)
        found += _schemas(said, crossed)
        found += about_a_field(said, failure.param, request)
    # Providers quote what they refuse, so a caller could put these words in their mouth.
    options = encode({name: value for name, value in request.body.items() if name not in _PROSE})
    if NOT_TAKEN.search(options.decode().lower()):
        return [Advice(advice.lesson, False) for advice in found]
    return found


def _api(said: str, request: Outgoing) -> Iterator[Advice]:
    if request.dialect.name == "chat" and _OTHER_API.search(said):
        yield Advice(lessons.UseResponses(least_tools=int("tools" in said)))
        if "'none'" in said:
            yield Advice(lessons.NoEffortWithTools())


def _images(said: str) -> Iterator[Advice]:
    if re.search(r"image|\bvision|multimodal", said):
        is_blind = re.search(r"image input|not a multimodal|(this|certain) model|\bvision", said)
        is_about_request = re.search(
            r"invalid image|format|size|large|exceed|process|type|\d", said
        )
        yield Advice(lessons.NoToolImages(), bool(is_blind and not is_about_request))


def _history(said: str, request: Outgoing) -> Iterator[Advice]:
    if request.dialect.name == "anthropic":
        if "bound to a different conversation" in said:
            yield Advice(lessons.SkipUnboundThinking())
        if re.search(r"invalid .*(in|of) .?(redacted_)?thinking.? block", said):
            yield Advice(lessons.ForgetThinking(), False)
        if re.search(r"role .?system", said):
            yield Advice(lessons.NoSystemRole(), bool(re.search("not support|unexpected", said)))
        if "cache_control" in said and NOT_TAKEN.search(said):
            is_about_request = re.search(r"messages\.\d|tools\.\d+\.(?!custom)|cannot", said)
            yield Advice(lessons.NoCacheMarks(), not is_about_request)
    elif request.dialect.name == "chat":
        if re.search(r"missing a .?thought_signature", said):
            yield Advice(lessons.SignCalls())
        if re.search(r"missing .?reasoning_content|reasoning_content.*(missing|passed back)", said):
            yield Advice(lessons.EmptyReasoning())
        if re.search(r"tool.call.id.* (must be a-z|length of 9)", said):
            yield Advice(lessons.PlainIds())


def _limits(said: str, request: Outgoing) -> Iterator[Advice]:
    tools = len(request.body.get("tools") or ())
    if (stated := _MOST_TOOLS.search(said)) and 0 < (most := int(stated[1])) < tools:
        if request.dialect.name == "chat" and tools - request.server_tools > most:
            yield Advice(lessons.UseResponses(least_tools=most + 1))
        yield Advice(lessons.LimitTools(most))
    if any(name in said for name in TOKEN_LIMITS) and (stated := _MOST_TOKENS.search(said)):
        is_about_request = re.search("context|input|prompt|budget", said)
        yield Advice(lessons.LimitTokens(int(stated[1])), not is_about_request)


def _room_to_answer(said: str) -> Iterator[Advice]:
    """The prompt fits, but not together with the longest answer that was allowed."""
    for pattern in _ROOM:
        sizes = re.search(pattern, said)
        if sizes and (room := int(sizes["window"]) - int(sizes["prompt"])) >= _LEAST_ROOM:
            yield Advice(lessons.LimitTokens(room), False)


def _schemas(said: str, crossed: bool) -> Iterator[Advice]:
    if "'additional_properties' must be explicitly set" in said:
        yield Advice(lessons.CloseObjects())
    elif re.search(r"invalid schema|too many strict|tools\.\d+\.custom: for|too complex", said):
        if crossed:
            yield Advice(lessons.NotStrict(), False)
    elif _NO_SCHEMAS.search(said):
        yield Advice(lessons.AskForSchema())
