import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sage import Sage
from tomd.clients.errors import TomdError
from tomd.clients.questions import Question
from tomd.inference.autotom.questions.live_agent import LiveQuestions, LiveStory
from tomd.inference.tracking.episode_state import EARLIER_LENGTH, KEPT_ACTIONS, MAX_EARLIER, Episode

PUT = "puts the key in the basket"


def lived(*actions):
    """An episode whose filter is done with all but the last few actions."""
    episode = Episode(0, observations=list(actions), weighed=len(actions))
    episode.fold(max(len(actions) - 8, 0))
    return episode


async def ask(questions, episode, **fields):
    question = Question("Where does she think the key is?", choices=["box", "basket"], agent="ada", **fields)
    return await questions.answer(question, LiveStory.of(episode), Sage())


@pytest.mark.parametrize("later", [17, 150])
async def test_what_someone_did_long_ago_still_counts(later):
    chores = [f"wipes plate {n}" for n in range(20 + later)]
    answer = await ask(LiveQuestions(), lived(*chores[:20], PUT, *chores[20:], "leaves"))
    assert (answer.answer, answer.p[1] > 0.9, answer.forgotten, len(answer.story)) == (1, True, 0, later + 22)
    assert sum(each.witnessed is None for each in answer.story) == max(later + 22 - 40, 0)


async def test_repeats_are_forgotten_first_and_are_counted():
    answer = await ask(LiveQuestions(), lived(*["paces"] * 50, PUT, *["paces"] * 400, "leaves"))
    assert (answer.answer, answer.forgotten) == (1, 452 - MAX_EARLIER - 8)


@given(st.lists(st.tuples(st.integers(0, 300), st.sampled_from([1, 40, 1_000])), max_size=300))
def test_the_earlier_actions_stay_bounded_and_in_order(drawn):
    actions = [f"{n:0{size}}" for n, size in drawn]
    episode, rest = lived(*actions), iter(actions)
    assert len(episode.earlier) <= MAX_EARLIER and sum(map(len, episode.earlier)) <= EARLIER_LENGTH
    assert all(each in rest for each in episode.earlier + episode.observations)
    assert (episode.earlier + episode.observations)[:KEPT_ACTIONS] == actions[:KEPT_ACTIONS]


async def test_a_correction_applies_to_the_story_that_was_asked_about():
    questions, later = LiveQuestions(), lived(PUT, "leaves", "returns", "moves the key to the box")
    first = await ask(questions, lived(PUT, "leaves"))
    seen = {"observation 2": "The key falls in the box."}
    corrected = await ask(questions, later, corrections=seen)
    assert (first.answer, corrected.answer, corrected.timeline) == (1, 0, first.timeline)
    assert len((await ask(questions, later)).story) == 4
    assert (await ask(LiveQuestions(), later, story_id=first.story_id)).p == first.p
    with pytest.raises(TomdError, match="no longer kept"):
        await ask(questions, lived("starts afresh", "leaves"), story_id=first.story_id)
