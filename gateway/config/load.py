"""Finds the settings: flags beat the environment, which beats the file."""

import difflib
import os
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from gateway.config.settings import DIALECTS, Settings
from gateway.errors import ConfigError
from gateway.messages import Json

LOCAL_OLLAMA = "http://localhost:11434/v1"
ENVIRONMENT: dict[str, tuple[str, ...]] = {
    "LLM_MODEL": ("model",),
    "GATEWAY_API_KEY": ("keys", "default", "key"),
    "GATEWAY_HOST": ("host",),
    "GATEWAY_PORT": ("port",),
    "GATEWAY_STORE": ("store",),
    "WEATHER_GEOCODING_URL": ("tools", "weather", "geocoding_url"),
    "WEATHER_FORECAST_URL": ("tools", "weather", "forecast_url"),
    "OPEN_METEO_API_KEY": ("tools", "weather", "api_key"),
    "SEARCH_BACKEND": ("tools", "search", "backend"),
    "TAVILY_API_KEY": ("tools", "search", "tavily", "api_key"),
    "TAVILY_URL": ("tools", "search", "tavily", "base_url"),
    "BRAVE_API_KEY": ("tools", "search", "brave", "api_key"),
    "BRAVE_URL": ("tools", "search", "brave", "base_url"),
    "SEARXNG_URL": ("tools", "search", "searxng", "base_url"),
}
_VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")


def load_settings(
    file: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Settings:
    if not isinstance(file, str | os.PathLike | None):
        raise ConfigError(f"`config`: Expected a path, got `{type(file).__name__}`")
    table = _read(Path(file), environ) if file else {}
    for variable, path in ENVIRONMENT.items():
        if value := environ.get(variable, "").strip():
            _put(table, path, value)
    _choose_default_upstream(table, environ, overrides or {})
    _overlay(table, overrides or {})
    try:
        return msgspec.convert(table, Settings, strict=False)
    except msgspec.ValidationError as error:
        problem = _locate(table, inspect.type_info(Settings), "") or str(error)
        raise ConfigError(f"{file}: {problem}" if file else problem) from None


def _read(file: Path, environ: Mapping[str, str]) -> Json:
    try:
        table = tomllib.loads(text := file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file}: not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{file}: not valid TOML: {error}{_odd_character(text, error)}") from None
    expanded: Json = _expand(table, environ, f"{file}: `")
    _anchor_paths(expanded, file.resolve().parent)
    return expanded


def _odd_character(text: str, error: tomllib.TOMLDecodeError) -> str:
    """One pasted from a web page looks just like the space or quote that it stands for."""
    place = re.search(r"line (\d+), column (\d+)", str(error))
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    return "" if found.isascii() else f": a {unicodedata.name(found, 'control character').lower()}"


def _expand(value: Any, environ: Mapping[str, str], place: str) -> Any:
    if isinstance(value, dict):
        return {name: _expand(item, environ, f"{place}{name}.") for name, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, environ, place) for item in value]

    def look_up(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        if not environ.get(match[2]):
            raise ConfigError(f"{place[:-1]}` uses ${{{match[2]}}}, which is not set")
        return environ[match[2]].strip()

    return _VARIABLE.sub(look_up, value) if isinstance(value, str) else value


def _anchor_paths(table: Json, folder: Path) -> None:
    """Paths in a file mean the same from whichever folder the gateway is started."""

    def anchored(path: object) -> object:
        return str(folder / Path(path).expanduser()) if isinstance(path, str) else path

    if (store := table.get("store")) and store != "memory" and "://" not in str(store):
        table["store"] = anchored(store)
    tools, servers = (t if isinstance(t := table.get(n), dict) else {} for n in ("tools", "mcp"))
    if isinstance(modules := tools.get("modules"), list):
        tools["modules"] = [anchored(m) if str(m).endswith(".py") else m for m in modules]
    places = [(tools, "mcp_json"), (tools.get("shell"), "folder")]
    if isinstance(apis := tools.get("openapi"), dict):
        places += [(api, "spec") for api in apis.values()]
    for holder, name in places + [(server, "cwd") for server in servers.values()]:
        if isinstance(holder, dict) and name in holder and "://" not in str(holder[name]):
            holder[name] = anchored(holder[name])


def _choose_default_upstream(
    table: Json, environ: Mapping[str, str], overrides: Mapping[str, Any]
) -> None:
    """The file's key is never sent to a URL from the environment."""
    upstreams = table.setdefault("upstreams", {})
    if not isinstance(upstreams, dict):
        return
    if not isinstance(given := overrides.get("upstreams") or {}, Mapping):
        return
    _overlay(upstreams, given)
    defaults = [n for n, u in upstreams.items() if isinstance(u, dict) and not u.get("models")]
    if any(name in given for name in defaults):
        return
    url = environ.get("LLM_BASE_URL", "").strip()
    if url and not url.startswith(("http://", "https://")):
        raise ConfigError("LLM_BASE_URL must start with http:// or https://")
    if url or not defaults:
        name = "default" if "default" not in upstreams else "LLM_BASE_URL"
        upstreams = table["upstreams"] = {name: {"base_url": url or LOCAL_OLLAMA}} | upstreams
        defaults = [name]
    if key := environ.get("LLM_API_KEY", "").strip():
        upstreams[defaults[0]]["api_key"] = key
    if dialect := environ.get("LLM_DIALECT", "").strip().lower():
        if dialect not in DIALECTS:
            raise ConfigError(f"LLM_DIALECT must be one of: {', '.join(DIALECTS)}")
        upstreams[defaults[0]]["dialect"] = dialect


def _put(table: Json, path: tuple[str, ...], value: object) -> None:
    for name in reversed(path[1:]):
        value = {name: value}
    _overlay(table, {path[0]: value})


def _overlay(table: Json, top: Mapping[str, Any]) -> None:
    for name, value in top.items():
        if isinstance(value, msgspec.Struct):  # such as a `Quota`
            value = msgspec.structs.asdict(value)
        if isinstance(value, Mapping):
            if not isinstance(table.get(name), dict):
                table[name] = {}
            _overlay(table[name], value)
        else:
            table[name] = value


def bare_type(shape: inspect.Type) -> inspect.Type:
    """A setting's type without its description or its `| None`."""
    while isinstance(shape, inspect.Metadata | inspect.UnionType):
        shape = shape.type if isinstance(shape, inspect.Metadata) else shape.types[0]
    return shape


def _locate(value: Any, shape: inspect.Type, place: str) -> str | None:
    """The innermost table at fault, by name; msgspec shows a table's name as `[...]`."""
    shape = bare_type(shape)
    inner: list[tuple[str, Any, inspect.Type]] = []
    if isinstance(shape, inspect.ListType) and isinstance(value, list):
        inner = [(str(index), item, shape.item_type) for index, item in enumerate(value)]
    elif isinstance(shape, inspect.DictType) and isinstance(value, dict):
        inner = [(name, item, shape.value_type) for name, item in value.items()]
    elif isinstance(shape, inspect.StructType) and isinstance(value, dict):
        fields = {field.name: field.type for field in shape.fields}
        for name in (name for name in value if name not in fields):
            near = difflib.get_close_matches(name.lower(), fields, n=1)
            hint = f"did you mean `{near[0]}`?" if near else f"known here: {', '.join(fields)}"
            return f"unknown setting `{place}{name}`; {hint}"
        inner = [(name, item, fields[name]) for name, item in value.items()]
    for name, item, item_shape in inner:
        if problem := _locate(item, item_shape, f"{place}{name}."):
            return problem
    if isinstance(shape, inspect.StructType):
        try:
            msgspec.convert(value, shape.cls, strict=False)
        except msgspec.ValidationError as error:
            problem, _, field = str(error).partition(" - at `$.")
            where = f"{place}{field.rstrip('`')}".rstrip(".")
            return f"`{where}`: {problem}" if where else problem
    return None
