"""`gateway.run` and its siblings: the client's methods, with no socket."""

import asyncio

import pytest

from gateway import Caller, Gateway, Quota, ToolContext, hooks, tool
from gateway.client import Client
from gateway.errors import GatewayError
from gateway.events import Done, Token, ToolRequest, ToolResult
from gateway.testing import ScriptedModel, call
from tests.support.model import Reply, calls, says, token

ANN = Caller("ann", parent=Caller("shop"), data={"shop": "s1"})


async def last(events):
    return [event async for event in events][-1]


@tool(approval=True)
async def refund(amount: int, ctx: ToolContext) -> str:
    return f"{amount} from {ctx.caller.data['shop']}"


async def test_every_method_acts_for_its_caller():
    model = ScriptedModel([call("refund", amount=5)], ["Do", "ne."])
    async with Gateway([refund], upstream=model, store="memory", auth=lambda _: None) as gateway:
        seen = []
        async for event in gateway.run("Refund", conversation="a/b?", caller=ANN):
            seen.append(event)
            if isinstance(event, ToolRequest):
                [waiting] = (await gateway.approvals(caller=ANN.parent))["data"]
                assert (waiting["user"], waiting["arguments"]) == ("ann", {"amount": 5})
                with pytest.raises(GatewayError, match="No run"):
                    await gateway.resolve(event.run, event.call, approved=True)
                await gateway.resolve(event.run, event.call, approved=True, caller=ANN.parent)

        run = seen[0].run
        assert [event.content for event in seen if type(event) is ToolResult] == ["5 from s1"]
        assert [event async for event in gateway.events(run, after=2, caller=ANN)] == seen[2:]
        assert (await gateway.state(run, caller=ANN))["done"]["text"] == "Done."
        assert len((await gateway.conversation("a/b?", caller=ANN))["messages"]) == 4
        assert (await gateway.runs(caller=Caller("bob")))["data"] == []
        await gateway.delete_user("ann", caller=ANN.parent)
        assert (await gateway.conversations(caller=ANN))["data"] == []
    assert "s1" not in str(model.requests[0])


async def test_refusals_are_raised_as_the_client_raises_them(model, start):
    model.script(Reply(b'{"error": {"message": "No such model", "code": "nope"}}', status=404))
    served = await start()
    async with Client(served.url) as client:
        for fields in ({"max_rounds": 99}, {"temperature": "hot"}, {}):
            failures = []
            for asker in (client, served.app):
                with pytest.raises(GatewayError) as caught:
                    await last(asker.run("hi", **fields))
                failure = caught.value.failure
                failures.append((failure.status, failure.code, failure.message, failure.param))
            assert failures[0] == failures[1]
        with pytest.raises(TypeError, match="takes no `caller`"):
            client.run("hi", caller=ANN)


async def test_a_script_that_has_run_out_says_so_and_needs_no_with():
    gateway = Gateway(upstream=ScriptedModel("Only"), store="memory")
    assert (await last(gateway.run("hi"))).text == "Only"
    with pytest.raises(GatewayError, match="no round for model call 2"):
        await last(gateway.run("hi"))
    await gateway.close()


def delegating(upstream, **settings):
    """A gateway whose tool `ask` starts a run, and how those runs ended."""
    endings = asyncio.Queue()

    @tool
    async def ask() -> str:
        return (await last(gateway.run("inner"))).text

    @hooks.after_run
    async def note(done, ctx):
        endings.put_nowait((done.reason, ctx.caller.id))

    gateway = Gateway([ask], hooks=[note], upstream=upstream, store="memory", **settings)
    return gateway, endings


async def test_a_tools_run_counts_against_the_same_caller():
    model = ScriptedModel([call("ask")], "Inner.", [call("ask")], "Outer.")
    gateway, endings = delegating(model)
    caller = Caller("ann", quota=Quota(requests_per_minute=2))
    async with gateway:
        events = [event async for event in gateway.run("outer", caller=caller)]
    allowed, refused = (event for event in events if type(event) is ToolResult)
    assert (allowed.content, refused.is_error) == ("Inner.", True)
    assert [endings.get_nowait() for _ in range(2)] == [("stop", "ann")] * 2


async def test_a_tool_can_ask_an_agent_that_its_caller_cannot():
    asked = []

    @tool
    async def ask(ctx: ToolContext) -> str:
        caller = ctx.caller.with_models("legal")
        return (await last(gateway.run("inner", model="legal", caller=caller))).text

    @hooks.before_model
    async def note(request, ctx):
        asked.append((ctx.model, ctx.caller.account, ctx.caller.data, ctx.caller.approve))

    model = ScriptedModel(call("ask"), "Inner.", "Outer.")
    gateway = Gateway([ask], hooks=[note], upstream=model, agents={"front": {}, "legal": {}})
    ann = Caller("ann", models=["front"], approve=False, parent=Caller("team"), data={"n": 1})
    async with gateway:
        await last(gateway.run("outer", model="front", caller=ann))
    assert asked == [(name, ann.account, {"n": 1}, False) for name in ("front", "legal", "front")]
    assert not Caller("bo", parent=ann).with_models("legal").may_use_model("legal")


async def test_a_scripted_model_keeps_out_of_the_apps_own_store():
    for _ in range(2):
        model = ScriptedModel("Hello.")
        async with Gateway(upstream=model) as gateway:
            await last(gateway.run("hi", conversation="same"))
        assert model.requests[0]["messages"] == [{"role": "user", "content": "hi"}]


async def test_runs_within_runs_have_a_limit():
    model = ScriptedModel(lambda body: call("ask") if len(body["messages"]) == 1 else "Done.")
    gateway, endings = delegating(model, limits={"run_depth": 2})
    async with gateway:
        assert (await last(gateway.run("outer"))).text == "Done."
    assert endings.qsize() == 3 and "limits.run_depth" in str(model.requests[3])


@pytest.mark.parametrize("timeout", [60, 0.3], ids=["cancelled", "timed out"])
async def test_a_tools_run_ends_with_its_parent(timeout, model):
    model.script(calls(("ask", {})), Reply(token("Hm"), asyncio.Event()), says("Sorry."))
    upstreams = {"main": {"base_url": model.url}}
    gateway, endings = delegating(None, upstreams=upstreams, tool_settings={"timeout": timeout})
    async with gateway:
        events = gateway.run("outer")
        run, inner = (await anext(events)).run, await model.request(1)
        if timeout == 60:
            await gateway.cancel(run)
        kinds = [type(event) async for event in events]
        await inner.hung_up.wait()
    assert (kinds[-1], Token in kinds) == (Done, timeout != 60)
    assert endings.get_nowait() == ("cancelled", "local")


@pytest.mark.parametrize("read_only", [True, False])
async def test_a_read_only_tool_has_no_side_effect_through_another_agent(read_only):
    paid = []

    async def pay() -> None:
        paid.append(1)

    @tool(read_only=read_only)
    async def ask() -> str:
        return (await last(gateway.run("Pay"))).text

    model = ScriptedModel([call("ask")], [call("pay")], "Tried.", "Done.")
    async with Gateway([ask, pay], upstream=model) as gateway:
        assert (await last(gateway.run("hi"))).text == "Done."
    assert bool(paid) is not read_only
