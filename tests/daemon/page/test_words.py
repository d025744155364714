"""Agents that send text, the language model's state, and questions."""

import asyncio
import json

import pytest
from playwright.async_api import expect

from tests.browser import MARKUP
from tests.scripted import refusal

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
        await expect(page.get_by_label("Correct asked")).to_be_disabled()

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
        await page.get_by_label("Correct agents").click()
        await fill(page, correction="x" * 20_001)
        await page.locator("#correct").click()
        await expect(page.locator("#failure")).to_contain_text("The answer is unchanged.")

        await page.locator("#reasoning summary").click()
        await expect(page.locator("#tried [aria-current=true]")).to_contain_text("chosen")
        await page.locator("#network g", has_text="observation").press("Enter")
        await expect(page.locator("#hypotheses")).to_contain_text(MARKUP)
        await page.locator("#variable").get_by_text("Correct").click()
        await fill(page, correction="Ada peeks, and sees it go into the box.")
        async with page.expect_request("**/v1/ask") as sent:
            await page.locator("#correct").click()
        assert list(json.loads((await sent.value).post_data)["corrections"]) == ["observation 3"]
        await expect(page.locator("#odds tr")).to_have_text(["ChoiceBeforeCorrected", "box0%100%", "basket100%0%"])
        await expect(page.locator("#corrections ins")).to_have_text("Ada peeks, and sees it go into the box.")
        await page.locator("#corrections").get_by_text("Undo").click()
        await expect(page.locator("#verdict")).to_have_text("basket (100%)")
        await expect(page.locator("#corrections")).to_have_count(0)
