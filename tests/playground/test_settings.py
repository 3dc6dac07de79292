"""The key, the model and the tools that the page asks with."""

import asyncio
import shutil

import pytest
from playwright.async_api import expect

from tests.playground.steps import (
    KEY,
    box,
    button,
    copied,
    enter_key,
    finished,
    in_the_browsers_loop,
    said,
    send,
)
from tests.support.model import says

pytestmark = in_the_browsers_loop


def offered(request):
    return [tool["function"]["name"] for tool in request.body["tools"]]


async def test_each_caller_sees_only_its_own_chat(start, script, page):
    script(says("ok"))
    gateway = await start(keys={"app": {"key": KEY}}, key=KEY)

    async def mint(user, **wish):
        return (await gateway.http.post("/v1/tokens", json={"user": user} | wish)).json()["token"]

    async def expire():
        """Sends the page's requests with a token that has had its time."""
        headers = {"authorization": f"Bearer {expired}"}
        await page.route("**/v1/**", lambda route: route.continue_(headers=headers))

    async def renew(token):
        await expect(page.get_by_text("has expired")).to_be_visible()
        await page.unroute("**/v1/**")
        await enter_key(page, token)

    expired = await mint("ann", expires_in=1)
    await page.clock.install()
    await page.goto(gateway.url)
    await page.get_by_label("API key").fill("wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("did not accept that key")).to_be_visible()
    await enter_key(page, await mint("ann"))
    await send(page, "Ann's secret")
    await finished(page)

    while (
        await gateway.http.get(
            "/v1/tools", params={"token": expired}, headers={"authorization": ""}
        )
    ).is_success:
        await asyncio.sleep(0.05)
    await box(page).fill("and more")
    await expire()
    await page.keyboard.press("Enter")
    await renew(await mint("ann"))
    await expect(page.locator(".question")).to_have_text("Ann's secret")
    await expect(box(page)).to_have_value("and more")

    await expire()
    await page.clock.fast_forward(3000)  # an idle page notices too
    await renew(await mint("bob"))
    await expect(page.locator("#welcome")).to_be_visible()
    await expect(page.get_by_text("None yet")).to_be_visible()
    assert "secret" not in await page.content()

    await button(page, "Forget key").click()
    await expect(page.get_by_label("API key")).to_be_visible()
    assert await page.evaluate("sessionStorage.length + localStorage.length") == 0


async def test_the_default_model_is_picked_although_it_is_not_listed(start, script, page):
    asked = script(says("ok"))
    await page.goto((await start(model="private")).url)
    await expect(page.locator("#model option")).to_have_text(["private", "big", "mock"])
    await send(page, "hi")
    await finished(page)
    assert asked[0].body["model"] == "private"


async def test_choices_hold_while_their_lists_fail_to_load(start, script, page, shop):
    asked = script(says("ok"))
    await page.clock.install()
    await page.goto((await start(*shop.tools)).url)
    await page.get_by_label("Model").select_option("big")
    await page.get_by_role("button", name="Tools 2").click()
    await page.locator("input[name=refund]").uncheck()
    for name in ("tools", "models"):
        await page.route(f"**/v1/{name}", lambda route: route.abort())
    await page.reload()
    async with page.expect_request("**/v1/conversations/*"):
        await send(page, "hi")
    await expect(page.locator("#banner")).to_contain_text("cannot be reached")
    await expect(page.locator("#waiting")).to_have_text("hi")

    await page.unroute("**/v1/tools")
    await page.clock.fast_forward(3000)
    await finished(page)
    await expect(page.locator("#tool-count")).to_have_text("1/2")
    assert [(each.body["model"], offered(each)) for each in asked] == [("big", ["find_order"])]


async def test_the_curl_command_is_a_run_of_its_own(start, script, page, shop):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    message = 'it\'s "$HOME" `id` \\ 北京'
    asked = script(says("ok"))
    gateway = await start(*shop.tools, keys={"app": {"key": KEY}}, key=KEY)
    await page.goto(gateway.url)
    await enter_key(page, KEY)
    await page.get_by_label("Model").select_option("big")
    await page.get_by_role("button", name="Tools 2").click()
    await page.locator("input[name=refund]").uncheck()
    for turns, text in enumerate(["first", message], 1):
        await send(page, text)
        await finished(page, turns)
    await button(page, "Copy as curl").last.click()
    await expect(button(page, "Copied")).to_be_visible()
    command = await copied(page)
    assert KEY not in command
    shell = await asyncio.create_subprocess_shell(
        f"GATEWAY_API_KEY={KEY}; {command}", stdout=-1, stderr=-1
    )
    assert b'"reason":"stop"' in (await shell.communicate())[0]
    assert len(asked) == 3
    for request in asked[1:]:
        assert (request.body["model"], offered(request)) == ("big", ["find_order"])
        assert said(request) == ["first", "ok", message]
    runs = (await gateway.http.get("/v1/runs")).json()["data"]
    assert [bool(run["conversation"]) for run in runs] == [False, True, True]


async def test_an_agents_tool_can_be_turned_off(start, script, page, shop):
    asked = script(says("Hello"))
    await page.goto((await start(*shop.tools, agents={"helper": {"tools": ["find_*"]}})).url)
    await page.get_by_label("Model").select_option("helper")
    await page.get_by_role("button", name="Tools 2").click()
    await page.locator("input[name=find_order]").uncheck()
    await page.keyboard.press("Escape")
    await send(page, "hi")
    await expect(page.locator(".markdown")).to_have_text("Hello")
    assert "tools" not in asked[0].body
