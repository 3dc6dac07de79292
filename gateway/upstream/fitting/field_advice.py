"""Advice on a refusal that names one field. `said` is the refusal, in lower case."""

import re
from collections.abc import Iterator

from msgspec.json import encode

from gateway.dialects.hints import is_hint
from gateway.upstream.fitting import lessons
from gateway.upstream.fitting.lessons import Advice
from gateway.upstream.fitting.outgoing import Outgoing, kind_of

_NO_SUCH_FIELD = re.compile(
    r"(unsupported|unknown|unrecognized|unexpected) (request )?(param|arg|field|name|key|prop)"
    r"|extra_forbidden|extra inputs|is deprecated|only the default|property \S+ is unsupported"
    r"|does not support (the \S+ )?param"
)
NOT_TAKEN = re.compile(
    r"not (be )?support|unsupported|n't support|not (allowed|permitted)|unavailable|unset"
    rf"|(may|can) ?(only|not)|only (allowed|supported)|{_NO_SUCH_FIELD.pattern}"
)
_ABOUT_A_NUMBER = re.compile(r"value|range|between|greater|less|most|least|[<>]|(?<![\w.-])-?\d")
_CONDITION = re.compile(r"\b(when|unless|if|requires|without)\b(?! (thinking|reasoning|tool_ch))")
_QUOTED = re.compile(r"""['"`]([a-z_][\w.\[\]]*)['"`]""")
_PLACE = re.compile(r'"type":"extra_forbidden","loc":\["body",([^\]]+)\]')
_IN_MESSAGE = re.compile(
    r"(messages|input)\W+(\d{1,9})\W+(?:(?:assistant|user|system|tool)\.)?(\w+)"
)
_ESSENTIAL = ("role", "content", "tool_calls", "tool_call_id", "call_id", "type", "output")
_OTHER_NAME = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_EFFORTS = ("reasoning_effort", "reasoning.effort", "output_config.effort")
_NEAREST_EFFORT = {"none": "low", "minimal": "low", "max": "xhigh", "xhigh": "high"}
_LONGEST_VALUE = 256


def about_a_field(said: str, param: str | None, request: Outgoing) -> Iterator[Advice]:
    is_refused = NOT_TAKEN.search(said)
    if "cannot both" in said and "top_p" in said:
        yield Advice(lessons.Drop("top_p", beside=("temperature",)))
    elif is_refused and re.search(r"tool.choice", said):
        if request.body.get("tools"):
            yield Advice(lessons.AskForTool(), not _CONDITION.search(said))
    elif is_refused and re.search(r"thinking\.type\.|adaptive thinking", said):
        yield Advice(lessons.AdaptiveThinking())
        yield _drop("thinking", said, request)
    elif places := _PLACE.findall(said):
        for place in dict.fromkeys(places):
            yield from _cures(place.replace('"', "").replace(",", "."), said, request)
    elif is_refused or param in ("stop", *_EFFORTS) or "effort" in said:
        yield from _cures(_subject(said, param, request), said, request)


def _subject(said: str, param: str | None, request: Outgoing) -> str:
    """The path of the field that is meant."""
    if inner := re.search(r"messages\W+(\d+).*property '(\w+)' is unsupported", said):
        return f"messages.{inner[1]}.{inner[2]}"
    if param and re.fullmatch(r"[\w.\[\]]+", param):
        return param
    words = re.findall(r"[a-z_][\w.\[\]]*\w", said)
    if "effort" in words:
        return next((path for path in _EFFORTS if request.get(path)), "")
    named = (w for w in words if w != "model" and re.split(r"[.\[]", w)[0] in request.body)
    return next(iter(_QUOTED.findall(said)), "") or next(named, "")


def _cures(path: str, said: str, request: Outgoing) -> Iterator[Advice]:
    value, is_unknown = request.get(path), bool(_NO_SUCH_FIELD.search(said))
    if inner := _IN_MESSAGE.fullmatch(path):
        messages, position, name = request.body.get(inner[1], ()), int(inner[2]), inner[3]
        if is_unknown and name not in _ESSENTIAL and position < len(messages):
            yield Advice(lessons.DropFromMessages(kind_of(messages[position]), name))
    elif value is None and path not in request.body:
        return
    elif path in _OTHER_NAME:
        if is_unknown and request.dialect.name == "chat":
            yield Advice(lessons.Rename(path, _OTHER_NAME[path]))
    elif path in ("stop", "stop_sequences"):
        yield Advice(lessons.ApplyStops(), is_unknown)
    elif _is_hint(path):
        if path in _EFFORTS and not is_unknown and (nearest := _NEAREST_EFFORT.get(str(value))):
            yield Advice(lessons.NearestEffort(path, value, nearest))
        yield _drop(path, said, request)


def _is_hint(path: str) -> bool:
    top = path.partition(".")[0]
    if top == "output_config":  # holds the answer's format too
        return "." in path and not path.startswith("output_config.format")
    return path == "text.verbosity" or (is_hint(top) and top != "stream")


def _drop(path: str, said: str, request: Outgoing) -> Advice:
    """Bound to the refused value, unless it is clear that any other would be refused too."""
    given, is_any = request.get(path), bool(_NO_SUCH_FIELD.search(said))
    if isinstance(given, dict):  # what is unknown may lie within
        itself = rf'(param\w*|supplied|name|property|field|"body",|^)\W*{re.escape(path)}(?!\.?\w)'
        is_any &= bool(re.search(itself, said))
    elif type(given) in (int, float):
        is_any |= "model" in said and not _ABOUT_A_NUMBER.search(said)
    value = None if is_any else encode(given)
    is_lasting = len(value or b"") <= _LONGEST_VALUE and not _CONDITION.search(said)
    return Advice(lessons.Drop(path, value), is_lasting)
