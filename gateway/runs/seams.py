"""Puts a run's engine together: its configuration, and what wraps the model and the tools."""

from functools import partial

from gateway.commands import Sender
from gateway.config.agents import Agent
from gateway.engine.config import RunConfig
from gateway.engine.loop import Engine
from gateway.engine.seams import AskFirst, CallModel, CallTool
from gateway.messages import Message
from gateway.runs.hooks.around_tool import around_tool
from gateway.runs.hooks.before_model import BeforeModel
from gateway.runs.hooks.calling import context_of
from gateway.runs.hooks.filter_text import filtering
from gateway.runs.recorder import Recorder
from gateway.runs.requests import Requests
from gateway.runs.rights import check_price
from gateway.runs.services import Services
from gateway.store.plan import Plan
from gateway.tools.toolset import Toolset
from gateway.upstream.model import Model


def engine_for(
    services: Services,
    plan: Plan,
    sender: Sender,
    tools: Toolset,
    recorder: Recorder,
    requests: Requests,
) -> Engine:
    """Each wrapper goes around those before it. One that is not needed is not there."""
    settings, hooks = services.settings, services.hooks
    call_model: CallModel = Model(
        services.router, settings.limits, sender.upstream_key, recorder.journal, recorder.trace
    )
    call_tool: CallTool = services.call_tool
    ask_first: AskFirst = requests.ask_first
    if hooks.around_tool:
        call_tool = partial(around_tool, hooks, call_tool)
    if hooks.before_model:
        check_model = partial(check_price, plan.caller, router=services.router)
        call_model = hooked = BeforeModel(hooks, context_of(plan), tools, call_model, check_model)
        ask_first = partial(hooked.unless_withheld, ask_first)
    if services.windows.may_cut(plan):
        call_model = partial(services.windows.call, plan, call_model)
    if hooks.filter_text:
        call_model = partial(filtering, hooks, context_of(plan), recorder.publish, call_model)
    config = configure(services, plan, tools)
    return Engine(config, recorder.progress, recorder, call_model, call_tool, ask_first)


def configure(services: Services, plan: Plan, tools: Toolset) -> RunConfig:
    settings, request, prompt = services.settings, plan.request, plan.request.prompt
    agent = services.router.agents.get(plan.model) or Agent(plan.model)
    told = (settings.system, *agent.system)
    system = [Message({"role": "system", "content": text}) for text in told if text]
    most_rounds = agent.max_rounds or settings.max_rounds
    return RunConfig(
        run=plan.id,
        caller=plan.caller,
        request=request,
        model=agent.model,
        history=[*system, *prompt.instructions, *plan.history],
        tools=tools,
        known_tools=services.registry.tools,
        client_tools=prompt.tool_names,
        max_rounds=min(request.max_rounds or most_rounds, most_rounds),
        settings=settings,
        redact=services.redact,
    )
