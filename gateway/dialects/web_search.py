"""A provider's own web search, and the gateway's tool in its place."""

from collections.abc import Iterable

from msgspec.structs import replace

from gateway.dialects.hints import tool_hint
from gateway.messages import Json, Message, Prompt, WebSearch

TOOL = "search_web"


def among(tools: Iterable[Json], *, forced: bool) -> WebSearch | None:
    """The search among a provider's own tools, if there is one."""
    for tool in tools:
        if tool["type"].startswith(("web_search", "browser_search")):
            limits = filters if isinstance(filters := tool.get("filters"), dict) else tool
            allowed, blocked = (
                ", ".join(map(str, sites)) if isinstance(sites := limits.get(name), list) else ""
                for name in ("allowed_domains", "blocked_domains")
            )
            return WebSearch(tool_hint(tool["type"]), forced, allowed, blocked)
    return None


def served(prompt: Prompt, search: WebSearch) -> Prompt:
    """The prompt, given that the gateway's search stands in for the provider's."""
    rules = [
        Message({"role": "system", "content": f"When you search the web, {rule} {sites}."})
        for rule, sites in (("use only", search.allowed), ("never use", search.blocked))
        if sites
    ]
    return replace(
        prompt,
        instructions=prompt.instructions + rules,
        hints=[name for name in prompt.hints if name != search.hint],
        opaque=None if search.forced and prompt.opaque == "tool_choice" else prompt.opaque,
    )
