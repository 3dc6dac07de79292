"""Asking, steering and stopping."""

import asyncio

from playwright.async_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from gateway import Gateway
from tests.playground.steps import box, button, finished, in_the_browsers_loop, link, said, send
from tests.support.model import (
    Reply,
    Silence,
    call,
    calls,
    chunk,
    end,
    fragment,
    json_reply,
    says,
    token,
)
from tests.support.servers import serving

pytestmark = in_the_browsers_loop


async def test_a_tool_round_is_shown_as_it_happens(start, script, page, shop):
    close_first, write_second = asyncio.Event(), asyncio.Event()
    first = [call("find_order", '{"name": "ka'), close_first, fragment('yak"}')]
    second = [write_second, call("find_order", {"name": "oar"}, 1), end("tool_calls")]
    script(Reply(chunk({"reasoning": "Two orders."}), first, second), says("Both **found**."))
    await page.goto((await start(*shop.tools)).url)
    await send(page, "hi")

    card = page.locator(".tool").first
    await expect(card.locator("summary")).to_contain_text('{"name": "ka')
    await expect(page.get_by_text("Two orders.")).to_be_hidden()
    close_first.set()
    shop.may_report.set()
    await expect(card.locator(".progress")).to_have_text("searching for kayak")
    write_second.set()
    await expect(page.locator(".tool[data-state=running]")).to_have_count(2)
    shop.may_finish.set()
    await finished(page)

    await expect(page.locator(".markdown strong")).to_have_text("found")
    await card.locator("summary").click()
    await expect(card.get_by_text("found kayak")).to_be_visible()
    await expect(page.locator("#tokens")).to_have_text("20 / 10")
    writing = await page.locator(".bar.is-model").first.bounding_box()
    running = await page.locator(".bar.is-tool").first.bounding_box()
    assert writing["x"] < running["x"] < writing["x"] + writing["width"]

    await page.get_by_role("tab", name="Timeline").press("ArrowRight")
    await expect(page.locator("#events b").first).to_have_text("start")
    await expect(page.locator("#events b").last).to_have_text("done")


async def test_an_answer_survives_reloads_and_a_dropped_line(start, script, page, proxy_to):
    two, three = asyncio.Event(), asyncio.Event()
    asked = script(says("Hello."), Reply(token("1"), two, token(" 2"), three, token(" 3"), end()))
    proxy = proxy_to(await start())
    await page.goto(proxy.url)
    await send(page, "first")
    await finished(page)
    await send(page, "second")
    answers = page.locator(".markdown")
    await expect(answers).to_have_text(["Hello.", "1"])
    await page.reload()
    two.set()
    await expect(answers).to_have_text(["Hello.", "1 2"])
    await page.route("**/events?*", lambda route: route.fulfill(status=404), times=1)  # a proxy's
    proxy.cut()
    await expect(page.locator("#banner")).to_contain_text("404")
    three.set()
    await expect(answers).to_have_text(["Hello.", "1 2 3"])
    await finished(page, 2)
    assert [*map(said, asked)] == [
        ["first"],
        ["first", "Hello.", "second"],
    ]


async def test_a_stopped_question_stays_stopped(start, model, script, page):
    asked = script(Silence())
    await page.goto((await start(runs={"heartbeat": 600, "grace": 600})).url)
    await expect(page.get_by_label("Model")).to_have_value("mock")
    await send(page, "first")
    await model.request(1)
    await page.reload()  # before any event: the page must join the run, not start another
    await button(page, "Stop").click()
    await expect(page.locator(".notice")).to_have_text("Stopped.")
    await expect(box(page)).to_be_focused()
    await asked[0].hung_up.wait()

    await send(page, "second")
    await model.request(3)
    await page.route("**/cancel", lambda route: route.abort(), times=1)
    async with page.expect_event("requestfailed", lambda request: "cancel" in request.url):
        await page.keyboard.press("Escape")
    await page.reload()  # and the gateway never heard the first time
    await expect(page.locator(".notice")).to_have_text(["Stopped.", "Stopped."])
    await asked[1].hung_up.wait()
    await expect(box(page)).to_have_value("")
    assert len(asked) == 2


async def test_a_double_click_sends_once_and_a_stopped_call_has_not_failed(
    start, script, page, shop
):
    asked = script(calls(("find_order", {"name": "oar"})))
    await page.goto((await start(*shop.tools)).url)
    await box(page).fill("hi")
    await button(page, "Send").hover()
    for count in (1, 2):
        await page.mouse.down(click_count=count)
        await page.mouse.up(click_count=count)
        await expect(page.locator(".tool .status")).to_have_text("Running")
    shop.may_report.set()
    await expect(page.locator(".progress")).to_have_text("searching for oar")
    await button(page, "Stop").click()
    await expect(page.locator(".tool .status")).to_have_text("Cancelled")

    await button(page, "New chat").click()
    await page.get_by_role("button", name="Two tools at once").dblclick()
    await expect(page.locator(".tool")).to_have_count(1)
    await expect(page.locator(".question")).to_have_count(1)
    assert len(asked) == 2


async def test_typing_during_an_answer_steers_it(start, script, page):
    goes_on = asyncio.Event()
    asked = script(Reply(token("Red"), goes_on, end()), says("Blue"))
    await page.goto((await start()).url)
    await send(page, "A colour")
    await expect(page.locator(".markdown")).to_have_text("Red")
    async with page.expect_response("**/steer"):
        await send(page, "A cold one")
    await expect(page.locator("#waiting")).to_have_text("A cold one")
    goes_on.set()
    for _ in range(2):
        await expect(page.locator(".parts > *")).to_have_text(
            ["A colour", "Red", "A cold one", "Blue"]
        )
        await finished(page)
        await expect(page.locator("#waiting")).to_be_empty()
        await page.reload()
    assert [*map(said, asked)] == [["A colour"], ["A colour", "Red", "A cold one"]]


async def test_a_message_that_comes_too_late_is_never_lost(start, script, page):
    goes_on, held = asyncio.Event(), asyncio.Queue()
    asked = script(Reply(token("Red"), goes_on, end()), Reply(token("Blue"), asyncio.Event()))
    await page.goto((await start()).url)
    await page.route("**/steer", lambda route: held.put_nowait(route))
    await send(page, "one")
    await expect(page.locator(".markdown")).to_have_text("Red")
    await send(page, "two")
    late = await held.get()
    goes_on.set()
    await finished(page)
    await late.continue_()
    await expect(page.locator(".turn").last.locator(".parts > *")).to_have_text(["two", "Blue"])
    assert said(asked[1]) == ["one", "Red", "two"]

    await send(page, "three")
    await (await held.get()).abort()
    await page.reload()
    await expect(box(page)).to_have_value("three")
    await expect(page.locator(".turn")).to_have_count(2)
    await box(page).press("Enter")
    await (await held.get()).abort()
    await button(page, "New chat").click()
    await expect(box(page)).to_have_value("three")


async def test_a_failed_turn_can_be_retried(start, script, page):
    refusal = json_reply({"error": {"code": "invalid_api_key", "message": "Bad upstream key"}}, 401)
    asked = script(says("A"), refusal, says("B"), refusal, says("C"), refusal)
    await page.goto((await start()).url)
    await send(page, "one")
    await finished(page)
    await send(page, "two")
    await expect(page.locator(".notice.error")).to_contain_text("Bad upstream key")
    await button(page, "Retry").click()
    await expect(page.locator(".parts > *")).to_have_text(["one", "A", "two", "B"])
    await expect(box(page)).to_be_focused()

    await button(page, "Regenerate").click()  # it fails, so the answer that it would replace stays
    await expect(page.locator(".parts > *")).to_contain_text(["one", "A", "two", "B", "two", "Bad"])
    await button(page, "Retry").click()
    await expect(page.locator(".parts > *")).to_have_text(["one", "A", "two", "C"])
    assert said(asked[-1]) == ["one", "A", "two"]

    await send(page, "three")
    await expect(button(page, "Retry")).to_be_visible()
    await expect(page.get_by_role("dialog")).to_be_hidden()
    await page.reload()
    await expect(box(page)).to_have_value("three")


async def test_on_a_phone_under_a_prefix_with_chinese_input(cleanup, page):
    gateway = await cleanup.enter_async_context(Gateway(demo=True, store="memory"))
    site = await cleanup.enter_async_context(serving(Starlette(routes=[Mount("/ai", gateway)])))
    await page.set_viewport_size({"width": 360, "height": 640})
    await page.goto(f"{site.url}/ai")
    await box(page).focus()
    keyboard = await page.context.new_cdp_session(page)
    composing = {"text": "nihao", "selectionStart": 5, "selectionEnd": 5}
    await keyboard.send("Input.imeSetComposition", composing)
    await keyboard.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
    await keyboard.send("Input.insertText", {"text": "你好"})
    await page.keyboard.press("Shift+Enter")
    await page.keyboard.insert_text("x" * 200)
    await page.keyboard.press("Enter")
    await finished(page)
    assert await page.locator(".question").text_content() == "你好\n" + "x" * 200
    await expect(page.locator(".markdown")).to_contain_text("scripted model")
    for name in ("html", "#scroller"):
        assert await page.locator(name).evaluate("node => node.scrollWidth") <= 360

    await button(page, "Timeline").click()
    await expect(page.locator(".bar.is-model")).to_be_visible()
    await button(page, "Back").click()
    await expect(button(page, "Timeline")).to_be_focused()

    await send(page, "The weather in Rome?")
    await expect(page.locator("dl.data")).to_contain_text("Humidity")
    await button(page, "Menu").click()
    await link(page, "Runs").click()
    await page.locator("a.run").last.click()
    await expect(page.locator(".bar.is-model:visible")).to_have_count(1)
    await button(page, "Back").click()
    await expect(page.locator("a.run").last).to_be_focused()
    assert await page.locator("#runs").evaluate("node => node.scrollWidth") <= 360
