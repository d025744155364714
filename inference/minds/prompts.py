"""Every prompt that a question uses. Each asks one small thing, so that a small model can answer it."""

from tomd.inference.minds.oracles import Task

ASKED = Task(
    "Say what the question asks about. A belief is what someone thinks or knows, or where they would look. A fact is "
    "how things really are or were, whatever anyone thinks.",
    """\
Each question asks about a fact, a belief, a goal, an action, a feeling or a preference.

Question: Where does the waiter think the tray is?
One answer: on the counter
It asks about a belief

Question: Where is the ladder now?
One answer: garage
It asks about a fact

Question: Which of these is most likely?
One answer: The girl is trying to find her mitten.
It asks about a goal

Question: Where will the farmer search for the rope?
One answer: barn
It asks about a belief

Question: What is the driver going to do?
One answer: She will take the bridge.
It asks about an action

Question: Where was the stamp at first?
One answer: folder
It asks about a fact

Question: How does the tenant feel about the noise?
One answer: annoyed
It asks about a feeling

Question: Which of these is most likely?
One answer: The boy thinks that the tin is empty.
It asks about a belief

Question: Which soup does the guest like best?
One answer: leek
It asks about a preference

Question: What does the clerk want?
One answer: to close early
It asks about a goal

Question: Does the guard know that the gate is open?
One answer: no
It asks about a belief

""",
)

WHOSE = Task(
    "Name the person whose mind the question is about, as the text names them. If it is about what one person thinks "
    "that another thinks, name them all in that order, in one text, with ' > ' between them.",
    """\
Question: Where does the waiter think the tray is?
One answer: on the counter
Whose mind: the waiter

Question: Where does Ines think that Omar will look for the map?
One answer: shelf
Whose mind: Ines > Omar

Question: Which of these is most likely?
One answer: Yuki is trying to help Pavel.
Whose mind: Yuki

Question: Does Lars know that Mina sold the boat?
One answer: no
Whose mind: Lars

Question: What does Abe believe Cleo thinks Dov believes is in the tin?
One answer: nails
Whose mind: Abe > Cleo > Dov

Story: A nurse puts a chart on the desk. A porter takes it.
Question: Does she know where it is?
One answer: yes
Whose mind: nurse

""",
)

DEEDS = Task(
    "Say whether the sentence tells of something that the person does, something that they say, or neither.",
    """\
Sentence: Ines opens the cupboard.
It tells what Ines does

Sentence: Omar takes the bag that Ines left.
It tells what Ines has no part in

Sentence: Ines asks, "Is the lift working?"
It tells what Ines says

Sentence: Ines is a baker in a small town.
It tells what Ines has no part in

Sentence: She walks to the window and shuts it.
It tells what Ines does

Sentence: While Ines is out, the oven breaks.
It tells what Ines has no part in

""",
)

WITNESSED = Task(
    "The context is a story. Say whether the person saw, heard or otherwise knows of the event. People know what they "
    "do, and what happens openly where they are; not what happens while they are away, asleep or looking elsewhere.",
    """\
People know what happens in front of them, and not what happens while they are away.

Story:
Ines and Omar are in the office.
Ines puts a map on the shelf.
Ines goes out.
Omar moves the map to the desk.
Ines comes back.
Event: Omar moves the map to the desk.
Was Ines there to see it? no

Story:
Pavel puts his flute in a case.
Yuki moves the flute to the piano.
Pavel leaves the hall.
Event: Yuki moves the flute to the piano.
Was Pavel there to see it? yes

Story:
Lars fills a tank with petrol.
A leak empties the tank.
Lars notices the puddle.
Event: A leak empties the tank.
Was Lars there to see it? yes

Story:
Mina sets the oven to low.
While she is on the phone, her son turns it up.
Event: While she is on the phone, her son turns it up.
Was Mina there to see it? no

Story:
Abe entered the shed.
The rake is in the corner.
Abe exited the shed.
Cleo moved the rake to the loft.
Event: The rake is in the corner.
Was Abe there to see it? yes

""",
)

BY_ACTION = Task(
    "Say what best tells the answer to the question: what the person has seen happen, or what they are doing.",
    """\
Question: Where does Omar think the map is?
Last sentence: Ines moves the map to the desk.
It is best told by what he or she saw

Question: If Mina is after some flour, does she think it is in the jar?
Last sentence: Mina reaches for the jar.
It is best told by what he or she does

Question: Where will Pavel look for his flute?
Last sentence: Pavel comes back in.
It is best told by what he or she saw

Question: Does Lars believe that the tank is full or empty?
Last sentence: Lars fetches a can of petrol.
It is best told by what he or she does

Question: What does Cleo think is in the tin?
Last sentence: Cleo leaves the room.
It is best told by what he or she saw

""",
)

ANSWER = Task(
    "The context is all that is known. Going by it alone, answer the question.",
    """\
Story:
Ines puts a map on the shelf.
Omar moves the map to the desk.
Ines goes out.
Question: Where will Ines look for the map?
Options: shelf | desk
Answer: desk

Story:
Lars fills a tank with petrol.
Lars goes to lunch.
Question: Does Lars know that the tank has leaked?
Options: yes | no
Answer: no

Story:
Pavel puts his flute in a case.
Pavel leaves the hall.
Pavel comes back.
Question: Where does Pavel think the flute is?
Options: on the piano | in the case
Answer: in the case

Story:
Mina sets the oven to low.
Her son turns it up.
Question: Does Mina know that the oven was turned up?
Options: no | yes
Answer: yes

""",
    lists_options=True,
)

DEED = Task(
    "The context is a story so far. Say how likely the person is to do or say the option next, if the case is true.",
    """\
Story:
Ines is in the office.
Suppose: Ines thinks that the map is on the shelf.
Suppose: Ines wants to read the map.
Next: Ines reaches up to the shelf.

Story:
Lars is in the yard.
Suppose: Lars thinks that the tank is empty.
Next: Lars fetches a can of petrol.

Story:
Omar asks where the stairs are.
Suppose: Mina wants to help Omar.
Next: Mina says, "Through the door on the left."

""",
)

IMAGINE = Task(
    "The context is a story. Finish the case's last sentence with what might be in the person's mind, rightly or "
    "wrongly, that bears on the story.",
    """\
Story:
The map is on the desk. Ines searches the shelf.
Ines thinks that the map is on the shelf

Story:
Lars carries a can of petrol to the mower.
Lars wants to cut the grass

Story:
Omar asks for the stairs. Mina points at a door.
Mina thinks that the other person wants to go upstairs

Story:
Pavel orders tea, and leaves the coffee that he is given.
Pavel prefers tea to coffee

Story:
Cleo put the rake away.
Question: Where is the rake?
Answer: in the shed

""",
)
