"""Reads the `mcpServers` file of a desktop client, as it is."""

import json
import os
import re
from collections.abc import Container
from pathlib import Path
from typing import Any

import jsonc
import msgspec

from gateway.config.tool_settings import McpSettings
from gateway.errors import ConfigError

# Clients add keys of their own, such as `autoApprove`, or `timeout` in one unit or another.
_KEPT = ("command", "args", "env", "cwd", "url", "headers", "allow", "approval")
_SYNONYMS = {"serverUrl": "url", "httpUrl": "url"}
_VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>[^}]+?)(?::-(?P<default>[^}]*))?\}")


class _Switch(msgspec.Struct):
    disabled: bool | None = None
    enabled: bool | None = None


def read_servers(path: str, skip: Container[str] = ()) -> dict[str, McpSettings]:
    try:
        data = Path(path).read_bytes()
        document = jsonc.loads(data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise ConfigError(f"tools.mcp_json: cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError:
        raise ConfigError(f"tools.mcp_json: {path} is not UTF-8 text; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        fault = f"{error.msg}, near line {error.lineno} (not counting comments)"
        raise ConfigError(f"tools.mcp_json: {path} is not valid JSON: {fault}") from error
    if isinstance(document, dict) and isinstance(document.get("mcp"), dict):
        document = document["mcp"]  # among an editor's other settings
    entries = isinstance(document, dict) and document.get("mcpServers", document.get("servers"))
    if not isinstance(entries, dict):
        raise ConfigError(f'tools.mcp_json: {path} has no "mcpServers" object.')
    servers = {}
    for name, entry in entries.items():
        try:
            entry = msgspec.convert(entry, dict[str, Any])
            switch = msgspec.convert(entry, _Switch, strict=False)
            if name not in skip and not switch.disabled and switch.enabled is not False:
                servers[name] = _settings(entry, _workspace(Path(path)))
        except (ValueError, msgspec.ValidationError) as error:
            raise ConfigError(f"tools.mcp_json: server {name!r} in {path}: {error}") from error
    return servers


def _workspace(file: Path) -> Path:
    """The project that the file belongs to, as with `PROJECT/.vscode/mcp.json`."""
    folder = file.absolute().parent
    return folder.parent if folder.name.startswith(".") else folder


def _settings(entry: dict[str, Any], workspace: Path) -> McpSettings:
    variables = {
        **os.environ,
        **dict.fromkeys(("workspaceFolder", "workspaceRoot"), str(workspace)),
        **dict.fromkeys(("pathSeparator", "/"), os.sep),
        "workspaceFolderBasename": workspace.name,
        "userHome": str(Path("~").expanduser()),
    }
    renamed = {_SYNONYMS.get(key, key): value for key, value in entry.items()}
    fields = {k: _expand(renamed[k], variables) for k in _KEPT if renamed.get(k) not in (None, "")}
    if entry.get("envFile"):
        file = workspace / str(_expand(entry["envFile"], variables))
        fields["env"] = _env_file(file) | msgspec.convert(fields.get("env", {}), dict[str, str])
    if "sse" in (entry.get("type"), entry.get("transport")):
        fields["transport"] = "sse"
    return msgspec.convert(fields, McpSettings)


def _env_file(file: Path) -> dict[str, str]:
    from dotenv import dotenv_values

    if not file.is_file():
        raise ValueError(f"`envFile`: there is no {file}")
    values = dotenv_values(file, encoding="utf-8-sig")
    return {name: value for name, value in values.items() if value is not None}


def _expand(value: Any, variables: dict[str, str]) -> Any:
    """Fill in variables. A port or flag that was written without quotes becomes text."""

    def look_up(variable: re.Match[str]) -> str:
        found: str | None = variables.get(variable["name"], variable["default"])
        if found is None and variable["name"].startswith("input:"):
            raise ValueError(f"only an editor can ask for {variable[0]}; use ${{env:NAME}}")
        if found is None:
            raise ValueError(f"the variable {variable['name']} is not set")
        return found

    match value:
        case str():
            return _VARIABLE.sub(look_up, value)
        case list():
            return [_expand(item, variables) for item in value]
        case dict():
            return {
                key: _expand(item, variables) for key, item in value.items() if item is not None
            }
    return json.dumps(value)
