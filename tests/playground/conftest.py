"""One browser for all these tests, which must therefore share an event loop."""

import shutil
from contextlib import AsyncExitStack

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.support.model import MockModel, json_reply

MODELS = json_reply({"data": [{"id": "big"}, {"id": "mock"}]})
expect.set_options(timeout=20_000)


@pytest_asyncio.fixture(loop_scope="session")
async def model():
    async with MockModel() as mock:
        yield mock


@pytest_asyncio.fixture(loop_scope="session")
async def cleanup(model):
    async with AsyncExitStack() as stack:
        yield stack


@pytest_asyncio.fixture(scope="package", loop_scope="session")
async def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=chromium)


@pytest_asyncio.fixture(loop_scope="session")
async def page(browser, cleanup):
    """Fails its test if a script throws or the content security policy has to step in."""
    page = await browser.new_page(permissions=["clipboard-read", "clipboard-write"])
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    yield page
    await page.close()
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
