"""One suite for both clients, through a proxy that breaks their connections."""

import asyncio
import json
import random
import re
import sys

import msgspec
import pytest

from gateway.client import Client, Unreachable
from gateway.errors import GatewayError
from gateway.events import Done, ToolRequest, ToolResult
from tests.support.model import Reply, call, calls, end, json_reply, says, token
from tests.support.proxy import Fault
from tests.support.servers import ROOT

FOLLOW = """
import { Client } from "./client.js";
const { url, run, after, silence, retries, key } = JSON.parse(process.argv[2]);
const client = new Client(url, { retries, silenceMs: silence * 1000, apiKey: key });
const events = [];
let error = null;
try {
  const stream = run ? client.events(run, { after }) : client.run({ message: "hi" });
  for await (const event of stream) events.push(event);
} catch ({ status, code }) {
  error = [status, code];
}
console.log(JSON.stringify([events, error]));
"""


@pytest.fixture(params=["python", "browser"])
def follow(request):
    """Gives the events of a new or named run, and the status and code of the error, if any."""
    node = request.getfixturevalue("node_js") if request.param == "browser" else None

    async def follow(url, run=None, after=0, silence=40, retries=12, key=None):
        if node:
            options = {"url": url, "run": run, "after": after, "key": key}
            options |= {"silence": silence, "retries": retries}
            return tuple(json.loads(await node(FOLLOW, json.dumps(options))))
        events = []
        async with Client(url, api_key=key, silence=silence, retries=retries) as client:
            try:
                async for event in client.events(run, after=after) if run else client.run("hi"):
                    events.append(msgspec.json.decode(msgspec.json.encode(event)))
            except GatewayError as error:
                return events, [error.failure.status, error.failure.code]
        return events, None

    return follow


async def assert_whole(gateway, outcome):
    events, error = outcome
    assert error is None
    assert events[-1]["reason"] == "stop"
    assert events == await gateway.replay(events[0]["run"])


async def test_a_passphrase_serves_as_a_key(start, model, follow):
    model.script(says("Hello"))
    gateway = await start(keys={"app": {"key": (key := "seven quiet owls at dusk")}})
    events, error = await follow(gateway.url, key=key)
    assert (events[-1]["text"], error) == ("Hello", None)


async def test_cuts_at_any_byte_leave_no_gap_or_repeat(start, model, proxy_to, follow):
    model.script(says(*(f"{n} 北京\u2028🌧\n" for n in range(120))))
    gateway = await start()
    proxy, dice = proxy_to(gateway), random.Random(4)
    proxy.faults += [Fault(dice.choice(["close", "reset"]), dice.randrange(2000)) for _ in range(8)]
    await assert_whole(gateway, await follow(proxy.url))
    assert len(proxy.streams) == 9
    assert len(model.requests) == 1


@pytest.mark.parametrize("how", ["close", "502"])
async def test_a_lost_first_response_joins_the_same_run(start, model, proxy_to, follow, how):
    gateway = await start()
    proxy = proxy_to(gateway)
    proxy.faults.append(Fault(how))
    await assert_whole(gateway, await follow(proxy.url))
    assert proxy.streams == ["POST /v1/runs"] * 2
    assert len(model.requests) == 1


@pytest.mark.parametrize("fault", [Fault("end", 400), Fault("stall", 400)], ids=lambda f: f.how)
async def test_a_stream_that_ends_or_falls_silent_is_resumed(start, model, proxy_to, follow, fault):
    rest = asyncio.Event()
    model.script(Reply(token("a" * 400), rest, token("b"), end()))
    gateway = await start(runs={"heartbeat": 0.05})
    proxy = proxy_to(gateway)
    proxy.faults.append(fault)
    following = asyncio.create_task(follow(proxy.url, silence=0.5))
    await proxy.opened(2)
    rest.set()
    await assert_whole(gateway, await following)


async def test_retries_are_bounded_even_if_each_brings_some_bytes(start, model, proxy_to, follow):
    model.script(says("x" * 5000))
    proxy = proxy_to(await start())
    proxy.faults += [Fault("close", 1000)] * 10
    events, error = await follow(proxy.url, retries=2)
    assert [event["type"] for event in events] == ["start"]
    assert error == [503, "unreachable"]
    assert len(proxy.streams) == 3


async def test_following_from_a_cursor(start, model, follow):
    model.script(says("a", "b"))
    gateway = await start()
    events = await gateway.run()
    run = events[0]["run"]
    assert await follow(gateway.url, run, after=2) == (events[2:], None)
    assert await follow(gateway.url, run, after=events[-1]["seq"]) == ([], None)
    await gateway.http.delete(f"/v1/runs/{run}")
    assert await follow(gateway.url, run, after=2) == ([], [404, "run_not_found"])


async def test_a_refusal_is_raised_and_not_retried(start, model, proxy_to, follow):
    model.script(json_reply({"error": {"code": "overloaded", "message": "Busy"}}, 503))
    proxy = proxy_to(await start(keys={"app": {"key": "k" * 32}}))
    assert await follow(proxy.url) == ([], [401, "invalid_api_key"])
    assert await follow(proxy.url, key="k" * 32) == ([], [503, "overloaded"])
    assert len(proxy.streams) == 2


async def test_a_node_that_is_stopping_is_asked_again(start, proxy_to, follow):
    gateway = await start()
    proxy, gateway.app.manager.node.draining = proxy_to(gateway), True
    following = asyncio.create_task(follow(proxy.url))
    await proxy.opened(2)
    gateway.app.manager.node.draining = False
    await assert_whole(gateway, await following)


async def test_an_approval_outlives_a_killed_gateway(launch, tmp_path):
    flags = ("--demo", "--store", tmp_path / "store.db")
    first = await launch(*flags)
    async with Client(first.url) as client:
        async for event in client.run("refund order 7"):
            if isinstance(event, ToolRequest):
                first.process.kill()
                await first.process.wait()
                with pytest.raises(Unreachable):
                    await client.state(event.run)
                await launch(*flags, "--port", first.url.rpartition(":")[2])
                await client.resolve(event.run, event.call, approved=True)
    assert event.reason == "stop"
    assert "Order 7 was refunded" in event.text


async def test_commands(start, model, shop):
    own_tool = {"type": "function", "function": {"name": "locate", "parameters": {}}}
    model.script(
        calls(("refund", {"order": 1}), ("locate", {})),
        Reply(call("refund", {"order": 2}), end("tool_calls")),
    )
    name = "a/b?c #北京"
    async with Client((await start(*shop.tools)).url) as client:
        async for event in client.run("hi", conversation=name, tools=[own_tool]):
            match event:
                case ToolRequest(needs="result"):
                    await client.resolve(event.run, event.call, content="Paris", is_error=True)
                case ToolResult(name="locate"):
                    failed = event.is_error
                case ToolRequest(arguments={"order": 1}):
                    await client.resolve(event.run, event.call, approved=False, reason="too dear")
                case ToolRequest():
                    assert (await client.state(event.run))["status"] == "waiting"
                    assert (await client.conversation(name))["run"] == event.run
                    await client.cancel(event.run)
        assert isinstance(event, Done)
        assert event.reason == "cancelled"
        denial, place = model.requests[1].body["messages"][-2:]
        assert "too dear" in denial["content"]
        assert (place["content"], failed) == ("Paris", True)
        assert shop.refunded == []
        await client.delete_conversation(name)
        with pytest.raises(GatewayError, match="No conversation"):
            await client.conversation(name)


async def test_the_manuals_examples(start, model, node_js):
    model.script(says("Sunny"))
    page = (ROOT / "docs/clients.md").read_text()
    page = page.replace("http://127.0.0.1:3300", (await start()).url)
    examples = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    python = await asyncio.create_subprocess_exec(
        sys.executable, "-c", examples["python"], stdout=asyncio.subprocess.PIPE
    )
    assert await node_js(examples["js"]) == "Sunny\n[stop]\n"
    assert (await python.communicate())[0] == b"Sunny\n[stop]\n"
