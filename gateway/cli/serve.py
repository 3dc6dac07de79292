"""`gateway serve`: the app under uvicorn, set up for many long streams."""

import asyncio
import gc
import json
import logging
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import uvicorn
from uvicorn.supervisors import Multiprocess

from gateway.app import Gateway
from gateway.config.load import load_settings
from gateway.config.redaction import public_url
from gateway.config.settings import Settings
from gateway.doors import protocols
from gateway.errors import ConfigError
from gateway.store import store_name
from gateway.tools.builtin import off_notes

_WORKER_OPTIONS = "GATEWAY_WORKER_OPTIONS"


def serve(options: dict[str, Any], listener: socket.socket | None = None) -> None:
    app = _prepared(options)
    settings = app.settings
    app.gate.check_listening_on(settings.host)
    config = _server_config(app if settings.workers == 1 else "gateway.cli.serve:worker", settings)
    with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        runner.run(app.start())
        try:
            listener = listener or listen(settings)
            print(_banner(app, listener.getsockname()[1]), flush=True)
            if settings.workers == 1:
                runner.run(uvicorn.Server(config).serve([listener]))
                return
        finally:
            runner.run(app.close())
    with TemporaryDirectory(prefix="gateway-metrics-") as metrics_folder:
        os.environ[_WORKER_OPTIONS] = json.dumps([options, metrics_folder])
        Multiprocess(config, sockets=[listener]).run()


def settings_of(options: dict[str, Any]) -> Settings:
    """The settings that `Gateway(**options)` would have, without loading any user's code."""
    overrides = dict(options)
    overrides["tools"] = overrides.pop("tool_settings", {})
    return load_settings(overrides.pop("config", None), overrides)


def worker() -> Gateway:
    """uvicorn calls this in each worker process."""
    options, metrics_folder = json.loads(os.environ[_WORKER_OPTIONS])
    app = _prepared(options)
    app.monitor.shared_folder = Path(metrics_folder)
    return app


def _prepared(options: dict[str, Any]) -> Gateway:
    """The app, in a process that is set up for it."""
    log = logging.getLogger("gateway")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    if sys.platform != "win32":
        import resource

        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        with suppress(ValueError, OSError):  # each stream takes two sockets
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard if hard > 0 else 65536, hard))
    app = Gateway(**options)
    # With thousands of streams alive, frequent collections would be the longest pauses.
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)
    return app


def _server_config(app: Gateway | str, settings: Settings) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        factory=isinstance(app, str),
        workers=settings.workers,
        loop="gateway.cli.event_loop:EventLoop",
        http=protocols.Http,
        ws=protocols.WebSocket,
        lifespan="on",
        log_level="warning",  # at info, uvicorn logs URLs, and with them tokens
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=4096,
        timeout_keep_alive=75,  # longer than proxies keep idle connections
        timeout_graceful_shutdown=1,  # the runs have been drained by then
        ws_max_size=settings.limits.body_bytes + 1024 * 1024,
        ws_per_message_deflate=False,
    )


def listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=4096)
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}. "
            "Stop what is there, or choose another --host or --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or tokens would wait for ACKs
    listener.set_inheritable(settings.workers > 1)
    return listener


def _banner(app: Gateway, port: int) -> str:
    settings, registry = app.settings, app.services.registry
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    upstreams = [
        f"{public_url(upstream.base_url)} ({', '.join(upstream.models) or settings.model})"
        for upstream in settings.upstreams.values()
    ]
    if settings.demo:
        upstreams = ["DEMO: a scripted model and made-up data, not a real one"]
    rows = [
        ("gateway", f"http://{host}:{port} (open it for the playground)"),
        *(("upstream", upstream) for upstream in upstreams),
        ("tools on", abridged(list(registry.tools), 12) or "none"),
        *(("tools off", note) for note in off_notes(settings.tools, registry.sources)),
        *(("problem", f"{s.name}: {s.problem}") for s in registry.sources if s.problem),
        ("store", store_name(settings)),
        ("access", "this machine only, no key" if app.gate.is_open else "a key is required"),
    ]
    return app.services.redact("\n".join(f"{label:<10} {text}" for label, text in rows))


def abridged(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
