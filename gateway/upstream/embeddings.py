"""Passes a request for embeddings on."""

from typing import Any

import msgspec

from gateway.commands import Name
from gateway.config.settings import Settings
from gateway.errors import UpstreamError
from gateway.messages import Json
from gateway.upstream.attempts import Attempts
from gateway.upstream.router import Router


class EmbeddingsRequest(msgspec.Struct):
    model: Name
    input: str | list[Any]


class _Counted(msgspec.Struct):
    total_tokens: int = 0


class _Embeddings(msgspec.Struct):
    usage: _Counted


async def embed(router: Router, settings: Settings, body: Json, key: str | None) -> bytes:
    """Never from a fallback: another model's vectors would not be comparable."""
    first = router.first_choice(body["model"])
    request = msgspec.json.encode(body | {"model": first.model})
    limit, timeout = settings.limits.reply_bytes, first.connection.settings.timeout
    attempts = Attempts(router, [first], key)
    while True:
        try:
            return await first.connection.fetch(
                "/embeddings", request, key, limit=limit, timeout=timeout
            )
        except UpstreamError as error:
            await attempts.failed(error, repeatable=True)


def tokens_used(answer: bytes) -> int:
    try:
        return msgspec.json.decode(answer, type=_Embeddings).usage.total_tokens
    except msgspec.DecodeError:
        return 0
