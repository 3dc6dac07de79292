"""Puts a run's engine together: its configuration, and what wraps the model and the tools."""

from functools import partial

from gateway.commands import Sender
from gateway.engine.config import RunConfig
from gateway.engine.loop import Engine
from gateway.messages import Message
from gateway.runs.recorder import Recorder
from gateway.runs.requests import Requests
from gateway.runs.services import Services
from gateway.store.plan import Plan
from gateway.tools.invoke import invoke
from gateway.tools.registry import Toolset
from gateway.upstream.model import Model


def engine_for(
    services: Services,
    plan: Plan,
    sender: Sender,
    tools: Toolset,
    recorder: Recorder,
    requests: Requests,
) -> Engine:
    settings = services.settings
    call_model = Model(
        services.router, settings.limits, sender.upstream_key, recorder.journal, recorder.trace
    )
    call_tool = partial(invoke, timeout=settings.tools.timeout, redact=services.redact)
    config = _configure(services, plan, tools)
    return Engine(config, recorder.progress, recorder, call_model, call_tool, requests.ask_first)


def _configure(services: Services, plan: Plan, tools: Toolset) -> RunConfig:
    settings, request, prompt = services.settings, plan.request, plan.request.prompt
    system = [Message({"role": "system", "content": settings.system})] if settings.system else []
    return RunConfig(
        run=plan.id,
        caller=plan.caller,
        request=request,
        model=plan.model,
        history=[*system, *prompt.instructions, *plan.history],
        tools=tools,
        known_tools=services.registry.tools,
        client_tools=prompt.tool_names if prompt.tools else (),
        max_rounds=request.max_rounds or settings.max_rounds,
        settings=settings,
        redact=services.redact,
    )
