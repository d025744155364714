"""Prompts that estimate the conditionals of an agent model, and propose its hypotheses."""

from tomd.inference.autotom.questions.templates import PromptTemplate

ANSWER = PromptTemplate(
    "Going by the story alone, answer the question. Give only the letter of your choice.", is_lettered=True, weight=0.3
)

BELIEF = PromptTemplate(
    "The story is all that the person has seen and heard, in order. Say what they think at the end of it.",
    """\
Story:
The map is on the shelf.
Omar moves the map to the desk.
The desk is in the study.
Ines goes out.
Where does Ines think the map is?
A) shelf
B) desk
C) The story does not tell.
Answer: B

Story:
Mina sets the oven to low.
Mina wants a slow roast.
Her son turns it up to high.
How does Mina think the oven is set?
A) Mina thinks it is on high.
B) The story does not tell.
C) Mina thinks it is on low.
Answer: A

Story:
Lars is in the yard.
Where does Lars think the rake is?
A) the shed
B) the van
C) The story does not tell.
Answer: C

Story:
Pavel puts his flute in a case.
Cleo puts the flute in a bag.
Abe puts the flute in a trunk.
Pavel leaves the hall.
Where does Pavel think the flute is?
A) The story does not tell.
B) case
C) bag
D) trunk
Answer: D

""",
    is_lettered=True,
    weight=1.0,
)

PREDICTION = PromptTemplate(
    "The story is all that the person knows. They have noticed everything in it, and know of nothing else.",
    is_lettered=True,
    weight=0.3,
)

ACTION = PromptTemplate(
    "People act on what they believe, to get what they want. They go to where they think a thing is, and pass by where "
    "they think it is not. Say whether the action is a sensible one for someone of whom the supposition is true.",
    """\
People act on what they believe, to get what they want.

Given: If Ines wants the map.
Suppose: Ines thinks that the map is on the shelf.
Action: She walks past the shelf to the desk.
Sensible: no

Given: If Lars thinks that there is no saw in the shed.
Suppose: Lars wants a rope.
Action: He heads for the shed.
Sensible: yes

Suppose: Dov believes the soup has gone sour.
Action: Dov starts to cook a new pot of soup.
Sensible: yes

Given: If Omar wants flour.
Suppose: Omar thinks that the flour is not in the jar.
Action: He shuts the drawer and is about to open the jar.
Sensible: no

Given: If Mina thinks that there is no pen in the bag.
Suppose: Mina wants a pen.
Action: She goes towards the bag.
Sensible: no

Given: If Abe wants a pear.
Suppose: Abe thinks that the pear is not in the bowl.
Action: He ignores the bowl and goes upstairs.
Sensible: yes

Story:
Yuki may be going to the pier or the mill.
Suppose: Yuki is going to the pier.
Action: Yuki does not turn towards the pier, but carries on to the mill.
Sensible: no

Suppose: Pavel likes soup best.
Action: Pavel walks past the soup to see what else there is.
Sensible: no

Suppose: Pavel likes pie best.
Action: Pavel walks past the soup to see what else there is.
Sensible: yes

Given: If Cleo wants the key.
Suppose: Cleo thinks that the key is in the box.
Action: She prepares to open the box.
Sensible: yes

""",
    weight=0.6,
    hides_story=True,
)

AGREEMENT = PromptTemplate(
    "Compare the claim with the rest of the text. Answer yes or no.", weight=0.5, bias=(2.2, 0.0)
)

SEARCH = PromptTemplate("Answer yes or no.", weight=0.3)

HONESTY = PromptTemplate(
    "Someone who helps tells the truth, and someone who hinders lies. Answer yes or no.", weight=0.3
)

PROPOSE = PromptTemplate(
    "Finish the case's last sentence with what might be in the person's mind, rightly or wrongly, that bears on "
    "the story.",
    """\
Story:
The map is on the desk. Ines searches the shelf.
Ines thinks that the map is on the shelf

Story:
Lars carries a can of petrol to the mower.
Lars wants to cut the grass

Story:
Pavel orders tea, and leaves the coffee that he is given.
Pavel prefers tea to coffee

Story:
Cleo put the rake away.
Question: Where is the rake?
Answer: in the shed

""",
)
