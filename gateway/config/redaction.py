"""Keeps configured secrets out of text that others wrote, such as errors and tool results."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import msgspec

from gateway.config.mcp_json import read_servers
from gateway.config.settings import Settings

_SECRET_NAME = re.compile("(key|token|secret|authorization|auth|password|cookie)$", re.IGNORECASE)
_PROSE = ("system", "description")
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_ASSIGNMENT = re.compile(r"([\w-]+)=([^&\s]+)")
_SHORTEST = 8  # anything shorter would match ordinary words


class Redactor:
    def __init__(self, settings: Settings) -> None:
        desktop = settings.tools.mcp_json and read_servers(settings.tools.mcp_json, settings.mcp)
        found = set(_secrets(msgspec.to_builtins([settings, desktop]), ""))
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
        if _SECRET_NAME.search(name):
            yield value
            yield value.rpartition(" ")[2]  # without a scheme such as "Bearer"
        yield from _URL_PASSWORD.findall(value)
        for field, text in _ASSIGNMENT.findall(value):
            yield from _secrets(text, field)


def public_url(url: str) -> str:
    """Without the parts in which a secret can hide."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
