"""A real model drives real tool rounds. Opt-in:

    LIVE_BASE_URL=http://localhost:11434/v1 LIVE_MODEL=qwen3:1.7b pytest -m live

`LIVE_API_KEY` is the key, if one is needed. `LIVE_DIALECTS` lists the APIs that the server speaks
(default `chat,anthropic,responses`); the doors are tried over the first.
"""

import asyncio
import json
import os

import httpx
import pytest

from gateway import tool
from tests.support.servers import frames_of, only, until

PATIENCE = 600
DIALECTS = os.environ.get("LIVE_DIALECTS", "chat,anthropic,responses").split(",")
QUESTION = "What is the weather in Paris and in Tokyo?"
SAMPLING = {"temperature": 0, "max_tokens": 1000}

pytestmark = [pytest.mark.live, pytest.mark.timeout(PATIENCE)]


@pytest.fixture
def answered():
    """The places whose weather was looked up."""
    return []


@pytest.fixture
def live(start, answered):
    if not (os.environ.get("LIVE_BASE_URL") and os.environ.get("LIVE_MODEL")):
        pytest.skip("LIVE_BASE_URL and LIVE_MODEL are not set")

    async def live(dialect=DIALECTS[0], at_once=2):
        together = asyncio.Barrier(at_once)

        @tool(read_only=True, timeout=PATIENCE / 2)
        async def get_current_weather(location: str) -> str:
            """Get the current weather in a city.

            Args:
                location: The name of the city.
            """
            await together.wait()  # passes only if that many calls are running at the same time
            answered.append(location)
            return "Sunny, 21 °C" if "Paris" in location else "Rain, 14 °C"

        upstream = {
            "base_url": os.environ["LIVE_BASE_URL"],
            "api_key": os.environ.get("LIVE_API_KEY"),
            "dialect": dialect,
        }
        gateway = await start(
            get_current_weather, upstream=upstream, model=os.environ["LIVE_MODEL"]
        )
        gateway.http.timeout = httpx.Timeout(PATIENCE)
        return gateway

    return live


def text_of(events):
    done = events[-1]
    assert done["reason"] == "stop", done
    assert not any(event["is_error"] for event in only(events, "tool_result"))
    assert "".join(event["text"] for event in only(events, "token")) == done["text"]
    assert done["usage"]["completion_tokens"] > 0
    return done["text"]


async def simple(gateway):
    response = await gateway.http.post("/chat", json={"message": QUESTION} | SAMPLING)
    return response.raise_for_status().json()["reply"]


async def sse(gateway):
    return text_of(await gateway.run(QUESTION, **SAMPLING))


async def websocket(gateway):
    async with gateway.socket() as socket:
        await socket.send(json.dumps({"type": "start", "message": QUESTION} | SAMPLING))
        return text_of(await until(frames_of(socket), "done"))


async def openai_client(gateway):
    request = {
        "model": os.environ["LIVE_MODEL"],
        "messages": [{"role": "user", "content": QUESTION}],
    }
    api = gateway.openai(timeout=PATIENCE).chat.completions
    async with api.stream(**request, **SAMPLING) as stream:
        [choice] = (await stream.get_final_completion()).choices
    assert choice.finish_reason == "stop"
    return choice.message.content


@pytest.mark.parametrize("ask", [simple, sse, websocket, openai_client])
async def test_two_tools_run_at_once(ask, live, answered):
    reply = await ask(await live())
    assert sorted(place.split(",")[0] for place in answered) == ["Paris", "Tokyo"]
    assert "21" in reply and "14" in reply


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_tool_round_in_each_dialect(dialect, live, answered):
    gateway = await live(dialect, at_once=1)
    reply = text_of(await gateway.run("What is the weather in Paris?", **SAMPLING))
    assert [place.split(",")[0] for place in answered] == ["Paris"]
    assert "21" in reply
