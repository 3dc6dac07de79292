"""Runs that a tool or a hook starts: when they are erased, and when the gateway stops."""

import asyncio

import httpx
import pytest

from gateway import Caller, Gateway, ToolContext, hooks, tool
from gateway.errors import GatewayError
from gateway.events import ToolResult
from gateway.testing import ScriptedModel, call
from tests.support.stored import contents

ANN = Caller("ann", parent=Caller("shop"))


async def events_of(run):
    return [event async for event in run]


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "store.db")


@pytest.mark.parametrize("erased", ["run", "user", "drop-in user"])
@pytest.mark.parametrize("asker", [None, Caller("legal-bot")], ids=["same caller", "another"])
async def test_erasure_takes_them_too(erased, asker, path):
    async def ask() -> str:
        return (await events_of(gateway.run("inner", caller=asker)))[-1].text

    model = ScriptedModel(call("ask"), "A secret", "Done.", "Kept.")
    async with Gateway([ask], upstream=model, store=path) as gateway:
        if erased == "drop-in user":
            async with httpx.AsyncClient(transport=httpx.ASGITransport(gateway)) as http:
                await http.post("http://localhost/v1/responses", json={"input": "q", "user": "ann"})
        else:
            run = (await events_of(gateway.run("q", caller=ANN)))[0].run
        await events_of(gateway.run("A run of its own", caller=asker))
        assert "A secret" in await contents(path)
        if erased == "run":
            await gateway.delete_run(run, caller=ANN)
        else:
            await gateway.delete_user("ann", caller=ANN.parent if erased == "user" else None)
        left = await contents(path)
    assert "A secret" not in left and "Kept." in left


@pytest.mark.parametrize("erased", ["run", "user"])
async def test_a_run_cannot_wait_for_its_own_erasure(erased):
    outcomes = []

    async def forget(ctx: ToolContext) -> None:
        try:
            if erased == "run":
                await gateway.delete_run(ctx.run_id)
            else:
                await gateway.delete_user("ann", caller=ANN.parent)
            outcomes.append("erased")
        except GatewayError as error:
            outcomes.append(error.failure.code)

    @hooks.after_run
    async def afterwards(done, ctx):
        await forget(ctx)

    model = ScriptedModel(call("forget"), "Bye.")
    async with Gateway([forget], hooks=[afterwards], upstream=model) as gateway:
        await events_of(gateway.run("Forget me", caller=ANN))
    assert outcomes == ["run_going", "erased"]


async def test_nor_for_that_of_its_parents_user():
    async def ask() -> None:
        await events_of(gateway.run("inner", caller=Caller("bot")))

    async def forget() -> str:
        with pytest.raises(GatewayError) as refusal:
            await gateway.delete_user("ann", caller=ANN.parent)
        return refusal.value.failure.code

    model = ScriptedModel(call("ask"), call("forget"), "No.", "No.")
    async with Gateway([ask, forget], upstream=model) as gateway:
        await events_of(gateway.run("Forget me", caller=ANN))
    assert model.requests[2]["messages"][-1]["content"] == "run_going"


async def test_no_other_run_starts_while_closing_waits_for_a_hook():
    go = asyncio.Event()

    @hooks.after_run
    async def linger(done, ctx):
        await go.wait()

    async with Gateway(hooks=[linger], upstream=ScriptedModel("One.", "Two.")) as gateway:
        await events_of(gateway.run("hi"))
        closing = asyncio.create_task(gateway.manager.node.close())
        await asyncio.sleep(0)
        try:
            with pytest.raises(GatewayError, match="stopping"):
                await events_of(gateway.run("hi"))
        finally:
            go.set()
            await closing


@pytest.mark.parametrize("ending", ["shutdown", "crash"])
async def test_one_that_waits_for_approval_ends_with_its_process(ending, path):
    asked = asyncio.Queue()

    @tool(approval=True)
    async def pay() -> None:
        pytest.fail("nobody is waiting for it")

    async def ask() -> None:
        await events_of(first.run("inner"))

    @hooks.on_request
    async def note(event, ctx):
        asked.put_nowait(event)

    model = ScriptedModel(call("ask"), call("pay"))
    async with Gateway([ask, pay], hooks=[note], upstream=model, store=path) as first:
        await anext(outer := first.run("outer", detach=True))
        request = await asked.get()
        await outer.aclose()
        for run in [*first.manager.node.runs.values()] if ending == "crash" else ():
            run.leave()  # its record stays open, as a crash would leave it
    async with Gateway([ask, pay], upstream=ScriptedModel(), store=path) as second:
        done = (await events_of(second.events(request.run)))[-1]
        assert done.reason in ("interrupted", "cancelled")
        assert (await second.approvals())["data"] == []


@pytest.mark.parametrize("is_signalled", [False, True])
async def test_stopping_waits_for_after_run_and_lets_it_ask(is_signalled):
    titles, stopping = [], asyncio.Event()

    @hooks.after_run
    async def entitle(done, ctx):
        if ctx.model != "titler":
            await stopping.wait()
            titles.append((await events_of(gateway.run(done.text, model="titler")))[-1].text)

    async with Gateway(hooks=[entitle], upstream=ScriptedModel("Hello.", "A title")) as gateway:
        await events_of(gateway.run("hi"))
        asyncio.get_running_loop().call_soon(stopping.set)
        if is_signalled:  # all that a mounted gateway with no lifespan gets to do
            await gateway.manager.node.drain(30)
            assert titles
    assert titles == ["A title"]


async def test_a_tool_can_still_ask_while_the_gateway_drains():
    async def ask() -> str:
        gateway.manager.node.draining = True
        return (await events_of(gateway.run("inner")))[-1].text

    async with Gateway([ask], upstream=ScriptedModel(call("ask"), "Inner.", "Done.")) as gateway:
        events = await events_of(gateway.run("outer"))
    assert [event.content for event in events if type(event) is ToolResult] == ["Inner."]
