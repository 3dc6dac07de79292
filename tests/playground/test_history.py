"""Past conversations and past runs, which the page has from the gateway alone."""

import asyncio
import base64
import json
import re

import pytest
from playwright.async_api import expect

from gateway import Image, ToolError, ToolOutput, tool
from gateway.store.base import Change, Delete
from gateway.store.run_record import key_of
from tests.playground.steps import (
    box,
    button,
    copied,
    finished,
    in_the_browsers_loop,
    link,
    said,
    send,
)
from tests.support.model import Reply, calls, end, says, token
from tests.support.servers import only, until

pytestmark = in_the_browsers_loop
PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")


@tool(read_only=True)
async def chart(kind: str) -> ToolOutput:
    """Draw a chart."""
    await asyncio.sleep(0.05)
    if kind == "pie":
        raise ToolError("No pies.")
    data = {"id": 2**53 + 1} if kind == "bar" else {"points": [1, 2]}
    return ToolOutput("drawn", data=data, images=[Image(PIXEL, "image/gif")])


async def test_conversations_are_opened_changed_and_deleted(start, script, page):
    never = Reply(token("F"), asyncio.Event())
    asked = script(*map(says, "ABCDE"), never)
    gateway = await start()
    for message, name in [("one", "a/b 北%"), ("two", "a/b 北%"), ("other", "c")]:
        await gateway.run(message, conversation=name)
    parts = page.locator(".parts > *")
    await page.goto(gateway.url)
    await expect(page.locator("#conversations a")).to_have_text(["other", "one"])
    await link(page, "one").click()
    await expect(parts).to_have_text(["one", "A", "two", "B"])
    await button(page, "Regenerate").dblclick()
    await expect(parts).to_have_text(["one", "A", "two", "D"])
    assert said(asked[-1]) == ["one", "A", "two"]

    await finished(page, 2)
    await button(page, "Edit").first.click()
    await page.keyboard.press("Escape")
    await expect(button(page, "Edit").first).to_be_focused()
    await page.keyboard.press("Enter")
    await page.get_by_label("Your question").fill("uno")
    await page.keyboard.press("Enter")
    await expect(parts).to_have_text(["uno", "E"])
    await expect(page.locator("#conversations a")).to_have_text(["uno", "other"])
    assert said(asked[-1]) == ["uno"]

    await send(page, "dos")
    await expect(parts.last).to_have_text("F")
    await button(page, "New chat").click()
    await expect(page.locator("#welcome")).to_be_visible()
    await page.go_back()
    await expect(parts).to_have_text(["uno", "E", "dos", "F"])
    await link(page, "uno").press("Tab")
    await page.keyboard.press("Enter")
    await button(page, "Delete").click()
    await expect(page.locator("#conversations a")).to_have_text(["other"])
    await expect(page.locator("#welcome")).to_be_visible()
    await expect(box(page)).to_be_focused()
    await asked[-1].hung_up.wait()
    assert len(asked) == 6


async def test_a_turn_that_the_page_has_not_seen_is_not_replaced(start, script, page):
    asked = script(says("A"), says("B"))
    gateway = await start()
    await gateway.run("one", conversation="c")
    await page.goto(f"{gateway.url}/#chat/c")
    await finished(page)
    await gateway.run("two", conversation="c")
    await button(page, "Regenerate").click()
    await expect(page.locator("#banner")).to_contain_text("nothing was replaced")
    await expect(page.locator(".parts > *")).to_have_text(["one", "A", "two", "B"])
    assert len(asked) == 2


async def test_a_long_chat_is_whole_and_fetches_only_the_runs_in_sight(start, script, page):
    script(says("word " * 100))
    gateway, fetched = await start(), []
    for number in range(60):
        await gateway.run(f"question {number}", conversation="long")
    page.on("request", lambda request: "/events" in request.url and fetched.append(request))
    await page.goto(f"{gateway.url}/#chat/long")
    await expect(page.locator(".question")).to_have_text([f"question {n}" for n in range(60)])
    await expect(page.locator(".turn footer").last).to_be_in_viewport()
    await expect(page.locator("#tokens")).to_have_text("10 / 5")
    assert len(fetched) < 15

    await link(page, "Runs").click()
    await expect(page.locator("a.run")).to_have_count(30)
    await button(page, "Show more").press("Enter")
    await expect(page.locator("a.run")).to_have_count(60)
    await expect(button(page, "Show more")).to_be_hidden()


async def test_cards_are_drawn_from_events_or_else_from_messages(start, script, page, shop):
    charts = (("chart", {"kind": kind}) for kind in ("bar", "line", "pie"))
    script(calls(*charts, ("refund", {"order": 1}), ("refund", {"order": 2})), says("Done."))
    gateway = await start(chart, *shop.tools)
    async with gateway.stream(message="hi", conversation="c") as events:
        for answer in ({"approved": False}, {"approved": True, "arguments": {"order": 2**60 + 1}}):
            asked = (await until(events, "tool_request"))[-1]
            verdict = answer | {"call": asked["call"]}
            await gateway.http.post(f"/v1/runs/{asked['run']}/resolve", json=verdict)
        await until(events, "done")

    async def assert_cards():
        statuses = ["Ran", "Ran", "Failed", "Denied", "Ran"]
        await expect(page.locator(".tool .status")).to_contain_text(statuses)
        await expect(page.locator(".brief").last).to_have_text(str(2**60 + 1))
        await expect(page.get_by_alt_text("Image 1 of 1")).to_have_count(2)
        await expect(page.locator(".tool img").first).to_have_js_property("naturalWidth", 1)
        await expect(page.locator(".question, .markdown")).to_have_text(["hi", "Done."])

    await page.goto(f"{gateway.url}/#chat/c")
    await expect(page.locator(".data")).to_have_text([f"id{2**53 + 1}", '{ "points": [ 1, 2 ] }'])
    await assert_cards()

    expiry = Change([Delete(key_of(asked["run"]))])  # what `runs.retention` does in a day
    await gateway.app.services.store.commit([expiry])
    await page.reload()
    await expect(page.locator("#no-run")).to_contain_text("no longer kept")
    await expect(page.locator(".data, .notice")).to_have_count(0)
    await assert_cards()


async def test_a_past_run_has_its_true_times_tokens_cost_and_events(start, script, page):
    script(calls(("chart", {"kind": "bar"})), Reply(*[token("x ")] * 1500, end()))
    gateway = await start(chart, prices={"mock": {"input": 100.0, "output": 1000.0}})
    events = await gateway.run()
    began, done, [result] = events[0]["at"], events[-1], only(events, "tool_result")
    await page.clock.install(time=0)  # the browser's clock has no say
    await page.goto(f"{gateway.url}/#runs")
    await expect(page.locator("a.run")).to_contain_text("Answered")
    await expect(page.locator("a.run .cost")).to_have_text("$0.012")
    await page.locator("a.run").click()
    await page.reload()

    def shown(ms):
        return (
            f"{ms} ms"
            if ms < 1000
            else re.compile(rf"^({ms // 100 / 10}|{(ms // 100 + 1) / 10}) s")
        )

    first = done["rounds"][0]
    figures = [first["at"] + first["first_token_ms"] - began, done["at"] - began]
    await expect(page.locator("#figures dd")).to_have_text(
        [*map(shown, figures), "20 / 10", "$0.012"]
    )
    track, bar = [
        await page.locator(name).last.bounding_box() for name in (".track", ".is-tool.bar")
    ]
    per_ms = track["width"] / (done["at"] - began)
    assert abs(bar["x"] - track["x"] - (only(events, "tool_start")[0]["at"] - began) * per_ms) < 1
    assert abs(bar["width"] - result["duration_ms"] * per_ms) < 1

    await page.get_by_role("tab", name="Events").click()
    types = ["start", "tool_delta", "tool_start", "tool_result", "token", "done"]
    await expect(page.locator("#events b")).to_have_text(types)
    await page.locator("#events summary", has_text="token").first.click()
    await expect(page.locator("#events [open] pre")).to_contain_text(f'"seq":{done["seq"] - 1},')
    await button(page, "Copy all").click()
    await expect(button(page, "Copied")).to_be_visible()
    assert [*map(json.loads, (await copied(page)).splitlines())] == events
    await page.get_by_role("tab", name="Output").click()
    await expect(page.locator("#output-panel .tool")).to_contain_text("Ran in")


async def test_regenerating_keeps_answers_that_came_with_the_question(start, script, page):
    asked, gateway = script(says("A"), says("B")), await start()
    roles = {"q1": "user", "a1": "assistant", "q2": "user"}
    messages = [{"role": role, "content": text} for text, role in roles.items()]
    await gateway.run(messages=messages, conversation="c")
    await page.goto(f"{gateway.url}/#chat/c")
    await button(page, "Regenerate").click()
    await expect(page.locator(".markdown").last).to_have_text("B")
    assert said(asked[1]) == [*roles]


@pytest.mark.parametrize("action", ["Stop", "Delete"])
async def test_a_message_that_failed_to_steer_goes_back_to_the_box(action, start, script, page):
    asked, gateway = script(Reply(token("Hm"), asyncio.Event())), await start()
    await page.goto(gateway.url)
    await send(page, "hi")
    await expect(page.locator(".markdown")).to_have_text("Hm")
    await page.route("**/steer", lambda route: route.abort())
    async with page.expect_event("requestfailed", lambda request: "steer" in request.url):
        await send(page, "more")
    if action == "Delete":
        await link(page, "hi").press("Tab")
        await page.keyboard.press("Enter")
    await button(page, action).click()
    await expect(box(page)).to_have_value("more")
    await expect(page.locator(".turn[aria-busy=true]")).to_have_count(0)
    assert len(asked) == 1
