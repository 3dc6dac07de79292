"""Keeps configured secrets out of text that others wrote, such as errors and tool results."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import msgspec

from gateway.settings import Settings

_SECRET_NAME = re.compile("key|token|secret|auth|passw|cookie", re.IGNORECASE)
_SHORTEST = 8  # anything shorter would match ordinary words


class Redactor:
    def __init__(self, settings: Settings) -> None:
        found = {secret for secret in _secrets(msgspec.to_builtins(settings), "") if secret}
        self._secrets = sorted(found, key=len, reverse=True)

    def __call__(self, text: str, also: str | None = None) -> str:
        for secret in (*self._secrets, also or ""):
            if len(secret) >= _SHORTEST:
                text = text.replace(secret, "[redacted]")
        return text


def _secrets(value: Any, name: str) -> Iterator[str | None]:
    if isinstance(value, dict):
        for inner_name, item in value.items():
            yield from _secrets(item, inner_name)
    elif isinstance(value, str):
        if _SECRET_NAME.search(name):
            yield value.rpartition(" ")[2]  # without a scheme such as "Bearer"
        elif name.endswith(("url", "store")):
            yield urlsplit(value).password


def public_url(url: str) -> str:
    """Without the parts in which a secret can hide."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
