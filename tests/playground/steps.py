"""What a user does on the page."""

import pytest
from playwright.async_api import expect

in_the_browsers_loop = pytest.mark.asyncio(loop_scope="session")
KEY = "k" * 32


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name)


def box(page):
    return page.get_by_label("Message")


async def send(page, message):
    await box(page).fill(message)
    await page.keyboard.press("Enter")


async def finished(page, turns=1):
    await expect(page.locator(".turn[aria-busy=false]")).to_have_count(turns)


async def enter_key(page, key):
    await page.get_by_label("API key").fill(key)
    async with page.expect_event("load"):
        await page.keyboard.press("Enter")


async def copied(page):
    return await page.evaluate("navigator.clipboard.readText()")


def said(request):
    """The texts that the model was sent."""
    return [message["content"] for message in request.body["messages"]]
