"""What these tests do again and again."""

import asyncio

import pytest

from tests.support.model import Reply, calls, end, says, token
from tests.support.servers import until

durable = pytest.mark.parametrize("store", ["sqlite", "redis", "postgres"], indirect=True)

CHARGE = ("charge", {"order": "A1"})
SLOW_CHARGE = ("charge", {"order": "A1", "slow": True})
REFUND = ("refund", {"order": "R1"})
LOOK_UP = ("look_up", {"order": "L1"})


def pausing(before="Hello", after=" world"):
    """A reply that stops halfway until its `go` is set."""
    go = asyncio.Event()
    reply = Reply(token(before), go, token(after), end())
    reply.go = go
    return reply


def uses(*wanted):
    """Makes these calls when the user has spoken last, and otherwise says "Done"."""
    return lambda request: (
        calls(*wanted) if request.body["messages"][-1]["role"] == "user" else says("Done")
    )


async def begin(gateway, kind, **fields):
    """Starts a run and leaves after its first event of this type. Gives its id and the events."""
    async with gateway.stream(**{"message": "hi"} | fields) as events:
        seen = await until(events, kind)
    return seen[0]["run"], seen


async def rest(events):
    return [event async for event in events]


async def eventually(check):
    """For what no event announces."""
    async with asyncio.timeout(30):
        while not (outcome := await check()):
            await asyncio.sleep(0.03)
    return outcome


async def state(gateway, run):
    return (await gateway.http.get(f"/v1/runs/{run}")).json()


async def ended(gateway, run):
    """The run's `done`, found without subscribing."""

    async def done():
        return (await state(gateway, run)).get("done")

    return await eventually(done)


async def answers_with(status, request):
    async def matches():
        return (await request()).status_code == status

    await eventually(matches)


async def resolve(gateway, run, call="call_0", **answer):
    body = {"call": call} | (answer or {"approved": True})
    return await gateway.http.post(f"/v1/runs/{run}/resolve", json=body)


async def kill(gateway):
    gateway.process.kill()
    await gateway.process.wait()


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def seqs(events):
    return [event["seq"] for event in events]


def kinds(events):
    return [event["type"] for event in events]


def outline(messages):
    """A history as (role, text or the ids of calls) pairs."""
    return [
        (m["role"], [call["id"] for call in m.get("tool_calls", ())] or m["content"])
        for m in messages
    ]
