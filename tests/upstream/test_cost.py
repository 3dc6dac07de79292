"""What a run is said to have cost."""

import gzip
import json
import logging

import pytest

from gateway import tool
from tests.support.dialects import DIALECTS, Use, answer, sse
from tests.support.model import DONE, Reply, chunk, json_reply, token
from tests.support.servers import SHARED, spawn, until

PRICES = {"mo*": {"input": 1, "output": 10, "cached_input": 0.1, "cache_write": 2}}
COUNTS = {"prompt_tokens": 1000, "completion_tokens": 100}


@tool
async def clock() -> str:
    """The time."""
    return "noon"


def using(**usage):
    return Reply(token("ok"), chunk(finish="stop"), chunk(choices=[], usage=usage), DONE)


async def cost_of(gateway, **fields):
    return (await gateway.run(**fields))[-1]["cost"]


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_rounds_add_up_in_the_event_the_log_and_the_metric(
    dialect, model, start, caplog, cleanup
):
    caplog.set_level(logging.INFO, "gateway")
    model.script(answer(dialect, Use("clock", {})), answer(dialect, "ok"))
    gateway = await start(clock, upstream={"dialect": dialect}, prices=PRICES)
    both = pytest.approx(2 * (6 * 1 + 4 * 0.1 + 5 * 10) / 1e6)
    done = (await gateway.run())[-1]
    assert done["cost"] == both and [2 * each["cost"] for each in done["rounds"]] == [both] * 2
    series = 'gateway_cost_usd_total{model="mock",upstream="main"} '
    assert float((await gateway.http.get("/metrics")).text.split(series)[1].split()[0]) == both
    await cleanup.aclose()
    assert json.loads(caplog.records[-1].getMessage())["cost"] == both


async def test_each_way_of_counting(model, start):
    gateway = await start(prices=PRICES)
    for usage, millionths in [
        ({}, 2000),
        ({"prompt_tokens_details": {"cached_tokens": 500, "cache_write_tokens": 100}}, 1650),
        ({"prompt_cache_hit_tokens": 500}, 1550),
        ({"completion_tokens_details": {"reasoning_tokens": 50}}, 2000),
        ({"completion_tokens_details": {"reasoning_tokens": 50}, "total_tokens": 1150}, 2500),
        ({"cost": 0.000007}, 7),
        ({"cost": 0}, 0),
        ({"cost": {"total_cost": 0.000007}}, 7),
        ({"cost_in_usd_ticks": 70000}, 7),
        ({"cost": 1e-6, "is_byok": True, "cost_details": {"upstream_inference_cost": 6e-6}}, 7),
        ({"cost": -1}, 2000),
        ({"cost": "free"}, 2000),
    ]:
        model.script(using(**COUNTS, **usage))
        assert await cost_of(gateway) == pytest.approx(millionths / 1e6), usage


async def test_the_table_prices_what_the_settings_do_not(model, start):
    from genai_prices import Usage, calc_price

    gateway = await start(aliases={"cheap": "gpt-6-luna"}, prices=PRICES)
    for size in (1000, 900_000):  # the second is past a tier
        cached = {"cached_tokens": 300, "cache_write_tokens": 200}
        model.script(using(prompt_tokens=size, completion_tokens=9, prompt_tokens_details=cached))
        usage = Usage(
            input_tokens=size, output_tokens=9, cache_read_tokens=300, cache_write_tokens=200
        )
        expected = float(calc_price(usage, "gpt-6-luna").total_price)
        assert await cost_of(gateway, model="cheap") == pytest.approx(expected)
    for unknown in ("home-made", "deepseek-r1:8b"):
        assert await cost_of(gateway, model=unknown) is None


async def test_an_hours_cache_and_a_search_cost_more(model, start):
    usage = {"input_tokens": 0, "cache_creation_input_tokens": 3000}
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": 1000, "ephemeral_5m_input_tokens": 2000}
    end = {"output_tokens": 0, "server_tool_use": {"web_search_requests": 1}}
    events = sse(
        {"type": "message_start", "message": {"content": [], "usage": usage}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": end},
        {"type": "message_stop"},
    )
    model.script(Reply(events))
    gateway = await start(upstream={"dialect": "anthropic"}, model="claude-haiku-4-5")
    assert await cost_of(gateway) == pytest.approx((2000 * 1.25 + 1000 * 2) / 1e6 + 0.01)


async def test_a_round_at_an_unknown_price_leaves_the_run_unknown(model, start):
    model.script(answer("chat", Use("clock", {})), json_reply({}, 503), answer("chat", "ok"))
    spare = {"fallbacks": [{"upstream": "main", "model": "home-made"}]}
    done = (await (await start(clock, upstream=spare, prices=PRICES)).run())[-1]
    assert [request.body["model"] for request in model.requests] == ["mock", "mock", "home-made"]
    assert [each["cost"] for each in done["rounds"]] == [pytest.approx(56.4e-6), None]
    assert done["cost"] is None


async def test_chat_shows_the_cost(model, start):
    model.script(using(**COUNTS))
    gateway = await start(prices=PRICES)
    process = await spawn("chat", "hi", env={"GATEWAY_URL": gateway.url}, stdout=-1, stderr=-2)
    assert b"$0.0020" in (await process.communicate())[0]


async def test_recordings_cost_what_their_provider_said(model, start):
    if not (file := SHARED / "exchanges/chat.jsonl.gz").exists():
        pytest.skip("../shared/exchanges is absent")
    gateway = await start()
    with gzip.open(file) as lines:
        recorded = [json.loads(line) for line in lines if b'\\"cost' in line]
    assert len(recorded) > 400
    for exchange in recorded:
        text = exchange["response"]
        usage, _ = json.JSONDecoder().raw_decode(text[text.index("{", text.rindex('"usage"')) :])
        cost = usage.get("cost", usage.get("cost_in_usd_ticks", 0) / 1e10)
        model.script(Reply(text.encode()))
        async with gateway.stream(message="hi", max_rounds=1) as events:
            done = (await until(events, "done"))[-1]
        stated = cost["total_cost"] if isinstance(cost, dict) else cost
        assert done["cost"] == pytest.approx(stated, abs=1e-10), exchange["source"]
