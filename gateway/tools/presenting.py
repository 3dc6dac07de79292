"""Makes what a tool gave fit to send: free of secrets, within the limits, and of a known type."""

import logging
from base64 import b64encode
from typing import Any, NamedTuple

from msgspec import UNSET, UnsetType

from gateway.config.redaction import Redactor
from gateway.config.tool_settings import ToolSettings
from gateway.streaming import jsontext
from gateway.tools.invoke import Outcome
from gateway.tools.output import Image, with_strings

log = logging.getLogger("gateway")

# The types that all providers take, by how their files begin.
_SIGNATURES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"RIFF": "image/webp",
}
_MAX_IMAGES = 20


class Presented(NamedTuple):
    content: str
    data: Any
    images: list[str] | UnsetType


def presented(outcome: Outcome, settings: ToolSettings, redact: Redactor) -> Presented:
    lines = [presentable(outcome.content, settings, redact)] if outcome.content else []
    urls: list[str] = []
    room = settings.max_image_bytes
    for image in outcome.images:
        if not (media_type := _media_type(image)):
            lines.append("[An image is not shown: it is not PNG, JPEG, GIF or WebP.]")
        elif len(image.bytes) > room or len(urls) == _MAX_IMAGES:
            limit = f"{_MAX_IMAGES} images and {settings.max_image_bytes} bytes"
            lines.append(f"[An image is not shown: a result may have {limit}.]")
        else:
            room -= len(image.bytes)
            urls.append(f"data:{media_type};base64,{b64encode(image.bytes).decode()}")
    content = "\n".join(dict.fromkeys(lines)) or ("[See the image.]" if urls else "")
    return Presented(content, _data(outcome.data, settings, redact), urls or UNSET)


def presentable(text: str, settings: ToolSettings, redact: Redactor) -> str:
    text, limit = redact(text), settings.max_result_chars
    if len(text) > limit:
        text = (
            f"{text[:limit]}\n[Cut: the result was truncated to {limit} of {len(text)} characters.]"
        )
    return text.encode(errors="replace").decode()  # lone surrogates cannot be sent as JSON


def _media_type(image: Image) -> str | None:
    """The bytes have the last word, since a provider refuses an image that is named wrongly."""
    if not (
        isinstance(image, Image) and isinstance(image.bytes, bytes | bytearray) and image.bytes
    ):
        return None
    known = (kind for start, kind in _SIGNATURES.items() if image.bytes.startswith(start))
    return next(known, image.media_type if image.media_type in _SIGNATURES.values() else None)


def _data(written: bytes | None, settings: ToolSettings, redact: Redactor) -> Any:
    if written is None:
        return UNSET
    try:
        if len(written) > settings.max_data_bytes:
            raise ValueError(f"over {settings.max_data_bytes} bytes (tools.max_data_bytes)")
        return with_strings(jsontext.decode(written), redact)
    except ValueError as error:
        log.warning("a tool's data is left out of its result: %s", error)
        return UNSET
