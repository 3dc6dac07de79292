import asyncio
import json
import socket
import sys

import pytest

from gateway import tool
from gateway.cli.doctor import doctor
from tests.support.model import calls, json_reply, says
from tests.support.servers import ROOT, spawn, until

LISTING = json_reply({"data": [{"id": "mock"}, {"id": "mock-large"}]})


def serving_only(name, context=None):
    def reply(request):
        if request.path == "/api/ps" and context:
            return json_reply({"models": [{"name": f"{name}:latest", "context_length": context}]})
        if request.body and request.body["model"] == name:
            return calls((request.body["tools"][0]["function"]["name"], {}))
        is_listing = request.path == "/v1/models"
        return LISTING if is_listing else json_reply({"error": "no such model"}, 404)

    return reply


@pytest.fixture
def examine(model, capsys):
    async def examine(upstream=None, **options):
        upstreams = {"main": {"base_url": model.url} | (upstream or {})}
        options = {"port": 0, "store": "memory", "model": "mock", "upstreams": upstreams} | options
        status = await asyncio.to_thread(doctor, options)
        lines = capsys.readouterr().out.splitlines()
        faults = [line for line in lines if line.startswith("FAULT")]
        assert status == bool(faults)
        return "\n".join(lines), faults

    return examine


async def test_the_command_names_a_misspelt_setting(tmp_path):
    (tmp_path / "gateway.toml").write_text("max_round = 3")
    process = await spawn("doctor", cwd=tmp_path, stdout=-1)
    assert b"did you mean `max_rounds`" in (await process.communicate())[0]
    assert process.returncode == 1


async def test_a_running_gateway_is_left_alone(model, start, examine, tmp_path):
    @tool(approval=True)
    async def refund() -> str:
        return "refunded"

    model.script(calls(("refund", {})), LISTING, says("Done."))
    store = str(tmp_path / "runs.db")
    gateway = await start(refund, store=store)
    async with gateway.stream(message="hi") as events:
        run = (await until(events, "tool_request"))[0]["run"]
        report, faults = await examine(store=store, port=int(gateway.url.rpartition(":")[2]))
        assert not faults and "already running" in report and "'mock' on 'main'" in report
        await gateway.http.post(
            f"/v1/runs/{run}/resolve", json={"call": "call_0", "approved": True}
        )
        assert (await until(events, "done"))[-1]["text"] == "Done."


async def test_every_fault_is_told_at_once_and_no_key(model, examine, tmp_path, monkeypatch):
    model.script(json_reply({"error": {"message": "sk-very-secret is \x1b[2J wrong"}}, 401))
    (tmp_path / "runs.db").write_text("not a database, whatever its name says")
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "zipkin")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        report, faults = await examine(
            {"api_key": "sk-very-secret"},
            port=taken.getsockname()[1],
            store=str(tmp_path / "runs.db"),
            allowed_origins=["*"],
            mcp={
                "good": {
                    "command": sys.executable,
                    "args": [str(ROOT / "tests/tools/mcp_server.py"), "stdio", "modern"],
                },
                "gone": {"command": str(tmp_path / "nothing")},
            },
        )
    advice = ["needs a key", "--port", "LLM_API_KEY", "mcp.gone", "runs.db", "OTEL_TRACES_EXPORTER"]
    assert len(faults) == len(advice) and all(map(str.__contains__, faults, advice)), faults
    assert "mcp.good" in report and "sk-very-secret" not in report and "\x1b" not in report


async def test_a_model_that_is_not_listed_is_asked_for(model, examine):
    model.script(serving_only("mock"))
    _, [fault] = await examine(aliases={"big": "mock-lage"})
    assert "'mock-lage'" in fault and "lists: mock-large" in fault

    model.script(json_reply({}, 404), says("OK"))
    report, faults = await examine()
    assert not faults and "a request was accepted" in report


async def test_a_listed_model_is_tried_with_a_tool(model, examine):
    model.script(serving_only("mock", context=32768))
    report, faults = await examine()
    assert not faults and "'mock' on 'main' called a tool" in report

    model.script(LISTING, json_reply({"error": "mock does not support tools"}, 400))
    _, [fault] = await examine()
    assert "does not support tools" in fault


async def test_a_small_context_in_ollama_is_a_fault(model, examine):
    model.script(serving_only("mock", context=4096))
    _, [fault] = await examine()
    assert "4096 tokens" in fault and "OLLAMA_CONTEXT_LENGTH" in fault


async def test_a_missing_sandbox_and_a_dead_redis(redis_server, model, examine, monkeypatch):
    model.script(serving_only("mock"))
    report, faults = await examine(store=redis_server.url)
    assert not faults and redis_server.password not in report

    await redis_server.kill()
    monkeypatch.setenv("PATH", "")
    shell = {"builtin": ["run_shell_command"]}
    report, [sandbox, store] = await examine(store=redis_server.url, tool_settings=shell)
    assert "Install bubblewrap" in sandbox and str(redis_server.port) in store
    assert redis_server.password not in report


async def test_each_operation_that_is_no_tool_is_named(model, examine, tmp_path):
    upload = {"operationId": "upload", "requestBody": {"content": {"image/png": {}}}}
    odd = {
        "operationId": "odd",
        "parameters": [{"name": "n", "in": "query", "schema": {"type": 1}}],
    }
    paths = {"/files": {"get": {"operationId": "list_files"}, "post": upload, "put": odd}}
    (tmp_path / "api.json").write_text(json.dumps({"openapi": "3.1.0", "paths": paths}))
    model.script(LISTING, says("ok"))
    api = {"spec": str(tmp_path / "api.json"), "base_url": model.url}
    printed, _ = await examine(tool_settings={"openapi": {"files": api}})
    assert "tools.openapi.files: list_files" in printed
    assert "skipped upload: its body is image/png" in printed
    assert "skipped odd: a bad schema" in printed
