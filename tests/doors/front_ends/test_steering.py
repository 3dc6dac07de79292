"""A message that steered a page's run is in the history that the page sends next."""

import asyncio

import pytest

from tests.support.dialects import history
from tests.support.model import Reply, call, end, says
from tests.support.steps import pausing


@pytest.mark.parametrize("has_call", [False, True])
@pytest.mark.parametrize("trusted", [False, True])
async def test_it_comes_back_once_and_in_its_place(trusted, has_call, model, start, user):
    async def look() -> str:
        return "seen"

    first = pausing()
    with_call = Reply(*first.steps[:-1], call("look", {}), end())
    model.script(with_call if has_call else first, says("Noted"), says("Bye"))
    gateway = await start(look, keys={"app": {"key": "key-of-app"}}, key="key-of-app")
    minted = await gateway.http.post("/v1/tokens", json={"user": "u", "trusted": trusted})
    await user.open(gateway, minted.json()["token"])
    saying = asyncio.create_task(user.say("hi"))
    await model.request(0)
    run = (await gateway.http.get("/v1/runs")).json()["data"][0]["id"]
    await gateway.http.post(f"/v1/runs/{run}/steer", json={"message": "Briefly"})
    first.go.set()
    assert "error" not in await saying
    await user.say("Thanks")

    used = [("call", "look", {}), ("result", "look", "seen")] * has_call
    rest = [("user", "Briefly"), ("assistant", "Noted"), ("user", "Thanks")]
    assert history(model.requests[2]) == [
        ("user", "hi"),
        ("assistant", "Hello world"),
        *used,
        *rest,
    ]
