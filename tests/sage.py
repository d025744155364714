"""A stand-in for a language model, which understands stories of people who leave, return and move things."""

import asyncio
import math
import re

from tomd.inference.autotom.questions import prompts
from tomd.inference.autotom.questions.conditionals import UNLISTED, UNTOLD

TASKS = {name: getattr(prompts, name) for name in prompts.__all__}
KINDS = {"want": "Goal", "do next": "Action", "feel": "Attitude", "like best": "Preference"}
ROLES = {
    "leaves": "Departure",
    "returns": "Arrival",
    "enters": "Arrival",
    "puts": "Transfer",
    "moves": "Transfer",
    "opens": "Inspection",
    "says": "Speech",
    "sees": "Perception",
    "misses": "Unawareness",
    "is": "Description",
}


def last_word(text):
    return re.findall(r"\w+", text)[-1]


def pick(task, context, case, options):
    """The right option, or whether the first of two is."""
    match task:
        case "IS_PREMISE":
            return not re.match(r'"(Does|Is|Wh)', case)
        case "IS_AIM":
            return "wants" in case or "looking for" in case
        case "IS_CLOSED":
            return case.startswith("Question: Does")
        case "ASKED":
            return next((kind for word, kind in KINDS.items() if word in case.partition("One choice")[0]), "Belief")
        case "POLARITY":
            return not re.search("least|less", case)
        case "ROLES":
            sentence, name = re.fullmatch(r'Sentence: .*?"(.*)" Person: (.*) Class:', case).groups()
            verb = re.match(rf"(?i)(?:{name}|he|she) (\w+)", sentence)
            return ROLES.get(verb[1], "Action") if verb else "Description"
        case "WHEREABOUTS":
            return "away" if "is away" in case else "stays"
        case "GOES_OFF":
            return "goes out." in case
        case "RETURNED":
            return "returns" in case
        case "REFERENT":
            return " it." in case
        case "BELIEF" | "ANSWER" | "PREDICTION":
            told = " ".join([*context, *re.findall(r"^Suppose: [^.]*", case)])
            real = [option for option in options if option not in (UNTOLD, UNLISTED)]
            best = max(real, key=lambda option: told.rfind(last_word(option)))
            return best if last_word(best) in told else options[-1]
        case "ACTION":
            supposed, _, action = case.removesuffix(" Sensible:").partition("Action: ")
            return last_word(action) in supposed.rpartition("? ")[2]
        case "SEARCH":
            sight, _, goal = case.partition(" Is the thing")[0].partition("Suppose: ")
            return last_word(goal) in sight if goal else ("shuts" if "closes some" in case else "takes") in case
        case "AGREEMENT":
            claim, rest = re.match(r"Claim: (.*?) (?:Suppose|Next): (.*)", case).groups()
            return last_word(claim) in rest
        case "HONESTY":
            return ("mislead" in case) == ("lie on purpose" in case)


def rate(task, context, case, options):
    """The probability of each option. Who witnessed what is left to tomd's own tracking."""
    if task == "WITNESSED":
        return [0.5, 0.5]
    picked = pick(task, context, case, options)
    picked = options[not picked] if isinstance(picked, bool) else picked
    return [0.998 if option == picked else 0.002 for option in options]


def imagine(task, context, case):
    question = re.match(r"(?:Question: )?([^?]*\??)", case)[1]
    match task:
        case "WHOSE":
            chain = re.findall(r"\b(?:[A-Z][a-z]+|she|the boy)\b", question[1:])
            return [", ".join(chain or re.findall(r"choice: (\w+) thinks", case)) or "nobody"]
        case "WHO":
            return ["Bo" if "deals with" in case else "Ada"]
        case "POSITIVE":
            return [question.replace("least", "most")]
        case "ONE_MIND":
            return [f"Where does {re.search('For (.*):', case)[1]} think it is?"]
        case "SIGHT":
            state, thing = re.fullmatch(r"State: (.*) Action: .* (\w+)\.? .* sees that", case).groups()
            return re.findall(rf"(?i)the {thing} holds [^,.]*|the \w+ to the {thing}", state)[-1:]
    if case.endswith(("thinks that", "Answer:")):
        return ["it is in the box", "it is in the basket"]
    return ["get on with the day", "find the key"]


class Sage:
    """`overrule` may give its own probabilities for a case."""

    def __init__(self, overrule=lambda task, context, case, options: None):
        self.asked, self._overrule = [], overrule

    async def choose(self, caller, task, context, cases):
        await asyncio.sleep(0.001)
        questions = [(name_of(task), context, " ".join([*c.lines, c.cue]), c.options) for c in cases]
        self.asked += questions
        return [[math.log(p) for p in self._overrule(*each) or rate(*each)] for each in questions]

    async def write(self, caller, task, context, cases, count):
        await asyncio.sleep(0.001)
        self.asked += (questions := [(name_of(task), context, " ".join([*c.lines, c.cue])) for c in cases])
        return [imagine(*each)[:count] for each in questions]

    async def fill(self, caller, fields):
        await asyncio.sleep(0.001)
        return form(" ".join(fields[0][1].lines))


def form(case):
    asked = pick("ASKED", (), case, ())
    return [*imagine("WHOSE", (), case), asked, "most" if pick("POLARITY", (), case.partition("?")[0], ()) else "least"]


def name_of(template):
    return next(name for name, task in TASKS.items() if task is template)


def answers(instruction, record):
    """To a chat call."""
    if prompts.WHOSE.instruction in instruction:
        return form(record["cases"][0])
    task = max(
        (name for name in TASKS if TASKS[name].instruction in instruction), key=lambda n: len(TASKS[n].instruction)
    )
    task = "GOES_OFF" if "goes off somewhere" in str(record) else "SEARCH" if task == "GOES_OFF" else task
    context = [record["story"]] if "story" in record else []
    cases = [(each, record.get("options")) if isinstance(each, str) else each.values() for each in record["cases"]]
    return [rate(task, context, case, options) if options else imagine(task, context, case) for case, options in cases]
