"""A scripted model and made-up tools, for trying the real loop with no key and no network."""

import asyncio
import re
import zlib
from collections.abc import AsyncIterator, Iterator
from typing import Literal

import httpx
import msgspec
from msgspec.structs import replace

from gateway.config.settings import Settings, UpstreamSettings
from gateway.messages import Json, Message
from gateway.streaming import sse
from gateway.tools.base import ToolContext
from gateway.tools.function import tool

_NOTICE = "*Demo: a scripted model with made-up data.*"
_CITIES = re.compile(
    "Paris|Tokyo|London|New York|Berlin|Madrid|Rome|Sydney|Beijing|Shanghai|北京|上海|广州|深圳",
    re.IGNORECASE,
)


@tool(read_only=True)
async def get_current_weather(
    location: str, ctx: ToolContext, unit: Literal["celsius", "fahrenheit"] = "celsius"
) -> Json:
    """Made-up weather for a city.

    Args:
        location: The city's name.
        unit: The unit of temperature.
    """
    luck = zlib.crc32(location.encode())
    for step, doing in enumerate(("Finding the city", "Reading the sky"), 1):
        ctx.progress(doing, step, 2)
        await asyncio.sleep(0.5 + luck % 3 / 10)
    celsius = 8 + luck % 19
    return {
        "location": location,
        "temperature": celsius if unit == "celsius" else round(celsius * 1.8 + 32),
        "unit": unit,
        "conditions": ("clear", "partly cloudy", "light rain", "overcast")[luck % 4],
    }


@tool(approval=True)
async def refund_order(order_id: int) -> str:
    """Pretend to refund an order."""
    await asyncio.sleep(0.4)
    return f"Order {order_id} was refunded (not really)."


TOOLS = (get_current_weather, refund_order)


def settings_for(settings: Settings) -> Settings:
    upstreams = {"demo": UpstreamSettings("http://demo.invalid/v1")}
    return replace(settings, model="demo", aliases={}, upstreams=upstreams)


class DemoModel(httpx.AsyncBaseTransport):
    """Stands where the network would be, so that all above it is the real thing."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if request.url.path.endswith("/models"):
            return httpx.Response(200, json={"data": [{"id": "demo"}]})
        if not request.url.path.endswith("/chat/completions"):
            return httpx.Response(400, json={"error": {"message": "The demo model only chats."}})
        return httpx.Response(200, stream=_Paced(_script(msgspec.json.decode(request.content))))


class _Paced(httpx.AsyncByteStream):
    def __init__(self, deltas: Iterator[Json]) -> None:
        self._deltas = deltas

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for delta in self._deltas:
            chunk = {"model": "demo", "choices": [{"index": 0, "delta": delta}]}
            yield sse.frame(msgspec.json.encode(chunk))
            await asyncio.sleep(0.09 if "tool_calls" in delta else 0.02)
        yield sse.frame(b"[DONE]")


def _script(request: Json) -> Iterator[Json]:
    messages = [Message(message) for message in request["messages"]]
    offered = {tool.get("function", {}).get("name") for tool in request.get("tools", ())}
    last = messages[-1]
    if last.role == "tool":
        asked = max((place for place, m in enumerate(messages) if m.role != "tool"), default=0)
        lines = "\n".join(f"- {_in_words(result.text)}" for result in messages[asked + 1 :])
        yield from _words("content", f"Here is what I found:\n\n{lines}\n\n{_NOTICE}")
    elif "refund" in last.text.lower() and "refund_order" in offered:
        number = re.search(r"[0-9]{1,9}", last.text)
        yield from _words("reasoning", "A refund spends money, so it needs approval first.")
        yield from _call(0, "refund_order", {"order_id": int(number[0]) if number else 1042})
    elif "get_current_weather" in offered and (cities := _cities_in(last.text)):
        yield from _words("reasoning", "I can look up each city at the same time.")
        for index, city in enumerate(cities):
            yield from _call(index, "get_current_weather", {"location": city, "unit": "celsius"})
    else:
        hint = "Ask for the **weather in Paris and Tokyo**, or to **refund order 1042**."
        yield from _words("content", f"{hint}\n\n{_NOTICE}")


def _cities_in(text: str) -> list[str]:
    named = list(dict.fromkeys(city.title() for city in _CITIES.findall(text)))
    return named or (["Paris", "Tokyo"] if re.search("weather|天气", text.lower()) else [])


def _in_words(result: str) -> str:
    try:
        weather = msgspec.json.decode(result)
        return "**{location}**: {temperature} °C, {conditions}".format_map(weather)
    except (msgspec.DecodeError, KeyError, TypeError):
        return result


def _words(field: str, text: str) -> Iterator[Json]:
    return ({field: word} for word in re.findall(r"\s*\S+", text))


def _call(index: int, name: str, arguments: Json) -> Iterator[Json]:
    yield {"tool_calls": [{"index": index, "id": f"call_{index}", "function": {"name": name}}]}
    for piece in re.findall(".{1,7}", msgspec.json.encode(arguments).decode()):
        yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
