import asyncio
import json
import shutil
import time
from urllib.parse import quote

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import expect

from tests.browser import open_page
from tests.plaza import cross
from tests.scripted import Scripted
from tests.support import fixes, latlon, program, until_now, walk

MARKUP = "<img src=x onerror=\"document.title='run'\">"
INKED = """id => {
  const canvas = document.getElementById(id);
  return canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean);
}"""
expect.set_options(timeout=20_000)


@pytest.fixture
def chromium():
    return program("chromium", "Chromium")


async def inked(page, canvas):
    async with asyncio.timeout(20):
        while not await page.evaluate(INKED, canvas):
            await asyncio.sleep(0.1)


async def test_a_walker_is_drawn_chosen_and_followed_and_names_stay_text(daemon, trained, tmp_path, chromium):
    site = shutil.copytree(trained, tmp_path / "site")
    (site / "site.json").write_text((site / "site.json").read_text().replace('"Bakery"', json.dumps(MARKUP)))
    service, events = daemon(site=site).start(), fixes(until_now(walk("8-0 1-0")), agent=MARKUP)
    async with open_page(chromium, service.http) as page:
        await expect(page.locator("#note")).to_contain_text("Nobody yet")
        service.post(events[:-9])
        await page.locator("#agents button").click()
        await expect(page.locator("#name")).to_have_text(MARKUP)
        service.post([*events[-9:], {"agent": "bo", "lat": 0, "lon": 0}])
        best = service.json(f"/v1/goals/{quote(MARKUP)}")["goals"][0]
        await expect(page.locator("#goals li").first).to_contain_text(MARKUP)
        await expect(page.locator("#goals b").first).to_have_text(f"{best['p']:.0%}")
        await expect(page.locator("#sources")).to_contain_text("1 refused, off_map")
        for canvas in ("ground", "trails", "people", "chart"):
            await inked(page, canvas)
        assert (await page.title(), await page.locator("img").count()) == ("tomd", 0)

        service.stop()
        await expect(page.locator("#state")).to_have_text("no daemon")
        await asyncio.to_thread(service.start)
        await expect(page.locator("#state")).to_have_text("live")
        await expect(page.locator("#name")).to_have_text(MARKUP)


async def test_a_site_in_metres_is_drawn_to_scale_with_its_tracks(daemon, plaza, chromium):
    service = daemon(site=plaza, trips={"anonymous": True}, publish={"waypoints": [2, 4]}).start()
    async with open_page(chromium, service.http) as page:
        await expect(page.locator("#scale")).to_have_text("10 m")
        metre = (await page.locator("#scale").bounding_box())["width"] / 10
        service.post(cross("7", 22 + 40j, 1, 20, time.time() - 20, rate=0.25))
        await expect(page.locator("#count")).to_have_text("1 agent")
        box = await page.locator("#people").bounding_box()
        await page.mouse.click(box["width"] / 2 + 12 * metre, box["height"] / 2 - 10 * metre)
        await expect(page.locator("#name")).to_have_text("7")


async def test_on_a_dark_phone_a_tap_picks_one_of_two_thousand(daemon, chromium):
    service, phone = daemon().start(), {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
    prior = [dict(zip(("lat", "lon"), latlon(n % 50 * 9, n // 50 * 3)), agent=f"a-{n}") for n in range(1_999)]
    service.post([*prior, {"agent": "middle", "node": "4-4"}])
    async with open_page(chromium, service.http, color_scheme="dark", **phone) as page:
        await expect(page.locator("#count")).to_have_text("2,000 agents")
        await inked(page, "people")
        await page.locator("#people").tap()
        await expect(page.locator("#name")).to_have_text("middle")
        await expect(page.locator("body")).to_have_css("background-color", "rgb(25, 28, 33)")
        assert await page.evaluate("document.documentElement.scrollWidth") == 360
        await page.locator("#search").fill("A-199")
        await expect(page.locator("#agents button")).to_have_count(10)


async def test_a_text_agent_shows_its_actions_and_particles(daemon, chromium):
    async with Scripted("openai").serving() as server:
        service = await asyncio.to_thread(daemon(site=None, llm={"url": server.url}).start)
        events = [{"action": action, "goals": ["brew tea", "walk dog"]} for action in ("boils water for tea", MARKUP)]
        await asyncio.to_thread(service.post, events, "/v1/events/cook")
        async with open_page(chromium, f"{service.http}/#cook") as page:
            await expect(page.locator("#actions li:not(.waiting)")).to_have_text(["boils water for tea", MARKUP])
            await expect(page.locator("#particles li").first).to_contain_text("brew tea")
            await expect(page.locator("#map")).to_be_hidden()
            await inked(page, "chart")


async def test_a_page_of_another_origin_gets_nothing_in_or_out(daemon, chromium):
    async def blank(_):
        return web.Response(text="<p>elsewhere", content_type="text/html")

    service, app = daemon().start(), web.Application()
    app.router.add_get("/", blank)
    attempts = """async (tomd) => {
      await fetch(`${tomd}/v1/events/ada`, {method: "POST", mode: "no-cors", body: '{"node": "0-0"}'}).catch(() => {});
      return fetch(`${tomd}/v1/goals`).then(() => "read", () => "blocked");
    }"""
    async with TestServer(app) as elsewhere, open_page(chromium, str(elsewhere.make_url("/"))) as page:
        assert await page.evaluate(attempts, service.http) == "blocked"
    assert service.metric("tomd_events_accepted_total") == 0


async def test_a_questions_network_is_drawn_and_a_correction_runs_it_again(daemon, chromium):
    story = f"Ada puts {MARKUP} in the basket. Ada leaves. Bo moves it to the box."
    async with Scripted("openai").serving() as server:
        service = await asyncio.to_thread(daemon(site=None, llm={"url": server.url}).start)
        async with open_page(chromium, service.http) as page:
            await page.locator("#open-ask").click()
            for field, text in {
                "story": story,
                "question": "Where does Ada think it is?",
                "choices": "box\nbasket",
            }.items():
                await page.locator(f"#{field}").fill(text)
            await page.locator("#submit").click()
            await expect(page.locator("#verdict")).to_have_text("basket (100%)")
            await expect(page.locator("#graph g")).to_have_text(["observation 3", "belief 3"])
            await page.locator("#graph g").first.click()
            await expect(page.locator("#hypotheses")).to_contain_text(MARKUP)
            await page.locator("#correction").fill("Ada peeks, and sees it go into the box.")
            await page.locator("#correct").click()
            await expect(page.locator("#verdict")).to_have_text("box (100%)")
            assert await page.locator("img").count() == 0
