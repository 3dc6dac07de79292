"""Finds the tools and hooks in the operator's Python files and modules."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable
from inspect import getattr_static
from pathlib import Path
from types import ModuleType
from typing import Any
from zlib import crc32

from gateway.errors import ConfigError
from gateway.tools.base import Tool

HOOK_MARK = "gateway_hook"
"""The attribute that makes a function a hook, and says of which kind."""


def load_tools(entry: str) -> list[Tool]:
    tools = [value for value in _contents(entry) if isinstance(value, Tool)]
    if not tools and not load_hooks(entry):
        raise ConfigError(f"{entry} has no tools or hooks. Mark its functions with @tool.")
    return tools


def load_hooks(entry: str) -> list[Callable[..., object]]:
    return [value for value in _contents(entry) if getattr_static(value, HOOK_MARK, None)]


def _contents(entry: str) -> list[Any]:
    """`entry` is a path that ends in .py, or a dotted module name."""
    is_file = entry.endswith(".py")
    path = Path(entry).resolve()
    if is_file and not path.is_file():
        raise ConfigError(f"Cannot load tools from {entry}: there is no such file.")
    # As `python FILE` and `python -m` do, but last, so that nothing installed is shadowed.
    folder = str(path.parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        module = _import_file(path) if is_file else importlib.import_module(entry)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        places = [f" ({f.filename}, line {f.lineno})" for f in frames if f.name == "<module>"]
        cause = f"{type(error).__name__}: {error}{places[-1] if places else ''}"
        raise ConfigError(f"Cannot load tools from {entry}: {cause}") from error
    return list(vars(module).values())


def _import_file(path: Path) -> ModuleType:
    """Under its own name if that finds it, so that a file imported by its neighbour runs once."""
    importlib.invalidate_caches()
    found = path.stem.isidentifier() and importlib.util.find_spec(path.stem)
    if found and found.origin == str(path):
        return importlib.import_module(path.stem)
    if loaded := sys.modules.get(name := f"tools_{crc32(bytes(path)):08x}"):
        return loaded
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
