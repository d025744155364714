"""`tomd ask`: a story's questions are answered in this process, and a live agent's by the daemon."""

from argparse import Namespace
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from pathlib import Path
from textwrap import shorten

import msgspec
from msgspec.structs import replace

from tomd import inference
from tomd.clients import Asker
from tomd.clients.errors import TomdError
from tomd.clients.messages import ENCODERS
from tomd.clients.questions import Answer, Question, Search
from tomd.clients.watch import printable
from tomd.daemon.privacy.policy import PrivacyPolicy
from tomd.daemon.settings.sections import Settings
from tomd.inference.autotom.questions.story import read_story
from tomd.inference.files.tables import open_table

WIDTH = 400  # characters of a list of sentences

_FIELDS = dict.fromkeys(Question.__struct_fields__, ()) | {"story": ("context",), "choices": ("options",)}


def read_questions(path: Path) -> list[Question]:
    """All are checked before any is asked."""
    with open_table(path, _FIELDS) as table:
        questions = [checked(record) for record in table.records()]
    if not questions:
        raise TomdError(f"{path} has no questions")
    return questions


def checked(record: dict[str, object]) -> Question:
    question = msgspec.convert(record, Question)
    if question.agent is None and not question.story.strip():
        raise ValueError("a question needs a story, or an agent")
    return question


async def print_answers(arguments: Namespace, settings: Settings) -> None:
    given = {name: getattr(arguments, name) for name in ("story", "agent", "question", "choices")}
    try:
        questions = read_questions(arguments.file) if arguments.file else [checked(given)]
    except ValueError as error:
        raise TomdError(str(error)) from error
    search = {name: value for name in Search.__struct_fields__ if (value := getattr(arguments, name)) is not None}
    for question in questions:
        question.search = replace(question.search, **search)
        question.corrections |= dict(arguments.correct)
    async with aclosing(answers(questions, settings)) as each:
        async for answered in each:
            print(ENCODERS["json"](answered).decode() if arguments.json else describe(answered), flush=True)


async def answers(questions: list[Question], settings: Settings) -> AsyncGenerator[Answer, None]:
    stories = [question.story for question in questions if question.agent is None]
    for story in stories:
        read_story(story)
    async with AsyncExitStack() as stack:
        if stories:
            tracker = inference.AsyncTextTracker(settings.llm)  # not opened, since only the question model is needed
            stack.push_async_callback(tracker.close)
        if len(stories) < len(questions):
            daemon = await stack.enter_async_context(Asker(settings.broker()))
        for question in questions:
            if question.agent is None:
                yield await tracker.ask(question)
            else:
                yield await daemon.ask(replace(question, agent=PrivacyPolicy(settings.privacy).name(question.agent)))


def describe(answer: Answer) -> str:
    cost, label = answer.cost, "" if answer.id is None else f"{answer.id}: "
    lines = [f"{label}{answer.choices[answer.answer]} ({answer.p[answer.answer]:.0%})"]
    lines.append(f"  {'asked':21} {answer.asked}{' of ' * bool(answer.agents)}{' > '.join(answer.agents)}")
    notes = {
        "supposing": answer.premise,
        "looking for": "the least likely choice" * answer.inverted,
        "missed": " ".join(each.text for each in answer.story if each.witnessed is not None and each.witnessed < 0.5),
        "left out": " ".join(each.text for each in answer.story if each.witnessed is None),
        "no longer kept": f"{answer.forgotten} actions" * bool(answer.forgotten),
    }
    lines += [f"  {name:21} {shorten(text, WIDTH, placeholder=' ...')}" for name, text in notes.items() if text]
    for variable in answer.model:
        p, likeliest = max(zip(variable.posterior, variable.hypotheses))
        lines.append(f"  {variable.name:15} {p:4.0%}  {' '.join(likeliest.split()) or 'nothing'}")
    spent = f"{cost.tokens} tokens, {cost.depth} calls deep, {cost.seconds:.1f} s on {answer.llm}"
    lines.append(f"  utility {answer.utility:.3f}, with {len(answer.tried)} models tried; {spent}")
    return "\n".join(map(printable, lines))
