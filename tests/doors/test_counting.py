"""`POST /v1/messages/count_tokens`, through Anthropic's SDK."""

import anthropic
import pytest

from gateway import hooks, tool
from tests.support.model import json_reply

ASK = {"model": "mock", "messages": [{"role": "user", "content": "word " * 400}]}


@tool(read_only=True)
def find_order(order: int) -> str:
    """Look up one order by the number on its receipt, and say where it is now."""
    return "shipped"


def counter(gateway):
    client = anthropic.AsyncAnthropic(
        base_url=gateway.url,
        api_key=gateway.key or "k",
        max_retries=0,
        http_client=gateway.sdk_http,
    )

    async def count(**fields):
        return (await client.messages.count_tokens(**ASK | fields)).input_tokens

    return count


@pytest.mark.parametrize(
    ("dialect", "path", "sent"),
    [
        ("anthropic", "/v1/messages/count_tokens", {"model", "messages", "system", "tools"}),
        ("responses", "/v1/responses/input_tokens", {"model", "input", "tools"}),
    ],
)
async def test_an_upstream_counts_what_a_run_would_send(model, start, dialect, path, sent):
    model.script(json_reply({"input_tokens": 1234}))
    gateway = await start(find_order, upstream={"dialect": dialect}, system="Be brief.")
    assert await counter(gateway)() == 1234
    [asked] = model.requests
    assert asked.path == path and asked.body.keys() - {"instructions"} == sent
    assert "Be brief." in str(asked.body) and asked.body["tools"][0]["name"] == "find_order"


async def test_without_the_upstreams_count_there_is_an_estimate(model, start):
    count = counter(await start(find_order))
    bare = await count(extra_body={"server_tools": []})
    assert 400 <= bare <= 600 and await count() > bare + 20
    assert await count(messages=[{"role": "user", "content": "北京" * 500}]) >= 600
    assert not model.requests

    count = counter(await start(upstream={"dialect": "anthropic"}))
    for answer in (json_reply({"error": "no such route"}, 404), json_reply({})):
        model.script(answer)
        assert await count() == bare
    model.script(json_reply({"error": {"message": "Slow down"}}, 429))
    with pytest.raises(anthropic.RateLimitError, match="Slow down"):
        await count()


async def test_rights_hold_and_no_hook_is_passed_by(model, start):
    @hooks.before_model
    def mask(request, ctx):
        request.messages.clear()

    keys = {"app": {"key": "k", "models": ["mock"], "tools": []}}
    settings = {"upstream": {"dialect": "anthropic"}, "hooks": [mask], "keys": keys, "key": "k"}
    count = counter(await start(find_order, **settings))
    assert await count() == await count(extra_body={"server_tools": []})
    with pytest.raises(anthropic.PermissionDeniedError):
        await count(model="other")
    with pytest.raises(anthropic.BadRequestError, match="messages"):
        await count(messages=[])
    assert not model.requests
