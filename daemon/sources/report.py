"""Looks up paths in a sender's message.

A path such as `payload.gps.0.lat` walks a message's maps and arrays, and `*` stands for any key. `$1` is the topic's
first level, `$-1` its last, and `$0` the whole body. A path in single quotes stands for that very text.

A template is text with paths in braces, such as `the {$-1} opens`.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tomd.daemon.sources.source import PLACEHOLDER, Conditions, Paths

_LEVEL = re.compile(r"\$-?[1-9][0-9]*")


class Report(NamedTuple):
    """What a message says of one agent: the topic's levels, the body, and in a frame which track is meant."""

    levels: list[str]
    body: Any
    bound: Mapping[int, Any] = {}  # the one element that `*` stands for, by the id() of its map or array

    def find(self, paths: Paths) -> Any:
        return next(self.every(paths), None)

    def every(self, paths: Paths) -> Iterator[Any]:
        for path in listed(paths):
            if _LEVEL.fullmatch(path):
                level = int(path[1:])
                yield from self.levels[level - (level > 0) :][:1] if abs(level) <= len(self.levels) else ()
            elif len(path) > 2 and path[0] == path[-1] == "'":
                yield path[1:-1]
            else:
                yield from self._walk(self.body, [] if path in ("", "$0") else path.split("."))

    def fill(self, template: str, spell: Callable[[Any], str | None]) -> str | None:
        """The template with each path's value as `spell` gives it, or None if it cannot spell one."""
        words = {path: spell(self.find(path)) for path in PLACEHOLDER.findall(template)}
        return None if None in words.values() else PLACEHOLDER.sub(lambda match: str(words[match[1]]), template)

    def meets(self, conditions: Conditions) -> Iterator[bool]:
        """Whether each condition holds. The value `*` is met by whatever is present."""
        for path, wanted in conditions.items():
            yield self.find(path) is not None if wanted == "*" else self.find(path) in listed(wanted)

    def split(self, collections: list[list[str]]) -> Iterator["Report"]:
        """A report for each element of the maps or arrays that these keys lead to, the outermost first."""
        if not collections:
            yield self
            return
        for collection in self._walk(self.body, collections[0]):
            for element in self._elements(collection):
                yield from self._replace(bound={**self.bound, id(collection): element}).split(collections[1:])

    def _walk(self, value: Any, keys: list[str]) -> Iterator[Any]:
        if not keys:
            yield from () if value in (None, "") else (value,)
        elif keys[0] == "*":
            for child in self._elements(value):
                yield from self._walk(child, keys[1:])
        elif isinstance(value, dict):
            yield from self._walk(value.get(keys[0]), keys[1:])
        elif isinstance(value, list) and keys[0].isdecimal() and int(keys[0]) < len(value):
            yield from self._walk(value[int(keys[0])], keys[1:])

    def _elements(self, value: Any) -> Iterable[Any]:
        if id(value) in self.bound:
            return [self.bound[id(value)]]
        return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
