"""`gateway serve --reload`: serves anew, in a fresh process, whenever a file is saved."""

import socket
import sys
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from uvicorn.supervisors import ChangeReload

from gateway.cli.serve import listen, serve, settings_of
from gateway.errors import ConfigError, StoreError


def serve_reloading(options: dict[str, Any]) -> None:
    """This process holds the port, and runs none of the user's code."""
    settings = settings_of(options)
    if settings.workers > 1:
        raise ConfigError("--reload serves with one process. Leave out `workers`.")
    tools = settings.tools
    named = [options.get("config"), tools.mcp_json, *tools.modules]
    named += (api.spec for api in tools.openapi.values())
    files = [path for name in named if name and (path := Path(name).resolve()).is_file()]
    config = uvicorn.Config(
        "unused: each process makes its own",
        reload=True,
        reload_dirs=[str(folder) for folder in (Path.cwd(), *(file.parent for file in files))],
        reload_includes=[file.name for file in files],
        log_level="warning",
    )
    # The socket stays bound, so an edited `host` must not decide whether a key is needed.
    fixed = options | {"host": settings.host, "workers": 1}
    ChangeReload(config, partial(_serve_once, fixed), [listen(settings)]).run()


def _serve_once(options: dict[str, Any], sockets: list[socket.socket] | None) -> None:
    assert sockets
    sys.dont_write_bytecode = True  # a .pyc is dated in whole seconds, and hides a quick edit
    try:
        serve(options, sockets[0])
    except (ConfigError, StoreError) as error:
        print(f"gateway: {error}\nWaiting for the next save.", file=sys.stderr)
