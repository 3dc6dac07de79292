"""Reads the `mcpServers` file of a desktop client, as it is."""

import json
import os
import re
from collections.abc import Container
from pathlib import Path
from typing import Any

import msgspec

from gateway.config.tool_settings import McpSettings
from gateway.errors import ConfigError

# Clients add keys of their own, such as `autoApprove`, or `timeout` in one unit or another.
_KEPT = ("command", "args", "env", "cwd", "url", "headers", "allow", "approval")
_SYNONYMS = {"serverUrl": "url", "httpUrl": "url"}
_VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>[^}]+?)(?::-(?P<default>[^}]*))?\}")


def read_servers(path: str, skip: Container[str] = ()) -> dict[str, McpSettings]:
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise ConfigError(f"tools.mcp_json: cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        fault = f"{path} must be plain JSON, with no comments or trailing commas"
        raise ConfigError(f"tools.mcp_json: {fault}: {error}") from error
    entries = isinstance(document, dict) and document.get("mcpServers", document.get("servers"))
    if not isinstance(entries, dict):
        raise ConfigError(f'tools.mcp_json: {path} has no "mcpServers" object.')
    servers = {}
    for name, entry in entries.items():
        try:
            entry = msgspec.convert(entry, dict[str, Any])
            if name not in skip and not entry.get("disabled") and entry.get("enabled", True):
                servers[name] = _settings(entry)
        except (ValueError, msgspec.ValidationError) as error:
            raise ConfigError(f"tools.mcp_json: server {name!r} in {path}: {error}") from error
    return servers


def _settings(entry: dict[str, Any]) -> McpSettings:
    renamed = {_SYNONYMS.get(key, key): value for key, value in entry.items()}
    fields = {key: _expand(renamed[key]) for key in _KEPT if renamed.get(key) not in (None, "")}
    if "sse" in (entry.get("type"), entry.get("transport")):
        fields["transport"] = "sse"
    return msgspec.convert(fields, McpSettings)


def _expand(value: Any) -> Any:
    """Fill in variables. A port or flag that was written without quotes becomes text."""
    match value:
        case str():
            return _VARIABLE.sub(_look_up, value)
        case list():
            return [_expand(item) for item in value]
        case dict():
            return {key: _expand(item) for key, item in value.items() if item is not None}
    return json.dumps(value)


def _look_up(variable: re.Match[str]) -> str:
    value: str | None = os.environ.get(variable["name"], variable["default"])
    if value is None:
        raise ValueError(f"the variable {variable['name']} is not set")
    return value
