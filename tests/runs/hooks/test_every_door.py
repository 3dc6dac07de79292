"""Each hook on every door, and across a restart."""

import asyncio
import json
import re

import pytest

from gateway import Caller, Refuse, ToolContext, hooks, tool
from tests.runs.hooks.doors import DOORS, DROP_IN
from tests.support.dialects import Thought, Use, answer
from tests.support.model import calls, says
from tests.support.steps import begin, ended, resolve

CARD = "4111 1111 1111 1111"
each_door = pytest.mark.parametrize("door", DOORS, ids=str)


class App:
    """Its hooks are methods, half of them sync."""

    def __init__(self):
        self.audited, self.paid = [], []
        self.requests, self.endings = asyncio.Queue(), asyncio.Queue()
        self.hooks = [self.add_context, self.audit, self.mask, self.notify, self.bill]

    @hooks.before_model
    def add_context(self, request, ctx):
        request.messages.insert(0, {"role": "system", "content": f"Facts on {ctx.caller.id}"})

    @hooks.around_tool
    async def audit(self, call, ctx, run):
        self.audited.append((call.name, call.arguments))
        return await run(call) + ", audited"

    @hooks.filter_text
    def mask(self, text, ctx):
        return re.sub(r"\d{4}( \d{4}){3}", "[card]", text)

    @hooks.on_request
    async def notify(self, event, ctx):
        self.requests.put_nowait((event.name, ctx.run_id))

    @hooks.after_run
    async def bill(self, done, ctx):
        self.endings.put_nowait((done, ctx))

    @tool
    async def pay(self, amount: int) -> str:
        return "paid"

    @tool(approval=True)
    async def refund(self, ctx: ToolContext) -> str:
        self.paid.append(ctx.caller.data["shop"])
        return "refunded"


@each_door
async def test_a_tool_round(door, model, start):
    dialect, app = door.upstream["dialect"], App()
    first = answer(dialect, Thought(f"Is {CARD} it"), f"On {CARD}", Use("pay", {"amount": 5}))
    model.script(first, answer(dialect, f"So {CARD} paid."))
    shown = await door.ask(await start(app.pay, hooks=app.hooks, upstream=door.upstream))

    assert "So [card] paid." in shown and "1111 1" not in shown and "Facts" not in shown
    sent = [json.dumps(request.body) for request in model.requests]
    assert [text.count("Facts on local") for text in sent] == [1, 1]
    assert "paid, audited" in sent[1] and "On [card]" in sent[1] and CARD not in sent[1]
    assert app.audited == [("pay", {"amount": 5})]
    done, ctx = await app.endings.get()
    assert (done.text, ctx.run_id) == ("On [card]\n\nSo [card] paid.", done.run)


@pytest.mark.parametrize("door", [door for door in DOORS if door.path in DROP_IN], ids=str)
async def test_a_request_that_would_only_be_relayed(door, model, start):
    model.script(answer(door.upstream["dialect"], f"It is {CARD}"))
    shown = await door.ask(await start(hooks=App().hooks, upstream=door.upstream))
    assert "It is [card]" in shown and "1111 1" not in shown
    assert "Facts on local" in json.dumps(model.requests[0].body)


@each_door
@pytest.mark.parametrize("kind", ["before_model", "filter_text"])
async def test_a_refusal(kind, door, model, start):
    def refuse(_, ctx):
        raise Refuse("Not here.")

    model.script(answer(door.upstream["dialect"], "Forbidden words. More of them."))
    gateway = await start(hooks=[getattr(hooks, kind)(refuse)], upstream=door.upstream)
    shown = await door.ask(gateway)
    assert "Not here." in shown and "Forbidden" not in shown and "More" not in shown
    assert door.path == "/chat" or re.search('content.filter|"stop_reason":"refusal"', shown)
    assert len(model.requests) == (kind == "filter_text")


@pytest.mark.parametrize("door", [DOORS[0], *DOORS[5:7]], ids=str)
async def test_on_request_hears_of_a_request_that_can_be_answered(door, model, start):
    model.script(calls(("refund", {})), says("ok"))
    app, auth = App(), lambda request: Caller("ann", data={"shop": "s1"})
    gateway = await start(app.refund, hooks=app.hooks, auth=auth)
    asking = asyncio.create_task(door.ask(gateway))
    name, run = await app.requests.get()
    assert (name, (await resolve(gateway, run)).status_code) == ("refund", 200)
    assert (await app.endings.get())[0].reason == "stop" and app.paid == ["s1"]
    assert "s1" not in await asking


async def test_across_a_restart(model, start, tmp_path):
    model.script(calls(("refund", {})), says(f"To {CARD[:7]}", CARD[7:]))
    before, after, store = App(), App(), str(tmp_path / "data" / "db")

    def auth(request):
        return Caller("ann", data={"shop": "s1"})

    gateway = await start(before.refund, hooks=before.hooks, store=store, auth=auth)
    run, _ = await begin(gateway, "tool_request", conversation="c")
    await gateway.app.close()
    gateway = await start(after.refund, hooks=after.hooks, store=store, auth=lambda _: "ann")
    await resolve(gateway, run)

    assert (await ended(gateway, run))["text"] == "To [card]"
    assert (after.paid, after.audited) == (["s1"], [("refund", {})])
    assert model.requests[1].body["messages"][0]["content"] == "Facts on ann"
    _, ctx = await after.endings.get()
    assert (ctx.caller.data, ctx.conversation) == ({"shop": "s1"}, "c")
    assert (before.requests.qsize(), after.requests.qsize(), before.endings.qsize()) == (1, 0, 0)
    await gateway.app.close()
    kept = b"".join(path.read_bytes() for path in (tmp_path / "data").glob("db*") if path.is_file())
    assert b"[card]" in kept and CARD.encode() not in kept and b"Facts" not in kept
