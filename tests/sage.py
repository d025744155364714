"""A stand-in for a language model, which understands stories of people who leave, return and move things."""

import asyncio
import math
import re

from tomd.inference.autotom.questions import prompts

TASKS = {name: task for name, task in vars(prompts).items() if name.isupper()}
KINDS = {
    "want": "what they want",
    "do next": "what they will do",
    "feel": "how they feel",
    "like best": "what they prefer",
}


def rate(task, context, case, options):
    """The probability of each option."""
    if task == "ASKED":
        picked = next((kind for word, kind in KINDS.items() if word in case.partition("One answer")[0]), options[0])
    elif task == "ACTION_LABELS":
        sentence, name = re.fullmatch(r"Sentence: (.*) It tells what (.*)", case).groups()
        picked = options[2] if not sentence.lower().startswith(name.lower()) else options["says" in sentence]
    elif task == "WITNESSED":
        picked = options[not is_there(context, case)]
    elif task == "MOVES":
        picked = options[0 if " leaves" in case else 1 if " returns" in case else 2]
    elif task == "ANSWER":
        told = " ".join([*context, *re.findall(r"^Suppose: .*(?=Question)", case)])
        picked = max(options, key=lambda option: told.rfind(option.split()[-1].rstrip(".")))
    elif task == "ACTION_LIKELIHOOD":
        return [0.9 if options[0].split()[-1].rstrip(".") in case else 0.05]
    else:
        picked = options[0]
    return [0.998 if option == picked else 0.002 for option in options]


def is_there(context, case):
    event, name = re.match(r'Did (.*) see or hear about this: "(.*)"', case).group(2, 1)
    moves = [line for line in context[: list(context).index(event)] if re.match(rf"{name} (leaves|returns)", line)]
    return not moves or "returns" in moves[-1] or event.startswith(name)


def imagine(task, context, case):
    if task == "WHOSE":
        return [*re.findall(r"\b[A-Z][a-z]+", case.partition(" One answer")[0])[2:], "nobody"]
    if task == "FACTUAL":
        return ["How are things?"]
    return ["it is in the box", "it is in the basket"] if "thinks" in case else ["get on with the day"]


class Sage:
    """`overrule` may give its own probabilities for a case."""

    def __init__(self, overrule=lambda task, context, case, options: None):
        self.asked, self._overrule = [], overrule

    async def choose(self, caller, task, context, cases):
        await asyncio.sleep(0.002)
        questions = [(name_of(task.instruction), context, " ".join([*c.lines, c.cue]), c.options) for c in cases]
        self.asked += questions
        return [[math.log(p) for p in self._overrule(*each) or rate(*each)] for each in questions]

    async def write(self, caller, task, context, case, count):
        await asyncio.sleep(0.002)
        self.asked.append(question := (name_of(task.instruction), context, " ".join([*case.lines, case.cue])))
        return imagine(*question)[:count]


def name_of(instruction):
    return next(name for name, task in TASKS.items() if task.instruction in instruction and name != "CONFIRM")


def answers(instruction, record):
    """To a chat call."""
    task, context = name_of(instruction), record["context"]
    if "cases" not in record:
        return imagine(task, context, " ".join(record["case"]))
    return [rate(task, context, each["case"], each.get("options", record.get("options"))) for each in record["cases"]]
