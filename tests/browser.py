"""The live page in real Chromium."""

import asyncio
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from playwright.async_api import async_playwright, expect

from tests.support import program

PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
MARKUP = "<img src=x onerror=\"document.title='run'\">"
_INKED = """id => {
  const canvas = document.getElementById(id);
  return canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean);
}"""

expect.set_options(timeout=20_000)


@asynccontextmanager
async def chromium():
    async with async_playwright() as playwright:
        # With no GPU, plain software drawing takes far less CPU than an emulated one.
        yield (
            browser := await playwright.chromium.launch(
                executable_path=program("chromium", "Chromium"), args=["--disable-gpu"]
            )
        )
        await browser.close()


@asynccontextmanager
async def open_page(browser, url, clock=False, **options):
    """Fails if the page throws, takes a name for markup, or asks any other server for anything.

    With `clock`, `page.clock` can move the page's time on.
    """
    async with await browser.new_context(**{"reduced_motion": "reduce"} | options) as context:
        page, errors, hosts = await context.new_page(), [], set()
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        if clock:
            await page.clock.install()
        await page.goto(url)
        yield page
        assert await page.locator("img").count() == 0
    assert (errors, hosts) == ([], {"127.0.0.1"})


async def inked(page, canvas):
    """Waits until something is drawn on a canvas."""
    async with asyncio.timeout(20):
        while not await page.evaluate(_INKED, canvas):
            await asyncio.sleep(0.05)
