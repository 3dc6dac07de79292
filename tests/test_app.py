"""A `Gateway` can be started again, and in the workers that a server forks."""

import asyncio
import sys

import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from gateway import Gateway
from tests.support.model import says
from tests.support.servers import ROOT, Running, until
from tests.support.steps import ended, resolve, uses


@pytest.mark.parametrize("store", ["memory", "file"])
@pytest.mark.parametrize("mounted", [False, True], ids=["alone", "mounted"])
async def test_it_starts_again_and_keeps_its_data(store, mounted, model, tmp_path):
    model.script(says("Hello"))
    store = store if store == "memory" else str(tmp_path / store)
    app = gateway = Gateway(upstreams={"main": {"base_url": model.url}}, store=store)
    if mounted:
        (app := FastAPI()).mount("/", gateway)

    def use():
        body = {"message": "hi", "conversation": "c"}
        for _ in range(2):
            with TestClient(app) as client:
                assert client.post("/chat", json=body).json() == {"reply": "Hello"}
        client = TestClient(app)  # with no `with`, each request has an event loop of its own
        assert client.post("/chat", json=body).json() == {"reply": "Hello"}
        return client.get("/v1/conversations/c").json()["messages"]

    assert len(await asyncio.to_thread(use)) == 6


PRELOADED = """
import os, socket, sys, uvicorn
from gateway import Gateway
from tests.support.shop import TOOLS

app = Gateway(TOOLS, store=sys.argv[1], upstreams={"main": {"base_url": sys.argv[2]}})
listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(listener.getsockname()[1] for listener in listeners), flush=True)
workers = []
for listener in listeners:
    if not (pid := os.fork()):
        uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
        os._exit(0)
    workers.append(pid)
sys.stdin.read()
for pid in workers:
    os.kill(pid, 9)
"""


async def test_forked_workers_are_nodes_of_their_own(redis_server, model, cleanup, tmp_path):
    model.script(uses(("refund", {"order": "R1"}), ("refund", {"order": "R2"})))
    command = (sys.executable, "-c", PRELOADED, redis_server.url, model.url)
    environment = {"LEDGER": str(tmp_path / "ledger"), "PYTHONPATH": str(ROOT)}
    parent = await asyncio.create_subprocess_exec(*command, env=environment, stdin=-1, stdout=-1)
    cleanup.push_async_callback(parent.communicate, b"\n")
    first, second = (
        Running(f"http://127.0.0.1:{int(port)}")
        for port in (await parent.stdout.readline()).split()
    )
    async with first.http, second.http, first.stream(message="hi") as events:
        run = (await until(events, "tool_request"))[0]["run"]
        assert (await resolve(second, run, "call_0")).status_code == 200
        assert (await resolve(first, run, "call_1")).status_code == 200
        assert (await ended(second, run))["reason"] == "stop"
    assert sorted((tmp_path / "ledger").read_text().split()) == ["R1", "R2"]
    assert len(await redis_server.command("HKEYS", "gateway:leases")) == 2
