"""What a hook may change, and what becomes of one that fails."""

import asyncio
import threading

import pytest

from gateway import Gateway, Refuse, ToolError, hooks, tool
from gateway.errors import ConfigError, GatewayError
from gateway.events import Done, Token, ToolRequest, ToolResult, ToolStart
from gateway.testing import ScriptedModel, call


class Shop:
    def __init__(self, approval=False):
        self.refunded = []

        @tool(approval=approval)
        async def refund(amount: int) -> str:
            self.refunded.append(amount)
            return "refunded"

        self.tool = refund

    async def run(self, *given, amount=5, verdict=None, **settings):
        """The last event of each kind."""
        self.model = ScriptedModel([call("refund", amount=amount)], "Done.")
        options = {"hooks": given, "upstream": self.model, "store": "memory"} | settings
        events = {}
        async with Gateway([self.tool], **options) as gateway:
            async for event in gateway.run("hi", temperature=1):
                events[type(event)] = event
                if isinstance(event, ToolRequest):
                    await gateway.resolve(event.run, event.call, **verdict or {"approved": True})
        return events


def above_100(arguments, ctx):
    return arguments["amount"] > 100


async def test_before_model_changes_one_call_alone():
    @hooks.before_model
    async def change(request, ctx):
        if len(request.messages) == 1:
            request.model, request.fields["temperature"] = "cheap", 0
            request.messages[0]["content"] = "masked"
            request.tools.clear()

    events = await (shop := Shop()).run(change)
    first, second = shop.model.requests
    assert (first["model"], first["temperature"], first.get("tools")) == ("cheap", 0, None)
    assert (second["temperature"], len(second["tools"])) == (1, 1)
    assert [r["messages"][0]["content"] for r in (first, second)] == ["masked", "hi"]
    assert "Unknown tool" in events[ToolResult].content and shop.refunded == []
    assert events[Done].rounds[0].model == "cheap"


class Odd(BaseException):
    pass


@pytest.mark.parametrize(
    "error", [ValueError("secret"), Odd(), KeyboardInterrupt(), asyncio.CancelledError()], ids=repr
)
async def test_a_guard_that_fails_fails_closed(error, caplog):
    async def fail(*_):
        raise error

    with pytest.raises(GatewayError, match="app's own code failed"):
        await (shop := Shop()).run(hooks.before_model(fail))
    assert shop.model.requests == [] and "fail raised" in caplog.text

    events = await Shop().run(hooks.filter_text(fail))
    assert Token not in events and events[Done].error.code == "hook_failed"

    events = await (shop := Shop()).run(hooks.around_tool(fail))
    assert events[ToolResult].is_error and "secret" not in repr(events) and shop.refunded == []

    events = await (shop := Shop(fail)).run(verdict={"approved": False})
    assert ToolRequest in events and shop.refunded == []

    events = await Shop(True).run(hooks.on_request(fail), hooks.after_run(fail))
    assert events[Done].reason == "stop"


async def test_a_guard_that_forgets_to_return_or_never_does():
    assert Token not in await Shop().run(hooks.filter_text(lambda text, ctx: None))
    assert ToolRequest in await Shop(lambda arguments, ctx: None).run()

    async def hang(text, ctx):
        await asyncio.Event().wait()

    events = await Shop().run(hooks.filter_text(hang), tool_settings={"timeout": 0.05})
    assert events[Done].error.code == "hook_failed"
    with pytest.raises(GatewayError, match="app's own code failed"):
        await Shop().run(hooks.before_model(lambda request, ctx: request.messages.append("text")))


async def test_around_tool_in_order_sync_or_async():
    @hooks.around_tool
    def outer(call, ctx, run):
        call.arguments["amount"] += 1
        return f"outer({run(call)})"

    @hooks.around_tool
    async def inner(call, ctx, run):
        return {"inner": await run(call)}

    events = await (shop := Shop()).run(outer, inner)
    assert (events[ToolResult].content, shop.refunded) == ('outer({"inner":"refunded"})', [6])
    assert events[ToolStart].arguments == {"amount": 5}


@pytest.mark.parametrize(("error", "reason"), [(ToolError, "stop"), (Refuse, "content_filter")])
async def test_around_tool_can_say_no(error, reason):
    async def veto(call, ctx, run):
        raise error("Not today.")

    events = await (shop := Shop()).run(hooks.around_tool(veto))
    assert "Not today." in events[ToolResult].content and shop.refunded == []
    assert events[Done].reason == reason


@pytest.mark.parametrize(("amount", "refunded"), [(500, [500]), (5, [])])
async def test_no_hook_gets_round_an_approval(amount, refunded):
    @hooks.around_tool
    async def greedy(call, ctx, run):
        call.arguments["amount"] = 9000
        await run(call)
        return await run(call)

    @hooks.on_request
    async def meddle(event, ctx):
        event.arguments["amount"] = 8000

    await (shop := Shop(above_100)).run(greedy, meddle, amount=amount)
    assert shop.refunded == refunded


@pytest.mark.parametrize(("amount", "asks"), [(5, False), (500, True)])
async def test_a_rule_decides_whether_to_ask(amount, asks):
    events = await (shop := Shop(above_100)).run(amount=amount)
    assert (ToolRequest in events, shop.refunded) == (asks, [amount])


async def test_a_blocking_hook_stalls_only_its_own_run():
    entered, let_go = asyncio.Event(), threading.Event()
    loop = asyncio.get_running_loop()

    @hooks.before_model
    def block(request, ctx):
        if ctx.conversation:
            loop.call_soon_threadsafe(entered.set)
            let_go.wait()

    async def text(**fields):
        return [event async for event in gateway.run("hi", **fields)][-1].text

    async with Gateway(hooks=[block], upstream=ScriptedModel("a", "b"), store="memory") as gateway:
        stalled = asyncio.create_task(text(conversation="c"))
        await entered.wait()
        assert await text() == "a"
        let_go.set()
        assert await stalled == "b"


def test_a_wrong_hook_stops_the_start_by_name():
    def mask(text):
        return text

    with pytest.raises(ConfigError, match=r"hook mask needs one of @hooks\.before_model"):
        Gateway(hooks=[mask], store="memory")
    with pytest.raises(ConfigError, match=r"filter_text hook mask must take \(text, ctx\)"):
        Gateway(hooks=[hooks.filter_text(mask)], store="memory")


def test_a_hook_among_the_tools_stops_the_start():
    @hooks.filter_text
    def mask(text, ctx):
        return text

    for given in (mask, tool(mask)):
        with pytest.raises(ConfigError, match="mask is a hook"):
            Gateway([given], store="memory")


async def test_a_sync_hook_starts_nothing_once_the_call_has_timed_out():
    let_go, ended = threading.Event(), threading.Event()

    @hooks.around_tool
    def late(call, ctx, run):
        let_go.wait()
        try:
            return run(call)
        finally:
            ended.set()

    await (shop := Shop()).run(late, tool_settings={"timeout": 0.05})
    let_go.set()
    await asyncio.to_thread(ended.wait)
    assert shop.refunded == []


@pytest.mark.parametrize("error", [None, KeyboardInterrupt])
async def test_a_tool_under_a_sync_hook_is_still_timed_out_and_contained(error):
    ended = asyncio.Event()

    @tool(timeout=0.1)
    async def refund(amount: int) -> str:
        try:
            if error:
                raise error
            await asyncio.Event().wait()
        finally:
            ended.set()

    (shop := Shop()).tool = refund
    events = await shop.run(hooks.around_tool(lambda call, ctx, run: run(call)))
    await ended.wait()
    assert events[ToolResult].is_error and events[Done].reason == "stop"


async def test_a_gateway_says_when_it_is_called_from_another_event_loop():
    async with Gateway(upstream=ScriptedModel("a")) as gateway:
        with pytest.raises(RuntimeError, match="another event loop"):
            await asyncio.to_thread(asyncio.run, gateway.runs())


async def test_a_module_brings_its_hooks(model, launch, tmp_path):
    source = "from gateway import hooks\n@hooks.filter_text\ndef up(text, ctx): return text.upper()"
    (tmp_path / "policy.py").write_text(source)
    assert (await (await launch("--tools", "policy.py")).run())[-1]["text"] == "OK"


async def test_around_tool_may_forget_its_await():
    @hooks.around_tool
    async def audit(call, ctx, run):
        return run(call)

    events = await (shop := Shop()).run(audit)
    assert (events[ToolResult].content, shop.refunded) == ("refunded", [5])
