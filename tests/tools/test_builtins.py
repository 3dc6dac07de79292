import json
import logging

import pytest

from gateway.tools.base import ToolError
from tests.support.weather import OpenMeteo
from tests.tools.driver import answering, service, toolbox


@pytest.fixture(scope="module")
def open_meteo():
    with OpenMeteo() as server:
        yield server


async def weather(settings, **arguments):
    async with toolbox(weather=settings) as box:
        return json.loads(await box.call("get_current_weather", **arguments))


async def search(settings, **arguments):
    async with toolbox(search=settings) as box:
        return json.loads(await box.call("search_web", **arguments))


@pytest.mark.parametrize(
    ("location", "found", "degrees"),
    [
        ("北京", "北京市, 中国", 5),
        ("北京市", "北京市, 中国", 5),
        ("上海", "上海, 上海市, 中国", 11),
        ("上海市，中国", "上海, 上海市, 中国", 11),
        ("paris", "Paris, Île-de-France, France", 18),
        ("Paris, FR", "Paris, Île-de-France, France", 18),
        ("Paris, Texas", "Paris, Texas, United States", 31),
        ("Paris, TX, USA", "Paris, Texas, United States", 31),
        ("Bath", "Bath, England, United Kingdom", 13),
    ],
)
async def test_weather_finds_the_place_that_was_meant(open_meteo, location, found, degrees):
    report = await weather(open_meteo.settings, location=location)
    assert (report["location"], report["temperature"]) == (found, degrees)


async def test_weather_report(open_meteo, caplog):
    caplog.set_level(logging.INFO)
    settings = open_meteo.settings | {"api_key": "paid-key"}
    assert await weather(settings, location="Tokyo", unit="fahrenheit") == {
        "location": "Tokyo, Japan",
        "temperature": 75.2,
        "unit": "fahrenheit",
        "conditions": "partly cloudy",
        "humidity_percent": 60,
        "wind_kmh": 9.5,
        "local_time": "2026-05-01T12:00",
        "source": "Open-Meteo.com",
    }
    assert open_meteo.queries[-1]["apikey"] == "paid-key"
    assert "paid-key" not in caplog.text


async def test_unknown_place(open_meteo):
    with pytest.raises(ToolError, match='No place called "Atlantis"'):
        await weather(open_meteo.settings, location="Atlantis")


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        (answering(429, "Daily limit exceeded"), "Open-Meteo answered 429: Daily limit exceeded"),
        (answering(200, "<html>"), "Open-Meteo gave an unexpected answer"),
    ],
)
async def test_weather_service_faults(answer, told):
    async with service(answer) as (url, _):
        with pytest.raises(ToolError, match=told):
            await weather({"geocoding_url": url, "forecast_url": url}, location="Paris")


HITS = [{"title": f"T{n}", "url": f"https://example.com/{n}", "content": "文"} for n in range(9)]


async def test_tavily():
    async with service({"results": HITS[:1]}) as (url, requests):
        found = await search({"tavily": {"api_key": "k", "base_url": url}}, query="新闻")
        await search({"backend": "tavily", "tavily": {"base_url": url}}, query="q")
    keyed, keyless = requests
    assert found == [{"title": "T0", "url": "https://example.com/0", "snippet": "文"}]
    assert (keyed.path, keyed.body) == ("/search", {"query": "新闻", "max_results": 5})
    assert keyed.headers["Authorization"] == "Bearer k"
    assert keyless.headers["X-Tavily-Access-Mode"] == "keyless"


@pytest.mark.parametrize(
    ("answer", "found"),
    [
        ({}, []),
        (
            {"web": {"results": [{"title": "A &amp; B", "url": "u", "description": "<b>x</b> y"}]}},
            [{"title": "A & B", "url": "u", "snippet": "x y"}],
        ),
    ],
)
async def test_brave(answer, found):
    async with service(answer) as (url, requests):
        settings = {"brave": {"api_key": "k", "base_url": url}}
        assert await search(settings, query="a&b", max_results=2) == found
    assert requests[0].path == "/res/v1/web/search"
    assert dict(requests[0].query) == {"q": "a&b", "count": "2"}
    assert requests[0].headers["X-Subscription-Token"] == "k"


async def test_searxng_results_are_cut_to_the_count():
    async with service({"results": HITS}) as (url, requests):
        found = await search({"searxng": {"base_url": url + "/"}}, query="q", max_results=3)
    assert [hit["title"] for hit in found] == ["T0", "T1", "T2"]
    assert requests[0].path_qs == "/search?q=q&format=json"


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        (answering(403), "search.formats"),
        ({"results": [], "unresponsive_engines": [["bing", "timeout"]]}, "did not answer"),
    ],
)
async def test_searxng_faults(answer, told):
    async with service(answer) as (url, _):
        with pytest.raises(ToolError, match=told):
            await search({"searxng": {"base_url": url}}, query="q")
