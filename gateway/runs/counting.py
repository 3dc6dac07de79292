"""How many tokens the first model call of a run would be sent."""

from gateway.engine.progress import Progress
from gateway.engine.round import next_request
from gateway.engine.spending import estimated_input
from gateway.runs.seams import configure
from gateway.runs.services import Services
from gateway.store.plan import Plan
from gateway.tools.toolset import Toolset
from gateway.upstream.counting import upstream_count


async def count_tokens(services: Services, plan: Plan, tools: Toolset, key: str | None) -> int:
    request = await next_request(configure(services, plan, tools), Progress(round=1))
    if services.hooks.before_model:  # nothing goes to an upstream that these have not seen
        return estimated_input(request)
    return await upstream_count(services.router, request, key) or estimated_input(request)
