"""`gateway doctor`: tries each part of the set-up, and says what to fix.

It starts no node, so it never takes over or ends the runs of a gateway that shares its store.
"""

import asyncio
import errno
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import httpx

from gateway import demo
from gateway.cli.serve import abridged, listen, settings_of
from gateway.cli.upstream_checks import Finding, check_upstreams
from gateway.config.agents import check_tools
from gateway.config.redaction import Redactor
from gateway.config.settings import Settings
from gateway.doors.auth import Gate
from gateway.errors import ConfigError, GatewayError
from gateway.observe.tracing import find_tracing
from gateway.store import make_store, store_name, with_store
from gateway.store.backends.default_file import app_of
from gateway.store.backends.sqlite import SqliteStore
from gateway.store.plan import new_node_id
from gateway.store.writer import StoreWriter
from gateway.tools.base import Tool
from gateway.tools.registry import Registry
from gateway.tools.sources import build_sources


def doctor(options: dict[str, Any]) -> int:
    """`options` are those of `Gateway`. Returns the exit status."""
    logging.getLogger("gateway").addHandler(logging.NullHandler())  # the findings say it all
    file = options.get("config")
    try:
        settings = with_store(settings_of(options), app_of(None, file), inherit=False)
    except ConfigError as error:
        findings = [Finding("FAULT", "config", str(error))]
    else:
        redact = Redactor(settings)
        findings = [Finding("ok", "config", str(file or "no file: flags and environment only"))]
        findings += [f._replace(text=redact(f.text)) for f in asyncio.run(_examine(settings))]
    for verdict, part, text in findings:
        # Upstreams and MCP servers wrote some of this, and must not steer the terminal.
        print(f"{verdict:<6} {part:<9} {''.join(c if c.isprintable() else ' ' for c in text)}")
    faults = sum(finding.verdict == "FAULT" for finding in findings)
    print(f"\n{faults} to fix." if faults else "\nNothing to fix.")
    return 1 if faults else 0


async def _examine(settings: Settings) -> list[Finding]:
    settings = demo.settings_for(settings) if settings.demo else settings
    findings = []
    for part, check in (
        ("access", _access),
        ("port", _port),
        ("upstream", check_upstreams),
        ("tools", _tools),
        ("store", _store),
        ("tracing", _tracing),
    ):
        try:
            findings += await check(settings)
        except (ConfigError, GatewayError) as error:
            findings.append(Finding("FAULT", part, str(error)))
    return findings


async def _access(settings: Settings) -> list[Finding]:
    gate = Gate(settings, SqliteStore(None), None)
    gate.check_listening_on(settings.host)
    if not gate.is_open:
        return [Finding("ok", "access", f"keys: {', '.join(settings.keys)}")]
    return [Finding("ok", "access", "this machine only, no key")]


async def _port(settings: Settings) -> list[Finding]:
    host, port = settings.host, settings.port
    try:
        listen(settings).close()
    except ConfigError as error:
        is_taken = getattr(error.__cause__, "errno", None) == errno.EADDRINUSE
        if is_taken and await _is_gateway(host, port):
            return [Finding("ok", "port", f"a gateway is already running on {host}:{port}")]
        raise
    return [Finding("ok", "port", f"{host}:{port} is free")]


async def _is_gateway(host: str, port: int) -> bool:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = httpx.URL(scheme="http", host=host, port=port, path="/openapi.json")
    with suppress(httpx.HTTPError):
        async with httpx.AsyncClient(timeout=2, trust_env=False) as client:
            return "streaming-tool-gateway" in (await client.get(url)).text
    return False


async def _tools(settings: Settings) -> list[Finding]:
    """Building the shell tool tries its sandbox."""
    given = demo.TOOLS if settings.demo else ()
    registry = Registry(
        *build_sources(settings.tools, settings.mcp, given), settings.tools.max_offered
    )
    try:
        with suppress(ConfigError):  # it names only the first of `problems`
            await registry.start()
        findings = [
            Finding("FAULT", "tools", f"{source.name}: {source.problem}")
            if source.problem
            else Finding("ok", "tools", f"{source.name}: {_names(source.tools)}")
            for source in registry.sources
        ]
        if not any(source.problem for source in registry.sources):
            check_tools(settings.agents, registry.tools)
        if vague := [t for source in registry.sources for t in source.tools if _is_vague(t)]:
            advice = "lacking a description or a parameter's type, so the model has to guess"
            findings.append(Finding("note", "tools", f"{advice}: {_names(vague)}"))
    finally:
        await registry.close()
    findings += [Finding("note", "tools", line) for line in registry.skipped]
    findings += [Finding("FAULT", "tools", problem) for problem in registry.problems]
    if "run_shell_command" in (settings.tools.builtin or ()):
        findings.append(
            Finding("ok", "sandbox", "bubblewrap starts")
            if settings.tools.shell.sandbox
            else Finding("note", "sandbox", "off: commands run with all the gateway's rights")
        )
    return findings


def _is_vague(tool: Tool) -> bool:
    parameters = tool.parameters.get("properties", {}).values()
    untyped = (isinstance(p, dict) and p.keys() <= {"default", "description"} for p in parameters)
    return not tool.description or any(untyped)


def _names(tools: Sequence[Tool]) -> str:
    return abridged([tool.name for tool in tools], 8) or "no tools"


async def _store(settings: Settings) -> list[Finding]:
    store, location = make_store(settings), store_name(settings)
    await store.open(new_node_id())
    try:
        await StoreWriter(store).prove()
    finally:
        await store.close()
    if location == "memory":
        return [Finding("note", "store", "memory: runs and conversations end with the process")]
    return [Finding("ok", "store", location)]


async def _tracing(settings: Settings) -> list[Finding]:
    if not (tracing := find_tracing()):
        return []
    tracing.close()
    return [Finding("ok", "tracing", "spans are on")]
