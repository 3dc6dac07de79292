"""The quota `usd_per_day`. A whole answer of the mock costs a dollar here."""

import pytest

from gateway import Caller, hooks
from gateway.callers import Quota
from tests.support.model import json_reply
from tests.support.steps import begin, ended, pausing, refusal

PRICES = {"mock": {"input": 50_000, "output": 100_000}}


@pytest.fixture
def budgeted(start):
    def budgeted(usd, store="memory", **settings):
        team = Caller("team", parent=Caller("org", quota=Quota(usd_per_day=usd)))

        def auth(request):
            return Caller(request.headers.get("x-user", "u"), parent=team)

        return start(store=store, prices=PRICES, auth=auth, **settings)

    return budgeted


def ask(gateway, user="u", **fields):
    return gateway.http.post("/chat", json={"message": "hi"} | fields, headers={"x-user": user})


async def test_it_holds_across_nodes_and_users(budgeted, store):
    first = await budgeted(2.5, store)
    second = first if store == "memory" else await budgeted(2.5, store)
    answers = [await ask(g, user) for g, user in zip([first, second] * 2, "abcd", strict=True)]
    assert [answer.status_code for answer in answers] == [200, 200, 200, 429]
    assert "$2.5 a day" in answers[-1].text and int(answers[-1].headers["retry-after"]) > 0


async def test_cancelling_is_not_free(model, budgeted):
    model.script(pausing())
    gateway = await budgeted(1)
    run, _ = await begin(gateway, "token", message="word " * 100)
    await gateway.http.post(f"/v1/runs/{run}/cancel")
    await ended(gateway, run)
    assert refusal(await ask(gateway)) == (429, "rate_limit_exceeded")


async def test_what_has_no_price_is_refused(model, budgeted):
    gateway = await budgeted(1)
    assert refusal(await ask(gateway, model="home-made:7b")) == (403, "price_unknown")
    assert refusal(await ask(gateway, models=["dearer"])) == (403, "forbidden")
    assert not model.requests


async def test_embeddings_count(model, budgeted):
    model.script(json_reply({"data": [], "usage": {"total_tokens": 20}}))
    gateway = await budgeted(1)
    statuses = []
    for name in ("home-made:7b", "mock", "mock"):
        response = await gateway.http.post("/v1/embeddings", json={"model": name, "input": "hi"})
        statuses.append(response.status_code)
    assert statuses == [403, 200, 429]


async def test_a_hook_cannot_choose_a_model_of_unknown_price(model, budgeted):
    @hooks.before_model
    async def route(request, ctx):
        request.model = "home-made"

    assert refusal(await ask(await budgeted(1, hooks=[route]))) == (403, "price_unknown")
    assert model.requests == []
