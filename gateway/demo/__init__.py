"""A scripted model and made-up tools, for trying the real loop with no key and no network."""

import asyncio
import re
import zlib
from typing import Literal

import msgspec
from msgspec.structs import replace

from gateway.config.settings import Price, Settings
from gateway.messages import Json, Message
from gateway.testing import Piece, ScriptedModel, call, reasoning
from gateway.tools.base import ToolContext
from gateway.tools.function import tool
from gateway.tools.output import ToolOutput

_NOTICE = "*Demo: a scripted model with made-up data.*"
_CITIES = re.compile(
    "Paris|Tokyo|London|New York|Berlin|Madrid|Rome|Sydney|Beijing|Shanghai|北京|上海|广州|深圳",
    re.IGNORECASE,
)


@tool(read_only=True)
async def get_current_weather(
    location: str, ctx: ToolContext, unit: Literal["celsius", "fahrenheit"] = "celsius"
) -> ToolOutput:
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
    weather = {
        "location": location,
        "temperature": celsius if unit == "celsius" else round(celsius * 1.8 + 32),
        "unit": unit,
        "conditions": ("clear", "partly cloudy", "light rain", "overcast")[luck % 4],
    }
    for_the_page = {
        "Humidity": f"{45 + luck % 41}%",
        "Wind": f"{4 + luck % 23} km/h",
        "Sunset": f"18:{10 + luck % 49}",
    }
    return ToolOutput(weather, data=for_the_page)


@tool(approval=True)
async def refund_order(order_id: int) -> ToolOutput:
    """Pretend to refund an order."""
    await asyncio.sleep(0.4)
    receipt = {"Order": order_id, "Amount": f"${20 + order_id % 60}.00", "Paid to": "Visa 4242"}
    return ToolOutput(f"Order {order_id} was refunded (not really).", data=receipt)


TOOLS = (get_current_weather, refund_order)


def settings_for(settings: Settings) -> Settings:
    made_up = {"demo": Price(input=2, output=8)}
    return replace(settings, model="demo", aliases={}, prices=made_up)


def model() -> ScriptedModel:
    def answer(request: Json) -> list[Piece]:
        scripted.requests.clear()  # a demo may run for long
        return _script(request)

    scripted = ScriptedModel(answer, pause=0.03, name="demo")
    return scripted


def _script(request: Json) -> list[Piece]:
    messages = [Message(message) for message in request["messages"]]
    offered = {tool.get("function", {}).get("name") for tool in request.get("tools", ())}
    last = messages[-1]
    if last.role == "tool":
        asked = max((place for place, m in enumerate(messages) if m.role != "tool"), default=0)
        lines = "\n".join(f"- {_in_words(result.text)}" for result in messages[asked + 1 :])
        return [*_words(f"Here is what I found:\n\n{lines}\n\n{_NOTICE}")]
    if "refund" in last.text.lower() and "refund_order" in offered:
        number = re.search(r"[0-9]{1,19}", last.text)
        return [
            *map(reasoning, _words("A refund spends money, so it needs approval first.")),
            call("refund_order", order_id=int(number[0]) if number else 1042),
        ]
    if "get_current_weather" in offered and (cities := _cities_in(last.text)):
        return [
            *map(reasoning, _words("I can look up each city at the same time.")),
            *(call("get_current_weather", location=city, unit="celsius") for city in cities),
        ]
    hint = "Ask for the **weather in Paris and Tokyo**, or to **refund order 1042**."
    return [*_words(f"{hint}\n\n{_NOTICE}")]


def _cities_in(text: str) -> list[str]:
    named = list(dict.fromkeys(city.title() for city in _CITIES.findall(text)))
    return named or (["Paris", "Tokyo"] if re.search("weather|天气", text.lower()) else [])


def _in_words(result: str) -> str:
    try:
        weather = msgspec.json.decode(result)
        return "**{location}**: {temperature} °C, {conditions}".format_map(weather)
    except (msgspec.DecodeError, KeyError, TypeError):
        return result


def _words(text: str) -> list[str]:
    return re.findall(r"\s*\S+", text)
