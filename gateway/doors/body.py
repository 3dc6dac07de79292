"""Reads one request's body, within the limits on size, time and memory."""

import asyncio

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from gateway.doors.uploads import Upload, Uploads
from gateway.errors import GatewayError, TooLarge


async def read_body(receive: Receive, declared: str, uploads: Uploads) -> bytes | bytearray:
    limits = uploads.limits
    if declared.isdecimal() and int(declared) > limits.body_bytes:
        raise TooLarge("request", limits.body_bytes)
    body = bytearray()  # grows in place, where joining parts would hold a large body twice
    refusals: list[GatewayError] = []

    def refuse(error: GatewayError) -> None:
        body.clear()
        refusals.append(error)
        reading.reschedule(0)

    upload = Upload(uploads, refuse, limits.upload_timeout)
    try:
        async with asyncio.timeout(None) as reading:
            while True:
                message = await receive()
                if refusals:
                    raise TimeoutError
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                part: bytes = message.get("body", b"")
                if len(body) + len(part) > limits.body_bytes:
                    raise TooLarge("request", limits.body_bytes)
                body += part
                if not message.get("more_body"):
                    return body
                upload.hold(len(part))
    except TimeoutError:
        raise refusals.pop() from None
    finally:
        upload.end()
