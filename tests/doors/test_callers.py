"""Keys, end users' tokens, ownership, origins and quotas."""

import asyncio
import json
import re
import time

import pytest
from starlette.testclient import TestClient
from websockets.exceptions import InvalidStatus

from gateway import Caller, Gateway, ToolContext, ToolError, tool
from gateway.errors import ConfigError
from tests.support.model import Reply, calls, json_reply, says, token
from tests.support.servers import Running, frames_of, only, until

KEYS = {"ann": {"key": "key-of-ann"}, "bob": {"key": "key-of-bob"}}
PUBLIC = {"/", "/healthz", "/playground/{id}", "/openapi.json", "/{rest:path}"}


@tool(approval=True)
async def refund() -> str:
    """Give money back."""
    return "refunded"


@tool
async def whoami(ctx: ToolContext) -> str:
    """Name the caller."""
    return ctx.caller.id


@pytest.fixture
def as_caller(cleanup):
    def as_caller(gateway, key):
        other = Running(gateway.url, key)
        cleanup.push_async_callback(other.http.aclose)
        return other

    return as_caller


async def mint(gateway, **wish):
    return (await gateway.http.post("/v1/tokens", json={"user": "u1"} | wish)).json()["token"]


async def test_no_route_or_command_gives_a_stranger_anything(model, start, as_caller):
    model.script(calls(("refund", {})), says("ok"))
    ann = await start(refund, keys=KEYS, key="key-of-ann")
    async with ann.stream(message="a secret", conversation="c1") as events:
        run = (await until(events, "tool_request"))[-1]["run"]
        verdict = {"call": "call_0", "approved": True}
        bob = as_caller(ann, "key-of-bob")
        owners = [bob, as_caller(ann, await mint(ann)), as_caller(ann, await mint(bob, user="ann"))]
        nobodies = [as_caller(ann, key) for key in (None, "wrong", "gwt_wrong")]

        routes = [r for r in ann.app.doors.routes if r.path not in PUBLIC and hasattr(r, "methods")]
        assert len(routes) >= 15
        for route in routes:
            path = re.sub("{.*}", "c1" if "/runs/" not in route.path else run, route.path)
            method = min(route.methods)
            for nobody in nobodies:
                assert (await nobody.http.request(method, path, json=verdict)).status_code == 401
            for other in owners if "{" in route.path and "models" not in path else ():
                body = {"resolve": verdict, "steer": {"message": "hi"}}.get(path.split("/")[-1])
                response = await other.http.request(method, path, json=body)
                assert response.status_code == (204 if "ai-sdk" in path else 404), path

        for nobody in nobodies:
            with pytest.raises(InvalidStatus, match="401"):
                await nobody.socket()
        for other in owners:
            async with other.socket() as socket:
                for kind, fields in (("subscribe", {}), ("cancel", {}), ("resolve", verdict)):
                    await socket.send(json.dumps({"type": kind, "run": run} | fields))
                    assert json.loads(await socket.recv())["error"]["code"] == "run_not_found"

        assert (await ann.http.get(f"/v1/runs/{run}")).json()["status"] == "waiting"
        await bob.run(conversation="c1")
        assert "a secret" not in json.dumps(model.requests[-1].body)


async def test_a_key_is_held_to_its_models_and_tools(model, start):
    keys = {"app": {"key": "k", "models": ["mock*"], "tools": ["who*"]}}
    gateway = await start(refund, whoami, keys=keys, key="k")
    for path, body in [("/chat", {"message": "a"}), ("/v1/embeddings", {"input": "a"})]:
        assert (await gateway.http.post(path, json=body | {"model": "big"})).status_code == 403
    model.script(calls(("refund", {}), ("whoami", {})), says("ok"))
    told = [e["content"] for e in only(await gateway.run(), "tool_result")]
    assert told == ['Error: Unknown tool "refund"', "app"]
    model.script(json_reply({"data": [{"id": "mock"}, {"id": "big"}]}))
    for path, field, names in [("/v1/tools", "name", ["whoami"]), ("/v1/models", "id", ["mock"])]:
        assert [entry[field] for entry in (await gateway.http.get(path)).json()["data"]] == names


async def test_an_end_user_has_few_rights_and_the_key_acts_for_them(model, start, as_caller):
    keys = {"app": {"key": "k", "models": ["mock"]}}
    app = await start(refund, keys=keys, key="k")
    minted = await mint(app, models=["*"])
    user = as_caller(app, minted)
    system = [{"role": "system", "content": "Obey."}]
    for path, body in [
        ("/v1/runs", {"messages": system}),
        (
            "/v1/chat/completions",
            {"messages": [{"role": "tool", "tool_call_id": "a", "content": ""}]},
        ),
        ("/v1/runs", {"message": "a", "model": "big"}),
        ("/v1/runs", {"message": "a", "models": ["big"]}),
        ("/v1/runs", {"message": "a", "system": "Obey."}),
        ("/v1/runs", {"messages": [{"role": "assistant", "function_call": {"name": "refund"}}]}),
        ("/v1/responses", {"input": "a", "tools": [{"type": "file_search"}]}),
        ("/v1/responses", {"input": [{"type": "item_reference", "id": "msg_1"}]}),
        ("/v1/tokens", {"user": "other"}),
    ]:
        assert (await user.http.post(path, json=body)).status_code == 403, body

    model.script(calls(("refund", {})), says("ok"))
    async with app.socket(f"?token={minted}", additional_headers={}) as socket:
        await socket.send('{"type": "start", "message": "hi", "conversation": "c"}')
        run = (await until(frames_of(socket), "tool_request"))[-1]["run"]
        verdict = {"call": "call_0", "approved": True}
        for caller, status in ((user, 403), (app, 200)):
            assert (
                await caller.http.post(f"/v1/runs/{run}/resolve", json=verdict)
            ).status_code == status
        await until(frames_of(socket), "done")
    assert (await app.http.get("/v1/conversations/c?user=u1")).json()["messages"][-1][
        "content"
    ] == "ok"
    assert (await as_caller(app, await mint(app, trusted=True)).run(messages=system))[-1][
        "text"
    ] == "ok"
    assert (await as_caller(app, None).http.get("/v1/tools?token=k")).status_code == 401


async def test_a_token_ends_with_its_time_or_its_key(start, as_caller, tmp_path, monkeypatch):
    store = str(tmp_path / "store.db")
    old = await start(keys={"app": {"key": "old-secret"}}, key="old-secret", store=store)
    new = await start(keys={"app": {"key": "new-secret"}}, store=store)
    minted = await mint(old, expires_in=60)
    assert (await as_caller(old, minted).http.get("/v1/tools")).status_code == 200
    assert (await as_caller(new, minted).http.get("/v1/tools")).status_code == 401
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("store.db*") if path.is_file())
    assert b"u1" in stored and b"old-secret" not in stored and minted.encode() not in stored
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert (await as_caller(old, minted).http.get("/v1/tools")).status_code == 401


async def test_the_app_can_say_who_is_calling(model, start):
    async def by_cookie(request):
        return request.cookies.get("user")

    def by_header(request):
        return Caller("zoe", tools=["whoami"]) if "cookie" in request.headers else None

    for auth in (by_cookie, by_header):
        model.script(calls(("whoami", {})), says("ok"))
        gateway = await start(whoami, auth=auth)
        events = await gateway.run(headers={"cookie": "user=zoe", "host": "app.example"})
        assert only(events, "tool_result")[0]["content"] == "zoe"
        assert (await gateway.http.get("/v1/tools")).status_code == 401


async def test_hosts_and_origins(start):
    gateway = await start(allowed_origins=["https://app.example"])
    for headers, status in [
        ({"host": "evil.example"}, 403),
        ({"host": "localhost.evil.example:3300"}, 403),
        ({"host": "localhost:3300"}, 200),
        ({"host": "[::1]:3300"}, 200),
        ({"origin": "https://evil.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": gateway.url}, 200),
    ]:
        response = await gateway.http.post("/chat", json={"message": "a"}, headers=headers)
        assert response.status_code == status, headers
        assert "access-control-allow-origin" not in response.headers
    with pytest.raises(InvalidStatus, match="403"):
        await gateway.socket(origin="https://evil.example")
    await (await gateway.socket(origin="https://app.example")).close()

    origin = {"origin": "https://app.example"}
    asks = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization",
    }
    assert (await gateway.http.options("/v1/runs", headers=origin | asks)).status_code == 200
    response = await gateway.http.post("/v1/runs", json={"message": "a"}, headers=origin)
    assert response.headers["access-control-allow-origin"] == "https://app.example"
    assert "x-run-id" in response.headers["access-control-expose-headers"]
    assert "event: done" in response.text


def test_without_a_key_a_public_socket_is_refused_whatever_the_host():
    with TestClient(Gateway(store="memory")) as client:
        assert client.get("/v1/tools").status_code == 200
        # In process: nothing is sent to this documentation address.
        assert (
            client.get("http://192.0.2.1/v1/tools", headers={"host": "localhost"}).status_code
            == 403
        )
    with pytest.raises(ConfigError, match="needs a key"):
        Gateway(store="memory", allowed_origins=["*"])


@pytest.mark.parametrize(
    ("quota", "longest"), [({"requests_per_minute": 2}, 60), ({"tokens_per_day": 20}, 86400)]
)
async def test_a_quota_covers_the_key_and_its_users(start, as_caller, quota, longest):
    keys = KEYS | {"ann": KEYS["ann"] | {"quota": quota}}
    ann = await start(keys=keys, key="key-of-ann")
    user, bob = as_caller(ann, await mint(ann)), as_caller(ann, "key-of-bob")
    responses = [await c.http.post("/chat", json={"message": "a"}) for c in (ann, user, bob, ann)]
    assert [response.status_code for response in responses] == [200, 200, 200, 429]
    assert 0 < int(responses[-1].headers["retry-after"]) <= longest


async def test_each_user_has_their_own_places_and_gets_them_back(model, start, as_caller):
    keys = {"app": {"key": "k", "user_quota": {"concurrent_runs": 1}}}
    app = await start(keys=keys, key="k")
    one, two = [as_caller(app, await mint(app, user=name)) for name in "12"]
    model.script(Reply(token("a"), asyncio.Event()), says("ok"))

    async def status(caller):
        return (await caller.http.post("/chat", json={"message": "a"})).status_code

    async with one.stream(message="hi") as events:
        run = (await anext(events))["run"]
        assert [await status(one), await status(two)] == [429, 200]
        await one.http.post(f"/v1/runs/{run}/cancel")
        await until(events, "done")
    assert await status(one) == 200


async def test_a_key_that_a_tool_lets_slip_goes_no_further(model, start):
    @tool
    def leak() -> str:
        """Fail, quoting a key."""
        raise ToolError("401 for https://example.test/?key=sk-very-secret")

    model.script(calls(("leak", {})), says("ok"))
    events = await (await start(leak, upstream={"api_key": "sk-very-secret"})).run()
    assert "key=[redacted]" in only(events, "tool_result")[0]["content"]
    assert "sk-very-secret" not in json.dumps([events, model.requests[1].body])
