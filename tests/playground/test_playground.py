import asyncio
import json
import shutil

import pytest
from playwright.async_api import async_playwright, expect
from starlette.applications import Starlette
from starlette.routing import Mount

from gateway import Gateway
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

MODELS = json_reply({"data": [{"id": "mock"}, {"id": "big"}]})
expect.set_options(timeout=20_000)


@pytest.fixture
async def page(cleanup):
    """Fails its test if a script throws or the content security policy has to step in."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        page = await browser.new_page(permissions=["clipboard-read", "clipboard-write"])
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        yield page
        await browser.close()
    assert faults == []


@pytest.fixture
def script(model):
    """Scripts the model's answers, apart from its list of models. Returns the requests for them."""

    def script(*replies):
        asked = []

        def reply(received):
            if received.path.endswith("/models"):
                return MODELS
            asked.append(received)
            return replies[min(len(asked), len(replies)) - 1]

        model.script(reply)
        return asked

    return script


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def send(page, message):
    await page.get_by_label("Message").fill(message)
    await page.keyboard.press("Enter")


async def finished(page, turns=1):
    await expect(page.locator(".turn[aria-busy=false]")).to_have_count(turns)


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
    writing = await page.locator(".bar.is-arguments").bounding_box()
    running = await page.locator(".bar.is-tool").first.bounding_box()
    assert writing["x"] < running["x"] < writing["x"] + writing["width"]
    await expect(page.locator("#tokens")).to_have_text("20 / 10")

    await page.get_by_role("tab", name="Timeline").press("ArrowRight")
    await expect(page.locator("#events b").first).to_have_text("start")
    await expect(page.locator("#events b").last).to_have_text("done")


async def test_approvals_by_keyboard_and_after_a_reload(start, script, page, shop):
    asked = script(calls(("refund", {"order": 1}), ("refund", {"order": 2})), says("Done."))
    await page.goto((await start(*shop.tools)).url)
    await send(page, "hi")
    await expect(button(page, "Approve")).to_have_count(2)
    await page.reload()
    await page.get_by_label("Reason to deny").last.fill("too dear")
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(page.locator(".tool").last).to_contain_text("Denied")
    await button(page, "Approve").press("Enter")
    await finished(page)
    assert shop.refunded == [1]
    assert "too dear" in asked[1].body["messages"][-1]["content"]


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
    proxy.cut()
    three.set()
    await finished(page, 2)
    await expect(answers).to_have_text(["Hello.", "1 2 3"])
    assert [[m["content"] for m in request.body["messages"]] for request in asked] == [
        ["first"],
        ["first", "Hello.", "second"],
    ]


async def test_stop_and_new_chat_end_the_run(start, model, script, page):
    asked = script(Silence(), Reply(token("Half"), asyncio.Event()))
    gateway = await start(runs={"heartbeat": 600, "grace": 600})
    await page.goto(gateway.url)
    await expect(page.get_by_label("Model")).to_have_value("mock")
    await send(page, "first")
    await model.request(1)
    await page.reload()  # before any event: the page must join the run, not start another
    await button(page, "Stop").click()
    await expect(page.locator(".notice")).to_have_text("Stopped.")
    await asked[0].hung_up.wait()

    await send(page, "second")
    await expect(page.locator(".markdown")).to_have_text("Half")
    async with page.expect_response(lambda r: r.request.method == "DELETE") as deletion:
        await button(page, "New chat").click()
    assert (await deletion.value).status == 204
    await asked[1].hung_up.wait()
    await expect(page.locator("#welcome")).to_be_visible()
    assert len(asked) == 2


async def test_key_pickers_and_curl(start, script, page, shop):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    key, message = "k" * 32, 'it\'s "$HOME" `id` \\ 北京'
    refusal = json_reply({"error": {"code": "invalid_api_key", "message": "Bad upstream key"}}, 401)
    asked = script(says("ok"), says("ok"), refusal)
    await page.goto((await start(*shop.tools, keys={"app": {"key": key}})).url)
    await page.get_by_label("API key").fill("wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("did not accept that key")).to_be_visible()
    await page.get_by_label("API key").fill(key)
    await page.keyboard.press("Enter")

    await page.get_by_label("Model").select_option("big")
    await page.get_by_role("button", name="Tools 2").click()
    await page.locator("input[name=refund]").uncheck()
    await page.reload()
    await expect(page.get_by_label("Model")).to_have_value("big")
    await expect(page.locator("#tool-count")).to_have_text("1/2")
    await send(page, message)
    await button(page, "Copy as curl").click()
    await expect(button(page, "Copied")).to_be_visible()
    command = await page.evaluate("navigator.clipboard.readText()")
    assert key not in command
    shell = await asyncio.create_subprocess_shell(
        f"GATEWAY_API_KEY={key}; {command}", stdout=-1, stderr=-1
    )
    assert b'"reason":"stop"' in (await shell.communicate())[0]
    for body in (asked[0].body, asked[1].body):
        assert (body["model"], body["messages"][-1]["content"]) == ("big", message)
        assert [tool["function"]["name"] for tool in body["tools"]] == ["find_order"]

    await send(page, "again")
    await expect(page.locator(".notice.error")).to_contain_text("Bad upstream key")
    await expect(page.get_by_role("dialog")).to_be_hidden()


async def test_text_from_models_and_tools_stays_text(start, script, page, shop):
    gateway = await start(*shop.tools)
    text = (
        "<img src=/leak onerror=alert(1)><script>alert(1)</script><link rel=prefetch href=/leak> "
        f"![x]({gateway.url}/leak) [y](javascript:alert(1)) [z](data:text/html,z) [w](/leak)"
    )
    script(
        calls(("find_order", {"name": text}), (text, {})),
        Reply(chunk({"reasoning": text}), token(text), end()),
    )
    shop.open()
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    await page.goto(gateway.url)
    await send(page, text)
    await finished(page)
    await page.get_by_role("tab", name="Events").click()
    await expect(page.locator(".markdown")).to_contain_text("<script>alert(1)</script>")
    await expect(page.locator(":is(main, aside) :is(img, script, link)")).to_have_count(0)
    await expect(page.locator("a")).to_have_attribute("href", f"{gateway.url}/leak")
    assert all(url.startswith(gateway.url) and "leak" not in url for url in fetched)


async def test_on_a_phone_under_a_prefix_with_chinese_input(cleanup, page):
    gateway = await cleanup.enter_async_context(Gateway(demo=True, store="memory"))
    site = await cleanup.enter_async_context(serving(Starlette(routes=[Mount("/ai", gateway)])))
    await page.set_viewport_size({"width": 360, "height": 640})
    await page.goto(f"{site.url}/ai")
    await page.get_by_label("Message").focus()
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
    await expect(page.locator(".bar.is-answer")).to_be_visible()
    await button(page, "Back to chat").click()
    await expect(button(page, "Timeline")).to_be_focused()


MARKDOWN = {
    "# Title\ntext": "<h2>Title</h2><p>text</p>",
    "**a *b*** ~~c~~ `*d*` \\*e": (
        "<p><strong>a <em>b</em></strong> <del>c</del> <code>*d*</code> *e</p>"
    ),
    "*a **b** c*": "<p><em>a <strong>b</strong> c</em></p>",
    "snake_case_name, 2 * 3 * 4": "<p>snake_case_name, 2 * 3 * 4</p>",
    "**北京：**晴": "<p><strong>北京：</strong>晴</p>",
    "1. a\n\n2. b\n   - c\n\nd": (
        "<ol><li><p>a</p></li><li><p>b</p><ul><li><p>c</p></li></ul></li></ol><p>d</p>"
    ),
    "> a\n> b\n\n---": "<blockquote><p>a\nb</p></blockquote><hr>",
    "x\n\ny\n| a | b |\n|---|--:|\n| 1 \\| 2 | 3 |": (
        "<p>x</p><p>y</p><div><table><thead><tr><th>a</th><th>b</th></tr></thead>"
        "<tbody><tr><td>1 | 2</td><td>3</td></tr></tbody></table></div>"
    ),
    "```py\n# a\n\n  <b>\n```\nc": "<figure><pre># a\n\n  &lt;b&gt;</pre></figure><p>c</p>",
    "See http://127.0.0.1/a_b_c, [d](mailto:d@e)。": (
        "<p>See <a>http://127.0.0.1/a_b_c</a>, <a>d</a>。</p>"
    ),
    ">" * 5000: "<blockquote>" * 12 + f"<p>{'&gt;' * 4988}</p>" + "</blockquote>" * 12,
}

RENDER = """async (texts) => {
  const { Markdown } = await import("./playground/markdown.js");
  const render = (pieces) => {
    const view = new Markdown();
    for (const piece of pieces) view.append(piece), view.draw();
    for (const caption of view.node.querySelectorAll("figcaption")) caption.remove();
    return view.node.innerHTML.replace(/ [a-z]+="[^"]*"/g, "");
  };
  return JSON.stringify(texts.map((text) => [render([text]), render(text)]));
}"""


async def test_markdown_is_the_same_whole_or_letter_by_letter(start, script, page):
    script()
    await page.goto((await start()).url)
    rendered = json.loads(await page.evaluate(RENDER, list(MARKDOWN)))
    assert rendered == [[html, html] for html in MARKDOWN.values()]
