"""Prompts that read a question. Each asks one small thing, so that a small model can answer it."""

from tomd.inference.autotom.questions.templates import PromptTemplate
from tomd.inference.tracking.episode_state import one_line

IS_PREMISE = PromptTemplate(
    "The case is a part of a question. Say whether it states or supposes a fact, and does not just ask or introduce.",
    """\
Does each part of a question state or suppose a fact about someone?

"If Omar has been trying to find some flour"
Fact: yes

"Given the story above"
Fact: no

"assuming that Yuki knows what is in the tin"
Fact: yes

"Does Dov believe the rope is sound"
Fact: no

"If Abe thinks that there is no saw in the shed"
Fact: yes

"based on what they did"
Fact: no

"Mina is in a hurry"
Fact: yes

"Will Lars take the bus"
Fact: no

""",
)

IS_AIM = PromptTemplate(
    "Say whether someone is said to want something, or to be trying to do something.",
    """\
Is someone said to want something, or to be trying to do something?

"If Omar has been trying to find some flour"
Wants or tries: yes

"assuming that Yuki knows what is in the tin"
Wants or tries: no

"Given the story above"
Wants or tries: no

"if Dov means to hinder Lars"
Wants or tries: yes

"If Abe thinks that there is no saw in the shed"
Wants or tries: no

""",
)

WHOSE = PromptTemplate(
    "Name the person whose mind or next move the question asks about, as it names them, or say 'nobody' if it only "
    "asks how things are or were. For what one thinks that another thinks, name them all in order, with commas.",
    """\
List everyone who thinks, knows, wants or looks in each question.

Question: Where does Ines think that Omar will look for the map?
One choice: shelf
People: Ines, Omar

Question: Where is the ladder really?
One choice: garage
People: nobody

Question: Which of these is most likely?
One choice: Yuki believed that Pavel wanted the lamp on, and so she lit it.
People: Yuki

Question: What does Abe believe Cleo thinks Dov believes is in the tin?
One choice: nails
People: Abe, Cleo, Dov

Question: what does the waiter think?
One choice: that the soup is cold
People: the waiter

Question: Where was the stamp at first?
One choice: folder
People: nobody

Question: Does Lars know that Mina sold the boat?
One choice: no
People: Lars

Question: Where does Mina think the girl searches for the rope?
One choice: barn
People: Mina, the girl

Question: Where is she going?
One choice: the bank
People: she

Question: Where does Dov think Lars thinks Ines thinks Abe thinks the cat is?
One choice: roof
People: Dov, Lars, Ines, Abe

""",
)

_ASKED = """\
Classify what the question asks about the person.
Belief: what they think or know, or where they will look for a thing.
Goal: what they want or have been trying to do, where they are going, or why they act.
Action: what they will do in the future.
Attitude: how they feel.
Preference: what they like."""

ASKED = PromptTemplate(
    one_line(_ASKED),
    f"""\
{_ASKED}

Question: Where will Mina look for her rope?
One choice: barn
Class: Belief

Question: Which of these statements is more likely to be true?
One choice: The girl has been trying to get a mitten.
Class: Goal

Question: What will the driver do?
One choice: She will take the bridge.
Class: Action

Question: which is likelier?
One choice: Omar thinks that the flour is in the jar.
Class: Belief

Question: what is she after?
One choice: a spoon
Class: Goal

Question: Which soup does the guest like best?
One choice: leek
Class: Preference

Question: which is true?
One choice: Abe believed that Mina wanted the lamp on: he turned it off to annoy her.
Class: Goal

Question: From their talk, which is likeliest?
One choice: When he answered, Dov was trying to help Lars.
Class: Goal

Question: Where is Lars least likely to search for the cat?
One choice: roof
Class: Belief

""",
    bias=(-0.2, 5.3, -0.1, -4.6, -0.3),
)

POLARITY = PromptTemplate(
    "Say whether it asks for the most likely or liked choice, as most questions do, or for the least.",
    """\
Does each question ask for the most or the least likely choice?

Question: Where does Ines think the map is?
It asks for the most

Question: which claim is LEAST likely to hold?
It asks for the least

Question: Does Dov believe the rope is sound or frayed and hard to use?
It asks for the most

Question: Which soup does the guest like least?
It asks for the least

Question: Does Abe think the well is dry and useless or full?
It asks for the most

Question: Where is Omar unlikely to look?
It asks for the least

Question: What will Mina do?
It asks for the most

""",
    bias=(2.0, 0.0),
)

POSITIVE = PromptTemplate(
    "Reword the question to ask for the likeliest or best liked choice. Change nothing else.",
    """\
Question: If Yuki wants to delay Pavel, which claim is the least likely?
Reworded: If Yuki wants to delay Pavel, which claim is the most likely?

Question: Which soup does the guest like least?
Reworded: Which soup does the guest like best?

Question: Does Dov believe the rope is sound, or frayed and hard to use?
Reworded: Does Dov believe the rope is sound, or frayed and hard to use?

Question: Where is Omar unlikely to look?
Reworded: Where is Omar likely to look?

""",
)

ONE_MIND = PromptTemplate(
    "Reword the question to ask about the named person alone, or about the facts if that is nobody.",
    """\
Question: Where does Ines think that the boy will look for the map?
For the boy: Where does the boy think the map is?

Question: Does Lars know that the boat was sold?
For nobody: Was the boat sold?

Question: What does Abe believe Cleo thinks Dov believes is in the tin?
For Dov: What does Dov think is in the tin?

Question: Where will Mina search for the rope?
For Omar: Where does Omar think the rope is?

""",
)

IS_CLOSED = PromptTemplate(
    "Say whether the question is closed, which means that its answer is yes or no.",
    """\
Question: Is Omar aware that his shoes were cleaned?
Kind: closed

Question: Does Mina think it is water or petrol?
Kind: open

Question: What does the clerk want?
Kind: open

Question: If it rains, will Lars walk?
Kind: closed

""",
)

WHO = PromptTemplate(
    "Name the person as the story names them.",
    """\
Story:
A nurse hands Omar a chart.
Question: What does she want?
Who is meant by: she
Answer: the nurse

Story:
Lars lends Mina his boat.
Who is meant by: the one whom Mina deals with
Answer: Lars

""",
)
