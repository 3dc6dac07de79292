"""The doors as the `ai` and `@ag-ui/client` packages see them."""

import asyncio
import json

import pytest

from gateway import ToolContext, tool
from tests.support.model import DROP, Reply, call, calls, chunk, end, fragment, says, token

KEYS = {"app": {"key": "key-of-app"}}
ai_sdk_only = pytest.mark.parametrize("door", ["ai-sdk"])
ag_ui_only = pytest.mark.parametrize("door", ["ag-ui"])


@tool(read_only=True)
async def weather(city: str, ctx: ToolContext) -> dict:
    ctx.progress("looking", 1, 2)
    await asyncio.sleep(0.02)
    return {"city": city, "degrees": 21}


def told(model):
    """The tool results in the latest request, which must pair with its calls."""
    messages = model.requests[-1].body["messages"]
    results = [message for message in messages if message["role"] == "tool"]
    asked = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    assert [result["tool_call_id"] for result in results] == asked
    return [result["content"] for result in results]


async def test_reasoning_text_calls_progress_and_results(model, start, user):
    first = Reply(
        chunk({"reasoning_content": "Think"}),
        chunk({"reasoning_content": "ing."}),
        token('Let me "look". '),
        call("weather", '{"city":'),
        fragment('"北京"}'),
        token("100%b\n"),
        call("nope", {}, 1),
        call("weather", "{broken", 2),
        end("tool_calls"),
    )
    model.script(first, says("It is ", "warm."))
    await user.open(await start(weather))
    seen = await user.say("Weather?")

    assert (seen["reasoning"], seen["text"]) == ("Thinking.", 'Let me "look". 100%b\nIt is warm.')
    good, *bad = seen["calls"]
    result = {"city": "北京", "degrees": 21}
    assert good == {"name": "weather", "input": {"city": "北京"}, "result": result}
    assert {c["name"]: c["result"][:14] for c in bad} == {
        "nope": "Error: Unknown",
        "weather": "Error: The arg",
    }
    assert [(p["message"], p["progress"], p["total"]) for p in seen["progress"]] == [
        ("looking", 1, 2)
    ]
    assert seen["requests"] == 1 and "error" not in seen and not seen.get("asked")
    assert "appField" not in model.requests[0].body


async def test_approvals_results_and_denials_continue_one_run(model, start, user, refund, refunded):
    model.script(
        calls(("refund", {"order": 7}), ("weather", {"city": "Oslo"}), ("locate", {})),
        Reply(token("One more. "), call("refund", {"order": 8}), end("tool_calls")),
        says("Done."),
    )
    await user.open(await start(refund, weather, runs={"grace": 0}))
    seen = await user.say("Refund")
    assert [bool(c.get("result")) for c in seen["calls"]] == [False, True, False]
    assert (seen["approvals"], refunded) == (1, [])

    seen = await user.answer(approved=True, output={"town": "Bergen"})
    assert (seen["approvals"], seen["text"], refunded) == (1, "One more. ", [7])

    seen = await user.answer(approved=False, reason="Too much")
    assert (seen["text"], seen["requests"], len(model.requests)) == ("One more. Done.", 3, 3)
    results = [c["result"] for c in seen["calls"]]
    assert results[:3] == ["refunded 7", {"city": "Oslo", "degrees": 21}, {"town": "Bergen"}]
    assert "denied" in results[3] and refunded == [7]
    assert told(model)[2:] == [
        '{"town":"Bergen"}',
        "Error: The user denied this call. Reason: Too much",
    ]


async def test_a_rule_asks_and_the_approval_changes_the_arguments(model, start, user, refunded):
    @tool(approval=lambda arguments, ctx: arguments["order"] > 100)
    async def refund(order: int) -> str:
        refunded.append(order)
        return "refunded"

    model.script(calls(("refund", {"order": 7}), ("refund", {"order": 700})), says("Done."))
    await user.open(await start(refund))
    assert ((await user.say("Refund"))["approvals"], refunded) == (1, [7])
    seen = await user.answer(approved=True, edited={"order": 70})
    assert [call["input"] for call in seen["calls"]] == [{"order": 7}, {"order": 70}]
    assert (seen["text"], refunded) == ("Done.", [7, 70])
    assert 'changed the arguments to {"order":70}' in told(model)[1]


async def test_a_model_that_says_nothing_after_a_clients_result_is_asked_once(model, start, user):
    model.script(calls(("locate", {})), says())
    await user.open(await start())
    seen = await user.say("Where am I?")
    if user.door == "ai-sdk":
        assert seen["asked"] == ["locate"]
    else:
        assert len(seen["outcome"]["pendingToolCallIds"]) == 1
    assert (await user.answer(output=[1]))["requests"] == 2
    assert told(model) == ["[1]"]


@pytest.mark.parametrize("as_end_user", [False, True])
async def test_follow_ups_know_what_the_tools_said(model, start, user, as_end_user):
    gateway = await start(weather, keys=KEYS, key="key-of-app")
    minted = (await gateway.http.post("/v1/tokens", json={"user": "ann"})).json()["token"]
    await user.open(gateway, minted if as_end_user else None)
    model.script(
        Reply(token("Looking. "), call("weather", {"city": "Oslo"}), end("tool_calls")),
        says("Warm."),
        calls(("locate", {})),  # with the same id as the first call
        says("In Bergen."),
        says("Yes."),
        says("Indeed."),
    )
    await user.say("Weather?")
    assert [c["name"] for c in (await user.say("Where am I?"))["calls"]] == ["locate"]
    await user.answer(output=[5])
    assert (await user.say("Sure?"))["text"] == "Yes."
    assert (await user.do("regenerate"))["text"] == "Indeed."

    oslo, place = told(model)
    assert ("Oslo" in oslo, "21" in oslo, place) == (True, True, "[5]")
    assert model.requests[-1].body["messages"] == model.requests[-2].body["messages"]


async def test_an_end_users_follow_up_knows_what_a_failed_run_did(model, start, user):
    gateway = await start(weather, keys=KEYS, key="key-of-app")
    minted = (await gateway.http.post("/v1/tokens", json={"user": "ann"})).json()["token"]
    await user.open(gateway, minted)
    model.script(calls(("weather", {"city": "Oslo"})), Reply(token("It is"), DROP), says("Warm."))
    assert "error" in await user.say("Weather?")
    await user.say("Well?")
    assert "Oslo" in told(model)[0]


async def test_a_new_message_cancels_the_run_that_waits(model, start, user, refund, refunded):
    model.script(calls(("refund", {"order": 7})), says("Fine."))
    keys = {"app": {"key": "key-of-app", "quota": {"concurrent_runs": 1}}}
    gateway = await start(refund, keys=keys, key="key-of-app")
    await user.open(gateway)
    await user.say("Refund")
    [run] = gateway.app.manager.node.runs

    assert (await user.say("Never mind"))["text"] == "Fine."
    assert (await gateway.http.get(f"/v1/runs/{run}")).json()["done"]["reason"] == "cancelled"
    assert not refunded and "moved on" in told(model)[0]


async def test_an_answer_that_is_too_late_runs_nothing(model, start, user, refund, refunded):
    model.script(calls(("refund", {"order": 7})), says("You were away."))
    await user.open(await start(refund, runs={"request_timeout": 0.2}))
    await user.say("Refund")
    await model.request(1)
    seen = await user.answer(approved=True)
    assert (seen["text"], seen["approvals"], refunded) == ("You were away.", 0, [])
    assert "expired" in seen["calls"][0]["result"]


async def test_the_user_approves_the_arguments_that_will_run(model, start, user, refund):
    resent = (call("refund", '{"order": 1}'), fragment('{"order": 1, "percent": 5}'))
    model.script(Reply(*resent, end("tool_calls")))
    gateway = await start(refund)
    await user.open(gateway)
    [shown] = (await user.say("Refund"))["calls"]
    [run] = gateway.app.manager.node.runs
    [held] = (await gateway.http.get(f"/v1/runs/{run}")).json()["pending"]
    assert shown["input"] == held["arguments"] == {"order": 1, "percent": 5}


async def test_failures_and_calls_that_never_run(model, start, user):
    broken = Reply(token("Half"), call("locate", '{"a'), DROP)
    model.script(broken, Reply(b"busy", status=429), calls(("weather", {"city": "Oslo"})))
    await user.open(await start(weather, max_rounds=1))
    seen = await user.say("One")
    assert seen["text"] == "Half" and "connection broke" in seen["error"]
    assert "429" in (await user.say("Two"))["error"]
    [cut_off] = model.requests[1].body["messages"][1]["tool_calls"]
    assert json.loads(cut_off["function"]["arguments"]) == {"invalid_json": '{"a'}

    seen = await user.say("Three")
    assert "maximum number" in seen["text"] and "before this call" in seen["calls"][0]["result"]
    assert seen["requests"] == 3


@ag_ui_only
async def test_leaving_stops_the_model_at_once(model, start, user):
    model.script(Reply(token("Long"), asyncio.Event()))
    await user.open(await start(runs={"grace": 600}))
    await user.say("Talk", until="Long")
    await user.do("stop")
    await model.requests[0].hung_up.wait()
    model.script(says("Short"))
    assert (await user.say("Again"))["text"] == "Short"


@ai_sdk_only
async def test_a_message_id_is_the_run_to_cancel(model, start, user):
    model.script(Reply(token("Long"), asyncio.Event()))
    gateway = await start()
    await user.open(gateway)
    message = (await user.say("Talk", until="Long"))["messages"][-1]
    assert (await gateway.http.post(f"/v1/runs/{message['id']}/cancel")).status_code == 200
    seen = await user.do("finish")
    assert seen["text"] == "Long" and "error" not in seen


@ai_sdk_only
async def test_a_reloaded_page_resumes(model, start, user, refund, refunded):
    go_on = asyncio.Event()
    first = calls(("refund", {"order": 7}), ("locate", {}))
    model.script(first, Reply(token("All "), go_on, token("done."), end()))
    gateway = await start(refund)
    await user.open(gateway)
    assert (await user.do("resume"))["messages"] == []
    await user.say("Refund")

    await user.open(gateway)
    assert (await user.do("resume"))["approvals"] == 1
    await user.do("answer", {"approved": True, "output": [5]}, until="All ")
    await user.do("stop")

    await user.open(gateway)
    await user.do("resume", until="All ")
    go_on.set()
    seen = await user.do("finish")
    assert (seen["text"], seen["asked"], seen["requests"], refunded) == ("All done.", [], 1, [7])
    assert [c["result"] for c in seen["calls"]] == ["refunded 7", [5]]
    assert (await gateway.http.get("/v1/ai-sdk/chat%2F1/stream")).status_code == 204
