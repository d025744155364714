"""The live page in real Chromium."""

from contextlib import asynccontextmanager

from playwright.async_api import async_playwright


@asynccontextmanager
async def open_page(chromium, url, **options):
    """Fails if the page throws, or asks any other server for anything."""
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        page, errors, requests = await browser.new_page(**options), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        await page.goto(url)
        yield page
        await browser.close()
    assert errors == []
    assert all(each.startswith("http://127.0.0.1:") for each in requests)
