"""The official SDKs retry by themselves, and send no Idempotency-Key."""

import asyncio
from contextlib import suppress

import anthropic
import openai
import pytest

from tests.support import shop
from tests.support.model import Reply, call, calls, end, json_reply, says
from tests.support.steps import (
    CHARGE,
    LOOK_UP,
    SLOW_CHARGE,
    durable,
    eventually,
    kill,
    refusal,
    uses,
)
from tests.support.stored import contents

PAY = [{"role": "user", "content": "Pay"}]
DOWN = json_reply({"error": {"message": "down"}}, 500, retry_after="0.01")


async def ask(door, url, stream=False, **options):
    """The answer's text, through a stock client."""
    if door == "messages":
        async with anthropic.AsyncAnthropic(base_url=url, api_key="none", **options) as client:
            made = await client.messages.create(
                model="mock", max_tokens=9, messages=PAY, stream=stream
            )
            return str([part async for part in made] if stream else made)
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", **options) as client:
        if door == "responses":
            made = await client.responses.create(model="mock", input=PAY, stream=stream)
        else:
            made = await client.chat.completions.create(model="mock", messages=PAY, stream=stream)
        return str([part async for part in made] if stream else made)


def attempt(gateway, number, user=None, **options):
    """What an SDK would send."""
    body = {"messages": PAY} | ({"user": user} if user else {})
    headers = {"x-stainless-retry-count": str(number)}
    return gateway.http.post("/v1/chat/completions", json=body, headers=headers, **options)


async def charged(ledger, count=1):
    async def is_charged():
        return len(ledger.orders) >= count

    await eventually(is_charged)


async def leave_while_charging(request, ledger, count=1):
    task = asyncio.create_task(request)
    await charged(ledger, count)
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task


@pytest.fixture
async def lossy(cleanup):
    """A proxy that loses the first response whole, and hangs up once `cut` is set."""

    async def lossy(url, cut):
        connections = []

        async def pipe(reader, writer):
            with suppress(OSError):
                while data := await reader.read(65536):
                    if writer:
                        writer.write(data)

        async def serve(reader, writer):
            connections.append(writer)
            answers, onward = await asyncio.open_connection(
                "127.0.0.1", int(url.rpartition(":")[2])
            )
            is_lost = len(connections) == 1
            work = [pipe(reader, onward), pipe(answers, None if is_lost else writer)]
            tasks = [*map(asyncio.create_task, work + ([cut.wait()] if is_lost else []))]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in tasks:
                task.cancel()
            onward.close()
            writer.close()

        server = await asyncio.start_server(serve, "127.0.0.1")
        cleanup.callback(server.close)
        return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"

    return lossy


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("door", ["chat", "responses", "messages"])
async def test_a_cut_connection_repeats_nothing(model, node, lossy, ledger, door, stream):
    model.script(uses(SLOW_CHARGE))
    gateway, cut = await node("memory"), asyncio.Event()
    answer = asyncio.create_task(ask(door, await lossy(gateway.url, cut), stream))
    await charged(ledger)
    cut.set()
    await asyncio.sleep(0.1)  # nothing tells when the gateway has noticed
    ledger.unblock()
    assert ("Done" in await answer, ledger.orders) == (True, ["A1"])
    assert model.requests[-1].body["messages"][-1]["content"] == "charged A1"
    assert ("Done" in await ask(door, gateway.url, stream), ledger.orders) == (True, ["A1"] * 2)


async def test_a_tool_that_outlasts_two_timeouts_runs_once(model, node, ledger):
    model.script(uses(SLOW_CHARGE))
    gateway, sent = await node("memory"), []

    async def note(request):
        sent.append(request)
        if len(sent) == 3:
            ledger.unblock()

    http = openai.DefaultAsyncHttpxClient(event_hooks={"request": [note]})
    assert "Done" in await ask("chat", gateway.url, timeout=0.6, http_client=http)
    assert (len(sent), ledger.orders) == (3, ["A1"])


@durable
async def test_the_retry_may_reach_another_node(model, node, store, ledger):
    model.script(uses(SLOW_CHARGE))
    first, second = await node(store), await node(store)
    await leave_while_charging(attempt(first, 0), ledger)
    retry = asyncio.create_task(attempt(second, 1))
    await asyncio.sleep(0.2)  # for it to be waiting
    ledger.unblock()
    assert ("Done" in (await retry).text, ledger.orders) == (True, ["A1"])


@pytest.mark.parametrize("store", ["sqlite", "redis"], indirect=True)
async def test_after_a_crash_it_is_refused(model, process, node, store, ledger):
    model.script(uses(SLOW_CHARGE))
    doomed, other = await process(store), await node(store, lease=1)
    await leave_while_charging(attempt(doomed, 0), ledger)
    await kill(doomed)
    retry = await attempt(other, 1)
    assert (refusal(retry), ledger.orders) == ((409, "already_attempted"), ["A1"])
    assert retry.headers["x-should-retry"] == "false"


async def test_an_attempt_that_missed_its_clients_leaving_cannot_act(model, node, ledger):
    go = asyncio.Event()
    model.script(Reply(go, call(*CHARGE), end("tool_calls")), uses(CHARGE))
    gateway = await node("memory")
    first = asyncio.create_task(attempt(gateway, 0))
    await model.request(0)
    assert "Done" in (await attempt(gateway, 1)).text
    go.set()
    assert (refusal(await first), ledger.orders) == ((409, "overtaken"), ["A1"])


async def test_a_deliberate_repeat_runs_even_if_it_needs_a_retry(model, node, ledger):
    model.script(calls(CHARGE), says("Done"), DOWN, DOWN, uses(CHARGE))
    gateway = await node("memory")
    assert ["Done" in await ask("chat", gateway.url) for _ in range(2)] == [True, True]
    assert ledger.orders == ["A1"] * 2


async def test_a_lost_answer_is_given_again_only_to_a_named_user(model, node, ledger):
    model.script(uses(CHARGE))
    gateway = await node("memory")
    for user in (None, "ann"):
        await attempt(gateway, 0, user)
    assert refusal(await attempt(gateway, 1)) == (409, "already_attempted")
    assert ("Done" in (await attempt(gateway, 1, "ann")).text, len(ledger.orders)) == (True, 2)
    assert ("Done" in (await attempt(gateway, 1, "bob")).text, len(ledger.orders)) == (True, 3)


@pytest.mark.parametrize("other", ["fails", "is over the quota"])
async def test_it_never_gets_the_results_of_anothers_attempt(model, start, ledger, other):
    model.script(calls(SLOW_CHARGE), DOWN)
    quota = {"concurrent_runs": 2 if other == "fails" else 1}
    gateway = await start(*shop.TOOLS, keys={"app": {"key": "k-app", "quota": quota}}, key="k-app")
    await leave_while_charging(attempt(gateway, 0), ledger)
    assert (await attempt(gateway, 0)).status_code in (429, 500)
    ledger.unblock()
    for _ in range(2):
        assert refusal(await attempt(gateway, 1)) == (409, "already_attempted")
    assert ledger.orders == ["A1"]


async def test_harmless_requests_leave_no_record(model, start, tmp_path):
    model.script(DOWN, uses(LOOK_UP))
    gateway = await start(shop.look_up, store=(store := str(tmp_path / "gateway.db")))
    assert "Done" in await ask("chat", gateway.url)
    assert "attempts" not in await contents(store)
