"""What a tool gets for what the model wrote."""

import json
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, create_model

from gateway import tool
from tests.support.model import calls, says
from tests.support.servers import only, until
from tests.tools.driver import mcp_answering, outcomes, service, told

LONG, BIG = "1.000000000000000001", 10**30 + 1
BACKTRACKING = {"pattern": r"^(?=a)(a|aa)+\b(?!x)c$"}
INVALID = "Error: Invalid arguments"


class Address(BaseModel):
    floor: int
    lift: bool = False


@tool(read_only=True)
async def echo(
    n: int = 10,
    flag: bool = False,
    text: str = "",
    maybe: int | None = 1,
    either: int | str = 0,
    tags: list[int] = (),
    to: Address | None = None,
    counts: dict[str, int] | None = None,
    price: Decimal = 0,
    ratio: float = 0,
    anything: Any = 0,
):
    return {name: str(value) for name, value in locals().items()}


async def check(model, gateway, cases):
    """Each case is an argument, its JSON, and what arrives, or `None` for a refusal."""
    wanted = [("echo", f'{{"{name}": {written}}}') for name, written, _ in cases]
    results = await outcomes(model, gateway, *wanted)
    arrived = [
        (name, written, None if result.startswith(INVALID) else json.loads(result)[name])
        for (name, written, _), result in zip(cases, results, strict=True)
    ]
    assert arrived == cases


async def test_a_slip_with_one_meaning_is_mended_and_a_mistake_is_not(model, start):
    cases = [
        ("n", '"7"', "7"),
        ("n", "null", "10"),
        ("maybe", "null", "None"),
        ("maybe", '"null"', "None"),
        ("flag", '"False"', "False"),
        ("flag", '"true"', "True"),
        ("tags", r'"[1, \"2\"]"', "[1, 2]"),
        ("to", r'"{\"floor\": \"2\", \"lift\": null}"', "floor=2 lift=False"),
        ("text", '"tea\nrice"', "tea\nrice"),
        ("text", '"[7]"', "[7]"),
        ("either", '"7"', "7"),
        *[("n", wrong, None) for wrong in ('"seven"', '"7.5"', '"007"', '""', "true", '"1,000"')],
        ("flag", '"1"', None),
        ("tags", '"1"', None),
        ("tags", "[null]", None),
        ("counts", '{"cups": null}', None),
        ("to", '{"floor": null}', None),
        ("text", "7", None),
    ]
    await check(model, await start(echo), cases)


async def test_numbers_reach_a_function_whole_or_not_at_all(model, start):
    cases = [
        ("price", LONG, LONG),
        ("price", "19.99", "19.99"),
        ("price", "1e-400", "1E-400"),
        ("price", str(BIG), str(BIG)),
        ("n", str(BIG), str(BIG)),
        ("n", f'"{BIG}"', str(BIG)),
        ("n", "9007199254740993.0", "9007199254740993"),
        ("n", "1e23", str(10**23)),
        ("n", LONG, None),
        ("n", f'"{LONG}"', None),
        ("n", '"1e999999999"', None),
        ("tags", f'"[{LONG}]"', None),
        ("ratio", "3.14159265358979323846", "3.141592653589793"),
        ("anything", f"[{LONG}]", None),
        ("anything", "0.30000000000000004", "0.30000000000000004"),
    ]
    await check(model, await start(echo), cases)


async def test_numbers_reach_a_service_whole_or_not_at_all(model, start):
    schema = {"type": "object", "properties": {"n": {"type": "number"}}}
    server = mcp_answering(
        [{"name": "remote", "inputSchema": schema}], lambda given: {"structuredContent": given}
    )
    async with service({}) as (url, requests), service(server) as (mcp_url, _):
        http = {"post": {"url": url, "description": "", "parameters": schema}}
        gateway = await start(tool_settings={"http": http}, mcp={"s": {"url": mcp_url}})
        wanted = [(name, f'{{"n": {n}}}') for n in (BIG, LONG) for name in ("post", "remote")]
        _, remote, *refused = await outcomes(model, gateway, *wanted)
    assert [request.body for request in requests] == [json.loads(remote)] == [{"n": BIG}]
    assert all(f"n: {LONG} cannot be passed on exactly" in result for result in refused)


async def test_an_approval_shows_and_runs_the_mended_call_after_a_restart(model, start, tmp_path):
    @tool(approval=True)
    async def refund(order: int, amount: Decimal, note: str):
        return repr((order, amount, note))

    written = f'{{"order": "7", "amount": {LONG}, "note": "a\nb"}}'
    model.script(calls(("functions.Refund", written)), says("ok"))
    first = await start(refund, store=str(tmp_path / "store.db"))
    async with first.stream(message="hi") as events:
        asked = (await until(events, "tool_request"))[-1]
        await first.app.close()
    assert asked["name"] == "refund"
    assert asked["arguments"] == {"order": 7, "amount": LONG, "note": "a\nb"}
    second = await start(refund, store=str(tmp_path / "store.db"))
    verdict = {"call": asked["call"], "approved": True}
    await second.http.post(f"/v1/runs/{asked['run']}/resolve", json=verdict)
    [started] = only(await second.replay(asked["run"]), "tool_start")
    assert started["arguments"] == asked["arguments"]
    assert told(model.requests[-1]) == [repr((7, Decimal(LONG), "a\nb"))]


async def test_a_mangled_name_runs_only_the_one_tool_that_it_can_mean(model, start):
    names = ["get_time", "purge", "Purge", "wipe", "Wipe"]
    tools = [tool(name=name)(lambda ctx=name: ctx) for name in names]
    keys = {"app": {"key": "k", "tools": names[:-1]}}
    gateway = await start(*tools, keys=keys, key="k")
    mangled = ["GET_TIME", "get-time", " get_time\n", "functions.get_time:0", "get_time()"]
    mangled += ["get_time<|channel|>commentary", "default_api.get_time"]
    assert set(await outcomes(model, gateway, *((name, {}) for name in mangled))) == {"get_time"}
    unknown = [
        "PURGE",
        "Wipe",
        "get_times",
        "get/time",
        "other.get_time",
        "what time " * 20,
        "时间",
    ]
    results = await outcomes(model, gateway, *((name, {}) for name in unknown))
    assert [result[:19] for result in results] == ["Error: Unknown tool"] * len(unknown)
    for past in model.requests[-1].body["messages"][1]["tool_calls"]:
        assert tool(name=past["function"]["name"])(lambda: None)


class Match(BaseModel):
    field: str


class And(BaseModel):
    op: Literal["and"] = "and"
    of: list["And | Or | Match"]


class Or(BaseModel):
    op: Literal["or"] = "or"
    of: list["And | Or | Match"]


class All(BaseModel):
    op: Literal["all"]
    of: list["Tagged"]


class Some(BaseModel):
    op: Literal["some"]
    of: list["Tagged"]


class Tree(BaseModel):
    of: list["Tree"]


Tagged = Annotated[All | Some, Field(discriminator="op")]


def nested(levels, inner, **fields):
    for _ in range(levels):
        inner = {"of": [inner]} | fields
    return {"query": inner}


@pytest.mark.timeout(30)
async def test_no_nesting_runs_away_and_honest_depth_works(model, start):
    async def loose(query: And | Or | Match):
        return "ran"

    async def tagged(query: Tagged):
        return "ran"

    async def tree(query: Tree):
        return "ran"

    async def word(query: list[Annotated[str, Field(json_schema_extra=BACKTRACKING)]]):
        return "ran"

    gateway = await start(loose, tagged, tree, word)
    hostile = [
        ("loose", nested(25, 1)),
        ("loose", nested(60, {"field": "a"})),
        ("loose", nested(24, {"field": "a"}, op="or")),
        ("tagged", nested(50, 1, op="some")),
        ("word", {"query": ["a" * 40 + "!"] * 5000}),
    ]
    assert {result[:24] for result in await outcomes(model, gateway, *hostile)} == {INVALID}
    honest = [
        ("loose", nested(10, {"field": "a"})),
        ("loose", {"query": {"of": [{"of": [{"field": "a"}] * 50}] * 50}}),
        ("tagged", nested(60, {"op": "all", "of": []}, op="some")),
        ("tree", nested(60, {"of": []})),
    ]
    assert await outcomes(model, gateway, *honest) == ["ran"] * 4
    [told_why] = await outcomes(model, gateway, ("tree", nested(40, {"of": 1})))
    assert told_why.endswith('.of.0.of: 1 is not of type "array"')


@pytest.mark.timeout(30)
@pytest.mark.parametrize("back", [{"$ref": "#"}, {"$ref": "#top"}, {"$dynamicRef": "#top"}])
async def test_nor_does_it_in_a_schema_that_recurs_in_another_way(model, start, back):
    branch = {"type": "object", "patternProperties": {".": {"type": "array", "items": back}}}
    schema = {"$dynamicAnchor": "top", "anyOf": [branch, branch | {"minProperties": 1}]}
    http = {"walk": {"url": model.url, "description": "", "parameters": schema}}
    gateway = await start(tool_settings={"http": http})
    [result] = await outcomes(model, gateway, ("walk", nested(40, 1)["query"]))
    assert result.startswith(INVALID)


@pytest.mark.timeout(30)
def test_types_that_all_refer_to_each_other_make_a_short_schema():
    fields = {f"to_{n}": (f"T{n} | None", None) for n in range(12)}
    types = {f"T{n}": create_model(f"T{n}", **fields) for n in range(12)}
    (first := types["T0"]).model_rebuild(_types_namespace=types)

    def walk(start: first): ...

    assert len(tool(walk).parameters["$defs"]) == 12
