"""Reads an OpenAPI file."""

import json
import re
from typing import Any
from urllib.parse import urljoin, urlsplit

import msgspec
import yaml

from gateway.messages import Json
from gateway.tools.endpoint import BLANK


class _Yaml(yaml.CSafeLoader):
    """YAML 1.2, as OpenAPI has it: `no`, `on`, `12:30` and a date are text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}


for _kind, _form in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9]\d*)",
    "float": r"-?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?",
    "merge": r"<<",
}.items():
    _Yaml.add_implicit_resolver(f"tag:yaml.org,2002:{_kind}", re.compile(f"({_form})$"), None)


def parse(data: bytes) -> Json:
    """Raises `ValueError` with the cause."""
    text = data.decode(json.detect_encoding(data))
    try:
        if not text.lstrip().startswith("{"):  # by way of JSON, so that every key is text
            text = json.dumps(yaml.load(text, _Yaml), default=str)
        document = msgspec.json.decode(text)
    except (yaml.YAMLError, msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON or YAML: {' '.join(str(error).split())}") from None
    if not isinstance(document, dict) or not str(document.get("openapi")).startswith("3"):
        is_older = isinstance(document, dict) and "swagger" in document
        raise ValueError(
            "it is Swagger 2; convert it to OpenAPI 3" if is_older else "it is not OpenAPI 3"
        )
    if not isinstance(document.setdefault("paths", {}), dict):
        raise ValueError("its `paths` is not an object")
    return document


class _Variable(msgspec.Struct):
    default: str | int = ""


class _Server(msgspec.Struct):
    url: str = "/"
    variables: dict[str, _Variable] = {}


def server_url(document: Json, location: str) -> str:
    """The first server's, which may be relative to the file's `location`. Raises `ValueError`."""
    server = (msgspec.convert(document.get("servers") or [{}], list[_Server]))[0]
    defaults = {name: str(variable.default) for name, variable in server.variables.items()}
    url = urljoin(location, BLANK.sub(lambda blank: defaults.get(blank[1], blank[0]), server.url))
    if urlsplit(url).scheme not in ("http", "https") or "{" in url:
        raise ValueError("it names no server in full; set `base_url`")
    return url
