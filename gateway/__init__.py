"""A streaming tool-calling gateway."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gateway.version import __version__

if TYPE_CHECKING:
    from gateway import hooks
    from gateway.app import Gateway
    from gateway.callers import Caller, Quota
    from gateway.errors import Refuse
    from gateway.tools.base import ToolContext, ToolError
    from gateway.tools.function import tool
    from gateway.tools.output import Image, ToolOutput

__all__ = [
    "Caller",
    "Gateway",
    "Image",
    "Quota",
    "Refuse",
    "ToolContext",
    "ToolError",
    "ToolOutput",
    "__version__",
    "hooks",
    "tool",
]

_HOMES = {
    "Gateway": "app",
    "Caller": "callers",
    "Quota": "callers",
    "Refuse": "errors",
    "ToolContext": "tools.base",
    "ToolError": "tools.base",
    "Image": "tools.output",
    "ToolOutput": "tools.output",
    "tool": "tools.function",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that a client or `gateway chat` does not load the server."""
    if name == "hooks":
        return import_module("gateway.hooks")
    if name not in _HOMES:
        raise AttributeError(f"module 'gateway' has no attribute {name!r}")
    return getattr(import_module(f"gateway.{_HOMES[name]}"), name)
