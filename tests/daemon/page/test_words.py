"""Agents that send text, the language model's state, and questions."""

import asyncio

import pytest
import shapely
from playwright.async_api import expect

from tests.browser import MARKUP, PHONE
from tests.scripted import refusal
from tomd.clients.messages import ENCODERS
from tomd.clients.questions import Answer, Cost, Sentence, Trial, Variable

pytestmark = pytest.mark.asyncio(loop_scope="session")
STORY = f"Ada puts {MARKUP} in the basket. Ada leaves. Bo moves it to the box."
FORM = {"story": STORY, "question": "Where does Ada think it is?", "choices": "box\nbasket"}
NOTE_CAPTIONS = """caption => {
  window.captions = [];
  new MutationObserver(() => captions.push(caption.textContent)).observe(caption, {subtree: true, characterData: true});
}"""


async def act(service, agent, *actions):
    events = [{"action": action, "goals": ["brew tea", "walk dog"]} for action in actions]
    await asyncio.to_thread(service.post, events, f"/v1/events/{agent}")


async def fill(page, **fields):
    for field, text in fields.items():
        await page.locator(f"#{field}").fill(text)


def hold(llm):
    """Keeps the server from answering until the event that is returned is set."""
    released = asyncio.Event()
    llm.gate = lambda body: released.wait()
    return released


async def test_a_text_agent_shows_its_actions_in_number_and_what_waits_for_the_llm(text_daemon, llm, visit):
    await act(text_daemon, "cook", "boils water for tea", MARKUP)
    async with visit(f"{text_daemon.http}/#cook") as page:
        await expect(page.locator("#actions li:not(.waiting)")).to_have_text(["boils water for tea", MARKUP])
        await expect(page.locator("#goals li").first).to_contain_text("brew tea")
        await expect(page.locator("#map")).to_be_hidden()
        await page.locator("#to").evaluate(NOTE_CAPTIONS)
        await act(text_daemon, "cook", *(f"stirs the tea {n}" for n in range(20)))
        await expect(page.locator("#to")).to_have_text("after action 22")
        assert max(int(each.split()[-1]) for each in await page.evaluate("captions")) == 22
        folded = text_daemon.json("/v1/agents/cook")["folded"]
        await expect(page.locator("#folded")).to_contain_text(f"the first {folded} actions")
        await expect(page.locator("#actions")).to_have_attribute("start", str(folded + 1))

        llm.fault = lambda body: refusal(401)
        await act(text_daemon, "cook", "takes the leash")
        await act(text_daemon, "new", "opens the door", "goes out")
        await expect(page.locator("#state")).to_have_text("text on hold")
        await expect(page.locator("#llm-notice")).to_contain_text("is unauthorised. The server answered 401")
        await expect(page.locator("#llm-notice")).to_contain_text("3 actions are waiting")
        await expect(page.locator("#pending")).to_contain_text("These goals leave out 1 action")
        await page.locator("[data-name=new]", has_text="2 actions waiting").click()
        await expect(page.locator("#pending")).to_contain_text("There are no goals yet")
        await expect(page.locator("#goals")).to_have_count(0)
        llm.fault = lambda body: None
        await expect(page.locator("#state")).to_have_text("live")


async def test_an_answer_stays_with_its_question_through_edits_failures_and_a_reload(text_daemon, llm, visit):
    async with visit(text_daemon.http) as page:
        await page.locator("#open-ask").click()
        await fill(page, **FORM)
        await page.locator("#submit").click()
        await expect(page.locator("#verdict")).to_have_text("basket (100%)")
        await expect(page.locator("#account")).to_contain_text("Answered by sage-1 in")
        await fill(page, question=(other := "Where does Bo think it is?"))
        await page.reload()
        await expect(page.locator("#story")).to_have_value(STORY)
        await expect(page.locator("#question")).to_have_value(other)
        await expect(page.locator("#asked")).to_have_text(FORM["question"])
        await expect(page.locator("#edited")).to_be_visible()
        await expect(page.get_by_label("Change asked")).to_be_disabled()

        released = hold(llm)
        await page.locator("#submit").click()
        await expect(page.locator("#progress")).to_contain_text("Waiting for sage-1")
        await expect(page.locator("#answer")).to_have_count(0)
        async with page.expect_event("requestfailed", lambda request: request.url.endswith("/ask")):
            await page.locator("#cancel").click()
        await page.locator("#submit").click()
        await fill(page, question="x" * 1_001)
        await page.locator("#submit").click()
        released.set()
        await expect(page.locator("#failure")).to_contain_text("at most 1,000 characters.")
        await expect(page.locator("#answer")).to_have_count(0)


async def test_the_live_agents_box_stays_as_it_was_left_and_its_answer_goes_with_it(text_daemon, llm, visit):
    await asyncio.gather(*(act(text_daemon, name, "boils water for tea") for name in ("al", "di")))
    async with visit(f"{text_daemon.http}/#al") as page:
        await expect(page.locator("#actions")).to_be_visible()
        await page.locator("#open-ask").click()
        await page.locator("#live").uncheck()
        await page.keyboard.press("Escape")
        await page.locator("#open-ask").click()
        await expect(page.locator("#live")).not_to_be_checked()
        await page.locator("#live").check()
        await fill(page, question="What does he want?", choices="tea\nsoup")
        await page.locator("#submit").click()
        await expect(page.locator("#account")).to_contain_text("About al.")
        assert "boils" not in await page.evaluate("JSON.stringify(sessionStorage)")
        await act(text_daemon, "al", "takes the leash")
        await page.get_by_label("Change asked").click()
        await page.locator("#correction").select_option("action")
        await page.locator("#correct").click()
        await expect(page.locator("#reading")).to_contain_text("what someone will do")
        await expect(page.locator("#sentences")).not_to_contain_text("leash")
        await page.locator("#close-ask").click()
        await page.locator("[data-name=di]").click()
        await expect(page.locator("#name")).to_have_text("di")
        await page.locator("#ask-about").click()
        await expect(page.locator("#live-name")).to_have_text("di")
        await expect(page.locator("#answer")).to_have_count(0)


async def test_a_correction_shows_before_and_after_and_one_that_failed_is_not_sent_again(text_daemon, llm, visit):
    async with visit(text_daemon.http) as page:
        await page.locator("#open-ask").click()
        await fill(page, **FORM)
        await page.locator("#submit").click()
        await page.get_by_label("Change agents").click()
        await fill(page, correction="x" * 20_001)
        await page.locator("#correct").click()
        await expect(page.locator("#failure")).to_contain_text("The answer is unchanged.")

        await expect(page.locator("#sentences .tag")).to_have_text(["witnessed", "witnessed", "missed"])
        await expect(page.locator("#mind")).to_contain_text("basket")
        async with page.expect_request("**/v1/ask") as sent:
            await page.get_by_text("Mark as witnessed").click()
        assert list((await sent.value).post_data_json["corrections"].values()) == [STORY.replace(". ", ".\n")]
        await expect(page.locator("#sentences .missed")).to_have_count(0)
        await expect(page.locator("#odds tr")).to_have_text(["ChoiceBeforeCorrected", "box0%100%", "basket100%0%"])
        await expect(page.locator("#corrections ins")).to_have_text("Bo moves it to the box.")
        await page.locator("#corrections").get_by_text("Undo").click()
        await expect(page.locator("#verdict")).to_have_text("basket (100%)")
        await expect(page.locator("#corrections")).to_have_count(0)


def long_answer():
    """One whose network has twelve steps, and whose story was not all read."""
    even, model = [0.5, 0.5], [Variable("goal", [], ["tea", "soup"], [0.9, 0.1], [[0.5, 0.5]])]
    for n in range(1, 13):
        parents = [f"observation {n}", *[f"belief {n - 1}"] * (n > 1)]
        model += [
            Variable(f"observation {n}", [], [MARKUP, ""], even, [even]),
            Variable(f"belief {n}", parents, ["It is hot.", "It is cold."], even, [even] * 2 ** len(parents)),
            Variable(f"action {n}", [f"belief {n}", "goal"], ["Ada stirs."], [1], [[0.1], [0.2], [0.3], [0.4]]),
        ]
    story = [Sentence("It rains.", None), Sentence("Ada lifts the lid.", 1, "Ada sees tea."), Sentence("Bo hums.", 0.4)]
    tried = [Trial(["goal"], -0.9), Trial(["goal", "belief 12"], -0.3), Trial(["goal", "belief 11"], -0.5)]
    reasoning = ("goal", ["Ada"], [], model, -0.3, tried, Cost(), story)
    return Answer(None, 0, [0.9, 0.1], ["tea", "soup"], *reasoning, forgotten=8, llm="big")


async def test_a_loading_model_shows_progress_and_every_box_of_a_large_network_can_be_reached(text_daemon, visit):
    status, asked = text_daemon.json("/v1/status"), asyncio.Queue()
    status["llm_status"]["questions"] = {"model": "big", "state": "loading", "stage": "downloading", "share": 0.25}
    async with visit(text_daemon.http, **PHONE) as page:
        await page.route("**/v1/status", lambda route: route.fulfill(json=status))
        await page.route("**/v1/ask", lambda route: asked.put_nowait(route))
        await page.locator("#open-ask").click()
        await fill(page, **FORM)
        await page.locator("#submit").click()
        await expect(page.locator("#progress")).to_contain_text("Downloading big")
        await expect(page.locator("progress")).to_have_js_property("value", 0.25)

        await (await asked.get()).fulfill(body=ENCODERS["json"](long_answer()))
        await expect(page.locator("#sentences .tag")).to_have_text(["left out", "witnessed", "missed 60%"])
        await expect(page.locator("#forgotten")).to_contain_text("first 8 actions")
        await page.locator("#reasoning summary").click()
        await expect(page.locator("#tried [aria-current=true]")).to_contain_text("goal, belief 12 chosen")
        corners = await page.locator("#network g").evaluate_all("all => all.map(box => box.getBoundingClientRect())")
        boxes = [shapely.box(each["left"], each["top"], each["right"], each["bottom"]) for each in corners]
        assert (len(boxes), shapely.union_all(boxes).area) == (37, pytest.approx(shapely.area(boxes).sum()))
        await page.locator("#network g", has_text="action 12").tap()
        await expect(page.locator("#likelihoods th")).to_have_text(["If belief 12 is", "If goal is", "A"])
        await expect(page.locator("#likelihoods tbody tr").nth(1)).to_have_text("It is hot.soup20%")
        await page.locator("#network g", has_text="observation 7").press("Enter")
        await expect(page.locator("#hypotheses")).to_contain_text(MARKUP)
        await expect(page.locator("#variable").get_by_label("Change observation 7")).to_be_enabled()
        assert await page.locator("#ask").evaluate("dialog => dialog.scrollWidth") == 360
