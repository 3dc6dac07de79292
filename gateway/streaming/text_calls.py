"""Calls that a model writes as markup in its text, because its server did not parse them."""

import json
import re
from collections.abc import Callable, Iterator, Mapping

from msgspec.json import encode

from gateway.messages import Json
from gateway.streaming import jsontext
from gateway.streaming.stages import TextStage, split_unsure

_DSML = "\uff5cDSML\uff5c"
_MARKERS = ("<tool_call>", "<function=", "<function_calls>", "<minimax:tool_call>", f"<{_DSML}")
_MARKER = re.compile("|".join(map(re.escape, _MARKERS)))
_LONGEST_START = 250
"""A marker that has not begun a call within this many characters is prose."""

_START = re.compile(
    r"<tool_call>\s*+(?:(?=[{\[])|(?P<bare>[\w.-]++)\s*+(?=<arg_key>|</tool_call>))"
    r"|<function=(?P<function>[^<>\s]++)>"
    rf'|<(?:{_DSML})?invoke name="(?P<invoke>[^"<>]++)">'
)
_ENDS = {
    "bare": re.compile("</tool_call>"),
    "function": re.compile("</function>"),
    "invoke": re.compile(f"</(?:{_DSML})?invoke>"),
}
_PARAMETER = re.compile(
    r"(?:<parameter=([^<>\s]++)>|<arg_key>([^<>]++)</arg_key>\s*+<arg_value>"
    rf'|<(?:{_DSML})?parameter name="([^"<>]++)"(?: string="(true|false)")?>)'
    rf"\n?(.*?)\n?(?:</(?:{_DSML})?parameter>|</arg_value>|(?=<parameter=)|\Z)",
    re.DOTALL,
)
_WRAPPER = re.compile(rf"</?(?:{_DSML}|minimax:)?(?:tool|function)_calls?>")
_NAME = re.compile(r'"name"\s*:\s*"([^"\\]+)"')

_Read = tuple[list[tuple[str, str]], int]
"""The name and arguments of some calls, and where their markup ends."""


class TextCalls(TextStage):
    """Holds back all from the first call on, and reads that once the reply has ended.

    Markup between backticks is being spoken of, not used. `schemas` has the parameters of tools
    whose arguments nobody else will convert from text.
    """

    def __init__(self, schemas: Mapping[str, Json], add_call: Callable[[str, str], None]) -> None:
        self._schemas = schemas
        self._add_call = add_call
        self._held = ""
        self._markup: list[str] = []
        self._backticks = 0

    def feed(self, text: str) -> str:
        if self._markup:
            self._markup.append(text)
            return ""
        text, self._held = self._held + text, ""
        counted = 0
        if "<" in text:
            for marker in _MARKER.finditer(text):
                at = marker.start()
                self._backticks += text.count("`", counted, at)
                counted = at
                if self._backticks % 2:
                    continue
                if _begins_call(text[at : at + _LONGEST_START]):
                    self._markup.append(text[at:])
                    return text[:at]
                if _may_begin_call(text[at : at + _LONGEST_START]):
                    self._held = text[at:]
                    return text[:at]
            text, self._held = split_unsure(text, _MARKERS)
        self._backticks += text.count("`", counted)
        return text

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held

    def close(self) -> str:
        text, prose, at = "".join(self._markup), [], 0
        while (start := _START.search(text, at)) and (read := self._read(text, start)):
            prose.append(text[at : start.start()])
            self._backticks += prose[-1].count("`")
            calls, at = read
            if self._backticks % 2:
                prose.append(text[start.start() : at])
                continue
            for call in calls:
                self._add_call(*call)
        if not at:
            return text + self.flush()
        return _WRAPPER.sub("", "".join(prose) + text[at:]).strip()

    def _read(self, text: str, start: re.Match[str]) -> _Read | None:
        """Nothing if the markup is cut off."""
        if not start.lastgroup:
            return _from_json(text, start.end())
        if not (end := _ENDS[start.lastgroup].search(text, start.end())):
            return None
        name, body = start[start.lastgroup], text[start.end() : end.start()].strip()
        if not body.startswith("{"):
            properties = self._schemas.get(name, {}).get("properties")
            given = _parameters(body, properties if isinstance(properties, dict) else {})
            body = encode(dict(given)).decode()
        return [(name, body)], end.end()


def _begins_call(text: str) -> bool:
    wrapper = _WRAPPER.match(text)
    return bool(_START.match(text) or (wrapper and _START.match(text[wrapper.end() :].lstrip())))


def _may_begin_call(text: str) -> bool:
    """Words after a marker give prose away: markup has only tags, and at most a name."""
    return len(text) < _LONGEST_START and len(re.sub(r"<[^>]*>?", " ", text).split()) < 2


def _from_json(text: str, at: int) -> _Read | None:
    try:
        value, end = json.JSONDecoder(strict=False).raw_decode(text, at)
    except (ValueError, RecursionError):  # the model is told of a broken call, as of any other
        end = text.find("</tool_call>", at)
        name = _NAME.search(text, at, end) if end >= 0 else None
        return ([(name[1], f"not JSON: {text[at:end]}")], end) if name else None
    calls = []
    for entry in value if isinstance(value, list) else [value]:
        if not (isinstance(entry, dict) and isinstance(entry.get("name"), str)):
            return None
        given = entry.get("arguments", entry.get("parameters", {}))
        calls.append((entry["name"], given if isinstance(given, str) else json.dumps(given)))
    return calls, end


def _parameters(body: str, properties: Json) -> Iterator[tuple[str, object]]:
    for *names, is_string, text in _PARAMETER.findall(body):
        name, value = "".join(names), text
        if is_string == "false" or (not is_string and _excludes_text(properties.get(name))):
            try:
                value = jsontext.decode(text.encode())
            except ValueError:
                value = {"True": True, "False": False, "None": None}.get(text, text)
        yield name, value


def _excludes_text(schema: object) -> bool:
    if not isinstance(schema, dict):
        return False
    if isinstance(options := schema.get("anyOf") or schema.get("oneOf"), list):
        return all(map(_excludes_text, options))
    return "string" not in str(schema.get("type", "" if "$ref" in schema else "string"))
