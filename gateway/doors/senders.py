"""What a request's headers say of its sender. Every door reads them the same way."""

import hashlib

import msgspec
from starlette.types import Scope

from gateway.callers import Caller
from gateway.commands import Sender
from gateway.doors.auth import Gate
from gateway.errors import BadRequest
from gateway.messages import Json


def headers_of(scope: Scope) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}


def sender_of(
    gate: Gate,
    caller: Caller,
    door: str,
    headers: dict[str, str],
    key: str | None,
    body: Json,
    size: int = 0,
) -> Sender:
    """`key` is the idempotency key, and `size` the body's in bytes."""
    fingerprint = ""
    if key:
        if len(key) > 256:
            raise BadRequest("The idempotency key is longer than 256 characters.")
        digest = hashlib.sha256(f"{door}\n{headers.get('x-gateway-tools')}\n".encode())
        digest.update(msgspec.json.encode(body, order="sorted"))
        fingerprint = digest.hexdigest()
    trace: dict[str, str] | None = None
    if "traceparent" in headers:
        trace = {name: headers[name] for name in ("traceparent", "tracestate") if name in headers}
    upstream_key = gate.upstream_key(headers)
    return Sender(caller, door, key, fingerprint, upstream_key, trace, *_retrying(headers), size)


def _retrying(headers: dict[str, str]) -> tuple[int | None, float]:
    """OpenAI's and Anthropic's SDKs count their attempts. By default each waits 600 s."""
    count = headers.get("x-stainless-retry-count", "")[:9]
    if not count.isdecimal():
        return None, 0
    timeout = headers.get("x-stainless-read-timeout") or headers.get("x-stainless-timeout", "")
    seconds = timeout.partition(".")[0][:9]
    return int(count), int(seconds) if seconds.isdecimal() else 600
