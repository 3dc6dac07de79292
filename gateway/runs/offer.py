"""The server tools that a request gets, with the gateway's search in place of a provider's."""

from msgspec.structs import replace

from gateway.callers import Caller
from gateway.commands import RunRequest
from gateway.dialects import web_search
from gateway.runs.services import Services
from gateway.tools.toolset import Toolset


def offer(
    services: Services, request: RunRequest, caller: Caller, model: str
) -> tuple[RunRequest, Toolset]:
    select, prompt = services.registry.select, request.prompt
    if (agent := services.router.agents.get(model)) and agent.tools:
        caller = agent.narrowing(caller)
        tools = select(replace(request, drop_in=False), caller)  # it names its tools itself
    else:
        tools = select(request, caller)
    if not prompt.web_search:
        return request, tools
    if services.router.first_choice(model).connection.dialect.name == prompt.dialect:
        return request, tools
    # To offer a search is to ask for one, so a default tool need not be named.
    is_unsaid = request.server_tools is None and not tools
    if is_unsaid and web_search.TOOL in select(replace(request, drop_in=False), caller):
        request = replace(request, server_tools=[web_search.TOOL])
        tools = select(request, caller)
    if web_search.TOOL in tools:
        request = replace(request, prompt=web_search.served(prompt, prompt.web_search))
    return request, tools
