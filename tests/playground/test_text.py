"""How the page shows what models, tools and users wrote."""

import asyncio
import json

from playwright.async_api import expect

from tests.playground.steps import button, copied, finished, in_the_browsers_loop, send
from tests.support.model import Reply, calls, chunk, end, token

pytestmark = in_the_browsers_loop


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
    await expect(page.locator(":is(main, aside, nav) :is(img, script, link)")).to_have_count(0)
    await expect(page.locator(".turn a")).to_have_attribute("href", f"{gateway.url}/leak")
    assert all(url.startswith(gateway.url) and "leak" not in url for url in fetched)


async def test_text_can_be_copied_while_it_streams(start, script, page):
    more, code, last = asyncio.Event(), asyncio.Event(), asyncio.Event()
    steps = [token("Keep this and"), more, token(" **more**\n\n```\none"), code, token(" two")]
    script(Reply(steps, last, end()))
    await page.goto((await start()).url)
    await send(page, "hi")
    await page.get_by_text("Keep this and").dblclick(position={"x": 5, "y": 10})
    more.set()
    await expect(page.locator(".markdown pre")).to_have_text("one")
    await page.keyboard.press("Control+C")
    assert await copied(page) == "Keep"

    await button(page, "Copy").hover()
    await page.mouse.down()
    code.set()
    await expect(page.locator(".markdown pre")).to_have_text("one two")
    await page.mouse.up()
    await expect(button(page, "Copied")).to_be_visible()
    assert await copied(page) == "one two"
    last.set()


MARKDOWN = {
    "- a\n\t- b": "<ul><li><p>a</p><ul><li><p>b</p></li></ul></li></ul>",
    "```\n    ```\n```": "<figure><pre>    ```</pre></figure>",
    "*.py or `*.js`, *`a` b*": "<p>*.py or <code>*.js</code>, <em><code>a</code> b</em></p>",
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
    "(see http://h/Paris_(Texas)), (http://h/a).": (
        "<p>(see <a>http://h/Paris_(Texas)</a>), (<a>http://h/a</a>).</p>"
    ),
    "见http://h/wiki/北京，或（http://h/a?b=1）。http://h/c了解": (
        "<p>见<a>http://h/wiki/北京</a>，或（<a>http://h/a?b=1</a>）。<a>http://h/c</a>了解</p>"
    ),
    "http://h/Zürich! “http://h/a”": "<p><a>http://h/Zürich</a>! “<a>http://h/a</a>”</p>",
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
