"""Reads a provider's refusal, and proposes the lessons that may cure it, the nearest first.

A refusal may be about the model or about one caller's value. Only the first kind may change what
other callers send, so a lesson is bound to the refused value unless the words rule that out.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.json import encode

from gateway.dialects.hints import is_hint
from gateway.errors import TOO_LONG, Failure
from gateway.upstream.fitting import lessons
from gateway.upstream.fitting.outgoing import HISTORY, TOKEN_LIMITS, Outgoing

_NO_SUCH_FIELD = re.compile(
    r"(unsupported|unknown|unrecognized|unexpected) (request )?(param|arg|field|name|key|prop)"
    r"|extra_forbidden|extra inputs|is deprecated|only the default|property \S+ is unsupported"
    r"|does not support (the \S+ )?param"
)
_NOT_TAKEN = re.compile(
    r"not (be )?support|unsupported|n't support|not (allowed|permitted)|unavailable|unset"
    rf"|(may|can|is) ?(only|not)|{_NO_SUCH_FIELD.pattern}"
)
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_ABOUT_A_NUMBER = re.compile(r"value|range|between|greater|less|above|below|most|least|[<>]")
_CONDITION = re.compile(r"\b(when|unless|if|requires|without)\b(?! (thinking|reasoning))")
_QUOTED = re.compile(r"""['"`]([a-z_][\w.\[\]]*)['"`]""")
_PLACE = re.compile(r'"type":"extra_forbidden","loc":\["body",([^\]]+)\]')
_IN_MESSAGE = re.compile(r"(?:messages|input)\W+\d+\W+(?:(?:assistant|user|system|tool)\.)?(\w+)")
_ESSENTIAL = ("role", "content", "tool_calls", "tool_call_id", "call_id", "type", "output")
_EFFORTS = ("reasoning_effort", "reasoning.effort", "output_config.effort")
_NEAREST_EFFORT = {"none": "low", "minimal": "low", "max": "xhigh", "xhigh": "high"}
_SPOKEN = {*HISTORY, "system", "instructions", "tools", "response_format", "text"}
_LONGEST_VALUE = 256


class Advice(NamedTuple):
    lesson: lessons.Lesson
    is_lasting: bool = True


def advice_for(failure: Failure, request: Outgoing, *, crossed: bool) -> list[Advice]:
    """`crossed` says that the client wrote its request for another dialect."""
    said = _CAMEL_HUMP.sub("_", f"{failure.message} ({failure.code.replace('_', ' ')})").lower()
    if failure.code == TOO_LONG:
        return list(_room_to_answer(said))
    found = [*_api(said, request), *_images(said)]
    if failure.status in (400, 422):
        found += _history(said, request)
        found += _limits(said, request)
        found += _schemas(said, request, crossed)
        found += _fields(said, failure.param, request)
    # Providers quote what they refuse, so a caller could put these words in their mouth.
    options = encode([value for name, value in request.body.items() if name not in _SPOKEN])
    if _NOT_TAKEN.search(options.decode().lower()):
        return [Advice(advice.lesson, False) for advice in found]
    return found


def _api(said: str, request: Outgoing) -> Iterator[Advice]:
    if request.dialect.name == "chat" and re.search(
        r"(use|in|the) /?(v1/responses|responses api)", said
    ):
        yield Advice(lessons.UseResponses(least_tools=int("tools" in said)))
        if "'none'" in said:
            yield Advice(lessons.NoEffortWithTools())


def _images(said: str) -> Iterator[Advice]:
    if re.search(r"image|vision|multimodal", said):
        is_blind = re.search(r"image input|not a multimodal|(this|certain) model|vision", said)
        is_about_one = re.search(r"invalid image|format|size|large|exceed|process|type|\d", said)
        yield Advice(lessons.NoToolImages(), bool(is_blind and not is_about_one))


def _history(said: str, request: Outgoing) -> Iterator[Advice]:
    if request.dialect.name == "anthropic":
        if "bound to a different conversation" in said:
            yield Advice(lessons.SkipUnboundThinking())
        if re.search(r"invalid .*(in|of) .?(redacted_)?thinking.? block", said):
            yield Advice(lessons.ForgetThinking(), False)
        if re.search(r"role .?system", said):
            yield Advice(lessons.NoSystemRole())
        if "cache_control" in said and _NOT_TAKEN.search(said):
            yield Advice(lessons.NoCacheMarks())
    elif request.dialect.name == "chat":
        if re.search(r"missing a .?thought_signature", said):
            yield Advice(lessons.SignCalls())
        if re.search(r"missing .?reasoning_content|reasoning_content.*(missing|passed back)", said):
            yield Advice(lessons.EmptyReasoning())
        if re.search(r"tool.call.id.* (must be a-z|length of 9)", said):
            yield Advice(lessons.PlainIds())


def _limits(said: str, request: Outgoing) -> Iterator[Advice]:
    tools = len(request.body.get("tools") or ())
    too_many = re.search(r"tools.*?max\w* (?:length|number of \w+ is|of) (\d{1,4})\b", said)
    if too_many and "string" not in said and 0 < (most := int(too_many[1])) < tools:
        if request.dialect.name == "chat" and tools - request.server_tools > most:
            yield Advice(lessons.UseResponses(least_tools=most + 1))
        yield Advice(lessons.LimitTools(most))
    for name in TOKEN_LIMITS:
        stated = re.search(
            r"(?:at most|equal to|>|\[1,|maximum (?:value )?(?:of|is)) \W?(\d{3,7})\b", said
        )
        limit = request.body.get(name)
        if stated and name in said and type(limit) is int and limit > int(stated[1]):
            yield Advice(
                lessons.LimitTokens(int(stated[1])), not re.search("context|input|prompt", said)
            )


def _room_to_answer(said: str) -> Iterator[Advice]:
    """The prompt fits, but not together with the longest answer that was allowed."""
    for pattern in (
        r"(?P<prompt>\d{1,9}) \+ \d+ > (?P<window>\d{1,9})",
        r"\d+ > (?P<window>\d{1,9}) - (?P<prompt>\d{1,9})",
        r"length is (?P<window>\d{1,9}) tokens.*\((?P<prompt>\d{1,9}) (in the messages|of text)",
    ):
        sizes = re.search(pattern, said)
        if sizes and (room := int(sizes["window"]) - int(sizes["prompt"])) >= 1024:
            yield Advice(lessons.LimitTokens(room), False)


def _schemas(said: str, request: Outgoing, crossed: bool) -> Iterator[Advice]:
    if "'additional_properties' must be explicitly set" in said:
        yield Advice(lessons.CloseObjects())
    elif re.search(r"invalid schema|too many strict|tools\.\d+\.custom: for|too complex", said):
        if crossed:
            yield Advice(lessons.NotStrict(), False)
    elif re.search(r"json_schema|response.format|structured.output", said) and _NOT_TAKEN.search(
        said
    ):
        is_about_model = re.search(r"\bmodel\b|response_format type", said)
        yield Advice(lessons.AskForSchema(), bool(is_about_model))


def _fields(said: str, param: str | None, request: Outgoing) -> Iterator[Advice]:
    if "cannot both" in said and "top_p" in said:
        yield Advice(lessons.Drop("top_p", beside=("temperature",)))
    elif re.search(r"tool.choice", said) and _NOT_TAKEN.search(said):
        yield Advice(lessons.AskForTool())
    elif re.search(r"thinking\.type\.|adaptive thinking", said) and _NOT_TAKEN.search(said):
        yield Advice(lessons.AdaptiveThinking())
        yield from _drop("thinking", said, request)
    elif places := _PLACE.findall(said):
        for place in dict.fromkeys(places):
            yield from _field(place.replace('"', "").replace(",", "."), said, request)
    elif _NOT_TAKEN.search(said) or param in ("stop", *_EFFORTS) or "effort" in said:
        yield from _field(_subject(said, param, request), said, request)


def _subject(said: str, param: str | None, request: Outgoing) -> str:
    """The field that a refusal is about."""
    if inner := re.search(r"messages\W+\d+.*property '(\w+)' is unsupported", said):
        return f"messages.0.{inner[1]}"
    if param and re.fullmatch(r"[\w.\[\]]+", param):
        return param
    words = re.findall(r"[a-z_][\w.\[\]]*\w", said)
    if "effort" in words:
        return next((path for path in _EFFORTS if request.get(path)), "")
    named = (w for w in words if w != "model" and re.split(r"[.\[]", w)[0] in request.body)
    return next(iter(_QUOTED.findall(said)), "") or next(named, "")


def _field(path: str, said: str, request: Outgoing) -> Iterator[Advice]:
    value = request.get(path)
    if inner := _IN_MESSAGE.fullmatch(path):
        if inner[1] not in _ESSENTIAL and _NO_SUCH_FIELD.search(said):
            yield Advice(lessons.DropFromMessages(inner[1]))
    elif value is None:
        return
    elif path in TOKEN_LIMITS[:2]:
        if request.dialect.name == "chat" and _NO_SUCH_FIELD.search(said):
            yield Advice(lessons.Rename(path, TOKEN_LIMITS[path == TOKEN_LIMITS[0]]))
    elif path in ("stop", "stop_sequences"):
        yield Advice(lessons.ApplyStops(), bool(_NO_SUCH_FIELD.search(said)))
    elif path in _EFFORTS:
        nearest = _NEAREST_EFFORT.get(str(value))
        if nearest and not _NO_SUCH_FIELD.search(said):
            yield Advice(lessons.NearestEffort(path, value, nearest))
        yield from _drop(path, said, request)
    elif _is_hint(path):
        yield from _drop(path, said, request)


def _is_hint(path: str) -> bool:
    top = path.partition(".")[0]
    if top == "output_config":  # holds the answer's format too
        return "." in path and not path.startswith("output_config.format")
    return path == "text.verbosity" or (is_hint(top) and top != "stream")


def _drop(path: str, said: str, request: Outgoing) -> Iterator[Advice]:
    given = request.get(path)
    is_any_number = (
        type(given) in (int, float)
        and "model" in said
        and not (_ABOUT_A_NUMBER.search(said) or re.search(r"(?<![\w.-])-?\d", said))
    )
    value = None if is_any_number or _NO_SUCH_FIELD.search(said) else encode(given)
    is_lasting = len(value or b"") <= _LONGEST_VALUE and not _CONDITION.search(said)
    yield Advice(lessons.Drop(path, value), is_lasting)
