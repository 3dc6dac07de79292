import asyncio
import json
import socket
from contextlib import suppress
from urllib.parse import unquote

import pytest
from aiohttp import web

from gateway.callers import Caller
from gateway.errors import ConfigError
from gateway.tools.base import ToolError
from tests.tools.driver import answering, build, context, outcomes, service, toolbox


def declared(url, max_result_chars=1000, **fields):
    tool = {"url": url, "description": "Look up."} | fields
    return toolbox(http={"look": tool}, max_result_chars=max_result_chars)


async def test_arguments_are_only_ever_the_body():
    arguments = {"url": "/other", "headers": {"Authorization": "x"}, "Host": "other", "名": 1}
    async with (
        service({"ok": True}) as (url, requests),
        declared(url + "/orders", headers={"Authorization": "Bearer k"}) as box,
    ):
        assert await box.call("look", **arguments) == '{"ok": true}'
    [request] = requests
    assert (request.method, str(request.url), request.body) == ("POST", url + "/orders", arguments)
    assert request.headers["Authorization"] == "Bearer k"


async def test_get_adds_to_the_declared_query_and_cannot_replace_it():
    async with (
        service({}) as (url, requests),
        declared(url + "/?tenant=7", method="GET") as box,
    ):
        await box.call("look", q="a&tenant=8#", tags=["x", 2], exact=True, near={"a": 1}, no=None)
        with pytest.raises(ToolError, match="cannot be set: tenant"):
            await box.call("look", tenant=8)
    [request] = requests
    assert list(request.query.items()) == [
        ("tenant", "7"),
        ("q", "a&tenant=8#"),
        ("tags", "x"),
        ("tags", "2"),
        ("exact", "true"),
        ("near", '{"a":1}'),
    ]


async def test_service_learns_the_caller_and_a_key_for_the_call():
    user = Caller("张三\r\nX-Admin: 1", parent=Caller("shop"))
    calls = [("r1", "调用\n"), ("r1", "调用\n"), ("r2", "调用\n"), ("r1", "b")]
    async with service({}) as (url, requests), declared(url) as box:
        for run, call in calls:
            await box.call("look", context(caller=user, run=run, call=call))
    headers = requests[0].headers
    assert unquote(headers["X-Gateway-Caller"]) == user.id
    assert (headers["X-Gateway-Caller-Parent"], headers["X-Gateway-Run"]) == ("shop", "r1")
    assert "X-Admin" not in headers
    keys = [request.headers["Idempotency-Key"] for request in requests]
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3


async def test_one_callers_cookie_is_not_sent_for_the_next():
    answer = answering(204, headers={"Set-Cookie": "session=alice"})
    async with service(answer) as (url, requests), declared(url) as box:
        assert await box.call("look") == "The service answered 204 with no content."
        await box.call("look", context(caller="bob"))
    assert "Cookie" not in requests[1].headers


async def test_blanks_in_the_url_are_filled_and_stay_where_they_are():
    parameters = {"properties": {"id": {}, "by": {}, "note": {}}}
    async with (
        service({}) as (url, requests),
        declared(url + "/orders/{id}?by={by}", method="PUT", parameters=parameters) as box,
    ):
        assert box.tools["look"].parameters["required"] == ["id", "by"]
        await box.call("look", id=7, by="a&admin=1", note="x")
        await box.call("look", id="a/b?c#%2e%2e", by="me")
        for climbing in (
            "..",
            ".",
            "",
            "../admin",
            "7/../../admin",
            "..\\admin",
            "..;/admin",
            None,
        ):
            with pytest.raises(ToolError, match="Invalid arguments: id"):
                await box.call("look", id=climbing, by="me")
    assert [(r.method, r.raw_path, r.body) for r in requests] == [
        ("PUT", "/orders/7?by=a%26admin%3D1", {"note": "x"}),
        ("PUT", "/orders/a%2Fb%3Fc%23%252e%252e?by=me", {}),
    ]


@pytest.mark.parametrize(
    ("url", "cause"),
    [("http://{id}.shop.test/", "part of the host"), ("http://shop.test/{typo}", "has {typo}")],
)
def test_a_blank_that_cannot_be_filled_stops_the_start(url, cause):
    with pytest.raises(ConfigError, match=cause):
        build(
            http={"look": {"url": url, "description": "", "parameters": {"properties": {"id": {}}}}}
        )


async def test_only_the_secret_in_a_url_is_hidden(model, start, monkeypatch):
    monkeypatch.setenv("BOT_TOKEN", "token-in-path")
    answer = {"created_at": "2027-01-01", "echo": "key/in+query token-in-path customer_id"}
    async with service(answer) as (url, _):
        url += "/bottoken-in-path?sort_key=created_at&api_key=key%2Fin%2Bquery"
        look = {"url": url, "description": "", "headers": {"X-Partition-Key": "customer_id"}}
        gateway = await start(tool_settings={"http": {"look": look}})
        [result] = await outcomes(model, gateway, ("look", {}))
    assert json.loads(result) == answer | {"echo": "[redacted] [redacted] customer_id"}


async def hang_up(request):
    request.transport.abort()
    return web.Response()


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        (answering(307, headers={"Location": "/elsewhere"}), "redirect, which is not followed"),
        (answering(404, "No such order"), "answered 404: No such order"),
        (hang_up, "outcome is unknown"),
    ],
)
async def test_faults_are_told_without_the_url_or_a_second_request(answer, told):
    async with service(answer) as (url, requests), declared(url + "/?key=secret") as box:
        with pytest.raises(ToolError, match=told) as raised:
            await box.call("look")
    assert len(requests) == 1
    assert "secret" not in str(raised.value)


async def test_service_that_is_down():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        async with declared(f"http://127.0.0.1:{unheard.getsockname()[1]}") as box:
            with pytest.raises(ToolError, match="could not be reached"):
                await box.call("look")


async def test_endless_answer_is_read_only_past_the_result_limit():
    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request)
        with suppress(ConnectionError):
            while True:
                await response.write("😀".encode() * 100)
                await asyncio.sleep(0)
        return response

    async with service(endless) as (url, _), declared(url) as box:
        text = await box.call("look")
    assert text.startswith("😀" * 1001)
    assert len(text) < 100_000
