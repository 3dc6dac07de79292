"""Deciding calls, on their cards and in the inbox."""

import asyncio
import re
import time
from contextlib import AsyncExitStack

from playwright.async_api import expect

from gateway import Gateway, tool
from tests.playground.steps import (
    KEY,
    button,
    enter_key,
    finished,
    in_the_browsers_loop,
    link,
    said,
    send,
)
from tests.support.model import calls, says
from tests.support.servers import serving, until

pytestmark = in_the_browsers_loop
LARGE = 2**53 + 1


def refunds(*orders):
    return calls(*(("refund", {"order": order}) for order in orders))


async def test_approvals_by_keyboard_and_after_a_reload(start, script, page, shop):
    asked = script(refunds(1, 2), says("Done."))
    await page.goto((await start(*shop.tools)).url)
    await send(page, "hi")
    await expect(button(page, "Approve")).to_have_count(2)
    await page.reload()
    await expect(button(page, "Approve")).to_have_count(2)
    await page.get_by_role("textbox", name="Reason to deny").last.fill("too dear")
    await page.keyboard.press("Enter")
    await expect(page.locator("#chat .tool").last).to_contain_text("Denied")
    await expect(page.locator("#chat summary").last).to_be_focused()
    await button(page, "Approve").press("Enter")
    await finished(page)
    await expect(page.locator(".tool summary").first).to_be_focused()
    assert shop.refunded == [1]
    assert "too dear" in said(asked[1])[-1]


async def test_a_double_click_approves_one_call(start, script, page, shop):
    script(refunds(1, 2))
    verdicts = []
    page.on("request", lambda request: "resolve" in request.url and verdicts.append(request))
    await page.clock.install()
    await page.goto((await start(*shop.tools)).url)
    await send(page, "hi")
    await expect(button(page, "Approve")).to_have_count(2)
    await page.clock.pause_at(time.time() + 3600)
    await button(page, "Approve").first.press("Enter")
    while await button(page, "Approve").count() == 2:
        await page.clock.run_for(20)
    await button(page, "Approve").click(force=True)  # while the cards have only just moved
    await page.clock.resume()
    await button(page, "Approve").hover()  # as if it had slid under the pointer
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)
    await button(page, "Stop").click()
    await expect(page.locator("#chat .status")).to_have_text([re.compile("Ran"), "Cancelled"])
    assert (shop.refunded, len(verdicts)) == ([1], 1)


async def test_a_refund_that_was_stopped_too_late_says_that_it_ran(start, script, page):
    began, may_end = asyncio.Event(), asyncio.Event()

    @tool(approval=True)
    async def refund(order: int) -> str:
        """Refund an order."""
        began.set()
        await may_end.wait()
        return "refunded"

    script(refunds(1))
    await page.goto((await start(refund)).url)
    await send(page, "hi")
    await button(page, "Approve").press("Enter")
    await began.wait()
    async with page.expect_response("**/cancel"):
        await button(page, "Stop").click()
    may_end.set()
    for _ in range(2):
        await expect(page.locator(".notice")).to_have_text("Stopped.")
        await expect(page.locator("#chat .status")).to_contain_text("Ran in")
        await page.reload()


async def test_a_card_outlasts_a_long_outage(
    model, script, page, shop, proxy_to, cleanup, tmp_path
):
    script(refunds(1), says("Done."))
    settings = {"store": str(tmp_path / "db"), "upstreams": {"main": {"base_url": model.url}}}
    await page.clock.install()
    async with AsyncExitStack() as first:
        proxy = proxy_to(await first.enter_async_context(serving(Gateway(shop.tools, **settings))))
        await page.goto(proxy.url)
        await send(page, "hi")
        await expect(button(page, "Approve")).to_be_visible()
        attempts = []
        page.on("requestfailed", lambda request: "/events" in request.url and attempts.append(1))
        await page.route("**/v1/**", lambda route: route.abort())
        proxy.cut()
    while len(attempts) < 20:
        await page.clock.fast_forward(5000)
    await expect(page.get_by_text("cannot be reached")).to_be_visible()
    await button(page, "Approve").press("Enter")
    await expect(page.locator("#chat .problem")).to_contain_text("Cannot reach")

    second = await cleanup.enter_async_context(serving(Gateway(shop.tools, **settings)))
    proxy.target = ("127.0.0.1", int(second.url.rpartition(":")[2]))
    await page.unroute("**/v1/**")
    await button(page, "Approve").press("Enter")
    await page.clock.fast_forward(5000)
    await expect(page.locator(".markdown")).to_have_text("Done.")
    await expect(page.locator("#reconnecting")).to_have_attribute("hidden", "")
    assert shop.refunded == [1]


async def test_the_inbox_shows_and_changes_what_will_run(start, script, page, shop):
    script(refunds(LARGE, 10**30 + 1), says("Done."))
    gateway = await start(*shop.tools, keys={"app": {"key": KEY}}, key=KEY)
    await page.clock.install()
    await page.goto(f"{gateway.url}/#approvals")
    await enter_key(page, KEY)
    await expect(page.get_by_text("Nothing waits")).to_be_visible()

    token = (await gateway.http.post("/v1/tokens", json={"user": "u42"})).json()["token"]
    async with gateway.stream(headers={"authorization": f"Bearer {token}"}, message="hi") as events:
        await until(events, "tool_request")
        await page.clock.fast_forward(3000)
        await expect(link(page, "Approvals")).to_have_text("Approvals 2")
        first, second = (
            page.locator("#approvals li", has_text=str(n)) for n in (LARGE, 10**30 + 1)
        )
        await expect(first.locator(".approval pre")).to_have_text(f'{{ "order": {LARGE} }}')
        await expect(first).to_contain_text("u42")
        await button(first, "Change arguments").press("Enter")
        editor = first.get_by_label("Arguments")
        await expect(editor).to_be_focused()
        for text, problem in [("{", "not JSON"), ("null", "object"), ('{"order": "x"}', "Invalid")]:
            await editor.fill(text)
            await button(first, "Approve").press("Enter")
            await expect(first.locator(".problem")).to_contain_text(problem)
        await editor.fill(f'{{"order": {LARGE + 2}}}')

        await button(second, "Approve").press("Enter")
        await expect(second).to_be_hidden()
        await expect(page.locator("#approvals ul")).to_be_focused()
        await button(first, "Approve").press("Enter")
        await expect(page.get_by_text("Nothing waits")).to_be_focused()
        await until(events, "done")
    assert shop.refunded == [10**30 + 1, LARGE + 2]
