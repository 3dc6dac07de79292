"""The log line and the metrics."""

import asyncio
import json
import logging

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from gateway import ToolError, tool
from tests.support.model import Reply, calls, chunk, json_reply, says, token
from tests.support.servers import until

KEYS = {"app": {"key": "key-of-the-app"}}


@tool(read_only=True)
async def look(word: str) -> str:
    if word == "missing":
        raise ToolError("no private thing")
    return "a private result"


class Scrape:
    def __init__(self, text):
        self.text = text
        self._samples = [s for f in text_string_to_metric_families(text) for s in f.samples]

    def __call__(self, name, **labels):
        named = (s for s in self._samples if s.name == f"gateway_{name}")
        return sum(s.value for s in named if labels.items() <= s.labels.items())

    @property
    def series(self):
        return {(s.name, *s.labels.items()) for s in self._samples}


async def scrape(gateway):
    """Over a new connection, so that any worker may answer."""
    async with httpx.AsyncClient(headers=gateway.headers, verify=False) as client:
        response = await client.get(f"{gateway.url}/metrics")
    assert response.status_code == 200
    return Scrape(response.text)


async def eventually(gateway, name, value):
    while (found := await scrape(gateway))(name) != value:
        await asyncio.sleep(0.05)
    return found


async def test_a_run_is_counted_and_logged_without_content(model, start, caplog):
    caplog.set_level(logging.INFO, "gateway")
    model.script(
        calls(("look", {"word": "private"}), ("look", {"word": "missing"}), ("private_name", {})),
        says("a private answer"),
        json_reply({"error": {"message": "a private echo", "code": "a private code"}}, 400),
    )
    gateway, beside = await start(look, keys=KEYS, key="key-of-the-app"), await start()
    minted = (await gateway.http.post("/v1/tokens", json={"user": "ann\n"})).json()["token"]
    as_user = {"authorization": f"Bearer {minted}"}
    run = (await gateway.run("a private question", headers=as_user))[0]["run"]
    assert (await gateway.http.post("/chat", json={"message": "private"})).status_code == 400

    while len(lines := [r.getMessage() for r in caplog.records if r.name == "gateway"]) < 2:
        await asyncio.sleep(0.02)
    good, bad = map(json.loads, lines)
    assert good.pop("first_token_ms") <= good.pop("duration_ms") and good.pop("time") > 1e9
    assert good == {
        "event": "run",
        "run": run,
        "door": "runs",
        "caller": "app",
        "user": "ann\n",
        "model": "mock",
        "upstream": "main",
        "reason": "stop",
        "model_calls": 2,
        "input_tokens": 20,
        "output_tokens": 10,
        "tools": {"look": 2, "other": 1},
        "tool_errors": 2,
    }
    assert (bad["reason"], bad["status"], bad["error"]) == ("error", 400, "upstream_error")

    found = await scrape(gateway)
    for secret in ("private", "key-of-the-app", minted, "\n"):
        assert secret not in "".join(lines)
    assert "private" not in found.text and "ann" not in found.text
    assert found("runs_total", door="runs", reason="stop") == 1
    assert found("runs_total", door="simple", reason="error") == 1
    assert found("run_duration_seconds_bucket", le="+Inf") == 2
    assert [found("model_calls_total", model="mock", status=s) for s in ("ok", "400")] == [2, 1]
    assert [found("tokens_total", type=kind) for kind in ("input", "output")] == [20, 10]
    assert found("time_to_first_token_seconds_count", upstream="main") == 2
    assert [found("tool_calls_total", tool="look", outcome=o) for o in ("ok", "error")] == [1, 1]
    assert found("tool_duration_seconds_count") == 2
    assert (await scrape(beside))("runs_total") == 0

    assert (await gateway.http.get("/metrics", headers=as_user)).status_code == 403
    assert (await gateway.http.get("/metrics", headers={"authorization": ""})).status_code == 401


async def test_clients_and_models_cannot_add_series(model, start):
    gateway = await start(look, upstreams={"big": {"base_url": model.url, "models": ["big-*"]}})
    absurd = chunk(choices=[], usage={"prompt_tokens": -5, "completion_tokens": 10**30})
    seen = []
    for n in range(3):
        for name in (f"big-{n}", f"small-{n}"):
            model.script(calls((f"tool_{n}", {})), Reply(token("a"), chunk(finish="stop"), absurd))
            await gateway.run(model=name)
        seen.append(await scrape(gateway))
    assert seen[0].series == seen[-1].series
    assert [seen[-1]("tokens_total", model=name) for name in ("big-*", "other")] == [45, 45]


async def test_gauges_follow_what_is_open(model, start):
    model.script(Reply(token("a"), asyncio.Event()))
    gateway, gauges = await start(), ("open_runs", "open_streams", "open_websockets")
    async with gateway.socket(), gateway.stream(message="hi") as events:
        run = (await until(events, "token"))[0]["run"]
        assert list(map(await scrape(gateway), gauges)) == [1, 1, 1]
        await gateway.http.post(f"/v1/runs/{run}/cancel")
        await until(events, "done")
    found = await eventually(gateway, "open_websockets", 0)
    assert list(map(found, gauges)) == [0, 0, 0]
    assert found("model_calls_total", status="cancelled") == 1


async def test_workers_are_added_up_also_after_one_dies(
    redis_server, model, launch, cleanup, tmp_path
):
    with (tmp_path / "log").open("wb") as log:
        gateway = await launch("--workers", 2, "--store", redis_server.url, stderr=log)
    await eventually(gateway, "open_runs", 0)
    processes = psutil.Process(gateway.process.pid).children()
    workers = [p for p in processes if "spawn_main" in " ".join(p.cmdline())]
    assert len(workers) == 2

    async def client_of(worker):
        """It keeps its one connection, which `worker` took."""
        while True:
            client = httpx.AsyncClient(base_url=gateway.url, timeout=30, verify=False)
            response = await client.get("/metrics")
            mine = response.extensions["network_stream"].get_extra_info("client_addr")
            if any(tuple(c.raddr) == mine for c in worker.net_connections()):
                cleanup.push_async_callback(client.aclose)
                return client
            await client.aclose()

    clients = [await client_of(worker) for worker in workers]
    totals = []
    for client in clients * 3:
        assert (await client.post("/chat", json={"message": "hi"})).status_code == 200
        totals += [Scrape((await c.get("/metrics")).text)("runs_total") for c in clients]
    assert totals == sorted(totals) and totals[-1] == 6

    model.script(Reply(token("a"), asyncio.Event()))
    async with clients[0].stream("POST", "/v1/runs", json={"message": "hi"}):
        await eventually(gateway, "open_streams", 1)
        workers[0].kill()
        while (found := Scrape((await clients[1].get("/metrics")).text))("open_streams"):
            await asyncio.sleep(0.05)
    assert (found("runs_total", reason="stop"), found("tokens_total")) == (6, 90)
    while (tmp_path / "log").read_text().count('"reason":"stop"') < 3:  # the survivor's, at least
        await asyncio.sleep(0.05)
