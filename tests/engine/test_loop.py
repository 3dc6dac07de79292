"""The loop's rules, seen through the SSE door."""

import asyncio
import json
import threading
from unittest.mock import ANY

import pytest

from gateway import ToolContext, tool
from tests.support.model import DROP, Reply, call, calls, chunk, end, fragment, says, token
from tests.support.servers import only, stray_tasks, until


@tool(read_only=True)
async def echo(text: str) -> str:
    """Say it back."""
    return text


def told(request):
    return [m["content"] for m in request.body["messages"] if m["role"] == "tool"]


def counted():
    made = []

    @tool
    async def pay(amount: int = 1) -> str:
        """Spend money."""
        made.append(amount)
        return "paid"

    return pay, made


async def test_calls_run_together_and_results_go_back_in_call_order(model, start):
    second_ran = asyncio.Event()

    @tool
    async def step(number: int) -> str:
        """The first can only finish after the second."""
        await second_ran.wait() if number == 1 else second_ran.set()
        return f"result {number}"

    model.script(calls(("step", {"number": 1}), ("step", {"number": 2})), says("All ", "done"))
    events = await (await start(step)).run()

    assert [e["content"] for e in only(events, "tool_result")] == ["result 2", "result 1"]
    assert told(model.requests[1]) == ["result 1", "result 2"]
    assert events[-1] == {
        "type": "done",
        "run": events[0]["run"],
        "seq": len(events),
        "reason": "stop",
        "text": "All done",
        "usage": {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30},
        "error": None,
        "cost": None,
        "at": ANY,
        "rounds": [ANY, ANY],
    }


async def test_only_a_read_only_tool_starts_before_the_round_ends(model, start):
    pay, made = counted()
    finish = asyncio.Event()
    first = Reply(call("pay", {"amount": 5}), call("echo", {"text": "a"}, 1), finish, end())
    model.script(first, says("ok"))
    async with (await start(echo, pay)).stream(message="hi") as events:
        assert (await until(events, "tool_start"))[-1]["name"] == "echo"
        assert not made
        finish.set()
        await until(events, "done")
    assert made == [5] and told(model.requests[1]) == ["paid", "a"]


async def test_an_early_call_whose_arguments_change_is_superseded(model, start):
    @tool(read_only=True)
    async def find(city: str, unit: str = "C") -> str:
        """Find."""
        return f"{city} {unit}"

    go_on = asyncio.Event()
    snapshot = fragment('{"city": "Oslo", "unit": "F"}')
    model.script(Reply(call("find", {"city": "Oslo"}), go_on, snapshot, end()), says("ok"))
    async with (await start(find)).stream(message="hi") as events:
        early = (await until(events, "tool_start"))[-1]
        go_on.set()
        rest = await until(events, "done")

    old, new = only(rest, "tool_result")
    assert (old["call"], old["superseded"]) == (early["call"], True)
    assert new["call"] == only(rest, "tool_start")[0]["call"] != early["call"]
    assert told(model.requests[1]) == ["Oslo F"]
    assert [c["id"] for c in model.requests[1].body["messages"][1]["tool_calls"]] == [new["call"]]


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        (end("length"), "length"),
        (end("content_filter"), "content_filter"),
        (b'data: {"error": {"message": "no"}}\n\n', "error"),
        (b"", "error"),
        (DROP, "error"),
        ([chunk({"content": "a"}, "stop"), DROP], "error"),
        ([chunk(finish="stop"), token("a"), DROP], "error"),
    ],
)
async def test_no_side_effect_follows_an_unclean_end(model, start, ending, reason):
    pay, made = counted()
    model.script(Reply(call("echo", {"text": "a"}), call("pay", {"amount": 1}, 1), ending))
    events = await (await start(echo, pay)).run()
    assert events[-1]["reason"] == reason and not made and len(model.requests) == 1
    assert {e["call"] for e in only(events, "tool_start")} <= {"call_0"}
    assert [e["call"] for e in only(events, "tool_result")] == ["call_0"]


async def test_the_last_round_runs_no_tools(model, start):
    model.script(calls(("echo", {"text": "again"})))
    gateway = await start(echo)
    events = await gateway.run()
    starts = only(events, "tool_start")
    assert len(model.requests) == 5 and [e["round"] for e in starts] == [1, 2, 3, 4]
    assert len({e["call"] for e in starts}) == 4
    assert events[-1]["reason"] == "max_rounds"
    limit = "Reached the maximum number of tool-call rounds."
    assert only(events, "token")[-1]["text"] == events[-1]["text"] == limit

    assert not only(await gateway.run(max_rounds=1), "tool_start")
    refused = await gateway.http.post("/v1/runs", json={"message": "hi", "max_rounds": 6})
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "max_rounds")


async def test_every_kind_of_failure_is_told_to_the_model(model, start):
    @tool
    def crash(hard: bool) -> str:
        """Fail."""
        raise SystemExit(3) if hard else ValueError("no such order")

    @tool(timeout=0.01, read_only=True)
    async def hang() -> str:
        """Never answer."""
        await asyncio.Event().wait()

    wanted = [("nope", {}), ("crash", {"hard": False}), ("crash", {"hard": True}), ("hang", {})]
    model.script(calls(*wanted, ("echo", {"text": 1}), ("echo", '{"text": "a')), says("Sorry"))
    events = await (await start(echo, crash, hang)).run()

    assert told(model.requests[1]) == [
        'Error: Unknown tool "nope"',
        "Error: crash failed unexpectedly. It may still have taken effect.",
        "Error: The tool exited with status 3.",
        "Error: hang timed out after 0.01 s.",
        'Error: Invalid arguments: text: 1 is not of type "string"',
        'Error: The arguments are not a valid JSON object: {"text": "a',
    ]
    assert all(e["is_error"] for e in only(events, "tool_result"))
    assert [e["name"] for e in only(events, "tool_start")] == ["crash", "crash", "hang"]
    broken = model.requests[1].body["messages"][1]["tool_calls"][-1]["function"]["arguments"]
    assert json.loads(broken) == {"invalid_json": '{"text": "a'}
    assert events[-1]["text"] == "Sorry"


async def test_a_long_result_is_cut_and_says_so(model, start):
    model.script(calls(("echo", {"text": "北" * 50})), says("ok"))
    await (await start(echo, tool_settings={"max_result_chars": 10})).run()
    [content] = told(model.requests[1])
    assert content.count("北") == 10 and "10 of 50 characters" in content


async def test_no_more_than_the_cap_run_at_once(model, start):
    model.script(calls(*[("pay", {})] * 7), says("ok"))
    events = await (await start(counted()[0], tool_settings={"max_parallel": 2})).run()
    running = most = 0
    for event in events:
        running += {"tool_start": 1, "tool_result": -1}.get(event["type"], 0)
        most = max(most, running)
    assert most == 2 and told(model.requests[1]) == ["paid"] * 7


async def test_a_blocking_tool_holds_up_no_other_run(model, start):
    release = threading.Event()

    @tool
    def block(ctx: ToolContext) -> str:
        """Block."""
        ctx.progress("blocked", 1, 2)
        return str(release.wait(30))

    model.script(calls(("block", {})), says("free"))
    gateway = await start(block)
    async with gateway.stream(message="hi") as events:
        progress = (await until(events, "tool_progress"))[-1]
        assert (progress["message"], progress["progress"], progress["total"]) == ("blocked", 1, 2)
        assert (await gateway.run())[-1]["text"] == "free"
        release.set()
        assert (await until(events, "tool_result"))[-1]["content"] == "True"


async def test_a_forced_choice_holds_for_one_round(model, start):
    model.script(calls(("echo", {"text": "a"})), says("ok"))
    gateway = await start(echo, system="Be brief.")
    await gateway.run(tool_choice="required", temperature=0.5)
    await gateway.run()
    await gateway.run(tool_choice="none")
    bodies = [request.body for request in model.requests]
    assert [body.get("tool_choice") for body in bodies] == ["required", "auto", "auto", None]
    assert "tools" not in bodies[3] and bodies[1]["temperature"] == 0.5
    assert bodies[1]["messages"][0] == {"role": "system", "content": "Be brief."}


async def test_cancelling_lets_a_side_effect_finish_and_stops_the_rest(model, start):
    paying, may_finish, stopped = asyncio.Event(), asyncio.Event(), asyncio.Event()

    @tool
    async def pay() -> str:
        """Spend money."""
        paying.set()
        await may_finish.wait()
        return "paid"

    @tool(read_only=True)
    async def look() -> str:
        """Look."""
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    model.script(calls(("pay", {}), ("look", {})))
    gateway = await start(pay, look)
    async with gateway.stream(message="hi") as events:
        run = (await anext(events))["run"]
        await paying.wait()
        await gateway.http.post(f"/v1/runs/{run}/cancel")
        await stopped.wait()
        may_finish.set()
        rest = await until(events, "done")
    results = {e["name"]: e["content"] for e in only(rest, "tool_result")}
    assert results == {"pay": "paid", "look": "Error: The call was cancelled."}
    assert rest[-1]["reason"] == "cancelled" and len(model.requests) == 1


@pytest.mark.parametrize("after", range(1, 12))
async def test_cancelling_after_any_event_leaves_nothing_behind(model, start, after):
    never = asyncio.Event()
    first = [token("a"), call("echo", '{"text"'), fragment(': "b"}'), call("pay", {}, 1), end()]
    model.script(Reply(*first), Reply(token("c"), token("d"), never))
    gateway = await start(echo, counted()[0])
    async with gateway.stream(message="hi") as events:
        seen = [await anext(events) for _ in range(after)]
        await gateway.http.post(f"/v1/runs/{seen[0]['run']}/cancel")
        seen += [event async for event in events]

    assert only(seen, "done") == seen[-1:] and seen[-1]["reason"] == "cancelled"
    results = [e["call"] for e in only(seen, "tool_result")]
    assert all(results.count(e["call"]) == 1 for e in only(seen, "tool_start"))
    for request in model.requests[1:]:
        await request.hung_up.wait()
    assert await stray_tasks(gateway) == []
