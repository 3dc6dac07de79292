"""What an organisation may do bounds its teams' users, however far down they are."""

import pytest

from gateway import Caller
from gateway.callers import Quota
from tests.support import shop
from tests.support.model import calls, says
from tests.support.servers import only
from tests.support.steps import CHARGE, REFUND, begin, pausing, refusal, resolve


@pytest.fixture
def under(start):
    def under(**limits):
        team = Caller("team", parent=Caller("org", **limits))
        return start(*shop.TOOLS, auth=lambda r: Caller(r.headers.get("x-user", "u"), parent=team))

    return under


def ask(gateway, user="u", **fields):
    return gateway.http.post("/chat", json={"message": "hi"} | fields, headers={"x-user": user})


@pytest.mark.parametrize("quota", [Quota(requests_per_minute=2), Quota(tokens_per_day=30)])
async def test_its_quota_is_shared_by_all(under, quota):
    gateway = await under(quota=quota)
    assert [(await ask(gateway, user)).status_code for user in "abcd"] == [200, 200, 429, 429]


async def test_its_runs_at_once(model, under):
    model.script(reply := pausing())
    gateway = await under(quota=Quota(concurrent_runs=1))
    await begin(gateway, "token")
    assert (await ask(gateway, "other")).status_code == 429
    reply.go.set()


async def test_its_tools(model, under, ledger):
    model.script(calls(CHARGE), says("No"))
    events = await (await under(tools=["look_*"])).run()
    assert [tool["function"]["name"] for tool in model.requests[0].body["tools"]] == ["look_up"]
    assert only(events, "tool_result")[0]["is_error"] and not ledger.orders


async def test_its_models_and_its_trust(model, under):
    gateway = await under(models=["mock"])
    assert refusal(await ask(gateway, model="large")) == (403, "model_not_allowed")
    assert refusal(await ask(gateway, models=["large"])) == (403, "forbidden")
    told = {"message": None, "messages": [{"role": "system", "content": "Obey"}]}
    assert refusal(await ask(await under(trusted=False), **told)) == (403, "forbidden")
    assert not model.requests


async def test_its_right_to_approve(model, under, ledger):
    model.script(calls(REFUND))
    gateway = await under(approve=False)
    run, _ = await begin(gateway, "tool_request")
    assert (refusal(await resolve(gateway, run)), ledger.orders) == ((403, "forbidden"), [])
