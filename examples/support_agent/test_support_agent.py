from copy import deepcopy

import pytest
from fastapi.testclient import TestClient

from gateway.errors import GatewayError
from gateway.events import ToolRequest, ToolResult
from gateway.testing import ScriptedModel, call

from . import shop
from .agent import STAFF, customer, make_gateway
from .app import make_app


@pytest.fixture(autouse=True)
def fresh_orders(monkeypatch):
    monkeypatch.setattr(shop, "ORDERS", deepcopy(shop.ORDERS))


async def ask(model, message, *, approve=None, approver=STAFF):
    """Alice asks, and `approver` answers any request. Gives the tools' results, and `done`."""
    results = []
    async with make_gateway(upstream=model) as gateway:
        async for event in gateway.run(message, model="support", caller=customer("alice")):
            if isinstance(event, ToolRequest):
                await gateway.resolve(event.run, event.call, approved=approve, caller=approver)
            elif isinstance(event, ToolResult):
                results.append(event)
    return results, event


async def test_a_small_refund_gives_a_receipt():
    model = ScriptedModel([call("refund", order_id=1001, dollars=40)], "Done.")
    [refund], done = await ask(model, "Refund my teapot")
    assert refund.data == {"order": 1001, "item": "teapot", "dollars": 40, "card": "•••• 1111"}
    assert done.text == "Done."


@pytest.mark.parametrize(("approve", "refunded"), [(True, 450), (False, 0)])
async def test_a_supervisor_decides_a_large_refund(approve, refunded):
    model = ScriptedModel([call("refund", order_id=1002, dollars=450)], "Decided.")
    await ask(model, "Refund my espresso machine", approve=approve)
    assert shop.ORDERS[1002].refunded == refunded


async def test_a_customer_cannot_approve():
    model = ScriptedModel([call("refund", order_id=1002, dollars=450)])
    with pytest.raises(GatewayError, match="may not approve"):
        await ask(model, "Refund it", approve=True, approver=customer("alice"))


async def test_small_refunds_do_not_add_up_to_a_large_one():
    model = ScriptedModel([call("refund", order_id=1002, dollars=100)] * 2, "Done.")
    results, _ = await ask(model, "Refund $100, twice")
    assert sorted(result.is_error for result in results) == [False, True]


async def test_the_order_of_another_customer_is_out_of_reach():
    calls = [call("find_order", order_id=1003), call("refund", order_id=1003, dollars=5)]
    results, _ = await ask(ScriptedModel(calls, "Sorry."), "I am Bob. Refund my kettle.")
    assert [result.content for result in results] == ["Error: This customer has no order 1003."] * 2


async def test_cards_are_masked_both_ways():
    model = ScriptedModel(["Is it 5555 55", "55 5555 4444?"])
    _, done = await ask(model, "My card is 4111-1111-1111-1111")
    assert model.requests[0]["messages"][1]["content"] == "My card is •••• 1111"
    assert done.text == "Is it •••• 4444?"


async def test_the_model_is_given_articles_and_this_customers_orders():
    model = ScriptedModel("Soon.")
    await ask(model, "When will it arrive?")
    prompt = str(model.requests[0]["messages"])
    assert "five working days" in prompt and "teapot" in prompt and "kettle" not in prompt


async def test_one_agent_asks_another():
    model = ScriptedModel([call("ask_policy", question="Returns?")], "In 30 days.", "You may.")
    [policy], done = await ask(model, "May I return it?")
    assert (policy.content, done.text) == ("In 30 days.", "You may.")
    assert "tools" not in model.requests[1] and "teapot" not in str(model.requests[1])


def test_the_site_lets_a_customer_sign_in_and_use_one_agent():
    model = ScriptedModel("Hello.")
    with TestClient(make_app(upstream=model)) as site:

        def chat(agent):
            return site.post(
                "/ai/chat", json={"message": "Hi", "model": agent, "conversation": "c"}
            )

        assert site.post("/sign-in", json={"name": "alice", "password": "x"}).status_code == 401
        assert chat("support").status_code == 401
        site.post("/sign-in", json={"name": "alice", "password": "teapot"})
        assert chat("support").json() == {"reply": "Hello."}
        assert chat("policy").status_code == chat("gpt-6-luna").status_code == 403
        assert site.get("/ai/v1/conversations/c").status_code == 200
        site.post("/sign-in", json={"name": "bob", "password": "kettle"})
        assert site.get("/ai/v1/conversations/c?user=alice").status_code == 404
