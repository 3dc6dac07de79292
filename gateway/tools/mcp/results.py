"""An MCP result as what the model is told and the client is given."""

import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from mcp import types

from gateway.tools.base import ToolError
from gateway.tools.output import Image, ToolOutput, as_text, with_strings

_WORD = re.compile(r"-?\w+")
_BINARY_CHARS = 64  # anything shorter may be there by chance


def output_of(result: types.CallToolResult) -> ToolOutput:
    parts = [_part(block) for block in result.content]
    said = [part for part in parts if isinstance(part, str) and part]
    images = [part for part in parts if isinstance(part, Image)]
    texts, data = _without_binary([said, result.structured_content], result.content)
    if data and not _is_told(data, texts):
        texts.append(as_text(data))
    text = "\n".join(texts)
    if result.is_error:
        raise ToolError(text or "The tool failed and gave no reason.")
    nothing = "" if images else "The tool succeeded and returned nothing."
    return ToolOutput(text or nothing, data=data, images=images)


def _part(block: types.ContentBlock) -> str | Image:
    match block:
        case types.TextContent():
            return block.text
        case types.ResourceLink():
            return f"[{block.name}]({block.uri}) {block.description or ''}".rstrip()
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"{resource.uri}:\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as resource):
            unseen = f"[{resource.uri} is binary and is not shown]"
            return _image(resource.blob, resource.mime_type) or unseen
    assert isinstance(block, types.ImageContent | types.AudioContent)
    unseen = f"[{block.type} of type {block.mime_type}, not shown]"
    return _image(block.data, block.mime_type) or unseen


def _image(encoded: str, media_type: str | None) -> Image | None:
    with suppress(ValueError):
        if media_type and media_type.startswith("image/"):
            return Image(b64decode(encoded.rpartition(",")[2]), media_type)
    return None


def _without_binary(value: Any, blocks: list[types.ContentBlock]) -> Any:
    """Some servers repeat a block's base64 in their text or data, where it only costs tokens."""
    holders = (getattr(block, "resource", block) for block in blocks)
    encoded = (getattr(holder, "data", "") or getattr(holder, "blob", "") for holder in holders)
    repeated = {text for text in encoded if len(text) > _BINARY_CHARS}

    def shorten(text: str) -> str:
        for binary in repeated:
            text = text.replace(binary, "[binary]")
        return text

    return with_strings(value, shorten) if repeated else value


def _is_told(data: Any, texts: list[str]) -> bool:
    """The protocol has the text repeat the data, but many servers write only a summary there."""
    told: set[str] = set()
    for text in texts:
        try:
            told.update(_words(msgspec.json.decode(text)))
        except (msgspec.DecodeError, RecursionError):
            told.update(_words(text))
    if told.issuperset(_words(data)):
        return True
    is_wrapper = (
        isinstance(data, dict) and len(data) == 1
    )  # SDKs send a bare value as {"result": …}
    return is_wrapper and bool(texts) and told == set(_words([*data.values()]))


def _words(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _words(item)
    else:
        yield from _WORD.findall(as_text(value))
