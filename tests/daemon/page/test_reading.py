"""What the page shows of a site and the people on it."""

import json
import shutil
import time
from urllib.parse import quote

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import expect

from tests.browser import MARKUP, PHONE, inked
from tests.plaza import cross
from tests.support import Daemon, fixes, latlon, until_now, walk

pytestmark = pytest.mark.asyncio(loop_scope="session")


@pytest.fixture(scope="module")
def service(trained, tmp_path_factory):
    site = shutil.copytree(trained, (folder := tmp_path_factory.mktemp("reading")) / "site")
    (site / "site.json").write_text((site / "site.json").read_text().replace('"Bakery"', json.dumps(MARKUP)))
    with Daemon(folder, site).start() as daemon:
        yield daemon


async def test_a_walker_is_chosen_followed_to_a_place_and_graded_and_names_stay_text(service, visit):
    *events, last = fixes(until_now(walk("8-0 0-0")), agent=MARKUP)
    async with visit(service.http) as page:
        await expect(page.locator("#legend")).to_contain_text("on the move")
        service.post(events[:-9])
        await page.locator("#agents button", has_text=MARKUP).click()
        await expect(page.locator("#label")).to_contain_text(MARKUP[:20])
        service.post(events[-9:-5])
        best = service.json(f"/v1/goals/{quote(MARKUP)}")["goals"][0]
        await expect(page.locator("#goals li").first).to_contain_text(MARKUP)
        await expect(page.locator("#goals b").first).to_have_text(f"{best['p']:.0%}")
        await expect(page.locator("#chart polyline")).to_have_count(5)
        for canvas in ("ground", "trails", "people"):  # the spread is all that is drawn of trails here
            await inked(page, canvas)
        path = service.json(f"/v1/agents/{quote(MARKUP)}?paths")["bakery"]
        assert [path[-1]["lat"], path[-1]["lon"]] == pytest.approx(latlon(0, 0), abs=1e-4)
        assert [each["t"] for each in path[:2]] == [15, 30]
        assert len(path) < 6

        service.post([*events[-5:], last | {"end": True}])
        coming = service.json(f"/v1/goals/{quote(MARKUP)}")["next"]["goals"][0]
        await expect(page.locator("#next-goals li").first).to_have_text(f"{coming['name']}{coming['p']:.0%}")
        await expect(page.locator("#leaves")).to_contain_text("leave")
        await page.locator("#accuracy-tab").click()
        await expect(page.locator("#graded")).to_have_text("Accuracy on the latest trip")
        scores = service.json("/v1/status")["accuracy"]
        shown = await page.locator("[data-score=brier] td").all_text_contents()
        assert list(map(float, shown)) == pytest.approx([scores["tomd"]["brier"], scores["planner"]["brier"]], abs=1e-3)


async def test_find_is_forgiving_rows_keep_the_focus_and_a_choice_comes_into_view(service, visit):
    names = ["maria.hämäläinen/phone", "maria.hämäläinen/tablet", "Søren"]
    service.post([{"agent": name, "node": "8-8"} for name in names])
    async with visit(service.http) as page:
        rows, search = page.locator("#agents .who"), page.locator("#search")
        for typed, found in {
            "Tablet  hamalainen ": names[1:2],
            "soren": names[2:],
            "maria": names[:2],
            "zoe": [],
        }.items():
            await search.fill(typed)
            await expect(rows).to_have_text(found)
            assert await rows.evaluate_all("rows => rows.every(row => row.scrollWidth <= row.clientWidth)")
        await expect(page.locator("#note")).to_have_text("No agent matches “zoe”.")

        await search.fill("")
        await page.locator("#people").focus()
        for key in ["+"] * 4 + ["ArrowDown"] * 9:
            await page.keyboard.press(key)
        await (row := page.locator("#agents button", has_text="Søren")).focus()
        service.post([{"agent": f"early-{n}", "node": "0-0"} for n in range(50)])
        await expect(page.locator("#note")).to_contain_text("more are not listed")
        await expect(row).to_be_focused()
        await page.keyboard.press("Enter")
        await expect(page.locator("#name")).to_be_focused()
        await expect(page.locator("#label")).to_be_in_viewport(ratio=1)
        await expect(page.locator("#label")).to_have_text("Søren")


async def test_refusals_are_one_tap_away_and_their_hints_can_be_copied(service, visit):
    service.post([{"agent": "bo", "lat": 1}])
    async with visit(service.http, permissions=["clipboard-read", "clipboard-write"], **PHONE) as page:
        await page.locator("#sources-tab", has_text="1 refused").tap()
        await expect(refusal := page.locator(".refused")).to_be_in_viewport(ratio=1)
        await refusal.locator(".hint").select_text()
        service.post([{"agent": "bo", "lat": 1}])
        await expect(refusal).to_contain_text("2 refused: not a valid event")
        assert await page.evaluate("String(getSelection())") == "a fix needs both lat and lon"
        await refusal.get_by_text("Copy").tap()
        await expect(refusal).to_contain_text("Copied")
        assert await page.evaluate("navigator.clipboard.readText()") == "malformed: a fix needs both `lat` and `lon`"


async def test_a_page_of_another_origin_gets_nothing_in_or_out(service, visit):
    async def blank(_):
        return web.Response(text="<p>elsewhere", content_type="text/html")

    (app := web.Application()).router.add_get("/", blank)
    attempts = """async (tomd) => {
      await fetch(`${tomd}/v1/events/ada`, {method: "POST", mode: "no-cors", body: '{"node": "0-0"}'}).catch(() => {});
      return fetch(`${tomd}/v1/goals`).then(() => "read", () => "blocked");
    }"""
    async with TestServer(app) as elsewhere, visit(str(elsewhere.make_url("/"))) as page:
        assert await page.evaluate(attempts, service.http) == "blocked"
    assert service.json("/v1/goals/ada") is None


async def test_on_a_dark_phone_a_tap_picks_one_of_two_thousand_tracks_on_a_site_in_metres(daemon, plaza, visit):
    service = daemon(site=plaza).start()
    crowd = [{"agent": f"a-{n}", "x": n % 50, "y": n // 50 * 0.4} for n in range(1_999)]
    service.post([*crowd, *cross("7", 22 + 40j, 1, 20, time.time() - 20, rate=0.25)])
    async with visit(service.http, color_scheme="dark", **PHONE) as page:
        await expect(page.locator("#agents-tab")).to_have_text("2,000 agents")
        await expect(page.locator("#scale")).to_have_text("20 m")
        await inked(page, "people")
        metre, box = (
            (await page.locator("#scale").bounding_box())["width"] / 20,
            await page.locator("#people").bounding_box(),
        )
        await page.locator("#people").tap(
            position={"x": box["width"] / 2 + 12 * metre, "y": box["height"] / 2 - 12 - 10 * metre}
        )
        await expect(page.locator("#name")).to_have_text("7")
        await expect(page.locator("body")).to_have_css("background-color", "rgb(25, 28, 33)")
        assert await page.evaluate("document.documentElement.scrollWidth") == 360
