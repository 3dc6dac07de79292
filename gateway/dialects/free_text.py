"""A tool that takes free text, as a function with one argument, and its calls both ways."""

import re

from msgspec.json import encode

from gateway.messages import Json
from gateway.streaming import jsontext

OPENING, CLOSING = '{"input":"', '"}'

_OPENED = re.compile(r'\s*\{\s*"input"\s*:\s*"')
# An escape counts once it is whole, and the first half of a pair once what follows it is known.
_WHOLE = re.compile(
    r'(?:[^"\\]++|\\[^u]|\\u(?![dD][89abAB])\w{4}|\\u\w{4}(?:\\u\w{4}|(?=[^\\]|\\[^u])))*+'
)
_STRAY = re.compile(r'(\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4}))|["\\\x00-\x1f]')


def function(name: str, description: str | None, shape: Json | None) -> Json:
    """`shape` is the tool's `format`. No function can enforce a grammar, so the model reads it."""
    about = "The tool's raw input text."
    if shape and (grammar := shape.get("definition")):
        about += f" It must match this {shape.get('syntax')} grammar:\n{grammar}"
    parameters = {
        "type": "object",
        "properties": {"input": {"type": "string", "description": about}},
        "required": ["input"],
    }
    return {"name": name, "description": description or "", "parameters": parameters}


def escaped(text: str) -> str:
    return encode(text).decode()[1:-1]


def arguments(text: str) -> str:
    return OPENING + escaped(text) + CLOSING


class FreeText:
    """Reads the text out of a call's arguments while they arrive."""

    def __init__(self) -> None:
        self._unread: list[str] = []
        self._has_opened = self._has_closed = False

    def feed(self, fragment: str) -> str:
        self._unread.append(fragment)
        if self._has_closed or (not self._has_opened and len(self._unread) > 64):
            return ""
        unread = "".join(self._unread)
        if not self._has_opened:
            if not (opening := _OPENED.match(unread)):
                return ""
            self._has_opened, unread = True, unread[opening.end() :]
        end = whole.end() if (whole := _WHOLE.match(unread)) else 0
        self._unread = [unread[end:]]
        self._has_closed = unread.startswith('"', end) or len(unread) - end > 12
        return _unescaped(unread[:end])

    def rest(self) -> str:
        """What is left where the model gave the text another name, or left a quote unescaped."""
        written = "".join(self._unread)
        if self._has_opened:
            if not self._has_closed or jsontext.value_in(OPENING + written) is not None:
                return ""
            return _unescaped(re.sub(r'"\s*\}?\s*\Z', "", written))
        given = jsontext.value_in(written)
        if isinstance(given, dict):
            given = given.get("input", next(iter(given.values()), "") if len(given) < 2 else None)
        return given if isinstance(given, str) else written


def _unescaped(written: str) -> str:
    """What JSON does not allow in a string stands for itself."""
    mended = _STRAY.sub(lambda found: found[1] or escaped(found[0]), written)
    return str(jsontext.value_in(f'"{mended}"'))
