"""Puts together the updates of a sender that publishes each field on a topic of its own.

A field is only ever joined with others of the same update, since a new latitude with an old longitude is a place where
nobody has been.
"""

from dataclasses import dataclass, field
from typing import Any

from cachetools import LRUCache

from tomd.daemon.sources.report import Report
from tomd.daemon.sources.source import Source

MAX_SUBJECTS = 50_000


@dataclass(slots=True)
class Update:
    """The fields that have come of one update, by name."""

    began: float
    fields: dict[str, Any] = field(default_factory=dict)
    is_taken: bool = False


class UpdateAssembler:
    """The unfinished update of each *subject*, which is a field's topic without its last level."""

    def __init__(self, source: Source) -> None:
        self._source, self._gather = source, source.gather
        self._updates = LRUCache[str, Update](MAX_SUBJECTS)
        self._fixes = LRUCache[str, list[Any]](MAX_SUBJECTS)  # the last that was taken

    def is_field(self, levels: list[str]) -> bool:
        return levels[-1] in self._gather.fields and all(Report(levels, None).meets(self._gather.when))

    def add(self, subject: str, name: str, value: Any, now: float) -> Update | None:
        """Returns an update as soon as it has a whole fix, or when it ends with a fix that lacks only the accuracy."""
        update, names, ended = self._updates.get(subject), self._gather.fields, None
        if not update or name == names[0] or name in update.fields:
            ended = update and self._take(subject, update)
            update = self._updates[subject] = Update(now)
        update.fields[name] = value
        if name == names[-1] or None not in self._fix(update):
            return self._take(subject, update) or ended
        return ended

    def clear(self) -> None:
        self._updates.clear()
        self._fixes.clear()

    def _take(self, subject: str, update: Update) -> Update | None:
        """An update that repeats the last fix is not taken: something else has changed, and the fix may be old."""
        fix = self._fix(update)
        if update.is_taken or None in fix[:2] or fix == self._fixes.get(subject):
            return None
        update.is_taken, self._fixes[subject] = True, fix
        return update

    def _fix(self, update: Update) -> list[Any]:
        report, source = Report([], update.fields), self._source
        return [report.find(paths) for paths in (source.lat, source.lon, source.accuracy)]
