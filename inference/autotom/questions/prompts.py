"""The prompts that question answering uses. Each asks one small thing, so that a small model can answer it."""

from tomd.inference.autotom.questions.scorers import PromptTemplate

WHOSE = PromptTemplate(
    "Name the person whose mind or next move the question is about, as the text names them, or say 'nobody' if it only "
    "asks how things are or were. If it is about what one person thinks that another thinks, name them all in that "
    "order, in one text, with ' > ' between them.",
    """\
Question: Where does the waiter think the tray is?
One answer: on the counter
Whose mind: the waiter

Question: Where is the ladder really?
One answer: garage
Whose mind: nobody

Question: Where does Ines think that Omar will look for the map?
One answer: shelf
Whose mind: Ines > Omar

Question: Which of these is most likely?
One answer: Yuki is trying to help Pavel.
Whose mind: Yuki

Question: Where will Mina search for her rope?
One answer: barn
Whose mind: Mina

Question: Where was the stamp at first?
One answer: folder
Whose mind: nobody

Question: Does Lars know that Mina sold the boat?
One answer: no
Whose mind: Lars

Question: What does Abe believe Cleo thinks Dov believes is in the tin?
One answer: nails
Whose mind: Abe > Cleo > Dov

Question: Does she know where it is?
One answer: yes
Whose mind: she

Story:
A nurse puts a chart on the desk.
Question: Does she know where it is?
One answer: yes
Whose mind: the nurse

""",
)

ASKED = PromptTemplate(
    "Say what the question asks about the person.",
    """\
Question: Where does the waiter think the tray is?
One answer: on the counter
It asks what they think

Question: Which of these is most likely?
One answer: The girl is trying to find her mitten.
It asks what they want

Question: Where will Mina look for her rope?
One answer: barn
It asks where they will look

Question: What will the driver do?
One answer: She will take the bridge.
It asks what they will do

Question: If Omar has been trying to get some flour, which is likelier?
One answer: Omar thinks that the flour is in the jar.
It asks what they think

Question: If Yuki thinks that the tin is empty, which is likelier?
One answer: Yuki has been trying to get a spoon.
It asks what they want

Question: How does the tenant feel about the noise?
One answer: annoyed
It asks how they feel

Question: Where will Lars go to fetch the ladder?
One answer: the yard
It asks where they will look

Question: Which soup does the guest like best?
One answer: leek
It asks what they prefer

Question: What is the clerk's goal?
One answer: to close early
It asks what they want

Question: Which statement is true?
One answer: The boy believes that the tin is empty.
It asks what they think

Question: Does the guard know that the gate is open?
One answer: no
It asks what they think

""",
)

FACTUAL = PromptTemplate(
    "Rewrite the question to ask how things are, with nobody's mind in it. Keep the time that it is about.",
    """\
Each question is rewritten to ask how things really are.

Question: Where does the waiter think the tray is?
One answer: on the counter
Rewritten: Where is the tray now?

Question: Does Lars know that the boat was sold?
One answer: no
Rewritten: Was the boat sold?

Question: Where will Ines look for her map?
One answer: shelf
Rewritten: Where is the map now?

Question: Which of these is most likely?
One answer: Yuki believes that the gate is locked.
Rewritten: How is the gate now?

Question: Does Mina believe the tank holds water or petrol?
One answer: Mina believes it holds water.
Rewritten: What does the tank hold now?

Question: Is Omar aware that his shoes were cleaned?
One answer: Yes
Rewritten: Were the shoes cleaned?

Question: Where did Pavel at first think the bus stopped?
One answer: at the square
Rewritten: Where did the bus stop at first?

Question: What does Abe believe Cleo thinks is in the tin?
One answer: nails
Rewritten: What is in the tin now?

""",
)

ACTION_LABELS = PromptTemplate(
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

MOVES = PromptTemplate(
    "Say whether, in the sentence, the person goes away from the scene or falls asleep, comes to it, or does neither.",
    """\
"Ines goes out to the bank."
So Ines goes away

"Mina puts a map on the shelf."
So Mina stays put

"Lars comes back."
So Lars comes in

"Abe leaves his hat on the peg."
So Abe stays put

"Cleo exited the yard."
So Cleo goes away

"Omar stays by the door."
So Omar stays put

"Pavel and Yuki entered the hall."
So Yuki comes in

"While Mina is at the pool, Dov shuts the gate."
So Mina goes away

"Dov watches the ice melt."
So Dov stays put

"Cleo leaves the shop."
So Cleo goes away

"Omar tells Ines about the leak."
So Ines stays put

"Later he wakes up."
So Lars comes in

"Yuki is a baker."
So Yuki stays put

"Abe entered the cellar."
So Abe comes in

""",
)

MISSES = PromptTemplate(
    "Say whether the sentence tells that the person did not see, hear or learn of something.", "Sentence:\n"
)

WITNESSED = PromptTemplate(
    "The context is a story. People know what they do, and what happens openly where they are; not what happens while "
    "they are away, asleep or looking elsewhere, and not what is out of their sight."
)

CONFIRM = PromptTemplate("The context is all that is known. Going by it alone, answer the question.")

ANSWER = PromptTemplate(
    CONFIRM.instruction,
    """\
Story:
Ines puts a map on the shelf.
Omar moves the map to the desk.
Ines goes out.
Question: Where is the map now?
Answer: desk

Story:
Pavel puts his flute in a case.
Pavel leaves the hall.
Question: Where is the flute now?
Answer: in the case

Story:
Mina sets the oven to low.
Her son turns it up to high.
Question: How is the oven set now?
Answer: Mina believes it is on high.

""",
)

ACTION_LIKELIHOOD = PromptTemplate(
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

PROPOSE = PromptTemplate(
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
