"""Decides whose a file's rows are, when the file does not say or the user says otherwise."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from tomd.clients.errors import TomdError
from tomd.clients.messages import AGENT_RULE, is_agent_id
from tomd.inference.arrays import Array
from tomd.inference.files.archives import File
from tomd.inference.files.reading import Reading, some
from tomd.inference.site.graph import Projection

JUMP, MAX_JUMPS = 100.0, 0.25  # metres, and the share of one person's fixes that may be followed by such a jump
_RETURN_WITHIN = 5  # fixes

# Names that an app gives the files and folders of one person's export.
_APP_NAMES = (
    "doc|activities|routes|files|points|records|timeline( edits)?|takeout(-.*)?|(semantic )?location[ -]history.*"
)
_APP_NAME = re.compile(rf"({_APP_NAMES})([./]|$)", re.IGNORECASE)
_DATE = re.compile(r"20\d\d([-_][01]\d|[01]\d[0-3]\d|_[A-Z]{3}|/20\d\d[-_])")


def owner_of(file: File, root: Path) -> str:
    """The agent that a file at or below `root` is named after.

    That is the file, subfolder or archive that lies directly in the root. If an app has named that, or it is a date,
    then the root is one person's, and its own name is used.
    """
    parts = file.path.relative_to(root).parts
    if not parts:
        return file.stem
    if len(parts) > 1 and parts[0] == File(root).stem and root.is_file():  # the folder that the archive was made from
        parts = parts[1:]
    inside, root = "/".join(parts), root.absolute()
    if _APP_NAME.match(inside) or _DATE.match(inside) or _APP_NAME.match(root.name):
        return _name(root.resolve().name if root.name in ("", "..") else root.name, root.is_dir())
    return _name(parts[0], len(parts) > 1 and not File(Path(parts[0])).is_archive)


def holds_several(fixes: Array) -> bool:
    """Whether [fix, (t, lat, lon)] are of several people: in order of time, they often jump away and soon come back."""
    if len(fixes) <= _RETURN_WITHIN:
        return False
    fixes = fixes[fixes[:, 0].argsort(kind="stable")]
    xy, count = Projection(fixes[:, 1:]).to_metres(fixes[:, 1:]), len(fixes) - _RETURN_WITHIN
    away, *later = (np.hypot(*(xy[lag : lag + count] - xy[:count]).T) for lag in range(1, _RETURN_WITHIN + 1))
    seconds = np.diff(fixes[: count + 1, 0])
    jumps = (away > JUMP) & ((seconds == 0) | ((seconds < 120) & (np.min(later, axis=0) < away / 3)))
    return bool(jumps.mean() > MAX_JUMPS)


def checked(agent: str, path: Path) -> str:
    if not is_agent_id(agent):
        raise TomdError(f"{path}: {agent!r} cannot be an agent's id, so give one with --agent; {AGENT_RULE}")
    return agent


def renamed(named: Collection[str], reading: Reading, path: Path) -> dict[str, str]:
    """The id under which to read each agent that rows name. `--agent` renames the only one, or picks among several."""
    if reading.agent is None:
        return {name: name for name in named}
    agent = checked(reading.agent, path)
    if len(named) > 1 and agent not in named:
        raise TomdError(f"{path} names several agents ({some(named)}), so --agent must be one of them")
    return {agent: agent} if agent in named else dict.fromkeys(named, agent)


def _name(name: str, is_folder: bool) -> str:
    return name if is_folder else File(Path(name)).stem
