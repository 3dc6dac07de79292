"""Tools that are a request to a service, declared under `[tools.http.NAME]`."""

from urllib.parse import urlsplit

from gateway.config.tool_settings import HttpToolSettings
from gateway.errors import ConfigError
from gateway.messages import NO_PARAMETERS
from gateway.tools.arguments import Schema
from gateway.tools.base import Tool
from gateway.tools.endpoint import BLANK, JSON, Endpoint, Parameter
from gateway.tools.names import check_name
from gateway.tools.web import Web


def http_tool(name: str, settings: HttpToolSettings, web: Web, max_chars: int) -> Tool:
    try:
        check_name(name)
        Schema(settings.parameters)
    except ValueError as error:
        raise ConfigError(f"tools.http.{name}: {str(error).splitlines()[0]}") from error
    schema = NO_PARAMETERS | settings.parameters
    if schema["type"] != "object":
        raise ConfigError(f'tools.http.{name}.parameters must have type = "object".')
    if "{" in urlsplit(settings.url).netloc:
        raise ConfigError(f"tools.http.{name}.url: an argument cannot be part of the host.")
    blanks = BLANK.findall(settings.url)
    for blank in blanks:
        if blank not in schema["properties"]:
            raise ConfigError(f"tools.http.{name}.url has {{{blank}}}, which `parameters` lacks.")
        schema["required"] = [*dict.fromkeys([*schema.get("required", ()), blank])]
    endpoint = Endpoint(
        web=web,
        max_chars=max_chars,
        method=settings.method,
        url=settings.url,
        headers=settings.headers,
        parameters={blank: Parameter(blank, "path") for blank in blanks},
        body_type=None if settings.method in ("GET", "DELETE") else JSON,
    )
    return Tool(
        name=name,
        description=settings.description,
        parameters=schema,
        run=endpoint.call,
        read_only=settings.read_only,
        approval=settings.approval,
        timeout=settings.timeout,
    )
