"""An MCP result as the text that the model is told."""

import msgspec
from mcp import types

from gateway.tools.base import ToolError


def result_text(result: types.CallToolResult) -> str:
    parts = [_text(block) for block in result.content]
    # Where there is text, the protocol has it repeat the structured content.
    has_text = any(isinstance(block, types.TextContent) and block.text for block in result.content)
    if result.structured_content is not None and not has_text:
        parts.append(msgspec.json.encode(result.structured_content).decode())
    text = "\n".join(filter(None, parts))
    if result.is_error:
        raise ToolError(text or "The tool failed and gave no reason.")
    return text or "The tool succeeded and returned nothing."


def _text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.ResourceLink():
            return f"[{block.name}]({block.uri}) {block.description or ''}".rstrip()
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"{resource.uri}:\n{resource.text}"
        case types.EmbeddedResource():
            return f"[{block.resource.uri} is binary and is not shown]"
        case _:
            return f"[{block.type} of type {block.mime_type}, not shown]"
