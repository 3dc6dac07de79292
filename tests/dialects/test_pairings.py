"""Every drop-in door over every upstream dialect, through the official clients."""

import asyncio
import json

import pytest

from gateway import tool
from tests.dialects.apps import APPS
from tests.support.dialects import DIALECTS, Thought, Use, answer, history
from tests.support.model import json_reply

every_door = pytest.mark.parametrize("door", DIALECTS)
every_upstream = pytest.mark.parametrize("dialect", DIALECTS)
PARIS, TOKYO = {"city": "Paris"}, {"city": "東京"}


def weather_tool(ran, **options):
    @tool(**options)
    async def weather(city: str) -> str:
        ran.append(city)
        return f"Sunny in {city}"

    return weather


def unmarked(calls):
    return [(id.partition("_gw")[0], name, arguments) for id, name, arguments in calls]


async def text(app, dialect, model, ran):
    app.options["extra_body"] = {"server_tools": []}
    model.script(answer(dialect, Thought("Be kind."), '100% "sure",\n世界'))
    seen = await app.say("hi")
    assert (seen.reasoning, seen.text) == ("Be kind.", '100% "sure",\n世界')
    assert (seen.calls, seen.finish, seen.tokens) == ([], "stop", (10, 4, 5))
    assert history(model.requests[0]) == [("user", "hi")]


async def two_tool_rounds(app, dialect, model, ran):
    is_anthropic = isinstance(app, APPS["anthropic"])
    app.options |= {"metadata": {"user_id": "ann"}} if is_anthropic else {"user": "ann"}
    model.script(
        answer(dialect, Thought("First Paris.", "seal-1"), "Looking. ", Use("weather", PARIS)),
        answer(dialect, Thought("Now Tokyo.", "seal-2"), Use("weather", TOKYO)),
        answer(dialect, "Both are sunny."),
    )
    seen = await app.say("Weather?")
    assert (seen.reasoning, seen.text) == ("First Paris.Now Tokyo.", "Looking. \n\nBoth are sunny.")
    assert (seen.calls, seen.finish, seen.tokens) == ([], "stop", (30, 12, 15))
    rounds = [
        ("user", "Weather?"),
        ("assistant", "Looking. "),
        ("call", "weather", PARIS),
        ("result", "weather", "Sunny in Paris"),
        ("call", "weather", TOKYO),
        ("result", "weather", "Sunny in 東京"),
    ]
    assert history(model.requests[2]) == rounds

    await app.say("Thanks")
    remembered = [*rounds, ("assistant", "Both are sunny."), ("user", "Thanks")]
    assert history(model.requests[3]) == remembered
    assert ran == ["Paris", "東京"]
    for request in model.requests[2:]:
        sent = json.dumps(request.body)
        first, second = (
            ("First Paris.", "Now Tokyo.") if dialect == "chat" else ("seal-1", "seal-2")
        )
        assert sent.count(first) == sent.count(second) == 1
        assert sent.index(first) < sent.index("Sunny in Paris") < sent.index(second)


async def client_tool(app, dialect, model, ran):
    uses = Use("pick", {"n": 1}, "call_a"), Use("pick", {"n": 2}, "call_b")
    model.script(answer(dialect, Thought("Ask twice."), "Pick.", *uses), answer(dialect, "Red."))
    app.options["extra_body"] = {"server_tools": []}
    seen = await app.say("Colour?")
    assert (seen.text, seen.finish) == ("Pick.", "tools")
    assert unmarked(seen.calls) == [(use.id, "pick", use.arguments) for use in uses]
    assert (await app.return_results(seen.calls, "red")).text == "Red."
    assert history(model.requests[1]) == [
        ("user", "Colour?"),
        ("assistant", "Pick."),
        *(("call", "pick", use.arguments) for use in uses),
        *[("result", "pick", "red")] * 2,
    ]
    assert ("Ask twice." if dialect == "chat" else "sealed") in json.dumps(model.requests[1].body)


async def mixed_round(app, dialect, model, ran):
    uses = Use("pick", {"n": 1}, "call_a"), Use("weather", PARIS, "call_b")
    model.script(answer(dialect, uses[0], "And the sky.", uses[1]), answer(dialect, "Done."))
    seen = await app.say("Go")
    assert (seen.text, unmarked(seen.calls)) == ("And the sky.", [("call_a", "pick", {"n": 1})])
    await app.return_results(seen.calls, "red")
    assert history(model.requests[1])[-2:] == [
        ("result", "pick", "red"),
        ("result", "weather", "Sunny in Paris"),
    ]
    assert ran == ["Paris"]


async def error_in_mid_stream(app, dialect, model, ran):
    model.script(answer(dialect, "Half an ans", Use("weather", PARIS), error="Out of order"))
    with pytest.raises(app.error, match="Out of order"):
        await app.say("hi")
    assert not ran and len(model.requests) == 1


async def cut_short(app, dialect, model, ran):
    model.script(answer(dialect, "Half", Use("weather", PARIS), cut=True))
    seen = await app.say("hi")
    assert (seen.text, seen.calls, seen.finish, ran) == ("Half", [], "length", [])


async def endless_tools(app, dialect, model, ran):
    model.script(answer(dialect, Use("weather", PARIS)))
    app.options["extra_body"] = {"max_rounds": 2}
    seen = await app.say("hi")
    assert seen.text == "Reached the maximum number of tool-call rounds."
    assert (seen.finish, ran) == ("length", ["Paris"])


async def rate_limited(app, dialect, model, ran):
    model.script(json_reply({"error": {"message": "Slow down"}}, 429, retry_after="7"))
    with pytest.raises(app.error, match="Slow down") as raised:
        await app.say("hi")
    assert type(raised.value).__name__ == "RateLimitError"
    assert raised.value.response.headers["retry-after"] == "7"


CASES = (
    *(text, two_tool_rounds, client_tool, error_in_mid_stream),
    *(mixed_round, cut_short, endless_tools, rate_limited),
)


@every_door
@every_upstream
@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
@pytest.mark.parametrize("case", CASES)
async def test_pairing(case, stream, dialect, door, model, gateway_on):
    ran = []
    gateway = await gateway_on(dialect, weather_tool(ran))
    await case(APPS[door](gateway, stream, tools=["pick"]), dialect, model, ran)


@every_door
@pytest.mark.parametrize(
    ("first", "second"), [(a, b) for a in DIALECTS for b in DIALECTS if a != b]
)
async def test_round_two_falls_back_to_another_dialect(first, second, door, model, gateway_on):
    ran = []
    spare = {"base_url": model.url, "dialect": second, "models": ["spare"]}
    gateway = await gateway_on(
        first,
        weather_tool(ran),
        upstream={"fallbacks": [{"upstream": "spare"}]},
        upstreams={"spare": spare},
    )
    model.script(
        answer(first, Thought("Hm. ", "private"), "Looking. ", Use("weather", PARIS)),
        json_reply({"error": {"message": "Down"}}, 500),
        answer(second, Thought("Ah."), "Sunny."),
    )
    seen = await APPS[door](gateway, stream=True).say("Weather?")
    assert (seen.reasoning, seen.text, seen.finish) == ("Hm. Ah.", "Looking. \n\nSunny.", "stop")
    assert ran == ["Paris"]
    assert history(model.requests[2]) == [
        ("user", "Weather?"),
        ("assistant", "Looking. "),
        ("call", "weather", PARIS),
        ("result", "weather", "Sunny in Paris"),
    ]
    assert "private" not in json.dumps(model.requests[2].body)


@every_upstream
async def test_read_only_tool_starts_before_the_reply_ends(dialect, model, gateway_on):
    started = asyncio.Event()

    @tool(read_only=True)
    async def weather(city: str) -> str:
        started.set()
        return "Sunny"

    gateway = await gateway_on(dialect, weather)
    model.script(
        answer(dialect, Use("weather", PARIS), before_end=[started]), answer(dialect, "Ok")
    )
    assert (await gateway.run())[-1]["text"] == "Ok"
