"""Keeps configured secrets out of text that others wrote, such as errors and tool results."""

import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec

from gateway.config.mcp_json import read_servers
from gateway.config.settings import Settings

_SECRET_NAME = re.compile("(key|token|secret|authorization|auth|password|cookie)$", re.IGNORECASE)
# Keys that name a field, such as `sort_key=created_at`, open nothing.
_FIELD_KEY = re.compile(
    "(^|[^a-z])(sort|order|group|partition|primary|foreign|unique|range|index|row|id|cache|routing"
    "|project|object|lookup|filter|field|column|idempotency)(.?by)?.?key$",
    re.IGNORECASE,
)
_PROSE = ("system", "description")
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_ASSIGNMENT = re.compile(r"([\w-]+)=([^&\s]+)")
_SCHEME = re.compile(r"\S+ +(\S+)")  # as in "Bearer KEY"
_SHORTEST = 8  # anything shorter would match ordinary words


class Redactor:
    def __init__(self, settings: Settings) -> None:
        desktop = settings.tools.mcp_json and read_servers(settings.tools.mcp_json, settings.mcp)
        configured = msgspec.to_builtins([settings, desktop])
        found = set(_secrets(configured, ""))
        # A variable's name can give away what its place does not, as in `/bot${TOKEN}/send`.
        written = str(configured)
        variables = (value.strip() for name, value in os.environ.items() if _is_secret(name))
        found |= {value for value in variables if value in written}
        self._secrets = sorted(found, key=len, reverse=True)

    def __call__(self, text: str, also: str | None = None) -> str:
        for secret in (*self._secrets, also or ""):
            if len(secret) >= _SHORTEST:
                text = text.replace(secret, "[redacted]")
        return text


def _secrets(value: Any, name: str) -> Iterator[str]:
    if isinstance(value, dict):
        for inner_name, item in value.items():
            is_prose = inner_name in _PROSE and isinstance(item, str)
            if not is_prose and (inner_name != "parameters" or "url" not in value):
                yield from _secrets(item, inner_name)
    elif isinstance(value, list):  # in a command's arguments, a flag names the value after it
        for before, item in zip(["", *value], value, strict=False):
            yield from _secrets(item, before if str(before).startswith("-") else "")
    elif isinstance(value, str):
        if _is_secret(name):
            yield value
            if scheme := _SCHEME.fullmatch(value):
                yield scheme[1]
        yield from _URL_PASSWORD.findall(value)
        for field, text in _ASSIGNMENT.findall(value):
            for form in {text, unquote(text)}:
                yield from _secrets(form, field)


def _is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _FIELD_KEY.search(name)


def public_url(url: str) -> str:
    """Without the parts in which a secret can hide."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
