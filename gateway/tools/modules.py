"""Finds the `@tool` functions in the operator's Python files and modules."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType
from zlib import crc32

from gateway.errors import ConfigError
from gateway.tools.base import Tool


def load_tools(entry: str) -> list[Tool]:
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
    tools = [value for value in vars(module).values() if isinstance(value, Tool)]
    if not tools:
        raise ConfigError(f"{entry} has no tools. Mark its functions with @tool.")
    return tools


def _import_file(path: Path) -> ModuleType:
    """Under its own name if that finds it, so that a file imported by its neighbour runs once."""
    importlib.invalidate_caches()
    found = path.stem.isidentifier() and importlib.util.find_spec(path.stem)
    if found and found.origin == str(path):
        return importlib.import_module(path.stem)
    spec = importlib.util.spec_from_file_location(f"tools_{crc32(bytes(path)):08x}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
