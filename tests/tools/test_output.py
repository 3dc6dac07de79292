"""Data for the page and images for the model, from functions and from MCP servers."""

import json
from base64 import b64encode
from datetime import date

import pytest

from gateway import Image, ToolContext, ToolOutput, tool
from tests.doors.front_ends.test_requests import body, events, post
from tests.support.dialects import DIALECTS, Use, answer
from tests.support.model import calls, says
from tests.support.servers import only, until
from tests.tools.driver import mcp_answering, service, told

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(200))
ENCODED = b64encode(PNG).decode()
URL = f"data:image/png;base64,{ENCODED}"
DATA = {"receipt": "R-81", "on": "2027-01-04"}


@tool
async def receipt():
    data = {"receipt": "R-81", "on": date(2027, 1, 4)}
    return ToolOutput("Refunded.", data=data, images=[Image(PNG, "image/png")])


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_the_page_gets_data_and_images_and_the_model_only_images(model, start, dialect):
    model.script(answer(dialect, Use("receipt", {})), answer(dialect, "ok"))
    [result] = only(
        await (await start(receipt, upstream={"dialect": dialect})).run(), "tool_result"
    )
    assert (result["content"], result["data"], result["images"]) == ("Refunded.", DATA, [URL])
    sent = model.requests[1].body
    assert "R-81" not in json.dumps(sent)
    if dialect == "chat":
        assert told(model.requests[1]) == ["Refunded."]
        assert {"type": "image_url", "image_url": {"url": URL}} in sent["messages"][-1]["content"]
    elif dialect == "anthropic":
        source = sent["messages"][-1]["content"][0]["content"][1]["source"]
        assert source == {"type": "base64", "media_type": "image/png", "data": ENCODED}
    else:
        assert sent["input"][-1]["output"][1]["image_url"] == URL


@pytest.mark.parametrize(("door", "field"), [("ag-ui", "content"), ("ai-sdk", "data")])
async def test_front_ends_get_them_beside_the_result(model, start, door, field):
    model.script(calls(("receipt", {})), says("ok"))
    seen = events(await post(await start(receipt), door, body(door)))
    [extra] = [event for event in seen if "R-81" in json.dumps(event)]
    assert extra.get("activityType", extra["type"]) in ("tool_output", "data-tool-output")
    assert extra[field] | {"toolCallId": ""} == {
        "toolCallId": "",
        "toolName": "receipt",
        "data": DATA,
        "images": [URL],
    }


async def test_they_survive_a_restart(model, start, tmp_path):
    @tool(approval=True)
    async def mail(ctx: ToolContext):
        return ctx.conversation

    model.script(calls(("receipt", {}), ("mail", {})), says("ok"))
    first = await start(receipt, mail, store=str(tmp_path / "store.db"))
    async with first.stream(message="hi", conversation="c7") as stream:
        run = (await until(stream, "tool_result"))[0]["run"]
        await first.app.close()
    second = await start(receipt, mail, store=str(tmp_path / "store.db"))
    await second.http.post(f"/v1/runs/{run}/resolve", json={"call": "call_1", "approved": True})
    shown, mailed = only(await second.replay(run), "tool_result")
    assert (shown["data"], shown["images"], mailed["content"]) == (DATA, [URL], "c7")
    await second.run("And now?", conversation="c7")
    assert [json.dumps(request.body).count(URL) for request in model.requests] == [0, 1, 1]


async def test_what_cannot_be_shown_is_named_and_the_call_still_succeeds(model, start):
    outputs = [
        ToolOutput({"n": 1}, data=["key sk-configured"], images=[Image(PNG, "image/jpeg")] * 2),
        ToolOutput("", data="x" * 101, images=[Image(b"<svg/>", "image/svg+xml"), "a.png"]),
    ]

    async def give(n: int):
        return outputs[n]

    model.script(calls(("give", {"n": 0}), ("give", {"n": 1})), says("ok"))
    limits = {"max_image_bytes": 300, "max_data_bytes": 100}
    gateway = await start(give, tool_settings=limits, upstream={"api_key": "sk-configured"})
    large, odd = sorted(only(await gateway.run(), "tool_result"), key=lambda event: event["call"])
    assert (large["data"], large["images"]) == (["key [redacted]"], [URL])
    assert large["content"].startswith('{"n":1}\n[An image is not shown: a result may have')
    assert odd["content"] == "[An image is not shown: it is not PNG, JPEG, GIF or WebP.]"
    assert not odd.keys() & {"data", "images"}
    assert not (large["is_error"] or odd["is_error"])


async def test_an_mcp_servers_results_and_instructions(model, start):
    def text(words):
        return [{"type": "text", "text": words}]

    image = {"type": "image", "data": ENCODED, "mimeType": "image/png"}
    cases = [
        ([image], {"png": ENCODED, "page": 2}, '{"png":"[binary]","page":2}'),
        (text("Found 1 row."), {"count": 1}, 'Found 1 row.\n{"count":1}'),
        (text('{\n "city": "\\u5317"}'), {"city": "北"}, '{\n "city": "\\u5317"}'),
        (text("4 cups"), {"result": "4 cups"}, "4 cups"),
        (None, {"count": 4}, '{"count":4}'),
        ([*text("4 cups"), {"type": "chart"}], None, "4 cups\n[a part of type chart, not shown]"),
    ]
    server = mcp_answering([{"name": "give"}], instructions="Count before you order.")
    async with service(server) as (url, _):
        mcp = {"stock": {"url": url, "approval": "never"}}
        gateway = await start(receipt, mcp=mcp, system="Be brief.")
        results = [{"content": content, "structuredContent": data} for content, data, _ in cases]
        model.script(calls(*(("give", result) for result in results)), says("ok"))
        seen = sorted(only(await gateway.run(), "tool_result"), key=lambda event: event["call"])
        await gateway.run(server_tools=["receipt"])
    assert told(model.requests[1]) == [expected for *_, expected in cases]
    assert (seen[0]["images"], seen[1]["data"]) == ([URL], {"count": 1})
    with_server, _, without = (
        " ".join(m["content"] for m in request.body["messages"] if m["role"] == "system")
        for request in model.requests
    )
    assert with_server.startswith("Be brief.")
    assert with_server.endswith("Count before you order.")
    assert without == "Be brief."
