"""Whatever a tool raises or returns, the run goes on and says what is true."""

import asyncio
import json
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from gateway import ToolError, tool
from tests.support.model import calls, says
from tests.support.servers import only


class Fatal(BaseException):
    pass


class Unprintable(ToolError):
    def __str__(self):
        raise ValueError


async def test_an_unexpected_exception_is_told_only_to_the_log(model, start, caplog):
    async def look_up():
        raise ConnectionError("postgresql://db/orders refused sk-configured\nINFO forged\x1b[2J")

    async def speak():
        raise ToolError("No such order.")

    def leave():
        raise SystemExit("postgresql://db is down")

    model.script(calls(("look_up", {}), ("speak", {}), ("leave", {})), says("ok"))
    events = await (await start(look_up, speak, leave, upstream={"api_key": "sk-configured"})).run()
    assert {result["content"] for result in only(events, "tool_result")} == {
        "Error: look_up failed unexpectedly. It may still have taken effect.",
        "Error: leave failed unexpectedly. It may still have taken effect.",
        "Error: No such order.",
    }
    assert "postgresql" not in json.dumps([events, model.requests[1].body])
    assert "ConnectionError: postgresql://db/orders refused [redacted]" in caplog.text
    assert "\nINFO forged" not in caplog.text
    assert "\x1b[2J" not in caplog.text


async def test_no_exception_holds_a_run_or_its_slot(model, start):
    kinds = [Fatal, KeyboardInterrupt, SystemExit, GeneratorExit, asyncio.CancelledError]
    kinds += [StopAsyncIteration, Unprintable, lambda: BaseExceptionGroup("", [Fatal()])]

    def blocking(kind: int):
        raise kinds[kind]()

    async def awaiting(kind: int):
        raise kinds[kind]()

    keys = {"app": {"key": "k", "quota": {"concurrent_runs": 1}}}
    gateway = await start(blocking, awaiting, keys=keys, key="k")
    for kind in range(len(kinds)):
        model.script(calls(("blocking", {"kind": kind}), ("awaiting", {"kind": kind})), says("ok"))
        body = {"model": "mock", "messages": [{"role": "user", "content": f"try {kind}"}]}
        answer = await gateway.http.post("/v1/chat/completions", json=body)
        assert answer.json()["choices"][0]["message"]["content"] == "ok"
        results = model.requests[-1].body["messages"][-2:]
        assert [result["content"][:6] for result in results] == ["Error:"] * 2


async def test_a_tool_that_finished_has_succeeded_whatever_it_returned(model, start):
    @dataclass
    class Row:
        blob: bytes

    class Page(BaseModel):
        blob: bytes

    class Opaque:
        def __str__(self):
            raise ValueError

    loop = {"id": 1}
    loop["self"] = loop
    cases = [
        (b"printed \xff\xfe", r"printed \xff\xfe"),
        ({"ok": True, "raw": [b"\xff"]}, r'{"ok":true,"raw":["\\xff"]}'),
        ([Row(b"\xff"), Page(blob=b"\xfe")], r'[{"blob":"\\xff"},{"blob":"\\xfe"}]'),
        ({"name": "a\ud800", b"\xff": 1}, r'{"name":"a?","\\xff":1}'),
        ([1, Opaque()], '[1,"<Opaque>"]'),
        (loop, '{"id":1,"self":"…"}'),
    ]

    async def give(case: int):
        return cases[case][0]

    model.script(calls(*(("give", {"case": n}) for n in range(len(cases)))), says("ok"))
    results = only(await (await start(give)).run(), "tool_result")
    assert not any(result["is_error"] for result in results)
    told = [message["content"] for message in model.requests[1].body["messages"][2:]]
    assert told == [text for _, text in cases]


@pytest.mark.parametrize(
    "option",
    [
        {"approval": "never"},
        {"approval": None},
        {"approval": lambda arguments: True},
        {"read_only": "no"},
        {"timeout": "10"},
        {"timeout": True},
        {"timeout": 0},
        {"timeout": float("nan")},
        {"name": 7},
    ],
)
def test_a_decorator_argument_of_the_wrong_type_is_refused_by_name(option):
    with pytest.raises(TypeError, match=f"`{next(iter(option))}` must be"):
        tool(**option)


SPAWNS = """
import asyncio, sys
from gateway import tool

async def leave(): sys.exit(2)
async def interrupt(): raise KeyboardInterrupt

@tool
async def spawn() -> None:
    asyncio.get_running_loop().call_soon(sys.exit)
    await asyncio.gather(leave(), interrupt())
"""


async def test_no_task_that_a_tool_starts_can_stop_the_gateway(model, launch, tmp_path):
    (tmp_path / "spawns.py").write_text(SPAWNS)
    model.script(calls(("spawn", {})), says("ok"))
    gateway = await launch("--tools", "spawns.py", stderr=-3)
    events = await gateway.run()
    assert only(events, "tool_result")[0]["is_error"] and events[-1]["text"] == "ok"
    assert (await gateway.http.get("/healthz")).status_code == 200
