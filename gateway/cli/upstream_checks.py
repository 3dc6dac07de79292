"""`gateway doctor` on the upstreams: whether each answers, and each model can call a tool."""

import asyncio
import difflib
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from gateway.config.load import LOCAL_OLLAMA
from gateway.config.redaction import Redactor
from gateway.config.settings import Settings
from gateway.errors import GatewayError, UpstreamError
from gateway.messages import NO_PARAMETERS, Message, Prompt
from gateway.streaming.assembler import Assembler, CallIds
from gateway.tools.toolset import Toolset
from gateway.upstream.connection import Connection
from gateway.upstream.model import CallWatcher, Model
from gateway.upstream.model_list import models_of
from gateway.upstream.request import ModelRequest
from gateway.upstream.router import Router, Target

_PATIENCE = 90
_LEAST_CONTEXT = 8192
_TOOL = {"name": "get_time", "description": "Tells the time.", "parameters": NO_PARAMETERS}


class Finding(NamedTuple):
    """One line of the report."""

    verdict: Literal["ok", "note", "FAULT"]
    part: str
    text: str


class _NoAudience:
    def accept(self, dropped: Sequence[str]) -> None: ...

    def publish(self, size: int = 0) -> bool:
        return False

    async def caught_up(self) -> None: ...


class _Loaded(msgspec.Struct):
    name: str
    context_length: int = 0


class _Running(msgspec.Struct):
    models: list[_Loaded]


async def check_upstreams(settings: Settings) -> list[Finding]:
    if settings.demo:
        return [Finding("note", "upstream", "the demo's scripted model, not a real one")]
    router = Router(settings, Redactor(settings), None)
    asker = Model(router, settings.limits, None, _NoAudience(), CallWatcher())
    names = (settings.model, *settings.named_models)
    targets = [target for name in names for target in router.targets(name)]
    checks = (
        _upstream(c, sorted({t.model for t in targets if t.connection is c}), asker, settings)
        for c in router.connections.values()
    )
    try:
        reports = await asyncio.gather(*checks)
    finally:
        await router.close()
    return [finding for report in reports for finding in report]


async def _upstream(
    connection: Connection, models: list[str], asker: Model, settings: Settings
) -> list[Finding]:
    own, listed = connection.settings, []
    try:
        listed = [model["id"] for model in await models_of(connection, settings, None)]
        count = "1 model" if len(listed) == 1 else f"{len(listed)} models"
        findings = [Finding("ok", "upstream", f"{connection} lists {count}")]
    except UpstreamError as error:
        status, problem = error.failure.status, f"{connection}: {error} {error.private}".strip()
        if status in (401, 403) and own.forward_key and not own.api_key:
            return [Finding("note", "upstream", f"{connection} answers only to clients' own keys")]
        if not (models or own.models) and own.base_url == LOCAL_OLLAMA:
            return [Finding("note", "upstream", f"{problem} No configured model needs it.")]
        if own.base_url == LOCAL_OLLAMA and error.failure.code == "upstream_unreachable":
            problem += " Start Ollama, name another server in LLM_BASE_URL, or try --demo."
        if status not in (404, 405) or not models:
            return [Finding("FAULT", "upstream", problem)]
        findings = [Finding("note", "upstream", f"{connection} has no list of models")]
    if own.forward_key and not own.api_key:
        return findings
    for model in models:
        target = Target(connection, model)
        findings.append(finding := await _model(target, listed, asker))
        if finding.verdict != "FAULT":
            findings += await _context(target)
    return findings


async def _model(target: Target, listed: list[str], asker: Model) -> Finding:
    """Some servers answer to names that they do not list, and list models that take no tools."""
    subject = f"{target.model!r} on {target.connection.name!r}"
    nearest = (
        [] if target.model in listed else difflib.get_close_matches(target.model, listed, 5, 0)
    )
    hint = f" The nearest that it lists: {', '.join(nearest)}." if nearest else ""
    messages = [Message({"role": "user", "content": "What time is it? Use the tool."})]
    request = ModelRequest(
        model=target.model,
        prompt=Prompt(messages=messages, tools=[{"type": "function", "function": _TOOL}]),
        messages=messages,
        server_tools=Toolset(),
        first_round=True,
        stream=True,
        forward=False,
    )
    reply = Assembler(lambda *event: None, lambda call: None, CallIds(), (), 256)
    try:
        async with asyncio.timeout(_PATIENCE):
            await asker.ask(target, request, reply)
    except (GatewayError, TimeoutError) as error:
        cause = str(error) or f"No answer in {_PATIENCE} s."
        return Finding("FAULT", "model", f"{subject}: {cause}{hint}")
    if reply.calls:
        return Finding("ok", "model", f"{subject} called a tool")
    advice = "If its answers show calls as text, set `text_tool_calls`."
    said = f"{subject}: a request was accepted, but it did not call the tool it was asked to."
    return Finding("note", "model", f"{said} {advice}")


async def _context(target: Target) -> list[Finding]:
    """Ollama silently drops what does not fit. It tells the context of a model that is loaded."""
    if target.connection.settings.base_url.startswith("https:") and ":" not in target.model:
        return []  # a hosted API
    try:
        body = await target.connection.fetch("/../api/ps", None, None, limit=2**20, timeout=5)
        running = msgspec.json.decode(body, type=_Running).models
    except (UpstreamError, msgspec.DecodeError):
        return []
    return [
        Finding(
            "FAULT",
            "model",
            f"Ollama gives {target.model!r} a context of {loaded.context_length} tokens, and "
            "silently drops what does not fit. Start it with OLLAMA_CONTEXT_LENGTH=32768.",
        )
        for loaded in running
        if loaded.name in (target.model, f"{target.model}:latest")
        and 0 < loaded.context_length < _LEAST_CONTEXT
    ]
