"""Turns a sender's messages into events, as its source describes.

A path such as `payload.gps.0.lat` walks a message's maps and arrays, and `*` stands for any key. `$1` is the topic's
first level and `$-1` its last.
"""

import hashlib
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from tomd.clients.errors import TomdError
from tomd.clients.messages import Event, Refusal, decode_items, to_event
from tomd.daemon.inbox import Message
from tomd.daemon.sources.items import Cleared, Ignored, Item
from tomd.daemon.sources.receivers import Receivers
from tomd.daemon.sources.source import Conditions, Paths, Source
from tomd.inference.site.graph import Site

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_AT_A_DOOR = 2.0  # metres of accuracy
_LOOKS_STRUCTURED = re.compile(rb"\s*[{\[\x80-\xdf]")
_PLACEHOLDER, _LEVEL = re.compile(r"\{([^{}]+)\}"), re.compile(r"\$-?[1-9][0-9]*")


class SourceMapping:
    """Reads the messages of one source."""

    def __init__(self, source: Source, site: Site | None) -> None:
        self.source, self.receivers = source, Receivers()
        self._template = source.agent if _PLACEHOLDER.search(source.agent) else f"{{{source.agent}}}"
        self._zone = site.zone if site else None
        self._spots = _spots(source, site) if site and source.node else {}

    def read(self, message: Message, now: float) -> list[Item]:
        levels = message.topic.split("/")
        if not message.payload:
            agent = self._agent(_Report(levels, None))
            return [Cleared(agent) if agent else Ignored("an empty message")]
        bodies = decode_items(message.payload)
        if isinstance(bodies, Refusal):
            return [bodies if _LOOKS_STRUCTURED.match(message.payload) else Ignored("plain text, not JSON")]
        return [self._read(_Report(levels, body), message.retained, now) for body in bodies]

    def agents(self, topic: str, payload: bytes) -> set[str | None]:
        """Whom a message is about, whether or not it is an event."""
        bodies = decode_items(payload)
        return {self._agent(_Report(topic.split("/"), body)) for body in (bodies if isinstance(bodies, list) else [0])}

    def _read(self, report: "_Report", retained: bool, now: float) -> Item:
        source = self.source
        if verdict := self._filter(report):
            return verdict
        fields = self._fix(report) | {name: report.find(getattr(source, name)) for name in ("action", "utterance")}
        if (node := report.find(source.node)) is None and all(value is None for value in fields.values()):
            return Ignored(f"no fix: {' or '.join(_listed(source.position)) or 'the message'} has no coordinates")
        if (agent := self._agent(report)) is None:
            return Refusal("malformed", f"{source.agent} does not name an agent")
        if node is not None:
            if str(node) not in self._spots:
                return Refusal("off_map", "a receiver or node is not on the map; add it to the source's `nodes`")
            fields |= self._spots[str(node)]
        event = to_event(fields | {"t": self._time(report), "id": report.find(source.id)}, agent, self._zone)
        if isinstance(event, Event) and source.distance and not retained:
            return self._nearest(event, str(node), _number(report.find(source.distance)), now)
        return event

    def _filter(self, report: "_Report") -> Item | None:
        for hint in self.source.hints:
            if all(report.meets(hint.when)):
                return Refusal("unsupported", hint.say)
        if not all(report.meets(self.source.only)):
            return Ignored(f"not {_spelled(self.source.only, 'and')}")
        return Ignored(_spelled(self.source.skip, "or")) if any(report.meets(self.source.skip)) else None

    def _fix(self, report: "_Report") -> dict[str, Any]:
        """The message's fix.

        Its fields all come from one map, so that a gateway's latitude is never paired with a tracker's longitude.
        """
        source = self.source
        for body in report.every(source.position):
            within = _Report(report.levels, body)
            lat, lon = _number(within.find(source.lat), source.scale), _number(within.find(source.lon), source.scale)
            if lat not in (None, 0) or lon not in (None, 0):  # trackers say 0, 0 when they have no fix
                return {"lat": lat, "lon": lon, "accuracy": _number(within.find(source.accuracy))}
        return {}

    def _time(self, report: "_Report") -> Any:
        # A tracker whose clock is not set says 0.
        times = (_number(value) for value in report.every(self.source.t))
        t = next((t for t in times if t != 0), None)
        return t / _PER_SECOND[self.source.time_unit] if isinstance(t, float) else t

    def _agent(self, report: "_Report") -> str | None:
        values = {path: report.find(path) for path in _PLACEHOLDER.findall(self._template)}
        if not all(type(value) in (str, int) for value in values.values()):
            return None
        agent, prefix = _PLACEHOLDER.sub(lambda match: str(values[match[1]]), self._template), self.source.secret_prefix
        if prefix and agent.startswith(prefix):
            return prefix + hashlib.blake2b(agent.encode(), digest_size=6).hexdigest()
        return agent

    def _nearest(self, event: Event, receiver: str, metres: object, now: float) -> Item:
        if not (isinstance(metres, float) and 0 <= metres < math.inf):
            return Refusal("malformed", f"{self.source.distance} is not a distance")
        t = now if event.t is None else float(event.t)
        is_visit = self.receivers.is_visit(str(event.agent), receiver, metres, t)
        return event if is_visit else Ignored("the nearest receiver has not changed")


class _Report(NamedTuple):
    levels: list[str]
    body: Any

    def find(self, paths: Paths) -> Any:
        return next(self.every(paths), None)

    def every(self, paths: Paths) -> Iterator[Any]:
        for path in _listed(paths):
            if _LEVEL.fullmatch(path):
                level = int(path[1:])
                yield from self.levels[level - (level > 0) :][:1] if abs(level) <= len(self.levels) else ()
            else:
                yield from _walk(self.body, path.split(".") if path else [])

    def meets(self, conditions: Conditions) -> Iterator[bool]:
        return (self.find(path) in _listed(wanted) for path, wanted in conditions.items())


def _walk(value: Any, keys: list[str]) -> Iterator[Any]:
    if not keys:
        yield from () if value in (None, "") else (value,)
    elif isinstance(value, dict):
        for child in value.values() if keys[0] == "*" else [value.get(keys[0])]:
            yield from _walk(child, keys[1:])
    elif isinstance(value, list) and (keys[0] == "*" or keys[0].isdecimal()):
        for child in value if keys[0] == "*" else value[int(keys[0]) :][:1]:
            yield from _walk(child, keys[1:])


def _number(value: Any, scale: float = 1.0) -> Any:
    """The value as a number, since those often come as text. Anything else is left for the event's own checks."""
    with suppress(TypeError, ValueError, OverflowError):
        return value if isinstance(value, bool) else float(value) * scale
    return value


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _spelled(conditions: Conditions, joint: str) -> str:
    return f" {joint} ".join(f"{path} = {wanted}" for path, wanted in conditions.items())


def _spots(source: Source, site: Site) -> dict[str, dict[str, Any]]:
    """The fields of a visit, by each name that a sender may use: a node's, a place's, or one from `nodes`."""
    ids = site.ids.tolist()
    spots: dict[str, dict[str, Any]] = {}
    for place in site.places:
        node, (lat, lon) = ids[place.doors[0]], site.latlon[place.doors[0]].tolist()
        spots[place.id] = {"node": node} if node else {"lat": lat, "lon": lon, "accuracy": _AT_A_DOOR}
    spots |= {node: {"node": node} for node in ids if node}
    if unknown := [target for target in source.nodes.values() if str(target) not in spots]:
        raise TomdError(f"source {source.name}: {unknown[0]!r} in `nodes` is neither a node nor a place of the site")
    return spots | {name: spots[str(target)] for name, target in source.nodes.items()}
