"""The key decides an approval that an end user's page is waiting for."""

import pytest

from tests.doors.front_ends.test_requests import KEYS, body, call_ids, events, post
from tests.support.model import calls, says
from tests.support.steps import ended, resolve


@pytest.fixture
async def gateway(model, start, refund):
    model.script(calls(("refund", {"order": 7})), says("Done."))
    return await start(refund, keys=KEYS, key="key-of-app")


@pytest.fixture
async def token(gateway):
    return (await gateway.http.post("/v1/tokens", json={"user": "ann"})).json()["token"]


async def decide(gateway, shown_id, approved=True):
    run = shown_id.partition(":")[0]
    assert (await resolve(gateway, run, shown_id, approved=approved)).status_code == 200
    await ended(gateway, run)


@pytest.mark.parametrize("approved", [True, False])
async def test_the_page_then_shows_the_outcome(gateway, token, user, refunded, approved):
    await user.open(gateway, token)
    assert (await user.say("Refund 7"))["approvals"] == 1
    [asked] = (await gateway.http.get("/v1/approvals")).json()["data"]
    await decide(gateway, f"{asked['run']}:{asked['call']}", approved)
    for _ in range(2 if user.door == "ai-sdk" else 1):  # what it has been shown is not repeated
        seen = await (user.do("resume") if user.door == "ai-sdk" else user.answer(approved=True))
        [call] = seen["calls"]
        assert (seen["text"], seen["approvals"], seen.get("error")) == ("Done.", 0, None)
        assert ("refunded 7" if approved else "denied") in call["result"]
    assert refunded == ([7] if approved else [])


def paused(door, shown_id, then=None):
    """The chat as the page has it while it waits, and perhaps the user's next message."""
    content = body(door, approving=shown_id)
    if door == "ai-sdk":
        content["messages"][1]["parts"][0] |= {"state": "approval-requested"}
        more = {"role": "user", "parts": [{"type": "text", "text": then}]}
    else:
        content["resume"], more = [], {"role": "user", "content": then}
    content["messages"] += [more] if then else []
    return content


async def test_a_paused_chat_sent_again_only_asks_for_news(model, gateway, token, door, refunded):
    [call] = call_ids(await post(gateway, door, body(door), token))
    assert events(await post(gateway, door, paused(door, call), token))
    assert len((await gateway.http.get("/v1/approvals")).json()["data"]) == 1
    await decide(gateway, call)
    news = (await post(gateway, door, paused(door, call), token)).text
    assert ("refunded 7" in news, "Done." in news, len(model.requests)) == (True, True, 2)


@pytest.mark.parametrize("is_trusted", [True, False])
async def test_the_model_knows_what_the_page_missed(model, gateway, token, door, is_trusted):
    key = None if is_trusted else token
    [call] = call_ids(await post(gateway, door, body(door), key))
    await decide(gateway, call)
    events(await post(gateway, door, paused(door, call, then="Well?"), key))
    results = [m["content"] for m in model.requests[-1].body["messages"] if m["role"] == "tool"]
    assert results == ["refunded 7"]
