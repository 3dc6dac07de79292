"""Named agents, asked for as a model."""

import pytest

from gateway import Gateway, tool
from gateway.errors import ConfigError
from tests.support.model import calls, json_reply, says

TOOLS = [tool(name=name)(lambda: "ok") for name in ("find_order", "find_user", "refund", "wipe")]
SETTINGS = {
    "system": "House rules.",
    "aliases": {"fast": "small-1", "helpdesk": "support"},
    "agents": {
        "support": {"model": "fast", "system": "Help.", "tools": ["find_*", "refund"]},
        "reader": {"model": "support", "system": "Read.", "tools": ["find_*", "wipe"]},
        "patient": {"max_rounds": 7},
    },
}


def offered(request):
    return [entry["function"]["name"] for entry in request.body["tools"]]


@pytest.mark.parametrize("name", ["support", "helpdesk"])
async def test_any_client_asks_for_one_as_its_model(name, model, start):
    gateway = await start(*TOOLS, **SETTINGS)
    await gateway.run(model=name)
    await gateway.openai().responses.create(model=name, input="hi")
    for request in model.requests:
        assert request.body["model"] == "small-1"
        assert offered(request) == ["find_order", "find_user", "refund"]
        assert "".join(m["content"] for m in request.body["messages"]).split() == [
            *("House", "rules.", "Help.hi")
        ]


async def test_an_agent_and_a_caller_can_only_narrow_the_tools(model, start):
    keys = {"app": {"key": "k" * 20, "models": ["reader"], "tools": ["*_order", "wipe"]}}
    gateway = await start(*TOOLS, key="k" * 20, keys=keys, **SETTINGS)
    model.script(calls(("wipe", {})), says("ok"))
    events = await gateway.run(model="reader")
    assert offered(model.requests[0]) == ["find_order"] and "Unknown tool" in str(events)
    for body in ({"model": "reader", "server_tools": ["wipe"]}, {"model": "fast"}):
        assert (await gateway.http.post("/chat", json={"message": "hi"} | body)).is_client_error


@pytest.mark.parametrize(("asked", "rounds"), [(None, 7), (6, 6)])
async def test_its_own_max_rounds(asked, rounds, model, start):
    model.script(calls(("refund", {})))
    events = await (await start(*TOOLS, **SETTINGS)).run(model="patient", max_rounds=asked)
    assert (events[-1]["reason"], len(model.requests)) == ("max_rounds", rounds)


async def test_they_are_listed(model, start):
    model.script(json_reply({"data": []}))
    listed = (await (await start(*TOOLS, **SETTINGS)).http.get("/v1/models")).json()["data"]
    assert {"support", "reader", "patient"} <= {entry["id"] for entry in listed}


@pytest.mark.parametrize(
    ("agents", "named"),
    [
        ({"a": {"model": "b"}, "b": {"model": "a"}}, "a → b → a"),
        ({"support": {"model": "helpdesk"}}, "support → support"),
        ({"a": {"tools": ["find_*", "refnud"]}}, "agents.a.tools.*'refnud'"),
        ({"helpdesk": {}}, "'helpdesk' is in both"),
    ],
)
async def test_a_wrong_one_stops_the_start_by_name(agents, named):
    with pytest.raises(ConfigError, match=named):
        await Gateway(TOOLS, store="memory", agents=agents, aliases={"helpdesk": "support"}).start()
