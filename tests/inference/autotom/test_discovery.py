import random
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sage import Sage
from tomd.clients.errors import TomdError
from tomd.clients.questions import Question, Search
from tomd.inference.autotom.online_discovery import reconsider
from tomd.inference.autotom.particle_filter import goal_probabilities
from tomd.inference.autotom.questions.discovery import answer
from tomd.inference.autotom.questions.story import read_story
from tomd.inference.autotom.questions.words import sentences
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
    assert answered.cost.depth <= 9


@pytest.mark.parametrize("order", [2, 3, 4, 5])
async def test_a_belief_of_any_order_stops_at_whoever_left_first(order):
    people, spots = ["Eve", "Dan", "Cy", "Bo", "Ada"], ["tin", "jar", "bag", "box", "cup"]
    story = " ".join(f"Zed moves the key to the {spot}. {name} leaves." for name, spot in zip(people[::-1], spots))
    answered = await ask(f"Where does {' think that '.join(people[:order])} think it is?", story, spots)
    assert (answered.agents, chosen(answered)) == (people[:order], spots[5 - order])


async def test_an_action_shows_whether_someone_noticed_what_came_before_it():
    story, choices = (
        "Kavi picks fresh roses. A goat leaves them chewed. Kavi {}.",
        ["They are fresh.", "They are chewed."],
    )
    for action, expected in [("sells them as fresh", 0), ("bins them as chewed", 1)]:
        answered = await ask("What does Kavi believe of the roses, fresh or chewed?", story.format(action), choices)
        assert (answered.answer, names(answered)) == (expected, ["observation 2", "belief 2", "action 2"])
        assert (answered.story[1].witnessed > 0.5) == expected


async def test_a_given_goal_lets_the_last_action_alone_show_a_belief():
    story = (
        "The fridge holds the salmon. "
        + " ".join(f"Mark opens cupboard {n}." for n in range(22))
        + " Mark nears the oven."
    )
    choices = ["Mark thinks it is in the oven.", "Mark thinks it is in the fridge."]
    answered = await ask("If Mark is looking for the salmon, which is true?", story, choices, sage := Sage())
    assert (answered.answer, names(answered), len(answered.tried)) == (0, ["belief 23", "action 23"], 1)
    assert answered.premise == "If Mark is looking for the salmon"
    assert all(answered.premise in case for task, _, case, *_ in sage.asked if task == "ACTION")


@pytest.mark.parametrize(
    ("question", "agents", "inverted", "expected"),
    [
        ("If Bo expects to drive, where does Ada think the key is?", ["Ada"], False, "basket"),
        ("Bo is less likely to be late. Where does Ada think the key is?", ["Ada"], False, "basket"),
        ("Where, in less than a word, does Bo think the key is?", ["Bo"], False, "box"),
        ("Where does Bo think the boy will look for the key?", ["Bo", "the boy"], False, "basket"),
        ("Where is Ada least likely to look?", ["Ada"], True, "box"),
        ("Where does she think the key is?", ["Ada"], False, "basket"),
    ],
)
async def test_the_model_reads_the_question(question, agents, inverted, expected):
    answered = await ask(question, f"{PUT} Ada leaves. The boy leaves. {MOVE}")
    assert (answered.agents, answered.inverted, chosen(answered)) == (agents, inverted, expected)


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        (f"{PUT} Ada leaves. Ada enters the shop. {MOVE}", "basket"),
        (f"{PUT} Ada leaves. Ada returns. {MOVE}", "box"),
        (f"{PUT} {MOVE} Ada misses it.", "basket"),
        (f"{PUT} Ada leaves. {MOVE} Ada sees it.", "box"),
        (f"{PUT} Ada leaves. {MOVE} Ada sees a dog.", "basket"),
        (f"Ada puts the key in the basket and goes out. {MOVE}", "basket"),
        (f"{PUT} She moves out of sight and is away as Bo moves the key to the box. Bo nods.", "basket"),
        (f"{UNSEEN} Ada opens the box.", "box"),
        (f"{MOVE} {PUT} Ada leaves. {MOVE}", "basket"),
        (f"{PUT} Ada leaves. {MOVE} Ada returns. {PUT} {MOVE}", "box"),
    ],
)
async def test_what_someone_perceives_is_tracked_through_the_story(story, expected):
    assert chosen(await ask(WHERE, story)) == expected


async def test_a_repeated_sentence_is_judged_each_time():
    def overrule(task, context, case, options):
        return ([0.999, 0.001] if "occurrence 1" in case else [0.001, 0.999]) if task == "WITNESSED" else None

    answered = await ask(WHERE, f"{MOVE} {PUT} {MOVE}", sage=Sage(overrule))
    assert (chosen(answered), [each.witnessed > 0.5 for each in answered.story]) == ("basket", [True, True, False])


@pytest.mark.parametrize(("then", "expected"), [("Sam walks on.", "a saw"), ("Sam takes it.", "a rope")])
async def test_whoever_opens_one_of_two_containers_sees_into_that_one_alone(then, expected):
    story = f"The chest holds a saw, and the locker holds a rope. Sam opens the locker. {then}"
    answered = await ask("What does Sam want?", story, ["a rope", "a saw"])
    assert (chosen(answered), answered.story[1].sight) == (expected, "Sam sees that the locker holds a rope.")
    assert answered.story[0].witnessed < 0.1


async def test_a_look_rules_nothing_out_while_the_thing_may_yet_be_taken():
    story = "The locker holds a rope. Sam opens the locker."
    assert (await ask("What does Sam want?", story, ["a rope", "a saw"])).p == pytest.approx([0.5, 0.5])
    assert chosen(await ask("What does Sam want?", f"{story} Sam shuts it.", ["a rope", "a saw"])) == "a saw"


@pytest.mark.parametrize(("found_in", "expected"), [("box", 0), ("bag", 1)])
async def test_a_claim_that_proves_false_shows_a_wish_to_mislead(found_in, expected):
    story = f'Bo asks for the key. Ada says, "In the box." Bo finds it in the {found_in}.'
    assert (
        await ask("What does Ada want?", story, ["Ada wants to help Bo.", "Ada wants to mislead Bo."])
    ).answer == expected


@pytest.mark.parametrize(("aim", "expected"), [("help", "box"), ("mislead", "basket")])
async def test_a_liar_believes_something_else(aim, expected):
    story = 'Bo asks for the key. Ada says, "In the box." Bo nods.'
    assert chosen(await ask(f"If Ada wants to {aim} Bo, where does she think it is?", story)) == expected


async def test_a_proper_noun_among_the_choices_is_not_taken_for_someone_to_lie_to():
    story = 'Ada says, "Oslo or Rome." There are trains to Oslo and Rome. Ada boards the one to Rome.'
    assert chosen(await ask("What does Ada want?", story, ["to see Oslo", "to see Rome"])) == "to see Rome"


async def test_a_belief_about_another_comes_from_inverse_planning_on_that_other():
    def overrule(task, context, case, options):
        if task == "ACTION" and "Action: Ada" in case:
            return [0.99, 0.01] if "Bo wants to find the key" in case and "be kind" in case else [0.01, 0.99]
        return None

    story = 'Ada enters. Bo hunts for the key. Ada says, "Here."'
    answered = await ask("What does Ada want?", story, ["to be kind", "to sleep"], Sage(overrule))
    belief = next(variable for variable in answered.model if variable.name == "belief 2")
    assert (belief.hypotheses[1], belief.table[0][1] > 0.9) == ("Ada thinks that Bo wants to find the key.", True)
    assert chosen(answered) == "to be kind"


async def test_many_choices_and_a_long_story_stay_within_the_budget_and_say_what_was_left_out():
    spots = [f"crate{n}" for n in range(32)]
    chatter = [f"Bo hums tune {n}." for n in range(290)]
    story = " ".join(["Ada puts the key in the crate7.", "Ada leaves.", "Bo moves the key to the crate9.", *chatter])
    answered = await ask(WHERE, story, spots, sage := Sage())
    left_out = [each.text for each in answered.story if each.witnessed is None]
    assert (chosen(answered), len(answered.story), len(left_out)) == ("crate7", 293, 253)
    assert set(left_out) <= set(chatter)
    assert len(sage.asked) < 12


async def test_a_question_that_would_cost_too_much_is_refused_before_it_does():
    people = ["Ada", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal"]
    story = " ".join(f"{', '.join(people)} wave {n} times." for n in range(40))
    with pytest.raises(TomdError, match="over 10,000 tokens"):
        await ask(f"Where does {' think '.join(people)} think it is?", story, sage=(sage := Sage()))
    assert "ROLES" not in {task for task, *_ in sage.asked}


ERRAND, GOALS = "Ada picks up the letter. Ada yawns. Ada whistles.", ["post the letter", "eat a pear", "take a nap"]


@pytest.mark.parametrize(
    ("search", "expected", "p"),
    [
        (Search(), ["goal", "action 1", "action 2", "action 3"], 0.68),
        (Search(timesteps="last"), ["goal", "action 3"], 1 / 3),
        (Search(timesteps="all"), ["goal", "action 1", "action 2", "action 3"], 0.68),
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
    assert sizes == [1, 2]


async def test_doubt_about_what_was_seen_becomes_doubt_about_the_belief():
    def overrule(task, context, case, options):
        return [0.1, 0.9] if task == "WITNESSED" else None

    # She was there, but the model doubts that she noticed.
    assert (await ask(WHERE, SEEN, sage=Sage(overrule))).p == pytest.approx([0.69, 0.31], abs=0.01)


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


LINES = [
    PUT,
    MOVE,
    "Ada leaves.",
    "Ada returns.",
    "She opens the box.",
    'Ada says, "In the box."',
    "Bo nods.",
    "Ada sees it.",
]
QUESTIONS = [
    WHERE,
    "Where does Bo think Ada thinks it is?",
    "If Ada wants to help Bo, what does she think?",
    "Where is it?",
]
QUESTIONS += ["What does Ada least want?", "What will Ada do next?", "How does Ada feel?", "Which does Ada like best?"]
NAMES = ["goal", "preference", "observation 1", "belief 1", "observation 2", "belief 3", "agents"]


@given(
    st.lists(st.sampled_from(LINES), min_size=1, max_size=7),
    st.sampled_from(QUESTIONS),
    st.lists(st.sampled_from(["box", "basket", "to help Bo", "a", "b", "c"]), min_size=1, max_size=6),
    st.dictionaries(st.sampled_from(NAMES), st.sampled_from([PUT, "Bo", ""]), max_size=1),
    st.just(Search()) | st.builds(Search, st.booleans(), st.sampled_from(["discover", "pomdp"]), st.just("all")),
    st.integers(0, 9),
)
async def test_whatever_the_model_replies_the_answer_is_a_distribution_or_a_clear_error(
    lines, question, choices, corrections, search, seed
):
    def overrule(task, context, case, options):
        draw = random.Random(f"{seed}{case}")
        return [draw.random() ** 9 + 1e-9 for _ in options] if seed else None

    with suppress(*[TomdError] * bool(corrections)):
        answered = await ask(question, " ".join(lines), choices, Sage(overrule), corrections=corrections, search=search)
        assert (len(answered.p), sum(answered.p)) == (len(choices), pytest.approx(1, abs=1e-4))
        assert all(0 <= each.witnessed <= 1 for each in answered.story)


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
        if task == "ACTION":
            is_sensible = "it is in the box" in case or ("biscuits" in case and "really are" in case)
            return [0.9, 0.1] if is_sensible else [0.01, 0.99]
        return None

    episode = looking("box", [[2, -2], [-2, 2.5]])
    assert goal_probabilities(episode)["eat biscuits"] > goal_probabilities(episode)["make tea"]
    await reconsider("ada", Sage(overrule), episode)
    assert goal_probabilities(episode)["make tea"] > 0.75
    assert episode.beliefs[0].text == "the person thinks that it is in the box."


async def test_a_clear_goal_needs_no_beliefs():
    await reconsider("ada", sage := Sage(), episode := looking("basket", [[2, 2], [-2, -2]]))
    assert (sage.asked, episode.beliefs) == ([], [])
