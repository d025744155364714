"""Reads `llm.examples`, which is a JSON Lines file of episodes whose goals are known."""

from datetime import tzinfo
from pathlib import Path
from typing import Annotated, NamedTuple
from unicodedata import normalize

import msgspec
from msgspec import Meta, Struct

from tomd.clients.errors import TomdError
from tomd.clients.messages import MAX_NAME
from tomd.inference.files.tables import open_table
from tomd.inference.files.times import parse_time
from tomd.inference.tracking.episode_state import PastEpisode, one_line
from tomd.inference.tracking.episodes import local_hour

MAX_EXAMPLES = 20_000


class _Line(Struct):
    actions: list[str]
    true_goal: Annotated[str, Meta(max_length=MAX_NAME)]
    agent: str | int | None = None
    times: list[float | str] | None = None


class Example(NamedTuple):
    """A labelled episode, and whose it was."""

    agent: str | None
    episode: PastEpisode


def read_examples(path: Path, zone: tzinfo | None) -> list[Example]:
    """The file's episodes. Each follows the same agent's episode before it, in time if they have times."""
    found = list[tuple[float | None, str | None, str, list[str]]]()
    with open_table(path, dict.fromkeys(_Line.__struct_fields__, ())) as table:
        for record in table.records():
            if len(found) == MAX_EXAMPLES:
                raise TomdError(f"{path} has more than {MAX_EXAMPLES} episodes; keep the latest")
            found.append(_read(record, zone))
    if not found:
        raise TomdError(f"{path} has no episodes")
    examples, last_goals = dict[int, Example](), dict[str | None, str]()
    for row, (t, agent, goal, actions) in sorted(enumerate(found), key=lambda each: each[1][0] or 0):
        hour, after = None if t is None else local_hour(t, zone), last_goals.get(agent) if agent else None
        examples[row], last_goals[agent] = Example(agent, PastEpisode.of(goal, actions, hour, after)), goal
    return [examples[row] for row in range(len(found))]


def _read(record: dict[str, object], zone: tzinfo | None) -> tuple[float | None, str | None, str, list[str]]:
    try:
        line = msgspec.convert(record, _Line)
    except msgspec.ValidationError as error:
        raise ValueError(
            f"{str(error).replace('`$.', '`')}; each line is a map with `actions` and `true_goal`"
        ) from None
    if not ((actions := list(filter(None, map(one_line, line.actions)))) and line.true_goal.strip()):
        raise ValueError("the goal is blank, or there are no actions")
    t = parse_time(str(line.times[0]), zone)[0] if line.times else None
    agent, goal, *actions = (normalize("NFC", str(text)) for text in (line.agent, line.true_goal, *actions))
    return t, None if line.agent is None else agent, goal, actions
