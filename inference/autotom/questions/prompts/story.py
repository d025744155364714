"""Prompts that read a story: each person's part in a sentence, and what they witness and see."""

from tomd.inference.autotom.questions.templates import PromptTemplate
from tomd.inference.tracking.episode_state import one_line

_ROLES = """\
Classify what the sentence says about the person.
Departure: they leave the scene, or fall asleep.
Arrival: they enter or come back.
Absence: something happens while they are away or busy elsewhere.
Transfer: they move a thing, or put it somewhere.
Inspection: they open something, or look inside it.
Speech: they say something.
Action: they do anything else.
Perception: they see, hear, notice or are told something.
Unawareness: they do not see, hear or notice something.
Description: it only tells who they are, what they like or want, or what someone else does."""

ROLES = PromptTemplate(
    one_line(_ROLES),
    f"""\
{_ROLES}

Sentence: "Ines goes out to the bank."
Person: Ines
Class: Departure

Sentence: "Mina moved the map to the shelf."
Person: Mina
Class: Transfer

Sentence: "Lars is a baker, and wants to win a prize."
Person: Lars
Class: Description

Sentence: "Pavel and Yuki went into the hall."
Person: Yuki
Class: Arrival

Sentence: "Dov spots the crack in the wall."
Person: Dov
Class: Perception

Sentence: (Omar is in the workshop. ...) "He then moves towards the locker, opens it and shuts it."
Person: Omar
Class: Inspection

Sentence: "Yuki heads for the chest, and is about to open it."
Person: Yuki
Class: Action

Sentence: "Cleo does not see the ice melt."
Person: Cleo
Class: Unawareness

Sentence: "Abe answered Mina, 'I found it upstairs,' and took a cup."
Person: Abe
Class: Speech

Sentence: "Ines replied, 'It is in the van,' as she walked to the door."
Person: Ines
Class: Speech

Sentence: "Dov asked Lars, 'Is it late?'"
Person: Lars
Class: Perception

Sentence: "While Mina is at the pool, a fox digs up her tulips."
Person: Mina
Class: Absence

Sentence: "Lars turns away from the lift, and proceeds towards the stairs."
Person: Lars
Class: Action

Sentence: "Omar stayed where he was and did nothing."
Person: Omar
Class: Description

Sentence: "Cleo exited the yard."
Person: Cleo
Class: Departure

Sentence: (Dov waved to Yuki. ...) "He then sat down."
Person: Yuki
Class: Description

Sentence: "Pavel leaves his hat on the peg."
Person: Pavel
Class: Transfer

""",
    bias=(-2.1, -2.4, -1.2, 0.8, 1.4, 2.5, 0.6, 0.4, -1.5, 1.4),
)

WHEREABOUTS = PromptTemplate(
    "Say whether the person stays at the scene, leaves it in this sentence, or is already away when it happens.",
    """\
Does the person stay at the scene, leave it, or is the person away while something happens?

"Ines goes to the market."
Ines: leaves

"Mina moved the map to the shelf."
Mina: stays

"While he is out, Cleo hides the flute in the trunk."
Pavel: away

"Lars hangs up his hat and goes for a swim."
Lars: leaves

"Omar walks to the desk and takes a pen."
Omar: stays

"Abe swaps the jars when Yuki is not in the room."
Yuki: away

"Dov picks a ripe melon for the stall."
Dov: stays

""",
    bias=(3.0, 0.0, 0.0),
)

GOES_OFF = PromptTemplate("Answer yes or no.")

REFERENT = PromptTemplate(
    "The second sentence says that someone noticed or missed something. Say whether that is what the first tells of.",
    """\
Is the thing that was noticed or missed told in the first sentence, or is it another thing?

1. A fox digs up the tulips.
2. Mina does not see the fox.
It is: first

1. The map is on the shelf.
2. Ines does not see Omar move the map to the desk.
It is: another

1. Overnight the frost cracks the pipe.
2. Lars notices water on the floor.
It is: first

1. Pavel puts the flute in a bag.
2. Cleo saw a bird.
It is: another

1. A boy swaps the two jars.
2. Dov catches him at it.
It is: first

""",
    bias=(4.0, 0.0),
)

RETURNED = PromptTemplate(
    "The person left a place, and later arrived at one. Say whether they are back at the first, or elsewhere.",
    """\
"Ines left the office."
"Ines entered the yard."
Ines is now: elsewhere

"Lars goes to work."
"Lars comes home."
Lars is now: back

"Abe exited the shed."
"Abe entered the shed."
Abe is now: back

"Mina exited the hall."
"Dov and Mina entered the canteen."
Mina is now: elsewhere

""",
)

WITNESSED = PromptTemplate(
    "People are aware of what they do, what they are told, and what happens openly where they are. They are not aware "
    "of what is hidden, or of what happens while they are away or not looking. Answer yes or no.",
    weight=0.1,
)

SIGHT = PromptTemplate(
    "Say what the action lets the person see of the state, as it is by then, or 'nothing is told of it'. Leave "
    "out whatever they have not yet opened or looked into.",
    """\
State: The chest holds a saw, while the locker holds a drill and a rope. The shed has a chest and a locker.
Action: He walks to the locker, opens it and shuts it, and then heads for the chest.
Sam sees that the locker holds a drill and a rope

State: There is a pear in the bag. The top drawer has a pen.
Action: She opens the bottom drawer.
Ines sees that nothing is told of it

State: The key is in the tin. Omar takes the key to the car.
Action: Mina looks in the tin.
Mina sees that the key is not in the tin

State: The red box is empty. The blue box contains a hat, and the green box a scarf.
Action: He opens the green box, and does the same with the red one.
Abe sees that the green box contains a scarf, and the red box is empty

""",
)
