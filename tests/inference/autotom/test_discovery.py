import numpy as np
import pytest

from tests.sage import Sage
from tomd.clients.errors import TomdError
from tomd.clients.questions import Question, Search
from tomd.inference.autotom.online_discovery import reconsider
from tomd.inference.autotom.particle_filter import goal_probabilities
from tomd.inference.autotom.questions.discovery import answer
from tomd.inference.autotom.questions.english import sentences
from tomd.inference.autotom.questions.extraction import read_story
from tomd.inference.tracking.episode_state import Episode, Particle

PUT, MOVE, PLACES = "Ada puts the key in the basket.", "Bo moves the key to the box.", ["box", "basket"]
UNSEEN, SEEN = f"{PUT} Ada leaves. {MOVE} Ada returns.", f"{PUT} {MOVE} Ada leaves."
WHERE = "Where does Ada think the key is?"


async def ask(question, story, choices=PLACES, sage=None, **options):
    return await answer(Question(question, story, choices, **options), sage or Sage())


def chosen(answer):
    return answer.choices[answer.answer]


def names(answer):
    return [variable.name for variable in answer.model]


@pytest.mark.parametrize(
    ("question", "story", "expected"),
    [
        (WHERE, UNSEEN, "basket"),
        (WHERE, SEEN, "box"),
        ("Where is the key really?", UNSEEN, "box"),
        ("Where does Bo think the key is?", UNSEEN, "box"),
        ("Where does Bo think that Ada thinks the key is?", UNSEEN, "basket"),
        ("Where does Bo think that Ada thinks the key is?", SEEN, "box"),
        ("Where is it least likely that Ada thinks the key is?", SEEN, "basket"),
    ],
)
async def test_people_believe_what_they_witnessed(question, story, expected):
    answered = await ask(question, story)
    assert (chosen(answered), sum(answered.p)) == (expected, pytest.approx(1))
    assert answered.cost.depth <= 4


@pytest.mark.parametrize("order", [2, 3, 4, 5])
async def test_a_belief_of_any_order_stops_at_whoever_left_first(order):
    people, spots = ["Eve", "Dan", "Cy", "Bo", "Ada"], ["tin", "jar", "bag", "box", "cup"]
    story = " ".join(f"Zed moves the key to the {spot}. {name} leaves." for name, spot in zip(people[::-1], spots))
    answered = await ask(f"Where does {' think that '.join(people[:order])} think it is?", story, spots)
    assert (answered.agents, chosen(answered)) == (people[:order], spots[5 - order])


async def test_the_papers_first_example_gains_a_goal_and_its_action():
    def overrule(task, context, case, options):
        return {"ANSWER": [0.5, 0.5], "ACTION_LIKELIHOOD": [0.97 if "fresh" in case else 0.03]}.get(task)

    story, choices = "A goat chews the roses. Kavya ties them into a bouquet.", ["They are fresh.", "They are chewed."]
    answered = await ask("What does Kavya believe?", story, choices, Sage(overrule))
    assert [trial.utility for trial in answered.tried] == pytest.approx([-0.733, -0.195], abs=5e-4)
    assert (names(answered), answered.p) == (
        ["goal", "observation 1", "belief 1", "action 1"],
        pytest.approx([0.97, 0.03]),
    )


async def test_the_papers_second_example_needs_only_its_last_step():
    def overrule(task, context, case, options):
        return {"ANSWER": [0.5, 0.5], "ACTION_LIKELIHOOD": [0.002 if " not " in case else 0.998]}.get(task)

    story = " ".join(f"Mark opens cupboard {n}." for n in range(22)) + " Mark opens the microwave."
    choices = ["Mark thinks it is in the microwave.", "Mark thinks it is not in the microwave."]
    answered = await ask("If Mark is looking for the salmon, which is true?", story, choices, Sage(overrule))
    assert ([trial.utility for trial in answered.tried], answered.p[0]) == ([pytest.approx(-0.074, abs=5e-4)], 0.998)
    assert (names(answered), len(answered.timeline)) == (["goal", "observation 23", "belief 23", "action 23"], 23)


ERRAND, GOALS = "Ada picks up the letter. Ada yawns. Ada whistles.", ["post the letter", "eat a pear", "take a nap"]


@pytest.mark.parametrize(
    ("search", "expected", "p"),
    [
        (Search(), ["goal", "action 1", "action 2", "action 3"], 0.9),
        (Search(timesteps="last"), ["goal", "action 3"], 1 / 3),
        (Search(timesteps="all"), ["goal", "action 1", "action 2", "action 3"], 0.9),
        (Search(model="pomdp", timesteps="last"), ["goal", "observation 3", "belief 3", "action 3"], 1 / 3),
    ],
)
async def test_earlier_steps_are_added_until_the_answer_is_clear_and_nothing_is_asked_twice(search, expected, p):
    answered = await ask("What does Ada want?", ERRAND, GOALS, sage := Sage(), search=search)
    assert (names(answered), answered.p[0]) == (expected, pytest.approx(p, abs=1e-3))
    assert len(sage.asked) == len(set(sage.asked))


async def test_variable_adjustment_and_hypothesis_reduction_can_be_turned_off():
    tried = (await ask("What does Ada want?", ERRAND, GOALS, search=Search(model="initial"))).tried
    assert not any("belief" in name for trial in tried for name in trial.variables)
    sizes = [len((await ask(WHERE, UNSEEN, search=Search(flag))).model[0].hypotheses) for flag in (True, False)]
    assert sizes == [1, 4]


async def test_doubt_about_what_was_seen_becomes_doubt_about_the_belief():
    def overrule(task, context, case, options):
        return [0.5, 0.5] if task == "WITNESSED" else None

    # With no judgement to go by, it is who was there that counts.
    assert (await ask(WHERE, UNSEEN, sage=Sage(overrule))).p == pytest.approx([0.18, 0.82], abs=0.01)
    assert (await ask(WHERE, SEEN, sage=Sage(overrule))).p == pytest.approx([0.82, 0.18], abs=0.01)


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("What will Ada do next?", ["observation 3", "belief 3", "action"]),
        ("How does Ada feel?", ["preference", "observation 3", "belief 3", "attitude"]),
        ("Which does Ada like best?", ["preference", "action 3"]),
    ],
)
async def test_actions_attitudes_and_preferences_have_models_of_their_own(question, expected):
    answered = await ask(question, UNSEEN, search=Search(model="initial", timesteps="last"))
    assert names(answered) == expected
    for variable in answered.model:
        sizes = [len(each.hypotheses) for each in answered.model if each.name in variable.parents]
        assert np.shape(variable.table) == (np.prod(sizes), len(variable.hypotheses))


async def test_a_correction_changes_the_answer_and_a_wrong_one_is_explained():
    assert chosen(await ask(WHERE, UNSEEN, corrections={"observation 3": f"{PUT} {MOVE}"})) == "box"
    assert chosen(await ask(WHERE, UNSEEN, corrections={"agents": "Bo"})) == "box"
    assert chosen(await ask(WHERE, UNSEEN, corrections={"asked": "fact"})) == "box"
    assert (await ask(WHERE, UNSEEN, corrections={"goal": "Ada wants tea."})).model[0].hypotheses == ["Ada wants tea."]
    for name, message in [("mood", "cannot be"), ("belief 9", "no model"), ("belief 3", "what the question asks")]:
        with pytest.raises(TomdError, match=message):
            await ask(WHERE, UNSEEN, corrections={name: "x"})


async def test_a_goal_with_no_action_to_go_by_is_what_the_story_says():
    assert chosen(await ask("What does Ada want?", "All day the wish for a pear nags at Ada.", GOALS)) == "eat a pear"


async def test_a_question_without_choices_gets_its_own():
    assert (await ask("Does Ada know?", UNSEEN, [])).choices == ["yes", "no"]
    assert (await ask("Where does Ada thinks it is?", UNSEEN, [])).choices == [
        "it is in the box",
        "it is in the basket",
    ]


def test_a_story_is_cut_at_its_sentences():
    story = 'Dr. Li asks, "Is it 3.5 kg? Or 4?" and waits. "No," says Bo.\n\nno stop here\nHe left!  Then what?'
    expected = [
        'Dr. Li asks, "Is it 3.5 kg? Or 4?" and waits.',
        '"No," says Bo.',
        "no stop here",
        "He left!",
        "Then what?",
    ]
    assert list(sentences(story)) == expected
    with pytest.raises(TomdError, match="1 to 300 sentences"):
        read_story("hm. " * 301)


def looking(cupboard, scores):
    observations = [
        "fills the kettle",
        f"(The tea is in the basket. The biscuits are in the box.) looks in the {cupboard}",
    ]
    particles = [Particle(goal, 0.45, own) for goal, own in zip(["make tea", "eat biscuits"], scores)]
    return Episode(0, goals=["make tea", "eat biscuits"], observations=observations, weighed=2, particles=particles)


async def test_someone_who_looks_in_the_wrong_place_is_mistaken_and_wants_the_same():
    def overrule(task, context, case, options):
        if task == "ACTION_LIKELIHOOD":
            return [0.9 if "it is in the box" in case or ("biscuits" in case and "story says" in case) else 0.02]
        return [0.6, 0.3, 0.1][: len(options)] if task == "ANSWER" else None

    episode = looking("box", [[2, -2], [-2, 2.5]])
    assert goal_probabilities(episode)["eat biscuits"] > goal_probabilities(episode)["make tea"]
    await reconsider("ada", Sage(overrule), episode)
    assert goal_probabilities(episode)["make tea"] > 0.75
    assert episode.beliefs[0].text == "the person thinks that it is in the box."


async def test_a_clear_goal_needs_no_beliefs():
    await reconsider("ada", sage := Sage(), episode := looking("basket", [[2, 2], [-2, -2]]))
    assert (sage.asked, episode.beliefs) == ([], [])
