"""Asks an upstream how many tokens a request has."""

import msgspec

from gateway.errors import UpstreamError
from gateway.upstream.fitting.fitter import Fitter
from gateway.upstream.request import ModelRequest
from gateway.upstream.router import Router

_TIMEOUT = 30
_ANSWER_BYTES = 64 * 1024
_NO_SUCH_ROUTE = (404, 405, 501)


class TokenCount(msgspec.Struct):
    input_tokens: int


async def upstream_count(router: Router, request: ModelRequest, key: str | None) -> int | None:
    """`None` where it cannot count. Never from a fallback, whose model counts differently."""
    target = router.first_choice(request.model)
    written = Fitter(request, target).written
    if not (counter := written.dialect.counter):
        return None
    fields = msgspec.json.decode(written.body, type=dict[str, msgspec.Raw])
    body = msgspec.json.encode({name: fields[name] for name in counter.fields if name in fields})
    try:
        answer = await target.connection.fetch(
            counter.path, body, key, written.headers, limit=_ANSWER_BYTES, timeout=_TIMEOUT
        )
        return msgspec.json.decode(answer, type=TokenCount).input_tokens
    except msgspec.DecodeError:
        return None
    except UpstreamError as error:
        # A run would fit a refused translation, so that refusal is not the client's fault.
        is_ours = error.request_at_fault and written.dialect.name != request.prompt.dialect
        if is_ours or error.failure.status in _NO_SUCH_ROUTE:
            return None
        raise router.explain(error, target, key) from None
