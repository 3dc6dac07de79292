"""`get_current_weather`, on Open-Meteo."""

import asyncio
import re
import unicodedata
from typing import Any, Literal, TypeVar

from msgspec import Struct

from gateway.config.tool_settings import WeatherSettings
from gateway.tools.base import Tool, ToolError
from gateway.tools.function import tool
from gateway.tools.web import Web

T = TypeVar("T")

# The geocoder searches only the names in the language that it is asked for.
_LANGUAGES = {"HIRAGANA": "ja", "KATAKANA": "ja", "HANGUL": "ko", "CYRILLIC": "ru", "CJK": "zh"}
_WMO_CODES = {
    "clear sky": (0,),
    "mainly clear": (1,),
    "partly cloudy": (2,),
    "overcast": (3,),
    "fog": (45, 48),
    "drizzle": (51, 53, 55),
    "freezing drizzle": (56, 57),
    "light rain": (61,),
    "rain": (63,),
    "heavy rain": (65,),
    "freezing rain": (66, 67),
    "light snow": (71, 77),
    "snow": (73,),
    "heavy snow": (75,),
    "rain showers": (80, 81, 82),
    "snow showers": (85, 86),
    "thunderstorm": (95,),
    "thunderstorm with hail": (96, 99),
}
_CONDITIONS = {code: words for words, codes in _WMO_CODES.items() for code in codes}


class _Place(Struct):
    name: str
    latitude: float
    longitude: float
    admin1: str = ""
    country: str = ""
    country_code: str = ""
    population: int = 0

    def lies_in(self, region: str) -> bool:
        """Also true of abbreviations, as TX is of Texas and UK of United Kingdom."""
        areas = (self.admin1, self.country, self.country_code)
        if len(region) <= 3:
            return any(re.match(".*".join(map(re.escape, region)), a, re.I) for a in areas)
        return any(area.casefold().startswith(region.casefold()) for area in areas)


class _Places(Struct):
    results: list[_Place] = []


class _Current(Struct):
    temperature_2m: float
    weather_code: int = -1
    relative_humidity_2m: float | None = None
    wind_speed_10m: float | None = None
    time: str | None = None


class _Forecast(Struct):
    current: _Current


def weather_tool(settings: WeatherSettings, web: Web) -> Tool:
    async def ask(base_url: str, path: str, shape: type[T], **query: Any) -> T:
        if settings.api_key:
            query["apikey"] = settings.api_key
        reply = await web.fetch("Open-Meteo", "GET", base_url.rstrip("/") + path, params=query)
        return reply.read(shape)

    async def find(location: str) -> _Place:
        name, *regions = (part.strip() for part in re.split("[,，]", location))
        scripts = {unicodedata.name(letter, "").partition(" ")[0] for letter in name}
        language = next((code for script, code in _LANGUAGES.items() if script in scripts), "en")
        # Two characters match only exactly: 北京 finds villages, and the capital is 北京市.
        stem = name.removesuffix("市")
        spellings = [stem, stem + "市"] if language == "zh" else [name]
        url, query = settings.geocoding_url, {"language": language, "count": 20}
        answers = await asyncio.gather(
            *(ask(url, "/v1/search", _Places, name=spelling, **query) for spelling in spellings)
        )
        places = [place for answer in answers for place in answer.results]
        if not places:
            raise ToolError(f'No place called "{name}" was found. Try the city\'s English name.')

        def likelihood(place: _Place) -> tuple[int, int]:
            # Longer names match by prefix, and Bath should not lose to the larger Bathinda.
            exact = place.name.removesuffix("市").casefold() == stem.casefold()
            return sum(map(place.lies_in, regions)), place.population * (10 if exact else 1)

        return max(places, key=likelihood)

    @tool(read_only=True, timeout=20)
    async def get_current_weather(
        location: str, unit: Literal["celsius", "fahrenheit"] = "celsius"
    ) -> dict[str, Any]:
        """Get the current weather in a city.

        Args:
            location: The city, such as "Tokyo", "北京" or "Portland, Maine".
            unit: The unit of temperature.
        """
        place = await find(location)
        forecast = await ask(
            settings.forecast_url,
            "/v1/forecast",
            _Forecast,
            latitude=place.latitude,
            longitude=place.longitude,
            current="temperature_2m,relative_humidity_2m,weather_code,wind_speed_10m",
            temperature_unit=unit,
            timezone="auto",
        )
        now = forecast.current
        names = dict.fromkeys(filter(None, (place.name, place.admin1, place.country)))
        return {
            "location": ", ".join(names),
            "temperature": now.temperature_2m,
            "unit": unit,
            "conditions": _CONDITIONS.get(now.weather_code, "unknown"),
            "humidity_percent": now.relative_humidity_2m,
            "wind_kmh": now.wind_speed_10m,
            "local_time": now.time,
            "source": "Open-Meteo.com",
        }

    return get_current_weather
