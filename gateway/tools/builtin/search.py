"""`search_web`, on Tavily, Brave or SearXNG."""

import html
import re
from typing import Annotated

from msgspec import Struct, field
from pydantic import Field

from gateway.config.tool_settings import SearchService, SearchSettings
from gateway.errors import ConfigError
from gateway.tools.base import Tool, ToolError
from gateway.tools.function import tool
from gateway.tools.web import Web

HOW_TO_CHOOSE = "set TAVILY_API_KEY, BRAVE_API_KEY or SEARXNG_URL"


class _Hit(Struct):
    url: str
    title: str | None = None
    content: str | None = None
    description: str | None = None


class _Hits(Struct):
    results: list[_Hit] = []
    unresponsive_engines: list[object] = []


class _BraveAnswer(Struct):
    web: _Hits = field(default_factory=_Hits)


async def _tavily(web: Web, service: SearchService, query: str, count: int) -> list[_Hit]:
    url = (service.base_url or "https://api.tavily.com").rstrip("/") + "/search"
    headers = (
        {"Authorization": f"Bearer {service.api_key}"}
        if service.api_key
        else {"X-Tavily-Access-Mode": "keyless"}
    )
    body = {"query": query, "max_results": count}
    reply = await web.fetch("Tavily", "POST", url, headers=headers, json=body)
    return reply.read(_Hits).results


async def _brave(web: Web, service: SearchService, query: str, count: int) -> list[_Hit]:
    url = (service.base_url or "https://api.search.brave.com").rstrip("/") + "/res/v1/web/search"
    headers = {"X-Subscription-Token": service.api_key, "Accept": "application/json"}
    reply = await web.fetch(
        "Brave", "GET", url, headers=headers, params={"q": query, "count": count}
    )
    hits = reply.read(_BraveAnswer).web.results
    return [_Hit(hit.url, _plain(hit.title), _plain(hit.description)) for hit in hits]


async def _searxng(web: Web, service: SearchService, query: str, count: int) -> list[_Hit]:
    url = (service.base_url or "").rstrip("/") + "/search"
    reply = await web.fetch("SearXNG", "GET", url, params={"q": query, "format": "json"})
    if reply.status == 403:
        raise ToolError("SearXNG answered 403. Its `search.formats` setting must include `json`.")
    answer = reply.read(_Hits)
    if answer.unresponsive_engines and not answer.results:
        raise ToolError("SearXNG found nothing, and some of its engines did not answer.")
    return answer.results


def _plain(markup: str | None) -> str:
    return html.unescape(re.sub(r"</?[a-z]+>", "", markup or ""))


_BACKENDS = {"tavily": _tavily, "brave": _brave, "searxng": _searxng}


def chosen_backend(settings: SearchSettings) -> str | None:
    configured = (name for name in _BACKENDS if getattr(settings, name) != SearchService())
    return settings.backend or next(configured, None)


def search_tool(settings: SearchSettings, web: Web) -> Tool:
    backend = chosen_backend(settings)
    if backend is None:
        raise ConfigError(f"search_web needs a backend: {HOW_TO_CHOOSE}.")
    service: SearchService = getattr(settings, backend)
    if backend == "brave" and not service.api_key:
        raise ConfigError("Brave needs a key: set BRAVE_API_KEY or tools.search.brave.api_key.")
    if backend == "searxng" and not service.base_url:
        raise ConfigError("SearXNG needs a URL: set SEARXNG_URL or tools.search.searxng.base_url.")

    @tool(read_only=True, timeout=30)
    async def search_web(
        query: str, max_results: Annotated[int, Field(ge=1, le=20)] = 5
    ) -> list[dict[str, str]]:
        """Search the web for current information.

        Args:
            query: What to search for.
            max_results: How many results to return.
        """
        hits = await _BACKENDS[backend](web, service, query, max_results)
        return [
            {"title": hit.title or "", "url": hit.url, "snippet": hit.content or ""}
            for hit in hits[:max_results]
        ]

    return search_web
