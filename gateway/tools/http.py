"""Tools that are a request to a service, declared under `[tools.http.NAME]`."""

from hashlib import sha256
from typing import Any
from urllib.parse import parse_qs, quote, urlencode, urlsplit

import msgspec

from gateway.config.tool_settings import HttpToolSettings
from gateway.errors import ConfigError
from gateway.messages import NO_PARAMETERS
from gateway.tools.base import Tool, ToolContext, ToolError
from gateway.tools.names import check_name
from gateway.tools.registry import Schema
from gateway.tools.web import Web


def http_tool(name: str, settings: HttpToolSettings, web: Web, max_chars: int) -> Tool:
    try:
        check_name(name)
        Schema(settings.parameters)
    except ValueError as error:
        raise ConfigError(f"tools.http.{name}: {str(error).splitlines()[0]}") from error
    if settings.parameters.get("type", "object") != "object":
        raise ConfigError(f'tools.http.{name}.parameters must have type = "object".')

    async def run(arguments: dict[str, Any], ctx: ToolContext) -> str:
        is_get = settings.method == "GET"
        reply = await web.fetch(
            "The service",
            settings.method,
            _with_query(settings.url, arguments) if is_get else settings.url,
            json=None if is_get else arguments,
            headers=settings.headers | _identity(ctx),
            max_bytes=4 * (max_chars + 1),  # enough, in any script, for the result to be marked cut
        )
        reply.check()
        return reply.text or f"The service answered {reply.status} with no content."

    return Tool(
        name=name,
        description=settings.description,
        parameters=NO_PARAMETERS | settings.parameters,
        run=run,
        read_only=settings.read_only,
        approval=settings.approval,
        timeout=settings.timeout,
    )


def _identity(ctx: ToolContext) -> dict[str, str]:
    """Ids come from users and models, so none is put in a header as it is."""
    headers = {
        "Idempotency-Key": sha256(f"{ctx.run_id}/{ctx.call_id}".encode()).hexdigest()[:32],
        "X-Gateway-Run": quote(ctx.run_id),
        "X-Gateway-Caller": quote(ctx.caller.id, safe="@:"),
    }
    if ctx.caller.parent:
        headers["X-Gateway-Caller-Parent"] = quote(ctx.caller.parent.id, safe="@:")
    return headers


def _with_query(url: str, arguments: dict[str, Any]) -> str:
    parts = urlsplit(url)
    if fixed := arguments.keys() & parse_qs(parts.query, keep_blank_values=True):
        raise ToolError(f"These arguments cannot be set: {', '.join(sorted(fixed))}.")
    pairs = [
        (name, item if isinstance(item, str) else msgspec.json.encode(item))
        for name, value in arguments.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    return parts._replace(query="&".join(filter(None, (parts.query, urlencode(pairs))))).geturl()
