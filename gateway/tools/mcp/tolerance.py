"""Mends a server's answers before the SDK, which refuses all of one for a flaw in a part."""

from contextlib import suppress
from typing import Any

from mcp import types
from mcp.client import MCPMessage, SendNext
from pydantic import TypeAdapter, ValidationError

from gateway.messages import Json, present

_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(types.ContentBlock)


async def tolerate(message: MCPMessage[Any], call_next: SendNext) -> Json:
    answer = await call_next(message)
    if message.method == "tools/list" and isinstance(tools := answer.get("tools"), list):
        cursor = answer.pop("nextCursor", None)
        answer |= present(nextCursor=None if cursor is None else str(cursor))
        answer["tools"] = [usable for tool in tools if (usable := _tool(tool))]
    elif message.method == "tools/call" and answer.get("resultType", "complete") == "complete":
        content = answer.get("content") or []
        answer["content"] = [*map(_block, content if isinstance(content, list) else [content])]
        answer["isError"] = answer.get("isError") in (True, "true")
        if not isinstance(answer.get("structuredContent", {}), dict):
            data = answer.pop("structuredContent")
            answer |= present(structuredContent=None if data is None else {"result": data})
    return answer


def _tool(listed: Any) -> Json | None:
    """Only what the gateway reads, so that nothing else can be at fault."""
    if not isinstance(listed, dict) or not isinstance(listed.get("name"), str):
        return None
    schema, hints = (_object(listed.get(key)) for key in ("inputSchema", "annotations"))
    properties = _object(schema.get("properties"))
    schema |= {"type": "object"}
    schema["properties"] = {
        n: inner is not False and _object(inner) for n, inner in properties.items()
    }
    if not isinstance(required := schema.pop("required", None), list):
        required = None
    return {
        "name": listed["name"],
        "description": str(listed.get("description") or listed.get("title") or ""),
        "inputSchema": schema | present(required=required and [*map(str, required)]),
        "annotations": {"readOnlyHint": hints.get("readOnlyHint") is True},
    }


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _block(block: Any) -> Json:
    if isinstance(block, str):
        return {"type": "text", "text": block}
    kind = block.get("type") if isinstance(block, dict) else None
    if kind:
        bare = {key: value for key, value in block.items() if key not in ("annotations", "_meta")}
        with suppress(ValidationError):
            _BLOCK.validate_python(bare, by_name=False)
            return present(**bare)
    return {"type": "text", "text": f"[a part of type {str(kind)[:50]}, not shown]"}
