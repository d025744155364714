"""The page never shows something stale as live."""

import json
import shutil
import signal
from asyncio import gather, to_thread

import pytest
from playwright.async_api import expect

from tests.browser import PHONE, inked
from tests.support import Daemon, eventually, fixes, until_now, walk

pytestmark = pytest.mark.asyncio(loop_scope="session")


@pytest.fixture(scope="module")
def service(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("freshness")
    with Daemon(folder, shutil.copytree(trained, folder / "site")).start() as daemon:
        daemon.post(fixes(until_now(walk("8-0 3-0")), agent="ada"))
        yield daemon


async def test_a_frozen_daemon_is_noticed_its_people_expire_and_the_page_recovers(service, visit):
    async with visit(f"{service.http}/#ada", clock=True, **PHONE) as page:
        await expect(page.locator("#state")).to_have_text("live")
        await expect(page.locator("#goals li").first).to_contain_text("in 2 min")
        service.process.send_signal(signal.SIGSTOP)
        try:
            await page.clock.run_for(500)
            await page.clock.fast_forward(4_000)
            await expect(page.locator("#state")).to_have_text("no answer")
            await expect(page.locator("#people")).to_have_css("opacity", "0.5")
            await expect(page.locator("#about")).to_contain_text("On the move")
            await expect(page.locator("#goals")).not_to_contain_text("min")
            async with page.expect_request("**/v1/changes*"):  # it gives up on the request that hangs
                await page.clock.fast_forward("05:00")
            await expect(page.locator("#about")).to_contain_text("Lost · heard 5 min ago")
            await expect(page.locator("#agents button")).to_have_text("adalost")
            await page.locator("#search").scroll_into_view_if_needed()
            await expect(page.locator("#link-notice")).to_contain_text("What you see is 5 min old")
            await expect(page.locator("#link-notice")).to_be_in_viewport(ratio=1)
        finally:
            service.process.send_signal(signal.SIGCONT)
        await expect(page.locator("#state")).to_have_text("live")
        await expect(page.locator("#about")).to_contain_text("On the move")
        await expect(page.locator("#people")).to_have_css("opacity", "1")


async def test_seven_tabs_all_work(service, visit):
    async with visit(service.http, viewport={"width": 200, "height": 400}) as first:
        tabs = [first, *await gather(*(first.context.new_page() for _ in range(6)))]
        await gather(*(tab.goto(service.http) for tab in tabs[1:]))
        service.post([{"agent": "bo", "node": "0-0"}, {"agent": "cy", "lat": 0, "lon": 0}])
        for tab in tabs:
            await expect(tab.locator("nav")).to_contain_text("2 agentsSources1 refused")


async def test_a_reload_shows_the_new_site_and_a_refused_one_says_why(service, visit):
    info = service.config.with_name("site") / "site.json"
    about = json.loads(info.read_text())
    async with visit(f"{service.http}/#ada") as page:
        await expect(page.locator("#goals")).to_contain_text("Bakery")
        info.write_text("{")
        service.process.send_signal(signal.SIGHUP)
        await expect(page.locator("#reload-notice")).to_contain_text("site.json is damaged")
        info.write_text(json.dumps(about | {"name": "Newtown", "credit": "© Surveys"}).replace('"Bakery"', '"Deli"'))
        async with page.expect_request("**/v1/agents/ada?past"):  # the chart is the new model's
            service.process.send_signal(signal.SIGHUP)
        await expect(page.locator("#notices")).to_have_text("The site has changed. This is now Newtown.")
        await expect(page.locator("#credit")).to_have_text("© Surveys")
        await expect(page.locator("#goals")).to_contain_text("Deli")


async def test_a_restart_on_another_site_and_then_with_another_password_leaves_nothing_old(
    daemon, trained, plaza, visit
):
    service = daemon()

    async def restart(password):
        await to_thread(service.stop)
        service.start(ready=False, TOMD_HTTP_PASSWORD=password)
        await to_thread(eventually, lambda: service.get("/readyz"))

    async def post(event):
        await page.evaluate("body => fetch(`${location.origin}/v1/events`, {method: 'POST', body})", json.dumps(event))

    await restart("sesame")
    async with visit(service.http.replace("//", "//me:sesame@")) as page:
        await post({"agent": "ada", "node": "0-0"})
        await page.locator("[data-name=ada]").click()
        await expect(page.locator("#name")).to_have_text("ada")
        await expect(page.locator("#scale")).to_have_text("100 m")

        # A page that sleeps sees no request fail.
        await page.evaluate("Object.defineProperty(document, 'hidden', {value: true, configurable: true}); 0")
        settings = service.config.read_text().replace(str(trained), str(plaza))
        service.config.write_text(settings.replace('"state"', '"other"'))
        await restart("sesame")
        await expect(page.locator("#state")).not_to_have_text("live")
        await page.evaluate("delete document.hidden; document.dispatchEvent(new Event('visibilitychange'))")
        await expect(page.locator("#swap-notice")).to_contain_text("This is now plaza")
        await expect(page.locator("#scale")).to_have_text("10 m")
        await expect(page.locator("#about")).to_have_text("tomd is not following this agent now.")
        await inked(page, "ground")

        await post({"agent": "zed", "x": 9, "y": 9})
        await expect(page.locator("#agents")).to_contain_text("zed")
        await to_thread(service.stop)
        await expect(page.locator("#state")).to_have_text("no daemon")
        await restart("changed")
        await expect(page.locator("#state")).to_have_text("signed out")
        await expect(page.locator("#link-notice")).to_contain_text("no longer accepts this page's password")
        await expect(page.locator("main")).to_have_text("", use_inner_text=True)
