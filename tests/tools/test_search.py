"""A model is offered a few of many tools, and finds the others."""

import json

import pytest

from benchmarks.suites.search import QUESTIONS, hit_rates
from gateway import tool
from tests.support.model import calls, says
from tests.support.servers import only
from tests.tools.driver import offered, outcomes, told

PURPOSES = {
    "getShipmentStatus": "Where a parcel is.",
    "refund_order": "Pay back an order.",
    "weather_cn": "查询城市的天气预报",
    "train_cn": "预订火车票",
    "payroll_export": "Export salaries.",
} | {f"report_{n}": f"A report on region {n}." for n in range(130)}


def described(name, purpose):
    async def run():
        return f"ran {name}"

    run.__doc__ = purpose
    return tool(name=name)(run)


TOOLS = [described(*entry) for entry in PURPOSES.items()]


def search(query):
    return calls(("find_tools", {"query": query}))


async def test_the_first_offer_fits_the_question(model, start):
    gateway = await start(*TOOLS)
    for question, best in [
        ("my shipments are late", "getShipmentStatus"),
        ("北京明天天气怎么样？", "weather_cn"),
        ("a report on region 77", "report_77"),
    ]:
        await gateway.run(question)
        assert offered(model.requests[-1])[:2] == ["find_tools", best]
    assert len(offered(model.requests[-1])) == 20
    await gateway.run(server_tools=list(PURPOSES)[:128])
    assert offered(model.requests[-1]) == list(PURPOSES)[:128]


async def test_the_limit_is_a_setting_and_a_forced_tool_is_always_offered(model, start):
    client = (await start(*TOOLS[:10], tool_settings={"max_offered": 3})).openai()
    forced = {"type": "function", "function": {"name": "train_cn"}}
    messages = [{"role": "user", "content": "a report"}]
    await client.chat.completions.create(model="mock", messages=messages, tool_choice=forced)
    assert offered(model.requests[0]) == ["find_tools", "report_0", "report_1", "train_cn"]


async def test_the_offer_changes_only_when_a_search_adds_to_it(model, start, tmp_path):
    store = str(tmp_path / "store.db")
    gateway = await start(*TOOLS, store=store)
    model.script(says("Hello"), search("火车"), calls(("train_cn", {})), says("Booked"))
    await gateway.run("a report please", conversation="c")
    await gateway.run("refund my order", conversation="c")
    await gateway.app.close()
    await (await start(*TOOLS, store=store)).run("the weather?", conversation="c")
    first, second, *later = (request.body["tools"] for request in model.requests)
    assert json.dumps(first) == json.dumps(second) == json.dumps(later[0][:-1])
    assert [json.dumps(tools) for tools in later] == [json.dumps(later[0])] * 3
    assert offered(model.requests[-1])[-1] == "train_cn"
    assert told(model.requests[-1]) == ["train_cn: 预订火车票", "ran train_cn"]


async def test_a_drop_in_client_keeps_what_was_found_and_its_own_tools(model, start):
    client = (await start(*TOOLS)).openai()
    own = [{"type": "function", "function": {"name": "find_tools"}}]
    model.script(calls(("find_tools_2", {"query": "salary"})), says("Found it."))
    messages = [{"role": "user", "content": "hello"}]
    for _ in range(2):
        reply = await client.chat.completions.create(
            model="mock", messages=messages, tools=own, user="ann"
        )
        said = {"role": "assistant", "content": reply.choices[0].message.content}
        messages += [said, {"role": "user", "content": "thanks"}]
    assert offered(model.requests[-1]) == ["find_tools_2", "payroll_export", "find_tools"]


async def test_a_history_may_hold_calls_that_are_not_of_functions(model, start):
    client = (await start(*TOOLS)).openai()
    call = {"id": "c1", "type": "custom", "custom": {"name": "patch", "input": "+1"}}
    messages = [
        {"role": "user", "content": "my shipments are late"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Patched."},
    ]
    await client.chat.completions.create(model="mock", messages=messages)
    assert offered(model.requests[-1]) == ["find_tools", "getShipmentStatus"]


async def test_rights_decide_what_is_found_and_what_runs(model, start):
    keys = {"app": {"key": "k", "tools": ["re*"]}}
    gateway = await start(*TOOLS, keys=keys, key="k")
    wanted = [("find_tools", {"query": "export salaries"}), ("payroll_export", {})]
    found, forbidden, unoffered = await outcomes(model, gateway, *wanted, ("refund_order", {}))
    assert found.startswith("No tool matches")
    assert forbidden.startswith("Error: Unknown tool")
    assert unoffered == "ran refund_order"
    assert offered(model.requests[-1]) == ["find_tools"]


async def test_searches_have_a_limit_of_their_own(model, start):
    gateway = await start(*TOOLS, max_rounds=2, tool_settings={"max_searches": 3})
    model.script(*[search("report")] * 3, calls(("report_1", {})), says("ok"))
    assert (await gateway.run())[-1]["reason"] == "stop"
    model.script(search("report"))
    events = await gateway.run()
    assert (events[-1]["reason"], len(only(events, "tool_result"))) == ("max_rounds", 4)


@pytest.mark.skipif(not QUESTIONS.exists(), reason="../shared/catalogue is absent")
async def test_the_right_tool_of_a_real_catalogue_is_found():
    figures = await hit_rates()
    assert figures["% offered at once"] >= 88
    assert figures["% found"] >= 80
    assert figures["% fewer tool bytes"] >= 95


async def test_a_providers_search_is_served_among_many_tools(model, start):
    gateway = await start(*TOOLS, described("search_web", "Search the web."))
    asked = {"input": "Who won?", "tools": [{"type": "web_search"}]}
    await gateway.http.post("/v1/responses", json=asked)
    assert "search_web" in offered(model.requests[-1])


async def test_what_was_found_is_offered_beside_a_clients_many_tools(model, start):
    model.script(search("export salaries"), says("ok"))
    own = [{"type": "function", "function": {"name": f"own_{n}"}} for n in range(110)]
    await (await start(*TOOLS)).run("a report on a region", tools=own)
    names = offered(model.requests[-1])
    assert "payroll_export" in names and len(names) == 128


@pytest.mark.parametrize("function", ["refund_order", {"name": ["refund_order"]}])
async def test_a_malformed_choice_is_the_upstreams_to_refuse(function, model, start):
    choice = {"type": "function", "function": function}
    await (await start(*TOOLS)).run(tool_choice=choice)
    assert model.requests[0].body["tool_choice"] == choice
